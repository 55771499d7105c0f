"""Continuous batching: which sequences run at each step. It knows nothing of tensors."""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tersely.inference.sequence import SequenceState
from tersely.models.cpu.attention import PAGE

REFILL_AT = 0.8  # of the batch
LOOKAHEAD = 128  # tokens that a sequence is expected to grow by, when it is admitted
CHECK_EVERY = 32  # tokens that a sequence may write, between looks at how full the cache is


@dataclass
class Scheduler:
    """Sequences are admitted by the cache that they use now, so a high limit costs nothing until it is used.

    When they outgrow it, the shortest wait again, and are prefilled afresh once there is room.
    """

    max_sequences: int
    max_cached_tokens: int
    padded: bool  # every sequence takes as much cache as the longest; otherwise prompts share pages
    refills: bool  # sequences can join while others are running
    lookahead: int = LOOKAHEAD
    waiting: deque[SequenceState] = field(default_factory=deque)
    running: list[SequenceState] = field(default_factory=list)

    def admit(self) -> list[SequenceState]:
        """Move as many as fit to the end of `running`. It waits until a good many do, to prefill together."""
        if not self.waiting or len(self.running) > REFILL_AT * self.max_sequences * self.refills:
            return []
        first = len(self.running)
        queued = list(itertools.islice(self.waiting, self.max_sequences - first))
        used = list(self._cached([*self.running, *queued], self.lookahead))
        if first and used[first - 1] > REFILL_AT * self.max_cached_tokens:
            return []
        fitting = max(1, bisect.bisect_right(used, self.max_cached_tokens))
        self.running += [self.waiting.popleft() for _ in range(fitting - first)]
        return self.running[first:]

    def preempt(self) -> list[int]:
        """Queue those that would not fit until the next check again, and return their places."""
        running = self.running
        order = sorted(range(len(running)), key=lambda place: -running[place].length())
        used = list(self._cached([running[place] for place in order], CHECK_EVERY))
        places = order[max(1, bisect.bisect_right(used, self.max_cached_tokens)) :]
        for place in reversed(places):
            running[place].propose(spare=0)
            self.waiting.appendleft(running[place])
        return sorted(places)

    def remove(self, places: list[int]) -> list[int]:
        """Returns the old places of those that are left. The last ones fill the gaps."""
        kept = list(range(len(self.running)))
        for place in reversed(places):
            kept[place] = kept[-1]
            kept.pop()
        self.running = [self.running[place] for place in kept]
        return kept

    def _cached(self, sequences: Sequence[SequenceState], more: int) -> Iterator[int]:
        """The positions that the first one, two and so on would hold, after that many more tokens."""
        if self.padded:
            longest = itertools.accumulate((each.length(more) for each in sequences), max)
            yield from (count * length for count, length in enumerate(longest, 1))
            return
        shared, own = set[int](), 0
        for sequence in sequences:
            shared.update(pages := _prompt_pages(sequence.prompt))
            own += -(-sequence.length(more) // PAGE) - len(pages)
            yield PAGE * (len(shared) + own)


@lru_cache(256)
def _prompt_pages(prompt: tuple[int, ...]) -> list[int]:
    """A hash for each page that another sequence could share, of all the ids up to its end."""
    pages = (prompt[start : start + PAGE] for start in range(0, len(prompt) - PAGE, PAGE))
    return list(itertools.accumulate(pages, lambda before, page: hash((before, page)), initial=0))[1:]
