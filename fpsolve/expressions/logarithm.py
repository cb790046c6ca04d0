"""The logarithm of a formula, which holds where the formula's own value underflows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fpsolve.expressions.formula import POWER, Formula, Operation


class _Pair(NamedTuple):
    value: Any
    log: Any  # NaN where the value is negative


def logarithm(formula: Formula, variables: Mapping[str, Any]) -> Any:
    """It goes through exponentials, products, quotients, powers and sums."""
    with np.errstate(all="ignore"):
        return _paired(formula.fold(variables, _apply)).log


def _paired(value: Any) -> _Pair:
    return value if isinstance(value, _Pair) else _Pair(value, np.log(value))


def _apply(operation: Operation, arguments: list[Any]) -> _Pair:
    pairs = [_paired(each) for each in arguments]
    value, first, last = operation(*(each.value for each in pairs)), pairs[0], pairs[-1]
    rules = {
        np.exp: lambda: first.value,
        np.sqrt: lambda: first.log / 2,
        np.multiply: lambda: first.log + last.log,
        np.divide: lambda: first.log - last.log,
        np.add: lambda: np.logaddexp(first.log, last.log),
        POWER: lambda: first.log * last.value,
    }
    log = rules[operation]() if operation in rules else np.nan
    return _Pair(value, np.where(np.isnan(log), np.log(value), log))
