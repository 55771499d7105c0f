"""Each row has pages of its own, so rows come and go at no cost."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.inference.backends.cpu.bursts import Burst, Written
from tersely.inference.backends.cpu.pages import PagedCache, Row
from tersely.inference.backends.cpu.steps import Step
from tersely.models.cpu import softmax
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.graph import side_by_side
from tersely.models.cpu.kernel import Array
from tersely.models.cpu.model import NARROW, CpuModel
from tersely.models.cpu.tiles import VNNI

PREFILL_TOKENS = 576  # a pass
MANY_ROWS = 160  # a smaller pass replays a recorded step

Piece = tuple[Row, Sequence[int], int]  # some tokens of a row, and the first one's position


class CpuRunner:
    padded, refills = False, True

    def __init__(self, network: PreTrainedModel, max_cached_tokens: int, int8: bool) -> None:
        self.model = model = CpuModel(network, int8)
        self.cache, self.rows = PagedCache(model, max_cached_tokens), list[Row]()
        self.free_rows = 8 if VNNI and model.int8 else 4
        self.bursts = model.config.hidden_size < NARROW
        self.recorded: dict[tuple, Any] = {}

    def prefill(self, prompts: Sequence[tuple[int, ...]], copies: list[int]) -> Array:
        """A prompt finds the pages of those before it, even while the same pass is still to fill them."""
        rows, passes, room = list[Row](), list[list[Piece]](), 0
        for prompt in prompts:
            rows.append(row := self.cache.find(prompt))
            start, row.ids = len(row.ids), list(prompt)
            self.cache.reserve(row, len(prompt))
            self.cache.remember(row)
            while start < len(prompt):
                if not room:
                    passes.append([])
                    room = PREFILL_TOKENS
                passes[-1].append((row, tokens := prompt[start : start + room], start))
                start, room = start + len(tokens), room - len(tokens)
        last: dict[Row, Array] = {}
        for pieces in passes:
            hidden, ends = self._forward(pieces), itertools.accumulate(len(piece[1]) for piece in pieces)
            last |= {piece[0]: hidden[end - 1].copy() for piece, end in zip(pieces, ends, strict=True)}
        firsts = {index: place for place, index in reversed(list(enumerate(copies)))}
        self.rows += [rows[i] if firsts[i] == at else self.cache.fork(rows[i]) for at, i in enumerate(copies)]
        return self.model.logits(np.stack(list(last.values())), PassContext())[copies]

    def keep(self, rows: list[int]) -> None:
        for ended in sorted({*range(len(self.rows))} - {*rows}):
            self.cache.remember(self.rows[ended])
        self.rows = [self.rows[row] for row in rows]

    def decode(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Array:
        for row, own, start in (pieces := list(zip(self.rows, tokens, starts, strict=True))):
            row.ids[start:] = own
        return self.model.logits(self._forward(pieces), PassContext())

    def sample(self, logits: Array, sampling: Sampling, draws: list[float]) -> tuple[list[int], list[float]]:
        tokens, logprobs = np.empty(len(logits), np.int64), np.empty(len(logits))
        settings = softmax.settings(self.model.head.outputs, sampling)
        softmax.choose(16 * logits.size, logits, *settings, np.array(draws), tokens, logprobs)
        return tokens.tolist(), logprobs.tolist()

    def burst(
        self,
        tokens: Sequence[int],
        starts: Sequence[int],
        draws: Sequence[list[float]],
        sampling: Sampling,
        stop_ids: Collection[int],
    ) -> list[Written]:
        ends = [start + len(own) for start, own in zip(starts, draws, strict=True)]
        tables, threads = (
            list(map(self.cache.reserve, self.rows, ends)),
            min(torch.get_num_threads(), len(ends)),
        )
        self._extend(max(ends))
        bursts, capacity, stops = list[Burst](), MANY_ROWS * -(-len(ends) // MANY_ROWS), frozenset(stop_ids)
        for thread in range(threads):
            if (key := (thread, capacity, sampling, stops)) not in self.recorded:
                self.recorded[key] = Burst(self.model, capacity, sampling, stops)
            bursts.append(self.recorded[key])
            own = slice(thread, None, threads)
            bursts[-1].load(tokens[own], starts[own], tables[own], draws[own])
        side_by_side([burst.call for burst in bursts])
        written: list[Written] = [([], [])] * len(ends)
        for thread, burst in enumerate(bursts):
            written[thread::threads] = burst.written()
        for row, token, start, (ids, _) in zip(self.rows, tokens, starts, written, strict=True):
            row.ids[start:] = token, *ids[:-1]
        return written

    def _extend(self, positions: int) -> None:
        """Recorded steps hold the rotations as they were."""
        if positions > self.model.reach or len(self.recorded) > 64:
            self.model.extend(positions)
            self.recorded.clear()

    def _forward(self, pieces: Sequence[Piece]) -> Array:
        spans, tokens, longest = list[tuple[int, ...]](), list[tuple[int, int]](), 0
        for row, own, start in pieces:
            spans.append((len(tokens), len(own), start, self.cache.reserve(row, start + len(own)), 0, 0))
            tokens += zip(own, itertools.count(start))
            longest = max(longest, start + len(own))
        self._extend(longest)
        if len(tokens) >= MANY_ROWS:
            return self.model.hidden(np.array(tokens), self.model.context(np.array(spans)))
        if () not in self.recorded:
            self.recorded[()] = Step(self.model, MANY_ROWS)
        return self.recorded[()].run(tokens, spans)
