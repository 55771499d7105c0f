"""A reward model: one made by a `scorer` stage, or a sequence classifier from the Hub."""

import time
from collections.abc import Sequence
from pathlib import Path

from tersely.core.concurrency import compute
from tersely.core.records import Reply
from tersely.models.job import Job
from tersely.models.sources import HEAD_FILE, locate, require_torch, weights_stamp
from tersely.rewards.scorers.base import Assessment, Feedback
from tersely.tasks import Task


class Learned(Feedback):
    def __init__(self, name: str, trust_remote_code: bool) -> None:
        source = locate(name, scorer=True)
        require_torch()
        from tersely.models.rewards import HubReward, TrainedReward

        ours, self.stamp = Path(source, HEAD_FILE).is_file(), [weights_stamp(source)]
        self.model = (
            TrainedReward(source, trust_remote_code) if ours else HubReward(source, trust_remote_code)
        )

    def require(self, task: Task, gold: bool = False) -> None:
        self.model.card.require_task(task)

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        return await compute(self._assess, job, drafts)

    def _assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        began, distinct = time.monotonic(), {(draft.text, draft.finished): draft for draft in drafts}
        valued = dict(
            zip(distinct, self.model.value(job.task, job.problem, list(distinct.values())), strict=True)
        )
        job.scored += sum(each.tokens for each in valued.values())
        job.scoring_seconds += time.monotonic() - began
        return [Assessment(*valued[draft.text, draft.finished][:2]) for draft in drafts]
