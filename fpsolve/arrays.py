"""Array types, and the decorator for compiled loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Numba wraps negative indices, which stops a loop from being vectorised. An unsigned index cannot be negative.
unsigned: Any = numba.uintp


_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: Function) -> Function:
    """Compile a loop over arrays once per installation. It releases the GIL, and keeps inf and NaN."""
    return cast(Function, cast(Any, numba.njit)(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """For a function of numbers in a kernel's loop, which a call would stop from being vectorised."""
    return cast(Function, cast(Any, numba.njit)(**_OPTIONS, forceinline=True)(function))


def inlined_as_written(function: Function) -> Function:
    """The same, where the order of the sums matters."""
    return cast(Function, cast(Any, numba.njit)(**_OPTIONS | {"fastmath": {"contract"}}, forceinline=True)(function))
