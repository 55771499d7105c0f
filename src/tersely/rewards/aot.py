"""AoT-O3's reward: a value for each step, from the verifier's verdict and the response's length."""

from typing import NamedTuple

from tersely.core.records import Verdict

FAILURE = -1.0
STEP_COST = 0.02


class Reward(NamedTuple):
    """One response's reward, or its advantage."""

    score: float  # the mean over its steps; never the sum, which would pay a model to keep talking
    steps: list[float]  # one for each written step
    stray: float  # for text outside any step

    @classmethod
    def flat(cls, score: float, verdict: Verdict) -> "Reward":
        return cls(score, [score] * len(verdict.trace.steps), score)

    def moved(self, shift: float, scale: float = 1.0) -> "Reward":
        steps = [(value + shift) * scale for value in self.steps]
        return Reward((self.score + shift) * scale, steps, (self.stray + shift) * scale)


def aot_reward(verdict: Verdict, cost: float, beta: float, kappa: float, centre_kappa: bool) -> Reward:
    """`cost` is that of the response's length, and `kappa` the extra value of a step on y*."""
    if verdict.status != "correct":
        return Reward.flat(FAILURE, verdict)
    trace, base = verdict.trace, max(1 - cost, beta)
    mean_bonus = kappa * len(trace.path) / max(1, trace.length)
    # Left in, the bonus can rank a longer trace above a shorter one: its y* may be a larger share of it.
    score, off_path = (base, base - mean_bonus) if centre_kappa else (base + mean_bonus, base)
    path = set(trace.path)
    return Reward(score, [off_path + kappa * (i in path) for i in range(len(trace.steps))], off_path)
