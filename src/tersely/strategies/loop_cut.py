"""Stop a response that has begun to repeat itself, and make the model answer there."""

from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.text import REPEATS, ends_in_loop
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.strategies.cap import Forcing

LOOKS_EVERY = 8  # tokens
MEMORY = 2**14  # characters


@dataclass
class _UntilLoop:
    repeats: int
    text: str = field(default="", repr=False)
    tokens: int = field(default=0, repr=False)

    def __call__(self, piece: str) -> bool:
        self.text, self.tokens = self.text[-MEMORY:] + piece, self.tokens + 1
        return self.tokens % LOOKS_EVERY == 0 and ends_in_loop(self.text, self.repeats)


class LoopCut(Forcing):
    name = "loop-cut"

    repeats: int = Field(REPEATS, ge=1, le=100)

    async def solve(self, context: SolverContext) -> Trajectory:
        request = context.request(max_tokens=self.allowance(context), stop_callback=_UntilLoop(self.repeats))
        return await self.conclude(context, request, await context.stream(request))
