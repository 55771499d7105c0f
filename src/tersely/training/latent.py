"""Latent reasoning: written steps are taken away one by one, and continuous thoughts may take their place."""

import math
import random
import re
from collections.abc import Iterator

from tersely.core.records import Problem
from tersely.core.thinking import thinking_end
from tersely.models.latent import thoughts_of
from tersely.tasks.puzzles.forms import LINES
from tersely.training.course import Course, Example, require_enough
from tersely.training.loop import Learner
from tersely.training.recipe import LatentStage
from tersely.training.sft import imitate

OPENING = re.compile(r"\s*+<think>\s*+")
LINE = re.compile(r"\S.*+\s*+")
CHECKED = 200  # traces whose length is tried before training


def without_steps(response: str, lines: int) -> str:
    """Less the first lines of its reasoning, which ends at the closing tag or else before the last line."""
    end = thinking_end(response)
    end = response.rstrip().rfind("\n") + 1 if end is None else end
    opening = OPENING.match(response, 0, end)
    start = opening.end() if opening else 0
    hidden = list(LINE.finditer(response, start, end))[:lines]
    return response[:start] + response[hidden[-1].end() if hidden else start :]


class LatentLearner(Learner):
    def __init__(self, name: str, stage: LatentStage, course: Course) -> None:
        self.stage, self.course, self.updates = stage, course, stage.updates
        require_enough(name, len(self._examples(random.Random(0), CHECKED, 0)), CHECKED)

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        stage, rng = self.stage, self.course.rng(update)
        # Rounded at random, so that the loss of each step comes on gradually.
        due = stage.hide * (update + 1) / max(1, stage.ramp * stage.updates)
        examples = self._examples(rng, stage.batch, min(stage.hide, math.floor(due + rng.random())))
        yield imitate(self.course.model, examples) if examples else {}

    def _examples(self, rng: random.Random, count: int, hidden: int) -> list[Example]:
        course, thoughts = self.course, thoughts_of(self.course.model.network)
        traces: list[tuple[Problem, str]]
        if course.imported:
            lines, traces = hidden, [(r.problem, r.response) for r in rng.choices(course.imported, k=count)]
        else:
            lines, problems = hidden * LINES[course.model.card.form], rng.choices(course.problems, k=count)
            traces = [(problem, course.solution(problem, rng, answered=True)) for problem in problems]
        markers = [thoughts.marker] * hidden * self.stage.thoughts if thoughts else []
        encoded = course.encode_texts([(problem, without_steps(text, lines)) for problem, text in traces])
        return [
            Example(each.prompt_ids, markers + each.ids, list(range(len(markers))))
            for each in encoded
            if each and len(each.prompt_ids) + len(markers) + len(each.ids) <= course.model.context
        ]
