"""How often a harmless stage is discarded, and a harmful one kept, on simulated validation sets."""

import argparse
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from tersely.training.selection import Check, choose, trades_accuracy


def simulate(problems: int, loss: float, drift: float, rng: np.random.Generator) -> tuple[bool, int]:
    """Whether one of a stage's three checks is kept, and the extra passes over validation that this took.

    A problem's log-odds of being solved vary widely, and training moves each by its own `drift` as well.
    """
    population = rng.normal(0.5, 2.5, 2_000)
    moved = population + rng.normal(0, drift, len(population))
    shift = brentq(lambda by: expit(moved + by).mean() - expit(population).mean() + loss, -5, 5)
    before, after = expit(population[:problems]), expit(moved[:problems] + shift)

    @cache
    def measure(update: int, round: int) -> list[float]:
        return list(1.0 * (rng.random(problems) < (after if update else before)))

    checks: list[Check] = []
    while len(checks) < 4 and not trades_accuracy(checks, 0.01):
        checks.append(Check(len(checks), measure(len(checks), 0), 100 - len(checks)))
    return choose(checks, 0.01, measure).update > 0, measure.cache_info().currsize - len(checks)


def error_rates(problems: int, drift: float, trials: int) -> tuple[float, float, float]:
    rng = np.random.default_rng(0)
    harmless, harmful = (
        np.array([simulate(problems, loss, drift, rng) for _ in range(trials)]) for loss in (0, 0.05)
    )
    return 1 - harmless[:, 0].mean(), harmful[:, 0].mean(), harmless[:, 1].mean()


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--trials", type=int, default=2_000)
    trials = arguments.parse_args().trials
    print("| Problems | Drift | Harmless, discarded | 5 points worse, kept | Extra passes, if harmless |")
    for problems in (100, 150, 300):
        for drift in (0.5, 1.5):
            print(
                "| {} | {} | {:.1%} | {:.1%} | {:.1f} |".format(
                    problems, drift, *error_rates(problems, drift, trials)
                )
            )
