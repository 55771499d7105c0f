"""Answer one request with the strategy, as a series of deltas."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tersely.core.concurrency import together
from tersely.core.decoding import Decoding
from tersely.core.records import Problem
from tersely.models.base import Backend
from tersely.models.job import Job, derive_seed
from tersely.server.asks import Ask
from tersely.server.fields import Fields
from tersely.strategies import Strategy
from tersely.tasks import Puzzle, Task
from tersely.tasks.puzzles.base import ARROW

HEARTBEAT = 10.0  # seconds of silence after which a stream shows that it is alive


@dataclass(frozen=True)
class Service:
    name: str
    backend: Backend
    strategy: Strategy
    task: Task
    decoding: Decoding  # its limit is also the most that a client may ask for
    seed: int | None = None


class Answer:
    def __init__(self, service: Service, ask: Ask) -> None:
        *history, asked = ask.chat
        usual, backend, self.service = service.decoding, service.backend, service
        limits = filter(None, (ask.max_completion_tokens or ask.max_tokens, usual.max_tokens))
        temperature = usual.temperature if ask.temperature is None else ask.temperature
        decoding = usual.model_copy(
            update={"temperature": temperature, "max_tokens": min(limits, default=None)}
        )
        seed = next(seed for seed in (ask.seed, service.seed, secrets.randbits(63)) if seed is not None)
        problem = replace(_problem(service.task, asked.text), history=tuple(history))
        self.deltas: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self.fields = [Fields(ask.stop) for _ in range(ask.n or 1)]
        self.jobs = [
            Job(backend, service.task, problem, decoding, derive_seed(seed, index))
            for index in range(ask.n or 1)
        ]
        for index, job in enumerate(self.jobs if ask.stream else ()):
            job.listener = partial(self._emit, index)

    async def choices(self) -> AsyncGenerator[dict[str, Any] | None]:
        """None is a heartbeat. Closing this stops the work."""
        work = asyncio.create_task(together(map(self._solve, range(len(self.jobs)))))
        work.add_done_callback(lambda _: self.deltas.put_nowait(None))
        try:
            while not (work.done() and self.deltas.empty()):
                try:
                    async with asyncio.timeout(HEARTBEAT):
                        delta = await self.deltas.get()
                except TimeoutError:
                    yield None
                else:
                    if delta:
                        yield delta
            await work
        finally:
            work.cancel()

    @property
    def usage(self) -> dict[str, Any]:
        """Every call that the strategy made, as a server would bill it."""
        replies = [reply for job in self.jobs for reply in job.replies]
        read = sum(reply.prompt_tokens for reply in replies) + sum(job.scored for job in self.jobs)
        written = sum(reply.tokens for reply in replies)
        label = {"estimated": True} if any(reply.estimated for reply in replies) else {}
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written, **label}

    async def _solve(self, index: int) -> None:
        job = self.jobs[index]
        reply = await self.service.strategy.answer(job)
        self._emit(index, reply.text[len(job.heard) :] if reply.text.startswith(job.heard) else "", last=True)
        ending = "stop" if self.fields[index].stopped else reply.ending
        self.deltas.put_nowait({"index": index, "delta": {}, "finish_reason": ending})

    def _emit(self, index: int, piece: str, last: bool = False) -> None:
        for field, text in self.fields[index].add(piece, last):
            self.deltas.put_nowait({"index": index, "delta": {field: text}, "finish_reason": None})


def _problem(task: Task, text: str) -> Problem:
    """A puzzle is the last line that has an arrow, so a client may put instructions around it."""
    if isinstance(task, Puzzle):
        text = next(filter(ARROW.search, reversed(text.splitlines())), text)
    return task.blind(task.read_problem(text))
