"""Compile a Python function with Numba, and share its work between PyTorch's threads.

A call of a kernel is a run of 64-bit words, so that many can be recorded and then made without Python.
"""

import hashlib
import math
import operator
import struct
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic

from tersely.models.cpu.vectors import FUSED, LANES, LONG, at, exp, fill, highest, load, store, total

SHARED_FROM = 200_000  # multiplications; less is done before another thread could start
ENTRY, WORK, SIZE, ARGUMENTS = range(4)  # a call's words: its code's address, its cost, and their number

Array = np.ndarray
Pointer = Any
Vector = Any

_OPTIONS: dict[str, Any] = {"fastmath": set(FUSED), "error_model": "numpy"}
_LAUNCH = threading.Lock()  # without OpenMP or TBB, Numba aborts on two parallel calls at once
_COMPILING = threading.Lock()
# Numba notices changes to a kernel's own file only. These hold the helpers that other files use.
_SHARED = [Path(__file__).with_name(f"{name}.py") for name in ("kernel", "tiles", "vectors")]

helper = numba.njit(**_OPTIONS, no_cfunc_wrapper=True, no_cpython_wrapper=True)


class Kernel:
    """A function whose first two arguments say which part of the work to do, and of how many.

    The others are contiguous arrays, integers and floats. It is compiled for each mix of their types.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.compiled = function, dict[tuple, Any]()

    def __call__(self, work: int, *args: Any) -> None:
        run(np.array(self.encode(work, args)[0]), work)

    def encode(self, work: int, args: tuple) -> tuple[list[int], list[int]]:
        """The words of a call, and where each argument starts. An array is its address and its shape."""
        words, starts, kinds = [0, work, 0], [], list[Any]()
        for arg in args:
            starts.append(len(words))
            if isinstance(arg, np.ndarray):
                assert arg.flags.c_contiguous
                words += address(arg), *arg.shape
                kinds.append((arg.dtype, arg.ndim))
            elif isinstance(arg, float):
                words += struct.unpack("q", struct.pack("d", arg))
                kinds.append(float)
            else:
                words.append(operator.index(arg))
                kinds.append(int)
        if (key := tuple(kinds)) not in self.compiled:
            with _COMPILING:
                self.compiled[key] = self.compiled.get(key) or self._compile(key)
        words[ENTRY], words[SIZE] = self.compiled[key].address, len(words)
        return words, starts

    def _compile(self, key: tuple) -> Any:
        kinds = [
            types.Array(numba.from_dtype(k[0]), k[1], "C") if isinstance(k, tuple) else numba.typeof(k())
            for k in key
        ]
        source, scope = self.function.__code__, {"body": helper(self.function), "decode": _decoder(kinds)}
        own = _entry.__code__.replace(co_filename=source.co_filename, co_firstlineno=source.co_firstlineno)
        entry = FunctionType(own, scope)
        variant = hashlib.sha256(f"{kinds} {_shared_source()}".encode()).hexdigest()[:8]
        entry.__qualname__ = f"{source.co_name}_{variant}"  # Numba's cache goes by file and name
        entry.__module__ = self.function.__module__
        signature = types.void(types.CPointer(types.int64), types.int64, types.int64)
        return numba.cfunc(signature, cache=True, **_OPTIONS)(entry)


def _entry(words: Pointer, part: int, parts: int) -> None:
    body(part, parts, *decode(words))  # type: ignore[name-defined]  # noqa: F821


@cache
def _shared_source() -> str:
    return "".join(path.read_text(encoding="utf-8") for path in _SHARED)


def _decoder(kinds: list[Any]) -> Any:
    """The reverse of `Kernel.encode`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = (builder.load(builder.gep(args[0], [LONG(place)])) for place in range(ARGUMENTS, 2**10))

        def decode(kind: Any) -> Any:
            if not isinstance(kind, types.Array):
                return builder.bitcast(next(words), context.get_value_type(kind))
            array, size = context.make_array(kind)(context, builder), LONG(np.dtype(str(kind.dtype)).itemsize)
            data = builder.inttoptr(next(words), array.data.type)
            shape, strides = [next(words) for _ in range(kind.ndim)], [size]
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
            )
            return array._getvalue()

        return context.make_tuple(builder, signature.return_type, list(map(decode, kinds)))

    return intrinsic(lambda _, words: (types.Tuple(kinds)(words), build))


