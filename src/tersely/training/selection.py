"""Check a stage's model on validation as it trains, and decide which of its states to hand back."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tersely.analysis.metrics import gain_interval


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
    return (
        bool(checks)
        and checks[-1].clearly_below(checks[0])
        and checks[-1].accuracy < checks[0].accuracy - tolerance
    )


def choose(checks: Sequence[Check], tolerance: float) -> Check:
    """The shortest that keeps the starting accuracy, and that no other check clearly beats on accuracy."""
    best = max(checks, key=lambda check: check.accuracy)
    sound = [c for c in checks if c.accuracy >= checks[0].accuracy - tolerance and not c.clearly_below(best)]
    return min(sound, key=lambda check: (check.length, -check.accuracy))
