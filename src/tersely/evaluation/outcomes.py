"""A run's outcome in a sentence. It says no more than the intervals show."""

import shlex
from collections.abc import Mapping, Sequence

from tersely.core.results import Choice, Comparison, Result, Sample, Summary
from tersely.evaluation.metrics import cheapest, outcome, summarise, unfinished

BASE = "base"  # the starting model's row
ADVICE = "raise the limit on tokens, or repeat the command if calls failed"
SIMPLER = {"concise": "The prompt 'Be concise'", "cap": "A cap on the starting model"}
CLOSE_ENOUGH = 0.02  # of accuracy


def choose_strategy(
    results: Sequence[Result], samples: Mapping[str, Sequence[Sample]]
) -> tuple[Choice | None, str | None]:
    """The cheapest, and the verdict. None is chosen if unfinished responses could change which it is."""
    if not (choice := cheapest(results, samples)):
        return None, None
    for place, result in enumerate(results):
        if count := sum(map(unfinished, own := samples[result.name])):
            mended = [s.model_copy(update={"status": "correct"}) if unfinished(s) else s for s in own]
            hopeful = result.model_copy(update={"accuracy": summarise("", mended).accuracy})
            hoped = [*results[:place], hopeful, *results[place + 1 :]]
            rival = cheapest(hoped, {**samples, result.name: mended})
            if rival and rival.name != choice.name:
                return None, (
                    f"No strategy is recommended: {count:,} of {result.name}'s responses were cut off or "
                    f"failed, which could change the choice; {ADVICE}."
                )
    against = "It is also the most accurate."
    if paired := choice.against_best:
        saved = paired.total_token_cut or 0
        against = f"Against {paired.baseline}: {_points(paired)}, {saved:.0%} fewer tokens."
    option = f"--strategy {shlex.quote(choice.strategy)}"
    return choice, f"Cheapest within a point of the best: {option}\n{against}"


def judge_training(summary: Summary, start: str | None, changed: bool) -> str:
    """`start` is the row that the final model came from, if any. `changed` says that a stage was kept."""
    final, unit = summary.results[-1], summary.unit
    against = {each.baseline: each for each in summary.comparisons if each.name == final.name}
    main = against.get(BASE) or against.get(start or "") or next(iter(against.values()), None)
    if not changed:
        brief = (concise := against.get("concise")) and _does_as_well(concise, unit)
        remedy = (
            "the prompt 'Be concise' does as well; use that" if brief else "train more, or on more problems"
        )
        return f"No stage was kept, so {final.name} is the starting model: {remedy}."
    if main is None:
        length = getattr(final, f"mean_{unit}")
        return f"{final.name} solves {final.accuracy:.1%} in {length:.1f} {unit}, with nothing to compare."
    if main.inconclusive:
        outcome_at_stake = f"how {final.name} compares with {main.baseline}"
        return f"No verdict: {main.inconclusive}, which could change {outcome_at_stake}; {ADVICE}."
    figures = _figures(main, unit)
    if outcome(main.accuracy_gain_ci) == "worse":
        return f"{final.name} is less accurate than {main.baseline}: it {figures}."
    for name in filter(against.__contains__, SIMPLER):
        if _does_as_well(rival := against[name], unit):
            advice = f"{SIMPLER[name]} does as well; use that."
            return f"{advice} Against it, {final.name} {_figures(rival, unit)}."
    shorter, better = outcome(_cut(main, unit)[1]) == "better", outcome(main.accuracy_gain_ci) == "better"
    if not (shorter or better):
        return f"{final.name} is not clearly better than {main.baseline}: it {figures}."
    if main.accuracy_gain_ci[0] < -CLOSE_ENOUGH:
        return f"Against {main.baseline}, {final.name} {figures}; test on more problems to rule out a loss."
    return f"Use {final.name}: against {main.baseline} it {figures}."


def _does_as_well(rival: Comparison, unit: str) -> bool:
    """The trained model is neither clearly shorter nor clearly more accurate."""
    gains = (outcome(rival.accuracy_gain_ci), outcome(_cut(rival, unit)[1]))
    return not rival.inconclusive and "better" not in gains


def _cut(paired: Comparison, unit: str) -> tuple[float, tuple[float, float]]:
    steps, tokens = (paired.step_cut, paired.step_cut_ci), (paired.token_cut, paired.token_cut_ci)
    cut, interval = steps if unit == "steps" else tokens
    return cut or 0.0, interval or (0.0, 0.0)


def _figures(paired: Comparison, unit: str) -> str:
    cut = _cut(paired, unit)[0]
    length = f"{abs(cut):.0%} {'fewer' if cut >= 0 else 'more'} {unit}"
    return f"takes {length}, and its accuracy changes by {_points(paired)}"


def _points(paired: Comparison) -> str:
    gain, low, high = (100 * each for each in (paired.accuracy_gain, *paired.accuracy_gain_ci))
    return f"{gain:+.1f} points ({low:+.1f} to {high:+.1f})"
