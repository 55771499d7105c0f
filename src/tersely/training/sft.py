"""Supervised training on demonstrations, made by a solver or read from a file."""

import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tersely.core.progress import progress
from tersely.models.local import LocalModel
from tersely.models.scoring import Reading
from tersely.training.course import Course, Example, require_enough
from tersely.training.gradients import backward
from tersely.training.loop import Learner
from tersely.training.recipe import SftStage

CHUNK = 2_000  # demonstrations made and encoded at a time


def imitate(model: LocalModel, examples: Sequence[Example]) -> dict[str, float]:
    """Accumulate the gradient of the mean cross-entropy over the examples' taught tokens."""
    taught = sum(len(example.ids) - len(example.untaught) for example in examples)

    def cross_entropy(indices: list[int], reading: Reading) -> tuple[Tensor, dict[str, float]]:
        batch = [examples[index] for index in indices]
        starts = list(itertools.accumulate((len(example.ids) for example in batch), initial=0))
        weights = np.full(starts.pop(), 1 / taught, dtype=np.float32)
        weights[[start + at for start, e in zip(starts, batch, strict=True) for at in e.untaught]] = 0
        loss = -(reading.logp * torch.from_numpy(weights).to(reading.logp.device)).sum()
        return loss, {"loss": loss.item(), "supervised_tokens": len(weights)}

    return backward(model, examples, cross_entropy)


class SftLearner(Learner):
    def __init__(self, name: str, stage: SftStage, course: Course, match_tokens: int) -> None:
        self.stage, self.course = stage, course
        wanted = stage.traces if stage.match else min(stage.traces, stage.updates * stage.batch)
        self.examples = self._demonstrations(name, wanted)
        self._epoch, self._order = -1, self.examples
        self.updates = 0 if stage.match else stage.updates
        while stage.match and (match_tokens > 0 or not self.updates):
            match_tokens -= sum(len(example.ids) for example in self._batch(self.updates))
            self.updates += 1

    def _demonstrations(self, name: str, wanted: int) -> list[Example]:
        rng = random.Random(self.course.seed)
        course, examples = self.course, list[Example]()
        if course.imported:
            rows = rng.sample(course.imported, wanted := min(wanted, len(course.imported)))
            examples += filter(None, course.encode_texts([(row.problem, row.response) for row in rows]))
        else:
            shuffled = rng.sample(course.problems, len(course.problems))
            problems = list(itertools.islice(itertools.cycle(shuffled), wanted))
            with progress(f"{name} traces", wanted) as advance:
                for start in range(0, wanted, CHUNK):
                    examples += course.demonstrate(self.stage, problems[start : start + CHUNK], rng)
                    advance(min(CHUNK, wanted - start))
        require_enough(name, len(examples), wanted)
        return examples

    def _batch(self, update: int) -> list[Example]:
        batch = []
        for position in range(update * self.stage.batch, (update + 1) * self.stage.batch):
            epoch, index = divmod(position, len(self.examples))
            if epoch != self._epoch:
                rng = random.Random(f"{self.course.seed} epoch {epoch}")
                self._epoch, self._order = epoch, rng.sample(self.examples, len(self.examples))
            batch.append(self._order[index])
        return batch

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        batch, size = self._batch(update), self.stage.joined
        yield imitate(self.course.model, [join(batch[at : at + size]) for at in range(0, len(batch), size)])


def join(examples: Sequence[Example]) -> Example:
    """One after another, so that a scratch model learns to find its problem wherever that stands."""
    first, *rest = examples
    ids, untaught = list(first.ids), list(first.untaught)
    for example in rest:
        untaught += range(len(ids), start := len(ids) + len(example.prompt_ids))
        untaught += [start + at for at in example.untaught]
        ids += example.prompt_ids + example.ids
    return Example(first.prompt_ids, ids, untaught)
