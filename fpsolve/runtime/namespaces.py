"""Formulas that serve both engines: in Numba's loops, on NumPy's arrays and on JAX's.

A formula for one cell or face is an `inlined` function that chooses by `where` in place of an `if`. A kernel calls it
in a loop, and `on_arrays` makes the same source act on whole arrays.
"""

from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from fpsolve.runtime.arrays import Function, inlined


def namespace_of(*values: Any) -> Any:
    """The array API namespace of the first that is no NumPy array or number; otherwise NumPy."""
    foreign = (each for each in values if not isinstance(each, np.ndarray | np.generic | float | int))
    return next((each.__array_namespace__() for each in foreign), np)


@inlined
def where(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false


@cache
def on_arrays(function: Function, xp: Any) -> Function:
    """An `inlined` function, and those that it calls, with the namespace `xp` in place of `math` and the built-ins."""
    source: Any = function.py_func  # type: ignore[attr-defined]
    names = {name: source.__globals__[name] for name in source.__code__.co_names if name in source.__globals__}
    names = {name: on_arrays(value, xp) if is_jitted(value) else value for name, value in names.items()}
    names |= {"math": xp, "where": xp.where, "min": xp.minimum, "max": xp.maximum}
    return FunctionType(source.__code__, names, source.__name__)  # type: ignore[return-value]
