"""A run's training, validation and test problems."""

from collections.abc import Mapping
from pathlib import Path

from tersely.data.rows import read_rows
from tersely.errors import InputError
from tersely.progress import note
from tersely.records import Problem
from tersely.tasks import Split, Task, draw_problems
from tersely.training.recipe import Recipe

Splits = dict[Split, list[Problem]]


def split_problems(recipe: Recipe, task: Task, fields: Mapping[str, str]) -> Splits:
    """The seed plays no part, so runs with different seeds can be paired on their test problems."""
    sizes = recipe.problems
    if recipe.data is None:
        return {
            "test": draw_problems(task, "test", sizes.test, at_least=sizes.test),
            "validation": draw_problems(task, "validation", sizes.validation, at_least=sizes.validation),
            "train": draw_problems(task, "train", sizes.train),
        }
    distinct = {
        task.canonical(row.problem): row.problem for row in read_rows(Path(recipe.data), task, fields)
    }
    splits: Splits = {"test": [], "validation": [], "train": []}
    for problem in distinct.values():
        splits[task.split(problem)].append(problem)
    teachable = [problem for problem in splits["train"] if task.distance(problem.start, problem.goal)]
    if dropped := len(splits["train"]) - len(teachable):
        note(f"left out {dropped:,} training problems that the solver cannot solve under {task.spec}")
    splits["train"] = teachable
    for split, problems in splits.items():
        if not problems:
            raise InputError(
                f"{recipe.data} has too few problems: none of its {len(distinct):,} falls in the "
                f"{split} split. Give at least a few hundred"
            )
    return {split: problems[: getattr(sizes, split)] for split, problems in splits.items()}
