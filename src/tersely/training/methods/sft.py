"""Supervised training on demonstrations, made by a solver or read from a file."""

import itertools
import random
from collections.abc import Iterator
from functools import reduce

from pydantic import Field

from tersely.core.progress import progress
from tersely.core.trajectory import Tokens
from tersely.tasks.puzzles.styles import Style
from tersely.training.context import StageContext
from tersely.training.gradients import sft_loss
from tersely.training.stage import ImitatingStage, Logs, StageName, Trainer

CHUNK = 2_000  # demonstrations made and encoded at a time
CHECKED = 50  # whose length is tried before training


class SftStage(ImitatingStage):
    exploration: Style = Style()
    traces: int = Field(64_000, ge=1, le=10**7, description="the most demonstrations to make")
    joined: int = Field(1, ge=1, le=64, description="traces of different problems in each sequence")
    match: list[StageName] = Field([], description="train on as many tokens as these stages did")

    def trainer(self, context: StageContext) -> Trainer:
        return SftTrainer(self, context)

    @property
    def matched(self) -> list[str]:
        return self.match

    def check(self, context: StageContext, prompt_tokens: int) -> None:
        if not self.file:
            problems = context.problems[:CHECKED]
            made = context.demonstrate(self.exploration, problems, random.Random(0))
            context.require_enough(len(made), len(problems), quietly=True)


class SftTrainer(Trainer[SftStage]):
    def __init__(self, stage: SftStage, context: StageContext) -> None:
        super().__init__(stage, context)
        wanted = stage.traces if stage.match else min(stage.traces, stage.updates * stage.batch)
        self.examples = self._demonstrations(wanted)
        self._epoch, self._order = -1, self.examples
        if stage.match:
            self.updates = 0
            tokens = sum(context.loader.run.cost(name).supervised_tokens for name in stage.match)
            while tokens > 0 or not self.updates:
                tokens -= sum(len(example.ids) for example in self._batch(self.updates))
                self.updates += 1

    def train_step(self, update: int) -> Iterator[Logs]:
        """Joined traces teach a scratch model to find its problem wherever that stands."""
        batch, size = self._batch(update), self.stage.joined
        joined = [reduce(Tokens.then, batch[at : at + size]) for at in range(0, len(batch), size)]
        yield sft_loss(self.context, joined)

    def _demonstrations(self, wanted: int) -> list[Tokens]:
        context, rng, examples = self.context, random.Random(self.context.seed), list[Tokens]()
        if context.imported:
            rows = rng.sample(context.imported, wanted := min(wanted, len(context.imported)))
            examples += filter(None, context.encode_texts([(row.problem, row.response) for row in rows]))
        else:
            shuffled = rng.sample(context.problems, len(context.problems))
            problems = list(itertools.islice(itertools.cycle(shuffled), wanted))
            with progress(f"{context.name} traces", wanted) as advance:
                for start in range(0, wanted, CHUNK):
                    chunk = problems[start : start + CHUNK]
                    examples += context.demonstrate(self.stage.exploration, chunk, rng)
                    advance(min(CHUNK, wanted - start))
        context.require_enough(len(examples), wanted)
        return examples

    def _batch(self, update: int) -> list[Tokens]:
        batch = []
        for position in range(update * self.stage.batch, (update + 1) * self.stage.batch):
            epoch, index = divmod(position, len(self.examples))
            if epoch != self._epoch:
                rng = random.Random(f"{self.context.seed} epoch {epoch}")
                self._epoch, self._order = epoch, rng.sample(self.examples, len(self.examples))
            batch.append(self._order[index])
        return batch
