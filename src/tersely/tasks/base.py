"""What every task provides, whether it is a puzzle or a kind of question."""

import hashlib
import random
import re
from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self
from urllib.parse import quote as escape

from tersely.core.config import Config
from tersely.core.errors import RuleError
from tersely.core.records import THOUGHT, Form, Problem, Trace, Verdict
from tersely.core.thinking import final_text, still_thinking
from tersely.core.trajectory import Trajectory
from tersely.tasks.solver import Solver

Split = Literal["train", "validation", "test"]

END_TOKENS = re.compile(r"(?:\s*+(?:<[|｜][\w▁]++[|｜]>|</s>|<(?:eos|pad|end_of_turn)>))++\s*+\Z")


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

    @abstractmethod
    def write_prompt(self, problem: Problem, form: Form | None, instructed: bool = True) -> str:
        """What a model is asked. A task that has traces asks for one in that `form`."""

    @abstractmethod
    def judge_finished(self, problem: Problem, response: str, trace: Trace) -> Verdict: ...

    @abstractmethod
    def claimed_answer(self, problem: Problem, response: str) -> str:
        """What a finished response says, right or wrong."""

    @property
    def solver(self) -> Solver | None:
        return None

    def judge(self, problem: Problem, trajectory: Trajectory) -> Verdict:
        """Whether its last reply solves the problem, and if not, why not."""
        trace = self.read_trace(problem, response := trajectory.response)
        if trajectory.finish_reason == "error":
            return Verdict("error", None, "the call failed, or was stopped by its server", trace)
        if not trajectory.finished or still_thinking(response):
            return Verdict("truncated", None, "the response was cut off", trace)
        return self.judge_finished(problem, response, trace)

    def judge_readings(self, problem: Problem, readings: list[str], trace: Trace) -> Verdict:
        """Correct if any of these readings of the answer is."""
        failures = []
        for answer in filter(None, dict.fromkeys(readings)):
            try:
                self.check(problem, answer)
            except RuleError as error:
                failures.append(Verdict("wrong", answer, str(error), trace))
            else:
                return Verdict("correct", answer, "the answer is right", trace)
        return failures[0] if failures else Verdict("no_answer", None, "the response gives no answer", trace)

    def read_trace(self, problem: Problem, response: str) -> Trace:
        """Free text has no steps to replay. Each line counts as one, as does each continuous thought."""
        lines = response.replace(THOUGHT, "").split("\n")
        return Trace([], [], response.count(THOUGHT) + sum(bool(line.strip()) for line in lines))

    def step_ends(self, problem: Problem, response: str) -> list[int]:
        """Where each step ends: those of a trace, or else the lines of free text."""
        steps = self.read_trace(problem, response).steps
        return [step.span[1] for step in steps] or [line.end() for line in re.finditer(r"\S.*\n?", response)]

    def step_lines(self, form: Form) -> int:
        return 1

    def first_conclusion(self, problem: Problem, text: str, accepted: str | None) -> int | None:
        """Where prose first concludes the right answer. `accepted` is its final answer, if that is right."""
        return None

    def find_problem(self, message: str) -> Problem:
        """The problem in a client's message."""
        return self.read_problem(message)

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


def visible_text(response: str) -> str:
    """The text after the thinking, without the end tokens that some logs keep."""
    text = final_text(response).replace("\r\n", "\n").replace(THOUGHT, "")
    return text.removesuffix(end[0]) if (end := END_TOKENS.search(text[-200:])) else text


def write_spec(name: str, settings: dict[str, Any]) -> str:
    pairs = ",".join(
        f"{key}={escape(str(value).lower() if isinstance(value, bool) else str(value), safe='/ :')}"
        for key, value in settings.items()
    )
    return f"{name}:{pairs}" if pairs else name
