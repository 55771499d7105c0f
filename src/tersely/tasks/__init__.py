"""Tasks, named by a spec such as `n-puzzle:size=4,max_depth=20`, `gym:leg_counting` or `file.py:Name`."""

from functools import lru_cache
from typing import Any

from tersely.core import plugins
from tersely.core.config import read_spec, unknown
from tersely.core.errors import InputError, RuleError
from tersely.core.records import Move, Problem
from tersely.tasks.base import Split, Task
from tersely.tasks.gym import Gym
from tersely.tasks.maths import Math
from tersely.tasks.puzzles.base import Puzzle
from tersely.tasks.puzzles.blocksworld import Blocksworld
from tersely.tasks.puzzles.game_of_x import GameOfX
from tersely.tasks.puzzles.n_puzzle import NPuzzle
from tersely.tasks.puzzles.word_ladder import WordLadder
from tersely.tasks.question import Choice, Exact, Question
from tersely.tasks.solver import Solver
from tersely.tasks.splits import draw_problems

__all__ = ["Move", "Problem", "Puzzle", "Question", "RuleError", "Solver", "Split", "Task"]
__all__ += ["build_task", "draw_problems", "load_task"]

TASKS: dict[str, tuple[type[Task], dict[str, Any]]] = {
    "game-of-x": (GameOfX, {}),
    "game-of-24": (GameOfX, {"target_low": 24, "target_high": 24}),
    "countdown": (GameOfX, {"high": 99, "target_low": 10, "fractions": False, "negatives": False}),
    "n-puzzle": (NPuzzle, {}),
    "word-ladder": (WordLadder, {}),
    "blocksworld": (Blocksworld, {}),
    "math": (Math, {}),
    "exact": (Exact, {}),
    "choice": (Choice, {}),
}


def build_task(table: dict[str, Any], *, trusted: bool = False) -> Task:
    """`trusted` says that the user wrote the name. Only then is a Python file run."""
    settings = dict(table)
    name = str(settings.pop("name", ""))
    if name.startswith("gym:"):
        return Gym.named(name.removeprefix("gym:"), settings)
    if plugins.ADDRESS.fullmatch(name):
        return _own(name, trusted).read(settings, f"task {name}")
    if name not in TASKS:
        raise InputError(unknown("task", name, [*TASKS, "gym:NAME", "file.py:Name"]))
    kind, preset = TASKS[name]
    return kind.read(preset | settings, f"task {name}")


def load_task(spec: str, *, trusted: bool = False) -> Task:
    """A user's file may have changed since it was last loaded, so only built-in tasks are remembered."""
    return build_task(read_spec(spec), trusted=trusted) if ".py:" in spec else _built_in(spec)


@lru_cache(maxsize=64)
def _built_in(spec: str) -> Task:
    return build_task(read_spec(spec))


def _own(address: str, trusted: bool) -> type[Task]:
    if not trusted:
        raise InputError(f"the task {address} is Python code; if you trust it, name it yourself with --task")
    kind = plugins.load(address)
    if not (isinstance(kind, type) and issubclass(kind, Task)) or kind.__abstractmethods__:
        raise InputError(f"{address} is not a task; make it a subclass of tersely.tasks.Question or Puzzle")
    kind.origin, kind.name = plugins.resolve(address), vars(kind).get("name", kind.__name__)
    return kind
