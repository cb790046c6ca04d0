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


_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_CHUNK = 1024  # cells, whose values stay in the cache


def batches(rows: Array, size: int) -> list[Array]:
    """In runs of at most this many. There are none if there are no rows."""
    return [rows[first : first + size] for first in range(0, len(rows), size)]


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


def first_two_moments(table: Array, masses: Array) -> Array:
    """(row, 2, frame): Σ f m and Σ f² m, for each row f of the table."""
    sums = np.zeros((len(table), 2, len(masses)))
    _add_moments(np.ascontiguousarray(table), np.ascontiguousarray(masses), sums)
    return sums


@kernel
def _add_moments(table: Array, masses: Array, sums: Array) -> None:
    size = masses.shape[1]
    for first in range(0, size, _CHUNK):
        for row in range(len(table)):
            for frame in range(len(masses)):
                once = twice = 0.0
                for i in range(unsigned(first), unsigned(min(first + _CHUNK, size))):
                    part = table[row, i] * masses[frame, i]
                    once += part
                    twice += part * table[row, i]
                sums[row, 0, frame] += once
                sums[row, 1, frame] += twice
