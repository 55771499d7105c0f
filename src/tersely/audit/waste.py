"""Measure each trace of a log, and sum up what was wasted and what a cap would save."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tersely.audit.anatomy import Anatomy, dissect
from tersely.audit.findings import AuditRow, Cap, Findings, Point
from tersely.core.records import UNJUDGED
from tersely.core.results import Sample
from tersely.core.text import estimate_tokens
from tersely.core.trajectory import Trajectory
from tersely.data.entries import Entry
from tersely.evaluation.metrics import gain_interval, in_blocks, summarise
from tersely.evaluation.samples import grade_trajectory

LONG_DEPTH = 20
SWITCHES = 4  # abandoned approaches that make underthinking
OVERTHOUGHT = 0.25  # of a trace's tokens
CAP_LOSS = 0.01  # of accuracy, on the problems that choose the cap
CAP_PROBLEMS = 20
FLAGS = ("long", "overthinks", "abandons", "underthinks", "loops")
SHAPE = ("steps", "depth", "branches", "backtracks", "reflections", "ahas")


class Measured(NamedTuple):
    """What is kept of a trace once its text has been let go."""

    row: AuditRow
    sample: Sample  # its problem is a hash, and its response is empty
    difficulty: str | None


def measure(entry: Entry, file: str, count: Callable[[str], int] | None) -> tuple[Measured, Anatomy]:
    task, text, final = entry.row.task, entry.reasoning, entry.final or ""
    trajectory = Trajectory.of(entry.response(), entry.finish_reason)
    sample = grade_trajectory(task, entry.row.problem, trajectory, entry.row.id)
    correct = sample.status == "correct"
    anatomy = dissect(entry, sample.extracted if correct else None)
    guess, usage = count or estimate_tokens, entry.row.trajectory.usage
    if (tokens := usage.completion_tokens) and entry.hidden:
        thought = max(0, tokens - guess(final))
    elif tokens:
        thought = round(tokens * len(text) / max(1, len(text) + len(final)))
    else:
        thought = usage.reasoning_tokens or guess(text)
        tokens = thought + guess(final)
    thought = min(tokens, usage.reasoning_tokens or thought)
    knowable = bool(text.strip()) and not entry.hidden and task.gradable(entry.row.problem)
    after = 0 if anatomy.settled is None else len(text[anatomy.settled :].rstrip()) / len(text)
    wasted = round(thought * after) if knowable and sample.status != "error" else None
    flags = {
        "long": anatomy.backtracks or anatomy.reflections or anatomy.depth > LONG_DEPTH,
        "overthinks": wasted and wasted >= OVERTHOUGHT * tokens,
        "abandons": anatomy.first is not None and sample.status in ("wrong", "no_answer"),
        "underthinks": knowable and anatomy.first is None and not correct and anatomy.backtracks >= SWITCHES,
        "loops": anatomy.loops,
    }
    row = AuditRow(
        file=file,
        place=entry.place,
        id=sample.id,
        status=sample.status,
        extracted=sample.extracted and sample.extracted[:200],
        tokens=tokens,
        reasoning_tokens=thought,
        token_source="log" if usage.completion_tokens else "tokenizer" if count else "estimate",
        first_correct_char=anatomy.first,
        wasted_tokens=wasted,
        exact=anatomy.exact,
        steps=len(anatomy.pieces),
        **{key: getattr(anatomy, key) for key in SHAPE[1:]},
        flags=[flag for flag in FLAGS if flags[flag]],
    )
    asked = sample.problem + (ascii(sample.history) if sample.history else "")
    light: dict[str, object] = {"problem": hashlib.sha256(asked.encode()).hexdigest()[:20], "history": []}
    light |= {"response": "", "extracted": row.extracted, "tokens": tokens}
    return Measured(row, sample.model_copy(update=light), entry.difficulty), anatomy


def sum_up(
    name: str, traces: Sequence[Measured], broken: list[str], price: float | None, confirm: str
) -> Findings:
    """`confirm` is an `eval` command that lacks only the cap's number."""
    rows = [each.row for each in traces if each.row.status != "error"] or [each.row for each in traces]
    problems: dict[tuple[str, str], list[Measured]] = defaultdict(list)
    for each in traces:
        problems[each.sample.task, each.sample.problem].append(each)
    # A trace that was cut off is known to be wrong even with no gold answer, but alone it would give 0%.
    graded = ("correct", "wrong", "no_answer")
    gradable = [
        g
        for g in problems.values()
        if any(e.row.status in graded or e.row.wasted_tokens is not None for e in g)
    ]
    groups = [kept for g in gradable if (kept := [e for e in g if e.row.status not in UNJUDGED])]
    read = [row for row in rows if row.wasted_tokens is not None]
    tokens, read_tokens = sum(row.tokens for row in rows), sum(row.tokens for row in read)
    wasted = sum(row.wasted_tokens or 0 for row in read)
    findings = Findings(
        name=name,
        traces=len(traces),
        problems=len(problems),
        broken=broken,
        tokens=tokens,
        token_sources=Counter(row.token_source for row in rows),
        truncated=fmean(row.status == "truncated" for row in rows),
        wasted_share=wasted / read_tokens if read_tokens else None,
        flags={
            flag: fmean(flag in row.flags for row in rows) for flag in (FLAGS if read else ("long", "loops"))
        },
        shape={key: fmean(getattr(row, key) for row in rows) for key in SHAPE},
        **(_graded(groups, confirm) if groups else {}),
    )
    findings.unknown = _unknown(findings, groups, len(rows) - len(read))
    if price is not None:
        findings.money = {"spent": price * tokens / 1e6}
        findings.money |= {"cap": findings.money["spent"] * findings.cap.saved_share} if findings.cap else {}
        findings.money |= {"oracle": price * wasted / 1e6} if read else {}
    return findings


