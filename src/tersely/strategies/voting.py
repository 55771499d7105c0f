"""Sample several responses, and take the commonest answer."""

import math

from pydantic import Field

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.strategies.base import Scoring, Varying
from tersely.tasks.votes import Poll


class SelfConsistency(Varying):
    name = "self-consistency"

    samples: int = Field(16, ge=1, le=1_000)

    async def solve(self, context: SolverContext) -> Trajectory:
        poll, replies = Poll(context.task, context.problem), list[Trajectory]()
        while count := self.wanted(poll):
            new = await self.sample(context, count)
            for reply, weight in zip(new, await self.weigh(context, new), strict=True):
                poll.add(reply.response, reply.finished, weight)
            replies += new
            context.best = replies[poll.winner]
        return context.best

    def wanted(self, poll: Poll) -> int:
        """How many more samples to draw now."""
        return self.samples - len(poll.weights)

    async def weigh(self, context: SolverContext, replies: list[Trajectory]) -> list[float]:
        return [1.0] * len(replies)


class Adaptive(SelfConsistency):
    """Stops once the leading answer is likely to be the true favourite (Aggarwal et al., 2023)."""

    name = "adaptive"

    confidence: float = Field(0.9, gt=0.5, lt=1)

    def wanted(self, poll: Poll) -> int:
        """The fewest that could settle it, so drawing them together wastes none."""
        left = super().wanted(poll)
        first, second, *_ = [round(votes) for votes, _ in poll.standings()] + [0, 0]
        for more in range(left):
            if first + more - second > left - more or lead_is_real(first + more, second) >= self.confidence:
                return more
        return left


def lead_is_real(first: int, second: int) -> float:
    """The chance that p > 1/2 under Beta(first + 1, second + 1)."""
    trials = first + second + 1
    return sum(math.comb(trials, heads) for heads in range(first + 1)) / 2**trials


class Weighted(SelfConsistency, Scoring):
    name = "weighted"
    default_scorer = "confidence"

    async def weigh(self, context: SolverContext, replies: list[Trajectory]) -> list[float]:
        return [view.value for view in await self.score(context, replies)]
