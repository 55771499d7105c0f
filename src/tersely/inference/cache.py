"""An evaluation's calls: each is stored as it arrives, paid for once, timed, and held to a spending limit."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tersely.core.decoding import MAX_TOKENS
from tersely.core.errors import CallError, InputError, Stopped
from tersely.core.progress import note
from tersely.core.trajectory import Chat, FinishReason, Tokens, Trajectory, Turn, Usage
from tersely.inference.backends.openai.completions import estimate_prompt
from tersely.inference.sampler import Capability, Request, Sampler

FAILURES_IN_A_ROW = 50  # then the server is taken to be down
PROMPT_MARGIN = 64  # tokens that a chat template may add
FIRST_SHARE = 4096  # tokens set aside for a call that has no limit, until replies show that they need more
REPLAYS, REPLAY_TOKENS = 3, 32  # stored calls that are begun again to recognise a server's model


class Reply(BaseModel):
    """What a call added to its request."""

    text: str
    finish_reason: FinishReason
    confidence: float | None = None  # the mean log-prob of its tokens
    tokens: int = 0
    prompt_tokens: int = 0
    estimated: bool = False
    seconds: float = 0.0
    model: str = ""
    ids: list[int] | None = None  # of a local model's turn, which a later one goes on from

    def trajectory(self, request: Request) -> Trajectory:
        turn = Turn.parse(request.prefill + self.text, tokens=Tokens([], self.ids, b"") if self.ids else None)
        usage = Usage(self.prompt_tokens, self.tokens, estimated=self.estimated, seconds=self.seconds)
        return Trajectory((*request.chat, turn), self.finish_reason, usage, self.confidence, self.model)


class Replay(BaseModel):
    """Enough of a request to send it again."""

    chat: Chat
    seed: int
    temperature: float | None = None


class Call(BaseModel):
    """A line of `calls.jsonl`."""

    key: str
    reply: Reply
    replay: Replay | None = None


class ModelChanged(InputError):
    """A server no longer answers as it did when the stored calls were made."""


class CallCache:
    def __init__(self, sampler: Sampler, path: Path | None = None, most: int | None = None) -> None:
        """`most` limits the tokens, written and read, of all calls, those already in `path` included."""
        self.sampler, self.path, self.most = sampler, path, most
        self.metadata, self.concurrency = sampler.metadata, sampler.concurrency
        self.replies: dict[str, Reply] = {}
        self.replays: list[Call] = []
        self.spent = self.reserved = self.failures = self.busy = self.longest = 0
        self.queue, self.settled = asyncio.Lock(), asyncio.Event()
        self.clock, self.ticked = 0.0, time.monotonic()
        if path and path.exists():
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValidationError):  # a crash can leave half a line
                        self._enter(Call.model_validate_json(line))

    async def lacks(self, capability: Capability) -> str | None:
        return await self.sampler.lacks(capability)

    def render(self, request: Request) -> str:
        return self.sampler.render(request)

    async def close(self) -> None:
        await self.sampler.close()

    async def generate(self, request: Request) -> Trajectory:
        key = hashlib.sha256(ascii(request._replace(drafter=None)).encode()).hexdigest()[:32]
        while key not in self.replies:
            async with self._allowance(request) as limit:
                reply = await self._call(request._replace(max_tokens=limit))
                rationed = limit != request.max_tokens and reply.finish_reason == "length"
                if rationed and limit and reply.tokens >= limit:
                    self._store(Call(key="", reply=reply))  # it only outgrew its share, and gets a larger one
                    continue
                steered = request.prefill or request.one_line or request.choices
                plain = len(self.replays) < REPLAYS and not (steered or reply.ids)
                self._store(Call(key=key, reply=reply, replay=Replay(**request._asdict()) if plain else None))
        return self.replies[key].trajectory(request)

    async def require_same_model(self) -> None:
        """Begin a few stored calls again. A server that repeats itself, but not them, has another model."""
        names, changed = {reply.model for reply in self.replies.values()}, 0
        try:
            for call in self.replays:
                assert call.replay
                request = Request(**dict(call.replay), max_tokens=REPLAY_TOKENS)
                if (reply := await self._replay(request)).model not in names:
                    changed = REPLAYS
                elif not _begin_alike(reply, call.reply):
                    changed += _begin_alike(reply, await self._replay(request))
        except CallError as error:
            note(f"note: could not check that the server still has the same model: {error}")
        finally:
            await self.close()
        if 2 * changed > len(self.replays):
            cause = f"the server's model is not the one that made the calls in {self.path}"
            raise ModelChanged(f"{cause}; choose another --out")

    async def _replay(self, request: Request) -> Reply:
        async with self._allowance(request):
            self._store(Call(key="", reply=(reply := await self._call(request))))
        return reply

    async def _call(self, request: Request) -> Reply:
        began = self._tick(+1)
        try:
            made = await self.sampler.generate(request)
        except CallError as error:
            self.failures += 1
            if self.failures >= FAILURES_IN_A_ROW:
                raise Stopped(f"{self.failures} calls in a row failed; the last: {error}") from None
            raise
        finally:
            seconds = self._tick(-1) - began
        self.failures = 0
        sampled = made.turns[-1].tokens
        return Reply(
            text=made.response[len(request.prefill) :],
            finish_reason=made.finish_reason,
            confidence=made.mean_logprob,
            tokens=made.written,
            prompt_tokens=made.usage.prompt_tokens or 0,
            estimated=made.usage.estimated,
            seconds=seconds,
            model=made.model,
            ids=sampled.ids if sampled and not request.prefill else None,
        )

    def _store(self, call: Call) -> None:
        self._enter(call)
        if self.path:
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" + call.model_dump_json(exclude_none=True))  # so it never joins half a line

    def _enter(self, call: Call) -> None:
        """A call with no key was paid for, and is of no further use."""
        if call.key:
            self.replies[call.key] = call.reply
        self.replays += [call] if call.replay else []
        self.spent += call.reply.tokens + call.reply.prompt_tokens
        self.longest = max(self.longest, call.reply.tokens)

    def _tick(self, change: int) -> float:
        """A clock that shares each moment among the calls under way, so their times add up to the wall's."""
        now = time.monotonic()
        self.clock += (now - self.ticked) / self.busy if self.busy else 0
        self.ticked, self.busy = now, self.busy + change
        return self.clock

    @asynccontextmanager
    async def _allowance(self, request: Request) -> AsyncIterator[int | None]:
        """A call starts only if the limit would hold with it and all others at their longest.

        This yields the call's own limit. Some servers do not hold their reasoning to one, so the first call
        goes alone, and each later one is taken to be as long as the longest so far.
        """
        limit, need = request.max_tokens, 0
        if self.most is not None:
            reading = 2 * estimate_prompt(request) + PROMPT_MARGIN
            async with self.queue:
                while True:
                    left = self.most - self.spent - reading
                    limit = request.max_tokens or min(max(FIRST_SHARE, 2 * self.longest), left, MAX_TOKENS)
                    writing = max(limit, self.longest + (request.max_tokens is None))
                    if self.reserved + writing <= left and (self.longest or not self.reserved):
                        break
                    if not self.reserved:
                        raise Stopped(
                            f"{self.spent:,} of the {self.most:,} tokens allowed are spent, and the next "
                            f"call could take {reading + writing:,}; raise --max-spend"
                        )
                    self.settled.clear()
                    await self.settled.wait()
            need = reading + writing
        self.reserved += need
        try:
            yield limit
        finally:
            self.reserved -= need
            self.settled.set()


def _begin_alike(one: Reply, other: Reply) -> bool:
    """A reply that was cut off need only be the other's beginning."""
    short, long = sorted((one, other), key=lambda reply: len(reply.text.strip()))
    text, whole = short.text.strip(), long.text.strip()
    return text == whole if short.finish_reason == "stop" else whole.startswith(text[:-1])
