"""What a response is worth: AoT-O3's step values or another length reward, plus format and user's rewards."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from tersely.core import plugins
from tersely.core.config import Config
from tersely.core.errors import InputError
from tersely.core.records import UNJUDGED, Problem, Rollout, Verdict
from tersely.core.thinking import final_text
from tersely.rewards.scorers import Assessment
from tersely.tasks import Puzzle, Task
from tersely.tasks.answers import marked_answers
from tersely.training.lengths import LENGTH_REWARDS, LengthReward, Outcome

FAILURE = -1.0
STEP_COST = 0.02


class Episode(NamedTuple):
    problem: Problem
    rollout: Rollout
    verdict: Verdict


class Values(NamedTuple):
    """One response's values, or its advantages."""

    score: float  # the mean over its steps; never the sum, which would pay a model to keep talking
    steps: list[float]  # one for each written step
    stray: float  # for text outside any step

    def moved(self, shift: float, scale: float = 1.0) -> "Values":
        return Values(
            (self.score + shift) * scale,
            [(v + shift) * scale for v in self.steps],
            (self.stray + shift) * scale,
        )


class Reward(Config):
    length_reward: LengthReward = "aot"
    alpha: float | None = Field(None, ge=0, description="the cost of a step, or for free text of a token")
    beta: float = Field(-0.5, gt=FAILURE, le=1, description="the lowest score of a correct trace")
    kappa: float = Field(0.2, ge=0, description="the extra value of a step on y*")
    centre_kappa: bool = Field(True, description="let kappa share out a score without changing it")
    target_tokens: int | None = Field(None, ge=1, description="the length that l1 asks for")
    format_reward: float = Field(0, ge=0, description="added where a response is in the right format")
    format: str | None = Field(None, description="a regular expression; by default, any marked answer")
    reward: str | None = Field(None, description="file.py:function, whose result is added")
    feedback: str | None = Field(None, min_length=1, description="a scorer, whose values are mixed in")
    feedback_share: float = Field(0.5, gt=0, le=1, description="at 1 they replace the others")
    summed: bool = Field(False, description="a control: score a response by the sum of its steps' values")

    @field_validator("format")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from None

    @field_validator("reward")
    @classmethod
    def _absolute(cls, address: str | None) -> str | None:
        return address and plugins.resolve(address)

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if (self.length_reward == "l1") != (self.target_tokens is not None):
            raise ValueError('length_reward = "l1" and target_tokens go together')
        return self

    def values(self, verdict: Verdict, tokens: int | None = None, limit: int = 1) -> Values:
        """AoT-O3's. Length is in steps, unless `tokens` is given; then a response at `limit` scores beta."""
        trace = verdict.trace
        if verdict.status != "correct":
            return flat(FAILURE, verdict)
        length, cost = (trace.length, STEP_COST) if tokens is None else (tokens, (1 - self.beta) / limit)
        base = max(1 - length * (cost if self.alpha is None else self.alpha), self.beta)
        mean_bonus = self.kappa * len(trace.path) / max(1, trace.length)
        # Left in, the bonus can rank a longer trace above a shorter one: its y* may be a larger share of it.
        score, off_path = (base, base - mean_bonus) if self.centre_kappa else (base + mean_bonus, base)
        path = set(trace.path)
        return Values(score, [off_path + self.kappa * (i in path) for i in range(len(trace.steps))], off_path)

    def blend(self, values: Values, view: Assessment) -> Values:
        """A scorer's 0 to 1 becomes -1 to 1. Its step values are used where a trace has steps."""

        def mix(own: float, theirs: float) -> float:
            return own + self.feedback_share * (2 * theirs - 1 - own)

        stepwise = len(view.steps) == len(values.steps) > 0
        steps = view.steps if stepwise else [view.score] * len(values.steps)
        score = fmean(steps) if stepwise else view.score
        return Values(mix(values.score, score), list(map(mix, values.steps, steps)), mix(values.stray, score))

    def group_values(self, task: Task, group: Sequence[Episode], limit: int) -> list[Values]:
        """For one problem's responses. One that could not be graded or rewarded is worth NaN."""
        limit = max(limit, *(len(episode.rollout.ids) for episode in group))
        if self.length_reward == "aot":
            stepwise = isinstance(task, Puzzle)
            values = [self.values(e.verdict, None if stepwise else len(e.rollout.ids), limit) for e in group]
            if self.summed:
                values = [
                    flat(v.score * e.verdict.trace.length, e.verdict)
                    for v, e in zip(values, group, strict=True)
                ]
        else:
            outcomes = [
                Outcome(e.verdict.status == "correct", len(e.rollout.ids), e.verdict.status == "truncated")
                for e in group
            ]
            scores = LENGTH_REWARDS[self.length_reward](outcomes, self.target_tokens or limit)
            values = [flat(score, episode.verdict) for score, episode in zip(scores, group, strict=True)]
        solved = any(episode.verdict.status == "correct" for episode in group)
        return [each.moved(self._extra(task, e, solved)) for each, e in zip(values, group, strict=True)]

    @cached_property
    def _own(self) -> Callable[..., float | None]:
        return plugins.load(str(self.reward))

    def _extra(self, task: Task, episode: Episode, solved: bool) -> float:
        """Where the whole group is wrong, a format reward would teach the model to mark wrong answers."""
        if episode.verdict.status in UNJUDGED:
            return math.nan
        text, extra = episode.rollout.text, 0.0
        if self.format_reward and solved and episode.verdict.status != "truncated":
            marked = marked_answers(final_text(text))
            extra = self.format_reward * bool(re.search(self.format, text) if self.format else any(marked))
        if not self.reward:
            return extra
        try:
            own = self._own(
                problem=task.write_problem(episode.problem),
                answer=task.gold(episode.problem),
                response=text,
                correct=episode.verdict.status == "correct",
                tokens=len(episode.rollout.ids),
            )
            return math.nan if own is None else extra + float(own)
        except Exception as error:
            raise InputError(f"the reward {self.reward} failed ({error!r}); mend it and resume") from error


def flat(score: float, verdict: Verdict) -> Values:
    return Values(score, [score] * len(verdict.trace.steps), score)
