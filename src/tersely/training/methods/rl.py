"""RL on verified rewards: sample, grade, take advantages, update. A solver's lessons may join the update."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, Self

from pydantic import model_validator

from tersely.rewards.aot import Reward
from tersely.rewards.config import RewardConfig
from tersely.rewards.scorers import load_scorer
from tersely.tasks import Task
from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.rl.algorithms import has_signal
from tersely.training.rl.lessons import LessonConfig
from tersely.training.rl.policy_gradient import LossConfig, PolicyGradient
from tersely.training.rl.rollouts import Group, describe, sample_groups, score_groups, training_decoding
from tersely.training.stage import EnvConfig, Logs, SamplingStage, Trainer

RESAMPLING_ROUNDS = 4  # at most, in one update


class RlStage(SamplingStage):
    episodes: EnvConfig = EnvConfig()
    rewards: RewardConfig = RewardConfig()
    loss: LossConfig = LossConfig()
    lessons: LessonConfig = LessonConfig()

    def trainer(self, context: StageContext) -> Trainer:
        return RlTrainer(self, context)

    @property
    def played(self) -> EnvConfig:
        return self.episodes

    @property
    def metadata(self) -> dict[str, Any]:
        target = self.rewards.target_tokens
        return super().metadata | ({"suffix": f"Think for {target} tokens."} if target else {})

    @property
    def without_solver(self) -> str | None:
        return "set coached and drills to 0" if self.lessons.coached or self.lessons.drills else None

    def settled(self, name: str, task: Task, trust_remote_code: bool) -> Self:
        self.rewards.own_function()
        if self.rewards.feedback:
            load_scorer(self.rewards.feedback, trust_remote_code).require(task, gold=True)
        return super().settled(name, task, trust_remote_code)

    def work(self, solved: float) -> tuple[int, float]:
        return (sampled := super().work(solved)[0]), sampled * (3 + bool(self.loss.kl))

    @model_validator(mode="after")
    def _teaches(self) -> Self:
        if self.lessons.coached > self.samples:
            raise ValueError("coached must be at most samples")
        if not (self.loss.policy or self.lessons.coached or self.lessons.drills):
            raise ValueError("one of policy, coached and drills must be above 0")
        if self.episodes.env != "single" and (self.lessons.coached or self.rewards.feedback):
            raise ValueError("coached and feedback are for episodes of one turn; drop them, or env")
        return self


class RlTrainer(Trainer[RlStage]):
    def __init__(self, stage: RlStage, context: StageContext) -> None:
        super().__init__(stage, context)
        self.gradient = PolicyGradient(stage.loss, context, training_decoding(context, stage))
        self.critic, spec = self.gradient.critic, stage.rewards.feedback
        trusted = bool(context.loader and context.loader.trust_remote_code)
        self.scorer = load_scorer(spec, trusted) if spec else None

    def train_step(self, update: int) -> Iterator[Logs]:
        stage, context, rng = self.stage, self.context, self.context.rng(update)
        groups, rewards, logs = self.rollouts(rng)
        batch = self.gradient.advantages(groups, rewards)
        lessons = stage.lessons.make(context, groups, rng)
        logs["signal"], entropy = len(batch.sequences) / (stage.batch * stage.samples), logs["entropy"]
        epochs = stage.loss.epochs or self.gradient.algorithm.epochs
        # Sampling costs far more than a step, so one round of it may feed several.
        for step in range(max(epochs, stage.lesson_steps)):
            if step < epochs and stage.loss.policy:
                logs |= self.gradient.backward(batch, entropy)
            if step < stage.lesson_steps and (share := lessons[step :: stage.lesson_steps]):
                logs |= sft_loss(context, share)
            yield logs
            logs = {}

    def rollouts(self, rng: random.Random) -> tuple[list[Group], list[list[Reward]], Logs]:
        """The groups to learn from with their rewards, and the metrics of all that were sampled."""
        groups, rewards = list[Group](), list[list[Reward]]()
        for _ in range(RESAMPLING_ROUNDS):
            groups += (new := sample_groups(self.context, self.stage, rng))
            rewards += self.rewards(new)
            resamples = self.gradient.algorithm.resamples
            used = [i for i, own in enumerate(rewards) if has_signal(own) or not resamples]
            if len(used := used[: self.stage.batch]) == self.stage.batch:
                break
        scores = [each.score for own in rewards for each in own if math.isfinite(each.score)]
        logs = describe(self.context.task, groups) | ({"score": fmean(scores)} if scores else {})
        self.context.shown = list(zip(groups[0], (own.score for own in rewards[0]), strict=True))
        return [groups[i] for i in used], [rewards[i] for i in used], logs

    def rewards(self, groups: Sequence[Group]) -> list[list[Reward]]:
        context, config = self.context, self.stage.rewards
        limit = self.gradient.limit * self.stage.episodes.max_turns
        compute = partial(config.compute, context.task, limit=limit)
        rewards = context.distributed.map(lambda own: list(map(compute, own)), groups)
        if not self.scorer:
            return rewards
        scores = score_groups(self.scorer, context, self.stage, groups, context.sampler)
        return [list(map(config.blend, *each)) for each in zip(rewards, scores, strict=True)]
