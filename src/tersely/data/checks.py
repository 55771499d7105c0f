"""Misreadings that no one row shows, but a whole source does."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from tersely.core.errors import InputError, quote
from tersely.core.progress import note
from tersely.core.records import Problem
from tersely.core.trajectory import read_finish_reason
from tersely.data.problems import gold_columns, is_flag, same_gold, template_advice
from tersely.data.replies import Cells
from tersely.data.tables.columns import FIELD_OF
from tersely.tasks import Puzzle, Task

TOLERATED = 0.02  # the share of problems with two answers that is taken for a data set's own mistakes


class First(NamedTuple):
    """The first row of a problem, without its text."""

    place: str
    gold: str
    spare: tuple[int, ...]  # a hash of each column of prose that no field uses


class Checks:
    def __init__(self, source: str, needs: Collection[str]) -> None:
        self.source, self.needs = source, needs
        self.rows = self.flags = self.golds = 0
        self.failures = Counter[str]()
        self.firsts: dict[int, First] = {}
        self.conflicts: set[int] = set()
        self.example = self.missing_part = ""

    def see(self, task: Task, problem: Problem, cells: Cells, place: str, stated: bool) -> None:
        self.rows += 1
        if read_finish_reason(word := cells.finish_word()) == "error" and word != "error":
            self.failures[word] += 1
        if isinstance(task, Puzzle) or (gold := task.gold(problem)) is None:
            return
        self.golds += 1
        if "label" in cells.columns and task.name != "choice" and not cells.get("choices"):
            self.flags += list(gold_columns(cells)) == ["label"] and is_flag("label", cells.columns["label"])
        if not stated:
            return
        spare = {
            name: text for name, text in cells.columns.items() if name not in FIELD_OF and _is_prose(text)
        }
        key = _key(task, problem)
        first = self.firsts.setdefault(key, First(place, gold, tuple(map(hash, spare.items()))))
        alike = first.gold == gold or key in self.conflicts
        if alike or same_gold(task, problem, replace(problem, goal=first.gold)):
            return
        self.conflicts.add(key)
        differing = [name for name, text in spare.items() if hash((name, text)) not in first.spare]
        if not self.example or (differing and not self.missing_part):
            asked = quote(task.write_problem(problem))
            self.example = f"{asked} has {quote(first.gold)} at {first.place} and {quote(gold)} at {place}"
        if differing and not self.missing_part:
            name = max(differing, key=lambda name: len(spare[name]))
            self.missing_part = (
                f"{cells.heading(name)!r} is likely the missing part; {template_advice(cells, name)}"
            )

    def finish(self) -> None:
        if self.flags and self.flags == self.golds:
            raise InputError(
                f"{self.source}: 'label' holds only flags such as 0 and 1, which may mark responses as "
                "right or wrong; pass --field answer=NAME for the gold answers, or --field answer=label "
                "if it holds them"
            )
        for word, rows in self.failures.most_common(3):
            note(f"note: the finish reason {quote(word)} counts as an error, in {rows:,} of the rows")
        if not self.conflicts:
            return
        count = f"{len(self.conflicts):,} of {len(self.firsts):,} problems"
        found = f"{self.source} repeats {count} with another answer: {self.example}"
        many = len(self.conflicts) > TOLERATED * len(self.firsts)
        if many and (self.missing_part or self._asks):
            advice = "mend their answers, or join a problem's columns, as in --field 'problem={a} {b}'"
            raise InputError(f"{found}. {self.missing_part or advice.capitalize()}")
        note(f"note: {found}; {'they are left out' if self._asks else 'each row is held to its own'}")

    def leaves_out(self, task: Task, problem: Problem) -> bool:
        return self._asks and bool(self.conflicts) and _key(task, problem) in self.conflicts

    @property
    def _asks(self) -> bool:
        """Whether a model is to answer the problems, so that each must have one gold answer."""
        return "answer" in self.needs and "response" not in self.needs


def _key(task: Task, problem: Problem) -> int:
    return hash((task.name, problem.start, problem.history))


def _is_prose(value: object) -> bool:
    return isinstance(value, str) and (" " in value.strip() or not value.isascii())
