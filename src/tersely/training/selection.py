"""Check a stage's model on validation as it trains, and decide which of its states to hand back.

docs/training.md gives the rule's error rates, from `benchmarks/methods/selection.py`.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tersely.evaluation.metrics import gain_interval

GAP = 0.05  # of accuracy, between a harmless state and a harmful one
SLACK = 0.005  # the line between the two, past the tolerance; it is low, since several checks get a try
ODDS = 50  # at which one of the two is believed
ROUNDS = 6  # of responses to each validation problem, at most

# Given an update and a round, whether each validation problem is solved in that round by that update's state.
Measure = Callable[[int, int], Sequence[float]]


class Check(NamedTuple):
    update: int
    correct: list[float]  # for each validation problem
    length: float  # the mean

    @property
    def accuracy(self) -> float:
        return fmean(self.correct)

    def clearly_below(self, other: "Check") -> bool:
        return gain_interval(np.subtract(self.correct, other.correct))[1] < 0


def due(update: int, updates: int, checks: int) -> bool:
    """Before the first update, and then at even steps up to the last."""
    return checks > 0 and update in {-(-updates * number // checks) for number in range(checks + 1)}


def trades_accuracy(checks: Sequence[Check], tolerance: float) -> bool:
    """Whether the latest check shows a loss beyond the tolerance, so that training on is a waste."""
    return bool(checks) and gain_interval(np.subtract(checks[-1].correct, checks[0].correct))[1] < -tolerance


def choose(checks: Sequence[Check], tolerance: float, measure: Measure) -> Check:
    """The shortest that keeps the starting accuracy, and that no later check clearly beats on accuracy."""
    start, best = checks[0], max(checks[1:] or checks, key=lambda check: check.accuracy)
    rivals = [check for check in checks if not check.clearly_below(best)]
    for check in sorted(rivals, key=lambda check: (check.length, -check.accuracy)):
        if check is start or keeps_accuracy(check, start, tolerance, measure):
            return check
    return start


def keeps_accuracy(check: Check, start: Check, tolerance: float, measure: Measure) -> bool:
    """Wald's sequential test, paired by problem. While it is in doubt, both states answer again."""
    total = np.subtract(check.correct, start.correct)
    for rounds in range(1, ROUNDS + 1):
        if rounds > 1:
            total += np.subtract(measure(check.update, rounds - 1), measure(start.update, rounds - 1))
        margin = total.mean() / rounds + tolerance + SLACK
        variance = np.append(total, [1, -1]).var(ddof=1) / rounds**2 / len(total)
        if GAP * abs(margin) > math.log(ODDS) * variance or margin**2 > 9 * variance:
            break
    return bool(margin > 0)
