"""Replay a response against the rules. Nothing that it claims is taken on trust."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tersely.core.errors import RuleError, quote
from tersely.core.records import THOUGHT, Form, Problem, Step, Trace
from tersely.tasks.puzzles.forms import Action, Claim, parse, write

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle

# A stand-in for tokens that is the same for every model, so a response has one step count.
PIECE = re.compile(r"\w{1,6}|[^\w \r]| {2,8}")


@lru_cache(maxsize=64)  # a verdict, a vote and an audit each ask for the same response in turn
def replay(task: Puzzle, problem: Problem, text: str) -> Trace:
    form, claims = parse(task, problem, text)
    reached = {problem.start}
    writer: dict[Any, int | None] = {problem.start: None}  # the step that first led to each state
    steps: list[Step] = []
    here = problem.start
    for index, claim in enumerate(claims):
        backtrack = claim.state != here
        parent = writer.get(claim.state) if backtrack or not index else index - 1
        fault = _fault(task, claim, reached)
        steps.append(Step(claim.state, claim.move, claim.next_state, parent, backtrack, fault, claim.span))
        here = claim.next_state
        if here is not None and here not in (writer if fault else reached):
            writer[here] = index
        if not fault:
            reached.add(here)
    path = _shortest_chain(task, problem, steps)
    return Trace(steps, path, _stray_steps(task, problem, text, form, claims))


def _fault(task: Puzzle, claim: Claim, reached: set) -> str | None:
    if claim.state not in reached:
        return "it starts from a state that no valid step has reached"
    if not re.fullmatch(task.move_pattern, claim.move, re.IGNORECASE):
        return f"{quote(claim.move)} is not a move"
    try:
        after = task.apply(claim.state, claim.move)
    except RuleError as error:
        return str(error)
    return None if after == claim.next_state else f"the next state should be {task.write_state(after)}"


def _shortest_chain(task: Puzzle, problem: Problem, steps: list[Step]) -> list[int]:
    """The fewest valid steps that, in written order, lead from the start to the goal."""
    best: dict[Any, tuple] = {problem.start: (0, None, None)}  # length, last step, the chain before it
    for index, step in enumerate(steps):
        if not step.fault:
            before = best[step.state]
            if step.next_state not in best or before[0] + 1 < best[step.next_state][0]:
                best[step.next_state] = (before[0] + 1, index, before)
    ends = [chain for state, chain in best.items() if task.solved(state, problem.goal)]
    path, link = [], min(ends, key=lambda chain: chain[0], default=None)
    while link and link[0]:
        path.append(link[1])
        link = link[2]
    return path[::-1]


def _stray_steps(task: Puzzle, problem: Problem, text: str, form: Form, claims: list[Claim]) -> int:
    edges = [0, *(edge for claim in claims for edge in claim.span), len(text)]
    stray = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    if not stray:
        return 0
    typical = "a step"
    for move in task.moves(problem.start)[:1]:
        one_step = Problem(problem.start, move.next_state)
        typical = write(task, one_step, [Action(problem.start, move)], form).text
    words = PIECE.findall(stray.replace(THOUGHT, ""))
    return stray.count(THOUGHT) + math.ceil(len(words) / len(PIECE.findall(typical)))
