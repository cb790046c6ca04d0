"""Fields on JAX's arrays. A formula's own program is run, with JAX's operations in place of NumPy's."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from fpsolve.expressions.formula import POWER, ComparisonChain, Formula, Operation, operation_named
from fpsolve.fields.field import Field


def _power(base: Any, exponent: Any) -> Any:
    return base ** int(exponent) if isinstance(exponent, float) and exponent.is_integer() else jnp.power(base, exponent)


def _truth(join: Operation, *values: Any) -> Any:
    return reduce(join, (each != 0 for each in values)).astype(float)


def _chain(comparisons: Sequence[Operation], *values: Any) -> Any:
    pairs = zip(comparisons, pairwise(values), strict=True)
    return reduce(jnp.logical_and, (getattr(jnp, holds.__name__)(*pair) for holds, pair in pairs)).astype(float)


_OPERATIONS: dict[Operation, Operation] = {
    POWER: _power,
    operation_named("where"): lambda condition, if_true, if_false: jnp.where(condition != 0, if_true, if_false),
    operation_named("min"): lambda *values: reduce(jnp.minimum, values),
    operation_named("max"): lambda *values: reduce(jnp.maximum, values),
    operation_named("not a"): lambda value: (value == 0).astype(float),
    operation_named("a and b"): partial(_truth, jnp.logical_and),
    operation_named("a or b"): partial(_truth, jnp.logical_or),
    **{operation_named(name): getattr(special, name) for name in ("erf", "erfc", "gamma", "digamma")},
}


def _counterpart(operation: Operation) -> Operation | None:
    if isinstance(operation, ComparisonChain):
        return partial(_chain, operation.comparisons)
    return getattr(jnp, operation.__name__, None) if isinstance(operation, np.ufunc) else _OPERATIONS.get(operation)


def can_trace(formula: Formula) -> bool:
    """Not if it reads a table."""
    return all(_counterpart(step[0]) for step in formula.program if isinstance(step, tuple))


def summands(field: Field, names: Sequence[str], points: Sequence[Any], time: Any) -> list[Any]:
    """Arrays that add up to the field, each along only the axes that it uses.

    A potential is mostly a sum of parts in one or two variables. Its difference along an axis is then a small array,
    and so are the rates. A field with no formula must itself take JAX's arrays.
    """
    if field.expression:
        found = field.expression.fold({"t": time, **dict(zip(names, points, strict=True))}, _apply)
    else:
        found = field(points, time)
    parts = [jnp.asarray(part, float) for part in (found if isinstance(found, list) else [found])]
    return [part if part.ndim else part.reshape([1] * len(points)) for part in parts]


def _apply(operation: Operation, arguments: list[Any]) -> Any:
    """A sum is a list, for as long as it is only added to or scaled."""
    if all(isinstance(each, float) for each in arguments):
        return float(operation(*arguments))
    sums = [each if isinstance(each, list) else [each] for each in arguments]
    if operation in (np.subtract, np.negative):
        sums[-1] = [-part for part in sums[-1]]
    if operation in (np.add, np.subtract, np.negative):
        by_shape: dict[tuple[int, ...], Any] = {}
        for part in (part for parts in sums for part in parts):
            shape = jnp.shape(part)
            by_shape[shape] = by_shape[shape] + part if shape in by_shape else part
        return list(by_shape.values())
    whole = [reduce(jnp.add, parts) for parts in sums]
    apply: Callable[..., Any] = _counterpart(operation) or operation
    if operation in (np.multiply, np.divide) and not jnp.ndim(whole[1]):
        return [apply(part, whole[1]) for part in sums[0]]
    if operation is np.multiply and not jnp.ndim(whole[0]):
        return [whole[0] * part for part in sums[1]]
    return apply(*whole)
