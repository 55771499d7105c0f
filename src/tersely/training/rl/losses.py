"""Losses, one value a token. Every tensor is flat over a micro-batch's tokens."""

import torch
from torch import Tensor


def policy_loss(
    policy_logp: Tensor, old_logp: Tensor, advantage: Tensor, clip: tuple[float, float] | None
) -> tuple[Tensor, Tensor]:
    """REINFORCE, or PPO's clipped objective. Also says which tokens the clip holds back."""
    if clip is None:
        return -advantage * policy_logp, torch.zeros_like(advantage, dtype=torch.bool)
    ratio = (policy_logp - old_logp).exp()
    free, held = -advantage * ratio, -advantage * ratio.clamp(1 - clip[0], 1 + clip[1])
    return torch.maximum(free, held), held > free


def importance_weights(old_logp: Tensor, sampler_logp: Tensor, cap: float) -> Tensor:
    """Truncated importance sampling, for tokens that a sampler with other arithmetic drew."""
    return (old_logp - sampler_logp).exp().clamp(max=cap)


def kl_loss(policy_logp: Tensor, reference_logp: Tensor, estimator: str) -> Tensor:
    """k1's gradient is that of taking the log-ratio off each token's advantage."""
    log_ratio = policy_logp - reference_logp
    return log_ratio**2 / 2 if estimator == "k1" else (-log_ratio).clamp(max=10).expm1() + log_ratio


def entropy_loss(policy_logp: Tensor, entropy: float) -> Tensor:
    """On sampled tokens, its gradient is an unbiased estimate of that of minus the entropy."""
    return (policy_logp + entropy) ** 2 / 2


def preference_loss(margins: Tensor, beta: float) -> Tensor:
    """DPO's, one value a pair. A margin is the chosen side's log-ratio less the rejected side's."""
    return -torch.nn.functional.logsigmoid(beta * margins)
