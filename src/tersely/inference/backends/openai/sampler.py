"""An OpenAI-compatible server as a sampler. Each sample is a call of its own, as few servers honour `n`."""

import asyncio
import re
import zlib
from collections.abc import Mapping
from typing import Any

import openai

from tersely.core.concurrency import wait_for
from tersely.core.errors import CallError, InputError, quote
from tersely.core.progress import note
from tersely.core.trajectory import Trajectory, Turn, as_messages
from tersely.inference.backends.openai.completions import Transcript
from tersely.inference.backends.openai.connection import Connection, Denial, Refusal
from tersely.inference.sampler import Capability, Request
from tersely.models.metadata import ModelMetadata

LIMITS = ("max_tokens", "max_completion_tokens")
DISPENSABLE = ("temperature", "seed", "stream_options")
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
OBJECTION = re.compile("support|unknown|unrecogni|unexpected|not permitted|not allowed|should be", re.I)
PROBE = "Zebra"
OWN_FIELDS = {"model", "messages", "stream", "n", *LIMITS, "temperature"}  # set by tersely and its options
SWITCHES = ("reasoning_effort", "chat_template_kwargs")  # for thinking on or off; servers know one or both


class OpenAISampler:
    def __init__(
        self, connection: Connection, name: str | None, concurrency: int, metadata: ModelMetadata
    ) -> None:
        """Of `metadata`'s settings, it sends only those that are set."""
        for field in metadata.request_fields.keys() & OWN_FIELDS:
            raise InputError(f"{field} cannot be a request field; drop it, or use the option for it")
        self.connection, self.slots = connection, asyncio.Semaphore(concurrency)
        self.concurrency = 8 * concurrency
        listed = wait_for(self._models(required=name is None))
        if name is None and len(listed) != 1:
            choice = quote(", ".join(listed), 400) if listed else "none"
            raise InputError(f"pass --served-model NAME for {connection.url}; it lists {choice}")
        self.name = name or next(iter(listed))
        self.metadata, self.fields, listing = metadata, _fields(metadata), listed.get(self.name, {})
        meta = listing.get("meta") or {}
        context = listing.get("max_model_len") or meta.get("n_ctx")
        self.context = context if isinstance(context, int) else None
        # What vLLM and llama-server say of the weights behind a name.
        self.weights = [listing.get("root"), meta.get("n_params"), meta.get("size")]
        self.omitted = {"max_completion_tokens", "logprobs"}  # fields that are not sent
        self.echoes, self.overran = False, False
        self.lacking: dict[Capability, str | None] = {"language": None, "checking": None}
        self.lacking["masking"] = "a server cannot mask tokens"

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

    def render(self, request: Request) -> str:
        return "\n".join(f"[{turn.role}] {turn.tagged.strip()}" for turn in request.chat)

    async def close(self) -> None:
        await self.connection.close()

    async def lacks(self, capability: Capability) -> str | None:
        """Found out with up to three calls of one token each."""
        if capability not in self.lacking:
            try:
                able = await (self._has_logprobs() if capability == "logprobs" else self._continues())
                self.lacking[capability] = None if able else f"{self.connection.url} cannot do that"
            except Refusal as error:
                self.lacking[capability] = str(error)
        return self.lacking[capability]

    async def _probe(self, *history: Turn, prefill: str = "") -> Trajectory:
        return await self._call(Request((*history, Turn.of("user", PROBE)), 0, max_tokens=1, prefill=prefill))

    async def _has_logprobs(self) -> bool:
        self.omitted.discard("logprobs")
        return (await self._probe()).mean_logprob is not None

    async def _continues(self) -> bool:
        """Some servers take the request but begin a new turn, which shows in the length of their prompt."""
        continued, bare = await self._probe(prefill=PROBE), await self._probe()
        again = await self._probe(Turn.of("user", PROBE), Turn.of("assistant", PROBE))
        self.echoes = continued.response.removeprefix(PROBE).lstrip().startswith(PROBE)
        with_prefill, alone, with_turns = (each.usage.prompt_tokens or 0 for each in (continued, bare, again))
        return with_prefill - alone <= 2 or 2 * (with_prefill - alone) < with_turns - alone

    async def generate(self, request: Request) -> Trajectory:
        reply = await self._call(request)
        if self.metadata.thinking == "off" and reply.turns[-1].thinking.strip():
            raise Denial(
                f"{self.connection.url} still thinks with thinking off; pass its own switch as a "
                "--request-field or --template-field, or drop --thinking"
            )
        if reply.written > (request.max_tokens or reply.written) and not self.overran:
            self.overran = True
            note(f"note: the server wrote {reply.written:,} tokens, past the limit of {request.max_tokens:,}")
            if "max_tokens" not in self.omitted:
                self.omitted.discard("max_completion_tokens")
        return reply

    async def _call(self, request: Request) -> Trajectory:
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
        if request.prefill:
            messages.append({"role": "assistant", "content": request.prefill})
            body |= CONTINUE
        if request.one_line:
            body["stop"] = ["\n"]
        if request.stop_callback:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return {key: value for key, value in body.items() if key not in self.omitted and value is not None}

    async def _send(self, request: Request, body: dict[str, Any]) -> Trajectory:
        transcript, stop_callback = Transcript(request, self.echoes), request.stop_callback
        post: Any = self.connection.client.post
        streaming = {"stream": bool(stop_callback), "stream_cls": openai.AsyncStream[object]}
        answer = await post("/chat/completions", body=body, cast_to=object, **streaming)
        if not stop_callback:
            transcript.add(answer)
            return transcript.reply(streamed=False)
        async with answer:  # leaving it hangs up, which stops the server
            async for chunk in answer:
                if (piece := transcript.add(chunk)) and stop_callback(piece) and not transcript.finish_reason:
                    return transcript.reply(streamed=True, cut=True)
        return transcript.reply(streamed=True)

    def _adapt(self, complaint: str, body: dict[str, Any]) -> bool:
        """Leave out a field that the server objects to. Returns whether to try again."""
        if not OBJECTION.search(complaint):
            return False
        if "max_tokens" in body and "max_completion_tokens" in complaint:
            self.omitted = (self.omitted | {"max_tokens"}) - {"max_completion_tokens"}
            return True
        for field in (field for field in DISPENSABLE if field in body and field in complaint):
            if field not in self.omitted:
                note(f"note: the server takes no {field}, so it uses its own")
            self.omitted.add(field)
            return True
        if self.metadata.thinking in ("on", "off") and not self.metadata.template_fields:
            refused = {field for field in SWITCHES if field in body and field in complaint}
            if refused and body.keys() & {*SWITCHES} - refused:
                self.omitted |= refused
                return True
        return False


def _fields(metadata: ModelMetadata) -> Mapping[str, Any]:
    """What the user's settings add to every request."""
    fields: dict[str, Any] = {"top_p": metadata.top_p, "top_k": metadata.top_k}
    template = metadata.template_fields
    if metadata.thinking in ("on", "off"):
        on = metadata.thinking == "on"
        template = {"enable_thinking": on, "thinking": on} | template
        fields["reasoning_effort"] = "medium" if on else "none"
    else:
        fields["reasoning_effort"] = metadata.thinking
    return fields | {"chat_template_kwargs": template or None} | metadata.request_fields
