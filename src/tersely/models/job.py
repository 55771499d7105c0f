"""One problem's calls to a model, with their budget and their cost."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tersely.core.concurrency import together
from tersely.core.decoding import MAX_TOKENS, Decoding
from tersely.core.errors import CallError
from tersely.core.records import Problem, Reply
from tersely.core.trajectory import Chat
from tersely.models.base import Backend, Request
from tersely.tasks import Task

VARIED = 0.7  # the temperature at which samples differ, where the usual decoding is greedy
NOTHING = Reply("", "length")


class OutOfBudget(Exception):
    """The job may write no more."""


def derive_seed(*parts: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


@dataclass
class Job:
    """A strategy's job holds a problem without its gold answer, and a strategy is given nothing else."""

    backend: Backend
    task: Task
    problem: Problem
    decoding: Decoding
    seed: int
    listener: Callable[[str], None] | None = None  # hears the answer as it is written, where that can be
    budget: int | None = None  # tokens that it may write

    best: Reply = NOTHING  # the answer, should the budget run out now
    first: Reply | None = None  # the attempt that a strategy goes on to revise
    replies: list[Reply] = field(default_factory=list)
    written: list[tuple[str, str]] = field(default_factory=list)  # reasoning, each piece after its lead
    read: dict[Chat, list[tuple[bool, int]]] = field(default_factory=dict)  # each count, and if estimated
    scored: int = 0  # tokens that reward models read
    scoring_seconds: float = 0.0
    heard: str = ""
    _attempts: itertools.count = field(default_factory=itertools.count)

    @property
    def tokens(self) -> int:
        return sum(reply.tokens for reply in self.replies)

    @property
    def prompt_tokens(self) -> int:
        """Calls that share a prompt share its reading, and a lead was counted when it was written."""
        return sum(min(counts)[1] for counts in self.read.values()) + self.scored

    @property
    def varied(self) -> float | None:
        """None leaves it to the server."""
        return VARIED if self.decoding.temperature == 0 else self.decoding.temperature

    @property
    def room(self) -> int:
        """The longest that the next response can be."""
        left = self.decoding.limit if self.budget is None else self.budget - self.tokens
        return min(self.decoding.limit, left)

    def request(self, **changes: Any) -> Request:
        """The problem's request. Each has a seed of its own, and the nth is the same in every strategy."""
        seed = derive_seed(self.seed, next(self._attempts))
        usual: dict[str, Any] = {"temperature": self.decoding.temperature}
        return self.backend.card.request(self.task, self.problem, seed)._replace(**usual | changes)

    async def ask(self, requests: Sequence[Request], aside: bool = False) -> list[Reply]:
        """Replies to as many of the requests as the budget allows. An aside is no step of the reasoning.

        Under a budget they go in waves that are sure to fit, so the outcome does not depend on timing.
        """
        replies: list[Reply] = []
        while len(replies) < len(requests) and (room := self.room) > 0:
            wave = [r._replace(max_tokens=min(r.max_tokens or room, room)) for r in requests[len(replies) :]]
            if self.budget is not None:
                totals, left = (
                    itertools.accumulate(r.max_tokens or 0 for r in wave),
                    self.budget - self.tokens,
                )
                wave = [request for request, total in zip(wave, totals, strict=True) if total <= left]
            # One failure does not cancel the others: they are being paid for, and a second run can use them.
            for outcome in await together(self._call(request, aside) for request in wave):
                if isinstance(outcome, CallError):
                    raise outcome
                replies.append(outcome)
        if requests and not replies:
            raise OutOfBudget
        return replies

    async def write(self, request: Request, aside: bool = False) -> Reply:
        return (await self.ask([request], aside))[0]

    async def extend(self, request: Request) -> Reply:
        """Write a part of the answer that will not be taken back. The reply's text includes the lead."""
        if self.listener:
            self._pass_on(request.lead[len(self.heard) :] if request.lead.startswith(self.heard) else "")
            watch = request.watch
            request = request._replace(
                watch=lambda piece: self._pass_on(piece) or bool(watch and watch(piece))
            )
        reply = await self.write(request)
        self.best = Reply(request.lead + reply.text, reply.finish_reason, reply.confidence)
        return self.best

    def _pass_on(self, piece: str) -> bool:
        if self.listener and piece:
            self.heard += piece
            self.listener(piece)
        return False

    async def _call(self, request: Request, aside: bool) -> Reply | CallError:
        limit = request.max_tokens or 0
        try:
            reply = await self.backend.complete(
                request._replace(max_tokens=limit if limit <= MAX_TOKENS else None)
            )
        except CallError as error:
            return error
        self.replies.append(reply)
        self.read.setdefault(request.chat, []).append((reply.estimated, reply.prompt_tokens))
        if not aside:
            self.written.append((request.lead, reply.text))
        if reply.tokens > limit and (self.budget is not None or limit < self.decoding.limit):
            return CallError(f"the server wrote {reply.tokens:,} tokens where the budget was {limit:,}")
        return reply
