"""What the readers share."""

import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tersely.core.errors import InputError, quote
from tersely.core.trajectory import Chat, Part, Role, Trajectory, Turn, Usage, read_finish_reason
from tersely.data.tables.columns import cell_text

Record = dict[str, Any]

ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "ai", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment"), "tool"),
}


@dataclass(frozen=True, slots=True)
class Logged:
    trajectory: Trajectory
    fields: Mapping[str, Any] = field(default_factory=dict)  # what else the format holds, such as the answer
    # Some formats write a trace once for each way of scoring it. These name the trace, and that way.
    scoring: tuple[Hashable, str] | None = None


def logged(
    reply: Turn, finish: Any = None, usage: Usage | None = None, prompt: Chat = (), **fields: Any
) -> Logged:
    trajectory = Trajectory((*prompt, reply), read_finish_reason(cell_text(finish)), usage or Usage())
    return Logged(trajectory, fields)


def counted(prompt: Any = None, completion: Any = None, reasoning: Any = None) -> Usage:
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "reasoning_tokens": reasoning}
    return Usage.from_openai(counts)


def objects(value: Any) -> bool:
    """Whether it is a list of objects, with at least one."""
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def text(value: Any) -> Part:
    return Part("text", cell_text(value))


def thinking(value: Any, summary: bool = False) -> Part:
    return Part("thinking", cell_text(value), summary=summary)


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> Part:
    return Part("tool_call", _as_json(arguments), cell_text(name), cell_text(call_id))


def tool_result(result: Any, call_id: Any = None) -> Part:
    return Part("tool_result", _as_json(result), call_id=cell_text(call_id))


def _as_json(value: Any) -> str:
    return cell_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def turn(speaker: Any, parts: Iterable[Part], opened: bool = False) -> Turn:
    """Thinking that stands between tags in an assistant's text becomes a part of its own."""
    if (role := ROLES.get(str(speaker).lower())) is None:
        raise InputError(f"{quote(speaker)} is no role in a chat; use system, user, assistant or tool")
    whole = Turn(role, tuple(part for part in parts if part.text or part.summary or part.kind == "tool_call"))
    if role != "assistant":
        only_results = whole.of_kind("tool_result") and not whole.of_kind("text")
        is_tool = only_results or whole.text.startswith("<tool_response>")
        return replace(whole, role="tool") if is_tool else whole
    inline = Turn.parse(whole.text, opened and not whole.thinking)
    if inline.parts[0].kind != "thinking":
        return whole
    apart = [part for part in whole.of_kind("thinking") if part.text.strip() != inline.thinking.strip()]
    return Turn(role, (*apart, *inline.parts, *whole.of_kind("tool_call", "tool_result", "image")))
