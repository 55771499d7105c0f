"""What every kind of feedback provides, to search and to RL alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from tersely.core.records import Reply
from tersely.models.base import Need
from tersely.models.job import Job
from tersely.tasks import Task

UNSURE = 0.5


class Assessment(NamedTuple):
    """Scores run from 0 to 1. Above a half, the reasoning is thought to be right, or on its way there."""

    score: float
    steps: Sequence[float] = ()  # one for each step, where the scorer has a view of them
    advice: str = ""

    def first_wrong(self, threshold: float = UNSURE) -> int | None:
        return next((index for index, value in enumerate(self.steps) if value < threshold), None)


class Feedback(ABC):
    needs: tuple[Need, ...] = ()  # of the model; with none, it never calls the model
    stamp: Sequence[object] = ()  # it changes when the scorer's weights do

    def require(self, task: Task, gold: bool = False) -> None:  # noqa: B027
        """Raise InputError unless it can score the task. Only in training do jobs hold `gold` answers."""

    @abstractmethod
    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        """A draft that was `cut` is a beginning, and is scored by its promise. The job pays for any calls."""
