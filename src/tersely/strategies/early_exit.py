"""Ask for the answer every so often, and stop thinking once it has stayed the same."""

from pydantic import Field

from tersely.core.decoding import MAX_TOKENS, NO_LIMIT
from tersely.core.records import Reply
from tersely.core.thinking import thinking_end
from tersely.models.job import Job
from tersely.strategies.cap import Forcing
from tersely.tasks.votes import Poll


class EarlyExit(Forcing):
    name = "early-exit"
    uses = ("continuing", "language")

    every: int = Field(128, ge=1, le=MAX_TOKENS)
    agree: int = Field(3, ge=2, le=100)

    async def solve(self, job: Job) -> Reply:
        text, used, poll = "", 0, Poll(job.task, job.problem)
        while True:
            before, answering = job.tokens, thinking_end(text) is not None
            stretch = min(NO_LIMIT if answering else self.every, self.allowance(job, used))
            request = job.request(lead=text, max_tokens=stretch)
            if (draft := await job.extend(request)).finished:
                return draft
            text, used = draft.text, used + job.tokens - before
            if thinking_end(text) is not None and self.allowance(job, used):
                continue
            probe = self.forced(job, request, text)._replace(temperature=0)
            job.best = Reply(probe.lead + (await job.write(probe, aside=True)).text, "stop")
            poll.add(job.best.text)
            latest = list(range(len(poll.weights)))[-self.agree :]
            settled = len(latest) == self.agree and any(
                c[-self.agree :] == latest for c in poll.camps.values()
            )
            if settled or not self.allowance(job, used):
                return job.best
