"""One completion while an engine writes it."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from tersely.core.decoding import Sampling
from tersely.inference.drafts import RepeatDrafter

LOOP_CHECK = 128  # tokens, between looks for a loop


@dataclass(slots=True, eq=False)
class SequenceState:
    """Each position has a random draw of its own, and a drafted token stays only if that draw picks it.

    So neither the drafts nor the rest of the batch can change what is sampled.
    """

    prompt: tuple[int, ...]
    seed: int
    max_tokens: int
    sampling: Sampling
    stop_ids: Collection[int] = ()
    drafter: Callable[[list[int]], Sequence[int]] | None = None  # guesses what follows the ids so far
    choices: Sequence[list[int]] = ()  # it must begin like one of these, and ends once only one is left
    loops: Callable[[list[int]], bool] | None = None  # if it says so, the sequence is cut off
    watched: bool = False  # each token must be seen before the next is written
    aborted: bool = False  # set it to end the sequence where it stands
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # in the sampled distribution; at 1 when greedy
    draft: Sequence[int] = ()
    draws: list[float] = field(default_factory=list)  # for the next tokens
    rng: random.Random = field(init=False)
    repeats: RepeatDrafter | None = None

    def __post_init__(self) -> None:
        self.rng = random.Random(f"{self.seed} {self.prompt}")

    def length(self, more: int = 0) -> int:
        """Its positions in the cache after that many more tokens."""
        return len(self.prompt) + min(self.max_tokens, len(self.ids) + more)

    def open_choices(self) -> list[list[int]]:
        return [choice for choice in self.choices if choice[: len(self.ids)] == self.ids]

    def allowed_ids(self) -> list[int]:
        return sorted({choice[len(self.ids)] for choice in self.open_choices()})

    def room(self) -> int:
        """The tokens that it may write at one go. A loop is looked for at the same lengths in any batch."""
        if self.watched or self.choices:
            return 1
        return min(self.max_tokens - len(self.ids), LOOP_CHECK - len(self.ids) % LOOP_CHECK)

    def next_draws(self, count: int) -> list[float]:
        uniform = self.rng.random
        self.draws += [1 - uniform() for _ in range(count - len(self.draws))]
        return self.draws[:count]

    def propose(self, spare: int) -> list[int]:
        """The tokens to feed next: its last one, and a draft if the step has rows to spare.

        A task's drafter is nearly always right, so its drafts may take more rows than are spare.
        """
        self.draft = ()
        if spare > 0 and (most := self.room() - 1):
            if self.drafter:
                self.draft = self.drafter(self.ids)[:most]
            else:
                self.repeats = self.repeats or RepeatDrafter(self.prompt)
                self.draft = self.repeats(self.ids)[: min(most, spare)]
        return [self.ids[-1], *self.draft]

    def accept(self, tokens: list[int], logprobs: list[float], at: int = 0) -> bool:
        """Take the token at `at`, and one more for each right draft. Returns whether it ended."""
        end = at + 1
        for guess in self.draft:
            if tokens[end - 1] != guess or guess in self.stop_ids:
                break
            end += 1
        return self.extend(tokens[at:end], logprobs[at:end])

    def extend(self, tokens: list[int], logprobs: list[float]) -> bool:
        """Returns whether it ended."""
        (ids := self.ids).extend(tokens)
        self.logprobs += logprobs
        del self.draws[: len(tokens)]
        return (
            ids[-1] in self.stop_ids
            or len(ids) == self.max_tokens
            or (bool(self.choices) and len(self.open_choices()) == 1)
            or bool(self.loops and len(ids) % LOOP_CHECK == 0 and self.loops(ids))
        )
