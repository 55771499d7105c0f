"""The policy gradient: responses' values become advantages for their tokens, and those a loss."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tersely.core.decoding import PLAIN
from tersely.core.records import Rollout, Trace
from tersely.models.scoring import Reading
from tersely.models.value_head import ValueHead
from tersely.training.algorithms import ALGORITHMS, generalised_advantages, to_go, whiten
from tersely.training.course import Course
from tersely.training.episodes import Group
from tersely.training.gradients import backward, read_all
from tersely.training.losses import entropy_loss, kl_loss, policy_loss
from tersely.training.recipe import RlStage
from tersely.training.reference import Reference
from tersely.training.values import Episode, Values, flat

LENGTH_SCALE = 1024  # tokens; it stands in for the limit in rewards and averages, where there is none


class Weighed(NamedTuple):
    """Responses with an advantage. Each has a weight in the loss, and columns with a value for each token."""

    rollouts: list[Rollout]
    weights: list[float]
    columns: dict[str, Sequence[np.ndarray]]  # advantage, sampler_logp, and maybe reference_logp and returns


class PolicyGradient:
    def __init__(self, stage: RlStage, course: Course) -> None:
        self.stage, self.course, self.algorithm = stage, course, ALGORITHMS[stage.algorithm]
        decoding = course.decoding(stage)
        self.limit, self.sampling = decoding.max_tokens or LENGTH_SCALE, decoding.sampling()
        self.reference = Reference(course.model) if stage.kl else None
        self.critic = ValueHead(course.model) if self.algorithm.critic else None

    def weigh(
        self,
        groups: Sequence[Group],
        values: Sequence[list[Values]],
        held: Group | None = None,
        hold: float = 0,
    ) -> Weighed:
        """`held` responses have no advantage, and `hold` times the usual KL term."""
        algorithm, episodes = self.algorithm, list(itertools.chain(*groups))
        rivals = values if algorithm.grouped else [list(itertools.chain(*values))]
        advantages = [advantage for each in rivals for advantage in algorithm.baseline(each)]
        # A response that could not be scored is left out of the loss's denominator too.
        scored = [
            (e, a)
            for e, a, v in zip(episodes, advantages, itertools.chain(*values), strict=True)
            if math.isfinite(v.score)
        ]
        weights = algorithm.average([len(e.rollout.ids) for e, _ in scored], self.limit) if scored else []
        kept = [(e, a, w) for (e, a), w in zip(scored, weights, strict=True) if a]
        if kept and held:
            own = algorithm.average([len(e.rollout.ids) for e in held], self.limit)
            kept += [(e, flat(0, e.verdict), hold * w) for e, w in zip(held, own, strict=True)]
        rollouts = [episode.rollout for episode, *_ in kept]
        columns: dict[str, Sequence[np.ndarray]] = {
            "advantage": [self._spread(episode, advantage) for episode, advantage, _ in kept],
            "sampler_logp": [np.array(rollout.logprobs) for rollout in rollouts],
        }
        if kept and self.reference and self.stage.policy:
            reference = self.reference.logprobs(rollouts, self.sampling)
            columns["reference_logp"] = [each.numpy() for each in reference]
        if kept and algorithm.kl == "return":
            columns |= self._returns(rollouts, [advantage.score for _, advantage, _ in kept], columns)
        return Weighed(rollouts, [weight for *_, weight in kept], columns)

    def _spread(self, episode: Episode, advantage: Values) -> np.ndarray:
        lines = self.course.model.token_lines(episode.rollout)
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
        estimates = read_all(model, model.network, rollouts, PLAIN, lambda reading: critic(reading.hidden))
        advantages = [
            generalised_advantages(r, e.numpy(), self.stage.gae_lambda)
            for r, e in zip(rewards, estimates, strict=True)
        ]
        return {"advantage": whiten(advantages), "returns": list(map(to_go, rewards))}

    def reinforce(self, weighed: Weighed, entropy: float, first: bool = True) -> dict[str, float]:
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
        totals = backward(self.course.model, rollouts, loss, self.sampling, self.critic)
        return {key: total / tokens for key, total in totals.items()}


def spread_over_tokens(advantage: Values, trace: Trace, text: str, token_lines: Sequence[int]) -> list[float]:
    """Give each token the advantage of the step on its line. Stopping right after a step belongs to it."""
    starts = list(itertools.accumulate((len(line) + 1 for line in text.split("\n")[:-1]), initial=0))
    by_line = [advantage.stray] * len(starts)
    for step, value in zip(trace.steps, advantage.steps, strict=True):
        start, end = step.span
        first, last = bisect.bisect_left(starts, start), bisect.bisect_left(starts, end + (end == len(text)))
        by_line[first:last] = [value] * (last - first)
    return [by_line[min(line, len(by_line) - 1)] for line in token_lines]
