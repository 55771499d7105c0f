"""Turn a data file's records into checked problems and responses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tersely.config import unknown
from tersely.data.tables import field_name, read_records
from tersely.errors import InputError
from tersely.records import Problem
from tersely.tasks import Task, load_task

NAMES = {
    "problem": ("problem", "question", "puzzle", "puzzles", "prompt", "input"),
    "target": ("target", "goal"),
    "answer": ("answer", "gold", "solution", "ground_truth", "reference"),
    "response": ("response", "completion", "output", "generation", "prediction"),
    "id": ("id",),
    "finish_reason": ("finish_reason", "stop_reason"),
    "task": ("task",),
    "tokens": ("tokens", "completion_tokens"),
}


@dataclass(frozen=True, slots=True)
class Row:
    task: Task
    problem: Problem
    id: str | None = None
    answer: str | None = None
    response: str = ""
    finish_reason: str = "stop"
    tokens: int | None = None


def read_rows(
    path: Path, task: Task | None, fields: Mapping[str, str] | None = None, *, responses: bool = False
) -> list[Row]:
    """Every row of the file, under `task` or else each row's own. One bad row refuses the whole file."""
    fields = fields or {}
    for field in fields.keys() - NAMES.keys():
        raise InputError(unknown("field", field, NAMES))
    names = NAMES | {field: (field_name(column),) for field, column in fields.items()}
    required = {"problem", *fields, *(["response"] if responses else [])}
    # An answer that breaks an optional rule, such as integers only, is wrong; its problem is not refused.
    read_problem = cache(lambda rules, text: (rules.relaxed() if responses else rules).read_problem(text))
    rows = []
    for place, record in read_records(path, {*names["problem"], *names["response"], *names["answer"]}):
        try:
            values = _values(record, names, required)
            if not (task or values.get("task")):
                raise InputError("it names no task; pass --task game-of-x, n-puzzle or word-ladder")
            rules = task or load_task(values["task"])
            text = values["problem"]
            if values.get("target") and "->" not in text:
                text += " -> " + values["target"]
            tokens = values.get("tokens", "")
            rows.append(
                Row(
                    rules,
                    read_problem(rules, text),
                    id=values.get("id") or None,
                    answer=values.get("answer") or None,
                    response=values.get("response", ""),
                    finish_reason=values.get("finish_reason", "").strip() or "stop",
                    tokens=int(tokens) if tokens.isdecimal() else None,
                )
            )
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
    if not rows:
        raise InputError(f"{path} has no rows; it needs at least one problem")
    return rows


def _values(record: Any, names: Mapping[str, tuple[str, ...]], required: set[str]) -> dict[str, str]:
    record = {"problem": record} if isinstance(record, str) else record
    if not isinstance(record, dict):
        raise InputError("it is not an object with a 'problem' field")
    columns = {field_name(name): value for name, value in record.items()}
    values = {}
    for field, spellings in names.items():
        name = next((name for name in spellings if name in columns), None)
        if name is not None:
            values[field] = _as_text(field, columns[name])
        elif field in required:
            raise InputError(
                f"it has no {spellings[0]!r} field, only {', '.join(columns)}; pass --field {field}=NAME"
            )
    return values


def _as_text(field: str, value: Any) -> str:
    if field == "response" and isinstance(value, list | dict):
        raise InputError("its response is not text; give each response a row of its own")
    text = " ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair; UTF-8 cannot
