"""AoT-O3's step values, and the leave-one-out advantages made from them."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pydantic import Field

from tersely.config import Config
from tersely.records import Verdict

FAILURE = -1.0


class Values(NamedTuple):
    """One response's values, or its advantages."""

    score: float  # the mean over its steps; never the sum, which would pay a model to keep talking
    steps: list[float]  # one for each written step
    stray: float  # for text outside any step


class Reward(Config):
    alpha: float = Field(0.02, ge=0, description="the cost of a step")
    beta: float = Field(-0.5, gt=FAILURE, le=1, description="the lowest score of a correct trace")
    kappa: float = Field(0.2, ge=0, description="the extra value of a step on y*")
    centre_kappa: bool = Field(True, description="let kappa share out a score without changing it")

    def values(self, verdict: Verdict) -> Values:
        trace = verdict.trace
        if verdict.status != "correct":
            return Values(FAILURE, [FAILURE] * len(trace.steps), FAILURE)
        base = max(1 - trace.length * self.alpha, self.beta)
        mean_bonus = self.kappa * len(trace.path) / max(1, trace.length)
        # Left in, the bonus can rank a longer trace above a shorter one: its y* may be a larger share of it.
        score, off_path = (base, base - mean_bonus) if self.centre_kappa else (base + mean_bonus, base)
        path = set(trace.path)
        return Values(score, [off_path + self.kappa * (i in path) for i in range(len(trace.steps))], off_path)


def leave_one_out(group: Sequence[Values]) -> list[Values | None]:
    """Each value less the mean score of the problem's other responses. None is zero advantage throughout.

    Nothing is divided by the group's deviation, which would cancel alpha wherever all responses are correct.
    """
    scores = {index: values.score for index, values in enumerate(group) if math.isfinite(values.score)}
    advantages: list[Values | None] = [None] * len(group)
    if len(set(scores.values())) > 1:
        for index in scores:
            baseline = fmean(score for other, score in scores.items() if other != index)
            score, steps, stray = group[index]
            advantages[index] = Values(
                score - baseline, [value - baseline for value in steps], stray - baseline
            )
    return advantages
