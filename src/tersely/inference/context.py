"""One problem's calls to a sampler, with their budget and their cost."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tersely.core.concurrency import together
from tersely.core.decoding import MAX_TOKENS, Decoding
from tersely.core.errors import CallError
from tersely.core.records import Problem
from tersely.core.trajectory import Chat, Trajectory
from tersely.inference.sampler import Request, Sampler
from tersely.tasks import Task

VARIED = 0.7  # the temperature at which samples differ, where the usual decoding is greedy
NOTHING = Trajectory.of("", "length")


class OutOfBudget(Exception):
    """No more may be written for this problem."""


def derive_seed(*parts: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


@dataclass
class SolverContext:
    """A strategy is given this and nothing else, and its problem has no gold answer."""

    sampler: Sampler
    task: Task
    problem: Problem
    decoding: Decoding
    seed: int
    listener: Callable[[str], None] | None = None  # hears the answer as it is written, where that can be
    budget: int | None = None  # tokens that it may write

    best: Trajectory = NOTHING  # the answer, should the budget run out now
    first: Trajectory | None = None  # the attempt that a strategy goes on to revise
    calls: list[Trajectory] = field(default_factory=list)
    reasoning: list[tuple[str, str]] = field(default_factory=list)  # each prefill, and the response after it
    scorer_tokens: int = 0  # that reward models read
    scorer_seconds: float = 0.0
    streamed: str = ""
    _requests: itertools.count = field(default_factory=itertools.count)

    @property
    def tokens(self) -> int:
        return sum(call.written for call in self.calls)

    @property
    def prompt_tokens(self) -> int:
        """Calls that share a prompt share its reading, and a prefill was counted when it was written."""
        counts = defaultdict[Chat, list[tuple[bool, int]]](list)
        for call in self.calls:
            counts[call.turns[:-1]].append((call.usage.estimated, call.usage.prompt_tokens or 0))
        return sum(min(own)[1] for own in counts.values()) + self.scorer_tokens

    @property
    def varied(self) -> float | None:
        """A temperature at which samples differ. None leaves it to the server."""
        return VARIED if self.decoding.temperature == 0 else self.decoding.temperature

    @property
    def room(self) -> int:
        """The longest that the next response can be."""
        left = self.decoding.limit if self.budget is None else self.budget - self.tokens
        return min(self.decoding.limit, left)

    def request(self, **changes: Any) -> Request:
        """The problem's request. Each has a seed of its own, and the nth is the same in every strategy."""
        seed = derive_seed(self.seed, next(self._requests))
        usual: dict[str, Any] = {"temperature": self.decoding.temperature}
        return Request.of(self.sampler.metadata, self.task, self.problem, seed)._replace(**usual | changes)

    async def generate_all(self, requests: Sequence[Request], aside: bool = False) -> list[Trajectory]:
        """Replies to as many of the requests as the budget allows. An aside is no step of the reasoning.

        Under a budget they go in waves that are sure to fit, so the outcome does not depend on timing.
        """
        replies: list[Trajectory] = []
        while len(replies) < len(requests) and (room := self.room) > 0:
            wave = [r._replace(max_tokens=min(r.max_tokens or room, room)) for r in requests[len(replies) :]]
            if self.budget is not None:
                totals = itertools.accumulate(request.max_tokens or 0 for request in wave)
                left = self.budget - self.tokens
                wave = [request for request, total in zip(wave, totals, strict=True) if total <= left]
            # One failure does not cancel the others: they are being paid for, and a second run can use them.
            for outcome in await together(self._call(request, aside) for request in wave):
                if isinstance(outcome, CallError):
                    raise outcome
                replies.append(outcome)
        if requests and not replies:
            raise OutOfBudget
        return replies

    async def generate(self, request: Request, aside: bool = False) -> Trajectory:
        return (await self.generate_all([request], aside))[0]

    async def stream(self, request: Request) -> Trajectory:
        """Generate a part of the answer that will not be taken back, so that the listener can hear it."""
        if self.listener:
            prefill, stop = request.prefill, request.stop_callback
            self._pass_on(prefill[len(self.streamed) :] if prefill.startswith(self.streamed) else "")
            request = request._replace(
                stop_callback=lambda text: self._pass_on(text) or bool(stop and stop(text))
            )
        self.best = await self.generate(request)
        return self.best

    def _pass_on(self, piece: str) -> bool:
        if self.listener and piece:
            self.streamed += piece
            self.listener(piece)
        return False

    async def _call(self, request: Request, aside: bool) -> Trajectory | CallError:
        limit = request.max_tokens or 0
        try:
            reply = await self.sampler.generate(
                request if limit <= MAX_TOKENS else request._replace(max_tokens=None)
            )
        except CallError as error:
            return error
        self.calls.append(reply)
        if not aside:
            self.reasoning.append((request.prefill, reply.response))
        if reply.written > limit and (self.budget is not None or limit < self.decoding.limit):
            return CallError(f"the server wrote {reply.written:,} tokens where the budget was {limit:,}")
        return reply
