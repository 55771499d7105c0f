"""Monte Carlo values: a step is worth the share of fresh rollouts from it that end correctly."""

from collections.abc import Sequence
from statistics import fmean

from tersely.core.records import Reply
from tersely.models.job import Job
from tersely.rewards.scorers.base import UNSURE, Assessment
from tersely.rewards.scorers.rules import Rules
from tersely.tasks.verdicts import judge, step_ends


class MonteCarlo(Rules):
    needs = ("continuing",)

    def __init__(self, rollouts: int) -> None:
        self.rollouts = rollouts

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        leads = [_leads(job, draft) for draft in drafts]
        outcomes: dict[str, list[bool]] = {lead: [] for own in leads for lead in own}
        requests = [
            job.request(lead=lead, temperature=job.varied) for lead in outcomes for _ in range(self.rollouts)
        ]
        for request, reply in zip(requests, await job.ask(requests), strict=False):
            verdict = judge(job.task, job.problem, request.lead + reply.text, reply.finish_reason)
            outcomes[request.lead].append(verdict.status == "correct")
        shares = [[fmean(outcomes[lead] or [UNSURE]) for lead in own] for own in leads]
        return [self._value(job, draft, own) for draft, own in zip(drafts, shares, strict=True)]

    def _value(self, job: Job, draft: Reply, shares: list[float]) -> Assessment:
        if draft.finish_reason == "cut":
            return Assessment(shares[0])
        ruled = self._assess(job, draft)
        return ruled._replace(steps=[*shares, ruled.score])


def _leads(job: Job, draft: Reply) -> list[str]:
    """A beginning is valued where it ends. A whole response's last step is worth what the response is."""
    if draft.finish_reason == "cut":
        return [draft.text]
    return [draft.text[:end] for end in step_ends(job.task, job.problem, draft.text)[:-1]]
