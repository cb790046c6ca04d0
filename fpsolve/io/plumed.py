"""Grids as PLUMED writes them, such as the fes.dat of sum_hills or DUMPGRID."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located
from fpsolve.geometry.lattice import Lattice, Line
from fpsolve.geometry.table import Table
from fpsolve.io.files import read_text
from fpsolve.model.grid import MAX_AXES, is_axis_name
from fpsolve.model.options import to_number

MAX_BYTES = 2_000_000_000


def read_table(path: str | os.PathLike[str]) -> Table:
    """A PLUMED grid as a potential. Its points are cell centres, and `inf` or `nan` marks a wall."""
    text = read_text(Path(path), MAX_BYTES)
    with located(file=path):
        return _parse(text, str(Path(path).resolve()))


@dataclass(frozen=True)
class _Rows:
    lines: list[str]
    numbers: Array

    def refuse(self, row: int, cause: str) -> NoReturn:
        line = [number for number, line in enumerate(self.lines, start=1) if _fields(line)][row]
        raise InputError(f"line {line}: {cause}")


def _fields(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _parse(text: str, file: str) -> Table:
    headers = re.findall(r"#![ \t]*FIELDS[ \t]+(.*)", text)
    if not headers:
        raise InputError("no '#! FIELDS' line; this version reads only grids as PLUMED writes them")
    if len(headers) > 1:
        raise InputError(f"holds {len(headers)} grids, one after another; keep the one that you mean")
    fields, settings = headers[0].split(), dict(re.findall(r"#![ \t]*SET[ \t]+(\S+)[ \t]+(\S+)", text))
    axes = [name for name in fields if f"min_{name}" in settings and f"max_{name}" in settings]
    if not 0 < len(axes) <= MAX_AXES or axes != fields[: len(axes)] or axes == fields:
        raise InputError(
            f"not a grid: FIELDS must name 1 to {MAX_AXES} axes, each with SET min_ and max_, then a value"
        )
    rows = _read_rows(text.split("\n"), len(fields))
    lines, index = zip(*(_axis(name, settings, rows, column) for column, name in enumerate(axes)), strict=True)
    lattice = Lattice(lines)
    if len(set(lattice.names)) < len(axes):
        raise InputError("two axes have the same name")
    if lattice.size > len(rows.numbers):
        shape = " × ".join(map(str, lattice.shape))
        raise InputError(
            f"{shape} points need {lattice.size} rows, but there are {len(rows.numbers)}; is it cut short?"
        )
    cells = np.ravel_multi_index(index, lattice.shape)
    row_of = np.empty(lattice.size, int)
    row_of[cells[::-1]] = np.arange(len(cells))[::-1]
    if (repeated := row_of[cells] != np.arange(len(cells))).any():
        rows.refuse(int(repeated.argmax()), "this point was given before")
    values = rows.numbers[:, len(axes)]
    if (values == -np.inf).any():
        rows.refuse(
            int(values.argmin()), "a potential cannot be -inf; if this is minus the free energy, change its sign"
        )
    return Table(lattice, np.where(np.isnan(values), np.inf, values)[row_of].reshape(lattice.shape), file)


def _read_rows(lines: list[str], columns: int) -> _Rows:
    if not any(map(_fields, lines)):
        raise InputError("has a header but no rows")
    try:
        numbers = np.loadtxt(lines, ndmin=2)
        if numbers.shape[1] == columns:
            return _Rows(lines, numbers)
    except ValueError:
        pass
    for number, line in enumerate(lines, start=1):
        try:
            if _fields(line) and np.loadtxt([line]).size != columns:
                raise ValueError
        except ValueError:
            raise InputError(f"line {number}: expected {columns} numbers, but found {line.strip()[:80]!r}") from None
    raise InputError("cannot be read as rows of numbers")


def _axis(field: str, settings: dict[str, str], rows: _Rows, column: int) -> tuple[Line, Array]:
    """The cells of one axis, and each row's place on it. The rows' own coordinates are rounded, so the header rules."""
    with located(f"the bounds of {field}"):
        low, high = (
            to_number(re.sub(r"(?<=\d)pi", "*pi", settings[f"{end}_{field}"].lower())) for end in ("min", "max")
        )
    periodic = settings.get(f"periodic_{field}", "false").lower() == "true"
    x = rows.numbers[:, column]
    if not np.isfinite(x).all():
        rows.refuse(int(np.isfinite(x).argmin()), f"{field} is not a finite number")
    points, index = np.unique(x, return_inverse=True)
    count, bins = len(points), settings.get(f"nbins_{field}", "")
    if count < 2 or not 0 < high - low < math.inf:
        raise InputError(f"{field} needs two or more points, and a max_ above its min_")
    if bins.isdecimal() and count - int(bins) not in (0, 1):
        raise InputError(f"the header gives {field} {bins} bins, but the rows have {count} different values of it")
    step = (high - low) / (count if periodic else count - 1)
    if (astray := np.abs(x - low - index * step) > 0.45 * step).any():
        row = int(astray.argmax())
        rows.refuse(row, f"{field} = {x[row]:g} is not among {count} even points on the header's [{low:g}, {high:g}]")
    return Line(_usable(field), low + step * (np.arange(count + 1) - 0.5), periodic), index


def _usable(field: str) -> str:
    """The field's name, changed only where it could not stand in a formula or a result."""
    name = field if is_axis_name(field) else re.sub(r"\W|^(?=\d)", "_", field)
    return name if is_axis_name(name) else name + "_"
