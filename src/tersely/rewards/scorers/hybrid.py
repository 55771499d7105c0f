"""Several scorers at once. Their geometric mean lets the rules veto, and a model rank what is left."""

import math
from collections.abc import Sequence

from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.rewards.scorers.base import Score, Scorer
from tersely.tasks import Task


class Hybrid(Scorer):
    def __init__(self, parts: Sequence[Scorer]) -> None:
        self.parts, self.stamp = parts, [each for part in parts for each in part.stamp]
        self.needs = tuple(need for part in parts for need in part.needs)

    def require(self, task: Task, gold: bool = False) -> None:
        for part in self.parts:
            part.require(task, gold)

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        """A later scorer is not paid for a candidate that an earlier one has ruled out."""
        views: list[list[Score]] = [[] for _ in candidates]
        for part in self.parts:
            alive = [at for at, own in enumerate(views) if all(view.value for view in own)]
            scores = await part.score(context, [candidates[at] for at in alive])
            for at, view in zip(alive, scores, strict=True):
                views[at].append(view)
        return list(map(_merge, views))


def _merge(views: list[Score]) -> Score:
    steps = zip(*(view.steps for view in views if view.steps), strict=False)
    advice = min(views, key=lambda view: (not view.advice, view.value)).advice
    return Score(_mean([view.value for view in views]), list(map(_mean, steps)), advice)


def _mean(scores: Sequence[float]) -> float:
    return math.prod(scores) ** (1 / len(scores))
