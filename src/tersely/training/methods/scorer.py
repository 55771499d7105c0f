"""Train a reward model on a writer's rollouts: on their outcomes, or on each step's Monte Carlo value."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tersely.core.records import UNJUDGED
from tersely.core.trajectory import Tokens
from tersely.models.local import LocalModel
from tersely.models.logprobs import Output
from tersely.models.metadata import ModelMetadata
from tersely.models.reward_models import Marked, mark
from tersely.models.sources import HEAD_FILE
from tersely.models.value_head import ValueHead
from tersely.rewards.scorers import MonteCarlo, Score
from tersely.strategies import BestOfN, SelfConsistency
from tersely.training.context import StageContext
from tersely.training.gradients import backward
from tersely.training.optimizer import OptimizerConfig
from tersely.training.rl.rollouts import Group, describe, sample_groups, score_groups
from tersely.training.stage import Logs, SamplingStage, Trainer, in_steps


class ScorerStage(SamplingStage):
    checks: Literal[0] = 0
    teacher: str | None = Field(None, description="the model that writes the responses; by default its own")
    rollouts: int = Field(0, ge=0, le=256, description="from each step, to label it; 0 labels outcomes only")
    best_of: int = Field(8, ge=2, le=1_000, description="responses a problem in its test")
    optimizer: OptimizerConfig = OptimizerConfig(learning_rate=5e-5)

    trains_policy = False

    def trainer(self, context: StageContext) -> Trainer:
        return ScorerTrainer(self, context)

    def tests(self, name: str, loader: Any) -> tuple[LocalModel, dict[str, Any]]:
        writer, folder = loader.writer(self, self.teacher), str(loader.run.model_path(name))
        limit = self.max_tokens or ModelMetadata.of(folder).max_tokens
        writer.metadata = writer.metadata.changed(temperature=self.temperature, max_tokens=limit)
        vote, best = SelfConsistency(samples=self.best_of), BestOfN(samples=self.best_of, scorer=folder)
        return writer, {f"{name}.majority": vote, name: best}


class Lesson(NamedTuple):
    tokens: Tokens
    targets: np.ndarray  # for each state
    weights: np.ndarray


def lesson(marked: Marked, correct: bool, steps: Sequence[float]) -> Lesson:
    """Half of the weight is on the end. The rest is on the steps, which without values get the outcome."""
    targets, weights = np.full(len(marked.tokens.ids), float(correct)), np.zeros(len(marked.tokens.ids))
    if len(steps) == len(marked.marks):
        targets[marked.marks] = steps
    weights[marked.marks] = 0.5 / max(1, len(marked.marks))
    weights[-1] += 0.5
    return Lesson(marked.tokens, targets, weights)


class ScorerTrainer(Trainer[ScorerStage]):
    critic: ValueHead

    def __init__(self, stage: ScorerStage, context: StageContext) -> None:
        super().__init__(stage, context)
        self.writer = context.loader.sampler(context.loader.writer(stage, stage.teacher))
        self.critic = ValueHead(context.model)

    def train_step(self, update: int) -> Iterator[Logs]:
        context, stage = self.context, self.stage
        groups = sample_groups(context, stage, context.rng(update), self.writer)
        scores = [[Score(0)] * stage.samples] * len(groups)
        if stage.rollouts:
            scores = score_groups(MonteCarlo(stage.rollouts), context, stage, groups, self.writer)
        lessons = list(filter(None, map(self._lessons, groups, scores)))
        mixed = sum(len({episode.correct for episode in group}) == 2 for group in groups)
        logs = describe(context.task, groups) | {"signal": mixed / len(groups)}
        yield from in_steps(lessons, stage.lesson_steps, self._teach, logs)

    def _lessons(self, group: Group, scores: Sequence[Score]) -> list[Lesson]:
        marked = mark(self.context.model, self.context.task, group[0].problem, [e.trajectory for e in group])
        return [
            lesson(own, episode.correct, score.steps)
            for episode, score, own in zip(group, scores, marked, strict=True)
            if own and episode.verdict.status not in UNJUDGED
        ]

    def _teach(self, groups: Sequence[list[Lesson]]) -> Logs:
        """A problem's responses stay in one step, where they share their prompt and show their contrast."""
        lessons = [each for group in groups for each in group]

        def loss(indices: list[int], output: Output) -> tuple[Tensor, Logs]:
            odds = self.critic(output.hidden)
            targets = odds.new_tensor(np.concatenate([lessons[index].targets for index in indices]))
            weights = odds.new_tensor(np.concatenate([lessons[index].weights for index in indices]))
            total = binary_cross_entropy_with_logits(odds, targets, weights, reduction="sum") / len(lessons)
            return total, {"loss": total.item(), "supervised_tokens": len(odds)}

        return backward(self.context, [each.tokens for each in lessons], loss, None, self.critic)

    def save(self, folder: Path) -> None:
        save_file(self.critic.state_dict(), folder / HEAD_FILE)
