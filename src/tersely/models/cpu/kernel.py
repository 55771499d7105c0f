"""Compile a Python function with Numba, and share its work between PyTorch's threads."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch

from tersely.models.cpu.vectors import LANES, LOOSE, at

SHARED_FROM = 500_000  # multiplications; less is done before another thread could start

Array = np.ndarray
Pointer = Any
Vector = Any

_OPTIONS: dict[str, Any] = {"fastmath": set(LOOSE), "error_model": "numpy", "no_cfunc_wrapper": True}
_LAUNCH = threading.Lock()  # without OpenMP or TBB, Numba aborts on two parallel calls at once

helper = numba.njit(**_OPTIONS, no_cpython_wrapper=True)


class Kernel:
    """A function whose first argument is the number of parts that its `prange` splits the work into."""

    def __init__(self, function: Callable[..., None]) -> None:
        twin = FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ += "_shared"  # Numba's cache goes by name, and takes no note of the options
        self.alone = numba.njit(function, **_OPTIONS, cache=True, nogil=True)
        self.shared = numba.njit(twin, **_OPTIONS, cache=True, nogil=True, parallel=True)

    def __call__(self, work: int, *args: Any) -> None:
        if work < SHARED_FROM or (threads := torch.get_num_threads()) == 1:
            self.alone(1, *args)
        else:
            with _LAUNCH:
                self.shared(_use_threads(threads, threading.current_thread()), *args)


@lru_cache(1)
def _use_threads(count: int, caller: threading.Thread) -> int:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)  # Numba's start resets the OpenMP count that the two have in common
    return numba.get_num_threads()


@helper
def share(part: int, parts: int, count: int) -> range:
    """One part's run of `count` items."""
    return range(count * np.int64(part) // parts, count * (np.int64(part) + 1) // parts)


@helper
def scratch(size: int) -> tuple[Array, Pointer]:
    """Zeros, and a pointer to the first that starts a cache line."""
    zeros = np.zeros(size + LANES, np.float32)
    return zeros, at(zeros, -np.int64(zeros.ctypes.data) // 4 % LANES)


@helper
def release(held: Array) -> None:
    """Numba frees an array after its last use, and knows nothing of pointers into it. This is that use."""


@numba.extending.register_jitable
def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def empty(*shape: int) -> Array:
    """A large array starts a cache line. NumPy asks for huge pages, which PyTorch does not."""
    if (size := math.prod(shape)) < 2**13:
        return np.empty(shape, np.float32)
    spacious = np.empty(size + LANES, np.float32)
    return spacious[-spacious.ctypes.data // 4 % LANES :][:size].reshape(shape)
