"""Latent reasoning: written steps are taken away one by one, and continuous thoughts may take their place."""

import math
import random
import re
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tersely.core.thinking import thinking_end
from tersely.core.trajectory import Tokens
from tersely.models.latent import thoughts_of
from tersely.models.metadata import MAX_THOUGHTS
from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.stage import ImitatingStage, Logs, Trainer

OPENING = re.compile(r"\s*+<think>\s*+")
LINE = re.compile(r"\S.*+\s*+")
CHECKED = 200  # traces whose length is tried before training


class LatentStage(ImitatingStage):
    checks: Literal[0] = 0
    hide: int = Field(4, ge=1, le=1_000, description="the first steps of a trace, which end up unwritten")
    thoughts: int = Field(0, ge=0, description="continuous ones, in place of each hidden step")
    ramp: float = Field(0.6, ge=0, le=0.95, description="the share of the updates over which steps go")

    def trainer(self, context: StageContext) -> Trainer:
        return LatentTrainer(self, context)

    @property
    def metadata(self) -> dict[str, Any]:
        return {"thoughts": self.hide * self.thoughts}

    @property
    def words(self) -> tuple[str, ...]:
        return "Answer:", "(", ")"

    @model_validator(mode="after")
    def _few_thoughts(self) -> Self:
        if self.hide * self.thoughts > MAX_THOUGHTS:
            raise ValueError(f"hide times thoughts must be at most {MAX_THOUGHTS}")
        return self


def without_steps(response: str, lines: int) -> str:
    """Less the first lines of its reasoning, which ends at the closing tag or else before the last line."""
    end = thinking_end(response)
    end = response.rstrip().rfind("\n") + 1 if end is None else end
    opening = OPENING.match(response, 0, end)
    start = opening.end() if opening else 0
    hidden = list(LINE.finditer(response, start, end))[:lines]
    return response[:start] + response[hidden[-1].end() if hidden else start :]


class LatentTrainer(Trainer[LatentStage]):
    def __init__(self, stage: LatentStage, context: StageContext) -> None:
        super().__init__(stage, context)
        context.require_enough(len(self._examples(random.Random(0), CHECKED, 0)), CHECKED)

    def train_step(self, update: int) -> Iterator[Logs]:
        stage, rng = self.stage, self.context.rng(update)
        # Rounded at random, so that the loss of each step comes on gradually.
        due = stage.hide * (update + 1) / max(1, stage.ramp * stage.updates)
        examples = self._examples(rng, stage.batch, min(stage.hide, math.floor(due + rng.random())))
        yield sft_loss(self.context, examples) if examples else {}

    def _examples(self, rng: random.Random, count: int, hidden: int) -> list[Tokens]:
        context, form = self.context, self.context.model.metadata.form
        thoughts = thoughts_of(context.model.network)
        if context.imported:
            lines, traces = hidden, [(r.problem, r.response) for r in rng.choices(context.imported, k=count)]
        else:
            lines, problems = hidden * context.task.step_lines(form), rng.choices(context.problems, k=count)
            traces = [(each, context.solver.solution(each, form, rng, answered=True)) for each in problems]
        markers = [thoughts.marker] * hidden * self.stage.thoughts if thoughts else []
        encoded = context.encode_texts([(problem, without_steps(text, lines)) for problem, text in traces])
        return [
            Tokens(each.prompt_ids, markers + each.ids, bytes(len(markers)) + each.loss_mask)
            for each in encoded
            if each and len(each.prompt_ids) + len(markers) + len(each.ids) <= context.model.context
        ]
