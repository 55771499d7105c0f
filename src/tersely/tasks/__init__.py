"""Planning tasks, named by a spec such as `n-puzzle:size=4,max_depth=20`."""

from functools import lru_cache
from typing import Any

from tersely.config import read_spec, unknown
from tersely.errors import InputError
from tersely.tasks.base import Move, Split, Task
from tersely.tasks.game_of_x import GameOfX
from tersely.tasks.n_puzzle import NPuzzle
from tersely.tasks.splits import draw_problems
from tersely.tasks.word_ladder import WordLadder

__all__ = ["Move", "Split", "Task", "build_task", "draw_problems", "load_task"]

TASKS: dict[str, tuple[type[Task], dict[str, Any]]] = {
    "game-of-x": (GameOfX, {}),
    "game-of-24": (GameOfX, {"target_low": 24, "target_high": 24}),
    "countdown": (GameOfX, {"high": 99, "target_low": 10, "fractions": False, "negatives": False}),
    "n-puzzle": (NPuzzle, {}),
    "word-ladder": (WordLadder, {}),
}


def build_task(table: dict[str, Any]) -> Task:
    settings = dict(table)
    name = str(settings.pop("name", ""))
    if name not in TASKS:
        raise InputError(unknown("task", name, TASKS))
    kind, preset = TASKS[name]
    return kind.read(preset | settings, f"task {name}")


@lru_cache(maxsize=64)
def load_task(spec: str) -> Task:
    return build_task(read_spec(spec))
