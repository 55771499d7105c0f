"""Read solutions whose first wrong step is labelled, as ProcessBench has them."""

from collections.abc import Mapping
from pathlib import Path

from tersely.data.rows import DEFAULT_TASK, NAMES, Row, problem_and_gold, read_fields
from tersely.data.tables import field_name, read_records
from tersely.errors import InputError
from tersely.tasks import Task, load_task


def read_labelled(path: Path, task: Task | None, fields: Mapping[str, str]) -> list[tuple[Row, int | None]]:
    """Each with the index of that step, or None if it is sound. It is empty for any other kind of file."""
    own = {"problem": NAMES["problem"], "label": ("label",), "steps": ("steps",)}
    names = own | {field: (field_name(column),) for field, column in fields.items()}
    (steps_name,), task, labelled = (
        names.pop("steps"),
        task or load_task(DEFAULT_TASK),
        list[tuple[Row, int | None]](),
    )
    for place, record in read_records(path, {*names["problem"], *NAMES["response"]}):
        steps = (
            {field_name(k): v for k, v in record.items()}.get(steps_name)
            if isinstance(record, dict)
            else None
        )
        if not (labelled or isinstance(steps, list)):
            break
        try:
            values = read_fields(record, names, {"problem", "label"})
            lines = [" ".join(str(step).split()) or "-" for step in steps] if isinstance(steps, list) else []
            if not lines or values["label"] not in map(str, range(-1, len(lines))):
                raise InputError("it needs a list of steps, and a label that counts them from 0, or is -1")
            row = Row(task, task.read_problem(*problem_and_gold(task, values)), response="\n".join(lines))
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
        labelled.append((row, None if values["label"] == "-1" else int(values["label"])))
    return labelled
