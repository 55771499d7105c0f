"""Argument handling that several commands share."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tersely import CONCURRENCY
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.rows import Row
from tersely.inference.sampler import Sampler
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import is_url, locate, require_torch
from tersely.tasks import TASKS, Task, load_task


class Server(NamedTuple):
    """How to call a model that is a URL."""

    served_model: str | None = None
    key_env: str | None = None
    concurrency: int = CONCURRENCY


class ModelSource:
    """A model that has been found but not loaded, so that cheap mistakes are caught first."""

    def __init__(
        self, model: str | Path, task: str | None, trust_remote_code: bool, server: Server, **settings: Any
    ) -> None:
        """`settings` are the keys of `Decoding` that the user gave."""
        within("concurrency", server.concurrency, 512)
        self.trust_remote_code, self.settings, self.remote = trust_remote_code, settings, None
        if is_url(model):
            from tersely.inference.backends.openai.connection import (
                Connection,  # the client is slow to import
            )
            from tersely.inference.backends.openai.sampler import OpenAISampler

            connection = Connection(str(model), server.key_env)
            self.remote = OpenAISampler(
                connection, server.served_model, server.concurrency, ModelMetadata().changed(**settings)
            )
            self.location, self.name, self.metadata = connection.url, self.remote.name, self.remote.metadata
        else:
            if server.served_model or server.key_env:
                raise InputError(f"{model} is not a server; give a URL, or drop --served-model and --key-env")
            self.location = locate(model)
            self.name = Path(model).resolve().name if Path(self.location).is_absolute() else self.location
            self.metadata = ModelMetadata.of(self.location).changed(**settings)
            if self.metadata.request_fields:
                raise InputError(f"{model} is not a server; drop --request-field, or use --template-field")
        # Naming the model's own task must not throw away the settings that it was trained with.
        own = self.metadata.task and task in (None, self.metadata.task.partition(":")[0])
        spec = self.metadata.task if own else task
        self.task = load_task(spec, trusted=not own) if spec else None

    def require_task(self) -> Task:
        if self.task is None:
            raise InputError("this model names no task; pass --data FILE, or a task such as --task game-of-x")
        return self.task

    def open(self, rows: Sequence[Row] = ()) -> Sampler:
        if self.remote:
            return self.remote
        for task in {row.task for row in rows}:
            self.metadata.require_task(task)
        if self.metadata.task and self.metadata.task.partition(":")[0] in TASKS:
            trained = load_task(self.metadata.task)
            strange = [trained.outside(row.problem) for row in rows if row.task.name == trained.name]
            if strange := list(filter(None, strange)):
                which = (
                    "this problem is" if len(rows) == 1 else f"{len(strange):,} of {len(rows):,} problems are"
                )
                note(f"note: {which} outside what the model was trained on: {strange[0]}")
        require_torch()
        from tersely.inference.local import LocalSampler
        from tersely.models.local import LocalModel

        return LocalSampler(
            LocalModel.load(self.location, trust_remote_code=self.trust_remote_code, **self.settings)
        )


def usual_strategy(model: str | Path) -> str:
    """The one that the model was trained for."""
    return (ModelMetadata() if is_url(model) else ModelMetadata.stored(locate(model))).strategy


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def within(name: str, value: int | None, most: int) -> None:
    if value is not None and not 1 <= value <= most:
        raise InputError(f"{name} must be from 1 to {most:,}, not {value:,}")


def require_writable(path: Path) -> None:
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"cannot write a file at {path}; choose another --out")
