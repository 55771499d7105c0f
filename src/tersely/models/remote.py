"""An OpenAI-compatible server as a backend. Each sample is a call of its own, as few servers honour `n`."""

import asyncio
import re
import zlib
from collections.abc import Mapping
from typing import Any

import openai

from tersely.core.concurrency import wait_for
from tersely.core.errors import CallError, InputError, quote
from tersely.core.progress import note
from tersely.core.records import Reply
from tersely.core.thinking import split_thinking
from tersely.core.trajectory import Turn
from tersely.models.base import Card, Need, Request, as_messages
from tersely.models.completions import Transcript
from tersely.models.connection import Connection, Denial, Refusal

LIMITS = ("max_tokens", "max_completion_tokens")
DISPENSABLE = ("temperature", "seed", "stream_options")
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
PROBE = "Zebra"
OWN_FIELDS = {"model", "messages", "stream", "n", *LIMITS, "temperature"}  # set by tersely and its options
SWITCHES = ("reasoning_effort", "chat_template_kwargs")  # for thinking on or off; servers know one or both


class Remote:
    def __init__(self, connection: Connection, name: str | None, concurrency: int, card: Card) -> None:
        """Of `card`'s settings, it sends only those that are set."""
        for field in card.request_fields.keys() & OWN_FIELDS:
            raise InputError(f"{field} cannot be a request field; drop it, or use the option for it")
        self.connection, self.width, self.slots = connection, 8 * concurrency, asyncio.Semaphore(concurrency)
        listed = wait_for(self._models(required=name is None))
        if name is None and len(listed) != 1:
            choice = quote(", ".join(listed), 400) if listed else "none"
            raise InputError(f"pass --served-model NAME for {connection.url}; it lists {choice}")
        self.name = name or next(iter(listed))
        self.card, self.fields, listing = card, _fields(card), listed.get(self.name, {})
        meta = listing.get("meta") or {}
        context = listing.get("max_model_len") or meta.get("n_ctx")
        self.context = context if isinstance(context, int) else None
        # What vLLM and llama-server say of the weights behind a name.
        self.weights = [listing.get("root"), meta.get("n_params"), meta.get("size")]
        self.omitted = {"max_completion_tokens", "logprobs"}  # fields that are not sent
        self.echoes, self.overran = False, False
        self.lacking: dict[Need, str | None] = {
            "language": None,
            "checking": None,
            "masking": "a server cannot mask tokens",
        }

    async def _models(self, required: bool) -> dict[str, Any]:
        """What the server says of each model, by its name."""
        try:
            with self.connection.translating():
                client = self.connection.client.with_options(max_retries=1, timeout=30)
                listing: Any = await client.get("/models", cast_to=object)
            return {str(each["id"]): each for each in listing["data"] or []}
        except (CallError, InputError, KeyError, TypeError, AttributeError) as error:
            if not required:
                return {}
            if isinstance(error, InputError):
                raise
            cause = error if isinstance(error, CallError) else f"{self.connection.url} lists no models"
            raise InputError(f"{cause}; check that the server is running at that URL") from None
        finally:
            await self.connection.close()

    def show(self, request: Request) -> str:
        return "\n".join(f"[{turn.role}] {turn.tagged.strip()}" for turn in request.chat)

    async def close(self) -> None:
        await self.connection.close()

    async def lacks(self, need: Need) -> str | None:
        """Found out with up to three calls of one token each."""
        if need not in self.lacking:
            try:
                able = await (self._has_logprobs() if need == "logprobs" else self._continues())
                self.lacking[need] = None if able else f"{self.connection.url} cannot do that"
            except Refusal as error:
                self.lacking[need] = str(error)
        return self.lacking[need]

    async def _probe(self, **changes: Any) -> Reply:
        return await self._call(Request(PROBE, 0, max_tokens=1, **changes))

    async def _has_logprobs(self) -> bool:
        self.omitted.discard("logprobs")
        return (await self._probe()).confidence is not None

    async def _continues(self) -> bool:
        """Some servers take the request but begin a new turn, which shows in the length of their prompt."""
        continued, bare = await self._probe(lead=PROBE), await self._probe()
        again = await self._probe(history=(Turn.of("user", PROBE), Turn.of("assistant", PROBE)))
        self.echoes = continued.text.lstrip().startswith(PROBE)
        added, two_turns = (each.prompt_tokens - bare.prompt_tokens for each in (continued, again))
        return added <= 2 or 2 * added < two_turns

    async def complete(self, request: Request) -> Reply:
        reply = await self._call(request)
        if self.card.thinking == "off" and (split_thinking(reply.text)[0] or "").strip():
            raise Denial(
                f"{self.connection.url} still thinks with thinking off; pass its own switch as a "
                "--request-field or --template-field, or drop --thinking"
            )
        if reply.tokens > (request.max_tokens or reply.tokens) and not self.overran:
            self.overran = True
            note(f"note: the server wrote {reply.tokens:,} tokens where the limit was {request.max_tokens:,}")
            if "max_tokens" not in self.omitted:
                self.omitted.discard("max_completion_tokens")
        return reply

    async def _call(self, request: Request) -> Reply:
        async with self.slots:
            while True:
                body = self._body(request)
                try:
                    with self.connection.translating():
                        return await self._send(request, body)
                except Refusal as error:
                    if not self._adapt(str(error), body):
                        raise

    def _body(self, request: Request) -> dict[str, Any]:
        messages = as_messages(request.chat)
        body: dict[str, Any] = {
            "model": self.name,
            "messages": messages,
            "temperature": request.temperature,
            "seed": zlib.crc32(repr((request.seed, request.prompt)).encode()) >> 1,
            "logprobs": True,
            **dict.fromkeys(LIMITS, request.max_tokens),
            **self.fields,
        }
        if request.lead:
            messages.append({"role": "assistant", "content": request.lead})
            body |= CONTINUE
        if request.one_line:
            body["stop"] = ["\n"]
        if request.watch:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return {key: value for key, value in body.items() if key not in self.omitted and value is not None}

    async def _send(self, request: Request, body: dict[str, Any]) -> Reply:
        transcript, watch = Transcript(request, self.echoes), request.watch
        post: Any = self.connection.client.post
        answer = await post(
            "/chat/completions",
            body=body,
            cast_to=object,
            stream=bool(watch),
            stream_cls=openai.AsyncStream[object],
        )
        if not watch:
            transcript.add(answer)
            return transcript.reply(streamed=False)
        async with answer:  # leaving it hangs up, which stops the server
            async for chunk in answer:
                if (piece := transcript.add(chunk)) and watch(piece) and not transcript.finish_reason:
                    return transcript.reply(streamed=True, cut=True)
        return transcript.reply(streamed=True)

    def _adapt(self, complaint: str, body: dict[str, Any]) -> bool:
        """Leave out a field that the server objects to. Returns whether to try again."""
        if not re.search(
            r"support|unknown|unrecogni|unexpected|not permitted|not allowed|should be", complaint, re.I
        ):
            return False
        if "max_tokens" in body and "max_completion_tokens" in complaint:
            self.omitted = (self.omitted | {"max_tokens"}) - {"max_completion_tokens"}
            return True
        for field in (field for field in DISPENSABLE if field in body and field in complaint):
            if field not in self.omitted:
                note(f"note: the server takes no {field}, so it uses its own")
            self.omitted.add(field)
            return True
        if self.card.thinking in ("on", "off") and not self.card.template_fields:
            refused = {field for field in SWITCHES if field in body and field in complaint}
            if refused and body.keys() & {*SWITCHES} - refused:
                self.omitted |= refused
                return True
        return False


def _fields(card: Card) -> Mapping[str, Any]:
    """What the user's settings add to every request."""
    fields: dict[str, Any] = {"top_p": card.top_p, "top_k": card.top_k}
    template = card.template_fields
    if card.thinking in ("on", "off"):
        on = card.thinking == "on"
        template = {"enable_thinking": on, "thinking": on} | template
        fields["reasoning_effort"] = "medium" if on else "none"
    else:
        fields["reasoning_effort"] = card.thinking
    return fields | {"chat_template_kwargs": template or None} | card.request_fields
