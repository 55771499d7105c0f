"""Turn a source's records into checked problems and responses."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tersely.core.config import unknown
from tersely.core.errors import InputError
from tersely.core.records import Problem
from tersely.core.trajectory import Trajectory, Turn
from tersely.data import problems
from tersely.data.checks import Checks
from tersely.data.logs import batch, read_chat
from tersely.data.replies import Cells, split_record, with_reply
from tersely.data.tables.columns import NAMES, Unclear, cell_text
from tersely.data.tables.sources import Source, label, read_records, source_files
from tersely.tasks import Task

DEFAULT_TASK = problems.DEFAULT_TASK
UNANSWERED = Trajectory(())


@dataclass(frozen=True, slots=True)
class Row:
    task: Task
    problem: Problem
    id: str | None = None
    answer: str | None = None
    trajectory: Trajectory = UNANSWERED  # its reply alone, as the turns before that are in the problem
    rejected: str = ""  # of a preference pair, whose chosen side is the reply

    @property
    def response(self) -> str:
        return self.trajectory.response


class Found(NamedTuple):
    """A row, and what else the source says of it."""

    row: Row
    place: str
    stated: bool  # whether the source holds the problem's text
    difficulty: str | None


def read_rows(
    source: Source, task: Task | None, fields: Mapping[str, str] | None = None, needs: Collection[str] = ()
) -> list[Row]:
    """Every row of the source, under `task` or else each row's own. One bad row refuses them all.

    `needs` names fields that each row must have. An `answer` is never needed where the task has rules.
    """
    checks = Checks(label(source), {"problem", *needs})
    rows = [found.row for found in _stream(source, task, fields or {}, checks, None)]
    return [row for row in rows if not checks.leaves_out(row.task, row.problem)]


def stream_replies(
    source: Source,
    task: Task | None,
    fields: Mapping[str, str] | None,
    broken: Callable[[str], None] | None = None,
) -> Iterator[Found]:
    """One reply at a time. A log need not state its problems.

    `broken` is told of each line that cannot be used, and why. Without it, such a line refuses the source.
    """
    return _stream(source, task, fields or {}, Checks(label(source), {"response"}), broken)


def _stream(
    source: Source,
    task: Task | None,
    fields: Mapping[str, str],
    checks: Checks,
    broken: Callable[[str], None] | None,
) -> Iterator[Found]:
    for field in fields.keys() - NAMES.keys():
        raise InputError(unknown("field", field, NAMES))
    scorings: dict[Hashable, str] = {}
    records = read_records(source, fields, broken)
    if len(source_files(source)) > 1:
        records = batch.paired(records, lambda: read_records(source, fields, lambda fault: None))
    for place, record in records:
        try:
            rows = []
            for cells in split_record(record, fields):
                scoring = cells.logged and cells.logged.scoring
                if not scoring or scorings.setdefault(*scoring) == scoring[1]:
                    rows.append(
                        _found(with_reply(cells) if broken else cells, place, task, checks, bool(broken))
                    )
        except InputError as error:
            if broken is None or isinstance(error, Unclear):
                raise InputError(f"{checks.source}, {place}: {error}") from None
            broken(f"{place}: {error}")
        else:
            yield from rows
    if not checks.rows and broken is None:
        raise InputError(f"{checks.source} has no rows; it needs at least one problem")
    checks.finish()


def _found(cells: Cells, place: str, task: Task | None, checks: Checks, lenient: bool) -> Found:
    needs, task = checks.needs, task or problems.task_of(cells)
    history, asked = problems.asking(cells)
    trajectory, id = cells.trajectory(), cell_text(cells.get("id")) or None
    stated = asked is not None and bool(asked.text.strip())
    # A server's reply does not repeat the request. A table has a column for it, under some name.
    if not stated and ("problem" in needs or not (lenient or (cells.logged and cells.written is None))):
        raise _missing("problem", cells)
    for field in {"response", "chosen"}.intersection(needs) if trajectory is None else ():
        raise _missing(field, cells)
    if "rejected" in needs and cells.get("rejected") is None:
        raise _missing("rejected", cells)
    if asked and not {"response", "chosen"}.intersection(needs):
        problems.require_whole(cells, asked)
    # An answer that breaks an optional rule, such as integers only, is wrong; its problem is not refused.
    rules = task.relaxed() if "response" in needs else task
    text = asked.text if asked and stated else f"({id or place})"
    problem = problems.read_problem(rules, cells, text, history)
    if "answer" in needs and not task.gradable(problem):
        raise InputError("it has no gold answer; add one, or pass --field answer=NAME or a puzzle's --task")
    checks.see(task, problem, cells, place, stated)
    answer, rejected = task.gold(problem) or _given_answer(cells), _rejected(cells)
    if trajectory and trajectory.reply:
        written = (None if cells.get("reasoning") else cells.written) or None
        reply = Turn("assistant", trajectory.reply.parts, written)
        alone = Trajectory((reply,), trajectory.finish_reason, trajectory.usage)
        row = Row(task, problem, id, answer, alone, rejected)
    else:
        row = Row(task, problem, id, answer)
    return Found(row, place, stated, cell_text(cells.get("difficulty")) or None)


def _given_answer(cells: Cells) -> str | None:
    """A puzzle needs none, but one that its file gives is kept."""
    return answer if isinstance(answer := cells.get("answer"), str) else None


def _rejected(cells: Cells) -> str:
    chat = read_chat(cell) if (cell := cells.get("rejected")) else ()
    return chat[-1].tagged if chat else cell_text(cell)


def _missing(field: str, cells: Cells) -> InputError:
    if field == "problem" and cells.columns.keys() & NAMES["problem"]:
        return InputError("the problem is empty; write one, or remove its row")
    if field == "response" and any(each.role == "assistant" for each in cells.chat()):
        return InputError(
            "its chat does not end with a reply; to take its last one, pass --field response=COLUMN"
        )
    columns = ", ".join(map(cells.heading, cells.columns))
    return InputError(f"it has no {field!r} field, only {columns}; pass --field {field}=NAME")
