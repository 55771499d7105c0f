"""Supervised training on demonstrations."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tersely.errors import InputError
from tersely.models.local import LocalModel
from tersely.progress import note, progress
from tersely.records import Problem
from tersely.steps.forms import Action, write
from tersely.steps.styles import Style
from tersely.tasks import Task
from tersely.training.gradients import backward
from tersely.training.recipe import SftStage

CHUNK = 2_000  # demonstrations made and encoded at a time


class Example(NamedTuple):
    prompt_ids: list[int]
    ids: list[int]
    untaught: list[int]  # positions in `ids` that take no loss


@dataclass(frozen=True)
class Course:
    """What a stage teaches, and to which model."""

    model: LocalModel
    task: Task
    problems: Sequence[Problem]
    seed: str

    def demonstrate(self, style: Style, problems: Sequence[Problem], rng: random.Random) -> list[Example]:
        explored = ((problem, style.explore(self.task, problem, rng)) for problem in problems)
        return self.encode(
            [(problem, actions) for problem, actions in explored if actions], give_up=style.tries > 1
        )

    def encode(self, traces: Sequence[tuple[Problem, list[Action]]], give_up: bool = False) -> list[Example]:
        """Leaves out, and never cuts, a trace that is over the model's limits.

        A response is encoded apart from its prompt, so no chat template can rewrite it.
        """
        if not traces:
            return []
        model, card = self.model, self.model.card
        prompts = model.encode_prompts([card.write_prompt(self.task, problem) for problem, _ in traces])
        texts = [write(self.task, problem, actions, card.form, give_up) for problem, actions in traces]
        encodings = model.tokenizer.backend_tokenizer.encode_batch(
            [t.text for t in texts], add_special_tokens=False
        )
        stop, examples = [model.tokenizer.eos_token_id], []
        for prompt, written, encoding in zip(prompts, texts, encodings, strict=True):
            ids = encoding.ids + stop * written.finished
            if len(ids) <= min(card.max_tokens, model.context - len(prompt)):
                tokens = {encoding.char_to_token(at) for span in written.untaught for at in range(*span)}
                examples.append(Example(prompt, ids, sorted(tokens - {None})))
        return examples


def imitate(model: LocalModel, examples: Sequence[Example]) -> dict[str, float]:
    """Accumulate the gradient of the mean cross-entropy over the examples' taught tokens."""
    taught = sum(len(example.ids) - len(example.untaught) for example in examples)

    def cross_entropy(indices: list[int], logp: Tensor) -> tuple[Tensor, dict[str, float]]:
        batch = [examples[index] for index in indices]
        starts = list(itertools.accumulate((len(example.ids) for example in batch), initial=0))
        weights = np.full(starts.pop(), 1 / taught, dtype=np.float32)
        weights[[start + at for start, e in zip(starts, batch, strict=True) for at in e.untaught]] = 0
        loss = -(logp * torch.from_numpy(weights).to(logp.device)).sum()
        return loss, {"loss": loss.item(), "supervised_tokens": len(weights)}

    return backward(model, examples, cross_entropy)


class SftLearner:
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
        shuffled = rng.sample(self.course.problems, len(self.course.problems))
        problems = list(itertools.islice(itertools.cycle(shuffled), wanted))
        examples: list[Example] = []
        with progress(f"{name} traces", wanted) as advance:
            for start in range(0, wanted, CHUNK):
                examples += self.course.demonstrate(self.stage, problems[start : start + CHUNK], rng)
                advance(min(CHUNK, wanted - start))
        if dropped := wanted - len(examples):
            note(f"{name}: left out {dropped:,} of {wanted:,} traces that were over max_tokens or max_steps")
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


def require_enough(name: str, kept: int, made: int) -> None:
    if 2 * kept < made:
        raise InputError(
            f"most of stage {name}'s traces are over the limit ({made - kept:,} of {made:,}); "
            "raise max_tokens or the stage's max_steps, or ask for shorter traces"
        )
