"""Give a network 8-bit weights, a few layers at a time, and keep a large one's on disk.

Transformers maps a checkpoint into memory and reads only what is touched. So the network keeps its own
weights for PEFT and for saving, and of those the kernels touch only the embeddings and the norms.
"""

import gc
import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import constants
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from tersely.core.errors import InputError
from tersely.core.progress import progress
from tersely.data.atomic import atomic
from tersely.models.cpu.int8 import FORMAT
from tersely.models.cpu.matrices import pack_int8
from tersely.models.cpu.model import by_output
from tersely.models.sources import LOADED, settings_folder

LARGE = 10**9  # parameters; from here on, a model runs in 8 bits on a CPU unless told otherwise
TOUCHED_BYTES = 2**30  # of a checkpoint, before it is mapped afresh
CACHED_MODELS = 4


def quantize(network: PreTrainedModel, reopen: Callable[[], PreTrainedModel], backward: bool) -> None:
    """`reopen` loads the same checkpoint again. `backward` adds what training an adapter needs."""
    layers = {name: each for name, each in network.named_modules() if isinstance(each, nn.Linear | Conv1D)}
    wanted = [(name, form) for name in layers for form in ("packed", "transposed")[: 1 + backward]]
    if network.num_parameters() < LARGE:
        found = {(name, form): _pack(layers[name], form) for name, form in wanted}
    else:
        found = _cached(network.name_or_path, wanted, reopen)
    for (name, form), weights in found.items():
        setattr(layers[name], form, weights)
    if network.dtype == torch.float16:  # the kernels read embeddings in fp32 or bf16
        for embeddings in (each for each in network.modules() if isinstance(each, nn.Embedding)):
            embeddings.weight.data = embeddings.weight.float()
    network.int8 = True


def _pack(layer: Any, form: str) -> np.ndarray:
    return pack_int8(by_output(layer) if form == "packed" else by_output(layer).T)


def _cached(
    source: str, wanted: list[tuple[str, str]], reopen: Callable[[], PreTrainedModel]
) -> dict[tuple[str, str], np.ndarray]:
    """One file for each matrix, so that an interrupted or damaged cache is mended piece by piece."""
    root = Path(constants.HF_ASSETS_CACHE, "tersely", "int8")
    folder, found = root / _fingerprint(source), dict[tuple[str, str], np.ndarray]()
    paths = {key: folder / f"{'.'.join(key)}.npy" for key in wanted}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "lock"):
            os.utime(folder)
            for key, path in paths.items():
                with suppress(FileNotFoundError, ValueError, EOFError):
                    found[key] = np.load(path, mmap_mode="r")
            if missing := {key: path for key, path in paths.items() if key not in found}:
                for unused in sorted(root.glob("*/"), key=os.path.getmtime)[:-CACHED_MODELS]:
                    shutil.rmtree(unused, ignore_errors=True)
                _write(missing, reopen)
            return found | {key: np.load(path, mmap_mode="r") for key, path in missing.items()}
    except OSError as error:
        remedy = "make room, or set HF_ASSETS_CACHE to another folder"
        raise InputError(f"cannot keep 8-bit weights in {root} ({error.strerror}); {remedy}") from None


def _write(paths: dict[tuple[str, str], Path], reopen: Callable[[], PreTrainedModel]) -> None:
    network, touched = reopen(), 0
    with progress("making 8-bit weights", len(paths)) as advance:
        for (name, form), path in paths.items():
            if touched > TOUCHED_BYTES:  # what was read stays in memory until its mapping goes
                del network
                gc.collect()
                network, touched = reopen(), 0
            touched += network.get_submodule(name).weight.nbytes
            with atomic(path) as partial, partial.open("wb") as file:
                np.save(file, _pack(network.get_submodule(name), form))
            advance()


def _fingerprint(source: str) -> str:
    """It changes with any write to the model's files, and takes no time to work out."""
    folder = settings_folder(source)
    files = (
        sorted(path for path in folder.iterdir() if path.suffix in LOADED) if Path(source).is_dir() else []
    )
    states = [(path.name, (own := path.stat()).st_size, own.st_mtime_ns, own.st_ctime_ns) for path in files]
    return hashlib.sha256(f"{FORMAT} {folder.resolve()} {states}".encode()).hexdigest()[:16]
