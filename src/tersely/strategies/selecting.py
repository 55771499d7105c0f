"""Sample several responses, and let a scorer pick one."""

from pydantic import Field

from tersely.core.records import Reply
from tersely.models.job import Job
from tersely.rewards.scorers.base import UNSURE
from tersely.strategies.base import Scoring, Varying


class BestOfN(Varying, Scoring):
    name = "best-of-n"

    samples: int = Field(16, ge=1, le=1_000)

    async def solve(self, job: Job) -> Reply:
        replies = await self.sample(job, self.samples)
        views = await self.assess(job, replies)
        return max(zip(views, replies, strict=True), key=lambda each: (each[0].score, each[1].finished))[1]


class Retry(Scoring):
    """The first attempt uses the usual decoding. The rest need a temperature, or they would repeat it."""

    name = "retry"
    default_scorer = "rules"

    attempts: int = Field(10, ge=1, le=1_000)
    temperature: float = Field(1.0, gt=0, le=100)
    accept: float | None = Field(None, ge=0, lt=1)

    async def solve(self, job: Job) -> Reply:
        top = 0.0
        for attempt in range(self.attempts):
            reply = await job.write(job.request(temperature=self.temperature) if attempt else job.request())
            job.best = job.best if top else reply
            (view,) = await self.assess(job, [reply])
            if view.score > top:
                job.best, top = reply, view.score
            if top > (UNSURE if self.accept is None else self.accept):
                break
        return job.best
