"""A run's training, validation and test problems, and the traces that its stages import."""

from collections.abc import Mapping
from typing import NamedTuple

from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.rows import Row, read_rows
from tersely.data.splits import Splits, distinct_problems, split_problems, unseen
from tersely.data.tables.sources import Source
from tersely.tasks import Task
from tersely.training.recipe import Recipe


class Datasets(NamedTuple):
    splits: Splits
    imported: dict[str, list[Row]]  # by stage
    inherited: frozenset[str] = frozenset()  # the ids of problems that the starting model has seen

    def after(self, task: Task, inherited: frozenset[str]) -> "Datasets":
        """For a starting model that has seen the problems with those ids."""
        test = unseen(self.splits["test"], lambda problem: task.problem_id(problem) in inherited)
        return self._replace(splits=self.splits | {"test": test}, inherited=inherited)

    def content(self, task: Task) -> str:
        """Text that changes whenever the problems or traces do."""
        problems = [[task.write_problem(problem) for problem in split] for split in self.splits.values()]
        golds = [gold for split in self.splits.values() for gold in map(task.gold, split) if gold]
        rows = [(row.response, row.rejected) for rows in self.imported.values() for row in rows]
        chats = [problem.history for split in self.splits.values() for problem in split if problem.history]
        return repr(problems + golds + rows + chats)

    def seen(self, task: Task) -> frozenset[str]:
        """The ids of the problems that a run's models are trained or validated on."""
        taught = [row.problem for rows in self.imported.values() for row in rows]
        problems = [*self.splits["train"], *self.splits["validation"], *taught]
        return self.inherited.union(map(task.problem_id, problems))


def load_datasets(
    recipe: Recipe,
    task: Task,
    fields: Mapping[str, str],
    named: bool = False,
    tables: Mapping[str, Source] = {},
) -> Datasets:
    """`tables` are in memory, and stand in for the recipe's `data` or `test`."""
    test = distinct_problems(task, tables.get("test", recipe.test), fields) if recipe.test else []
    data = tables.get("data", recipe.data)
    splits = split_problems(task, data, recipe.problems, fields, named=named, test=test)
    barred = set(map(task.canonical, test))
    if recipe.exclude:
        barred |= {task.canonical(row.problem) for row in read_rows(recipe.exclude, task)}
    for split in ("train", "validation") if barred else ():
        kept = [problem for problem in splits[split] if task.canonical(problem) not in barred]
        if not kept:
            raise InputError(f"{recipe.exclude or recipe.test} holds every {split} problem; give others")
        if test and len(kept) < len(splits[split]):
            note(f"left out {len(splits[split]) - len(kept):,} {split} problems that are tested or excluded")
        splits[split] = kept
    imported = {
        name: _import(read_rows(file, task, needs=stage.file_fields), file, task, splits, barred, named)
        for name, stage in recipe.stages.items()
        if (file := getattr(stage, "file", None))
    }
    return Datasets(splits, imported)


def _import(
    rows: list[Row], file: str, task: Task, splits: Splits, barred: set[str], named: bool
) -> list[Row]:
    """A held-out problem's traces would leak into its score, and a wrong trace would teach a mistake."""
    known = {task.canonical(problem): problem for problem in splits["train"]}
    ours = [row for row in rows if task.split(row.problem, named) == "train"]
    ours = [row for row in ours if task.canonical(row.problem) not in barred]

    def sound(row: Row) -> bool:
        problem = (
            row.problem if task.gradable(row.problem) else known.get(task.canonical(row.problem), row.problem)
        )
        return task.judge(problem, row.trajectory).status in ("correct", "ungraded")

    kept = list(filter(sound, ours))
    held_out, wrong = len(rows) - len(ours), len(ours) - len(kept)
    dropped = f"{held_out:,} are of held-out problems and {wrong:,} are not correct"
    if not kept:
        raise InputError(f"none of the rows in {file} can be used: {dropped}")
    note(f"{file}: using {len(kept):,} of {len(rows):,} rows; {dropped}")
    return kept
