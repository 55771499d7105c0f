"""RL on per-step values: sample, verify, weigh, update. A solver's lessons may join the same update."""

import bisect
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tersely.feedback import load_feedback
from tersely.models.scoring import Reading
from tersely.models.value_head import ValueHead
from tersely.records import Rollout, Trace
from tersely.steps.coaching import coach
from tersely.steps.styles import Style
from tersely.training.algorithms import ALGORITHMS, generalised_advantages, has_signal, to_go, whiten
from tersely.training.course import Course, Example
from tersely.training.episodes import Group, assess_groups, describe, sample_groups
from tersely.training.gradients import backward, read_all
from tersely.training.loop import Learner
from tersely.training.losses import entropy_loss, kl_loss, policy_loss
from tersely.training.recipe import RlStage
from tersely.training.reference import Reference
from tersely.training.sft import imitate
from tersely.training.values import Episode, Values

RESAMPLING_ROUNDS = 4  # at most, in one update


class Weighed(NamedTuple):
    """Responses with an advantage. Each has a weight in the loss, and columns with a value for each token."""

    rollouts: list[Rollout]
    weights: list[float]
    columns: dict[str, Sequence[np.ndarray]]  # advantage, sampler_logp, and maybe reference_logp and returns


class RlLearner(Learner):
    def __init__(self, stage: RlStage, course: Course) -> None:
        self.stage, self.course, self.updates = stage, course, stage.updates
        self.algorithm, self.limit = (
            ALGORITHMS[stage.algorithm],
            stage.max_tokens or course.model.card.max_tokens,
        )
        self.reference = Reference(course.model) if stage.kl else None
        self.critic = ValueHead(course.model) if self.algorithm.critic else None
        self.feedback = load_feedback(stage.feedback) if stage.feedback else None

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        stage, rng = self.stage, self.course.rng(update)
        sampled, values, used = self._sample(rng)
        groups = [sampled[index] for index in used]
        weighed = self._weigh(groups, [values[index] for index in used])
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
                metrics |= self._reinforce(weighed, entropy, first=step == 0)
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
        values = [stage.group_values(course.task, group, self.limit) for group in groups]
        if not self.feedback:
            return values
        views = assess_groups(self.feedback, course, stage, groups)
        return [list(map(stage.blend, *each)) for each in zip(values, views, strict=True)]

    def _weigh(self, groups: Sequence[Group], values: Sequence[list[Values]]) -> Weighed:
        algorithm, episodes = self.algorithm, list(itertools.chain(*groups))
        rivals = values if algorithm.grouped else [list(itertools.chain(*values))]
        advantages = [advantage for each in rivals for advantage in algorithm.baseline(each)]
        weights = algorithm.average([len(e.rollout.ids) for e in episodes], self.limit) if episodes else []
        kept = [(e, a, w) for e, a, w in zip(episodes, advantages, weights, strict=True) if a]
        rollouts = [episode.rollout for episode, *_ in kept]
        columns: dict[str, Sequence[np.ndarray]] = {
            "advantage": [self._spread(episode, advantage) for episode, advantage, _ in kept],
            "sampler_logp": [np.array(rollout.logprobs) for rollout in rollouts],
        }
        if kept and self.reference and self.stage.policy:
            reference = self.reference.logprobs(rollouts, self.stage.temperature)
            columns["reference_logp"] = [each.numpy() for each in reference]
        if kept and algorithm.kl == "return":
            columns |= self._returns(rollouts, [advantage.score for _, advantage, _ in kept], columns)
        return Weighed(rollouts, [weight for *_, weight in kept], columns)

    def _spread(self, episode: Episode, advantage: Values) -> np.ndarray:
        lines = self.course.model.token_lines(episode.rollout.ids)
        return np.array(spread_over_tokens(advantage, episode.verdict.trace, episode.rollout.text, lines))

    def _returns(
        self, rollouts: list[Rollout], scores: list[float], columns: dict[str, Sequence[np.ndarray]]
    ) -> dict[str, Sequence[np.ndarray]]:
        """Each token pays for the KL that follows it. A critic, if there is one, gives it a baseline."""
        logps = zip(
            columns["sampler_logp"], columns.get("reference_logp", columns["sampler_logp"]), strict=True
        )
        rewards = [self.stage.kl * (reference - sampler) for sampler, reference in logps]
        if (critic := self.critic) is None:
            return {
                "advantage": whiten(
                    [a + to_go(r) for a, r in zip(columns["advantage"], rewards, strict=True)]
                )
            }
        for own, score in zip(rewards, scores, strict=True):
            own[-1] += score
        model = self.course.model
        estimates = read_all(model, model.network, rollouts, 1.0, lambda reading: critic(reading.hidden))
        advantages = [
            generalised_advantages(r, e.numpy(), self.stage.gae_lambda)
            for r, e in zip(rewards, estimates, strict=True)
        ]
        return {"advantage": whiten(advantages), "returns": list(map(to_go, rewards))}

    def _reinforce(self, weighed: Weighed, entropy: float, first: bool) -> dict[str, float]:
        """The policy gradient on the sampled ids. Every tensor is flat over a pass's response tokens."""
        stage, algorithm, rollouts = self.stage, self.algorithm, weighed.rollouts
        bonus = stage.entropy if entropy < (stage.entropy_target or math.inf) else 0

        def loss(indices: list[int], reading: Reading) -> tuple[Tensor, dict[str, float]]:
            logp = reading.logp
            given = {
                k: logp.new_tensor(np.concatenate([v[i] for i in indices]))
                for k, v in weighed.columns.items()
            }
            losses, clipped = policy_loss(logp, given["sampler_logp"], given["advantage"], algorithm.clip)
            sums = {"clipped": clipped} if algorithm.clip else {}
            if first:
                sums["sampler_gap"] = (logp - given["sampler_logp"]).abs()
            if "reference_logp" in given:
                sums["kl"] = logp - given["reference_logp"]
                if algorithm.kl != "return":
                    losses = losses + stage.kl * kl_loss(logp, given["reference_logp"], algorithm.kl)
            if bonus:
                losses = losses + bonus * entropy_loss(logp, entropy)
            if self.critic:
                sums["value_loss"] = (self.critic(reading.hidden.detach()) - given["returns"]) ** 2
                losses = losses + sums["value_loss"] / 2
            weights = np.repeat(
                [weighed.weights[i] for i in indices], [len(rollouts[i].ids) for i in indices]
            )
            total = stage.policy * torch.dot(losses, logp.new_tensor(weights))
            return total, {key: each.sum().item() for key, each in sums.items()}

        tokens = sum(len(rollout.ids) for rollout in rollouts)
        totals = backward(self.course.model, rollouts, loss, stage.temperature, self.critic)
        return {key: total / tokens for key, total in totals.items()}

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


def spread_over_tokens(advantage: Values, trace: Trace, text: str, token_lines: Sequence[int]) -> list[float]:
    """Give each token the advantage of the step on its line. Stopping right after a step belongs to it."""
    starts = list(itertools.accumulate((len(line) + 1 for line in text.split("\n")[:-1]), initial=0))
    by_line = [advantage.stray] * len(starts)
    for step, value in zip(trace.steps, advantage.steps, strict=True):
        start, end = step.span
        first, last = bisect.bisect_left(starts, start), bisect.bisect_left(starts, end + (end == len(text)))
        by_line[first:last] = [value] * (last - first)
    return [by_line[min(line, len(by_line) - 1)] for line in token_lines]
