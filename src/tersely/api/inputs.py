"""What a run rests on besides its settings, so that a stored result is never taken for a current one."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tersely.api.options import digest
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.runs import Run
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import SEEN_FILE, settings_folder
from tersely.tasks import Task


def task_stamps(tasks: Iterable[Task]) -> dict[str, str]:
    """Of the files that hold tasks' code or words."""
    names = [name for task in tasks for name in (task.origin, getattr(task, "words", None))]
    return file_stamps(names)


def file_stamps(names: Iterable[object]) -> dict[str, str]:
    """A name may be a path, or `file.py:name`."""
    paths = [Path(re.sub(r"(?<=\.py):\w+$", "", name)) for name in names if isinstance(name, str)]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in paths if path.is_file()}


def seen_problems(source: str, fields: Mapping[str, str]) -> frozenset[str]:
    """The ids of the problems that a local model was trained or validated on, as far as tersely knows."""
    if (listed := settings_folder(source) / SEEN_FILE).is_file():
        return frozenset(listed.read_text(encoding="ascii").split())
    if not ModelMetadata.stored(source).named_splits:
        return frozenset()
    from tersely.api.recipe_files import load_recipe  # these import torch
    from tersely.training.datasets import load_datasets

    run = Run(Path(source).parent.parent)  # a model of format 1 has no list, but its run's recipe gives one
    for given in ({}, fields) if fields else ({},):
        try:
            recipe, task = load_recipe(str(run.path / "config.toml"), {})
            datasets = load_datasets(recipe, task, given, named=True)
        except InputError:
            continue
        if digest(datasets.content(task)) == run.config().get("fingerprint"):
            return datasets.seen(task)
    note("note: this model has no record of its training problems, so none can be left out of the test")
    return frozenset()
