"""The audit's page: headline figures, charts and a browser of traces."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tersely.audit.anatomy import Anatomy
from tersely.audit.findings import Audit, AuditRow
from tersely.data.entries import Entry
from tersely.report import charts, tables
from tersely.report.render import render

TEXT_BUDGET = 12_000_000  # characters of traces in one page
SHOWN_PROBLEM = 300  # characters
LISTED = 50_000  # traces
LISTED_BROKEN = 100


class Shelf:
    """Keeps every trace's line in the list, and the text of as many as fit, the most wasteful first."""

    def __init__(self) -> None:
        self.lines: list[list[Any]] = []
        self.texts: list[tuple[int, int, int, dict[str, Any]]] = []  # a heap, by waste
        self.characters = 0

    def offer(self, row: AuditRow, entry: Entry, anatomy: Anatomy) -> None:
        if len(self.lines) == LISTED:
            return
        problem, text = entry.row.task.write_problem(entry.row.problem), entry.reasoning
        shown = problem[:SHOWN_PROBLEM]
        self.lines.append([row.file, row.place, shown, row.status, row.tokens, row.wasted_tokens, row.flags])
        size = len(problem) + len(text) + len(entry.final or "")
        rank = row.wasted_tokens or 0, -len(self.lines)
        if self.characters + size > TEXT_BUDGET and (not self.texts or rank < self.texts[0][:2]):
            return
        steps = [(text[piece.start : piece.end], piece.kind, piece.parent) for piece in anatomy.pieces]
        heapq.heappush(self.texts, (*rank, size, {"problem": problem, "steps": steps, "final": entry.final}))
        self.characters += size
        while self.characters > TEXT_BUDGET:
            self.characters -= heapq.heappop(self.texts)[2]


def write_audit(audit: Audit, shelf: Shelf, path: Path) -> None:
    colours = charts.palette(["", *(each.name for each in audit.files)])

    def curves(key: str) -> dict[str, Sequence]:
        return {each.name: getattr(each, key) for each in audit.files if getattr(each, key)}

    figures = [
        charts.budget_curves(curves("budget"), colours),
        charts.accuracy_by("Accuracy against difficulty", curves("by_difficulty"), colours),
        charts.accuracy_by("Accuracy against length, within a problem", curves("by_length"), colours),
        charts.sampling_curves(audit.files, colours),
        charts.length_histogram(audit.rows, colours),
    ]
    render(
        "audit.html",
        path,
        title=audit.name,
        headline=tables.findings(audit.files),
        detail=tables.anatomy(audit.files),
        comparisons=tables.comparisons(audit.comparisons, "tokens"),
        advice=tables.advice(audit),
        broken=audit.broken[:LISTED_BROKEN],
        charts=[figure for figure in figures if figure["data"]],
        traces=audit.traces,
        browser={"lines": shelf.lines, "texts": {-place - 1: text for _, place, _, text in shelf.texts}},
    )
