"""Reasoning logs as people keep them: flat rows, chats, OpenAI-style responses and nested JSON."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tersely.config import unknown
from tersely.core.thinking import with_think_tags
from tersely.data.paths import fan_out
from tersely.data.rows import DEFAULT_TASK, NAMES, problem_and_gold, read_fields
from tersely.data.tables import field_name, read_records
from tersely.errors import InputError
from tersely.records import Problem
from tersely.tasks import Task, load_task

LOG_NAMES = NAMES | {
    "response": (*NAMES["response"], "full_model_response", "llm_raw_response", "text"),
    "id": ("id", "custom_id", "instance_id"),
    "reasoning_tokens": ("reasoning_tokens",),
    "difficulty": ("difficulty", "level"),
}
SAMPLE_LISTS = ("completions", "responses", "generations", "outputs", "response")


@dataclass(frozen=True, slots=True)
class Entry:
    place: str
    id: str | None
    task: Task
    problem: Problem
    stated: bool  # whether the log holds the problem's text
    reasoning: str  # with no thinking tags, the whole response
    final: str | None  # what follows the reasoning; None if nothing sets them apart
    finish_reason: str
    tokens: int | None
    reasoning_tokens: int | None
    difficulty: str | None

    def response(self, reasoning: str | None = None) -> str:
        """The whole response, with this reasoning in place of its own."""
        text = self.reasoning if reasoning is None else reasoning
        return text if self.final is None else f"<think>\n{text.strip()}\n</think>\n\n{self.final.lstrip()}"


def read_log(
    path: Path, task: Task | None, fields: Mapping[str, str], broken: Callable[[str], None]
) -> Iterator[Entry]:
    """One entry at a time. `broken` is told of each line that cannot be used, and why."""
    for field in fields.keys() - LOG_NAMES.keys():
        raise InputError(unknown("field", field, LOG_NAMES))
    headings = {*LOG_NAMES["problem"], *LOG_NAMES["response"], *map(field_name, fields.values())}
    for place, record in read_records(path, headings, broken):
        try:
            if not isinstance(record, dict):
                raise InputError("it is not an object")
            columns = {field_name(name): value for name, value in record.items()}
            rows = [each for named in fan_out(record, fields) for each in _samples(columns, named)]
            yield from [_entry(place, task, row) for row in rows]
        except InputError as error:
            broken(f"{place}: {error}")


def _samples(columns: dict[str, Any], named: dict[str, Any]) -> list[dict[str, Any]]:
    """A flat row for each response in the record. The `named` fields win over any that are found."""
    if (body := _find_reply(named.get("response", columns))) is not None:
        parts = _replies(body)
    elif "response" in named:
        parts = [{}]
    elif columns.get("error") and not columns.get("response"):  # a batch request that failed
        parts = [{"response": "", "finish_reason": "error"}]
    elif (
        isinstance(messages := columns.get("messages"), list) and messages and isinstance(messages[-1], dict)
    ):
        answered = messages[-1].get("role") == "assistant"
        parts = [{"messages": messages[:-1]} | _message(messages[-1])] if answered else [{}]
    else:
        lists = (columns[name] for name in SAMPLE_LISTS if isinstance(columns.get(name), list))
        items: list = next((each for each in lists if each and not _is_message(each[0])), [{}])
        parts = [{"response": item} if isinstance(item, str) else item for item in items]
    if not all(isinstance(part, dict) for part in parts):
        raise InputError("its responses are neither text nor objects")
    shared = {name: value for name, value in columns.items() if name != "choices" or body is None}
    own = {field: value for field, value in named.items() if field != "response" or body is None}
    return [shared | part | own for part in parts]


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def _find_reply(value: Any, depth: int = 3) -> dict[str, Any] | None:
    """An OpenAI-style reply, in the record itself or a few objects down, as batch output has it."""
    if not isinstance(value, dict) or not depth:
        return None
    for key, marks in (("choices", {"message", "text"}), ("output", {"type"})):
        items = value.get(key)
        if isinstance(items, list) and items and all(isinstance(i, dict) and marks & i.keys() for i in items):
            return value
    if isinstance(code := value.get("status_code"), int) and code >= 400:
        return {"choices": [{"text": "", "finish_reason": "error"}]}
    return next(filter(None, (_find_reply(inner, depth - 1) for inner in value.values())), None)


def _replies(body: dict[str, Any]) -> list[dict[str, Any]]:
    if "choices" in body:
        replies = [
            _message(choice.get("message") or {"content": choice.get("text")})
            | {"finish_reason": choice.get("finish_reason")}
            for choice in body["choices"]
        ]
    else:  # the Responses API; a summary of the reasoning is not the reasoning
        content = [part for item in body["output"] for part in item.get("content") or ()]
        replies = [
            _message({"content": content})
            | {"finish_reason": "length" * (body.get("status") == "incomplete")}
        ]
    # With several choices, usage is their sum or the first one's, and neither is a count for each.
    if len(replies) == 1 and isinstance(usage := body.get("usage"), dict):
        details = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
        replies[0]["tokens"] = usage.get("completion_tokens", usage.get("output_tokens"))
        replies[0]["reasoning_tokens"] = (
            details.get("reasoning_tokens") if isinstance(details, dict) else None
        )
    return replies


def _message(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict):
        raise InputError("its message is not an object")
    content, reasoning = message.get("content"), next(filter(None, map(message.get, NAMES["reasoning"])), "")
    if isinstance(content, list):
        parts = [part for part in content if isinstance(part, dict)]
        thoughts = [part for part in parts if part.get("type") in ("thinking", "reasoning_text")]
        reasoning = reasoning or "".join(
            str(part.get("thinking") or part.get("text", "")) for part in thoughts
        )
        content = "".join(str(part.get("text", "")) for part in parts if part not in thoughts)
    return {"response": content or "", "reasoning": reasoning}


def _entry(place: str, task: Task | None, row: dict[str, Any]) -> Entry:
    values = read_fields(row, LOG_NAMES, {"response"} if not row.get("reasoning") else set())
    if not any(values.get(key) for key in ("response", "reasoning", "finish_reason", "answer", "tokens")):
        raise InputError("it has no response")
    task = task or load_task(values.get("task") or DEFAULT_TASK)
    stated = bool(values.get("problem", "").strip())
    values["problem"] = values["problem"] if stated else f"({values.get('id') or place})"
    reasoning, final, cut = _split(values.get("reasoning", ""), with_think_tags(values.get("response", "")))
    tokens, thought = (
        int(text) if (text := values.get(key, "").removesuffix(".0")).isdecimal() and len(text) < 10 else 0
        for key in ("tokens", "reasoning_tokens")
    )
    if thought and final is None:  # the reasoning was paid for, and is hidden
        reasoning, final = "", reasoning
    finish_reason = values.get("finish_reason", "").strip() or "stop"
    return Entry(
        place,
        values.get("id") or None,
        task,
        _read_problem(task, *problem_and_gold(task, values)),
        stated,
        reasoning,
        final,
        "length" if cut and finish_reason != "error" else finish_reason,
        tokens or None,  # servers that do not count say 0
        thought or None,
        values.get("difficulty") or None,
    )


@lru_cache(maxsize=2**10)
def _read_problem(task: Task, text: str, answer: str | None) -> Problem:
    return task.relaxed().read_problem(text, answer)


def _split(reasoning: str, response: str) -> tuple[str, str | None, bool]:
    """The reasoning, what follows it, and whether the thinking was left open."""
    if reasoning.strip() and "</think>" not in response:
        return reasoning, response, False
    thought, closed, final = response.rpartition("</think>")
    if closed and "<think>" not in final:
        return thought.split("<think>", 1)[-1], final, False
    return (response.split("<think>", 1)[1], "", True) if "<think>" in response else (response, None, False)
