"""What a stage is given: its model and sampler, its problems, and a way to turn text into tokens to learn."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tersely.core.decoding import NO_LIMIT
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.records import Demonstration, Episode, Problem
from tersely.core.trajectory import Chat, Tokens
from tersely.data.rows import Row
from tersely.inference.local import LocalSampler
from tersely.models.local import LocalModel
from tersely.tasks import Solver, Task
from tersely.tasks.puzzles.styles import Style
from tersely.training.distributed import Distributed

if TYPE_CHECKING:
    from tersely.training.model_loader import ModelLoader


@dataclass
class StageContext:
    name: str
    sampler: LocalSampler
    task: Task
    problems: Sequence[Problem]
    seed: str = ""
    imported: Sequence[Row] = ()  # the traces or pairs in the stage's file
    max_tokens: int | None = None  # a limit for training alone
    distributed: Distributed = field(default_factory=Distributed)
    loader: "ModelLoader" = field(default=None)  # type: ignore[assignment]
    shown: Sequence[tuple[Episode, float]] = ()  # the latest rollouts for the log, with their scores

    @property
    def model(self) -> LocalModel:
        return self.sampler.model

    @property
    def solver(self) -> Solver:
        assert self.task.solver  # a recipe that needs one was refused otherwise
        return self.task.solver

    @property
    def limit(self) -> int | None:
        return self.max_tokens or self.model.metadata.max_tokens

    def rng(self, update: int) -> random.Random:
        return random.Random(f"{self.seed} update {update}")

    def chat(self, problem: Problem) -> Chat:
        return self.model.metadata.chat(self.task, problem)

    def demonstrate(self, style: Style, problems: Sequence[Problem], rng: random.Random) -> list[Tokens]:
        form = self.model.metadata.form
        shown = [(problem, self.solver.demonstrate(problem, style, form, rng)) for problem in problems]
        encoded = self.encode([(self.chat(problem), each) for problem, each in shown if each])
        return list(filter(None, encoded))

    def encode_texts(self, responses: Sequence[tuple[Problem, str]]) -> list[Tokens | None]:
        return self.encode([(self.chat(problem), Demonstration(text)) for problem, text in responses])

    def encode(self, replies: Sequence[tuple[Chat, Demonstration]]) -> list[Tokens | None]:
        """None stands for a reply over the model's limits, which is never cut.

        A reply is encoded apart from its prompt, so no chat template can rewrite it.
        """
        model, renderer, encoded = self.model, self.model.renderer, list[Tokens | None]()
        prompts = [self.sampler.encode_prompt(chat) for chat, _ in replies]
        texts = [renderer.continuation(p, reply.text) for p, (_, reply) in zip(prompts, replies, strict=True)]
        encodings = renderer.backend.encode_batch(texts, add_special_tokens=False)
        for prompt, (_, reply), text, encoding in zip(prompts, replies, texts, encodings, strict=True):
            ids, shift = encoding.ids + [renderer.end_id] * reply.finished, len(text) - len(reply.text)
            loss_mask = bytearray(b"\1" * len(ids))
            for at in (at for span in reply.masked for at in range(*span)):
                if (token := encoding.char_to_token(at + shift)) is not None:
                    loss_mask[token] = 0
            fits = len(ids) <= min(self.limit or NO_LIMIT, model.context - len(prompt))
            encoded.append(Tokens(prompt, ids, bytes(loss_mask)) if fits else None)
        return encoded

    def require_enough(self, kept: int, made: int, *, quietly: bool = False) -> None:
        if 2 * kept < made:
            raise InputError(
                f"most of stage {self.name}'s traces are over the limit ({made - kept:,} of {made:,}); "
                "raise max_tokens or the stage's max_steps, or ask for shorter traces"
            )
        if kept < made and not quietly:
            note(f"{self.name}: left out {made - kept:,} of {made:,} traces over max_tokens or max_steps")
