"""One response, to the problem as it stands or with a request or demonstrations added."""

import random
from collections.abc import Collection
from functools import lru_cache

from pydantic import Field

from tersely.core.errors import InputError
from tersely.core.records import Form, Problem
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Capability
from tersely.strategies.base import Strategy
from tersely.tasks import Task, draw_problems
from tersely.tasks.puzzles.styles import Style

SHOTS = 10  # as in the paper


class Single(Strategy):
    name = "single"

    async def solve(self, context: SolverContext) -> Trajectory:
        return await context.stream(context.request())


class Concise(Strategy):
    name = "concise"
    uses = ("language",)

    request: str = "Be concise."

    async def solve(self, context: SolverContext) -> Trajectory:
        plain = context.request()
        return await context.stream(plain.with_prompt(self.prompt(context, plain.prompt)))

    def prompt(self, context: SolverContext, plain: str) -> str:
        return f"{plain}{self.request}\n"


class Direct(Concise):
    name = "direct"

    request: str = "Show no working. Reply only with a line 'Answer: ...'."


class Cot(Concise):
    """A puzzle is shown solved examples, and free text is given the request."""

    name = "cot"

    request: str = "Think step by step, and end with a line 'Answer: ...'."
    shots: int = Field(SHOTS, ge=0, le=100)

    @property
    def style(self) -> Style:
        return Style(style="cot")

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Capability]:
        asked = self.shots and self.model_fields_set & {"shots", "length", "spread"}
        for task in (task for task in tasks if asked and not task.solver):
            raise InputError(f"{self.name} needs a solver for demonstrations; use shots=0 for {task.name}")
        return super().prepare(tasks)

    def prompt(self, context: SolverContext, plain: str) -> str:
        if not (self.shots and (task := context.task).solver):
            return super().prompt(context, plain)
        made = _demonstrations(task, self.style, context.sampler.metadata.form, self.shots + 1)
        own = task.canonical(context.problem)
        shown = [text for problem, text in made.items() if problem != own][: self.shots]
        examples = "\n".join(shown)
        return f"Here are solved examples.\n\n{examples}\nNow solve this one in the same way.\n{plain}"


class Aot(Cot):
    name = "aot"

    request: str = (
        "Search for the solution: try a promising step, check it, and go back if it leads nowhere. "
        "End with a line 'Answer: ...'."
    )
    length: float = Field(30, ge=1, le=1_000)
    spread: float = Field(5, ge=0, le=1_000)

    @property
    def style(self) -> Style:
        return Style(style="random", length=self.length, spread=self.spread)


@lru_cache(maxsize=16)
def _demonstrations(task: Task, style: Style, form: Form, count: int) -> dict[str, str]:
    """Of training problems. Every prompt begins with the same ones, so they are read once."""
    rng = random.Random(0)

    def show(problem: Problem) -> str:
        trace = task.solver.demonstrate(problem, style, form, rng) if task.solver else None
        return f"{task.write_problem(problem)}\n{trace.text if trace else ''}"

    return {task.canonical(problem): show(problem) for problem in draw_problems(task, "train", count)}
