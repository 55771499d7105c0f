"""What a stage teaches and to which model, and how its material becomes token ids."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tersely.core.decoding import NO_LIMIT, Decoding
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.core.records import Problem
from tersely.core.trajectory import Chat
from tersely.data.rows import Row
from tersely.models.local import LocalModel
from tersely.tasks import Puzzle, Task
from tersely.tasks.puzzles.forms import Action, Written, write
from tersely.tasks.puzzles.styles import Style, follow
from tersely.training.recipe import SamplingStage


class Example(NamedTuple):
    prompt_ids: list[int]
    ids: list[int]
    untaught: list[int]  # positions in `ids` that take no loss


@dataclass(frozen=True)
class Course:
    model: LocalModel
    task: Task
    problems: Sequence[Problem]
    seed: str
    imported: Sequence[Row] = ()  # the traces or pairs in the stage's file
    max_tokens: int | None = None  # a limit for training alone

    @property
    def puzzle(self) -> Puzzle:
        assert isinstance(self.task, Puzzle)  # a recipe that needs a solver was refused otherwise
        return self.task

    @property
    def limit(self) -> int | None:
        return self.max_tokens or self.model.card.max_tokens

    def decoding(self, stage: SamplingStage) -> Decoding:
        return self.model.card.decoding(stage.temperature, stage.max_tokens or self.limit)

    def rng(self, update: int) -> random.Random:
        return random.Random(f"{self.seed} update {update}")

    def demonstrate(self, style: Style, problems: Sequence[Problem], rng: random.Random) -> list[Example]:
        explored = ((problem, style.explore(self.puzzle, problem, rng)) for problem in problems)
        return self.encode([(problem, actions) for problem, actions in explored if actions], style.gives_up)

    def encode(self, traces: Sequence[tuple[Problem, list[Action]]], give_up: bool = False) -> list[Example]:
        task, form = self.puzzle, self.model.card.form
        written = [(self.prompt(p), write(task, p, actions, form, give_up)) for p, actions in traces]
        return list(filter(None, self._encode(written)))

    def prompt(self, problem: Problem) -> Chat:
        return self.model.card.chat(self.task, problem)

    def solution(self, problem: Problem, rng: random.Random, answered: bool = False) -> str:
        """The solver's steps with no detour, and if asked for the plain answer after them."""
        task, path = self.puzzle, self.puzzle.solve(problem, rng)
        text = write(task, problem, follow(problem.start, path), self.model.card.form).text
        return f"{text}Answer: {task.plain_answer(problem, path)}" if answered else text

    def encode_texts(self, responses: Sequence[tuple[Problem, str]]) -> list[Example | None]:
        return self.encode_replies([(self.prompt(problem), text) for problem, text in responses])

    def encode_replies(self, replies: Sequence[tuple[Chat, str]]) -> list[Example | None]:
        return self._encode([(prompt, Written(text, [], True)) for prompt, text in replies])

    def _encode(self, responses: Sequence[tuple[Chat, Written]]) -> list[Example | None]:
        """None stands for a response over the model's limits, which is never cut.

        A response is encoded apart from its prompt, so no chat template can rewrite it.
        """
        if not responses:
            return []
        model, limit = self.model, self.limit or NO_LIMIT
        prompts = model.encode_prompts([prompt for prompt, _ in responses])
        texts = [model.template.continuation(p, w.text) for p, (_, w) in zip(prompts, responses, strict=True)]
        encodings = model.tokenizer.backend_tokenizer.encode_batch(texts, add_special_tokens=False)
        examples: list[Example | None] = []
        for prompt, (_, written), text, encoding in zip(prompts, responses, texts, encodings, strict=True):
            ids = encoding.ids + [model.end_id] * written.finished
            shift = len(text) - len(written.text)
            tokens = {encoding.char_to_token(at + shift) for span in written.untaught for at in range(*span)}
            fits = len(ids) <= min(limit, model.context - len(prompt))
            examples.append(Example(prompt, ids, sorted(tokens - {None})) if fits else None)
        return examples


def require_enough(name: str, kept: int, made: int, *, quietly: bool = False) -> None:
    if 2 * kept < made:
        raise InputError(
            f"most of stage {name}'s traces are over the limit ({made - kept:,} of {made:,}); "
            "raise max_tokens or the stage's max_steps, or ask for shorter traces"
        )
    if kept < made and not quietly:
        note(f"{name}: left out {made - kept:,} of {made:,} traces that were over max_tokens or max_steps")
