"""Decoding with Transformers' own layers, attention and KV cache: any architecture, on any device.

Its `generate_batch` has one random stream for all requests, so the batching and the draws are done here.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.models.kv_batch import KvBatch
from tersely.models.latent import think
from tersely.models.logits import sample_tokens, top_k_top_p_mask


class TransformersRunner:
    padded, free_rows, bursts = True, 0, False

    def __init__(self, network: PreTrainedModel) -> None:
        self.network, self.batch = network, KvBatch(network)
        self.refills = self.batch.joins

    def prefill(self, prompts: Sequence[tuple[int, ...]], copies: list[int]) -> Tensor:
        new = KvBatch(self.network)
        logits = new.prefill(prompts).logits[copies, -1]
        new.select(copies)
        if len(self.batch.mask):
            self.batch.join(new)
        else:
            self.batch = new
        return logits

    def decode(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        ids = torch.tensor(tokens, device=self.network.device)
        return self.batch.forward(torch.ones_like(ids, dtype=torch.bool), input_ids=ids).logits[:, -1]

    def sample(self, logits: Tensor, sampling: Sampling, draws: list[float]) -> tuple[list[int], list[float]]:
        if sampling.truncates:
            logits.masked_fill_(top_k_top_p_mask(logits, sampling), -math.inf)
        return sample_tokens(logits, sampling.temperature, draws)

    def keep(self, rows: list[int]) -> None:
        if rows:
            self.batch.select(rows)
        else:
            self.batch = KvBatch(self.network)


class LatentRunner(TransformersRunner):
    """Its rows start together, so they all have their continuous thoughts at the same steps."""

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        self.refills, self.thoughts_left = False, 0

    def prefill(self, prompts: Sequence[tuple[int, ...]], copies: list[int]) -> Tensor:
        output = self.batch.prefill(prompts, output_hidden_states=True)
        self.hidden, self.thoughts_left = output.hidden_states[-1], self.network.thoughts.number
        self.keep(copies)
        return self._marked(output.logits[copies, -1])

    def decode(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        if not self.thoughts_left:
            return super().decode(tokens, starts)
        output = think(self.batch, self.hidden)
        self.hidden, self.thoughts_left = output.hidden_states[-1], self.thoughts_left - 1
        return self._marked(output.logits[:, -1])

    def keep(self, rows: list[int]) -> None:
        super().keep(rows)
        self.hidden = self.hidden[rows]

    def _marked(self, logits: Tensor) -> Tensor:
        """While thoughts are left, the marker is the only token that can come next."""
        if self.thoughts_left:
            logits.fill_(-math.inf)[:, self.network.thoughts.marker] = 0
        return logits
