"""What every kind of feedback provides, to search and to RL alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Capability
from tersely.tasks import Task

UNSURE = 0.5


class Score(NamedTuple):
    """Scores run from 0 to 1. Above a half, the reasoning is thought to be right, or on its way there."""

    value: float
    steps: Sequence[float] = ()  # one for each step, where the scorer has a view of them
    advice: str = ""

    def first_wrong(self, threshold: float = UNSURE) -> int | None:
        return next((index for index, value in enumerate(self.steps) if value < threshold), None)


class Scorer(ABC):
    needs: tuple[Capability, ...] = ()  # of the model; with none, it never calls the model
    stamp: Sequence[object] = ()  # it changes when the scorer's weights do

    def require(self, task: Task, gold: bool = False) -> None:  # noqa: B027
        """Raise InputError unless it can score the task. Only in training do contexts hold `gold` answers."""

    @abstractmethod
    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        """An interrupted candidate is scored by its promise. The context pays for any calls."""
