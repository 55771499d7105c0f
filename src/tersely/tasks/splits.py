"""Draw distinct problems from a task's content-hashed splits."""

import random
from collections.abc import Callable

from tersely.core.errors import InputError
from tersely.core.records import Problem
from tersely.tasks.base import Split, Task

# This many draws in a row with nothing new means that the setting is all but used up.
PATIENCE = 5_000


def draw_problems(
    task: Task,
    split: Split,
    count: int,
    seed: int = 0,
    at_least: int = 1,
    advance: Callable[[], None] = lambda: None,
    named: bool = False,
) -> list[Problem]:
    """Up to `count` distinct problems. Asking for more only extends the list."""
    rng = random.Random(f"{split} {seed}")
    found: dict[str, Problem] = {}
    misses = 0
    while len(found) < count and misses < PATIENCE:
        misses += 1
        problem = task.draw(rng)
        if problem and (key := task.canonical(problem)) not in found and task.split(problem, named) == split:
            found[key], misses = problem, 0
            advance()
    if len(found) < at_least:
        raise InputError(
            f"{task.spec} has too few problems: found {len(found):,} in the {split} split and need "
            f"{at_least:,}. Widen the task's ranges, or ask for fewer problems"
        )
    return list(found.values())
