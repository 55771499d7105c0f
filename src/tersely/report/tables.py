"""Figures as rows of text, headings first. The terminal and the report show the same cells."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tersely.audit.findings import Audit, Findings
    from tersely.core.results import Comparison, Result, ScorerMetrics, StageCost, Summary

Table = list[list[str]]

CAP_HOLDS = 0.02  # the accuracy that it may lose on the problems that check it
MONEY = {"spent": "spent", "cap": "a cap saves", "oracle": "an oracle saves"}
FLAGS = {
    "long": "Long chain of thought",
    "overthinks": "Overthinks",
    "abandons": "Abandons a right answer",
    "underthinks": "Underthinks",
}


def share(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.1%} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"


def _points(change: float, interval: tuple[float, float]) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * each for each in (change, *interval)))


def _known(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _spread(value: float | None, interval: tuple[float, float] | None) -> str:
    return _known(value, ".1f") + ("" if interval is None else " ({:.1f} to {:.1f})".format(*interval))


def results(results: Sequence[Result], unit: str = "steps") -> Table:
    """Free text has no steps to replay, so its table leaves out the columns that rest on them."""
    columns: dict[str, Callable[[Result], str]] = {
        "Model": label,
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


def label(result: Result) -> str:
    return result.name + " (guided)" * result.guided


def strategies(results: Sequence[Result]) -> Table:
    columns: dict[str, Callable[[Result], str]] = {
        "Strategy": label,
        "Accuracy (95% CI)": lambda r: share(r.accuracy, r.accuracy_ci),
        "Total tokens": lambda r: "~" * r.estimated + _known(r.mean_total_tokens, ",.0f"),
        "Written": lambda r: "~" * r.estimated + _known(r.mean_tokens, ",.0f"),
        "Steps": lambda r: f"{r.mean_steps:.1f}",
        "Truncated": lambda r: f"{r.truncated:.1%}",
        "Tokens a solve": lambda r: _known(r.tokens_per_solved, ",.0f"),
        "Seconds a solve": lambda r: _known(r.seconds_per_solved, ".3g"),
    }
    return [list(columns), *([cell(result) for cell in columns.values()] for result in results)]


def remarks(summary: Summary) -> list[str]:
    """What the table leaves out, and then which strategy to use."""
    lines = [
        f"{r.name}: {r.errors:,} of {r.errors + r.samples:,} responses failed and are in no figure, so its "
        f"accuracy could be from {(lowest := r.accuracy * (1 - r.failed)):.1%} to {lowest + r.failed:.1%}. "
        f"samples/{r.name}.jsonl says why, and repeating the command retries failed calls."
        for r in summary.results
        if r.errors
    ]
    lines += [
        f"{r.name}: revising turns {r.wrong_to_right:.1%} of responses from wrong to right, and "
        f"{r.right_to_wrong:.1%} from right to wrong."
        for r in summary.results
        if r.wrong_to_right is not None
    ]
    if any(result.estimated for result in summary.results):
        lines.append("~ marks counts that are partly estimated, as the server gave none.")
    if any(result.dtype == "int8" for result in summary.results):
        lines.append("The model ran in 8 bits (int8). --dtype float32 is exact, and several times slower.")
    if summary.left_out:
        lines.append(f"{summary.left_out:,} problems were left out, as the model was trained on them.")
    if summary.verdict:
        lines.append(summary.verdict)
    elif summary.cheapest:
        option = f"--strategy {shlex.quote(summary.cheapest.strategy)}"
        lines.append(f"Cheapest within a point of the best: {option}")
    return lines


def scorer_metrics(metrics: ScorerMetrics) -> Table:
    shares = {
        "One response": metrics.single,
        "Majority vote": metrics.majority,
        "Best-of-N": metrics.best_of_n,
        "Any response (oracle)": metrics.oracle,
        "Ranks right above wrong": metrics.rank,
        "First wrong step found": metrics.wrong_found,
        "Sound solutions passed": metrics.sound_passed,
        "F1": metrics.f1,
    }
    rows = [["Responses", f"{metrics.responses:,}, on {metrics.problems:,} problems"]]
    rows += [[name, f"{value:.1%}"] for name, value in shares.items() if value is not None]
    if metrics.gain is not None and metrics.gain_ci:
        rows.append(["Best-of-N over the vote, points", _points(metrics.gain, metrics.gain_ci)])
    return [*rows, ["Tokens a response", f"{metrics.mean_tokens:,.0f}"]]


def comparisons(comparisons: Sequence[Comparison], unit: str = "steps") -> Table:
    rows = [["Paired", "Accuracy, points", f"Change in {unit}"]]
    for each in comparisons:
        gain, change = _points(each.accuracy_gain, each.accuracy_gain_ci), "-"
        key = unit.replace(" ", "_").removesuffix("s")
        cut, span = getattr(each, f"{key}_cut"), getattr(each, f"{key}_cut_ci")
        if cut is not None and span is not None:
            change = f"{-cut:+.0%} ({-100 * span[1]:+.0f} to {-100 * span[0]:+.0f})"
        if each.inconclusive:
            gain, change = f"no result: {each.inconclusive}", "-"
        rows.append([f"{each.name} vs {each.baseline}", gain, change])
    return rows


def stages(costs: Sequence[StageCost]) -> Table:
    rows = [[c.name, f"{c.seconds:,.0f}", f"{c.supervised_tokens:,}", f"{c.sampled_tokens:,}"] for c in costs]
    return [["Stage", "Seconds", "Supervised tokens", "Sampled tokens"], *rows]


def findings(files: Sequence[Findings]) -> Table:
    """A column for each file. A figure that none of them has is left out."""
    lines: dict[str, Callable[[Findings], object]] = {
        "Traces": lambda f: f"{f.traces:,}, on {f.problems:,} problems",
        "Broken lines": lambda f: f"{len(f.broken):,}" if f.broken else None,
        "Tokens": lambda f: f"{f.tokens:,} ({', '.join(f.token_sources)})",
        "Accuracy (95% CI)": lambda f: f.accuracy_ci and share(f.accuracy or 0, f.accuracy_ci),
        "Truncated": lambda f: f"{f.truncated:.1%}",
        "Loops": lambda f: f"{f.flags['loops']:.1%}",
        "Wasted after the answer": lambda f: (
            None if f.wasted_share is None else f"{f.wasted_share:.1%} (oracle)"
        ),
        "A cap would save": lambda f: f.cap and f"{f.cap.saved_share:.1%}, at {f.cap.tokens:,} tokens",
        "Its effect on accuracy": lambda f: (
            f.cap and _points(f.cap.accuracy_change, f.cap.accuracy_change_ci)
        ),
        "Money": lambda f: ", ".join(f"{MONEY[key]} {value:,.2f}" for key, value in f.money.items()),
    }
    rows = [[name, *(str(cell(each) or "-") for each in files)] for name, cell in lines.items()]
    return [["", *(each.name for each in files)], *(row for row in rows if set(row[1:]) != {"-"})]


def anatomy(files: Sequence[Findings]) -> Table:
    shapes = [[f"Mean {key}", *(f"{each.shape[key]:.1f}" for each in files)] for key in files[0].shape]
    flags = [[text, *(_known(each.flags.get(key), ".1%") for each in files)] for key, text in FLAGS.items()]
    return [["", *(each.name for each in files)], *shapes, *flags]


def advice(audit: Audit) -> list[str]:
    """What could not be known, and then what to do next."""
    lines = [line for each in audit.files for line in each.unknown]
    for each in audit.files:
        if each.cap and each.cap.accuracy_change >= -CAP_HOLDS:
            lines.append(f"Confirm the cap for {each.name}: {each.cap.command}")
        elif each.cap:
            lines.append(
                f"The cap for {each.name} lost accuracy when checked. Test it first: {each.cap.command}"
            )
    lines += [f"Wrote {rows:,} rows to {path}" for path, rows in audit.exported.items() if rows]
    if any(audit.exported.values()):
        lines.append('Train on them with a stage of kind "sft" or "dpo" whose file is that path.')
    elif audit.exported:
        lines.append("Nothing was exported: no correct trace with a stated problem could be made shorter.")
    elif audit.wasted_share:
        lines.append("Add --export for pruned traces and preference pairs to train on.")
    if audit.accuracy:
        lines.append("Train the waste out: tersely train shorten --model MODEL --data FILE")
    return list(dict.fromkeys(lines))
