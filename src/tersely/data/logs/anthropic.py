"""A reply from Anthropic's Messages API."""

import re
from dataclasses import replace

from tersely.data.logs.base import Logged, Record, counted, logged, turn
from tersely.data.logs.messages import read_parts

# Claude 3.7 returns all of its thinking, as do open models behind this API. Later Claudes sum theirs up.
WHOLE_THINKING = re.compile(r"claude-3-7|deepseek|glm|kimi|minimax|qwen", re.IGNORECASE)


def matches(record: Record) -> bool:
    return "stop_reason" in record and isinstance(record.get("content"), list)


def read(record: Record) -> list[Logged]:
    whole = WHOLE_THINKING.search(str(record.get("model")))
    parts = [
        replace(part, summary=not whole) if part.kind == "thinking" and part.text else part
        for part in read_parts(record["content"])
    ]
    usage = record.get("usage") or {}
    inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    thought = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    counts = counted(sum(usage.get(key) or 0 for key in inputs), usage.get("output_tokens"), thought)
    return [logged(turn("assistant", parts), record["stop_reason"], counts)]
