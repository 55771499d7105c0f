"""A graded trajectory, as a run folder stores it."""

from contextlib import suppress

from tersely.core.errors import SolverLimit
from tersely.core.records import Problem, Verdict
from tersely.core.results import Sample
from tersely.core.trajectory import Trajectory
from tersely.tasks import Task


def gap_to_optimal(task: Task, problem: Problem, verdict: Verdict) -> int | None:
    """How many steps longer y* is than a shortest solution, for a correct trace within the solver's reach."""
    if verdict.status == "correct" and verdict.trace.path and task.solver:
        with suppress(SolverLimit):
            optimal = task.solver.distance(problem)
            return None if optimal is None else len(verdict.trace.path) - optimal
    return None


def grade_trajectory(
    task: Task, problem: Problem, trajectory: Trajectory, id: str | None = None, answer: str | None = None
) -> Sample:
    verdict = task.judge(problem, trajectory)
    return Sample(
        id=id or task.problem_id(problem),
        sample=0,
        task=task.spec,
        problem=task.write_problem(problem),
        history=[turn.message() for turn in problem.history],
        answer=answer or task.gold(problem),
        response=trajectory.response,
        finish_reason=trajectory.ending,
        status=verdict.status,
        extracted=verdict.extracted,
        reason=verdict.reason,
        steps=verdict.trace.length,
        tokens=trajectory.usage.completion_tokens,
        backtracks=verdict.trace.backtracks,
        invalid_steps=verdict.trace.invalid_steps,
        gap=gap_to_optimal(task, problem, verdict),
    )
