"""Turn chats into a local model's token ids, through its own chat template."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from jinja2 import Environment, TemplateError
from transformers import PreTrainedTokenizerBase

from tersely.core.decoding import PromptSettings
from tersely.core.errors import InputError
from tersely.core.thinking import CLOSE, OPEN, prompt_opens_thinking, thinking_end
from tersely.core.trajectory import Chat
from tersely.models.base import as_messages

# Some templates hold today's date. A fixed one keeps prompts, stored calls and resumed runs the same.
DATE = "2026-01-01"
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
SWITCHES = ("enable_thinking", "thinking")  # Qwen's and SmolLM3's; DeepSeek's and Granite's
EFFORT = "reasoning_effort"
OPENING = f"{OPEN}\n"


class ChatTemplate:
    """A model without a template is given the turns' texts, a line apart."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings) -> None:
        self.tokenizer = tokenizer
        self.source = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self.fields = dict(settings.template_fields)
        self.source = _dated(self.source, str(self.fields.pop("date", DATE)))
        names = {text for _, kind, text in Environment().lex(self.source) if kind == "name"}
        for name in self.fields.keys() - names:
            raise InputError(f"the model's chat template has no field {name!r}; check the name, or drop it")
        if settings.thinking:
            self.fields = _thinking_fields(settings.thinking, names) | self.fields

    def encode(self, chats: Sequence[Chat]) -> list[list[int]]:
        if not self.source:
            texts = ["\n".join(turn.text for turn in chat) for chat in chats]
            return [each.ids for each in self.tokenizer.backend_tokenizer.encode_batch_fast(texts)]
        messages = list(map(_messages, chats))
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=True,
                return_dict=False,
                chat_template=self.source,
                **self.fields,
            )
        except (TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template refuses these messages: {error}") from None

    def opening(self, prompt_ids: Sequence[int]) -> str:
        """The thinking tag, if the prompt has opened it. A response's text begins with this."""
        tail = self.tokenizer.backend_tokenizer.decode(prompt_ids[-16:], False) if self.source else ""
        return OPENING if tail and prompt_opens_thinking(tail) else ""

    def continuation(self, prompt_ids: Sequence[int], response: str) -> str:
        """A whole response as the model must write it after this prompt, which may have opened the tag."""
        if not self.opening(prompt_ids):
            return response
        if response.lstrip().startswith(OPEN):
            return response.lstrip().removeprefix(OPEN).lstrip("\n")
        return response if thinking_end(response) is not None else f"{CLOSE}\n{response}"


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
