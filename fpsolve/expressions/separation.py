"""Separation of variables: a formula as a sum of products, each of a function of some variables and one of the rest."""

from itertools import product
from typing import Any

import numpy as np

from fpsolve.expressions.formula import Formula, Operation, linearise

_MOST_PRODUCTS = 16

_Products = list[tuple[Any, Any]]  # of nodes; a factor that is absent is 1.0


class _InseparableError(Exception):
    pass


def separate(formula: Formula, *names: str) -> list[list[Formula]]:
    """Pairs of a formula in these variables alone and one without them. There are none if it is not written so."""
    variables = {each: [(each, 1.0) if each in names else (1.0, each)] for each in formula.variables}
    try:
        products = _products(formula.fold(variables, _apply))
    except _InseparableError:
        return []
    return [
        [formula.derived(linearise(pair[side]), (_factor, (formula, names, place, side))) for side in (0, 1)]
        for place, pair in enumerate(products)
    ]


def _factor(formula: Formula, names: tuple[str, ...], place: int, side: int) -> Formula:
    return separate(formula, *names)[place][side]


def _products(value: Any) -> _Products:
    return value if isinstance(value, list) else [(float(value), 1.0)]


def _apply(operation: Operation, arguments: list[Any]) -> Any:
    if not any(isinstance(each, list) for each in arguments):
        return operation(*arguments)
    if (whole := _on_one_side(operation, arguments)) is not None:
        return whole
    first, last = _products(arguments[0]), _products(arguments[-1])
    if operation is np.multiply and len(first) * len(last) <= _MOST_PRODUCTS:
        return [(_times(a, c), _times(b, d)) for (a, b), (c, d) in product(first, last)]
    if operation is np.add:
        return first + last
    if operation is np.negative:
        return _apply(np.multiply, [-1.0, last])
    if operation is np.subtract:
        return first + _products(_apply(np.negative, arguments[1:]))
    if operation is np.divide and len(last) == 1:
        reciprocal = tuple(node if node == 1 else (np.divide, [1.0, node]) for node in last[0])
        return _apply(np.multiply, [first, [reciprocal]])
    raise _InseparableError


def _on_one_side(operation: Operation, arguments: list[Any]) -> _Products | None:
    """The one factor, if all the arguments have only the variable, or only the others."""
    for side in (0, 1):
        if all(not isinstance(each, list) or (len(each) == 1 and each[0][1 - side] == 1) for each in arguments):
            node = operation, [each[0][side] if isinstance(each, list) else float(each) for each in arguments]
            return [(1.0, node) if side else (node, 1.0)]
    return None


def _times(first: Any, second: Any) -> Any:
    return second if first == 1 else first if second == 1 else (np.multiply, [first, second])
