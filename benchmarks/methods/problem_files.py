"""Write one split of a task's problems as a data file."""

from pathlib import Path

from tersely.data.splits import SplitSizes, split_problems
from tersely.data.tables import write_records
from tersely.tasks import Split, load_task


def problem_file(path: Path, spec: str, data: Path | None, split: Split, count: int) -> Path:
    if not path.exists():
        task = load_task(spec)
        sizes = SplitSizes.model_validate({"train": 1, "validation": 1, "test": 1, split: count})
        problems = split_problems(task, data and str(data), sizes, {})[split]
        write_records(path, [{"problem": task.write_problem(p), "answer": task.gold(p)} for p in problems])
    return path
