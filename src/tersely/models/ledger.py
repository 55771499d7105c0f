"""An evaluation's calls: each is stored as it arrives, paid for once, timed, and held to a spending limit."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tersely.errors import CallError, Stopped
from tersely.models.base import Backend, Need, Request
from tersely.models.completions import estimate_prompt
from tersely.records import Reply

FAILURES_IN_A_ROW = 50  # then the server is taken to be down
PROMPT_MARGIN = 64  # tokens that a chat template may add


class Call(BaseModel):
    """A line of `calls.jsonl`."""

    key: str
    reply: Reply


class Ledger:
    def __init__(self, backend: Backend, path: Path | None = None, most: int | None = None) -> None:
        """`most` limits the tokens, written and read, of all calls, those already in `path` included."""
        self.backend, self.path, self.most = backend, path, most
        self.card, self.opens_thinking, self.width = backend.card, backend.opens_thinking, backend.width
        self.replies: dict[str, Reply] = {}
        self.spent = self.reserved = self.failures = self.busy = 0
        self.queue, self.settled = asyncio.Lock(), asyncio.Event()
        self.clock, self.ticked = 0.0, time.monotonic()
        if path and path.exists():
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValidationError):  # a crash can leave half a line
                        self._enter(Call.model_validate_json(line))

    async def lacks(self, need: Need) -> str | None:
        return await self.backend.lacks(need)

    async def close(self) -> None:
        await self.backend.close()

    async def complete(self, request: Request) -> Reply:
        key = hashlib.sha256(ascii(request._replace(drafter=None)).encode()).hexdigest()[:32]
        if key in self.replies:
            return self.replies[key]
        async with self._allowance(request):
            began = self._tick(+1)
            try:
                reply = await self.backend.complete(request)
            except CallError as error:
                self.failures += 1
                if self.failures >= FAILURES_IN_A_ROW:
                    raise Stopped(f"{self.failures} calls in a row failed; the last: {error}") from None
                raise
            finally:
                seconds = self._tick(-1) - began
            self.failures = 0
            self._enter(call := Call(key=key, reply=replace(reply, seconds=seconds)))
        if self.path:
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" + call.model_dump_json())  # so that it never joins half a line
        return call.reply

    def _enter(self, call: Call) -> None:
        self.replies[call.key] = call.reply
        self.spent += call.reply.tokens + call.reply.prompt_tokens

    def _tick(self, change: int) -> float:
        """A clock that shares each moment among the calls under way, so their times add up to the wall's."""
        now = time.monotonic()
        self.clock += (now - self.ticked) / self.busy if self.busy else 0
        self.ticked, self.busy = now, self.busy + change
        return self.clock

    @asynccontextmanager
    async def _allowance(self, request: Request) -> AsyncIterator[None]:
        """A call starts only if the limit would hold with it and all others at their longest."""
        need = 0
        if self.most is not None:
            need = (request.max_tokens or 0) + 2 * estimate_prompt(request) + PROMPT_MARGIN
            async with self.queue:
                while self.spent + self.reserved + need > self.most:
                    if not self.reserved:
                        raise Stopped(
                            f"{self.spent:,} of the {self.most:,} tokens allowed are spent, and the next "
                            f"call could take {need:,}; raise --max-spend"
                        )
                    self.settled.clear()
                    await self.settled.wait()
        self.reserved += need
        try:
            yield
        finally:
            self.reserved -= need
            self.settled.set()
