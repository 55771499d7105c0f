"""The policy gradient: episodes' rewards become advantages for their tokens, and those a loss."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from tersely.core.config import Config, one_of
from tersely.core.decoding import Decoding
from tersely.core.records import Episode, Trace
from tersely.core.trajectory import Tokens
from tersely.models.logprobs import Output
from tersely.models.value_head import ValueHead
from tersely.rewards.aot import Reward
from tersely.training.context import StageContext
from tersely.training.gradients import backward, forward
from tersely.training.rl.algorithms import ALGORITHMS, generalised_advantages, to_go, whiten
from tersely.training.rl.losses import entropy_loss, importance_weights, kl_loss, policy_loss
from tersely.training.rl.reference import Reference
from tersely.training.rl.rollouts import Group
from tersely.training.stage import Logs

LENGTH_SCALE = 1024  # tokens; it stands in for the limit in rewards and averages, where there is none

Columns = dict[str, Sequence[np.ndarray]]


class LossConfig(Config):
    algorithm: Annotated[str, one_of("algorithm", ALGORITHMS)] = "rloo"
    epochs: int | None = Field(None, ge=1, le=100, description="optimizer steps on each update's responses")
    clip_low: float | None = Field(None, gt=0, lt=1, description="in place of the algorithm's, like the next")
    clip_high: float | None = Field(None, gt=0)
    importance_cap: float = Field(2.0, ge=1, description="the most that a token is weighed up by")
    gae_lambda: float = Field(1.0, ge=0, le=1, description="lower, PPO leans more on its value head")
    entropy: float = Field(0, ge=0, description="the weight of an entropy bonus")
    entropy_target: float | None = Field(None, gt=0, description="the bonus is paid only below this")
    kl: float = Field(0.1, ge=0, description="the weight of the KL term to the starting model")
    policy: float = Field(1.0, ge=0, description="the weight of the RL loss")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        wants_clip = (self.epochs or 1) > 1 or self.clip_low or self.clip_high
        if wants_clip and not ALGORITHMS[self.algorithm].clip:
            raise ValueError(
                f"{self.algorithm} takes one unclipped step a sample; choose a clipped algorithm"
            )
        if self.entropy_target and not self.entropy:
            raise ValueError("entropy_target needs an entropy weight above 0")
        return self


class AdvantageBatch(NamedTuple):
    """The sequences that have an advantage. Each column has a value for each of their tokens."""

    sequences: list[Tokens]
    columns: Columns  # weight (in the loss), advantage, sampler_logp, and maybe reference_logp and returns
    old_logp: dict[int, Tensor]  # the trainer's own, from the first step on this batch


class PolicyGradient:
    def __init__(self, config: LossConfig, context: StageContext, decoding: Decoding) -> None:
        self.config, self.context, self.algorithm = config, context, ALGORITHMS[config.algorithm]
        self.limit, self.sampling = decoding.max_tokens or LENGTH_SCALE, decoding.sampling()
        usual = self.algorithm.clip
        self.clip = usual and (config.clip_low or usual[0], config.clip_high or usual[1])
        self.reference = Reference(context) if config.kl and config.policy else None
        self.critic = ValueHead(context.model) if self.algorithm.critic else None

    def advantages(
        self,
        groups: Sequence[Group],
        rewards: Sequence[list[Reward]],
        held: Group | None = None,
        hold: float = 0,
    ) -> AdvantageBatch:
        """`held` episodes have no advantage, and `hold` times the usual KL term."""
        algorithm, flat = self.algorithm, list(itertools.chain(*rewards))
        advantages = itertools.chain(*map(algorithm.baseline, rewards if algorithm.grouped else [flat]))
        everything = zip(itertools.chain(*groups), advantages, flat, strict=True)
        # An episode that could not be scored is left out of the loss's denominator too.
        scored = [(episode, advantage) for episode, advantage, own in everything if math.isfinite(own.score)]
        weights = algorithm.average([episode.length for episode, _ in scored], self.limit) if scored else []
        kept = [(e, own, weight) for (e, own), weight in zip(scored, weights, strict=True) if own]
        if kept and held:
            weights = algorithm.average([episode.length for episode in held], self.limit)
            kept += [(e, Reward.flat(0, e.verdict), hold * w) for e, w in zip(held, weights, strict=True)]
        sequences = [episode.tokens for episode, *_ in kept]
        columns: Columns = {
            "weight": [weight * np.frombuffer(e.tokens.loss_mask, np.uint8) for e, _, weight in kept],
            "advantage": [self._spread(episode, advantage) for episode, advantage, _ in kept],
            "sampler_logp": [np.array(sequence.logprobs) for sequence in sequences],
        }
        if kept and self.reference:
            columns["reference_logp"] = list(
                map(Tensor.numpy, self.reference.logprobs(sequences, self.sampling))
            )
        if kept and algorithm.kl == "return":
            columns |= self._returns(sequences, [advantage.score for _, advantage, _ in kept], columns)
        return AdvantageBatch(sequences, columns, {})

    def _spread(self, episode: Episode, advantage: Reward) -> np.ndarray:
        lines = self.context.model.renderer.token_lines(episode.tokens)
        trace, text = episode.verdict.trace, episode.trajectory.response
        return np.array(spread_over_tokens(advantage, trace, text, lines))

    def _returns(self, sequences: list[Tokens], scores: list[float], columns: Columns) -> Columns:
        """Each token pays for the KL that follows it. A critic, if there is one, gives it a baseline."""
        sampled, masks = columns["sampler_logp"], [weights > 0 for weights in columns["weight"]]
        rows = zip(sampled, columns.get("reference_logp", sampled), masks, strict=True)
        rewards = [self.config.kl * (reference - own) * mask for own, reference, mask in rows]
        if (critic := self.critic) is None:
            advantages = [own + to_go(cost) for own, cost in zip(columns["advantage"], rewards, strict=True)]
            return {"advantage": whiten(advantages, masks)}
        for own, score in zip(rewards, scores, strict=True):
            own[-1] += score
        values = forward(self.context, sequences, wanted=lambda output: critic(output.hidden))
        decay = self.config.gae_lambda
        advantages = [
            generalised_advantages(r, v.numpy(), decay) for r, v in zip(rewards, values, strict=True)
        ]
        return {"advantage": whiten(advantages, masks), "returns": list(map(to_go, rewards))}

    def backward(self, batch: AdvantageBatch, entropy: float) -> Logs:
        """The policy gradient on the sampled ids. Every tensor is flat over a micro-batch's tokens."""
        config, sequences, first = self.config, batch.sequences, not batch.old_logp
        bonus = config.entropy if entropy < (config.entropy_target or math.inf) else 0

        def loss(indices: list[int], output: Output) -> tuple[Tensor, Logs]:
            logp = output.logprobs
            flat = {name: np.concatenate([rows[i] for i in indices]) for name, rows in batch.columns.items()}
            given = {name: logp.new_tensor(values) for name, values in flat.items()}
            if first:
                own = logp.detach().split([len(sequences[index].ids) for index in indices])
                batch.old_logp.update(zip(indices, own, strict=True))
            old_logp = torch.cat([batch.old_logp[index] for index in indices])
            losses, clipped = policy_loss(logp, old_logp, given["advantage"], self.clip)
            losses = losses * importance_weights(old_logp, given["sampler_logp"], config.importance_cap)
            sums = {"sampler_gap": (old_logp - given["sampler_logp"]).abs()}
            sums |= {"clipped": clipped} if self.clip else {}
            if "reference_logp" in given:
                sums["kl"] = logp - given["reference_logp"]
                if self.algorithm.kl != "return":
                    losses = losses + config.kl * kl_loss(logp, given["reference_logp"], self.algorithm.kl)
            if bonus:
                losses = losses + bonus * entropy_loss(logp, entropy)
            if self.critic:
                sums["value_loss"] = (self.critic(output.hidden.detach()) - given["returns"]) ** 2
                losses = losses + sums["value_loss"] / 2
            total = config.policy * torch.dot(losses, given["weight"])
            return total, {key: each[given["weight"] > 0].sum().item() for key, each in sums.items()}

        totals = backward(self.context, sequences, loss, self.sampling, self.critic) if sequences else {}
        return {key: total / sum(s.loss_mask.count(1) for s in sequences) for key, total in totals.items()}


def spread_over_tokens(advantage: Reward, trace: Trace, text: str, token_lines: Sequence[int]) -> list[float]:
    """Give each token the advantage of the step on its line. Stopping right after a step belongs to it."""
    starts = list(itertools.accumulate((len(line) + 1 for line in text.split("\n")[:-1]), initial=0))
    by_line = [advantage.stray] * len(starts)
    for step, value in zip(trace.steps, advantage.steps, strict=True):
        start, end = step.span
        first, last = bisect.bisect_left(starts, start), bisect.bisect_left(starts, end + (end == len(text)))
        by_line[first:last] = [value] * (last - first)
    return [by_line[min(line, len(by_line) - 1)] for line in token_lines]
