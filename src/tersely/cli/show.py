"""Results as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tersely.core.errors import printable, quote
from tersely.report import tables

if TYPE_CHECKING:
    from tersely.audit.findings import Audit
    from tersely.core.results import Grades, ScorerMetrics, Solution, Summary

LISTED_FAILURES = 10
TERMINAL_COLUMNS = 6


def summary(summary: Summary) -> str:
    results, unit = summary.results, "total tokens" if summary.compares_strategies else summary.unit
    by_model = (row[:TERMINAL_COLUMNS] for row in tables.results(results, unit))
    rows = tables.strategies(results) if summary.compares_strategies else list(by_model)
    lines = [f"{summary.task}, {results[0].problems:,} problems", "", _align(rows)]
    for result in results:
        at_k = _at_k("pass", result.pass_at_k), _at_k("cons", result.cons_at_k)
        lines += [f"{result.name}: {line}" for line in at_k if line]
    if summary.comparisons:
        lines += ["", _align(tables.comparisons(summary.comparisons, unit))]
    return printable("\n\n".join(["\n".join(lines), *tables.remarks(summary)]))


def scorer_metrics(metrics: ScorerMetrics) -> str:
    return _align(tables.scorer_metrics(metrics))


def audit(audit: Audit) -> str:
    blocks = [_align(tables.findings(audit.files) + tables.anatomy(audit.files)[-len(tables.FLAGS) :])]
    blocks += [_align(tables.comparisons(audit.comparisons, "tokens"))] if audit.comparisons else []
    advice = "\n".join([*tables.advice(audit), f"See each trace: {audit.report}"])
    return printable("\n\n".join([*blocks, advice]))


def solution(solution: Solution) -> str:
    answered = solution.status in ("correct", "ungraded")
    outcome = f"Answer: {solution.answer}" if answered else f"Not solved: {solution.reason}"
    tokens = f"{'about ' * solution.estimated}{solution.tokens} tokens"
    cost = f"{solution.status}, {solution.steps} steps, {tokens}" + ", in int8" * (solution.dtype == "int8")
    return printable(f"{solution.response.rstrip()}\n\n{outcome}\n({cost})")


def grades(grades: Grades) -> str:
    failures = [(number, row) for number, row in enumerate(grades.rows, 1) if row.status != "correct"]
    listed = failures[:LISTED_FAILURES]
    lines = [f"row {n} ({quote(row.problem)[1:-1]}) {row.status}: {row.reason}" for n, row in listed]
    if len(failures) > LISTED_FAILURES:
        lines.append(f"... and {len(failures) - LISTED_FAILURES:,} more; --json lists every row")
    lines.append(", ".join(f"{count:,} {status}" for status, count in grades.counts.items()))
    if "ungraded" in grades.counts:
        lines.append("to grade those, add an answer field, or for a puzzle pass --task NAME")
    if grades.accuracy is not None and grades.accuracy_ci:
        accuracy = tables.share(grades.accuracy, grades.accuracy_ci)
        lines.append(f"accuracy {accuracy} on {grades.problems:,} problems")
    if len(grades.pass_at_k) > 1:
        lines.append(_at_k("pass", grades.pass_at_k))
    return printable("\n".join(lines))


def _at_k(kind: str, shares: dict[int, float]) -> str:
    return ", ".join(f"{kind}@{k} {share:.1%}" for k, share in shares.items() if len(shares) > 1)


def _align(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
