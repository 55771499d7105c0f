"""Monte Carlo values: a step is worth the share of fresh rollouts from it that end correctly."""

from collections.abc import Sequence
from statistics import fmean

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.rewards.scorers.base import UNSURE, Score
from tersely.rewards.scorers.verifier import Rules


class MonteCarlo(Rules):
    needs = ("continuing",)

    def __init__(self, rollouts: int) -> None:
        self.rollouts = rollouts

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        prefills = [_prefills(context, candidate) for candidate in candidates]
        outcomes: dict[str, list[bool]] = {prefill: [] for own in prefills for prefill in own}
        repeated = (prefill for prefill in outcomes for _ in range(self.rollouts))
        requests = [context.request(prefill=prefill, temperature=context.varied) for prefill in repeated]
        for request, reply in zip(requests, await context.generate_all(requests), strict=False):
            verdict = context.task.judge(context.problem, reply)
            outcomes[request.prefill].append(verdict.status == "correct")
        shares = [[fmean(outcomes[prefill] or [UNSURE]) for prefill in own] for own in prefills]
        return [self._value(context, *each) for each in zip(candidates, shares, strict=True)]

    def _value(self, context: SolverContext, candidate: Trajectory, shares: list[float]) -> Score:
        if candidate.finish_reason == "interrupted":
            return Score(shares[0])
        ruled = self._score(context, candidate)
        return ruled._replace(steps=[*shares, ruled.value])


def _prefills(context: SolverContext, candidate: Trajectory) -> list[str]:
    """A beginning is valued where it ends. A whole response's last step is worth what the response is."""
    if candidate.finish_reason == "interrupted":
        return [candidate.response]
    ends = context.task.step_ends(context.problem, candidate.response)
    return [candidate.response[:end] for end in ends[:-1]]
