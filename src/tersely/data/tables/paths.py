"""What `--field` takes: a column, a path such as `runs[].text`, or a template such as `{a} {b}`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tersely.core.errors import InputError
from tersely.data.tables.columns import cell_text, field_name

Steps = tuple[str, ...]

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")  # a doubled brace stands for one


def columns_in(spec: str) -> list[str]:
    """The columns or paths that a field is made from."""
    return [name.strip() for name in PLACEHOLDER.findall(spec) if name] or [spec]


def fan_out(record: dict[str, Any], fields: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """The fields' values for each row in the record. Lists at the same depth are walked side by side."""
    keys = set(map(field_name, record)) if fields else set()
    used = {field: [spec] if field_name(spec) in keys else columns_in(spec) for field, spec in fields.items()}
    for cells in _walk({path: (record, _steps(path, keys)) for paths in used.values() for path in paths}):
        yield {field: cells[spec] if spec in cells else _fill(spec, cells) for field, spec in fields.items()}


def _fill(template: str, cells: Mapping[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda it: cell_text(cells[it[1].strip()]) if it[1] else it[0][0], template)


def _steps(path: str, keys: set[str]) -> Steps:
    if field_name(path) in keys:  # a column's own name may hold a dot
        return (field_name(path),)
    steps = tuple(map(field_name, re.findall(r"\[\]|[^.\[\]]+", path)))
    # A file's one list of records has been opened already, so a path may or may not begin with it.
    return steps[steps.index("[]") + 1 :] if "[]" in steps[:2] and steps[0] not in keys else steps


def _walk(places: dict[str, tuple[Any, Steps]]) -> Iterator[dict[str, Any]]:
    places = {path: _descend(path, *place) for path, place in places.items()}
    lists = {path: value for path, (value, steps) in places.items() if steps}
    if not lists:
        yield {path: value for path, (value, _) in places.items()}
        return
    if not all(isinstance(value, list) for value in lists.values()) or len(set(map(len, lists.values()))) > 1:
        raise InputError(f"[] needs lists of one length for {' and '.join(lists)}")
    for items in zip(*lists.values(), strict=True):
        yield from _walk(places | {f: (item, places[f][1][1:]) for f, item in zip(lists, items, strict=True)})


def _descend(path: str, value: Any, steps: Steps) -> tuple[Any, Steps]:
    """As far as the path's end or its next `[]`."""
    while steps and steps[0] != "[]":
        is_index = isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", steps[0])
        if is_index and -len(value) <= int(steps[0]) < len(value):
            value = value[int(steps[0])]
        else:
            keys = {field_name(key): key for key in value} if isinstance(value, dict) else {}
            if steps[0] not in keys:
                raise InputError(
                    f"--field names {path}, but there is no {steps[0]!r}, only {', '.join(keys) or 'a value'}"
                )
            value = value[keys[steps[0]]]
        steps = steps[1:]
    return value, steps
