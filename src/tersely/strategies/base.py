"""What a strategy provides. It is written for one problem; the sampler batches the calls of many."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from pydantic import Field, PrivateAttr

from tersely.core.config import Config
from tersely.core.errors import InputError, Overflow
from tersely.core.trajectory import Trajectory
from tersely.inference.context import OutOfBudget, SolverContext
from tersely.inference.sampler import Capability
from tersely.rewards.scorers import Score, Scorer, load_scorer
from tersely.tasks import Task


class Strategy(Config):
    name: ClassVar[str]
    uses: ClassVar[tuple[Capability, ...]] = ()

    budget: int | None = Field(None, ge=1, description="the most tokens that it may write for a problem")

    @abstractmethod
    async def solve(self, context: SolverContext) -> Trajectory:
        """The answer. Keep `context.best` up to date, in case the budget runs out."""

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Capability]:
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

    async def answer(self, context: SolverContext) -> Trajectory:
        context.budget = self.budget
        try:
            return await self.solve(context)
        except (OutOfBudget, Overflow):
            if not context.calls:
                raise
            return context.best


class Varying(Strategy):
    """It needs samples that differ."""

    temperature: float | None = Field(None, gt=0, le=100)

    def varied(self, context: SolverContext) -> float | None:
        return self.temperature or context.varied

    async def sample(self, context: SolverContext, count: int) -> list[Trajectory]:
        requests = [context.request(temperature=self.varied(context)) for _ in range(count)]
        replies = await context.generate_all(requests)
        context.best = next((each for each in (context.best, *replies) if each.finished), replies[0])
        return replies


class Scoring(Strategy):
    """It takes feedback: by default the task's rules if it has any, and else the model as judge."""

    default_scorer: ClassVar[str | None] = None

    scorer: str | None = Field(None, min_length=1)

    _feedback: dict[Task, Scorer] = PrivateAttr(default_factory=dict)

    def prepare(self, tasks: Collection[Task], trust_remote_code: bool = False) -> set[Capability]:
        specs = {
            t: self.scorer or self.default_scorer or ("rules" if t.checkable else "judge") for t in tasks
        }
        loaded = {spec: load_scorer(spec, trust_remote_code) for spec in set(specs.values())}
        for task, spec in specs.items():
            try:
                loaded[spec].require(task)
            except InputError as error:
                raise InputError(f"{self.name} {error}; give it another scorer, as in scorer=judge") from None
            self._feedback[task] = loaded[spec]
        return {*self.uses, *(need for each in loaded.values() for need in each.needs)}

    @property
    def stamp(self) -> list[object]:
        return [each for scorer in self._feedback.values() for each in scorer.stamp]

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        """A response that ran into the limit is never correct, so no scorer is paid to read it."""
        whole = [candidate for candidate in candidates if candidate.finish_reason != "length"]
        views = iter(await self._feedback[context.task].score(context, whole))
        too_long = Score(0.0, advice="it was too long, and was cut off")
        return [too_long if candidate.finish_reason == "length" else next(views) for candidate in candidates]
