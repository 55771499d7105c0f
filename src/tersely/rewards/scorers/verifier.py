"""The task's own rules. They replay and check, and never ask the solver."""

from collections.abc import Sequence

from tersely.core.errors import InputError
from tersely.core.records import Trace
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.rewards.scorers.base import UNSURE, Score, Scorer
from tersely.tasks import Task


class Rules(Scorer):
    def require(self, task: Task, gold: bool = False) -> None:
        if not (task.checkable or gold):
            raise InputError(f"needs rules that check an answer, and {task.name} has none")

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        return [self._score(context, candidate) for candidate in candidates]

    def _score(self, context: SolverContext, candidate: Trajectory) -> Score:
        verdict = context.task.judge(context.problem, candidate)
        begun = candidate.finish_reason == "interrupted"
        score = _promise(context, verdict.trace) if begun else verdict.status == "correct"
        return Score(float(score), [float(not step.fault) for step in verdict.trace.steps], verdict.reason)


def _promise(context: SolverContext, trace: Trace) -> float:
    if not ((solver := context.task.solver) and trace.steps):
        return UNSURE
    promise = None if trace.steps[-1].fault else solver.promise(context.problem, trace.steps[-1].next_state)
    return 0.0 if promise is None else UNSURE + 0.4 * promise
