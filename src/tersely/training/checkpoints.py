"""A stage's checkpoints, through `torch.distributed.checkpoint`: each process writes its own shards.

They are safetensors files, so reading one runs no code.
"""

import itertools
import json
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor

from tersely.core.errors import InputError, Stopped
from tersely.data.atomic import digest_files, naming_failures, write_text
from tersely.data.runs import Run
from tersely.training.optimizer import Optimizer

STATE_FILE = "state.json"  # written last, so a folder without one is ignored
FILE_BYTES = 2**27  # the writer holds a file twice over in memory


def remove_checkpoints(run: Run, name: str) -> None:
    for path in (run.path / "checkpoints").glob(f"{name}.*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


class Checkpoints:
    """`NAME.update-N` has all that resuming needs, and `NAME.check-N` the weights that a check measured."""

    def __init__(self, run: Run, name: str, optimizer: Optimizer) -> None:
        self.root, self.name = run.path / "checkpoints", name
        self.optimizer, self.distributed = optimizer, optimizer.distributed
        self.distributed.on_main(self._migrate)

    def save_check(self, update: int) -> None:
        self._write(self._folder("check", update), self._weights(), {})

    def restore_check(self, update: int) -> None:
        self._read(self._folder("check", update))

    def save(self, update: int, history: dict[str, Any]) -> None:
        folder, tensors = self._folder("update", update), self._weights()
        for name, moments in self.optimizer.states().items():
            tensors |= {f"{name}/{key}": moment for key, moment in moments.items()}
        self._write(folder, tensors, history)
        if self.distributed.is_main:
            for older in {*self.root.glob(f"{self.name}.update-*")} - {folder}:
                shutil.rmtree(older)

    def restore(self) -> dict[str, Any] | None:
        """The latest one's history, if there is one."""
        latest = max(self.root.glob(f"{self.name}.update-*/{STATE_FILE}"), default=None)
        return self._read(latest.parent) if latest else None

    def _folder(self, kind: str, update: int) -> Path:
        return self.root / f"{self.name}.{kind}-{update:08}"

    def _weights(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.optimizer.weights.items()}

    def _write(
        self, folder: Path, tensors: dict[str, Tensor], history: dict[str, Any], alone: bool = False
    ) -> None:
        if not alone:  # a killed run with more processes may have left their shards
            self.distributed.on_main(lambda: shutil.rmtree(folder, ignore_errors=True))
        ends = itertools.accumulate(tensor.numel() * tensor.element_size() for tensor in tensors.values())
        files = {name: 1 + end // FILE_BYTES for name, end in zip(tensors, ends, strict=True)}
        with naming_failures(folder), _plain_errors():
            writer = dcp.HuggingFaceStorageWriter(str(folder), files, save_distributed=True)
            dcp.save(tensors, storage_writer=writer, no_dist=alone or self.distributed.size == 1)
        if self.distributed.is_main:
            write_text(folder / STATE_FILE, json.dumps({"digest": _digest(folder), "history": history}))

    def _read(self, folder: Path) -> dict[str, Any]:
        with self._refusing(folder):
            state = json.loads((folder / STATE_FILE).read_bytes())
            if self.distributed.on_main(lambda: _digest(folder)) != state["digest"]:
                raise ValueError("its checksum fails")
            reader, tensors = dcp.HuggingFaceStorageReader(str(folder)), self._weights()
            moments, stored = self.optimizer.states(), reader.read_metadata().state_dict_metadata
            for key in stored.keys() - tensors.keys():
                name, moment = key.split("/")
                weight, size = tensors[name], stored[key].size  # type: ignore[union-attr]
                like = weight if size == weight.shape else torch.empty(size, device=weight.device)
                tensors[key] = moments[name][moment] = torch.zeros_like(like)  # sharded as its weight is
            dcp.load(tensors, storage_reader=reader, no_dist=self.distributed.size == 1)
            return state["history"]

    def _migrate(self) -> None:
        """Format 1 had one file for each, which knew the optimizers' weights by their places."""
        for file in self.root.glob(f"{self.name}.*pt"):
            with self._refusing(file), zipfile.ZipFile(file) as archive:
                if member := archive.testzip():  # PyTorch writes checksums, but does not check them
                    raise zipfile.BadZipFile(member)
                saved = torch.load(file, map_location="cpu", weights_only=True)
            tensors, history = saved["weights"], saved.get("history", {})
            names = list(self.optimizer.states())
            if hasattr(self.optimizer.trained[0], "placements"):  # sharded layers came after the rest
                names.sort(key=lambda name: (name.startswith("critic"), bool(re.search(r"\.\d+\.", name))))
            for state in saved.get("optimizers", ()):
                for place, moments in state["state"].items():
                    tensors |= {f"{names[place]}/{key}": moment for key, moment in moments.items()}
                del names[: sum(len(group["params"]) for group in state["param_groups"])]
            update = history["done"] if history else int(file.suffixes[0][1:])
            self._write(self._folder("update" if history else "check", update), tensors, history, alone=True)
            file.unlink()

    @contextmanager
    def _refusing(self, path: Path) -> Iterator[None]:
        try:
            with _plain_errors():
                yield
        except Exception as error:
            if isinstance(error, MemoryError) or "memory" in str(error).lower():
                raise Stopped(f"memory ran out reading {path}; keep it, free some, and repeat") from None
            remedy = f"delete {self.root / self.name}.* to redo that stage"
            raise InputError(f"the checkpoint {path} is damaged; {remedy}") from error


def _digest(folder: Path) -> str:
    return digest_files(folder.glob("*.safetensors"))


@contextmanager
def _plain_errors() -> Iterator[None]:
    """PyTorch wraps each process's error, and warns when there is only one process."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except dcp.CheckpointException as wrapped:
        raise next(iter(wrapped.failures.values()))[0] from None
