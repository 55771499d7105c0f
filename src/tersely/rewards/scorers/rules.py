"""The task's own rules. They replay and check, and never ask the solver."""

from collections.abc import Sequence

from tersely.core.errors import InputError
from tersely.core.records import Reply, Trace
from tersely.models.job import Job
from tersely.rewards.scorers.base import UNSURE, Assessment, Feedback
from tersely.tasks import Puzzle, Task
from tersely.tasks.verdicts import judge


class Rules(Feedback):
    def require(self, task: Task, gold: bool = False) -> None:
        if not (task.checkable or gold):
            raise InputError(f"needs rules that check an answer, and {task.name} has none")

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        return [self._assess(job, draft) for draft in drafts]

    def _assess(self, job: Job, draft: Reply) -> Assessment:
        verdict = judge(job.task, job.problem, draft.text, draft.ending)
        score = _promise(job, verdict.trace) if draft.finish_reason == "cut" else verdict.status == "correct"
        return Assessment(
            float(score), [float(not step.fault) for step in verdict.trace.steps], verdict.reason
        )


def _promise(job: Job, trace: Trace) -> float:
    if not (isinstance(task := job.task, Puzzle) and trace.steps):
        return UNSURE
    last, goal = trace.steps[-1], job.problem.goal
    if last.fault or not (task.moves(last.next_state) or task.solved(last.next_state, goal)):
        return 0.0
    return UNSURE + 0.4 / (1 + task.heuristic(last.next_state, goal))
