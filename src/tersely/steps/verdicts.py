"""Decide whether a response solves its problem, and say why not."""

from tersely.errors import RuleError, SolverLimit
from tersely.records import Problem, Sample, Trace, Verdict
from tersely.steps.answers import final_text, marked_answers, unmarked_answers
from tersely.steps.replay import replay
from tersely.tasks import Move, Task

CUT_OFF = {"length", "max_tokens", "max_output_tokens", "truncated"}


def judge(task: Task, problem: Problem, response: str, finish_reason: str = "stop") -> Verdict:
    """A marked answer decides if there is one, then the trace, then the final text."""
    trace = replay(task, problem, response)
    if finish_reason.lower() == "error":
        return Verdict("error", None, "the response was never produced", trace)
    if finish_reason.lower() in CUT_OFF or response.rfind("<think>") > response.rfind("</think>"):
        return Verdict("truncated", None, "the response was cut off", trace)
    final = final_text(response.replace("\r\n", "\n"))
    if readings := marked_answers(final):
        return _check(task, problem, readings, trace)
    fault = _trace_fault(task, problem, trace)
    # Text after </think> is what a reader takes as the answer, whatever the trace before it found.
    last_step = trace.steps[-1].span[0] if trace.steps else -1
    concludes = last_step < response.rfind("</think>") and bool(final.strip())
    if not fault and not concludes:
        path = [Move(trace.steps[index].move, trace.steps[index].next_state) for index in trace.path]
        return Verdict("correct", task.plain_answer(problem, path), "the trace reaches the goal", trace)
    plain = _check(task, problem, unmarked_answers(final), trace)
    if plain.status == "correct" or concludes or not trace.steps:
        return plain
    return Verdict("wrong", None, fault or plain.reason, trace)


def _check(task: Task, problem: Problem, readings: list[str], trace: Trace) -> Verdict:
    failures = []
    for answer in filter(None, dict.fromkeys(readings)):
        try:
            task.check(problem, answer)
        except RuleError as error:
            failures.append(Verdict("wrong", answer, str(error), trace))
        else:
            return Verdict("correct", answer, "the answer reaches the goal", trace)
    return failures[0] if failures else Verdict("no_answer", None, "the response gives no answer", trace)


def _trace_fault(task: Task, problem: Problem, trace: Trace) -> str | None:
    if not trace.steps:
        return "the response has no steps"
    last = trace.steps[-1]
    if trace.path:
        return (
            None if last.next_state == problem.goal else "the trace reaches the goal but does not stop there"
        )
    index: int | None = len(trace.steps) - 1
    blame = None
    while index is not None and trace.steps[index].fault:
        blame, index = f"step {index + 1}: {trace.steps[index].fault}", trace.steps[index].parent
    return blame or f"the trace ends at {task.write_state(last.next_state)}, not at the goal"


def gap_to_optimal(task: Task, problem: Problem, verdict: Verdict) -> int | None:
    """How many steps longer y* is than a shortest solution, for a correct trace within the solver's reach."""
    if verdict.status != "correct" or not verdict.trace.path:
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
        answer=answer,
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
