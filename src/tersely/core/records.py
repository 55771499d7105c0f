"""Problems, and what is read from a response to one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from tersely.core.trajectory import Chat

State = TypeVar("State", bound=Hashable)
Status = Literal["correct", "wrong", "no_answer", "truncated", "error", "ungraded"]
FinishReason = Literal["stop", "length"]

THOUGHT = "<|latent|>"  # stands in a response for one continuous thought
UNJUDGED = ("error", "ungraded")  # these say nothing about the model


@dataclass(frozen=True, slots=True)
class Problem(Generic[State]):
    """For a question, `start` is its text and `goal` its gold answer, if that is known."""

    start: State
    goal: State
    history: Chat = ()  # the turns before the one that asks it, such as a system prompt


@dataclass(frozen=True, slots=True)
class Rollout:
    """One response as the model sampled it. `ids` include the stop token and `text` does not."""

    prompt_ids: list[int]
    ids: list[int]
    logprobs: list[float]
    text: str
    finish_reason: FinishReason


@dataclass(frozen=True, slots=True)
class Reply:
    """What one call to a model gave, and its cost. A strategy's drafts are these too, without a cost."""

    text: str
    finish_reason: Literal["stop", "length", "cut"]  # cut: the caller ended it, and it could go on
    confidence: float | None = None  # the mean log-prob of its tokens
    tokens: int = 0
    prompt_tokens: int = 0
    estimated: bool = False  # the server gave no counts
    seconds: float = 0.0
    model: str = ""  # as a server named it in its reply

    @property
    def finished(self) -> bool:
        return self.finish_reason == "stop"

    @property
    def ending(self) -> FinishReason:
        return "stop" if self.finished else "length"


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
