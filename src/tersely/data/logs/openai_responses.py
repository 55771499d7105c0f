"""A reply from OpenAI's Responses API: `output` is a list of typed items."""

from collections.abc import Iterator

from tersely.core.trajectory import Part, Turn, Usage
from tersely.data.logs.base import Logged, Record, logged, objects, thinking, tool_call, tool_result, turn
from tersely.data.logs.messages import read_parts


def matches(record: Record) -> bool:
    output = record.get("output")
    has_items = objects(output) and all("type" in item for item in record["output"])
    return record.get("object") == "response" or has_items


def read(record: Record) -> list[Logged]:
    reply = turn("assistant", [part for item in record.get("output") or () for part in _parts(item)])
    finish = (record.get("incomplete_details") or {}).get("reason") or record.get("status")
    return [logged(reply, finish, Usage.from_openai(record.get("usage") or {}))]


def is_message(value: Record) -> bool:
    """The items of a request's `input` that have no role."""
    return value.get("type") in ("reasoning", "function_call", "function_call_output")


def read_turn(item: Record) -> Turn:
    return turn("tool" if item["type"] == "function_call_output" else "assistant", _parts(item))


def _parts(item: Record) -> Iterator[Part]:
    if item["type"] == "function_call":
        yield tool_call(item.get("name"), item.get("arguments"), item.get("call_id"))
    elif item["type"] == "function_call_output":
        yield tool_result(item.get("output"), item.get("call_id"))
    elif item["type"] == "reasoning" and not item.get("content"):
        yield thinking("\n\n".join(each["text"] for each in item.get("summary") or ()), summary=True)
    else:
        yield from read_parts(item.get("content") or item.get("text"))
