"""Problems, and what is read from a response to one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from tersely.core.trajectory import Chat, Tokens, Trajectory

State = TypeVar("State", bound=Hashable)
Status = Literal["correct", "wrong", "no_answer", "truncated", "error", "ungraded"]
Form = Literal["paper", "compact"]  # of a puzzle's trace

THOUGHT = "<|latent|>"  # stands in a response for one continuous thought
UNJUDGED = ("error", "ungraded")  # these say nothing about the model


@dataclass(frozen=True, slots=True)
class Problem(Generic[State]):
    """For a question, `start` is its text and `goal` its gold answer, if that is known."""

    start: State
    goal: State
    history: Chat = ()  # the turns before the one that asks it, such as a system prompt


@dataclass(frozen=True, slots=True)
class Step(Generic[State]):
    """One written transition. A state that could not be read is None."""

    state: State | None
    move: str
    next_state: State | None
    parent: int | None  # the step that wrote `state`; None at the start, or if none did
    backtrack: bool  # it does not go on from the step before it
    fault: str | None  # why the step is invalid
    span: tuple[int, int]  # character offsets in the response


@dataclass(frozen=True, slots=True)
class Trace(Generic[State]):
    """The tree of steps in a response."""

    steps: list[Step[State]]
    path: list[int]  # y*: indices of the shortest valid chain to the goal; empty without one
    stray_steps: int  # text outside any step, charged in steps

    @property
    def length(self) -> int:
        return len(self.steps) + self.stray_steps

    @property
    def backtracks(self) -> int:
        return sum(step.backtrack for step in self.steps)

    @property
    def invalid_steps(self) -> int:
        return sum(step.fault is not None for step in self.steps)


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    extracted: str | None  # the plain answer
    reason: str
    trace: Trace


class Move(NamedTuple, Generic[State]):
    text: str
    next_state: State


class Demonstration(NamedTuple):
    """A response to imitate."""

    text: str
    masked: Sequence[tuple[int, int]] = ()  # character spans that take no loss
    finished: bool = True  # the response stops here, as opposed to breaking off


class Episode(NamedTuple):
    """A trajectory that a local model played, once it is graded."""

    problem: Problem
    trajectory: Trajectory
    verdict: Verdict
    first: "Episode | None" = None  # its first attempt by itself, where it could revise that

    @property
    def correct(self) -> bool:
        return self.verdict.status == "correct"

    @property
    def tokens(self) -> Tokens:
        return self.trajectory.tokens

    @property
    def length(self) -> int:
        """The tokens that the model wrote."""
        return self.tokens.loss_mask.count(1)
