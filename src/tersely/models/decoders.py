"""A batch of sequences being written: their cache, and the logits that come next."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from tersely.models.attention import Cached

Prompt = tuple[int, ...]

HEADROOM = 32  # positions
PREFILL_TOKENS = 1024  # a pass


class Decoder(Protocol):
    def start(self, prompts: Sequence[Prompt]) -> Tensor:
        """Give each prompt a row, and return its next token's logits."""

    def keep(self, rows: list[int]) -> None:
        """Keep only these rows, in this order."""

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        """Write each row's tokens from its start on, and return the logits after every one of them."""


def _step(network: PreTrainedModel, ids: Tensor, layout: Cached, wanted: Tensor | int) -> Tensor:
    positions = layout.positions[None]
    output = network(
        input_ids=ids[None], position_ids=positions, use_cache=False, logits_to_keep=wanted, layout=layout
    )
    return output.logits[0]


@cache
def _compiled_step() -> Callable[..., Tensor]:
    """Where there is no compiler, this is the plain step."""
    return torch._dynamo.config.patch(suppress_errors=True)(torch.compile(_step, dynamic=True))


def cache_shape(network: PreTrainedModel) -> tuple[int, int, int]:
    """Layers, heads and channels."""
    config = network.config.get_text_config()
    heads = config.num_attention_heads
    channels = getattr(config, "head_dim", None) or config.hidden_size // heads
    return config.num_hidden_layers, getattr(config, "num_key_value_heads", None) or heads, channels


class FastDecoder:
    """Rows have lengths of their own, and may each be fed any number of tokens."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.network, self.device = network, network.device
        self.cache: list[Tensor] = []
        # On a CPU, compiling takes longer than it saves in all but very long jobs.
        self.compiles = os.environ.get("TERSELY_COMPILE", str(int(self.device.type == "cuda"))) == "1"

    def start(self, prompts: Sequence[Prompt]) -> Tensor:
        distinct = sorted(set(prompts), key=lambda prompt: (-len(prompt), prompt))
        layers, heads, channels = cache_shape(self.network)
        shape = (2, len(distinct), len(distinct[0]) + HEADROOM, heads, channels)
        self.cache = [torch.zeros(shape, dtype=self.network.dtype, device=self.device) for _ in range(layers)]
        width, logits = max(1, PREFILL_TOKENS // len(distinct)), []
        for start in range(0, len(distinct[0]), width):
            pieces = [prompt[start : start + width] for prompt in distinct if len(prompt) > start]
            ends = zip(itertools.accumulate(map(len, pieces)), distinct, strict=False)
            last = [end - 1 for end, prompt in ends if len(prompt) <= start + width]
            logits.append(self._forward(pieces, [start] * len(pieces), torch.tensor(last, dtype=torch.long)))
        row_of = {prompt: row for row, prompt in enumerate(distinct)}
        rows = torch.tensor([row_of[prompt] for prompt in prompts], device=self.device)
        for index, layer in enumerate(self.cache):
            self.cache[index] = layer.index_select(1, rows)
        return torch.cat(logits[::-1])[rows]

    def keep(self, rows: list[int]) -> None:
        if moves := [(place, row) for place, row in enumerate(rows) if place != row]:
            places, moved = torch.tensor(moves, device=self.device).T
            for layer in self.cache:
                layer[:, places] = layer[:, moved]

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        return self._forward(tokens, starts, 0, _compiled_step() if self.compiles else _step)

    def _forward(
        self,
        tokens: Sequence[Sequence[int]],
        starts: Sequence[int],
        wanted: Tensor | int,
        step: Callable[..., Tensor] = _step,
    ) -> Tensor:
        counts = np.array([len(row) for row in tokens])
        firsts = counts.cumsum() - counts
        rows = np.arange(len(tokens)).repeat(counts)
        columns = np.arange(len(rows)) - firsts[rows]
        positions = np.array(starts)[rows] + columns
        grid = firsts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        length = int(positions.max()) + 1
        self._reserve(len(tokens), length)
        ids = np.array([token for row in tokens for token in row])
        slots, cells = rows * self.cache[0].shape[2] + positions, rows * grid.shape[1] + columns
        layout = Cached(
            self.cache,
            length,
            self._load(positions),
            self._load(slots),
            self._load(grid),
            self._load(cells),
            {},
        )
        return step(self.network, self._load(ids), layout, wanted)

    def _load(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _reserve(self, rows: int, length: int) -> None:
        """The cache grows as the rows do, so only the few long responses pay for a high limit."""
        if length > (size := self.cache[0].shape[2]):
            for index, layer in enumerate(self.cache):
                extra = length + length // 4 + HEADROOM - size
                self.cache[index] = torch.nn.functional.pad(layer[:, :rows], (0, 0, 0, 0, 0, extra))


class PlainDecoder:
    """For any architecture: Transformers' own attention and cache, one token a row at a time."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.network, self.cache = network, DynamicCache(config=network.config)

    def start(self, prompts: Sequence[Prompt]) -> Tensor:
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        width = max(map(len, distinct))
        ids = self._tensor([(0,) * (width - len(prompt)) + prompt for prompt in distinct])
        positions = self._tensor([range(len(prompt) - width, len(prompt)) for prompt in distinct])
        self.mask = positions >= 0
        logits, rows = self._forward(ids, positions.clamp(min=0)), [distinct[prompt] for prompt in prompts]
        self.keep(rows)
        return logits[rows]

    def keep(self, rows: list[int]) -> None:
        self.cache.reorder_cache(self._tensor(rows))
        self.mask = self.mask[rows]

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=True)
        return self._forward(self._tensor(tokens), self._tensor(starts)[:, None])

    def _tensor(self, values: Sequence) -> Tensor:
        return torch.tensor(values, device=self.network.device)

    def _forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.network(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=positions,
            cache=self.cache,
            use_cache=True,
            logits_to_keep=1,
        ).logits[:, -1]
