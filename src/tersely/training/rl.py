"""RL on per-step values: sample, verify, weigh, update. A solver's lessons may join the same update."""

import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean

from tersely.rewards.scorers import Feedback
from tersely.tasks.puzzles.coaching import coach
from tersely.tasks.puzzles.styles import Style
from tersely.training.algorithms import has_signal
from tersely.training.course import Course, Example
from tersely.training.episodes import Group, assess_groups, describe, sample_groups
from tersely.training.loop import Learner
from tersely.training.policy import PolicyGradient
from tersely.training.recipe import RlStage
from tersely.training.sft import imitate
from tersely.training.values import Values

RESAMPLING_ROUNDS = 4  # at most, in one update


class RlLearner(Learner):
    def __init__(self, stage: RlStage, course: Course, feedback: Feedback | None = None) -> None:
        self.stage, self.course, self.feedback, self.updates = stage, course, feedback, stage.updates
        self.gradient = PolicyGradient(stage, course)
        self.algorithm, self.critic = self.gradient.algorithm, self.gradient.critic

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        stage, rng = self.stage, self.course.rng(update)
        sampled, values, used = self._sample(rng)
        groups = [sampled[index] for index in used]
        weighed = self.gradient.weigh(groups, [values[index] for index in used])
        metrics = describe(self.course, sampled) | {
            "signal": len(weighed.rollouts) / (stage.batch * stage.samples)
        }
        if scores := [each.score for group in values for each in group if math.isfinite(each.score)]:
            metrics["score"] = fmean(scores)
        entropy = metrics["entropy"]
        lessons, epochs = self._lessons(groups, rng), stage.epochs or self.algorithm.epochs
        # Sampling costs far more than a step, so one round of it may feed several.
        for step in range(max(epochs, stage.lesson_steps)):
            if step < epochs and weighed.rollouts and stage.policy:
                metrics |= self.gradient.reinforce(weighed, entropy, first=step == 0)
            if step < stage.lesson_steps and (share := lessons[step :: stage.lesson_steps]):
                metrics |= imitate(self.course.model, share)
            yield metrics
            metrics = {}

    def _sample(self, rng: random.Random) -> tuple[list[Group], list[list[Values]], list[int]]:
        """All the groups that were sampled, their values, and which of them to learn from."""
        course, stage = self.course, self.stage
        groups: list[Group] = []
        values: list[list[Values]] = []
        for _ in range(RESAMPLING_ROUNDS):
            groups += (new := sample_groups(course, stage, rng))
            values += course.model.world.map(self._values, new)
            used = [i for i, each in enumerate(values) if has_signal(each) or not self.algorithm.resamples]
            if len(used) >= stage.batch:
                break
        return groups, values, used[: stage.batch]

    def _values(self, groups: Sequence[Group]) -> list[list[Values]]:
        course, stage = self.course, self.stage
        values = [stage.group_values(course.task, group, self.gradient.limit) for group in groups]
        if not self.feedback:
            return values
        views = assess_groups(self.feedback, course, stage, groups)
        return [list(map(stage.blend, *each)) for each in zip(values, views, strict=True)]

    def _lessons(self, groups: Sequence[Group], rng: random.Random) -> list[Example]:
        course, stage = self.course, self.stage
        if not (stage.coached or stage.drills):
            return []
        coached = [
            (episode.problem, coach(course.puzzle, episode.problem, episode.verdict.trace, rng, stage.prune))
            for group in groups
            for episode in group[: stage.coached]
        ]
        drill = Style(style="drill", tries=stage.drill_tries, prune=stage.prune)
        drills = course.demonstrate(drill, rng.choices(course.problems, k=stage.drills), rng)
        rng.shuffle(lessons := course.encode(coached) + drills)
        return lessons
