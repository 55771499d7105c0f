"""The two text forms of a trace, each with its writer and its parser."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tersely.core.errors import RuleError
from tersely.core.records import Demonstration, Form, Move, Problem

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle


KEYWORDS = ["\n", "->", "|", ":", "restart", "back", "State:", "Thinking:", "Next", "state:"]
LINES = {"paper": 3, "compact": 1}  # in a step
MAX_LINE = 2_000
LINE = rf"([^\n]{{0,{MAX_LINE}}}+)"
PAPER_STEP = re.compile(
    rf"^[ \t]*+State:{LINE}\n[ \t]*+Thinking:{LINE}\n[ \t]*+Next state:{LINE}(?:\n(?:\r?\n)?|\Z)",
    re.IGNORECASE | re.MULTILINE,
)
ANY_LINE = re.compile(rf"^{LINE}(?:\n|\Z)", re.MULTILINE)


class Action(NamedTuple):
    """A step to be written. A model is not taught to choose the move unless `taught`."""

    state: Any
    move: Move
    taught: bool = True


class Claim(NamedTuple):
    """A step as a response has it, before the rules have looked at it."""

    state: Any | None
    move: str
    next_state: Any | None
    span: tuple[int, int]


def write(
    task: Puzzle, problem: Problem, actions: Iterable[Action], form: Form, give_up: bool = False
) -> Demonstration:
    """Write the steps. Short of the goal, the text gives up, or else breaks off before the next move."""
    text, masked, here = "", [], problem.start
    for state, move, taught in actions:
        text += opening(task, problem, here, state, form)
        if not taught:
            masked.append((len(text), len(text) + len(task.choice(move.text).rstrip())))
        text += move.text + closing(task, move, form)
        here = move.next_state
    finished = give_up or task.solved(here, problem.goal)
    if not finished:
        text += opening(task, problem, here, problem.start, form).rstrip(" ")
    return Demonstration(text, masked, finished)


def opening(task: Puzzle, problem: Problem, here: Any, state: Any, form: Form) -> str:
    if form == "paper":
        return f"State: {task.write_state(state)}\nThinking: "
    if state == here:
        return ""
    if state == problem.start:
        # With the problem in view again, a small model checks its tenth try as well as its first.
        return f"restart {task.write_problem(problem)} : "
    return f"back {task.write_state(state)} : "


def closing(task: Puzzle, move: Move, form: Form) -> str:
    if form == "paper":
        return f"\nNext state: {task.write_state(move.next_state)}\n"
    outcome = task.write_outcome(move)
    return f" | {outcome}\n" if outcome else "\n"


def parse(task: Puzzle, problem: Problem, text: str) -> tuple[Form, list[Claim]]:
    """The steps in any text, and the form that they are in. It never fails and takes linear time."""
    if claims := [
        Claim(_read(task.read_state, m[1]), m[2].strip(), _read(task.read_state, m[3]), m.span())
        for m in PAPER_STEP.finditer(text)
    ]:
        return "paper", claims
    return "compact", list(_parse_compact(task, problem, text))


def _parse_compact(task: Puzzle, problem: Problem, text: str) -> Iterator[Claim]:
    here, pattern = problem.start, _compact_step(task.move_pattern)
    for line in ANY_LINE.finditer(text):
        if match := pattern.fullmatch(line[1].strip()):
            origin, move, outcome = match.groups()
            state = _read(task.read_state, origin.partition("->")[0]) if origin else here
            here = _read(task.read_outcome, move, (outcome or "").strip())
            yield Claim(state, move, here, line.span())


@lru_cache
def _compact_step(move: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?:restart|back) ([^:]++): *+)?({move}) *+(?:\|(.*))?", re.IGNORECASE)


def _read(reader: Callable[..., Any], *texts: str) -> Any | None:
    try:
        return reader(*texts)
    except RuleError:
        return None


def describe(form: Form) -> str:
    """The form, explained to a model that reads English."""
    if form == "paper":
        return (
            "Work in steps of three lines: 'State:', 'Thinking:' with one move, and 'Next state:'. "
            "A step may start from any earlier state. Stop at the goal."
        )
    return (
        "Write one move a line, then '|' and what is left. To backtrack, begin the line with "
        "'restart PROBLEM :' or 'back STATE :'. Stop at the goal."
    )
