"""Budget forcing: cut the reasoning off at a number of tokens, and make the model answer there."""

from typing import ClassVar

from pydantic import Field

from tersely.core.decoding import MAX_TOKENS, NO_LIMIT
from tersely.core.records import Reply
from tersely.core.thinking import still_thinking
from tersely.models.base import Need, Request
from tersely.models.job import Job
from tersely.strategies.base import Strategy


class Forcing(Strategy):
    uses: ClassVar[tuple[Need, ...]] = ("continuing",)

    tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    answer_tokens: int = Field(24, ge=1, le=MAX_TOKENS)

    def allowance(self, job: Job, used: int = 0) -> int:
        """How much more it may think after `used` tokens, with room kept for the answer."""
        room = min(job.room, job.decoding.limit - used) - self.answer_tokens
        return max(0 if used else 1, min((self.tokens or NO_LIMIT) - used, room))

    def forced(self, job: Job, request: Request, text: str) -> Request:
        closing = "\n</think>" * still_thinking(text)
        lead = f"{text}{closing}\n\nFinal answer:"
        return request._replace(lead=lead, one_line=True, watch=None, max_tokens=self.answer_tokens)

    async def conclude(self, job: Job, request: Request, draft: Reply) -> Reply:
        """A model that knows only a puzzle's words has no way to give a short answer."""
        if draft.finished or job.backend.card.scratch:
            return draft
        return Reply((await job.extend(self.forced(job, request, draft.text))).text, "stop")


class Cap(Forcing):
    name = "cap"

    tokens: int = Field(256, ge=1, le=MAX_TOKENS)

    async def solve(self, job: Job) -> Reply:
        request = job.request(max_tokens=self.allowance(job))
        return await self.conclude(job, request, await job.extend(request))
