"""A batch of sequences in Transformers' own KV cache, padded on the left so that they end together."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

PREFILL_TOKENS = 8192  # a forward pass


class KvBatch:
    def __init__(self, network: PreTrainedModel) -> None:
        self.network, self.cache = network, DynamicCache(config=network.config)
        self.mask = torch.zeros(0, 0, dtype=torch.bool, device=network.device)  # [row, position]
        # Other kinds of layer hold a running state, which cannot be padded.
        self.joins = {*map(type, self.cache.layers)} <= {DynamicLayer, DynamicSlidingWindowLayer}

    def prefill(self, prompts: Sequence[Sequence[int]], **options: Any) -> Any:
        """Start an empty batch. Returns the model's output for its last tokens."""
        width, device = max(map(len, prompts)), self.mask.device
        ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=device)
        real = torch.arange(width, 0, -1) <= torch.tensor([[len(prompt)] for prompt in prompts])
        columns = max(1, PREFILL_TOKENS // len(prompts)) if self.joins else width
        self.mask = self.mask.reshape(len(prompts), 0)
        for piece, mask in zip(ids.split(columns, 1), real.to(device).split(columns, 1), strict=True):
            output = self.forward(mask, input_ids=piece, **options)
        return output

    def forward(self, real: Tensor, logits_to_keep: int = 1, **inputs: Any) -> Any:
        """Append tokens or embeddings to every row. `real` is false where they are padding."""
        self.mask = torch.cat([self.mask, real], 1)
        positions = (self.mask.cumsum(1)[:, -real.shape[1] :] - 1).clamp(min=0)
        inputs |= {"attention_mask": self.mask, "position_ids": positions}
        return self.network(cache=self.cache, use_cache=True, logits_to_keep=logits_to_keep, **inputs)

    def select(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order, and drop the padding that none of them needs."""
        index = torch.tensor(rows, device=self.mask.device)
        self.cache.reorder_cache(index)
        self.mask = self.mask[index]
        if self.joins:
            self._resize(int(self.mask.sum(1).max()))

    def join(self, other: Self) -> None:
        """Its rows come after these."""
        for batch in (self, other):
            batch._resize(max(self.mask.shape[1], other.mask.shape[1]))
        self.mask = torch.cat([self.mask, other.mask])
        for own, theirs in zip(self.cache.layers, other.cache.layers, strict=True):
            own.keys, own.values = torch.cat([own.keys, theirs.keys]), torch.cat([own.values, theirs.values])

    def _resize(self, width: int) -> None:
        if width == self.mask.shape[1]:
            return
        self.mask = pad(self.mask, (width - self.mask.shape[1], 0))
        for layer in self.cache.layers:
            held = min(width, layer.sliding_window - 1) if layer.is_sliding else width
            padding = (0, 0, held - layer.keys.shape[2], 0)
            layer.keys, layer.values = pad(layer.keys, padding), pad(layer.values, padding)
            layer.cumulative_length = width
