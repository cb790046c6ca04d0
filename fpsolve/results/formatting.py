"""Numbers with their errors, and users' text, as they are shown."""

import math

from fpsolve.results.record import Record
from fpsolve.runtime.arrays import Array

UNDERFLOW = 1e-290  # a smaller error is that of an empty density, and is shown as 0


def with_error(value: float, error: float | Array | None, digits: int = 6) -> str:
    """`value ± error`. An infinite value has no error to show, and nor has an exact 0."""
    if error is None or not math.isfinite(value) or (value == 0 and error < UNDERFLOW):
        return f"{value:.{digits}g}"
    return f"{value:.{digits}g} ± {error:.1e}"


def shown(result: Record, name: str, index: int | tuple[int, ...] = (), digits: int = 6) -> str:
    """An entry of a dataset, with its own error if the result has that."""
    return with_error(result[name][index], error_of(result, name, index), digits)


def error_of(result: Record, name: str, index: int | tuple[int, ...]) -> float | None:
    return result[f"{name}_error"][index] if f"{name}_error" in result else None


def printable(text: str) -> str:
    """Users' text with nothing in it that a terminal or a figure would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
