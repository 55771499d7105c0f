"""A trajectory: the turns of a chat, each with its role and its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from tersely.core.thinking import CLOSE, OPEN, split_thinking

Role = Literal["system", "user", "assistant", "tool"]
PartKind = Literal["text", "thinking", "tool_call", "tool_result", "image"]
FinishReason = Literal["stop", "length", "error", "interrupted"]  # the last by its caller, and it could go on

# Servers' and logs' own words, in lower case. Any other, such as content_filter or abort, is an error.
STOPPED = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "complete", "completed"}
STOPPED |= {"finished", "tool_calls", "tool_call", "tool_use", "function_call", "refusal", "none", "unknown"}
STOPPED |= {"success", "done", "ok"}
CUT_OFF = {"length", "max_tokens", "max_output_tokens", "max_new_tokens", "max_length", "model_length"}
CUT_OFF |= {"truncated", "incomplete", "limit", "cut", "repetition", "model_context_window_exceeded"}


def read_finish_reason(word: str | None) -> FinishReason:
    word = (word or "").strip().lower()
    if word in STOPPED or word.isdecimal():  # vLLM names a stop token by its id
        return "stop"
    return "length" if word in CUT_OFF else "error"


@dataclass(frozen=True, slots=True)
class Part:
    kind: PartKind
    text: str = ""  # of a tool call, its arguments as JSON; of an image, its address
    name: str = ""  # of a tool
    call_id: str = ""  # pairs a tool's result with its call
    closed: bool = True  # false for thinking that broke off
    summary: bool = False  # the text only sums up thinking that is hidden


class Tokens(NamedTuple):
    """A prompt and its completion, as a local model reads them."""

    prompt_ids: list[int]
    ids: list[int]  # with the stop token
    loss_mask: bytes  # 1 for each of `ids` that training learns from
    logprobs: Sequence[float] = ()  # where it was sampled

    def then(self, other: "Tokens", known: int = 0) -> "Tokens":
        """One sequence in which the other follows, less the `known` start of its prompt."""
        between = other.prompt_ids[known:]
        loss_mask = self.loss_mask + bytes(len(between)) + other.loss_mask
        logprobs = self.logprobs and [*self.logprobs, *[0.0] * len(between), *other.logprobs]
        return Tokens(self.prompt_ids, self.ids + between + other.ids, loss_mask, logprobs)


@dataclass(frozen=True, slots=True)
class Turn:
    role: Role
    parts: tuple[Part, ...]
    raw: str | None = field(default=None, compare=False, repr=False)  # as it was written, tags and all
    tokens: Tokens | None = field(default=None, compare=False, repr=False)  # where a local model wrote it

    @classmethod
    def of(cls, role: Role, text: str) -> Self:
        """A turn of plain text."""
        return cls(role, (Part("text", text),))

    @classmethod
    def parse(cls, response: str, opened: bool = False, tokens: Tokens | None = None) -> Self:
        """An assistant's turn from its tagged text. `opened` says that the prompt had the opening tag."""
        reasoning, reply = split_thinking(response, opened)
        thinking = () if reasoning is None else (Part("thinking", reasoning, closed=reply is not None),)
        parts = thinking if reply is None else (*thinking, Part("text", reply))
        return cls("assistant", parts, None if opened else response, tokens)

    def of_kind(self, *kinds: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def text(self) -> str:
        """What it says, apart from its thinking."""
        return "".join(part.text for part in self.of_kind("text", "tool_result"))

    @property
    def thinking(self) -> str:
        return "\n\n".join(part.text for part in self.of_kind("thinking"))

    @property
    def tagged(self) -> str:
        """Its thinking between `<think>` tags, and then its text."""
        if not (thoughts := self.of_kind("thinking")):
            return self.text
        if not thoughts[-1].closed:
            return f"{OPEN}\n{self.thinking.lstrip()}"
        return f"{OPEN}\n{self.thinking.strip()}\n{CLOSE}\n\n{self.text.lstrip()}"

    def message(self) -> dict[str, Any]:
        """The turn as chat templates and OpenAI-compatible servers take it."""
        message: dict[str, Any] = {"role": self.role, "content": self.text}
        if images := self.of_kind("image"):
            shown = [{"type": "image_url", "image_url": {"url": image.text}} for image in images]
            message["content"] = [*shown, {"type": "text", "text": self.text}]
        if self.thinking:
            message["reasoning_content"] = self.thinking
        for call in self.of_kind("tool_call"):
            function = {"name": call.name, "arguments": call.text}
            calls = message.setdefault("tool_calls", [])
            calls.append({"id": call.call_id, "type": "function", "function": function})
        for result in self.of_kind("tool_result")[:1]:
            message["tool_call_id"] = result.call_id
        return message


Chat = tuple[Turn, ...]


def as_messages(chat: Chat) -> list[dict[str, Any]]:
    messages = [turn.message() for turn in chat]
    for message in messages:
        if isinstance(message["content"], str):
            message["content"] = message["content"].strip()
    return messages


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, each None where it is unknown. Reasoning tokens are part of the completion's."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    estimated: bool = False  # the server gave no counts
    seconds: float = 0.0

    @classmethod
    def from_openai(cls, usage: Mapping[str, Any]) -> Self:
        """Servers that do not count say 0. Some leave reasoning out of the completion, as the total shows."""

        def count(table: Any, *names: str) -> int:
            values = (table.get(name) for name in names) if isinstance(table, Mapping) else ()
            return next((int(v) for v in values if isinstance(v, int | float) and 0 < v < 10**10), 0)

        read = count(usage, "prompt_tokens", "input_tokens")
        written = count(usage, "completion_tokens", "output_tokens")
        details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
        reasoning = count(details, "reasoning_tokens") or count(usage, "reasoning_tokens")
        if read and count(usage, "total_tokens") > read + written:
            written = count(usage, "total_tokens") - read
        elif reasoning > written:
            written += reasoning
        return cls(read or None, written or None, reasoning or None)


@dataclass(frozen=True, slots=True)
class Trajectory:
    """A chat that ends with the turn to be graded, if it has been answered."""

    turns: Chat
    finish_reason: FinishReason = "stop"
    usage: Usage = Usage()  # of the last turn, like the next two
    mean_logprob: float | None = None
    model: str = ""  # as a server named it

    @classmethod
    def of(
        cls, response: str, finish_reason: FinishReason = "stop", mean_logprob: float | None = None
    ) -> Self:
        """A reply by itself."""
        return cls((Turn.parse(response),), finish_reason, mean_logprob=mean_logprob)

    @property
    def reply(self) -> Turn | None:
        return self.turns[-1] if self.turns and self.turns[-1].role == "assistant" else None

    @property
    def response(self) -> str:
        """The reply's whole text, with its thinking."""
        return "" if (reply := self.reply) is None else reply.tagged if reply.raw is None else reply.raw

    @property
    def finished(self) -> bool:
        return self.finish_reason == "stop"

    @property
    def ending(self) -> FinishReason:
        """As a user is told it."""
        return "length" if self.finish_reason == "interrupted" else self.finish_reason

    @property
    def written(self) -> int:
        """The tokens that a sampler counted for the reply."""
        return self.usage.completion_tokens or 0

    @property
    def tokens(self) -> Tokens:
        """The turns that a local model wrote as one sequence, in which what came between them is masked."""
        whole, *later = (turn.tokens for turn in self.turns if turn.tokens)
        for turn in later:
            whole = whole.then(turn, known=len(whole.prompt_ids) + len(whole.ids))
        return whole
