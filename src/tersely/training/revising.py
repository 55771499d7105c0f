"""Learned refinement: imitate corrections of the model's own errors, then reward second attempts (SCoRe)."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from tersely.core.records import UNJUDGED, Trace
from tersely.core.trajectory import Chat
from tersely.models.base import Request
from tersely.tasks import Puzzle
from tersely.tasks.attempts import FAILED, PASSED, correction
from tersely.training.course import Course
from tersely.training.episodes import Group, describe, grade_groups, ranked, sample_groups
from tersely.training.loop import Learner, in_steps
from tersely.training.policy import PolicyGradient
from tersely.training.recipe import CorrectionStage, RlStage, TwoAttemptStage
from tersely.training.sft import imitate
from tersely.training.values import Episode, Values, flat


def _review(course: Course, episode: Episode, seed: int = 0) -> Request:
    card = course.model.card
    return card.review(card.request(course.task, episode.problem, seed), episode.rollout.text)


class CorrectionLearner(Learner):
    def __init__(self, stage: CorrectionStage, course: Course) -> None:
        self.stage, self.course, self.updates = stage, course, stage.updates

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        course, rng = self.course, self.course.rng(update)
        groups = sample_groups(course, self.stage, rng)
        taught = [self._replies(ranked(group), rng) for group in groups]
        lessons = list(filter(None, course.encode_replies([reply for own in taught for reply in own])))
        metrics = describe(course, groups) | {"signal": fmean(map(bool, taught))}
        yield from in_steps(lessons, self.stage.lesson_steps, partial(imitate, course.model), metrics)

    def _replies(self, group: Group, rng: random.Random) -> list[tuple[Chat, str]]:
        """A solution as a first attempt, and the right reply to each of the model's own.

        The solution is the solver's, or for free text the shortest of the model's that is correct.
        """
        course = self.course
        if group and isinstance(course.task, Puzzle):
            solution = course.solution(group[0].problem, rng)
        elif group and group[0].verdict.status == "correct":
            solution = group[0].rollout.text
        else:
            return []
        opening = course.model.template.opening(group[0].rollout.prompt_ids)
        failed = f"{FAILED}\n{solution.removeprefix(opening)}"
        reviews = {
            _review(course, e).chat: PASSED if e.verdict.status == "correct" else failed for e in group
        }
        return [(course.prompt(group[0].problem), solution), *reviews.items()]


def _reward(episode: Episode) -> float:
    return math.nan if episode.verdict.status in UNJUDGED else float(episode.verdict.status == "correct")


def shaped(first: float, second: float, bonus: float) -> float:
    """A second attempt's reward. Mending the first earns more than keeping it, and spoiling it costs."""
    return second + bonus * (second - first)


class TwoAttemptLearner(Learner):
    def __init__(self, stage: TwoAttemptStage, course: Course) -> None:
        self.stage, self.course, self.updates = stage, course, stage.updates
        self.gradient = PolicyGradient(RlStage(kind="rl", kl=stage.kl, temperature=stage.temperature), course)

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        stage, rng = self.stage, self.course.rng(update)
        firsts = sample_groups(self.course, stage, rng)
        seconds = self._second_attempts(firsts, rng)
        values = list(map(self._values, firsts, seconds))
        if stage.hold:
            weighed = self.gradient.weigh(seconds, values, [e for group in firsts for e in group], stage.hold)
        else:
            values += [[flat(_reward(episode), episode.verdict) for episode in group] for group in firsts]
            weighed = self.gradient.weigh(seconds + firsts, values)
        metrics = self._describe(firsts, seconds)
        metrics["signal"] = len(weighed.rollouts) / (2 * stage.batch * stage.samples)
        yield metrics | (self.gradient.reinforce(weighed, metrics["entropy"]) if weighed.rollouts else {})

    def _second_attempts(self, firsts: Sequence[Group], rng: random.Random) -> list[Group]:
        """Each has the verdict on the solution that it leaves standing, and fails if it is cut off."""
        course, stage, episodes = self.course, self.stage, [e for group in firsts for e in group]
        requests = [_review(course, episode, rng.getrandbits(63)) for episode in episodes]
        rollouts = course.model.generate(requests, course.decoding(stage))
        standing = [
            replace(second, text=text) if (text := correction(second.text)) else first.rollout
            for first, second in zip(episodes, rollouts, strict=True)
        ]
        graded, written = (
            grade_groups(course, [e.problem for e in episodes], standing, stage.samples),
            iter(rollouts),
        )
        return [
            [Episode(e.problem, next(written), replace(e.verdict, trace=Trace([], [], 0))) for e in group]
            for group in graded
        ]

    def _values(self, firsts: Group, seconds: Group) -> list[Values]:
        return [
            flat(shaped(_reward(first), _reward(second), self.stage.bonus), second.verdict)
            for first, second in zip(firsts, seconds, strict=True)
        ]

    def _describe(self, firsts: Sequence[Group], seconds: Sequence[Group]) -> dict[str, float]:
        before, after = describe(self.course, firsts), describe(self.course, seconds)
        pairs = [pair for groups in zip(firsts, seconds, strict=True) for pair in zip(*groups, strict=True)]
        gains = [_reward(second) - _reward(first) for first, second in pairs]
        return before | {
            "accuracy": after["accuracy"],
            "tokens": before["tokens"] + after["tokens"],
            "sampled_tokens": before["sampled_tokens"] + after["sampled_tokens"],
            "wrong_to_right": gains.count(1) / len(gains),
            "right_to_wrong": gains.count(-1) / len(gains),
        }