def _unknown(findings: Findings, groups: Sequence[Sequence[Measured]], unread: int) -> list[str]:
    if not groups:
        return ["Accuracy, waste and a cap need gold answers: add --field answer=PATH, or a puzzle's --task."]
    gaps = {
        f"{unread:,} traces have no gold answer or hide their reasoning; their waste is unknown.": unread,
        "Accuracy by length, pass@k and voting need several samples a problem.": not findings.by_length,
        f"A cap can be checked only on {CAP_PROBLEMS} or more problems.": len(groups) < CAP_PROBLEMS,
    }
    return [text for text, applies in gaps.items() if applies]


def _graded(groups: Sequence[Sequence[Measured]], confirm: str) -> dict[str, Any]:
    result = summarise("", [each.sample for group in groups for each in group])
    several = [sorted(group, key=lambda each: each.row.tokens) for group in groups if len(group) > 1]
    rows = [[each.row for each in group] for group in groups]
    halves = {
        "shorter half": [group[: len(group) // 2] for group in several],
        "longer half": [group[-(len(group) // 2) :] for group in several],
    }
    return {
        **result.model_dump(include={"accuracy", "accuracy_ci", "pass_at_k"}),
        "cons_at_k": {k: in_blocks(rows, k, _vote) for k in result.pass_at_k},
        "shortest_of_k": {k: in_blocks(rows, k, _shortest) for k in result.pass_at_k},
        "by_length": [_point(label, half) for label, half in halves.items() if half],
        "by_difficulty": _by_difficulty(groups),
        "budget": _budget(groups),
        "cap": _cap(groups, confirm) if len(groups) >= CAP_PROBLEMS else None,
    }


def _point(label: str, groups: Sequence[Sequence[Measured]]) -> Point:
    accuracy = fmean(fmean(each.row.status == "correct" for each in group) for group in groups)
    return Point(label=label, accuracy=accuracy, tokens=fmean(fmean(e.row.tokens for e in g) for g in groups))


def _vote(rows: Sequence[AuditRow]) -> float:
    """A tie is shared out. Right answers are equal to each other, however they are spelt."""
    votes = Counter(r.status == "correct" or "".join(r.extracted.split()) for r in rows if r.extracted)
    winners = [answer for answer, count in votes.items() if count == max(votes.values())]
    return (True in winners) / max(1, len(winners))


def _shortest(rows: Sequence[AuditRow]) -> float:
    return min(rows, key=lambda row: (row.status == "truncated", row.tokens)).status == "correct"


def _by_difficulty(groups: Sequence[Sequence[Measured]]) -> list[Point]:
    """By the log's own levels, or else by fifths of the problems in order of their mean length."""
    levels = defaultdict(list)
    for group in groups:
        levels[group[0].difficulty].append(group)
    if None not in levels and 1 < len(levels) <= 20:
        return [_point(str(level), levels[level]) for level in sorted(levels, key=lambda x: (len(str(x)), x))]
    ordered = sorted(groups, key=lambda group: fmean(each.row.tokens for each in group))
    fifths = [ordered[len(ordered) * n // 5 : len(ordered) * (n + 1) // 5] for n in range(5)]
    return [_point(f"length {n} of 5", fifth) for n, fifth in enumerate(fifths, 1)] if all(fifths) else []


class _Capper:
    """Each problem's accuracy and tokens under a cap on thinking."""

    def __init__(self, groups: Sequence[Sequence[Measured]]) -> None:
        rows = [each.row for group in groups for each in group]
        self.sizes = np.array(list(map(len, groups)))
        self.thought, self.tokens = np.array([(row.reasoning_tokens, row.tokens) for row in rows]).T
        self.correct = np.array([row.status == "correct" for row in rows])
        quantiles = np.quantile(self.thought, np.linspace(0.02, 1, 99), method="higher")
        self.caps = np.unique(quantiles).clip(1).tolist()

    def __call__(self, cap: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
        within, firsts = self.thought <= cap, self.sizes.cumsum() - self.sizes
        right, spent = 1.0 * (self.correct & within), np.where(within, self.tokens, cap)
        return np.add.reduceat(right, firsts) / self.sizes, np.add.reduceat(spent, firsts) / self.sizes


def _budget(groups: Sequence[Sequence[Measured]]) -> list[Point]:
    under = _Capper(groups)
    curve = {str(cap): under(cap) for cap in under.caps}
    return [Point(label=cap, accuracy=a.mean(), tokens=t.mean()) for cap, (a, t) in curve.items()]


def _cap(groups: Sequence[Sequence[Measured]], confirm: str) -> Cap | None:
    """None where no cap is worth having."""
    ordered = sorted(groups, key=lambda group: group[0].sample.problem)
    choosing, checking = _Capper(ordered[::2]), _Capper(ordered[1::2])
    whole = choosing()[0].mean()
    cap = next(cap for cap in choosing.caps if choosing(cap)[0].mean() >= whole - CAP_LOSS)
    (accuracy, tokens), (capped, spent) = checking(), checking(cap)
    if not whole or not tokens.any() or (saved := 1 - spent.mean() / tokens.mean()) < 0.01:
        return None
    change = capped - accuracy
    figures = {
        "accuracy_change": change.mean(),
        "accuracy_change_ci": gain_interval(change),
        "saved_share": saved,
    }
    return Cap(tokens=cap, problems=len(change), command=f"{confirm}{cap}", **figures)
