"""Accuracy, steps and paired comparisons, with 95% intervals clustered by problem."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from statistics import NormalDist, fmean
from typing import Literal, TypeVar

import numpy as np

from tersely.core.decoding import Decoding
from tersely.core.errors import InputError
from tersely.core.records import UNJUDGED, Problem
from tersely.core.results import Choice, Comparison, Result, Sample
from tersely.core.text import runs_away
from tersely.data.rows import Row
from tersely.evaluation.samples import grade_trajectory
from tersely.tasks import Task
from tersely.tasks.votes import Poll

Z = NormalDist().inv_cdf(0.975)
KEPT_WITHIN = 0.01  # of the best accuracy

Item = TypeVar("Item")


def by_problem(samples: Iterable[Sample]) -> dict[tuple, list[Sample]]:
    """Each problem's samples. An `error` or `ungraded` row says nothing about the model, and is left out."""
    groups = defaultdict(list)
    for sample in samples:
        if sample.status not in UNJUDGED:
            groups[sample.key].append(sample)
    return groups


def wilson(share: float, count: float) -> tuple[float, float]:
    centre = share + Z**2 / (2 * count)
    margin = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    scale = 1 + Z**2 / count
    return max(0.0, min(share, (centre - margin) / scale)), min(1.0, max(share, (centre + margin) / scale))


