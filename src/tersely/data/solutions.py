"""Read solutions whose first wrong step is labelled, as ProcessBench has them."""

from collections.abc import Mapping

from tersely.core.errors import InputError
from tersely.core.trajectory import Trajectory
from tersely.data.problems import DEFAULT_TASK, asking, read_problem
from tersely.data.replies import Cells, split_record
from tersely.data.rows import Row
from tersely.data.tables.columns import cell_text
from tersely.data.tables.sources import Source, label, read_records
from tersely.tasks import Task, load_task


def read_labelled(
    source: Source, task: Task | None, fields: Mapping[str, str]
) -> list[tuple[Row, int | None]]:
    """Each with the index of that step, or None if it is sound. It is empty for any other kind of file."""
    labelled: list[tuple[Row, int | None]] = []
    for place, record in read_records(source, fields):
        try:
            cells = next(split_record(record, fields), Cells.of({}, {}, {}))
            given = cells.columns | cells.named
            if not (labelled or isinstance(given.get("steps"), list)):
                break
            labelled.append(_labelled(task or load_task(DEFAULT_TASK), cells, given))
        except InputError as error:
            raise InputError(f"{label(source)}, {place}: {error}") from None
    return labelled


def _labelled(task: Task, cells: Cells, given: Mapping[str, object]) -> tuple[Row, int | None]:
    steps, first_wrong = given.get("steps"), cell_text(given.get("label"))
    lines = [" ".join(str(step).split()) or "-" for step in steps] if isinstance(steps, list) else []
    if not lines or first_wrong not in map(str, range(-1, len(lines))):
        raise InputError("it needs a list of steps, and a label that counts them from 0, or is -1")
    history, asked = asking(cells)
    if asked is None:
        raise InputError("it has no 'problem' field; pass --field problem=NAME")
    problem = read_problem(task, Cells.of({}, {}, cells.named), asked.text, history)
    row = Row(task, problem, trajectory=Trajectory.of("\n".join(lines)))
    return row, None if first_wrong == "-1" else int(first_wrong)
