"""What every task provides, whether it is a puzzle or a kind of question."""

import hashlib
import random
from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self
from urllib.parse import quote as escape

from tersely.core.config import Config
from tersely.core.records import Problem

Split = Literal["train", "validation", "test"]


class Task(Config):
    """Its fields are its settings."""

    name: ClassVar[str]
    origin: ClassVar[str | None] = None  # `file.py:Name`, for a user's own
    unit: ClassVar[Literal["steps", "tokens"]] = "tokens"  # what length is counted in
    checkable: ClassVar[bool] = False  # whether `check` works without a gold answer

    @abstractmethod
    def instructions(self) -> str:
        """The rules, for a model that reads English."""

    @abstractmethod
    def read_problem(self, text: str, answer: str | None = None) -> Problem:
        """Raise InputError unless the text and its gold answer make a problem."""

    @abstractmethod
    def write_problem(self, problem: Problem) -> str: ...

    @abstractmethod
    def draw(self, rng: random.Random) -> Problem | None:
        """Try once to make a solvable problem of this setting."""

    @abstractmethod
    def check(self, problem: Problem, answer: str) -> None:
        """Raise RuleError unless the plain answer solves the problem."""

    def gold(self, problem: Problem) -> str | None:
        return None

    def gradable(self, problem: Problem) -> bool:
        return self.checkable or self.gold(problem) is not None

    def ballot(self, problem: Problem, answer: str) -> str:
        """An answer without the marks and spacing that do not change it. It knows no gold answer."""
        return "".join(answer.casefold().split())

    def same(self, ballot: str, other: str) -> bool:
        return ballot == other

    def blind(self, problem: Problem) -> Problem:
        """The problem without its gold answer."""
        return problem

    def canonical(self, problem: Problem) -> str:
        """Text that is equal for problems that are the same."""
        return self.write_problem(problem)

    def outside(self, problem: Problem) -> str | None:
        """How the problem differs from those that `draw` makes, if it plainly does."""
        return None

    def relaxed(self) -> Self:
        """The task without its optional restrictions."""
        return self

    @property
    def spec(self) -> str:
        """The text that `load_task` turns back into this task."""
        return write_spec(self.origin or self.name, self.model_dump(exclude_defaults=True))

    def family(self, problem: Problem) -> str:
        """What the canonical text is the content of. Every question counts as the default task's."""
        return "math"

    def problem_id(self, problem: Problem, named: bool = False) -> str:
        """Runs of format 1 hashed the task's own name, and keep those `named` ids and splits."""
        kind = self.name if named else self.family(problem)
        return hashlib.sha256(f"{kind} {self.canonical(problem)}".encode()).hexdigest()[:16]

    def split(self, problem: Problem, named: bool = False) -> Split:
        """Decided by content alone, so no task, seed or setting can move a problem into training."""
        bucket = int(self.problem_id(problem, named), 16) % 10
        return "test" if bucket == 0 else "validation" if bucket == 1 else "train"


def write_spec(name: str, settings: dict[str, Any]) -> str:
    pairs = ",".join(
        f"{key}={escape(str(value).lower() if isinstance(value, bool) else str(value), safe='/ :')}"
        for key, value in settings.items()
    )
    return f"{name}:{pairs}" if pairs else name
