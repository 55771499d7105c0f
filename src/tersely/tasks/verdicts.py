"""Decide whether a response solves its problem, and say why not."""

import re
from functools import lru_cache

from tersely.core.errors import GraderError, RuleError, SolverLimit
from tersely.core.records import THOUGHT, Problem, Trace, Verdict
from tersely.core.results import Sample
from tersely.core.thinking import final_text, still_thinking, thinking_end
from tersely.core.trajectory import read_finish_reason
from tersely.tasks import Move, Puzzle, Question, Task
from tersely.tasks.answers import marked_answers
from tersely.tasks.answers.claims import hedged_answer
from tersely.tasks.puzzles.replay import replay

END_TOKENS = re.compile(r"(?:\s*+(?:<[|｜][\w▁]++[|｜]>|</s>|<(?:eos|pad|end_of_turn)>))++\s*+\Z")


def judge(task: Task, problem: Problem, response: str, finish_reason: str = "stop") -> Verdict:
    """A marked answer decides if there is one, then a puzzle's trace, then the final text."""
    trace = read_trace(task, problem, response)
    ending = read_finish_reason(finish_reason)
    if ending == "error":
        return Verdict("error", None, f"the call failed: its finish reason is {finish_reason}", trace)
    if ending == "length" or still_thinking(response):
        return Verdict("truncated", None, "the response was cut off", trace)
    final = _final(response)
    if isinstance(task, Question):
        return _judge_answer(task, problem, task.answer_in(final, task.gold(problem)), trace)
    assert isinstance(task, Puzzle)
    if hedged := hedged_answer(final):
        return Verdict("wrong", hedged, "the response does not commit to one answer", trace)
    if readings := marked_answers(final):
        return _check(task, problem, readings, trace)
    fault = _trace_fault(task, problem, trace)
    # Text after </think> is what a reader takes as the answer, whatever the trace before it found.
    last_step = trace.steps[-1].span[0] if trace.steps else 0
    concludes = thinking_end(response[last_step:]) is not None and bool(final.strip())
    if not fault and not concludes:
        path = [Move(trace.steps[index].move, trace.steps[index].next_state) for index in trace.path]
        return Verdict("correct", task.plain_answer(problem, path), "the trace reaches the goal", trace)
    plain = _check(task, problem, task.unmarked_answers(final), trace)
    if plain.status == "correct" or concludes or not trace.steps:
        return plain
    return Verdict("wrong", None, fault or plain.reason, trace)


@lru_cache(maxsize=2**8)  # cons@k polls each response once for every k
def claimed_answer(task: Task, problem: Problem, response: str) -> str:
    """What a finished response says, right or wrong. Of a bare trace, that is the moves to its end."""
    final = "" if still_thinking(response) else _final(response)
    if isinstance(task, Question):
        return task.answer_in(final)
    assert isinstance(task, Puzzle)
    if marked := marked_answers(final):
        return marked[0]
    steps, moves = replay(task, problem, final).steps, list[str]()
    if not steps:
        return task.unmarked_answers(final)[0]
    index: int | None = len(steps) - 1
    while index is not None:
        moves.append(steps[index].move)
        index = steps[index].parent
    return ", ".join(reversed(moves))


def _final(response: str) -> str:
    """The text after the thinking, without the end tokens that some logs keep."""
    text = final_text(response).replace("\r\n", "\n").replace(THOUGHT, "")
    return text.removesuffix(end[0]) if (end := END_TOKENS.search(text[-200:])) else text


def step_ends(task: Task, problem: Problem, response: str) -> list[int]:
    """Where each step ends: those of a trace, or else the lines of free text."""
    steps = read_trace(task, problem, response).steps
    return [step.span[1] for step in steps] or [line.end() for line in re.finditer(r"\S.*\n?", response)]


def read_trace(task: Task, problem: Problem, response: str) -> Trace:
    """Free text has no steps to replay. Each line counts as one, as does each continuous thought."""
    if isinstance(task, Puzzle):
        return replay(task, problem, response)
    lines = response.replace(THOUGHT, "").split("\n")
    return Trace([], [], response.count(THOUGHT) + sum(bool(line.strip()) for line in lines))


def _judge_answer(task: Question, problem: Problem, answer: str, trace: Trace) -> Verdict:
    if not task.gradable(problem):
        return Verdict("ungraded", answer or None, "there is no gold answer", trace)
    try:
        return _check(task, problem, [answer], trace)
    except GraderError as error:
        return Verdict("error", answer, str(error), trace)


def _check(task: Task, problem: Problem, readings: list[str], trace: Trace) -> Verdict:
    failures = []
    for answer in filter(None, dict.fromkeys(readings)):
        try:
            task.check(problem, answer)
        except RuleError as error:
            failures.append(Verdict("wrong", answer, str(error), trace))
        else:
            return Verdict("correct", answer, "the answer is right", trace)
    return failures[0] if failures else Verdict("no_answer", None, "the response gives no answer", trace)


def _trace_fault(task: Puzzle, problem: Problem, trace: Trace) -> str | None:
    if not trace.steps:
        return "the response has no steps"
    last = trace.steps[-1]
    if trace.path:
        return (
            None
            if task.solved(last.next_state, problem.goal)
            else "the trace reaches the goal but does not stop there"
        )
    index: int | None = len(trace.steps) - 1
    blame = None
    while index is not None and trace.steps[index].fault:
        blame, index = f"step {index + 1}: {trace.steps[index].fault}", trace.steps[index].parent
    return blame or f"the trace ends at {task.write_state(last.next_state)}, not at the goal"


def gap_to_optimal(task: Task, problem: Problem, verdict: Verdict) -> int | None:
    """How many steps longer y* is than a shortest solution, for a correct trace within the solver's reach."""
    if verdict.status != "correct" or not verdict.trace.path or not isinstance(task, Puzzle):
        return None
    try:
        optimal = task.distance(problem.start, problem.goal)
    except SolverLimit:
        return None
    return None if optimal is None else len(verdict.trace.path) - optimal


def grade_response(
    task: Task,
    problem: Problem,
    response: str,
    finish_reason: str = "stop",
    *,
    id: str | None = None,
    sample: int = 0,
    answer: str | None = None,
    tokens: int | None = None,
) -> Sample:
    verdict = judge(task, problem, response, finish_reason)
    return Sample(
        id=id or task.problem_id(problem),
        sample=sample,
        task=task.spec,
        problem=task.write_problem(problem),
        history=[turn.message() for turn in problem.history],
        answer=answer or task.gold(problem),
        response=response,
        finish_reason=finish_reason,
        status=verdict.status,
        extracted=verdict.extracted,
        reason=verdict.reason,
        steps=verdict.trace.length,
        tokens=tokens,
        backtracks=verdict.trace.backtracks,
        invalid_steps=verdict.trace.invalid_steps,
        gap=gap_to_optimal(task, problem, verdict),
    )
