"""Train a reward model on a writer's rollouts: on their outcomes, or on each step's Monte Carlo value."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tersely.core.records import UNJUDGED
from tersely.models.local import LocalModel
from tersely.models.rewards import Marked, mark
from tersely.models.scoring import Reading
from tersely.models.sources import HEAD_FILE
from tersely.models.value_head import ValueHead
from tersely.rewards.scorers import MonteCarlo
from tersely.training.course import Course
from tersely.training.episodes import Group, as_draft, assess_groups, describe, sample_groups
from tersely.training.gradients import backward
from tersely.training.loop import Learner, in_steps
from tersely.training.recipe import ScorerStage


class Lesson(NamedTuple):
    prompt_ids: list[int]
    ids: list[int]
    targets: np.ndarray  # for each state
    weights: np.ndarray


def lesson(marked: Marked, correct: bool, steps: Sequence[float]) -> Lesson:
    """Half of the weight is on the end. The rest is on the steps, which without values get the outcome."""
    targets, weights = np.full(len(marked.ids), float(correct)), np.zeros(len(marked.ids))
    if len(steps) == len(marked.marks):
        targets[marked.marks] = steps
    weights[marked.marks] = 0.5 / max(1, len(marked.marks))
    weights[-1] += 0.5
    return Lesson(marked.prompt_ids, marked.ids, targets, weights)


class ScorerLearner(Learner):
    critic: ValueHead

    def __init__(self, stage: ScorerStage, course: Course, writer: LocalModel) -> None:
        self.stage, self.course, self.writer, self.updates = stage, course, writer, stage.updates
        self.critic = ValueHead(course.model)

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        course = self.course
        groups = sample_groups(course, self.stage, course.rng(update), self.writer)
        lessons = list(filter(None, map(self._lessons, groups, course.model.world.map(self._label, groups))))
        mixed = sum(len({episode.verdict.status == "correct" for episode in group}) == 2 for group in groups)
        metrics = describe(course, groups) | {"signal": mixed / len(groups)}
        yield from in_steps(lessons, self.stage.lesson_steps, self._teach, metrics)

    def _label(self, groups: Sequence[Group]) -> list[list[Sequence[float]]]:
        """The values of each response's steps; none without rollouts."""
        if not (rollouts := self.stage.rollouts):
            return [[()] * len(group) for group in groups]
        views = assess_groups(MonteCarlo(rollouts), self.course, self.stage, groups, self.writer)
        return [[view.steps for view in own] for own in views]

    def _lessons(self, group: Group, labels: Sequence[Sequence[float]]) -> list[Lesson]:
        marked = mark(self.course.model, self.course.task, group[0].problem, list(map(as_draft, group)))
        return [
            lesson(own, episode.verdict.status == "correct", steps)
            for episode, steps, own in zip(group, labels, marked, strict=True)
            if own and episode.verdict.status not in UNJUDGED
        ]

    def _teach(self, groups: Sequence[list[Lesson]]) -> dict[str, float]:
        """A problem's responses stay in one step, where they share their prompt and show their contrast."""
        lessons = [each for group in groups for each in group]

        def loss(indices: list[int], reading: Reading) -> tuple[Tensor, dict[str, float]]:
            odds = self.critic(reading.hidden)
            targets = odds.new_tensor(np.concatenate([lessons[index].targets for index in indices]))
            weights = odds.new_tensor(np.concatenate([lessons[index].weights for index in indices]))
            total = binary_cross_entropy_with_logits(odds, targets, weights, reduction="sum") / len(lessons)
            return total, {"loss": total.item(), "supervised_tokens": len(odds)}

        return backward(self.course.model, lessons, loss, None, self.critic)

    def save(self, folder: Path) -> None:
        save_file(self.critic.state_dict(), folder / HEAD_FILE)