@intrinsic
def _enter(_: Any, words: Any, part: Any, parts: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        builder.call(builder.inttoptr(builder.load(args[0]), kind.as_pointer()), args)

    return types.void(words, types.int64, types.int64), build


@numba.njit(cache=True)
def address(array: Array) -> int:
    """Several times quicker than NumPy's own `ctypes.data`."""
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@helper
def call_in_turn(words: Pointer, count: int) -> None:
    """Make the calls that fill `count` words, on this thread alone."""
    place = 0
    while place < count:
        _enter(at(words, place), 0, 1)
        place += words[place + SIZE]


@numba.njit(cache=True, nogil=True)
def _run_alone(words: Array) -> None:
    call_in_turn(at(words, 0), len(words))


@numba.njit(cache=True, nogil=True, parallel=True)
def _run_shared(words: Array, threads: int, least_work: int) -> None:
    place = 0
    while place < len(words):
        if words[place + WORK] < least_work:
            _enter(at(words, place), 0, 1)
        else:
            for part in prange(threads):
                _enter(at(words, place), part, threads)
        place += words[place + SIZE]


def run(words: Array, most_work: int) -> None:
    """Make the calls in turn. Each that is worth it is shared between threads."""
    if most_work < SHARED_FROM or (threads := torch.get_num_threads()) == 1:
        _run_alone(words)
    else:
        with _LAUNCH:
            _run_shared(words, _use_threads(threads, threading.current_thread()), SHARED_FROM)


@lru_cache(1)
def _use_threads(count: int, caller: threading.Thread) -> int:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)  # Numba's start resets the OpenMP count that the two have in common
    return numba.get_num_threads()


@helper
def share(part: int, parts: int, count: int) -> range:
    """One part's run of `count` items."""
    return range(count * part // parts, count * (part + 1) // parts)


@helper
def scratch(size: int) -> tuple[Array, Pointer]:
    """Zeros, and a pointer to the first that starts a cache line."""
    zeros = np.zeros(size + LANES, np.float32)
    return zeros, at(zeros, -np.int64(zeros.ctypes.data) // 4 % LANES)


@helper
def release(held: Array) -> None:
    """Numba frees an array after its last use, and knows nothing of pointers into it. This is that use."""


@helper
def exponentiate(x: Pointer, width: int, scale: float) -> tuple[float, float]:
    """Overwrite a row with `exp(scale * (x - its highest))`. Returns the highest, and the new sum."""
    peaks, sums = fill(-np.inf), fill(0)
    for k in range(0, width, LANES):
        peaks = max(peaks, load(x, k))
    peak = highest(peaks)
    for k in range(0, width, LANES):
        weights = exp((load(x, k) - peak) * scale)
        store(x, k, weights)
        sums += weights
    return peak, total(sums)


@numba.extending.register_jitable
def padded(count: int, unit: int = LANES) -> int:
    return -(-count // unit) * unit


def empty(*shape: int, dtype: Any = np.float32) -> Array:
    """A large array starts a cache line. NumPy asks for huge pages, which PyTorch does not."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) < 2**12:
        return np.empty(shape, dtype)
    spacious = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, spacious, -address(spacious) % 64)


def as_array(weight: torch.Tensor) -> Array:
    """In place if it is fp32 or bf16, the two that kernels read."""
    weight = weight.detach().contiguous()
    return (weight.view(torch.uint16) if weight.dtype == torch.bfloat16 else weight.float()).numpy()
