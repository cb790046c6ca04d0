"""Rows of numbers as values on a grid: a row per point with its coordinates, or a bare matrix."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fpsolve.config.grid import is_axis_name
from fpsolve.config.table_file import TableFile
from fpsolve.errors import InputError
from fpsolve.fields.table import Role, first_invalid
from fpsolve.io.tables import table_axes, wham
from fpsolve.io.tables.columns import AXIS_NAMES, Columns
from fpsolve.io.tables.grid_headers import Header
from fpsolve.io.tables.rows import Rows
from fpsolve.io.tables.table_lattice import Readings, TableAxis, marked_periods, on_lattice, refuse_unmarked_angles
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array

_FEW_COLUMNS = 8


@dataclass(frozen=True)
class StatedCells:
    """What the case has said of its cells, which settles much that a file leaves open."""

    names: Sequence[str] = ()
    shape: Sequence[int | None] = ()
    periods: dict[str, float] = field(default_factory=dict)

    def names_for(self, plain: list[str]) -> list[str]:
        """Axes that a file does not name take the case's names, in order."""
        is_customary = set(self.names) == set(plain) and len(plain) <= 4  # u, v and w have no agreed order
        return list(self.names) if len(self.names) == len(plain) and not is_customary else plain


def is_matrix(columns: Columns, given: TableFile, domain: StatedCells) -> bool:
    shape = columns.rows.numbers.shape
    if given.axes is not None or given.column is not None:
        return given.axes == ()
    if min(shape) == 1:
        return True
    if columns.rows.bad_cells.get(0) == (0, "") and shape[1] > 3 and _is_ramp(columns.rows.numbers[0, 1:]):
        cause = "the first row and column look like a matrix's labels"
        columns.rows.refuse(0, f"{cause}; remove them, and give their ranges in [grid]")
    is_near_square = min(shape) > 2 and shape[1] > max(3, shape[0] / 2) and not columns.looks_like_axis(0)
    is_near_square = is_near_square and not 1 < len(np.unique(columns.rows.numbers[:, 0])) <= shape[0] / 2
    is_wide = (shape[1] > _FEW_COLUMNS or is_near_square) and len(domain.names) in (0, 2) and not any(columns.labels)
    is_wide = is_wide and not columns.start_with_bins()
    return (is_wide or tuple(domain.shape) == shape) and not columns.fill_a_plane()


