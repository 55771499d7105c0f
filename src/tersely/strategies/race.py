"""Write several responses side by side, and take the one that ends first."""

from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.records import Reply
from tersely.models.job import Job
from tersely.strategies.base import Varying


@dataclass
class _UntilBeaten:
    """It counts tokens, not time, so a response that had to queue still gets its chance."""

    rivals: int
    job: Job = field(repr=False)
    tokens: int = field(default=0, repr=False)

    def __call__(self, piece: str) -> bool:
        self.tokens += 1
        return any(reply.finished and reply.tokens <= self.tokens for reply in self.job.replies)


class FirstToFinish(Varying):
    name = "first-to-finish"

    samples: int = Field(4, ge=1, le=1_000)

    async def solve(self, job: Job) -> Reply:
        racers = [
            job.request(temperature=self.varied(job), watch=_UntilBeaten(self.samples, job))
            for _ in range(self.samples)
        ]
        return min(await job.ask(racers), key=lambda reply: (not reply.finished, reply.tokens))
