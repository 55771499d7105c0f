"""Results as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tersely.errors import quote
from tersely.pages import tables

if TYPE_CHECKING:
    from tersely.analysis.findings import Audit
    from tersely.records import Grades, Solution, Summary

LISTED_FAILURES = 10
TERMINAL_COLUMNS = 6


def summary(summary: Summary) -> str:
    rows = [row[:TERMINAL_COLUMNS] for row in tables.results(summary.results, summary.unit)]
    lines = [f"{summary.task}, {summary.results[0].problems:,} problems", "", _align(rows)]
    lines += [f"{r.name}: {_pass_at_k(r.pass_at_k)}" for r in summary.results if len(r.pass_at_k) > 1]
    if summary.comparisons:
        lines += ["", _align(tables.comparisons(summary.comparisons, summary.unit))]
    return "\n".join(lines)


def audit(audit: Audit) -> str:
    blocks = [_align(tables.findings(audit.files) + tables.anatomy(audit.files)[-len(tables.FLAGS) :])]
    blocks += [_align(tables.comparisons(audit.comparisons, "tokens"))] if audit.comparisons else []
    return _printable(
        "\n\n".join([*blocks, "\n".join([*tables.advice(audit), f"See each trace: {audit.report}"])])
    )


def solution(solution: Solution) -> str:
    outcome = (
        f"Answer: {solution.answer}"
        if solution.status in ("correct", "ungraded")
        else f"Not solved: {solution.reason}"
    )
    cost = f"{solution.status}, {solution.steps} steps, {solution.tokens} tokens"
    return _printable(f"{solution.response.rstrip()}\n\n{outcome}\n({cost})")


def grades(grades: Grades) -> str:
    failures = [(number, row) for number, row in enumerate(grades.rows, 1) if row.status != "correct"]
    lines = [
        f"row {n} ({quote(row.problem)[1:-1]}) {row.status}: {row.reason}"
        for n, row in failures[:LISTED_FAILURES]
    ]
    if len(failures) > LISTED_FAILURES:
        lines.append(f"... and {len(failures) - LISTED_FAILURES:,} more; --json lists every row")
    lines.append(", ".join(f"{count:,} {status}" for status, count in grades.counts.items()))
    if "ungraded" in grades.counts:
        lines.append("to grade those, add an answer field, or for a puzzle pass --task NAME")
    if grades.accuracy is not None and grades.accuracy_ci:
        lines.append(
            f"accuracy {tables.share(grades.accuracy, grades.accuracy_ci)} on {grades.problems:,} problems"
        )
    if len(grades.pass_at_k) > 1:
        lines.append(_pass_at_k(grades.pass_at_k))
    return _printable("\n".join(lines))


def _pass_at_k(shares: dict[int, float]) -> str:
    return ", ".join(f"pass@{k} {share:.1%}" for k, share in shares.items())


def _align(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _printable(text: str) -> str:
    """A model's text must not be able to send the terminal control codes."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
