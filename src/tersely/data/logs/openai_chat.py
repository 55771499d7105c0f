"""A reply from OpenAI's chat or text completions, or from any server that copies them."""

from tersely.core.trajectory import Usage
from tersely.data.logs.base import Logged, Record, logged, objects
from tersely.data.logs.messages import read_turn


def matches(record: Record) -> bool:
    choices = record.get("choices")  # a question's options may have a `text` too, but they have a `label`
    return objects(choices) and all(
        "message" in each or ("text" in each and "label" not in each) for each in record["choices"]
    )


def read(record: Record) -> list[Logged]:
    choices = record["choices"]
    # With several choices, usage is their sum or the first one's, and neither is a count for each.
    usage = Usage.from_openai(record.get("usage") or {}) if len(choices) == 1 else None
    replies = [read_turn(each.get("message") or {"content": each.get("text")}) for each in choices]
    return [
        logged(reply, each.get("finish_reason"), usage) for reply, each in zip(replies, choices, strict=True)
    ]
