"""What a strategy provides, and the sampling and grading that all of them share."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tersely.config import Config
from tersely.data.rows import Row
from tersely.models.base import Model, Request
from tersely.progress import progress
from tersely.records import Decoding, Problem, Rollout, Sample
from tersely.steps.verdicts import grade_response, read_trace
from tersely.tasks import Task


class Job(NamedTuple):
    """One answer to produce. It holds no gold answer, so a strategy cannot see one."""

    task: Task
    problem: Problem
    seed: int

    def request(self, model: Model, attempt: int = 0) -> Request:
        return model.card.request(self.task, self.problem, derive_seed(self.seed, attempt))


def derive_seed(*parts: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


class Strategy(Config):
    @abstractmethod
    def attempts_at(
        self, model: Model, jobs: Sequence[Job], decoding: Decoding, advance: Callable[[int], None]
    ) -> list[list[Rollout]]:
        """Every rollout spent on each job. The last of them is the answer."""

    def run(
        self,
        model: Model,
        rows: Sequence[Row],
        decoding: Decoding,
        seed: int,
        samples: int = 1,
        label: str = "",
    ) -> list[Sample]:
        """Answer and grade each row `samples` times. Steps and tokens include the discarded attempts."""
        wanted = [(row, index) for row in rows for index in range(samples)]
        jobs = [Job(row.task, row.task.blind(row.problem), derive_seed(seed, index)) for row, index in wanted]
        with progress(label or "sampling", len(jobs)) as advance:
            spent = self.attempts_at(model, jobs, decoding, advance)
        graded = []
        for (row, index), (*discarded, last) in zip(wanted, spent, strict=True):
            sample = grade_response(
                row.task,
                row.problem,
                last.text,
                last.finish_reason,
                id=row.id,
                sample=index,
                answer=row.answer,
                tokens=sum(len(rollout.ids) for rollout in (*discarded, last)),
            )
            for rollout in discarded:
                trace = read_trace(row.task, row.problem, rollout.text)
                sample.steps += trace.length
                sample.invalid_steps += trace.invalid_steps
                sample.backtracks += trace.backtracks + 1
            graded.append(sample)
        return graded
