"""Budget forcing the other way: where the model would stop thinking, write "Wait" and let it go on."""

from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.thinking import thinking_end
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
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

    async def solve(self, context: SolverContext) -> Trajectory:
        prefill = ""
        for waits_left in range(self.times, -1, -1):
            request = context.request(prefill=prefill, max_tokens=self.allowance(context, context.tokens))
            if not waits_left:
                break
            context.best = reply = await context.generate(request._replace(stop_callback=_UntilThoughtEnds()))
            if reply.finish_reason == "length" or not self.allowance(context, context.tokens):
                return await self.conclude(context, request, context.best)
            prefill = reply.response[: thinking_end(reply.response)].rstrip() + "\n\nWait,"
        return await self.conclude(context, request, await context.stream(request))
