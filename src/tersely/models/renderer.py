"""Between chats and a local model's token ids, through its own tokenizer and chat template."""

import itertools
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from functools import cache, cached_property, lru_cache
from typing import Any

from jinja2 import Environment, TemplateError
from transformers import PreTrainedTokenizerBase

from tersely.core.decoding import PromptSettings
from tersely.core.errors import InputError
from tersely.core.thinking import CLOSE, OPEN, prompt_opens_thinking, thinking_end
from tersely.core.trajectory import Chat, Tokens, Turn, as_messages

# Some templates hold today's date. A fixed one keeps prompts, stored calls and resumed runs the same.
DATE = "2026-01-01"
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
SWITCHES = ("enable_thinking", "thinking")  # Qwen's and SmolLM3's; DeepSeek's and Granite's
EFFORT = "reasoning_effort"
OPENING = f"{OPEN}\n"
PLACEHOLDER = "\0reply\0"  # stands for a reply, to show what the template writes after one


class Renderer:
    """A model without a template is given the turns' texts, a line apart."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings, stop_ids: Collection[int]
    ):
        self.tokenizer, self.backend = tokenizer, tokenizer.backend_tokenizer
        self.stop_ids = {tokenizer.eos_token_id, *stop_ids} - {None}
        self.unknown_id = tokenizer.unk_token_id
        self.template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self.fields = dict(settings.template_fields)
        self.template = _dated(self.template, str(self.fields.pop("date", DATE)))
        names = {text for _, kind, text in Environment().lex(self.template) if kind == "name"}
        for name in self.fields.keys() - names:
            raise InputError(f"the model's chat template has no field {name!r}; check the name, or drop it")
        if settings.thinking:
            self.fields = _thinking_fields(settings.thinking, names) | self.fields
        self.encode = lru_cache(2**16)(lambda text: self.backend.encode(text, add_special_tokens=False).ids)
        self.newlines = cache(lambda token: tokenizer.decode([token]).count("\n"))

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(ids, skip_special_tokens=False)

    def encode_chat(self, chat: Chat) -> list[int]:
        """After a turn that the model sampled, the prompt goes on from those very ids."""
        for place, turn in reversed(list(enumerate(chat))):
            if sampled := turn.tokens:
                before = sampled.prompt_ids or self.encode_chat(chat[:place])
                after = self._after_reply(chat[:place], chat[place + 1 :])
                ended_twice = sampled.ids[-1] in self.stop_ids and after[0] in self.stop_ids
                return [*before, *sampled.ids, *after[ended_twice:]]
        return self.backend.encode(self._render(chat), add_special_tokens=not self.template).ids

    def _after_reply(self, before: Chat, after: Chat) -> list[int]:
        text = self._render((*before, Turn.of("assistant", PLACEHOLDER), *after))
        return self.encode(text.partition(PLACEHOLDER)[2] or "\n")

    def _render(self, chat: Chat) -> str:
        if not self.template:
            return "\n".join(turn.text for turn in chat)
        try:
            options = {"add_generation_prompt": True, "tokenize": False, "chat_template": self.template}
            return self.tokenizer.apply_chat_template(_messages(chat), **options | self.fields)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template refuses these messages: {error}") from None

    @cached_property
    def end_id(self) -> int:
        """The token that ends a reply, which in a chat template need not be the tokenizer's own."""
        asked = (Turn.of("user", "?"),)
        ends = filter(self.stop_ids.__contains__, self._after_reply(asked, asked))
        return next(ends, self.tokenizer.eos_token_id)

    @cached_property
    def line_stop_ids(self) -> set[int]:
        """The stop tokens, and every token that has a line break."""
        return self.stop_ids.union(filter(self.newlines, range(len(self.tokenizer))))

    def opening(self, prompt_ids: Sequence[int]) -> str:
        """The thinking tag, if the prompt has opened it. A response's text begins with this."""
        return OPENING if self.template and prompt_opens_thinking(self.decode(prompt_ids[-16:])) else ""

    def continuation(self, prompt_ids: Sequence[int], response: str) -> str:
        """A whole response as the model must write it after this prompt, which may have opened the tag."""
        if not self.opening(prompt_ids):
            return response
        if response.lstrip().startswith(OPEN):
            return response.lstrip().removeprefix(OPEN).lstrip("\n")
        return response if thinking_end(response) is not None else f"{CLOSE}\n{response}"

    def token_lines(self, tokens: Tokens) -> list[int]:
        """The line of the response on which each token begins."""
        first = self.opening(tokens.prompt_ids).count("\n")
        return list(itertools.accumulate(map(self.newlines, tokens.ids[:-1]), initial=first))


def _dated(template: str, day: str) -> str:
    """With that day written in wherever it asks for today's."""
    try:
        fixed = None if day == "today" else date.fromisoformat(day)
    except ValueError:
        raise InputError(f"the template field date must be like {DATE}, or today") from None
    return TODAY.sub(lambda call: json.dumps(fixed.strftime(call[2])), template) if fixed else template


def _thinking_fields(level: str, names: set[str]) -> dict[str, Any]:
    switch = level in ("on", "off")
    wanted: dict[str, Any] = dict.fromkeys(SWITCHES, level == "on") if switch else {EFFORT: level}
    if EFFORT in names:  # these templates use the word `thinking` only as a key of messages
        wanted.pop("thinking", None)
    if not (fields := {name: value for name, value in wanted.items() if name in names}):
        levels = "low, medium or high" if EFFORT in names else "on or off" if names & {*SWITCHES} else ""
        remedy = f"choose {levels}" if levels else "leave it out"
        raise InputError(f"the model's chat template cannot set thinking to {level}; {remedy}")
    return fields


def _messages(chat: Chat) -> list[dict[str, Any]]:
    """Templates take a tool call's arguments as an object, where servers take JSON text."""
    if any(turn.of_kind("image") for turn in chat):
        raise InputError("a local model reads only text, and this chat has an image; use a server")
    messages = as_messages(chat)
    for call in (call["function"] for message in messages for call in message.get("tool_calls", ())):
        with suppress(ValueError):
            call["arguments"] = json.loads(call["arguments"])
    return messages
