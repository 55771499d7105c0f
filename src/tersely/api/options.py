"""Argument handling that several commands share."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from tersely import CONCURRENCY
from tersely.core.config import unknown
from tersely.core.decoding import Decoding, DType
from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.rows import Row
from tersely.inference.sampler import Sampler
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import is_url, locate, require_torch
from tersely.tasks import TASKS, Task, load_task

if TYPE_CHECKING:
    from tersely.models.loading import Placement


class PromptOptions(TypedDict, total=False):
    """What every command that samples takes. docs/commands.md explains each."""

    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    system: str | None
    thinking: str | None
    template_fields: Mapping[str, Any] | None
    dtype: str | None
    trust_remote_code: bool


class ModelOptions(PromptOptions, total=False):
    """Those, and how to call a model that is a URL."""

    request_fields: Mapping[str, Any] | None
    served_model: str | None
    key_env: str | None
    concurrency: int


def require_known(options: Mapping[str, Any], kind: type) -> None:
    for name in options.keys() - kind.__annotations__.keys():
        raise TypeError(unknown("argument", name, kind.__annotations__))


class ModelSource:
    """A model that has been found but not loaded, so that cheap mistakes are caught first."""

    def __init__(self, model: str | Path, task: str | None, options: ModelOptions) -> None:
        require_known(options, ModelOptions)
        within("concurrency", concurrency := options.get("concurrency", CONCURRENCY), 512)
        self.settings: dict[str, Any] = {k: v for k, v in options.items() if k in Decoding.model_fields}
        self.trust_remote_code, self.remote = options.get("trust_remote_code", False), None
        served_model, key_env = options.get("served_model"), options.get("key_env")
        self.wanted_dtype = options.get("dtype") or "auto"
        if self.wanted_dtype not in get_args(DType):
            raise InputError(unknown("dtype", self.wanted_dtype, get_args(DType)))
        if is_url(model):
            if self.wanted_dtype != "auto":
                raise InputError("a server chooses its own dtype; drop --dtype")
            from tersely.inference.backends.openai import connection, sampler  # the client is slow to import

            server = connection.Connection(str(model), key_env)
            self.metadata = ModelMetadata().changed(**self.settings)
            self.remote = sampler.OpenAISampler(server, served_model, concurrency, self.metadata)
            self.location, self.name = server.url, self.remote.name
        else:
            if served_model or key_env:
                raise InputError(f"{model} is not a server; give a URL, or drop --served-model and --key-env")
            self.location = locate(model)
            self.name = Path(model).resolve().name if Path(self.location).is_absolute() else self.location
            self.metadata = ModelMetadata.of(self.location).changed(**self.settings)
            if self.metadata.request_fields:
                raise InputError(f"{model} is not a server; drop --request-field, or use --template-field")
        # Naming the model's own task must not throw away the settings that it was trained with.
        own = self.metadata.task and task in (None, self.metadata.task.partition(":")[0])
        spec = self.metadata.task if own else task
        self.task = load_task(spec, trusted=not own) if spec else None

    @cached_property
    def placement(self) -> "Placement":
        require_torch()
        from tersely.models.loading import Placement

        return Placement.choose(dtype=self.wanted_dtype, source=self.location)

    @property
    def dtype(self) -> str | None:
        """Of a local model's arithmetic."""
        return None if self.remote else self.placement.name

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
                which = f"{len(strange):,} of {len(rows):,} problems are" if rows[1:] else "this problem is"
                note(f"note: {which} outside what the model was trained on: {strange[0]}")
        require_torch()
        from tersely.inference.local import LocalSampler
        from tersely.models.local import LocalModel

        trust = self.trust_remote_code
        return LocalSampler(
            LocalModel.load(self.location, self.placement, trust_remote_code=trust, **self.settings)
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
