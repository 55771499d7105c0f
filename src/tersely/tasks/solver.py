"""What a task with a solver can do besides grade: write traces, guide a search, and replay steps."""

import random
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from tersely.core.records import Demonstration, Form, Problem, Trace
from tersely.tasks.puzzles.styles import Style


class Solver(Protocol):
    def distance(self, problem: Problem) -> int | None:
        """The fewest steps that solve it, or None if there is no way. May raise SolverLimit."""

    def solution(self, problem: Problem, form: Form, rng: random.Random, answered: bool = False) -> str:
        """The steps with no detour, and if asked for the plain answer after them."""

    def demonstrate(
        self, problem: Problem, style: Style, form: Form, rng: random.Random
    ) -> Demonstration | None:
        """A trace of search, or None if it ran too long."""

    def coach(
        self, problem: Problem, trace: Trace, form: Form, rng: random.Random, prune: float
    ) -> Demonstration:
        """A model's own attempt, corrected and finished."""

    def pruned(self, problem: Problem, text: str) -> str:
        """A correct trace's y* alone."""

    def drafter(self, problem: Problem, form: Form) -> Callable[[str], str]:
        """Guesses how one response goes on."""

    def next_steps(self, problem: Problem, state: Any, form: Form) -> tuple[str, dict[str, Hashable]]:
        """How a step from the state opens, and the rest of each legal one with the state that it leads to."""

    def claimed_state(self, problem: Problem, text: str) -> Hashable | None:
        """Where the text says that its last step leads, right or not."""

    def promise(self, problem: Problem, state: Any) -> float | None:
        """From 0 to 1, by a cheap guess at how near the goal is. None at a dead end."""

    def solved(self, problem: Problem, state: Any) -> bool: ...

    def write_state(self, state: Any) -> str: ...

    def vocabulary(self) -> list[str]:
        """The words that a scratch model should have as single tokens."""

    def spelt_words(self) -> list[str]:
        """Those of them whose letters matter."""
