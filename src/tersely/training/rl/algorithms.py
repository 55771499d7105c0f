"""RL algorithms, as combinations of small functions: a baseline, a return, an average and a loss."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

import numpy as np

from tersely.rewards.aot import Reward

Advantages = list[Reward | None]  # None is zero advantage throughout


def _scores(group: Sequence[Reward]) -> list[float]:
    return [reward.score for reward in group if math.isfinite(reward.score)]


def has_signal(group: Sequence[Reward]) -> bool:
    return len(set(_scores(group))) > 1


def _each(group: Sequence[Reward], advantage: Callable[[Reward], Reward]) -> Advantages:
    signal = has_signal(group)
    return [advantage(reward) if signal and math.isfinite(reward.score) else None for reward in group]


def leave_one_out(group: Sequence[Reward]) -> Advantages:
    """Each reward less the mean score of the problem's other responses."""
    scores = _scores(group)
    return _each(group, lambda reward: reward.moved((reward.score - math.fsum(scores)) / (len(scores) - 1)))


def centred(group: Sequence[Reward]) -> Advantages:
    mean = fmean(_scores(group) or [0])
    return _each(group, lambda reward: reward.moved(-mean))


def standardised(group: Sequence[Reward]) -> Advantages:
    """Where all responses are correct, the division cancels alpha: length then counts as much as truth."""
    scores = _scores(group) if has_signal(group) else [0, 0]
    shift, scale = -fmean(scores), 1 / (stdev(scores) + 1e-6)
    return _each(group, lambda reward: reward.moved(shift, scale))


def unchanged(group: Sequence[Reward]) -> Advantages:
    return _each(group, lambda reward: reward)


def to_go(rewards: np.ndarray, decay: float = 1.0) -> np.ndarray:
    """For each token, the discounted sum of the rewards from it on."""
    from scipy.signal import lfilter  # slow to import

    return lfilter([1], [1, -decay], rewards[::-1])[::-1]


def generalised_advantages(rewards: np.ndarray, estimates: np.ndarray, decay: float) -> np.ndarray:
    return to_go(rewards + np.append(estimates[1:], 0) - estimates, decay)


def whiten(advantages: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """To mean 0 and deviation 1 over the batch's tokens that take a loss."""
    flat = np.concatenate(advantages)[np.concatenate(masks)]
    mean, deviation = flat.mean(), flat.std()
    return [(each - mean) / (deviation + 1e-8) for each in advantages]


def by_token(lengths: Sequence[int], limit: int) -> list[float]:
    """The weight of each response's tokens in the loss, like the next two."""
    return [1 / sum(lengths)] * len(lengths)


def by_response(lengths: Sequence[int], limit: int) -> list[float]:
    return [1 / (len(lengths) * length) for length in lengths]


def by_limit(lengths: Sequence[int], limit: int) -> list[float]:
    return [1 / (len(lengths) * limit)] * len(lengths)


class Algorithm(NamedTuple):
    baseline: Callable[[Sequence[Reward]], Advantages]
    average: Callable[[Sequence[int], int], list[float]]
    clip: tuple[float, float] | None  # how far below and above 1 a token's probability ratio may pay
    kl: Literal["k1", "k3", "return"]  # an estimator in the loss, or a cost in each token's return
    epochs: int = 1
    resamples: bool = False  # problems whose responses all score alike are replaced
    critic: bool = False

    @property
    def grouped(self) -> bool:
        """Whether a response is set against its own problem's others, and not against the whole batch."""
        return self.kl != "return"


ALGORITHMS: dict[str, Algorithm] = {
    "rloo": Algorithm(leave_one_out, by_token, None, "k1"),
    "grpo": Algorithm(standardised, by_response, (0.2, 0.2), "k3"),
    "dr-grpo": Algorithm(centred, by_limit, (0.2, 0.2), "k3"),
    "reinforce++": Algorithm(unchanged, by_token, (0.2, 0.2), "return"),
    "dapo": Algorithm(standardised, by_token, (0.2, 0.28), "k3", epochs=2, resamples=True),
    "ppo": Algorithm(unchanged, by_token, (0.2, 0.2), "return", epochs=2, critic=True),
}
