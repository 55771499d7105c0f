"""Continuous batching: which sequences run at each step. It knows nothing of tensors."""

from collections import deque
from dataclasses import dataclass, field

from tersely.inference.sequence import SequenceState

REFILL_AT = 0.8  # of the batch
LOOKAHEAD = 128  # tokens that a sequence is expected to grow by, when it is admitted
CHECK_EVERY = 32  # steps, between looks at how full the cache is


@dataclass
class Scheduler:
    """Sequences are admitted by the cache that they use now, so a high limit costs nothing until it is used.

    When they outgrow it, the shortest wait again, and are prefilled afresh once there is room.
    """

    max_sequences: int
    max_cached_tokens: int
    padded: bool  # every sequence takes as much cache as the longest
    refills: bool  # sequences can join while others are running
    lookahead: int = LOOKAHEAD
    waiting: deque[SequenceState] = field(default_factory=deque)
    running: list[SequenceState] = field(default_factory=list)

    def admit(self) -> list[SequenceState]:
        """Move as many as fit to the end of `running`. It waits until a good many do, to prefill together."""
        if not self.waiting or len(self.running) > REFILL_AT * self.max_sequences * self.refills:
            return []
        lengths, first = [each.length(self.lookahead) for each in self.running], len(self.running)
        if self._cached(lengths) > REFILL_AT * self.max_cached_tokens:
            return []
        while self.waiting and len(lengths) < self.max_sequences:
            lengths.append(self.waiting[0].length(self.lookahead))
            if len(lengths) > 1 and self._cached(lengths) > self.max_cached_tokens:
                break
            self.running.append(self.waiting.popleft())
        return self.running[first:]

    def preempt(self) -> list[int]:
        """Queue those that would not fit until the next check again, and return their places."""
        lengths = [each.length(CHECK_EVERY) for each in self.running]
        kept, places = sorted(range(len(lengths)), key=lambda place: -lengths[place]), []
        while len(kept) > 1 and self._cached([lengths[place] for place in kept]) > self.max_cached_tokens:
            places.append(kept.pop())
            (sequence := self.running[places[-1]]).propose(drafting=False)
            self.waiting.appendleft(sequence)
        return sorted(places)

    def remove(self, places: list[int]) -> list[int]:
        """Returns the old places of those that are left. The last ones fill the gaps."""
        kept = list(range(len(self.running)))
        for place in reversed(places):
            kept[place] = kept[-1]
            kept.pop()
        self.running = [self.running[place] for place in kept]
        return kept

    def _cached(self, lengths: list[int]) -> int:
        return len(lengths) * max(lengths, default=0) if self.padded else sum(lengths)
