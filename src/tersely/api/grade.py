"""`tersely grade`."""

from collections import Counter
from collections.abc import Mapping

from tersely.core.progress import progress
from tersely.core.records import UNJUDGED
from tersely.core.results import GradedRow, Grades
from tersely.data import Source
from tersely.data.rows import stream_replies
from tersely.evaluation.metrics import summarise
from tersely.evaluation.samples import grade_trajectory
from tersely.tasks import load_task


def grade(file: Source, *, task: str | None = None, fields: Mapping[str, str] | None = None) -> Grades:
    """Score responses made elsewhere. Rows with the same problem are samples of it."""
    rules = load_task(task, trusted=True) if task else None
    rows = [found.row for found in stream_replies(file, rules, fields)]
    samples = []
    with progress("grading", len(rows)) as advance:
        for row in rows:
            samples.append(grade_trajectory(row.task, row.problem, row.trajectory, row.id))
            advance()
    counts = Counter(sample.status for sample in samples)
    figures = summarise("", samples).model_dump() if counts.keys() - UNJUDGED else {}
    return Grades(**figures, counts=counts, rows=[GradedRow(**sample.model_dump()) for sample in samples])