def accuracy_interval(shares: np.ndarray, samples: int) -> tuple[float, float]:
    """Wilson's interval, at the number of independent samples that the per-problem shares are worth."""
    mean, variance = float(shares.mean()), float(shares.var())
    worth = len(shares) * mean * (1 - mean) / variance if variance > 1e-12 else len(shares)
    return wilson(mean, min(worth, samples))


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """Student's interval. One value has no spread to measure, and gets none."""
    from scipy.special import stdtrit  # slow to import

    mean, count = float(values.mean()), len(values)
    margin = float(stdtrit(count - 1, 0.975) * values.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0
    return mean - margin, mean + margin


def gain_interval(gains: np.ndarray) -> tuple[float, float]:
    """One more win and one more loss (Bonett and Price) keep the interval honest when few pairs differ."""
    low, high = mean_interval(np.append(gains, [1, -1]))
    return max(-1.0, min(low, gains.mean())), min(1.0, max(high, gains.mean()))


def pass_at_k(groups: Iterable[Sequence[Sample]]) -> dict[int, float]:
    """The unbiased estimate, for each k that every problem has enough samples for."""
    counts = [(len(group), sum(sample.status == "correct" for sample in group)) for group in groups]
    most = min((n for n, _ in counts), default=0)
    ks = sorted(k for k in {*range(1, 11), *(2**n for n in range(20)), 20, 50, 100, most} if 0 < k <= most)
    return {k: fmean(1 - math.comb(n - right, k) / math.comb(n, k) for n, right in counts) for k in ks}


def in_blocks(groups: Iterable[Sequence[Item]], k: int, pick: Callable[[Sequence[Item]], float]) -> float:
    """The mean over problems, each of whose samples is cut into runs of k."""
    return fmean(fmean(pick(g[at : at + k]) for at in range(0, len(g) - k + 1, k)) for g in groups)


def majority(task: Task, problem: Problem, samples: Sequence[Sample]) -> float:
    """Whether the commonest answer is right. A tie is shared out."""
    poll = Poll(task, problem)
    for sample in samples:
        poll.add(sample.response, sample.status != "truncated")
    standings = poll.standings()
    return _mean(_correct(samples[voter]) for votes, voter in standings if votes == standings[0][0]) or 0.0


def cons_at_k(rows: Sequence[Row], samples: Sequence[Sample], ks: Collection[int]) -> dict[int, float]:
    asked = {grade_trajectory(r.task, r.problem, r.trajectory).key: (r.task, r.problem) for r in rows}
    groups = by_problem(samples).items()
    shares = [[in_blocks([group], k, partial(majority, *asked[key])) for k in ks] for key, group in groups]
    return dict(zip(ks, np.mean(shares, axis=0).tolist(), strict=True))


def _means(groups: Iterable[Sequence[Sample]], value: Callable[[Sample], float]) -> np.ndarray:
    return np.array([fmean(map(value, group)) for group in groups])


def _tokens(groups: Sequence[Sequence[Sample]], read: bool = False) -> np.ndarray | None:
    """Those written, and with `read` the prompts' too. None if any count is unknown."""
    if any(s.tokens is None or (read and s.prompt_tokens is None) for group in groups for s in group):
        return None
    return _means(groups, lambda s: (s.tokens or 0) + read * (s.prompt_tokens or 0))


def relative_cut(
    new: np.ndarray | None, old: np.ndarray | None
) -> tuple[float | None, tuple[float, float] | None]:
    """The share by which the mean falls, with an interval by the delta method."""
    if new is None or old is None or not old.any():
        return None, None
    ratio = new.mean() / old.mean()
    return 1 - ratio, mean_interval(1 - ratio - (new - ratio * old) / old.mean())


def _correct(sample: Sample) -> bool:
    return sample.status == "correct"


def _first_try(sample: Sample) -> bool:
    return _correct(sample) and not sample.backtracks


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None


def summarise(name: str, samples: Sequence[Sample], decoding: Decoding | None = None) -> Result:
    """Every problem weighs the same, however many samples it has."""
    if not (groups := list(by_problem(samples).values())):
        raise InputError(f"no response could be graded, because {samples[0].reason}")
    graded = [sample for group in groups for sample in group]
    shares, steps = _means(groups, _correct), _means(groups, lambda s: s.steps)
    tokens, totals = _tokens(groups), _tokens(groups, read=True)
    revised = [sample for sample in graded if sample.first_correct is not None]
    low, high = mean_interval(steps)
    return Result(
        name=name,
        problems=len(groups),
        samples=len(graded),
        errors=sum(sample.status == "error" for sample in samples),
        accuracy=shares.mean(),
        accuracy_ci=accuracy_interval(shares, len(graded)),
        mean_steps=steps.mean(),
        mean_steps_ci=(max(0.0, low), high),
        mean_steps_solved=_mean(s.steps for s in graded if _correct(s)),
        mean_tokens=None if tokens is None else tokens.mean(),
        mean_tokens_ci=None if tokens is None else mean_interval(tokens),
        truncated=_means(groups, lambda s: s.status == "truncated").mean(),
        backtracked=_means(groups, lambda s: s.backtracks > 0).mean(),
        first_try=_means(groups, _first_try).mean(),
        recovery=_mean(_correct(s) for s in graded if not _first_try(s)),
        invalid_steps=_means(groups, lambda s: s.invalid_steps).mean(),
        mean_gap=_mean(s.gap for s in graded if s.gap is not None),
        pass_at_k=pass_at_k(groups),
        decoding=decoding,
        mean_total_tokens=None if totals is None else totals.mean(),
        mean_total_tokens_ci=None if totals is None else mean_interval(totals),
        tokens_per_solved=totals.sum() / shares.sum() if totals is not None and shares.any() else None,
        estimated=any(sample.estimated for sample in graded),
        wrong_to_right=_mean(_correct(s) and not s.first_correct for s in revised),
        right_to_wrong=_mean(bool(s.first_correct) and not _correct(s) for s in revised),
    )


def compare(
    name: str, samples: Sequence[Sample], baseline: str, others: Sequence[Sample]
) -> Comparison | None:
    """None where the two share fewer than two problems."""
    ours, theirs = by_problem(samples), by_problem(others)
    shared = [key for key in ours if key in theirs]
    if len(shared) < 2:
        return None
    new, old = [ours[key] for key in shared], [theirs[key] for key in shared]
    gains = _means(new, _correct) - _means(old, _correct)
    cut, cut_interval = relative_cut(_means(new, lambda s: s.steps), _means(old, lambda s: s.steps))
    token_cut, token_interval = relative_cut(_tokens(new), _tokens(old))
    total_cut, total_interval = relative_cut(_tokens(new, read=True), _tokens(old, read=True))
    return Comparison(
        name=name,
        baseline=baseline,
        problems=len(shared),
        accuracy_gain=gains.mean(),
        accuracy_gain_ci=gain_interval(gains),
        step_cut=cut,
        step_cut_ci=cut_interval,
        token_cut=token_cut,
        token_cut_ci=token_interval,
        total_token_cut=total_cut,
        total_token_cut_ci=total_interval,
        inconclusive=_doubt(samples, others, outcome(gain_interval(gains))),
    )


def outcome(interval: tuple[float, float]) -> Literal["better", "worse", "level"]:
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "level"


def unfinished(sample: Sample) -> bool:
    """Whether it might have been right, had its call not failed or been cut off. A loop would not have."""
    return sample.status == "error" or (sample.status == "truncated" and not runs_away(sample.response))


def accuracy_bounds(samples: Iterable[Sample]) -> dict[tuple, tuple[float, float]]:
    """Each problem's accuracy with its unfinished responses all wrong, and all right."""
    groups = defaultdict(list)
    for sample in samples:
        if sample.status != "ungraded":
            groups[sample.key].append((_correct(sample), _correct(sample) or unfinished(sample)))
    return {key: (fmean(low for low, _ in own), fmean(top for _, top in own)) for key, own in groups.items()}


def _doubt(samples: Sequence[Sample], others: Sequence[Sample], measured: str) -> str | None:
    """Why the outcome cannot be stated, if finishing every response could change it."""
    ours, theirs = accuracy_bounds(samples), accuracy_bounds(others)
    new, old = (np.array([side[key] for key in ours if key in theirs]) for side in (ours, theirs))
    extremes = (new[:, 0] - old[:, 1], new[:, 1] - old[:, 0])
    if all(outcome(gain_interval(gains)) == measured for gains in extremes):
        return None
    counts = Counter[str](sample.status for sample in [*samples, *others] if unfinished(sample))
    causes = {"truncated": "were cut off", "error": "failed"}
    return " and ".join(f"{counts[key]:,} responses {text}" for key, text in causes.items() if counts[key])


def cheapest(results: Sequence[Result], samples: Mapping[str, Sequence[Sample]]) -> Choice | None:
    """None unless there are strategies to choose between, and something was solved."""
    by_cost = sorted(results, key=lambda result: result.mean_total_tokens or 0)
    best = max(by_cost, key=lambda result: result.accuracy)
    for result in by_cost if len(results) > 1 and best.accuracy else ():
        paired = None
        if result is not best:
            paired = compare(result.name, samples[result.name], best.name, samples[best.name])
        if (paired.accuracy_gain if paired else result.accuracy - best.accuracy) >= -KEPT_WITHIN - 1e-9:
            return Choice(name=result.name, strategy=result.strategy or result.name, against_best=paired)
    return None
