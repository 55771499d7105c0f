"""`tersely train`."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from tersely.api.options import digest
from tersely.config import read_spec, unknown
from tersely.data.runs import Run
from tersely.errors import InputError
from tersely.models.base import Card, locate, require_torch
from tersely.pages.report import conclude
from tersely.progress import note
from tersely.records import Summary
from tersely.tasks import build_task
from tersely.training.problems import split_problems
from tersely.training.recipe import Recipe

BUILT_IN = {file.name.removesuffix(".toml"): file for file in (files("tersely.api") / "recipes").iterdir()}


def train(
    recipe: str | Path = "quickstart",
    *,
    model: str | Path | None = None,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    fields: Mapping[str, str] | None = None,
    seed: int | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    out: str | Path | None = None,
) -> Summary:
    """Run a recipe: traces, SFT, RL, evaluation and report. Calling it again resumes.

    `set` maps dotted recipe keys to values, as in `{"stages.aot-o3.alpha": 0.01}`.
    """
    shortcuts = {
        "model": model and str(model),
        "data": data and str(data),
        "seed": seed,
        "temperatures": None if temperature is None else [temperature],
        "max_tokens": max_tokens,
    }
    overrides = {**(set or {}), **{key: value for key, value in shortcuts.items() if value is not None}}
    plan = load_recipe(str(recipe), overrides)
    task = build_task(plan.task)
    require_torch()
    splits = split_problems(plan, task, fields or {})
    content = repr([[task.write_problem(problem) for problem in split] for split in splits.values()])
    settings = plan.model_dump(exclude_none=True) | {"fingerprint": digest(content)}
    path = Path(out or Path("runs", Path(recipe).stem + (f"-{digest(settings)[:6]}" if overrides else "")))
    Run(path).refuse_if_taken("train", settings)

    from tersely.training.pipeline import Pipeline  # imports torch

    pipeline = None if Run(path).finished else Pipeline(plan, task, splits)
    with Run.claim(path, "train", settings) as run:
        if pipeline and not run.finished:
            note(f"training in {path}, on {len(splits['train']):,} problems")
            run.finish(pipeline.run(run))
        else:
            note(f"{path} is already finished")
        return conclude(run)


def load_recipe(name: str, overrides: Mapping[str, Any]) -> Recipe:
    if name not in BUILT_IN and not Path(name).is_file():
        raise InputError(f"there is no file {name}, and it is an {unknown('recipe', name, sorted(BUILT_IN))}")
    try:
        table = tomllib.loads(BUILT_IN.get(name, Path(name)).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {name} as TOML: {error}") from None
    for recorded in ("tersely", "versions", "fingerprint"):  # so that a run's config.toml is a recipe too
        table.pop(recorded, None)
    for key, value in [("task", table.get("task", {})), *overrides.items()]:
        _assign(table, key, read_spec(value) if key == "task" and isinstance(value, str) else value)
    plan = Recipe.read(table, f"recipe {name}")
    source = plan.model and locate(plan.model)
    if source:
        Card.of(source).require_task(build_task(plan.task))
    return plan.model_copy(update={"model": source, "data": plan.data and str(Path(plan.data).resolve())})


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for depth, parent in enumerate(parents):
        if parents[:depth] == ["stages"] and parent not in table:
            raise InputError(f"cannot set {key}: {unknown('stage', parent, table)}")
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(f"cannot set {key}: {parent} has no keys of its own")
    table[last] = value
