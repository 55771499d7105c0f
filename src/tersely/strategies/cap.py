"""Budget forcing: cut the reasoning off at a number of tokens, and make the model answer there."""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from tersely.core.decoding import MAX_TOKENS, NO_LIMIT
from tersely.core.thinking import still_thinking
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Capability, Request
from tersely.strategies.base import Strategy


class Forcing(Strategy):
    uses: ClassVar[tuple[Capability, ...]] = ("continuing",)

    tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    answer_tokens: int = Field(24, ge=1, le=MAX_TOKENS)

    def allowance(self, context: SolverContext, used: int = 0) -> int:
        """How much more it may think after `used` tokens, with room kept for the answer."""
        room = min(context.room, context.decoding.limit - used) - self.answer_tokens
        return max(0 if used else 1, min((self.tokens or NO_LIMIT) - used, room))

    def forced(self, context: SolverContext, request: Request, text: str) -> Request:
        closing = "\n</think>" * still_thinking(text)
        prefill = f"{text}{closing}\n\nFinal answer:"
        return request._replace(
            prefill=prefill, one_line=True, stop_callback=None, max_tokens=self.answer_tokens
        )

    async def conclude(self, context: SolverContext, request: Request, candidate: Trajectory) -> Trajectory:
        """A model that knows only a puzzle's words has no way to give a short answer."""
        if candidate.finished or context.sampler.metadata.scratch:
            return candidate
        answer = await context.stream(self.forced(context, request, candidate.response))
        return replace(answer, finish_reason="stop")


class Cap(Forcing):
    name = "cap"

    tokens: int = Field(256, ge=1, le=MAX_TOKENS)

    async def solve(self, context: SolverContext) -> Trajectory:
        request = context.request(max_tokens=self.allowance(context))
        return await self.conclude(context, request, await context.stream(request))
