"""The model's own view of a response: what it says when asked, or how sure it was as it wrote."""

import itertools
import math
import re
from collections.abc import Sequence

from tersely.core.records import Reply
from tersely.core.thinking import text_after_thinking
from tersely.models.base import Request
from tersely.models.job import Job
from tersely.rewards.scorers.base import UNSURE, Assessment, Feedback
from tersely.tasks.verdicts import step_ends

QUESTION = (
    "Is every step correct{}? If so, reply 'Correct'. If not, reply 'Wrong at step N', and say why briefly."
)
RULING = re.compile(r"\b(?:(wrong|incorrect|(?:not|\w+n't) correct|^no\b)|correct|^yes)\b", re.IGNORECASE)
STEP = re.compile(r"\bstep\W{0,3}(\d{1,6})", re.IGNORECASE)


class Judge(Feedback):
    needs = ("language",)

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        steps = [_steps(job, draft.text) for draft in drafts]
        prompts = [_prompt(job, own, draft.finished) for own, draft in zip(steps, drafts, strict=True)]
        rulings = await job.ask(
            [Request(prompt, job.seed, temperature=job.decoding.temperature) for prompt in prompts],
            aside=True,
        )
        heard = [_read(ruling.text, len(own)) for ruling, own in zip(rulings, steps, strict=False)]
        return heard + [Assessment(UNSURE)] * (len(drafts) - len(heard))


def _steps(job: Job, text: str) -> list[str]:
    """Text after a trace's last step goes with it."""
    edges = [0, *step_ends(job.task, job.problem, text)[:-1], len(text)]
    return [" ".join(text[start:end].split()) for start, end in itertools.pairwise(edges)]


def _prompt(job: Job, steps: list[str], finished: bool) -> str:
    problem = job.backend.card.write_prompt(job.task, job.problem)
    attempt = "".join(f"Step {number}: {step}\n" for number, step in enumerate(steps, 1))
    question = QUESTION.format("" if finished else " so far, and can they lead to a solution")
    return f"Here is a problem.\n{problem}\nHere is an attempt at it.\n{attempt}\n{question}"


def _read(reply: str, steps: int) -> Assessment:
    said = text_after_thinking(reply).strip()
    if not (ruling := RULING.search(said)):
        return Assessment(UNSURE, (), said)
    if not ruling[1]:
        return Assessment(1.0, [1.0] * steps, said)
    named = STEP.search(said)
    sound = max(0, min(int(named[1]) if named else steps, steps) - 1)
    return Assessment(0.0, [1.0] * sound + [0.0] * (steps - sound), said)


class Confidence(Feedback):
    """The geometric mean of its tokens' probabilities."""

    needs = ("logprobs",)

    async def assess(self, job: Job, drafts: Sequence[Reply]) -> list[Assessment]:
        return [Assessment(UNSURE if d.confidence is None else math.exp(d.confidence)) for d in drafts]
