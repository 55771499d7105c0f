"""The `Solver` that follows from a puzzle's rules."""

from __future__ import annotations

import random
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from tersely.core.records import Demonstration, Form, Move, Problem, Trace
from tersely.tasks.puzzles.coaching import coach
from tersely.tasks.puzzles.drafts import Drafter
from tersely.tasks.puzzles.forms import KEYWORDS, Action, closing, opening, parse, write
from tersely.tasks.puzzles.replay import replay
from tersely.tasks.puzzles.styles import Style, follow

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle


class PuzzleSolver:
    def __init__(self, task: Puzzle) -> None:
        self.task = task

    def distance(self, problem: Problem) -> int | None:
        return self.task.distance(problem.start, problem.goal)

    def solution(self, problem: Problem, form: Form, rng: random.Random, answered: bool = False) -> str:
        path = self.task.solve(problem, rng)
        text = write(self.task, problem, follow(problem.start, path), form).text
        return f"{text}Answer: {self.task.plain_answer(problem, path)}" if answered else text

    def demonstrate(
        self, problem: Problem, style: Style, form: Form, rng: random.Random
    ) -> Demonstration | None:
        actions = style.explore(self.task, problem, rng)
        return write(self.task, problem, actions, form, style.gives_up) if actions else None

    def coach(
        self, problem: Problem, trace: Trace, form: Form, rng: random.Random, prune: float
    ) -> Demonstration:
        return write(self.task, problem, coach(self.task, problem, trace, rng, prune), form)

    def pruned(self, problem: Problem, text: str) -> str:
        trace = replay(self.task, problem, text)
        path = [Action(s.state, Move(s.move, s.next_state)) for s in map(trace.steps.__getitem__, trace.path)]
        return write(self.task, problem, path, parse(self.task, problem, text)[0]).text

    def drafter(self, problem: Problem, form: Form) -> Drafter:
        return Drafter(self.task, problem, form)

    def next_steps(self, problem: Problem, state: Any, form: Form) -> tuple[str, dict[str, Hashable]]:
        steps = {m.text + closing(self.task, m, form): m.next_state for m in self.task.moves(state)}
        return opening(self.task, problem, state, state, form), steps

    def claimed_state(self, problem: Problem, text: str) -> Hashable | None:
        return claims[-1].next_state if (claims := parse(self.task, problem, text)[1]) else None

    def promise(self, problem: Problem, state: Any) -> float | None:
        alive = self.task.moves(state) or self.solved(problem, state)
        return 1 / (1 + self.task.heuristic(state, problem.goal)) if alive else None

    def solved(self, problem: Problem, state: Any) -> bool:
        return self.task.solved(state, problem.goal)

    def write_state(self, state: Any) -> str:
        return self.task.write_state(state)

    def vocabulary(self) -> list[str]:
        return [*KEYWORDS, *self.task.vocabulary()]

    def spelt_words(self) -> list[str]:
        return self.task.spelt_words()
