"""Continuous thoughts (Coconut): after the prompt, the last hidden state goes back in as the next input.

Each thought stands in a response as one marker token, so it is limited, shown and paid for like any other.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.models.choosing import token_logprobs
from tersely.models.decoders import PlainDecoder


class Thoughts(NamedTuple):
    marker: int  # the token's id
    number: int


def thoughts_of(network: PreTrainedModel) -> Thoughts | None:
    return getattr(network, "thoughts", None)


class LatentDecoder(PlainDecoder):
    """Its rows move in step, so they all think at the same time."""

    hidden: Tensor  # [row, token, channel]

    def __init__(self, network: PreTrainedModel, thoughts: Thoughts) -> None:
        super().__init__(network)
        self.thoughts = thoughts

    def start(self, prompts: Sequence[tuple[int, ...]], copies: list[int]) -> Tensor:
        self.turn = 0
        return super().start(prompts, copies)

    def keep(self, rows: list[int]) -> None:
        super().keep(rows)
        self.hidden = self.hidden[rows]

    def advance(self, ids: Tensor, positions: Tensor, wanted: int = 1) -> Tensor:
        """[row, token, word]: the logits after the last `wanted` tokens."""
        thinking = 0 < self.turn <= self.thoughts.number
        output = self.network(
            inputs_embeds=self.hidden[:, -1:] if thinking else self.network.get_input_embeddings()(ids),
            attention_mask=self.mask,
            position_ids=positions,
            cache=self.cache,
            use_cache=True,
            logits_to_keep=wanted,
            output_hidden_states=True,
        )
        self.hidden, self.turn = output.hidden_states[-1][:, -wanted:], self.turn + 1
        return output.logits

    def _forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        logits = self.advance(ids, positions)[:, -1]
        if self.turn <= self.thoughts.number:
            logits = torch.full_like(logits, -math.inf)
            logits[:, self.thoughts.marker] = 0
        return logits


def read_latent(
    network: PreTrainedModel, prompts: Sequence[list[int]], responses: Sequence[list[int]], sampling: Sampling
) -> Tensor:
    """The responses' log-probs, flat. Each begins with as many markers, and gradients flow through those."""
    thoughts = thoughts_of(network)
    assert thoughts
    count, device = len(list(itertools.takewhile(thoughts.marker.__eq__, responses[0]))), network.device
    decoder = LatentDecoder(network, thoughts._replace(number=count))
    logits = decoder.start(list(map(tuple, prompts)), list(range(len(prompts))))
    for thought in range(count):
        logits = decoder.feed([[thoughts.marker]] * len(prompts), [len(p) + thought for p in prompts])
    words = pad_sequence([torch.tensor(ids[count:], device=device) for ids in responses], batch_first=True)
    logits = logits[:, None]
    if width := words.shape[1] - 1:
        positions = decoder.mask.sum(1, keepdim=True) + torch.arange(width, device=device)
        decoder.mask = torch.nn.functional.pad(decoder.mask, (0, width), value=True)
        last = max(len(prompt) + len(ids) for prompt, ids in zip(prompts, responses, strict=True)) - 1
        logits = torch.cat([logits, decoder.advance(words[:, :-1], positions.clamp(max=last), width)], 1)
    logp = token_logprobs(logits.flatten(0, 1), words.flatten(), sampling)
    padded = torch.nn.functional.pad(logp.view_as(words), (count, 0))
    lengths = torch.tensor([len(ids) for ids in responses], device=device)
    return padded[torch.arange(padded.shape[1], device=device) < lengths[:, None]]
