"""Write several responses side by side, and take the one that ends first."""

from dataclasses import dataclass, field

from pydantic import Field

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.strategies.base import Varying


@dataclass
class _UntilBeaten:
    """It counts tokens, not time, so a response that had to queue still gets its chance."""

    rivals: int
    context: SolverContext = field(repr=False)
    tokens: int = field(default=0, repr=False)

    def __call__(self, piece: str) -> bool:
        self.tokens += 1
        return any(reply.finished and reply.written <= self.tokens for reply in self.context.calls)


class FirstToFinish(Varying):
    name = "first-to-finish"

    samples: int = Field(4, ge=1, le=1_000)

    async def solve(self, context: SolverContext) -> Trajectory:
        rivals = [_UntilBeaten(self.samples, context) for _ in range(self.samples)]
        racers = [context.request(temperature=self.varied(context), stop_callback=each) for each in rivals]
        return min(await context.generate_all(racers), key=lambda reply: (not reply.finished, reply.written))
