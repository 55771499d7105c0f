"""A key-value cache that is written in place."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, PreTrainedConfig

HEADROOM = 32  # tokens


class InPlaceLayer(DynamicLayer):
    """`keys` and `values` are views of larger buffers, so a new token does not copy the old ones."""

    keys: Tensor
    values: Tensor
    buffers: list[Tensor]  # each [row, head, position, channel]

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.buffers = [keys[:, :, :0], values[:, :, :0]]
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if end > self.buffers[0].shape[2]:
            self.buffers = [_widened(buffer, start, end + end // 2 + HEADROOM) for buffer in self.buffers]
        self.buffers[0][:, :, start:end] = keys
        self.buffers[1][:, :, start:end] = values
        self._view(end)
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        """Keep these rows, in this order, copying only those that change place."""
        if not (length := self.get_seq_length()):
            return
        if len(rows) > len(self.keys):
            self.buffers = [buffer[rows] for buffer in self.buffers]
        else:
            (moved,) = torch.where(rows != torch.arange(len(rows), device=rows.device))
            for filled in (self.keys, self.values):
                filled[moved] = filled[rows[moved]]
            self.buffers = [buffer[: len(rows)] for buffer in self.buffers]
        self._view(length)

    def _view(self, length: int) -> None:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)


def _widened(buffer: Tensor, filled: int, size: int) -> Tensor:
    wider = buffer.new_empty(*buffer.shape[:2], size, buffer.shape[3])
    wider[:, :, :filled] = buffer[:, :, :filled]
    return wider


def in_place_cache(config: PreTrainedConfig) -> DynamicCache:
    """Sliding-window and recurrent layers keep Transformers' own caches, which do not grow."""
    cache = DynamicCache(config=config)
    cache.layers = [InPlaceLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache
