"""Trials to which a model is fitted: when each ended, by which side, and in what condition."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field as option
from pydantic import PlainValidator, StrictStr, model_validator

from fpsolve.config.column import Column
from fpsolve.config.introspection import Kind
from fpsolve.config.options import Options, brief
from fpsolve.errors import InputError
from fpsolve.runtime.arrays import Array

MAX_CONDITIONS = 1000


def _column(value: Any) -> Column:
    if isinstance(value, Column):
        return value
    if isinstance(value, str | int):
        raise InputError("names a column, so give the file that has it")
    if np.ndim(values := np.array(value)) != 1 or not len(values):
        raise InputError(f"must be a column's title, or a list with a value for each trial, not {brief(value)}")
    return Column(values.astype(str) if values.dtype.kind in "OSb" else values)


def _numbers(value: Any) -> Column:
    column = _column(value)
    if column.values.dtype.kind not in "iuf":
        raise InputError("must hold numbers")
    for row in np.flatnonzero(~np.isfinite(column.values)).tolist():
        raise InputError(f"{column.place(row)}: {column.values[row]} is not a finite number; leave such a trial out")
    return column


def _sides(value: Any) -> dict[str, str]:
    if not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value.values())):
        raise InputError(f'must give each value its side, as in {{ 1 = "x_high", 0 = "x_low" }}, not {brief(value)}')
    return {str(text): name for text, name in value.items()}


def _canonical(text: str) -> str | float:
    """Spreadsheets and data frames write 1 as 1.0, and true as TRUE."""
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return text.lower() if text.lower() in ("true", "false") else text


_KIND = Kind("title or number", "str | int | ArrayLike")
_Numbers = Annotated[Column, PlainValidator(_numbers), _KIND]


class Trials(Options):
    """In Python, each column may be an array, and then there is no file."""

    file: Annotated[StrictStr, Kind("path")] | None = option(
        default=None, description="A table with one trial in each row. Its path is relative to the case file."
    )
    decimal: StrictStr | None = option(default=None, description="The decimal mark.")
    time: _Numbers = option(description="The column of the times, by its title or its number from 1.")
    side: Annotated[Column, PlainValidator(_column), _KIND] | None = option(
        default=None, description="The column that says by which side each ended. Without it, any side counts."
    )
    sides: Annotated[dict[str, str], PlainValidator(_sides), Kind("table of names")] | None = option(
        default=None,
        description="The side or patch that each value stands for, unless it is their name.",
    )
    conditions: Annotated[dict[str, _Numbers], Kind("table of columns")] = option(
        default={}, description="Parameter = column. Each trial then has its own value of that parameter."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sides and self.side is None:
            raise InputError("this is required beside sides", "side")
        for key, column in self.columns.items():
            if len(column.values) != self.count:
                raise InputError(f"has {len(column.values)} values, but there are {self.count} times", key)
        if (count := len(self.groups[0])) > MAX_CONDITIONS:
            cause = f"make {count:,} conditions, each of which takes a solve; bin them into {MAX_CONDITIONS:,} or fewer"
            raise InputError(cause, "conditions")
        return self

    @property
    def count(self) -> int:
        return len(self.time.values)

    @property
    def columns(self) -> dict[str, Column]:
        conditions = {f"conditions.{name}": column for name, column in self.conditions.items()}
        return {"time": self.time} | ({"side": self.side} if self.side else {}) | conditions

    @cached_property
    def groups(self) -> tuple[Array, Array]:
        """The values (condition, parameter) of the different conditions, and each trial's condition."""
        values = np.column_stack([np.zeros(self.count), *(each.values for each in self.conditions.values())])
        found, numbers = np.unique(values, axis=0, return_inverse=True) if self.conditions else (values[:1], None)
        return found[:, 1:], np.zeros(self.count, int) if numbers is None else numbers.ravel()

    @cached_property
    def exits(self) -> tuple[list[str], Array]:
        """The names of the sides that occur, and each trial's number among those. The name "" stands for any."""
        if self.side is None:
            return [""], np.zeros(self.count, int)
        texts, firsts, numbers = np.unique(self.side.values.astype(str), return_index=True, return_inverse=True)
        if self.sides is None:
            return texts.tolist(), numbers
        known = {_canonical(text): name for text, name in self.sides.items()}
        for row, text in sorted(zip(firsts.tolist(), texts.tolist(), strict=True)):
            if _canonical(text) not in known:
                cause = f"{self.side.place(row)}: {brief(text)} is none of the sides ({', '.join(self.sides)})"
                raise InputError(cause, "fit.data.sides")
        return [known[_canonical(text)] for text in texts.tolist()], numbers
