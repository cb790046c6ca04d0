"""How a case names a file of values, and says what the file cannot."""

import numbers
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field as option
from pydantic import PlainValidator, model_validator

from fpsolve.config.grid import MAX_AXES
from fpsolve.config.introspection import Kind
from fpsolve.config.options import Flag, Number, Options, brief, to_number, to_positive
from fpsolve.errors import InputError


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"must be the path of a file, not {brief(value)}")
    return os.fspath(value)


def _column(value: Any) -> int | str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"must be a column's title, or its number counted from 1, not {brief(value)}")
    return int(value)


def _columns(value: Any) -> tuple[int | str, ...]:
    if not isinstance(value, list | tuple) or len(value) > MAX_AXES:
        raise InputError(f"must be a list of up to {MAX_AXES} columns, such as [1, 2], not {brief(value)}")
    return tuple(map(_column, value))


def _periodic(value: Any) -> tuple[str, ...] | dict[str, float]:
    if isinstance(value, Mapping):
        return {str(name): to_positive(period) for name, period in value.items()}
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f'must be a list of axes, such as ["x", "y"], or [] for none, not {brief(value)}')
    return tuple(names)


def _along(value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not (names and isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError(f'must be a list of axes, such as ["x"], not {brief(value)}')
    return tuple(names)


def _whole(value: Any) -> int:
    if not (number := to_number(value)).is_integer():
        raise InputError(f"must be a whole number, not {number:g}")
    return int(number)


class TableFile(Options):
    """`{ file = "fes.dat" }`, in place of a potential's or a density's formula."""

    alternatives = (("frame",), ("time",))

    file: Annotated[str, PlainValidator(_path), Kind("path")] = option(description="Relative to the case file.")
    periodic: Annotated[Any, PlainValidator(_periodic), Kind("list of names")] = option(
        default=None, description="The axes whose ends are joined; `[]` for none. `{ x = 12 }` also gives the period."
    )
    column: Annotated[Any, PlainValidator(_column), Kind("title or number")] = option(
        default=None,
        description='The column of values, counted from 1. In a result: `"density"`, `"equilibrium"` or `"potential"`.',
    )
    axes: Annotated[Any, PlainValidator(_columns), Kind("list of columns")] = option(
        default=None, description="The columns of coordinates, in order; `[]` for a bare matrix."
    )
    decimal: Literal[".", ","] | None = option(default=None, description="The decimal mark.")
    frame: Annotated[int | None, PlainValidator(_whole), Kind("whole number")] = option(
        default=None, description="A result's frame, counted from 0, or back from −1. The last, if absent."
    )
    time: Number | None = option(default=None, description="The time of a result's frame, in place of `frame`.")
    invert: Flag | None = option(default=None, description="In an image, the mass is where it is dark.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way(optional=True)
        return self

    def allow(self, what: str, *keys: str) -> None:
        for key in sorted(self.as_table().keys() - {"file", *keys}):
            raise InputError(f"has no meaning for {what}", key)


class NamedTableFile(TableFile):
    """A table whose name can stand in any formula."""

    along: Annotated[Any, PlainValidator(_along), Kind("list of names")] = option(
        default=None, description="In `[tables]`: which of the case's axes are its own, where it has fewer."
    )