def read_matrix(rows: Rows, given: TableFile, domain: StatedCells, roles: Sequence[Role]) -> Readings:
    filled = [index for index in range(rows.width) if not rows.is_text(index)] or [0]
    kept = range(filled[0], filled[-1] + 1)
    numbers = rows.numbers[:, kept.start : kept.stop]
    if given.axes is None and min(numbers.shape) > 3 and numbers.shape != tuple(domain.shape):
        for what, lines in (("row", numbers), ("column", numbers.T)):
            if _is_ramp(lines[0, 1:]) and not _is_ramp(lines[1, 1:]):
                cause = f"the first {what} is evenly spaced, so it may hold coordinates; if so, remove it"
                profile = "; if it is the axis of a profile, add axes = [1]" if what == "column" and not kept[0] else ""
                rows.refuse(0, f"{cause} and give their range in [grid]; if it holds values, add axes = []{profile}")
    for index in kept:
        rows.column(index)
    readings: Readings = {}
    for role in roles:
        try:
            if found := first_invalid(numbers, role):
                rows.refuse(found[0] // len(kept), found[1])
            readings[role] = (
                numbers.ravel() if min(numbers.shape) == 1 and numbers.shape != tuple(domain.shape) else numbers
            )
        except InputError as error:
            readings[role] = str(error)
    return readings


def _is_ramp(values: Array) -> bool:
    return bool((np.abs(values) < 1e70).all() and np.ptp(steps := np.diff(values)) < 0.02 * np.abs(steps).min())


def read_points(
    columns: Columns, header: Header | None, given: TableFile, domain: StatedCells, roles: Sequence[Role]
) -> tuple[Lattice, Readings, dict[Role, str]]:
    """The cells, the values in each role, and the columns that these came from."""
    rows = columns.rows
    chosen = None if given.column is None else columns.find(given.column, "column")
    named = _axis_columns(columns, header, given, domain, chosen)
    indices = list(named.values())
    points = {}
    known_periods = dict(domain.periods)
    if header and header.fields and given.periodic is None:  # PLUMED names the axes, so its word on them stands
        known_periods.clear()
    for name, index in named.items():
        along, places = columns.points(index)
        if len(along) < 2:
            rows.refuse(0, f"the axis {name}, in column {index + 1}, has only one point; name the others with axes")
        if header and index in header.bounds:
            along, period = header.bounds[index].exact(name, along, places, rows)
            known_periods |= {name: period} if period else {}
        points[name] = table_axes.snap_to_uniform(along)
    row_of = _row_of_each_point(columns, indices, list(named))

    readings: Readings = {}
    used: dict[Role, str] = {}
    coordinates = ", ".join(f"{name} from {columns.describe(index)}" for name, index in named.items())
    for role in roles:
        try:
            index = columns.value(indices, role, is_first=bool(header)) if chosen is None else chosen
            values, used[role] = rows.column(index), f"{coordinates}, the values from {columns.describe(index)}"
            if found := first_invalid(values, role):
                rows.refuse(*found)
            values = values[row_of]
            readings[role] = np.where(values == wham.MASKED, np.inf, values) if role == "potential" else values
        except InputError as error:
            readings[role] = str(error)

    axes = [
        TableAxis(name, points[name], columns.labels[index], partial(rows.refuse, int(row_of.take(-1, axis).flat[0])))
        for axis, (name, index) in enumerate(named.items())
    ]
    periods = marked_periods(axes, given.periodic, known_periods)
    is_wham = wham.is_wham(rows, indices)
    if is_wham and (pad := wham.padding(rows, row_of, axes, periods)):
        axes, inner = [replace(axis, points=axis.points[pad:-pad]) for axis in axes], (slice(pad, -pad),) * len(axes)
        readings = {role: it if isinstance(it, str) else it[inner] for role, it in readings.items()}
    if given.periodic is None and not header:
        refuse_unmarked_angles(axes, readings, periods)
    return *on_lattice(axes, readings, periods, has_copies=not is_wham), used


def _axis_columns(
    columns: Columns, header: Header | None, given: TableFile, domain: StatedCells, chosen: int | None
) -> dict[str, int]:
    """Each axis's column, by the axis's name and in its order."""
    if given.axes:
        axes = [columns.find(column, "axes") for column in given.axes]
    else:
        axes = header.axes if header else columns.axes(domain.names or AXIS_NAMES[:3], chosen)
    if len({*axes, chosen}) <= len(axes):
        raise InputError("one column cannot be two axes, or both an axis and the values")
    if given.axes and not header:
        axes = columns.with_bins(axes, chosen)
    if header and header.fields:
        named = {_usable(header.fields[index]): index for index in axes}
        if len(named) < len(axes):
            raise InputError("two axes have the same name")
        return named
    plain = list(AXIS_NAMES[: len(axes)])
    names = domain.names_for(plain)
    by_title = {name.lower(): name for name in names}
    titles = [columns.labels[index].lower() for index in axes]
    if sorted(titles) == sorted(by_title):  # titles only put the axes in order
        names = [by_title[title] for title in titles]
    named = dict(zip(names, axes, strict=True))
    return {name: named[name] for name in plain} if set(named) == set(plain) else named


def _usable(field: str) -> str:
    """The field's name, changed only where it could not stand in a formula or a result."""
    name = field if is_axis_name(field) else re.sub(r"\W|^(?=\d)", "_", field)
    return name if is_axis_name(name) else name + "_"


def _row_of_each_point(columns: Columns, axes: list[int], names: list[str]) -> Array:
    rows, (points, places) = columns.rows, zip(*map(columns.points, axes), strict=True)
    shape, count = tuple(map(len, points)), len(rows.numbers)
    numbers = np.arange(count)
    if math.prod(shape) <= 4 * count:
        row_of = np.full(shape, -1)
        row_of[places] = numbers
        if row_of.size == count and row_of.min() == 0:
            return row_of
        np.minimum.at(row_of, places, numbers)
        if (repeated := row_of[places] != numbers).any():
            rows.refuse(int(repeated.argmax()), f"this point was given before{_taken_as(columns, axes)}")
    # A mistyped coordinate is one that hardly any other row shares.
    for name, along, place in zip(names, points, places, strict=True):
        shared = np.bincount(place)
        if shared.min() == 1 and np.median(shared) > 2 and (row := int((shared[place] == 1).argmax())) < count - 1:
            rows.refuse(row, f"no other row has {name} = {along[place[row]]:g}, so the points do not form a grid")
    cause = f"{' × '.join(map(str, shape))} points need {math.prod(shape)} rows, but there are {count}"
    if math.prod(shape) > 4 * count:
        rows.refuse(0, f"the points do not form a grid: {cause}{_taken_as(columns, axes)}")
    missing = np.unravel_index(gap := int(row_of.argmin()), shape)
    where = ", ".join(f"{name} = {along[i]:g}" for name, along, i in zip(names, points, missing, strict=True))
    beside = int(row_of.flat[gap - 1] if gap else row_of[row_of >= 0][0])
    return rows.refuse(
        beside, f"no row follows for {where}; {cause}. Is it cut short? A bin never visited needs a row of nan"
    )


def _taken_as(columns: Columns, axes: list[int]) -> str:
    taken = f"; the coordinates were taken from {' and '.join(map(columns.describe, axes))}; name others with axes"
    if any(columns.labels) or columns.looks_like_axis(axes[0]):
        return taken
    return f"{taken}, or if the file is a bare matrix, add axes = []"
