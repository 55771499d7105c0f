"""The share of each quickstart stage's time that goes on making traces and verifying responses."""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import tersely
from tersely.tasks import Task
from tersely.tasks.puzzles.solver import PuzzleSolver
from tersely.training import pipeline

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("out", help="a new run folder")
arguments.add_argument("--seed", type=int)
options = arguments.parse_args()

spent: Counter[str] = Counter()
train_stage, current = pipeline.Pipeline._train_stage, ""


def clocked(function: Callable) -> Callable:
    @wraps(function)
    def timed(*args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        result = function(*args, **kwargs)
        spent[current] += time.perf_counter() - began
        return result

    return timed


def named(self: pipeline.Pipeline, name: str, log: Any) -> None:
    global current
    current = name
    train_stage(self, name, log)


pipeline.Pipeline._train_stage = named
for owner, name in [(PuzzleSolver, "demonstrate"), (PuzzleSolver, "coach"), (Task, "judge")]:
    setattr(owner, name, clocked(getattr(owner, name)))
for stage in tersely.train(
    Path(__file__).parents[1] / "methods/study.toml", seed=options.seed, out=options.out
).stages:
    print(f"{stage.name}: {spent[stage.name] / stage.seconds:.1%} of {stage.seconds:.0f} s")
