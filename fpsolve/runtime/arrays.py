"""Array types, and the decorator for compiled loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from fpsolve.runtime.kernel_cache import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Numba wraps negative indices, which stops a loop from being vectorised. An unsigned index cannot be negative.
unsigned: Any = numba.uintp


_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,  # only a kernel that is passed as a pointer needs one, and it takes long to compile
}


def batches(rows: Array, size: int) -> list[Array]:
    """In runs of at most this many. There are none if there are no rows."""
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def aligned_empty(length: int, dtype: Any = float) -> Array:
    """It begins on a cache line, so that a stencil's vector loads do not straddle two."""
    memory = np.empty(length + 64, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:length]


def aligned_rows(count: int, length: int, first: int) -> Array:
    """Zeros, with entry `first` of each row on a cache line's start, and rows that do not compete for cache sets."""
    width = (length + 511) // 512 * 512 + 72
    memory = np.zeros(count * width + 8)
    skip = (-memory.ctypes.data // 8 - first) % 8
    return memory[skip : skip + count * width].reshape(count, width)


def distinct(values: Array) -> Array:
    """With one entry along each axis over which it is broadcast, as the volumes of a large uniform grid are."""
    return values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]


def kernel(function: Function) -> Function:
    """Compile a loop over arrays once per installation. It releases the GIL, and keeps inf and NaN."""
    return _compiled(function)


def inlined(function: Function) -> Function:
    """For a function of numbers in a kernel's loop, which a call would stop from being vectorised."""
    return _compiled(function, forceinline=True)


def inlined_as_written(function: Function) -> Function:
    """The same, where the order of the sums matters."""
    return _compiled(function, forceinline=True, fastmath={"contract"})


def _compiled(function: Function, **options: Any) -> Function:
    dispatcher = cast(Any, numba.njit)(**_OPTIONS | options)(function)
    dispatcher._cache = KernelCache(dispatcher)  # in place of the one that `cache=True` sets
    return cast(Function, dispatcher)
