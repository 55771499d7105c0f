"""Budget forcing the other way: where the model would stop thinking, write "Wait" and let it go on."""

from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.records import Reply
from tersely.core.thinking import thinking_end
from tersely.models.job import Job
from tersely.strategies.cap import Forcing


@dataclass
class _UntilThoughtEnds:
    tail: str = field(default="", repr=False)

    def __call__(self, piece: str) -> bool:
        self.tail = self.tail[-40:] + piece
        return thinking_end(self.tail) is not None


class Wait(Forcing):
    name = "wait"
    uses = ("continuing", "language")

    times: int = Field(1, ge=1, le=100)

    async def solve(self, job: Job) -> Reply:
        lead = ""
        for waits_left in range(self.times, -1, -1):
            request = job.request(lead=lead, max_tokens=self.allowance(job, job.tokens))
            if not waits_left:
                break
            reply = await job.write(request._replace(watch=_UntilThoughtEnds()))
            job.best = Reply(lead + reply.text, reply.finish_reason)
            if reply.finish_reason == "length" or not self.allowance(job, job.tokens):
                return await self.conclude(job, request, job.best)
            lead += reply.text[: thinking_end(reply.text)].rstrip() + "\n\nWait,"
        return await self.conclude(job, request, await job.extend(request))
