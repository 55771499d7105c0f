"""SCoRe: RL on an attempt and its check, which pays most for mending a wrong one."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from tersely.core.records import UNJUDGED, Episode
from tersely.core.trajectory import Trajectory
from tersely.rewards.aot import Reward
from tersely.training.context import StageContext
from tersely.training.rl.policy_gradient import LossConfig, PolicyGradient
from tersely.training.rl.rollouts import describe, sample_groups, training_decoding
from tersely.training.stage import EnvConfig, Logs, SamplingStage, Trainer


class TwoAttemptStage(SamplingStage):
    lesson_steps: Literal[1] = 1
    kl: float = Field(0.01, ge=0, description="the weight of the KL term to the starting model")
    bonus: float = Field(10, ge=0, description="times the second attempt's gain over the first")
    hold: float = Field(0, ge=0, description="above 0, first attempts get no reward and this many times kl")

    def trainer(self, context: StageContext) -> Trainer:
        return TwoAttemptTrainer(self, context)

    @property
    def played(self) -> EnvConfig:
        return EnvConfig(env="self-correct")

    def work(self, solved: float) -> tuple[int, float]:
        return 2 * self.samples, 2 * self.samples * (3 + bool(self.kl))


def shaped(first: float, second: float, bonus: float) -> float:
    """A second attempt's reward. Mending the first earns more than keeping it, and spoiling it costs."""
    return second + bonus * (second - first)


def _outcome(episode: Episode | None) -> float:
    return float(episode.correct) if episode and episode.verdict.status not in UNJUDGED else math.nan


class TwoAttemptTrainer(Trainer[TwoAttemptStage]):
    def __init__(self, stage: TwoAttemptStage, context: StageContext) -> None:
        super().__init__(stage, context)
        self.gradient = PolicyGradient(LossConfig(kl=stage.kl), context, training_decoding(context, stage))

    def train_step(self, update: int) -> Iterator[Logs]:
        """Each turn is a sequence of its own, with a reward of its own."""
        stage, groups = self.stage, sample_groups(self.context, self.stage, self.context.rng(update))
        firsts = [[episode.first for episode in group if episode.first] for group in groups]
        seconds = [[e._replace(trajectory=Trajectory(e.trajectory.turns[-1:])) for e in g] for g in groups]
        rewards = [
            [Reward.flat(shaped(_outcome(e.first), _outcome(e), stage.bonus), e.verdict) for e in group]
            for group in groups
        ]
        if stage.hold:
            batch = self.gradient.advantages(seconds, rewards, list(itertools.chain(*firsts)), stage.hold)
        else:
            rewards += [[Reward.flat(_outcome(e), e.verdict) for e in group] for group in firsts]
            batch = self.gradient.advantages(seconds + firsts, rewards)
        logs = describe(self.context.task, firsts) | describe(self.context.task, groups)
        logs["signal"] = len(batch.sequences) / (2 * stage.batch * stage.samples)
        yield logs | self.gradient.backward(batch, logs["entropy"])
