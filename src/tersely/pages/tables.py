"""Figures as rows of text, headings first. The terminal and the report show the same cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tersely.records import Comparison, Result, StageCost

Table = list[list[str]]


def share(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.1%} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"


def _known(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def results(results: Sequence[Result]) -> Table:
    headings = ["Model", "Accuracy (95% CI)", "Steps (95% CI)", "Tokens", "Recovers", "Truncated"]
    return [[*headings, "First try", "Steps if solved", "Temperature", "Problems"]] + [
        [
            result.name,
            share(result.accuracy, result.accuracy_ci),
            "{:.1f} ({:.1f} to {:.1f})".format(result.mean_steps, *result.mean_steps_ci),
            _known(result.mean_tokens, ".0f"),
            _known(result.recovery, ".0%"),
            f"{result.truncated:.1%}",
            f"{result.first_try:.1%}",
            _known(result.mean_steps_solved, ".1f"),
            _known(result.decoding.temperature if result.decoding else None, "g"),
            f"{result.problems:,}",
        ]
        for result in results
    ]


def comparisons(comparisons: Sequence[Comparison]) -> Table:
    rows = [["Paired", "Accuracy, points", "Change in steps"]]
    for each in comparisons:
        gain, change = (100 * x for x in (each.accuracy_gain, *each.accuracy_gain_ci)), "-"
        if each.step_cut is not None and each.step_cut_ci is not None:
            low, high = each.step_cut_ci
            change = f"{-each.step_cut:+.0%} ({-100 * high:+.0f} to {-100 * low:+.0f})"
        rows.append([f"{each.name} vs {each.baseline}", "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain), change])
    return rows


def stages(costs: Sequence[StageCost]) -> Table:
    return [["Stage", "Seconds", "Supervised tokens", "Sampled tokens"]] + [
        [cost.name, f"{cost.seconds:,.0f}", f"{cost.supervised_tokens:,}", f"{cost.sampled_tokens:,}"]
        for cost in costs
    ]
