"""Many decoding steps without Python in between, for a model whose step takes microseconds."""

from collections.abc import Collection, Sequence

import numpy as np

from tersely.core.decoding import Sampling
from tersely.inference.backends.cpu.steps import Step
from tersely.inference.scheduler import CHECK_EVERY
from tersely.models.cpu import softmax
from tersely.models.cpu.attention import FIRST, START, TABLE
from tersely.models.cpu.kernel import Array, Kernel
from tersely.models.cpu.model import CpuModel
from tersely.models.cpu.rows import ID, POSITION

Written = tuple[list[int], list[float]]  # a row's tokens, and their log-probs


class Burst(Step):
    """One thread's rows. Each is written until it stops, or has used up its draws."""

    def __init__(self, model: CpuModel, capacity: int, sampling: Sampling, stop_ids: Collection[int]) -> None:
        super().__init__(model, capacity)
        logits, words = model.logits(self.state, self.context), model.head.outputs
        self.spans[:, FIRST] = range(capacity)
        self.owners, self.counts = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
        self.ids = np.empty((capacity, CHECK_EVERY), np.int64)
        self.logprobs, self.draws = np.empty((capacity, CHECK_EVERY)), np.empty((capacity, CHECK_EVERY + 1))
        self.next_draws, self.left, self.rows = np.empty(capacity), np.zeros(1, np.int64), 0
        chosen = np.empty(capacity, np.int64), np.empty(capacity)
        self.context.run(
            softmax.choose, 0, logits, *softmax.settings(words, sampling), self.next_draws, *chosen
        )
        running = self.token, self.spans, self.next_draws, self.owners, self.left
        outputs = self.ids, self.logprobs, self.counts
        self.context.run(
            _advance, 0, *chosen, np.isin(range(words), [*stop_ids]), self.draws, *running, *outputs
        )
        self.call = self.graph.repetition(self.left)

    def load(
        self,
        tokens: Sequence[int],
        starts: Sequence[int],
        tables: Sequence[int],
        draws: Sequence[list[float]],
    ) -> None:
        self.left[0] = self.rows = rows = len(tokens)
        self.tokens[:rows, ID], self.tokens[:rows, POSITION] = tokens, starts
        self.spans[:rows, START], self.spans[:rows, TABLE] = starts, tables
        self.owners[:rows], self.counts[:rows], self.draws[:rows] = range(rows), 0, 0
        for row, own in enumerate(draws):
            self.draws[row, : len(own)] = own
        self.next_draws[:rows] = self.draws[:rows, 0]

    def written(self) -> list[Written]:
        rows = zip(
            *(each[: self.rows].tolist() for each in (self.ids, self.logprobs, self.counts)), strict=True
        )
        return [(ids[:count], logprobs[:count]) for ids, logprobs, count in rows]


@Kernel
def _advance(
    part: int,
    parts: int,
    chosen: Array,
    chosen_logprobs: Array,
    stops: Array,
    draws: Array,
    tokens: Array,
    spans: Array,
    next_draws: Array,
    owners: Array,
    left: Array,
    ids: Array,
    logprobs: Array,
    counts: Array,
) -> None:
    """Note each row's new token, and move up the rows that go on. A draw of 0 marks the end of a row's."""
    kept = 0
    for row in range(len(tokens)):
        owner, token = owners[row], chosen[row]
        ids[owner, counts[owner]], logprobs[owner, counts[owner]] = token, chosen_logprobs[row]
        counts[owner] += 1
        if draws[owner, counts[owner]] and not stops[token]:
            owners[kept], next_draws[kept] = owner, draws[owner, counts[owner]]
            spans[kept, START], spans[kept, TABLE] = spans[row, START] + 1, spans[row, TABLE]
            tokens[kept, ID], tokens[kept, POSITION] = token, spans[kept, START]
            kept += 1
    left[0] = kept
