"""`tersely traces`."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tersely.api.options import require_writable, within
from tersely.core.errors import InputError
from tersely.core.progress import note, progress
from tersely.core.records import Form
from tersely.core.results import Sample
from tersely.core.trajectory import Trajectory
from tersely.data.tables import require_format, write_records
from tersely.evaluation.samples import grade_trajectory
from tersely.tasks import Split, draw_problems, load_task
from tersely.tasks.puzzles.styles import Style


class Options(Style):
    style: Literal["cot", "random", "restarts", "dfs", "best-first"] = "random"  # a drill may not solve it
    form: Form = "paper"
    split: Split = "train"


def traces(
    task: str,
    *,
    count: int = 10,
    style: str = "random",
    form: str = "paper",
    length: float = 20,
    spread: float = 5,
    max_steps: int = 200,
    split: str = "train",
    seed: int = 0,
    out: str | Path | None = None,
) -> list[Sample]:
    """Make `count` solved traces of distinct problems, each verified by replay. `out` must be a new file."""
    within("count", count, 10**6)
    given: Mapping[str, Any] = {"style": style, "form": form, "length": length, "spread": spread}
    options = Options.read({**given, "max_steps": max_steps, "split": split}, "traces")
    if not (solver := (rules := load_task(task, trusted=True)).solver):
        raise InputError(f"{rules.name} has no solver to write traces with; name a puzzle, such as game-of-x")
    if out is not None:
        require_format(Path(out))
        require_writable(Path(out))
        if Path(out).exists():
            raise InputError(f"{out} already exists; delete it, or choose another --out")

    samples: list[Sample] = []
    rng, tried = random.Random(seed), 0
    with progress("traces", count) as advance:
        while missing := count - len(samples):
            if tried > 50 + 10 * len(samples):
                raise InputError(f"few searches finish within {max_steps} steps; raise --max-steps")
            wanted = tried + missing
            for problem in draw_problems(rules, options.split, wanted, seed, at_least=wanted)[tried:]:
                if trace := solver.demonstrate(problem, options, options.form, rng):
                    sample = grade_trajectory(rules, problem, Trajectory.of(trace.text))
                    sample.answer = sample.extracted
                    samples.append(sample)
                    advance()
            tried = wanted
    if tried > count:
        note(f"left out {tried - count:,} searches that needed over {max_steps} steps")
    if out is not None:
        write_records(Path(out), [sample.model_dump() for sample in samples])
    return samples
