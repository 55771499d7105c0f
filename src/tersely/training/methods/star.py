"""STaR and ReST: each round samples, and imitates the shortest correct episode of each problem."""

from collections.abc import Iterator
from functools import partial
from typing import Self

from pydantic import Field, model_validator

from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.optimizer import OptimizerConfig
from tersely.training.rl.rollouts import describe, ranked, sample_groups
from tersely.training.stage import EnvConfig, Logs, SamplingStage, Trainer, in_steps


class StarStage(SamplingStage):
    samples: int = Field(4, ge=1, le=256)
    teacher: str | None = Field(None, description="the model that writes the responses; by default its own")
    episodes: EnvConfig = EnvConfig()
    optimizer: OptimizerConfig = OptimizerConfig()

    def trainer(self, context: StageContext) -> Trainer:
        return StarTrainer(self, context)

    @property
    def played(self) -> EnvConfig:
        return self.episodes

    def work(self, solved: float) -> tuple[int, float]:
        return super().work(solved)[0], 3 * solved

    @model_validator(mode="after")
    def _own_episodes(self) -> Self:
        if self.teacher and self.episodes.env != "single":
            raise ValueError("a teacher's episodes have one turn; drop env or teacher")
        return self


class StarTrainer(Trainer[StarStage]):
    def __init__(self, stage: StarStage, context: StageContext) -> None:
        super().__init__(stage, context)
        self.teacher = (
            context.loader.sampler(context.loader.teacher(stage.teacher)) if stage.teacher else None
        )

    def train_step(self, update: int) -> Iterator[Logs]:
        context = self.context
        groups = sample_groups(context, self.stage, context.rng(update), self.teacher)
        best = [episode for group in groups for episode in ranked(group)[:1] if episode.correct]
        if self.teacher:
            texts = [(episode.problem, episode.trajectory.response) for episode in best]
            examples = list(filter(None, context.encode_texts(texts)))
        else:  # the sampled ids, which decoding and encoding again could change
            examples = [episode.tokens for episode in best]
        logs = describe(context.task, groups) | {"signal": len(examples) / len(groups)}
        yield from in_steps(examples, self.stage.lesson_steps, partial(sft_loss, context), logs)
