"""What a run rests on besides its settings, so that a stored result is never taken for a current one."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from tersely.api.options import digest
from tersely.api.recipe_files import load_recipe
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.runs import Run
from tersely.models.base import Card
from tersely.models.sources import SEEN_FILE, locate, settings_folder, weights_stamp
from tersely.tasks import Task
from tersely.training.problems import gather_material
from tersely.training.recipe import Recipe


def task_stamps(tasks: Iterable[Task]) -> dict[str, str]:
    """Of the files that hold tasks' code or words."""
    names = [name for task in tasks for name in (task.origin, getattr(task, "words", None))]
    return _file_stamps(names)


def recipe_stamps(recipe: Recipe, task: Task) -> dict[str, str]:
    stages = [dict(stage) for stage in recipe.stages.values()]
    models = [recipe.model, *(stage.get("teacher") for stage in stages)]
    for scorers in filter(None, (stage.get("feedback") for stage in stages)):
        parts = [scorers] if Path(scorers).exists() else scorers.split("+")
        models += [locate(part, scorer=True) for part in parts if "/" in part or Path(part).exists()]
    stamps = {model: weights_stamp(model) for model in filter(None, dict.fromkeys(models))}
    named = {
        "the starting model" if model == recipe.model else model: stamp for model, stamp in stamps.items()
    }
    return named | task_stamps([task]) | _file_stamps(stage.get("reward") for stage in stages)


def _file_stamps(names: Iterable[object]) -> dict[str, str]:
    """A name may be a path, or `file.py:name`."""
    paths = [
        Path(name.rpartition(":")[0] if ".py:" in name else name) for name in names if isinstance(name, str)
    ]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in paths if path.is_file()}


def seen_problems(source: str, fields: Mapping[str, str]) -> frozenset[str]:
    """The ids of the problems that a local model was trained or validated on, as far as tersely knows."""
    if (listed := settings_folder(source) / SEEN_FILE).is_file():
        return frozenset(listed.read_text(encoding="ascii").split())
    if not Card.stored(source).named_splits:
        return frozenset()
    run = Run(Path(source).parent.parent)  # a model of format 1 has no list, but its run's recipe gives one
    for given in ({}, fields) if fields else ({},):
        try:
            recipe, task = load_recipe(str(run.path / "config.toml"), {})
            material = gather_material(recipe, task, given, named=True)
        except InputError:
            continue
        if digest(material.content(task)) == run.config().get("fingerprint"):
            return material.seen(task)
    note("note: this model has no record of its training problems, so none can be left out of the test")
    return frozenset()
