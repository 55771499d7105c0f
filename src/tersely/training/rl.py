"""AoT-O3: RLOO on per-step values, with optional lessons from the solver in the same update."""

import bisect
import itertools
import random
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from tersely.records import Problem, Rollout, Trace, Verdict
from tersely.steps.coaching import coach
from tersely.steps.styles import Style
from tersely.steps.verdicts import judge
from tersely.training.gradients import backward
from tersely.training.recipe import RlStage
from tersely.training.reference import Reference
from tersely.training.sft import Course, Example, imitate
from tersely.training.values import Values, leave_one_out


class Episode(NamedTuple):
    problem: Problem
    rollout: Rollout
    verdict: Verdict
    values: Values


class RlLearner:
    def __init__(self, stage: RlStage, course: Course) -> None:
        self.stage, self.course, self.updates = stage, course, stage.updates
        self.reference = Reference(course.model) if stage.kl else None

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        rng = random.Random(f"{self.course.seed} update {update}")
        groups = self._sample(rng)
        episodes = list(itertools.chain(*groups))
        advantages = [each for group in groups for each in leave_one_out([e.values for e in group])]
        weighted = [(e, advantage) for e, advantage in zip(episodes, advantages, strict=True) if advantage]
        tokens = sum(len(episode.rollout.ids) for episode in episodes)
        metrics = {
            "score": fmean(episode.values.score for episode in episodes),
            "accuracy": fmean(episode.verdict.status == "correct" for episode in episodes),
            "steps": fmean(episode.verdict.trace.length for episode in episodes),
            "backtracks": fmean(episode.verdict.trace.backtracks for episode in episodes),
            "signal": len(weighted) / len(episodes),
            "sampled_tokens": tokens,
        }
        if weighted and self.stage.policy:
            metrics |= self._reinforce(weighted, self.stage.policy / tokens)
        lessons = self._lessons(groups, rng)
        rng.shuffle(lessons)
        # Sampling costs far more than a supervised step, so one round of it feeds several of those.
        for step in range(self.stage.lesson_steps):
            share = lessons[step :: self.stage.lesson_steps]
            yield metrics | (imitate(self.course.model, share) if share else {})
            metrics = {}

    def _sample(self, rng: random.Random) -> list[list[Episode]]:
        stage, model, task = self.stage, self.course.model, self.course.task
        problems = [p for p in rng.choices(self.course.problems, k=stage.batch) for _ in range(stage.samples)]
        requests = [model.card.request(task, problem, rng.getrandbits(63)) for problem in problems]
        episodes = []
        for problem, rollout in zip(
            problems,
            model.generate(requests, model.card.decoding(stage.temperature, stage.max_tokens)),
            strict=True,
        ):
            verdict = judge(task, problem, rollout.text, rollout.finish_reason)
            episodes.append(Episode(problem, rollout, verdict, stage.values(verdict)))
        return [episodes[start : start + stage.samples] for start in range(0, len(episodes), stage.samples)]

    def _reinforce(self, weighted: Sequence[tuple[Episode, Values]], scale: float) -> dict[str, float]:
        """The policy gradient on the sampled ids. Every tensor is flat over a pass's response tokens."""
        model, stage = self.course.model, self.stage
        rollouts = [episode.rollout for episode, _ in weighted]
        advantages = [
            spread_over_tokens(advantage, e.verdict.trace, e.rollout.text, model.token_lines(e.rollout.ids))
            for e, advantage in weighted
        ]
        reference_logp = self.reference and self.reference.logprobs(rollouts, stage.temperature)

        def policy_loss(indices: list[int], policy_logp: Tensor) -> tuple[Tensor, dict[str, float]]:
            batch, logp = [rollouts[index] for index in indices], policy_logp.detach()
            advantage = logp.new_tensor([value for index in indices for value in advantages[index]])
            sampler_logp = logp.new_tensor([value for rollout in batch for value in rollout.logprobs])
            figures = {"sampler_gap": (logp - sampler_logp).abs().sum().item()}
            if reference_logp:
                log_ratio = logp - torch.cat([reference_logp[index] for index in indices])
                advantage -= stage.kl * log_ratio
                figures["kl"] = log_ratio.sum().item()
            return -scale * (advantage * policy_logp).sum(), figures

        tokens = sum(len(rollout.ids) for rollout in rollouts)
        totals = backward(model, rollouts, policy_loss, stage.temperature)
        return {key: total / tokens for key, total in totals.items()}

    def _lessons(self, groups: Sequence[Sequence[Episode]], rng: random.Random) -> list[Example]:
        course, stage, task = self.course, self.stage, self.course.task
        coached = [
            (episode.problem, coach(task, episode.problem, episode.verdict.trace, rng, stage.prune))
            for group in groups
            for episode in group[: stage.coached]
        ]
        drill = Style(style="drill", tries=stage.drill_tries, prune=stage.prune)
        drills = course.demonstrate(drill, rng.choices(course.problems, k=stage.drills), rng)
        return course.encode(coached) + drills


def spread_over_tokens(advantage: Values, trace: Trace, text: str, token_lines: Sequence[int]) -> list[float]:
    """Give each token the advantage of the step on its line. Stopping right after a step belongs to it."""
    starts = list(itertools.accumulate((len(line) + 1 for line in text.split("\n")[:-1]), initial=0))
    by_line = [advantage.stray] * len(starts)
    for step, value in zip(trace.steps, advantage.steps, strict=True):
        start, end = step.span
        first, last = bisect.bisect_left(starts, start), bisect.bisect_left(starts, end + (end == len(text)))
        by_line[first:last] = [value] * (last - first)
    return [by_line[min(line, len(by_line) - 1)] for line in token_lines]
