"""A run's training, validation and test problems, and the traces that its stages import."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tersely.core.errors import InputError
from tersely.core.progress import note, progress
from tersely.core.records import Problem
from tersely.data.rows import Row, read_rows
from tersely.data.tables.sources import Source, label
from tersely.tasks import Puzzle, Split, Task, draw_problems
from tersely.tasks.verdicts import judge
from tersely.training.recipe import DpoStage, ImitatingStage, Problems, Recipe

Item = TypeVar("Item")
Splits = dict[Split, list[Problem]]


class Material(NamedTuple):
    splits: Splits
    imported: dict[str, list[Row]]  # by stage
    named_splits: bool
    inherited: frozenset[str] = frozenset()  # the ids of problems that the starting model has seen

    def after(self, task: Task, inherited: frozenset[str]) -> "Material":
        """For a starting model that has seen the problems with those ids."""
        test = unseen(self.splits["test"], lambda problem: task.problem_id(problem) in inherited)
        return self._replace(splits=self.splits | {"test": test}, inherited=inherited)

    def content(self, task: Task) -> str:
        """Text that changes whenever the material does."""
        problems = [[task.write_problem(problem) for problem in split] for split in self.splits.values()]
        golds = [gold for split in self.splits.values() for gold in map(task.gold, split) if gold]
        rows = [(row.response, row.rejected) for rows in self.imported.values() for row in rows]
        chats = [problem.history for split in self.splits.values() for problem in split if problem.history]
        return repr(problems + golds + rows + chats)

    def seen(self, task: Task) -> frozenset[str]:
        """The ids of the problems that a run's models are trained or validated on."""
        taught = [row.problem for rows in self.imported.values() for row in rows]
        return self.inherited.union(
            map(task.problem_id, [*self.splits["train"], *self.splits["validation"], *taught])
        )


def gather_material(
    recipe: Recipe,
    task: Task,
    fields: Mapping[str, str],
    named: bool = False,
    tables: Mapping[str, Source] = {},
) -> Material:
    """`tables` are in memory, and stand in for the recipe's `data` or `test`."""
    test = _distinct(task, tables.get("test", recipe.test), fields) if recipe.test else []
    splits = split_problems(
        task, tables.get("data", recipe.data), recipe.problems, fields, named=named, test=test
    )
    barred = set(map(task.canonical, test))
    if recipe.exclude:
        barred |= {task.canonical(row.problem) for row in read_rows(recipe.exclude, task)}
    for split in ("train", "validation") if barred else ():
        kept = [problem for problem in splits[split] if task.canonical(problem) not in barred]
        if not kept:
            raise InputError(
                f"{recipe.exclude or recipe.test} holds every {split} problem; give others to train on"
            )
        if test and len(kept) < len(splits[split]):
            note(f"left out {len(splits[split]) - len(kept):,} {split} problems that are tested or excluded")
        splits[split] = kept
    stages = {
        name: s for name, s in recipe.stages.items() if isinstance(s, ImitatingStage | DpoStage) and s.file
    }
    imported = {name: _import(stage, task, splits, barred, named) for name, stage in stages.items()}
    return Material(splits, imported, named)


def unseen(problems: list[Item], seen: Callable[[Item], bool]) -> list[Item]:
    """Those that can test a model, which is not so of those that it was trained or validated on."""
    if not (kept := [problem for problem in problems if not seen(problem)]):
        raise InputError(
            "the model was trained or validated on every one of these problems; test it on others"
        )
    if len(kept) < len(problems):
        note(
            f"left out {len(problems) - len(kept):,} of {len(problems):,} problems "
            "that the model was trained or validated on"
        )
    return kept


def _distinct(task: Task, data: Source, fields: Mapping[str, str]) -> list[Problem]:
    rows = read_rows(data, task, fields, needs=["answer"])
    return list({task.canonical(row.problem): row.problem for row in rows}.values())


def _import(
    stage: ImitatingStage | DpoStage, task: Task, splits: Splits, barred: set[str], named: bool
) -> list[Row]:
    """A held-out problem's traces would leak into its score, and a wrong trace would teach a mistake."""
    needs = ["chosen", "rejected"] if isinstance(stage, DpoStage) else ["response"]
    rows = read_rows(str(stage.file), task, needs=needs)
    known = {task.canonical(problem): problem for problem in splits["train"]}
    ours = [
        row
        for row in rows
        if task.split(row.problem, named) == "train" and task.canonical(row.problem) not in barred
    ]

    def sound(row: Row) -> bool:
        problem = (
            row.problem if task.gradable(row.problem) else known.get(task.canonical(row.problem), row.problem)
        )
        return judge(task, problem, row.response, row.finish_reason).status in ("correct", "ungraded")

    kept = list(filter(sound, ours))
    dropped = (
        f"{len(rows) - len(ours):,} are of held-out problems and {len(ours) - len(kept):,} are not correct"
    )
    if not kept:
        raise InputError(f"none of the rows in {stage.file} can be used: {dropped}")
    note(f"{stage.file}: using {len(kept):,} of {len(rows):,} rows; {dropped}")
    return kept


def split_problems(
    task: Task,
    data: Source | None,
    sizes: Problems,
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
    distinct = _distinct(task, data, fields)
    splits: Splits = {"test": list(test), "validation": [], "train": []}
    for problem in distinct:
        split = task.split(problem, named)
        splits["validation" if test and split == "test" else split].append(problem)
    teachable = [p for p in splits["train"] if not isinstance(task, Puzzle) or task.distance(p.start, p.goal)]
    if dropped := len(splits["train"]) - len(teachable):
        note(f"left out {dropped:,} training problems that the solver cannot solve under {task.spec}")
    splits["train"] = teachable
    for split, problems in splits.items():
        if not problems:
            raise InputError(
                f"{label(data)} has too few problems: none of its {len(distinct):,} falls in the "
                f"{split} split. Give at least a few hundred"
            )
    if not isinstance(task, Puzzle):  # files are often sorted by topic or level
        splits = {
            split: sorted(problems, key=lambda p: task.problem_id(p, named))
            for split, problems in splits.items()
        }
    splits = {split: problems[: getattr(sizes, split)] for split, problems in splits.items()}
    return splits | {"test": list(test or splits["test"])}


def _draw(task: Task, sizes: Problems, exact: bool, named: bool) -> Splits:
    counts: dict[Split, int] = {"test": sizes.test, "validation": sizes.validation, "train": sizes.train}
    with progress("drawing problems", sum(counts.values())) as advance:
        return {
            split: draw_problems(
                task, split, count, 0, count if exact and split != "train" else 1, advance, named
            )
            for split, count in counts.items()
        }
