"""Imitate checks of the model's own attempts: pass the right ones, and replace the wrong ones."""

import random
from collections.abc import Iterator
from functools import partial
from statistics import fmean

from tersely.core.records import Demonstration
from tersely.core.trajectory import Chat
from tersely.inference.sampler import Request
from tersely.tasks.envs import FAILED, PASSED, SelfCorrection
from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.optimizer import OptimizerConfig
from tersely.training.rl.rollouts import Group, describe, ranked, sample_groups
from tersely.training.stage import EnvConfig, Logs, SamplingStage, Trainer, in_steps


class CorrectionStage(SamplingStage):
    optimizer: OptimizerConfig = OptimizerConfig()

    def trainer(self, context: StageContext) -> Trainer:
        return CorrectionTrainer(self, context)

    @property
    def played(self) -> EnvConfig:
        return EnvConfig(env="self-correct")


class CorrectionTrainer(Trainer[CorrectionStage]):
    def train_step(self, update: int) -> Iterator[Logs]:
        context, rng = self.context, self.context.rng(update)
        groups = sample_groups(context, self.stage, rng, config=EnvConfig())  # first attempts alone
        taught = [self._replies(ranked(group), rng) for group in groups]
        lessons = context.encode([(chat, Demonstration(text)) for own in taught for chat, text in own])
        logs = describe(context.task, groups) | {"signal": fmean(map(bool, taught))}
        teach = partial(sft_loss, context)
        yield from in_steps(list(filter(None, lessons)), self.stage.lesson_steps, teach, logs)

    def _replies(self, group: Group, rng: random.Random) -> list[tuple[Chat, str]]:
        """A solution as a first attempt, and the right reply to each of the model's own.

        The solution is the solver's, or for free text the shortest of the model's that is correct.
        """
        context, model = self.context, self.context.model
        if not (group and (context.task.solver or group[0].correct)):
            return []
        problem, chat, solver = group[0].problem, context.chat(group[0].problem), context.task.solver
        own = group[0].trajectory.response
        solution = solver.solution(problem, model.metadata.form, rng) if solver else own
        failed = f"{FAILED}\n{solution.removeprefix(model.renderer.opening(group[0].tokens.prompt_ids))}"
        review = SelfCorrection(context.task, problem, chat, reads_english=not model.metadata.scratch).review
        asked = Request(chat, seed=0)
        checks = {asked.followed(e.trajectory, review).chat: PASSED if e.correct else failed for e in group}
        return [(chat, solution), *checks.items()]
