"""Decide whether a response solves its puzzle, and say why not."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tersely.core.records import Move, Problem, Trace, Verdict
from tersely.core.thinking import thinking_end
from tersely.tasks.answers import marked_answers
from tersely.tasks.answers.claims import hedged_answer
from tersely.tasks.base import visible_text

if TYPE_CHECKING:
    from tersely.tasks.puzzles.base import Puzzle


def judge_finished(task: Puzzle, problem: Problem, response: str, trace: Trace) -> Verdict:
    """A marked answer decides if there is one, then the trace, then the final text."""
    final = visible_text(response)
    if hedged := hedged_answer(final):
        return Verdict("wrong", hedged, "the response does not commit to one answer", trace)
    if readings := marked_answers(final):
        return task.judge_readings(problem, readings, trace)
    fault = _trace_fault(task, problem, trace)
    # Text after </think> is what a reader takes as the answer, whatever the trace before it found.
    last_step = trace.steps[-1].span[0] if trace.steps else 0
    concludes = thinking_end(response[last_step:]) is not None and bool(final.strip())
    if not fault and not concludes:
        path = [Move(trace.steps[index].move, trace.steps[index].next_state) for index in trace.path]
        return Verdict("correct", task.plain_answer(problem, path), "the trace reaches the goal", trace)
    plain = task.judge_readings(problem, task.unmarked_answers(final), trace)
    if plain.status == "correct" or concludes or not trace.steps:
        return plain
    return Verdict("wrong", None, fault or plain.reason, trace)


def claimed_answer(task: Puzzle, problem: Problem, response: str) -> str:
    """Of a bare trace, that is the moves to its end."""
    if marked := marked_answers(final := visible_text(response)):
        return marked[0]
    steps, moves = task.read_trace(problem, final).steps, list[str]()
    if not steps:
        return task.unmarked_answers(final)[0]
    index: int | None = len(steps) - 1
    while index is not None:
        moves.append(steps[index].move)
        index = steps[index].parent
    return ", ".join(reversed(moves))


def _trace_fault(task: Puzzle, problem: Problem, trace: Trace) -> str | None:
    if not trace.steps:
        return "the response has no steps"
    last = trace.steps[-1]
    if trace.path:
        stops = task.solved(last.next_state, problem.goal)
        return None if stops else "the trace reaches the goal but does not stop there"
    index: int | None = len(trace.steps) - 1
    blame = None
    while index is not None and trace.steps[index].fault:
        blame, index = f"step {index + 1}: {trace.steps[index].fault}", trace.steps[index].parent
    return blame or f"the trace ends at {task.write_state(last.next_state)}, not at the goal"
