"""The few ways in which fpsolve fails, each with its exit status."""

import difflib
import textwrap
from collections.abc import Iterable
from typing import Any


class FpsolveError(Exception):
    """Any failure of fpsolve. It is an `InputError` or a `SolverError`.

    Attributes
    ----------
    cause : str
        What went wrong.
    key : str
        The dotted key of the case that led to it, or "" if none is known.
    file : str
        The file that led to it, or "".

    Examples
    --------
    >>> try:
    ...     fp.Axis(0, 1, cells=-5)
    ... except fp.FpsolveError as error:
    ...     print(error.key, "|", error.cause)
    cells | must be positive, not -5
    """

    exit_status: int

    def __init__(self, cause: str, key: str = "", file: str = "") -> None:
        super().__init__(cause)
        self.cause, self.key, self.file = cause, key, file

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.key, self.cause) if part)


class InputError(FpsolveError, ValueError):
    """The input is wrong, or too large for this machine. It is also a `ValueError`.

    Attributes
    ----------
    cause, key, file : str
        As for `FpsolveError`.
    exit_status : int
        2, with which the program then exits.

    Examples
    --------
    >>> fp.Equation(potental="x^2", beta=1)
    Traceback (most recent call last):
    fpsolve.errors.InputError: potental: unknown key; did you mean 'potential'?
    """

    exit_status = 2


class SolverError(FpsolveError, RuntimeError):
    """The input is valid, but the solver could not deliver what it asks. It is also a `RuntimeError`.

    Attributes
    ----------
    cause, key, file : str
        As for `FpsolveError`.
    result : Result or None
        The frames that a run in memory had finished.
    exit_status : int
        3, with which the program then exits.

    Examples
    --------
    >>> fp.steady_state(fp.Grid(x=fp.Axis(0, 1)), fp.Equation(beta=1), accuracy=1e-15)
    Traceback (most recent call last):
    fpsolve.errors.SolverError: solver.accuracy: cannot be met: 1e-09 of the mass is the best possible
    """

    exit_status = 3
    result: Any = None  # the frames that a run in memory had finished


class BlowUpError(SolverError):
    """The density gathers into a point at about this `time`."""

    time: float


class EmptiedError(SolverError):
    """A negative source or inflow takes more than a cell holds."""


class FitError(SolverError):
    """A fit has not converged. Its result is whole, with the frames of the best values found."""


class located:
    """Put failures in this block under `key`, and in `file` unless they name one already."""

    def __init__(self, key: str = "", file: object = "") -> None:
        self._key, self._file = key, file

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, FpsolveError):
            error.key = ".".join(part for part in (self._key, error.key) if part).replace(".[", "[")
            error.file = error.file or str(self._file)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean '{by_lower_case[nearest[0]]}'?"
    listed = textwrap.shorten(", ".join(by_lower_case.values()), 400, placeholder=" …")
    return f"choose from {listed}" if by_lower_case else "none is defined"
