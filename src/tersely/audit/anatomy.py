"""Take one trace apart: its tree of steps, and which of them were wasted."""

import bisect
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tersely.core.records import Trace
from tersely.core.text import REPEATS, ends_in_loop
from tersely.core.trajectory import Trajectory
from tersely.data.entries import Entry
from tersely.tasks import Solver
from tersely.tasks.conclusions import sentence_end

Kind = Literal["needed", "answer", "dead end", "loop", "after"]

OPENING = 80  # characters of a step in which its cue is looked for
CUE = re.compile(
    r"(?=[adeghilmopsvwy])\b(?:"  # the cues' first letters, which make the search quicker
    r"(?P<switch>alternatively|another (?:approach|way|method|idea|path|option)"
    r"|(?:let me|let's|i'll|maybe) try"
    r"|different (?:approach|way|path|method)|start over|go back|instead|how about|what if)"
    r"|(?P<reflection>wait|hmm+|actually|hold on|verify|double.check|make sure|let(?: me|'s) (?:re)?check)"
    r"|(?P<aha>aha|ah|oh|i see|got it|eureka|yes!|perfect!))(?!\w)"
)


@dataclass(slots=True)
class Piece:
    """A step. Together, the pieces cover the whole reasoning."""

    start: int
    end: int
    parent: int | None
    kind: Kind = "needed"


@dataclass(slots=True)
class Anatomy:
    pieces: list[Piece]
    exact: bool  # replayed against the rules, not guessed from words
    first: int | None = None  # where the right answer is first concluded
    settled: int | None = None  # where that conclusion ends
    backtracks: int = 0
    reflections: int = 0
    ahas: int = 0
    loops: bool = False

    @property
    def depth(self) -> int:
        depths: list[int] = []
        for piece in self.pieces:
            depths.append(1 if piece.parent is None else depths[piece.parent] + 1)
        return max(depths, default=0)

    @property
    def branches(self) -> int:
        """The tree's leaves."""
        return len(self.pieces) - len({piece.parent for piece in self.pieces} - {None})


def dissect(entry: Entry, accepted: str | None) -> Anatomy:
    """`accepted` is the final answer, if it is right."""
    text = entry.reasoning
    if entry.hidden:  # a summary's turns and conclusions are not the reasoning's
        return Anatomy([Piece(0, len(text), None)] if text else [], exact=False)
    if solver := entry.row.task.solver:
        trace = entry.row.task.read_trace(entry.row.problem, text)
        if len(trace.steps) > trace.stray_steps:
            return _from_trace(entry, solver, trace)
    anatomy = _from_prose(text)
    if (first := entry.row.task.first_conclusion(entry.row.problem, text, accepted)) is not None:
        _conclude(anatomy, first, sentence_end(text, first))
    return anatomy


def _from_trace(entry: Entry, solver: Solver, trace: Trace) -> Anatomy:
    steps, text = trace.steps, entry.reasoning
    edges = [0, *(step.span[0] for step in steps[1:]), len(text)]
    seen: Counter[tuple] = Counter()
    task, problem = entry.row.task, entry.row.problem
    arrivals = (i for i, s in enumerate(steps) if not s.fault and solver.solved(problem, s.next_state))
    arrival = next(arrivals, None)
    path = set(task.read_trace(problem, "" if arrival is None else text[: edges[arrival + 1]]).path)
    pieces = []
    for index, step in enumerate(steps):
        seen[step.state, step.move] += 1
        repeated = seen[step.state, step.move] >= REPEATS
        kind: Kind = "needed" if index in path else "loop" if repeated else "dead end"
        pieces.append(Piece(edges[index], edges[index + 1], step.parent, kind))
    loops = sum(piece.kind == "loop" for piece in pieces) >= REPEATS
    anatomy = Anatomy(pieces, exact=True, backtracks=trace.backtracks, loops=loops)
    if arrival is not None:
        _conclude(anatomy, *steps[arrival].span)
    return anatomy


def _from_prose(text: str) -> Anatomy:
    """A step is a paragraph, or a line if there are none. One that switches approach starts a new branch."""
    gap = "\n\n" if "\n\n" in text.strip() else "\n"
    anatomy, seen, start, approach = Anatomy([], exact=False), Counter[str](), 0, 0
    pieces = anatomy.pieces
    for step in text.split(gap):
        end, words = min(len(text), start + len(step) + len(gap)), step.strip()
        if words:
            cues, index = [cue.lastgroup for cue in CUE.finditer(words[:OPENING].lower())], len(pieces)
            pieces.append(piece := Piece(start if pieces else 0, end, index - 1 if index else None))
            anatomy.reflections += "reflection" in cues
            anatomy.ahas += "aha" in cues
            if index > 1 and "switch" in cues:
                for abandoned in pieces[max(1, approach) : index]:
                    abandoned.kind = "dead end" if abandoned.kind == "needed" else abandoned.kind
                piece.parent, approach, anatomy.backtracks = 0, index, anatomy.backtracks + 1
            seen[words] += 1
            if seen[words] >= REPEATS and len(words) >= 16:
                piece.kind = "loop"
        elif pieces:
            pieces[-1].end = end
        start = end
    anatomy.loops = sum(p.kind == "loop" for p in pieces) >= REPEATS or ends_in_loop(text)
    return anatomy


def _conclude(anatomy: Anatomy, first: int, settled: int) -> None:
    """The approach that found the answer was no dead end, whatever was tried after it."""
    anatomy.first, anatomy.settled, pieces = first, settled, anatomy.pieces
    at = bisect.bisect_right(pieces, first, key=lambda piece: piece.start) - 1
    index = pieces[at].parent
    while not anatomy.exact and index is not None:
        pieces[index].kind = "needed" if pieces[index].kind == "dead end" else pieces[index].kind
        index = pieces[index].parent
    pieces[at].kind = "answer"
    for piece in pieces[at + 1 :]:
        piece.kind = "loop" if piece.kind == "loop" else "after"


def prune(entry: Entry, anatomy: Anatomy, accepted: str | None) -> str | None:
    """A correct response without its waste. None unless that is shorter, concludes, and is still correct."""
    task, problem, text, pieces = entry.row.task, entry.row.problem, entry.reasoning, anatomy.pieces
    if anatomy.first is None:
        return None
    if anatomy.exact and task.solver:
        drafts = [task.solver.pruned(problem, text)]
    else:
        # With no tags, the last step is the answer as it was given. A dead end may hold a needed result.
        closing = text[pieces[-1].start :] if entry.final is None and pieces[-1].kind != "answer" else ""
        choices = ("needed", "answer"), ("needed", "answer", "dead end")
        kept = ("".join(text[p.start : p.end] for p in pieces if p.kind in kinds) for kinds in choices)
        drafts = [own + closing for own in kept if task.first_conclusion(problem, own, accepted) is not None]
    for draft in drafts:
        shorter = len(draft.strip()) < len(text.strip())
        if shorter and task.judge(problem, Trajectory.of(entry.response(draft))).status == "correct":
            return entry.response(draft)
    return None
