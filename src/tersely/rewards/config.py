"""An RL stage's reward: a length reward, plus the format's, the user's own and a scorer's."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from tersely.core import plugins
from tersely.core.config import Config, one_of
from tersely.core.errors import InputError
from tersely.core.records import UNJUDGED, Episode, Verdict
from tersely.rewards.aot import FAILURE, STEP_COST, Reward, aot_reward
from tersely.rewards.length import LENGTH_REWARDS, Outcome
from tersely.rewards.scorers import Score
from tersely.tasks import Task
from tersely.tasks.answers import marked_answers


class RewardConfig(Config):
    length_reward: Annotated[str, one_of("length reward", ["aot"], LENGTH_REWARDS)] = "aot"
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

    def aot(self, task: Task, verdict: Verdict, tokens: int, limit: int) -> Reward:
        """Length is in steps where there is a trace. Otherwise a response of `limit` tokens scores beta."""
        stepwise = task.unit == "steps" and verdict.trace.length
        length, cost = (verdict.trace.length, STEP_COST) if stepwise else (tokens, (1 - self.beta) / limit)
        cost = cost if self.alpha is None else self.alpha
        reward = aot_reward(verdict, length * cost, self.beta, self.kappa, self.centre_kappa)
        return Reward.flat(reward.score * verdict.trace.length, verdict) if self.summed else reward

    def compute(self, task: Task, group: Sequence[Episode], limit: int) -> list[Reward]:
        """For one problem's episodes. One that could not be graded or rewarded is worth NaN."""
        limit = max(limit, *(episode.length for episode in group))
        if self.length_reward == "aot":
            rewards = [self.aot(task, episode.verdict, episode.length, limit) for episode in group]
        else:
            outcomes = [Outcome(e.correct, e.length, e.verdict.status == "truncated") for e in group]
            scores = LENGTH_REWARDS[self.length_reward](outcomes, self.target_tokens or limit)
            rewards = [Reward.flat(score, e.verdict) for score, e in zip(scores, group, strict=True)]
        # Where the whole group is wrong, a format reward would teach the model to mark wrong answers.
        format_reward = self.format_reward * any(episode.correct for episode in group)
        extras = [
            self._own(task, e) + (format_reward and format_reward * self._is_formatted(e)) for e in group
        ]
        return list(map(Reward.moved, rewards, extras))

    def blend(self, reward: Reward, scored: Score) -> Reward:
        """A scorer's 0 to 1 becomes -1 to 1. Its step values are used where a trace has steps."""

        def mix(own: float, theirs: float) -> float:
            return own + self.feedback_share * (2 * theirs - 1 - own)

        stepwise = len(scored.steps) == len(reward.steps) > 0
        steps = scored.steps if stepwise else [scored.value] * len(reward.steps)
        score = fmean(steps) if stepwise else scored.value
        return Reward(mix(reward.score, score), list(map(mix, reward.steps, steps)), mix(reward.stray, score))

    def _is_formatted(self, episode: Episode) -> bool:
        reply, pattern = episode.trajectory, self.format
        marked = re.search(pattern, reply.response) if pattern else any(marked_answers(reply.turns[-1].text))
        return bool(marked) and episode.verdict.status != "truncated"

    def own_function(self) -> Callable[..., float | None] | None:
        if self.reward and not callable(self._function):
            raise InputError(f"the reward {self.reward} is not a function")
        return self._function

    @cached_property
    def _function(self) -> Callable[..., float | None] | None:
        return plugins.load(self.reward) if self.reward else None

    def _own(self, task: Task, episode: Episode) -> float:
        if episode.verdict.status in UNJUDGED or not (function := self.own_function()):
            return math.nan if episode.verdict.status in UNJUDGED else 0.0
        try:
            own = function(
                problem=task.write_problem(episode.problem),
                answer=task.gold(episode.problem),
                response=episode.trajectory.response,
                correct=episode.correct,
                tokens=episode.length,
            )
            return math.nan if own is None else float(own)
        except Exception as error:
            raise InputError(f"the reward {self.reward} failed ({error!r}); mend it and resume") from error
