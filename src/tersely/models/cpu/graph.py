"""Record a pass's kernel calls once, and replay them without Python, as a CUDA graph does on a GPU."""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tersely.models.cpu.kernel import WORK, Array, Kernel, call_in_turn, empty, run, share
from tersely.models.cpu.vectors import at


class Graph:
    """It is recorded on one row, and replayed on as many as `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.rows = capacity, 1
        self.recorded: list[int] = []
        self.row_counts: list[int] = []  # places in the words, like the next
        self.costs: list[int] = []
        self.held: list[Array] = []  # arguments, which the words know only by their addresses
        self.buffers: dict[int, Array] = {}
        self.users = defaultdict[tuple, dict[int, weakref.ref]](dict)

    def empty(self, *shape: int, dtype: Any = np.float32) -> Array:
        """The first row of a buffer. Once nothing refers to that row, the buffer is handed out again."""
        users = self.users[shape, dtype]
        address = next((address for address, user in users.items() if user() is None), None)
        if address is None:
            buffer = empty(self.capacity, *shape, dtype=dtype)
            self.buffers[address := buffer.ctypes.data] = buffer
        users[address] = weakref.ref(row := self.buffers[address][:1])
        return row

    def whole(self, row: Array) -> Array:
        """The buffer that it is the first row of."""
        return self.buffers[row.ctypes.data]

    def record(self, kernel: Kernel, work: int, args: tuple) -> None:
        (words, starts), first = kernel.encode(work, args), len(self.recorded)
        for arg, start in zip(args, starts, strict=True):
            if isinstance(arg, np.ndarray) and words[start] in self.buffers:
                self.row_counts.append(first + start + 1)
            elif isinstance(arg, np.ndarray):
                self.held.append(arg)
        self.costs.append(first + WORK)
        self.recorded += words

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array, Array]:
        """The words as they will run, the two lists of places, and each call's cost for one row."""
        words = np.array(self.recorded)
        return words, np.array(self.row_counts), np.array(self.costs), words[self.costs]

    def replay(self, rows: int) -> None:
        words, row_counts, costs, each_row = self._arrays
        if rows != self.rows:
            words[row_counts], words[costs], self.rows = rows, rows * each_row, rows
        run(words, rows * int(each_row.max()))

    def repetition(self, left: Array) -> list[int]:
        """A call that replays it on `left[0]` rows, until one of its own kernels makes that 0."""
        return _repeat.encode(0, (*self._arrays[:2], left))[0]


def side_by_side(repetitions: Sequence[list[int]]) -> None:
    """Each on a thread of its own."""
    _side_by_side((len(repetitions) > 1) * 2**40, np.array(repetitions))


@Kernel
def _repeat(part: int, parts: int, words: Array, row_counts: Array, left: Array) -> None:
    while left[0]:
        for place in row_counts:
            words[place] = left[0]
        call_in_turn(at(words, 0), len(words))


@Kernel
def _side_by_side(part: int, parts: int, calls: Array) -> None:
    for call in share(part, parts, len(calls)):
        call_in_turn(at(calls, call * calls.shape[1]), calls.shape[1])
