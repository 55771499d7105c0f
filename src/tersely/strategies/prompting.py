"""One response, to the problem as it stands or with a request or demonstrations added."""

import random
from collections.abc import Collection
from functools import lru_cache

from pydantic import Field

from tersely.core.errors import InputError
from tersely.core.records import Problem, Reply
from tersely.models.base import Need
from tersely.models.job import Job
from tersely.strategies.base import Strategy
from tersely.tasks import Puzzle, Task, draw_problems
from tersely.tasks.puzzles.forms import Form, write
from tersely.tasks.puzzles.styles import Style

SHOTS = 10  # as in the paper


class Single(Strategy):
    name = "single"

    async def solve(self, job: Job) -> Reply:
        return await job.extend(job.request())


class Concise(Strategy):
    name = "concise"
    uses = ("language",)

    request: str = "Be concise."

    async def solve(self, job: Job) -> Reply:
        plain = job.request()
        return await job.extend(plain._replace(prompt=self.prompt(job, plain.prompt)))

    def prompt(self, job: Job, plain: str) -> str:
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

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Need]:
        asked = self.shots and self.model_fields_set & {"shots", "length", "spread"}
        for task in (task for task in tasks if asked and not isinstance(task, Puzzle)):
            raise InputError(
                f"{self.name} needs a solver for demonstrations, and {task.name} has none; use shots=0"
            )
        return super().prepare(tasks)

    def prompt(self, job: Job, plain: str) -> str:
        if not (self.shots and isinstance(task := job.task, Puzzle)):
            return super().prompt(job, plain)
        made, own = (
            _demonstrations(task, self.style, job.backend.card.form, self.shots + 1),
            task.canonical(job.problem),
        )
        shown = [text for problem, text in made.items() if problem != own][: self.shots]
        return (
            "Here are solved examples.\n\n"
            + "\n".join(shown)
            + f"\nNow solve this one in the same way.\n{plain}"
        )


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
def _demonstrations(task: Puzzle, style: Style, form: Form, count: int) -> dict[str, str]:
    """Of training problems. Every prompt begins with the same ones, so they are read once."""
    rng = random.Random(0)

    def show(problem: Problem) -> str:
        trace = write(task, problem, style.explore(task, problem, rng) or [], form)
        return f"{task.write_problem(problem)}\n{trace.text}"

    return {task.canonical(problem): show(problem) for problem in draw_problems(task, "train", count)}
