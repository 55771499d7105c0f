"""Turn a recipe's name or file, and the changes to it, into a checked recipe and its task."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from tersely.core.config import read_spec, unknown
from tersely.core.errors import InputError
from tersely.data.rows import DEFAULT_TASK
from tersely.data.runs import RECORDED
from tersely.data.tables import hub
from tersely.data.tables.sources import STDIN
from tersely.evaluation.outcomes import BASE
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import locate
from tersely.tasks import Task, build_task
from tersely.training.recipe import Recipe
from tersely.training.stage import Stage
from tersely.training.trackers import require_trackers

BUILT_IN = {file.name.removesuffix(".toml"): file for file in (files("tersely") / "recipes").iterdir()}


def load_recipe(
    name: str, overrides: Mapping[str, Any], trust_remote_code: bool = False
) -> tuple[Recipe, Task]:
    table = _read(name)
    stored = _code_in(table) if "tersely" in table else {}
    for key in stored.keys() - overrides.keys():
        remedy = f"if you trust it, add --set {key}={stored[key]}"
        raise InputError(f"{name} is from a run folder and names code; {remedy}")
    table = stored_recipe(table) if "tersely" in table else table
    usual = table.get("task") or _usual_task(table | dict(overrides))
    for key, value in [("task", usual), *overrides.items()]:
        _assign(table, key, read_spec(value) if key == "task" and isinstance(value, str) else value)
    plan = Recipe.read(table, f"recipe {name}")
    task = build_task(plan.task, trusted=True)
    source = plan.model and locate(plan.model)
    if source:
        ModelMetadata.stored(source).require_task(task)
    elif plan.preflight or not task.solver:
        raise InputError(f"recipe {name} needs a pretrained model for {task.name}; pass --model")
    require_trackers(plan.log)
    stages = {name: _settle(name, stage, task, trust_remote_code) for name, stage in plan.stages.items()}
    settled: dict[str, Any] = {key: _absolute(getattr(plan, key)) for key in ("data", "test", "exclude")}
    settled["task"] = plan.task | {"name": task.origin or plan.task["name"]}
    return plan.model_copy(update=settled | {"model": source, "stages": stages}), task


def stored_recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe in a run's config. In format 1, a stage with no `start` began from the base."""
    table = {key: value for key, value in config.items() if key not in RECORDED}
    if isinstance(stages := table.get("stages"), dict):
        table["stages"] = {name: {"start": BASE, **stage} for name, stage in stages.items()}
    return table


def _usual_task(table: Mapping[str, Any]) -> str:
    """With no file of problems, that is a trained model's own, unless it would run code."""
    model = None if table.get("data") else table.get("model")
    own = model and ModelMetadata.stored(locate(str(model))).task
    return own if own and ".py:" not in own else DEFAULT_TASK


def _read(name: str) -> dict[str, Any]:
    if name not in BUILT_IN and not Path(name).is_file():
        raise InputError(f"there is no file {name}, and it is an {unknown('recipe', name, sorted(BUILT_IN))}")
    try:
        table = tomllib.loads(BUILT_IN.get(name, Path(name)).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {name} as TOML: {error}") from None
    if (parent := table.pop("extends", None)) is None:
        return table
    if str(parent) not in BUILT_IN:
        raise InputError(f"{name} extends an {unknown('built-in recipe', parent, sorted(BUILT_IN))}")
    return _merge(_read(parent), table)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key, except that another task's settings would not apply."""
    both = [key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)]
    merged = {key: _merge(base[key], changes[key]) for key in both if "name" not in changes[key]}
    return base | changes | merged


def _code_in(table: dict[str, Any]) -> dict[str, str]:
    """The keys that would run a Python file, with their values."""
    task, stages = table.get("task"), table.get("stages")
    named = {"task": task.get("name") if isinstance(task, dict) else task}
    for name, stage in stages.items() if isinstance(stages, dict) else ():
        named[f"stages.{name}.reward"] = stage.get("reward") if isinstance(stage, dict) else None
    return {key: str(value) for key, value in named.items() if ".py:" in str(value)}


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for depth, parent in enumerate(parents):
        if parents[:depth] == ["stages"] and parent not in table:
            raise InputError(f"cannot set {key}: {unknown('stage', parent, table)}")
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(f"cannot set {key}: {parent} has no keys of its own")
    table[last] = value


def _settle(name: str, stage: Stage, task: Task, trust_remote_code: bool) -> Stage:
    """Refuse what the task cannot do, and fix the paths and the defaults that depend on it."""
    changes: dict[str, Any] = {}
    for key, find in (("file", _absolute), ("teacher", locate)):
        if given := getattr(stage, key, None):
            changes[key] = find(given)
    return stage.settled(name, task, trust_remote_code).model_copy(update=changes)


def _absolute(data: str | None) -> str | None:
    is_path = data and data != STDIN and not data.startswith(hub.PREFIX)
    return str(Path(str(data)).expanduser().resolve()) if is_path else data
