"""A file's problems, or drawn ones, as training, validation and test splits."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from pydantic import Field

from tersely.core.config import Config
from tersely.core.errors import InputError
from tersely.core.progress import note, progress
from tersely.core.records import Problem
from tersely.data.rows import read_rows
from tersely.data.tables.sources import Source, label
from tersely.tasks import Split, Task, draw_problems

Item = TypeVar("Item")
Splits = dict[Split, list[Problem]]


class SplitSizes(Config):
    """How many problems each split has."""

    train: int = Field(64_000, ge=1, le=10**7, description="at most: a small setting gives all that it has")
    validation: int = Field(500, ge=1, le=10**6)
    test: int = Field(1_000, ge=1, le=10**6)


def split_problems(
    task: Task,
    data: Source | None,
    sizes: SplitSizes,
    fields: Mapping[str, str],
    *,
    exact: bool = True,
    named: bool = False,
    test: Sequence[Problem] = (),
) -> Splits:
    """The seed plays no part, so runs with different seeds can be paired on their test problems.

    With the user's own `test` problems, a file's test split joins its validation split.
    """
    if data is None:
        drawn = _draw(task, sizes, exact and not test, named)
        return drawn | {"test": list(test or drawn["test"])}
    distinct = distinct_problems(task, data, fields)
    splits: Splits = {"test": list(test), "validation": [], "train": []}
    for problem in distinct:
        split = task.split(problem, named)
        splits["validation" if test and split == "test" else split].append(problem)
    teachable = [p for p in splits["train"] if not task.solver or task.solver.distance(p)]
    if dropped := len(splits["train"]) - len(teachable):
        note(f"left out {dropped:,} training problems that the solver cannot solve under {task.spec}")
    splits["train"] = teachable
    for split, problems in splits.items():
        if not problems:
            raise InputError(
                f"{label(data)} has too few problems: none of its {len(distinct):,} falls in the "
                f"{split} split. Give at least a few hundred"
            )
    if not task.solver:  # files are often sorted by topic or level
        for problems in splits.values():
            problems.sort(key=lambda problem: task.problem_id(problem, named))
    splits = {split: problems[: getattr(sizes, split)] for split, problems in splits.items()}
    return splits | {"test": list(test or splits["test"])}


def _draw(task: Task, sizes: SplitSizes, exact: bool, named: bool) -> Splits:
    counts: dict[Split, int] = {"test": sizes.test, "validation": sizes.validation, "train": sizes.train}
    with progress("drawing problems", sum(counts.values())) as advance:
        least = {split: count if exact and split != "train" else 1 for split, count in counts.items()}
        return {s: draw_problems(task, s, counts[s], 0, least[s], advance, named) for s in counts}


def distinct_problems(task: Task, data: Source, fields: Mapping[str, str]) -> list[Problem]:
    rows = read_rows(data, task, fields, needs=["answer"])
    return list({task.canonical(row.problem): row.problem for row in rows}.values())


def unseen(problems: list[Item], seen: Callable[[Item], bool]) -> list[Item]:
    """Those that can test a model, which is not so of those that it was trained or validated on."""
    if not (kept := [problem for problem in problems if not seen(problem)]):
        raise InputError("the model was trained or validated on all of these problems; test it on others")
    if len(kept) < len(problems):
        left_out = len(problems) - len(kept)
        note(
            f"left out {left_out:,} of {len(problems):,} problems that the model was trained or validated on"
        )
    return kept
