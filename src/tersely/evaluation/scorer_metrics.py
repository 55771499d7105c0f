"""How good a scorer is: at picking a response, at ranking them, and at finding the first wrong step."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import Any

import numpy as np

from tersely.core.records import UNJUDGED
from tersely.data.rows import Row
from tersely.evaluation.metrics import gain_interval, majority
from tersely.evaluation.samples import grade_trajectory


def selection(rows: Sequence[Row], scores: Sequence[float]) -> dict[str, Any]:
    """Ties are shared out. Rank is the share of a problem's right and wrong pairs that are in order."""
    groups = defaultdict(list)
    for row, score in zip(rows, scores, strict=True):
        groups[row.task, row.problem].append((row, score))
    table, ranks = [], []
    for (task, problem), scored in groups.items():
        graded = ((grade_trajectory(task, problem, row.trajectory), s) for row, s in scored)
        if not (group := [(sample, score) for sample, score in graded if sample.status not in UNJUDGED]):
            continue
        right = np.array([sample.status == "correct" for sample, _ in group])
        own = np.array([score for _, score in group])
        vote = majority(task, problem, [sample for sample, _ in group])
        table.append((right.mean(), vote, right[own == own.max()].mean(), right.any()))
        if right.any() and not right.all():
            ranks.append((np.sign(own[right][:, None] - own[~right]).mean() + 1) / 2)
    if not table:
        return {}
    single, vote, best, oracle = np.array(table).T
    figures = {"single": single, "majority": vote, "best_of_n": best, "oracle": oracle, "gain": best - vote}
    means = {key: each.mean() for key, each in figures.items()}
    return means | {"gain_ci": gain_interval(best - vote), "rank": fmean(ranks) if ranks else None}


def first_wrong_steps(labels: Sequence[int | None], found: Sequence[int | None]) -> dict[str, float | None]:
    """ProcessBench's figures."""
    pairs = list(zip(labels, found, strict=True))
    flawed, sound = ([a == b for a, b in pairs if (a is None) == clean] for clean in (False, True))
    return {
        "wrong_found": fmean(flawed) if flawed else None,
        "sound_passed": fmean(sound) if sound else None,
        "f1": harmonic_mean([fmean(flawed), fmean(sound)]) if flawed and sound else None,
    }
