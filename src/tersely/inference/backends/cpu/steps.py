"""A decoding step, recorded as a graph."""

from collections.abc import Sequence

import numpy as np

from tersely.models.cpu.attention import SPARE
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.graph import Graph
from tersely.models.cpu.kernel import Array
from tersely.models.cpu.model import CpuModel

USUAL_LENGTH = 128  # of a row, for judging whether its attention is worth sharing between threads


class Step:
    """From at most `capacity` tokens to their hidden states."""

    def __init__(self, model: CpuModel, capacity: int) -> None:
        self.graph = graph = Graph(capacity)
        self.spans = np.ones((capacity, SPARE + 1), np.int64)
        self.context = PassContext(self.spans, USUAL_LENGTH, model.rope, graph=graph)
        self.token = graph.empty(2, dtype=np.int64)
        self.state = model.hidden(self.token, self.context)
        self.tokens, self.states = graph.whole(self.token), graph.whole(self.state)

    def run(self, tokens: Sequence[tuple[int, int]], spans: Sequence[tuple[int, ...]]) -> Array:
        """The result is overwritten by the next run."""
        self.tokens[: len(tokens)], self.spans[: len(spans)] = tokens, spans
        self.graph.replay(len(tokens))
        return self.states[: len(tokens)]
