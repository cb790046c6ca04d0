"""Whether a formula has any length scale shorter than a cell."""

from functools import lru_cache
from typing import Any
from weakref import ref

import numpy as np

from fpsolve.expressions.formula import POWER, Formula, Operation
from fpsolve.expressions.intervals import operations_like
from fpsolve.mesh.quasi_random import scattered
from fpsolve.mesh.space import Space

_POLYNOMIAL = set(operations_like("a + a", "a - a", "a*a", "+a", "-a"))
_HIGHEST_DEGREE = 8
# How much an argument may change from cell to cell. That of exp is mostly a square, and so steep far from its peak.
_STEPS = dict.fromkeys(operations_like("sin", "cos", "tanh", "erf", "erfc", "atan", "sinh", "cosh", "asinh"), 1.0)
_STEPS |= dict.fromkeys(operations_like("exp", "expm1"), 8.0)
_SINGULAR_AT_ZERO = {POWER, *operations_like("a/a", "sqrt", "cbrt", "log", "log2", "log10")}
_PLACES, _MOVES = scattered(128, 7), np.eye(7, 6, -1)  # for up to six axes, and the time


def is_resolved(formula: Formula, space: Space, time: float | None = None) -> bool:
    """Whether no part of it turns within a cell, at this time or at scattered ones. It then needs no search."""
    if formula.variables.isdisjoint(space.names):
        return True
    return not (formula.may_jump or formula.may_kink) and _is_resolved(formula, ref(space), time)


def is_resolved_at(formula: Formula, space: Space, time: float) -> bool:
    """The same, of a formula that may jump in time."""
    return _is_resolved(formula, ref(space), time)


@lru_cache(32)  # every level of a run asks
def _is_resolved(formula: Formula, cells: "ref[Space]", time: float | None) -> bool:
    space, resolved = cells(), True
    assert space
    variables: dict[str, Any] = {"t": _PLACES[:, -1] if time is None else time}
    for axis, (name, (low, high), step) in enumerate(zip(space.names, space.bounds, space.widest_cells, strict=True)):
        # A row of places, and a row for each axis in which they have moved by a cell along it.
        variables[name] = low + (high - low - step) * _PLACES[:, axis] + step * _MOVES[: space.ndim + 1, axis, None]

    def apply(operation: Operation, arguments: list[Any]) -> Any:
        nonlocal resolved
        if operation not in _POLYNOMIAL and not (operation is POWER and _is_low_degree(arguments[1])):
            nonlinear = arguments[1:] if operation is np.divide else arguments
            for values in (each for each in nonlinear if np.ndim(each) == 2):
                allowed = _STEPS.get(operation, 0.0)
                if operation in _SINGULAR_AT_ZERO and np.ptp(values) < 10 * (least := np.abs(values).min()):
                    allowed = least / 4 if values.min() * values.max() > 0 else 0.0
                    allowed /= max(1, np.abs(arguments[1]).max() / _HIGHEST_DEGREE) if operation is POWER else 1
                resolved &= bool(np.abs(values - values[0]).max() <= allowed)
        return operation(*arguments)

    formula.fold(variables, apply)
    return resolved


def _is_low_degree(exponent: Any) -> bool:
    return isinstance(exponent, float) and exponent in range(_HIGHEST_DEGREE + 1)
