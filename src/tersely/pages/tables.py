"""Figures as rows of text, headings first. The terminal and the report show the same cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tersely.records import Comparison, Result, StageCost

Table = list[list[str]]


def share(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.1%} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"


def _known(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _spread(value: float | None, interval: tuple[float, float] | None) -> str:
    return _known(value, ".1f") + ("" if interval is None else " ({:.1f} to {:.1f})".format(*interval))


def results(results: Sequence[Result], unit: str = "steps") -> Table:
    """Free text has no steps to replay, so its table leaves out the columns that rest on them."""
    columns: dict[str, Callable[[Result], str]] = {
        "Model": lambda r: r.name,
        "Accuracy (95% CI)": lambda r: share(r.accuracy, r.accuracy_ci),
    }
    if unit == "steps":
        columns |= {
            "Steps (95% CI)": lambda r: _spread(r.mean_steps, r.mean_steps_ci),
            "Tokens": lambda r: _known(r.mean_tokens, ".0f"),
            "Recovers": lambda r: _known(r.recovery, ".0%"),
            "Truncated": lambda r: f"{r.truncated:.1%}",
            "First try": lambda r: f"{r.first_try:.1%}",
            "Steps if solved": lambda r: _known(r.mean_steps_solved, ".1f"),
        }
    else:
        columns["Tokens (95% CI)"] = lambda r: _spread(r.mean_tokens, r.mean_tokens_ci)
        columns["Truncated"] = lambda r: f"{r.truncated:.1%}"
    columns["Temperature"] = lambda r: _known(r.decoding.temperature if r.decoding else None, "g")
    columns["Problems"] = lambda r: f"{r.problems:,}"
    return [list(columns), *([cell(result) for cell in columns.values()] for result in results)]


def comparisons(comparisons: Sequence[Comparison], unit: str = "steps") -> Table:
    rows = [["Paired", "Accuracy, points", f"Change in {unit}"]]
    for each in comparisons:
        gain, change = (100 * x for x in (each.accuracy_gain, *each.accuracy_gain_ci)), "-"
        cut, span = (
            (each.step_cut, each.step_cut_ci) if unit == "steps" else (each.token_cut, each.token_cut_ci)
        )
        if cut is not None and span is not None:
            change = f"{-cut:+.0%} ({-100 * span[1]:+.0f} to {-100 * span[0]:+.0f})"
        rows.append([f"{each.name} vs {each.baseline}", "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain), change])
    return rows


def stages(costs: Sequence[StageCost]) -> Table:
    return [["Stage", "Seconds", "Supervised tokens", "Sampled tokens"]] + [
        [cost.name, f"{cost.seconds:,.0f}", f"{cost.supervised_tokens:,}", f"{cost.sampled_tokens:,}"]
        for cost in costs
    ]
