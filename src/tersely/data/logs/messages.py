"""Messages with a `role`, whose `content` is text or a list of typed parts."""

from collections.abc import Iterator
from typing import Any

from tersely.core.trajectory import Part, Turn
from tersely.data.logs.base import Record, text, thinking, tool_call, tool_result, turn
from tersely.data.tables.columns import pick

SUMMING_FORMATS = ("anthropic", "google", "openai")  # OpenRouter's names for vendors that hide reasoning


def is_message(value: Record) -> bool:
    return "role" in value


def read_turn(message: Record) -> Turn:
    role = message.get("role") or "assistant"
    parts = [_reasoning(message), *read_parts(message.get("content") or message.get("refusal"))]
    if role in ("tool", "function"):
        parts = [tool_result("".join(part.text for part in parts), message.get("tool_call_id"))]
    for call in message.get("tool_calls") or ():
        function = call.get("function")
        named = function if isinstance(function, dict) else call | {"name": function or call.get("name")}
        parts.append(tool_call(named.get("name"), named.get("arguments"), call.get("id")))
    return turn(role, parts)


def _reasoning(message: Record) -> Part:
    details = message.get("reasoning_details") or ()
    summary = any(
        each.get("type") != "reasoning.text" or str(each.get("format")).startswith(SUMMING_FORMATS)
        for each in details
    )
    detailed = "\n\n".join(filter(None, (each.get("text") or each.get("summary") for each in details)))
    return thinking(pick(message).get("reasoning") or detailed, summary)


def read_parts(content: Any) -> Iterator[Part]:
    """The part types of OpenAI, Anthropic, Mistral and inspect. Audio and files are passed over."""
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            yield text(part)
            continue
        match part.get("type"):
            case "thinking" | "reasoning" | "reasoning_text" | "redacted_thinking" as kind:
                if part.get("redacted") or kind == "redacted_thinking":
                    yield thinking(part.get("summary"), summary=True)
                else:  # thinking is signed by a server that keeps the whole of it
                    thought = _joined(part.get(kind) or part.get("text"))
                    yield thinking(thought, summary=bool(part.get("signature")))
            case "tool_use" | "server_tool_use":
                yield tool_call(part.get("name"), part.get("input", part.get("arguments")), part.get("id"))
            case "tool_result":
                yield tool_result(_joined(part.get("content")), part.get("tool_use_id"))
            case "image" | "image_url" | "input_image":
                yield Part(
                    "image", _address(part.get("image_url") or part.get("image") or part.get("source"))
                )
            case _:
                yield text(part.get("text") or part.get("refusal"))


def _joined(content: Any) -> str:
    return "".join(part.text for part in read_parts(content) if part.kind == "text")


def _address(image: Any) -> str:
    if isinstance(image, dict) and "data" in image:
        return f"data:{image.get('media_type')};base64,{image['data']}"
    return str((image.get("url") if isinstance(image, dict) else image) or "")
