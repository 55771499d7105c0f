"""What a kind of stage provides: its settings, and a trainer. Each kind is one module in `methods`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import Field, StringConstraints

from tersely.core.config import Composed, Config, one_of
from tersely.core.decoding import MAX_TOKENS
from tersely.core.errors import InputError
from tersely.evaluation.outcomes import BASE
from tersely.models.local import LocalModel
from tersely.tasks import Task
from tersely.tasks.envs import ENVS
from tersely.training.context import StageContext
from tersely.training.optimizer import OptimizerConfig

CHECKS = 4  # for free text, unless a stage says otherwise
TURN_TOKENS = 64  # that a chat template and an observation may add

StageName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
Logs = dict[str, float]  # fields of `Metrics`


class Stage(Composed):
    kind: str
    start: StageName = Field(BASE, description="the stage that it goes on from; by default the one before")
    updates: int = Field(500, ge=1, le=10**7)
    batch: int = Field(128, ge=1, le=2**16, description="traces, pairs or problems, an update")
    scratch_only: bool = Field(False, description="skip the stage for a pretrained model")
    evaluate: bool = Field(True, description="give the stage's model a row in the results")
    checks: int | None = Field(None, ge=0, le=100, description="times to validate, and keep the best state")
    tolerance: float = Field(0.01, ge=0, le=1, description="the validation accuracy that it may give up")
    optimizer: OptimizerConfig = OptimizerConfig()

    file_fields: ClassVar[tuple[str, ...]] = ("response",)  # that the rows of its `file` need, if it has one
    trains_policy: ClassVar[bool] = True  # as opposed to a scorer, which no later stage goes on from

    @abstractmethod
    def trainer(self, context: StageContext) -> "Trainer": ...

    @property
    def metadata(self) -> dict[str, Any]:
        """What it changes about the way in which the model is used."""
        return {}

    @property
    def words(self) -> tuple[str, ...]:
        """Those that a scratch model must gain."""
        return ()

    @property
    def matched(self) -> list[str]:
        """The earlier stages that it is a baseline for."""
        return []

    @property
    def without_solver(self) -> str | None:
        """If it needs a task's solver, what to do instead."""
        return None

    def settled(self, name: str, task: Task, trust_remote_code: bool) -> Self:
        """With the defaults that depend on the task. Refuses what that cannot do, before any model loads."""
        if task.solver:
            return self
        if self.without_solver:
            raise InputError(f"stage {name} needs a solver, and {task.name} has none; {self.without_solver}")
        return self.model_copy(update={"checks": CHECKS if self.checks is None else self.checks})

    def check(self, context: StageContext, prompt_tokens: int) -> None:
        """Refuse what the starting model cannot do, before any training. `prompt_tokens` is the longest."""

    def work(self, solved: float) -> tuple[int, float]:
        """The responses sampled, and the forward passes over one, for each of a batch's problems.

        A backward pass counts as two. `solved` is the share of problems that the model can solve.
        """
        return 0, 3

    def tests(self, name: str, loader: Any) -> tuple[LocalModel, dict[str, Any]] | None:
        """If its model is not tested by answering: the one that answers, and the strategy of each row."""
        return None


class ImitatingStage(Stage):
    file: str | None = Field(None, description="traces to imitate, in place of the solver's")

    @property
    def without_solver(self) -> str | None:
        return None if self.file else "give it a file, or run shorten"


class EnvConfig(Config):
    env: Annotated[str, one_of("env", ENVS)] = Field("single", description="how each problem is played")
    turns: int | None = Field(None, ge=1, le=100, description="the most replies in an episode")

    @property
    def max_turns(self) -> int:
        return self.turns or ENVS[self.env].usual_turns


class SamplingStage(Stage):
    """A stage that learns from responses sampled as it goes."""

    updates: int = Field(50, ge=1, le=10**7)
    batch: int = Field(32, ge=1, le=2**16)
    samples: int = Field(4, ge=2, le=256, description="responses a problem")
    temperature: float = Field(1.0, gt=0, le=100)
    max_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS, description="in place of the recipe's")
    lesson_steps: int = Field(1, ge=1, le=1_000, description="optimizer steps that an update's lessons fill")
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=1e-6)

    @property
    def played(self) -> EnvConfig:
        """The environment that it teaches the model to play."""
        return EnvConfig()

    @property
    def metadata(self) -> dict[str, Any]:
        return {} if self.played.env == "single" else {"strategy": self.played.env, "rerenders": False}

    @property
    def words(self) -> tuple[str, ...]:
        return ENVS[self.played.env].words

    def check(self, context: StageContext, prompt_tokens: int) -> None:
        turns, limit = self.played.max_turns, max(context.limit or 0, self.max_tokens or 0)
        if self.played.env == "program" and context.model.metadata.scratch:
            raise InputError(f"stage {context.name} needs a model that can write Python; pass --model")
        if turns > 1 and turns * (prompt_tokens + limit + TURN_TOKENS) - limit >= context.model.context:
            raise InputError(f"stage {context.name}'s turns overflow the model's context; lower max_tokens")

    def work(self, solved: float) -> tuple[int, float]:
        return self.samples * self.played.max_turns, 10


OwnStage = TypeVar("OwnStage", bound=Stage)


class Trainer(Generic[OwnStage]):
    critic: torch.nn.Module | None = None  # a head that is trained beside the model

    def __init__(self, stage: OwnStage, context: StageContext) -> None:
        self.stage, self.context, self.updates = stage, context, stage.updates

    def train_step(self, update: int) -> Iterator[Logs]:
        """Accumulate the gradients of each of an update's optimizer steps in turn, and yield its metrics.

        They may depend only on the weights and `update`. That is why a checkpoint needs no random state.
        """
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write whatever belongs beside the model's weights."""


def in_steps(lessons: Sequence[Any], steps: int, teach: Callable[[Any], Logs], logs: Logs) -> Iterator[Logs]:
    """Share an update's lessons among its optimizer steps. The metrics go with the first."""
    for step in range(steps):
        yield ({} if step else logs) | (teach(share) if (share := lessons[step::steps]) else {})
