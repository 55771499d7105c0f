"""A reward model: one made by a `scorer` stage, or a sequence classifier from the Hub."""

import time
from collections.abc import Sequence
from pathlib import Path

from tersely.core.concurrency import compute
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.models.sources import HEAD_FILE, locate, require_torch, weights_stamp
from tersely.rewards.scorers.base import Score, Scorer
from tersely.tasks import Task


class Learned(Scorer):
    def __init__(self, name: str, trust_remote_code: bool) -> None:
        source = locate(name, scorer=True)
        require_torch()
        from tersely.models.reward_models import HubReward, TrainedReward

        ours, self.stamp = Path(source, HEAD_FILE).is_file(), [weights_stamp(source)]
        self.model = (TrainedReward if ours else HubReward)(source, trust_remote_code)

    def require(self, task: Task, gold: bool = False) -> None:
        self.model.metadata.require_task(task)

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        return await compute(self._score, context, candidates)

    def _score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        began, distinct = time.monotonic(), {(each.response, each.finished): each for each in candidates}
        values = self.model.value(context.task, context.problem, list(distinct.values()))
        valued = dict(zip(distinct, values, strict=True))
        context.scorer_tokens += sum(each.tokens for each in valued.values())
        context.scorer_seconds += time.monotonic() - began
        return [Score(*valued[candidate.response, candidate.finished][:2]) for candidate in candidates]
