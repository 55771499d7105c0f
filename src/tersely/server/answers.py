"""Answer one request with the strategy, as a series of deltas."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tersely.core.concurrency import together
from tersely.core.decoding import Decoding
from tersely.inference.context import SolverContext, derive_seed
from tersely.inference.sampler import Sampler
from tersely.server.fields import Fields
from tersely.server.requests import ChatRequest
from tersely.strategies import Strategy
from tersely.tasks import Task

HEARTBEAT = 10.0  # seconds of silence after which a stream shows that it is alive


@dataclass(frozen=True)
class Service:
    name: str
    sampler: Sampler
    strategy: Strategy
    task: Task
    decoding: Decoding  # its limit is also the most that a client may ask for
    seed: int | None = None
    dtype: str | None = None  # of a local model's arithmetic


class Answer:
    def __init__(self, service: Service, body: ChatRequest) -> None:
        *history, asked = body.chat
        usual, sampler, self.service = service.decoding, service.sampler, service
        limits = filter(None, (body.max_completion_tokens or body.max_tokens, usual.max_tokens))
        temperature = usual.temperature if body.temperature is None else body.temperature
        decoding = usual.model_copy(
            update={"temperature": temperature, "max_tokens": min(limits, default=None)}
        )
        seed = next(seed for seed in (body.seed, service.seed, secrets.randbits(63)) if seed is not None)
        problem = replace(service.task.blind(service.task.find_problem(asked.text)), history=tuple(history))
        self.deltas: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self.fields = [Fields(body.stop) for _ in range(body.n or 1)]
        seeds = [derive_seed(seed, index) for index in range(body.n or 1)]
        self.contexts = [SolverContext(sampler, service.task, problem, decoding, own) for own in seeds]
        for index, context in enumerate(self.contexts if body.stream else ()):
            context.listener = partial(self._emit, index)

    async def choices(self) -> AsyncGenerator[dict[str, Any] | None]:
        """None is a heartbeat. Closing this stops the work."""
        work = asyncio.create_task(together(map(self._solve, range(len(self.contexts)))))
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
        replies = [reply for context in self.contexts for reply in context.calls]
        read = sum(reply.usage.prompt_tokens or 0 for reply in replies)
        read += sum(context.scorer_tokens for context in self.contexts)
        written = sum(reply.written for reply in replies)
        label = {"estimated": True} if any(reply.usage.estimated for reply in replies) else {}
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written, **label}

    async def _solve(self, index: int) -> None:
        context = self.contexts[index]
        reply = await self.service.strategy.answer(context)
        text, streamed = reply.response, context.streamed
        self._emit(index, text[len(streamed) :] if text.startswith(streamed) else "", last=True)
        ending = "stop" if self.fields[index].stopped else reply.ending
        self.deltas.put_nowait({"index": index, "delta": {}, "finish_reason": ending})

    def _emit(self, index: int, piece: str, last: bool = False) -> None:
        for field, text in self.fields[index].add(piece, last):
            self.deltas.put_nowait({"index": index, "delta": {field: text}, "finish_reason": None})
