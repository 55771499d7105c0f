"""Gemini's `generateContent`, in the REST API's camel case or the Python client's snake case."""

from collections.abc import Iterator
from typing import Any

from tersely.core.trajectory import Part, Turn
from tersely.data.logs import base
from tersely.data.logs.base import Logged, Record, counted, logged, objects, text, thinking, turn


def matches(record: Record) -> bool:
    if not objects(candidates := record.get("candidates")):
        return "promptFeedback" in record or "prompt_feedback" in record
    first = _plain_keys(candidates and candidates[0])
    return "finishreason" in first or isinstance(first.get("content"), dict)


def read(record: Record) -> list[Logged]:
    blocked = [{"finishReason": "error"}]
    candidates = [_plain_keys(each) for each in record.get("candidates") or blocked]
    usage = _plain_keys(_plain_keys(record).get("usagemetadata") if len(candidates) == 1 else None)
    prompt, reply, thought = (
        usage.get(f"{key}tokencount") or 0 for key in ("prompt", "candidates", "thoughts")
    )
    counts = counted(prompt, reply + thought, thought)
    return [
        logged(turn("model", _parts(each.get("content") or {})), each.get("finishreason"), counts)
        for each in candidates
    ]


def is_message(value: Record) -> bool:
    return "parts" in value


def read_turn(content: Record) -> Turn:
    return turn(content.get("role") or "user", _parts(content))


def _parts(content: Record) -> Iterator[Part]:
    for given in content.get("parts") or ():
        part: Record = {"text": given} if isinstance(given, str) else _plain_keys(given)
        if call := part.get("functioncall"):
            yield base.tool_call(call.get("name"), call.get("args"), call.get("id"))
        elif result := part.get("functionresponse"):
            yield base.tool_result(result.get("response"), result.get("id"))
        elif image := _plain_keys(part.get("inlinedata")):
            yield Part("image", f"data:{image.get('mimetype')};base64,{image.get('data')}")
        else:
            yield thinking(part.get("text"), summary=True) if part.get("thought") else text(part.get("text"))


def _plain_keys(table: Any) -> Record:
    return {key.replace("_", "").lower(): value for key, value in (table or {}).items()}
