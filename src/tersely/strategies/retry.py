"""One response; or fresh responses until the task's verifier accepts one."""

from collections.abc import Callable, Sequence

from pydantic import Field

from tersely.errors import InputError
from tersely.models.base import Model
from tersely.records import Decoding, Rollout
from tersely.steps.verdicts import judge
from tersely.strategies.base import Job, Strategy


class Single(Strategy):
    def attempts_at(
        self, model: Model, jobs: Sequence[Job], decoding: Decoding, advance: Callable[[int], None]
    ) -> list[list[Rollout]]:
        return [
            [rollout] for rollout in model.generate([job.request(model) for job in jobs], decoding, advance)
        ]


class Retry(Strategy):
    """The first attempt uses the usual decoding. The rest need a temperature, or they would repeat it."""

    attempts: int = Field(10, ge=1, le=1_000)
    temperature: float = Field(1.0, gt=0, le=100)

    def attempts_at(
        self, model: Model, jobs: Sequence[Job], decoding: Decoding, advance: Callable[[int], None]
    ) -> list[list[Rollout]]:
        for task in {job.task for job in jobs if not job.task.checkable}:
            raise InputError(f"retry needs rules that check an answer, and {task.name} has none; use single")
        spent: list[list[Rollout]] = [[] for _ in jobs]
        unsolved = list(range(len(jobs)))
        for attempt in range(self.attempts):
            rollouts = model.generate([jobs[index].request(model, attempt) for index in unsolved], decoding)
            tried, unsolved = unsolved, []
            for index, rollout in zip(tried, rollouts, strict=True):
                spent[index].append(rollout)
                if (
                    judge(jobs[index].task, jobs[index].problem, rollout.text, rollout.finish_reason).status
                    != "correct"
                ):
                    unsolved.append(index)
            advance(len(tried) - len(unsolved))
            if not unsolved:
                break
            decoding = Decoding(temperature=self.temperature, max_tokens=decoding.max_tokens)
        return spent
