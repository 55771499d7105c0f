"""What a strategy provides. It is written for one problem; the backend batches the calls of many."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from pydantic import Field, PrivateAttr

from tersely.core.config import Config
from tersely.core.errors import InputError, Overflow
from tersely.core.records import Reply
from tersely.models.base import Need
from tersely.models.job import Job, OutOfBudget
from tersely.rewards.scorers import Assessment, Feedback, load_feedback
from tersely.tasks import Task


class Strategy(Config):
    name: ClassVar[str]
    uses: ClassVar[tuple[Need, ...]] = ()

    budget: int | None = Field(None, ge=1, description="the most tokens that it may write for a problem")

    @abstractmethod
    async def solve(self, job: Job) -> Reply:
        """The response that answers the job. Keep `job.best` up to date, in case the budget runs out."""

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Need]:
        """Refuse a task that it cannot serve. Returns what it needs of the model."""
        return set(self.uses)

    def guides(self, task: Task) -> bool:
        """Whether the rules do part of the writing."""
        return False

    def control(self, tasks: Collection[Task]) -> str | None:
        """The spec of a strategy that must be shown beside it."""
        return None

    @property
    def stamp(self) -> list[object]:
        """It changes when a model of its own does."""
        return []

    async def answer(self, job: Job) -> Reply:
        job.budget = self.budget
        try:
            return await self.solve(job)
        except (OutOfBudget, Overflow):
            if not job.replies:
                raise
            return job.best


class Varying(Strategy):
    """It needs samples that differ."""

    temperature: float | None = Field(None, gt=0, le=100)

    def varied(self, job: Job) -> float | None:
        return self.temperature or job.varied

    async def sample(self, job: Job, count: int) -> list[Reply]:
        replies = await job.ask([job.request(temperature=self.varied(job)) for _ in range(count)])
        job.best = job.best if job.best.finished else max(replies, key=lambda reply: reply.finished)
        return replies


class Scoring(Strategy):
    """It takes feedback: by default the task's rules if it has any, and else the model as judge."""

    default_scorer: ClassVar[str | None] = None

    scorer: str | None = Field(None, min_length=1)

    _feedback: dict[Task, Feedback] = PrivateAttr(default_factory=dict)

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Need]:
        specs = {
            t: self.scorer or self.default_scorer or ("rules" if t.checkable else "judge") for t in tasks
        }
        loaded = {spec: load_feedback(spec, trust_remote_code) for spec in set(specs.values())}
        for task, spec in specs.items():
            try:
                loaded[spec].require(task)
            except InputError as error:
                raise InputError(f"{self.name} {error}; give it another scorer, as in scorer=judge") from None
            self._feedback[task] = loaded[spec]
        return {*self.uses, *(need for each in loaded.values() for need in each.needs)}

    @property
    def stamp(self) -> list[object]:
        return [each for feedback in self._feedback.values() for each in feedback.stamp]

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        """A response that ran into the limit is never correct, so no scorer is paid to read it."""
        whole = [draft for draft in drafts if draft.finish_reason != "length"]
        views = iter(await self._feedback[job.task].assess(job, whole))
        too_long = Assessment(0.0, advice="it was too long, and was cut off")
        return [too_long if draft.finish_reason == "length" else next(views) for draft in drafts]
