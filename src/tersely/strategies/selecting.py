"""Sample several responses, and let a scorer pick one."""

from pydantic import Field

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.rewards.scorers.base import UNSURE
from tersely.strategies.base import Scoring, Varying


class BestOfN(Varying, Scoring):
    name = "best-of-n"

    samples: int = Field(16, ge=1, le=1_000)

    async def solve(self, context: SolverContext) -> Trajectory:
        replies = await self.sample(context, self.samples)
        views = await self.score(context, replies)
        return max(zip(views, replies, strict=True), key=lambda each: (each[0].value, each[1].finished))[1]


class Retry(Scoring):
    """The first attempt uses the usual decoding. The rest need a temperature, or they would repeat it."""

    name = "retry"
    default_scorer = "rules"

    attempts: int = Field(10, ge=1, le=1_000)
    temperature: float = Field(1.0, gt=0, le=100)
    accept: float | None = Field(None, ge=0, lt=1)

    async def solve(self, context: SolverContext) -> Trajectory:
        top = 0.0
        for attempt in range(self.attempts):
            changes = {"temperature": self.temperature} if attempt else {}
            reply = await context.generate(context.request(**changes))
            context.best = context.best if top else reply
            (view,) = await self.score(context, [reply])
            if view.value > top:
                context.best, top = reply, view.value
            if top > (UNSURE if self.accept is None else self.accept):
                break
        return context.best
