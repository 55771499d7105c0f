"""Several scorers at once. Their geometric mean lets the rules veto, and a model rank what is left."""

import math
from collections.abc import Sequence

from tersely.core.records import Reply
from tersely.models.job import Job
from tersely.rewards.scorers.base import Assessment, Feedback
from tersely.tasks import Task


class Hybrid(Feedback):
    def __init__(self, parts: Sequence[Feedback]) -> None:
        self.parts, self.stamp = parts, [each for part in parts for each in part.stamp]
        self.needs = tuple(need for part in parts for need in part.needs)

    def require(self, task: Task, gold: bool = False) -> None:
        for part in self.parts:
            part.require(task, gold)

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        """A later scorer is not paid for a draft that an earlier one has ruled out."""
        views: list[list[Assessment]] = [[] for _ in drafts]
        for part in self.parts:
            alive = [at for at, own in enumerate(views) if all(view.score for view in own)]
            for at, view in zip(alive, await part.assess(job, [drafts[at] for at in alive]), strict=True):
                views[at].append(view)
        return list(map(_merge, views))


def _merge(views: list[Assessment]) -> Assessment:
    steps = zip(*(view.steps for view in views if view.steps), strict=False)
    advice = min(views, key=lambda view: (not view.advice, view.score)).advice
    return Assessment(_mean([view.score for view in views]), list(map(_mean, steps)), advice)


def _mean(scores: Sequence[float]) -> float:
    return math.prod(scores) ** (1 / len(scores))
