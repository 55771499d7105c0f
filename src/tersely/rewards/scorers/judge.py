"""The model's own view of a response: what it says when asked, or how sure it was as it wrote."""

import itertools
import math
import re
from collections.abc import Sequence

from tersely.core.thinking import text_after_thinking
from tersely.core.trajectory import Trajectory
from tersely.inference.context import SolverContext
from tersely.inference.sampler import Request
from tersely.rewards.scorers.base import UNSURE, Score, Scorer

QUESTION = (
    "Is every step correct{}? If so, reply 'Correct'. If not, reply 'Wrong at step N', and say why briefly."
)
RULING = re.compile(r"\b(?:(wrong|incorrect|(?:not|\w+n't) correct|^no\b)|correct|^yes)\b", re.IGNORECASE)
STEP = re.compile(r"\bstep\W{0,3}(\d{1,6})", re.IGNORECASE)


class Judge(Scorer):
    needs = ("language",)

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        steps = [_steps(context, candidate.response) for candidate in candidates]
        prompts = [_prompt(context, own, each.finished) for own, each in zip(steps, candidates, strict=True)]
        asked = Request((), context.seed, context.decoding.temperature)
        rulings = await context.generate_all(list(map(asked.with_prompt, prompts)), aside=True)
        heard = [_read(ruling.response, len(own)) for ruling, own in zip(rulings, steps, strict=False)]
        return heard + [Score(UNSURE)] * (len(candidates) - len(heard))


def _steps(context: SolverContext, text: str) -> list[str]:
    """Text after a trace's last step goes with it."""
    edges = [0, *context.task.step_ends(context.problem, text)[:-1], len(text)]
    return [" ".join(text[start:end].split()) for start, end in itertools.pairwise(edges)]


def _prompt(context: SolverContext, steps: list[str], finished: bool) -> str:
    problem = context.sampler.metadata.write_prompt(context.task, context.problem)
    attempt = "".join(f"Step {number}: {step}\n" for number, step in enumerate(steps, 1))
    question = QUESTION.format("" if finished else " so far, and can they lead to a solution")
    return f"Here is a problem.\n{problem}\nHere is an attempt at it.\n{attempt}\n{question}"


def _read(reply: str, steps: int) -> Score:
    said = text_after_thinking(reply).strip()
    if not (ruling := RULING.search(said)):
        return Score(UNSURE, (), said)
    if not ruling[1]:
        return Score(1.0, [1.0] * steps, said)
    named = STEP.search(said)
    sound = max(0, min(int(named[1]) if named else steps, steps) - 1)
    return Score(0.0, [1.0] * sound + [0.0] * (steps - sound), said)


class Confidence(Scorer):
    """The geometric mean of its tokens' probabilities."""

    needs = ("logprobs",)

    async def score(self, context: SolverContext, candidates: Sequence[Trajectory]) -> list[Score]:
        return [Score(UNSURE if d.mean_logprob is None else math.exp(d.mean_logprob)) for d in candidates]
