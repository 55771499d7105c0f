"""Decoding on a CPU. Each row has a cache of its own, so rows come and go at no cost."""

import itertools
from collections.abc import Sequence

import numpy as np
from transformers import PreTrainedModel

from tersely.models.cpu import rows
from tersely.models.cpu.blueprint import Blueprint
from tersely.models.cpu.kernel import Array, empty, padded
from tersely.models.cpu.parts import Pass
from tersely.models.cpu.vectors import LANES
from tersely.models.decoders import PREFILL_TOKENS, Prompt

HEADROOM = 96  # positions
DRAFTED_ROWS = 4  # with more, a step is bound by its arithmetic, and a draft has nothing to save


class Cache:
    """Keys and values as `attending` lays them out. A row's first `split` positions are its prompt's."""

    def __init__(self, plan: Blueprint, room: int, prompt: "Cache | None" = None, split: int = 0) -> None:
        self.wide, self.prompt, self.split = padded(plan.channels), prompt, split
        self.store: Array = (
            prompt.store[:, split * self.wide :] if prompt else empty(2 * plan.layers * plan.heads, 0)
        )
        self.grow(room)

    def grow(self, room: int) -> None:
        self.room, old = padded(room), self.store
        self.store = empty(len(old), self.room * self.wide)
        self.store[:, : old.shape[1]], self.store[:, old.shape[1] :] = old, 0
        own = (self.store.ctypes.data, self.room)
        shared = self.prompt.fields[-2:] if self.prompt else own
        self.fields: tuple[int, ...] = (0, 0, self.split, *shared, *own)  # a span's, from PREFIX on


class CpuDecoder:
    refills = True

    def __init__(self, network: PreTrainedModel) -> None:
        self.plan = Blueprint(network)
        self.caches: list[Cache] = []

    def drafts(self, rows: int) -> bool:
        return rows <= DRAFTED_ROWS

    def start(self, prompts: Sequence[Prompt], copies: list[int]) -> Array:
        caches = [Cache(self.plan, len(prompt)) for prompt in prompts]
        last: dict[int, Array] = {}
        width = max(1, PREFILL_TOKENS // len(prompts))
        for start in range(0, max(map(len, prompts)), width):
            pieces = {row: piece for row, prompt in enumerate(prompts) if (piece := prompt[start:][:width])}
            hidden = self._forward(
                [caches[row] for row in pieces], list(pieces.values()), [start] * len(pieces)
            )
            ends = itertools.accumulate(map(len, pieces.values()))
            last |= {row: hidden[end - 1].copy() for row, end in zip(pieces, ends, strict=True)}
        self.caches += [
            Cache(self.plan, HEADROOM, caches[row], len(prompts[row]) // LANES * LANES) for row in copies
        ]
        return self.plan.logits(np.stack(list(last.values())))[copies]

    def keep(self, rows: list[int]) -> None:
        self.caches = [self.caches[row] for row in rows]

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Array:
        for row, cache in enumerate(self.caches):
            if (length := starts[row] + len(tokens[row]) - cache.split) > cache.room:
                cache.grow(length + max(length // 4, HEADROOM))
        return self.plan.logits(self._forward(self.caches, tokens, starts))

    def choose(self, logits: Array, temperature: float, draws: list[float]) -> tuple[list[int], list[float]]:
        tokens, logprobs = np.empty(len(logits), np.int64), np.empty(len(logits))
        rows.choose(16 * logits.size, logits, float(temperature), np.array(draws), tokens, logprobs)
        return tokens.tolist(), logprobs.tolist()

    def _forward(self, caches: list[Cache], tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Array:
        spans: list[int] = []
        ids: list[int] = []
        positions: list[int] = []
        for cache, own, start in zip(caches, tokens, starts, strict=True):
            spans += len(ids), len(own), start, *cache.fields
            ids += own
            positions += range(start, start + len(own))
        plan, trip = self.plan, Pass(np.array(spans).reshape(len(caches), -1), self.plan.turns)
        hidden = plan.body.forward(plan.embed(np.array(ids), np.array(positions)), trip)
        return plan.last_norm.forward(hidden, trip)
