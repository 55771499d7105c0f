"""One completion while an engine writes it."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from tersely.core.decoding import Sampling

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
    aborted: bool = False  # set it to end the sequence where it stands
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # in the sampled distribution; at 1 when greedy
    draft: Sequence[int] = ()
    draws: list[float] = field(init=False)  # for the next token, and for one after each drafted token
    rng: random.Random = field(init=False)

    def __post_init__(self) -> None:
        self.rng = random.Random(f"{self.seed} {self.prompt}")
        self.draws = [1 - self.rng.random()]

    def length(self, more: int = 0) -> int:
        """Its positions in the cache after that many more tokens."""
        return len(self.prompt) + min(self.max_tokens, len(self.ids) + more)

    def open_choices(self) -> list[list[int]]:
        return [choice for choice in self.choices if choice[: len(self.ids)] == self.ids]

    def allowed_ids(self) -> list[int]:
        return sorted({choice[len(self.ids)] for choice in self.open_choices()})

    def propose(self, drafting: bool) -> list[int]:
        """The tokens to feed next: its last one, and any draft."""
        self.draft = ()
        if drafting and self.drafter:
            self.draft = self.drafter(self.ids)[: self.max_tokens - len(self.ids) - 1]
        while len(self.draws) <= len(self.draft):
            self.draws.append(1 - self.rng.random())
        return [self.ids[-1], *self.draft]

    def accept(self, tokens: list[int], logprobs: list[float], at: int = 0) -> bool:
        """Take the token at `at`, and one more for each right draft. Returns whether it ended."""
        count, ids = 1, self.ids
        for guess in self.draft:
            if tokens[at + count - 1] != guess or guess in self.stop_ids:
                break
            count += 1
        ids += tokens[at : at + count]
        self.logprobs += logprobs[at : at + count]
        del self.draws[:count]
        return (
            ids[-1] in self.stop_ids
            or len(ids) == self.max_tokens
            or (bool(self.choices) and len(self.open_choices()) == 1)
            or bool(self.loops and len(ids) % LOOP_CHECK < count and self.loops(ids))
        )
