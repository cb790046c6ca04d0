"""From a table's axes to its lattice: which axes are periodic, and which points are only copies of others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, suggestion
from fpsolve.geometry.lattice import Lattice, Line
from fpsolve.geometry.table import Role
from fpsolve.io import table_axes
from fpsolve.io.columns import AXIS_NAMES

Readings = dict[Role, Array | str]  # the values in each role, or why there are none
Periods = Mapping[str, float | None]  # of the periodic axes; None where the points must tell


def _refuse(cause: str) -> NoReturn:
    raise InputError(cause) from None


@dataclass(frozen=True, eq=False)
class TableAxis:
    name: str
    points: Array  # in rising order
    title: str = ""
    refuse: Callable[[str], NoReturn] = _refuse  # which may name the line of the last point


def marked_periods(
    axes: Sequence[TableAxis], periodic: Sequence[str] | Mapping[str, float] | None, known: Mapping[str, float]
) -> Periods:
    """The axes that the option `periodic` names; or without it, those whose period is `known` from a header or grid."""
    if periodic is None:
        return {axis.name: known[axis.name] for axis in axes if axis.name in known}
    aliases = dict(zip(AXIS_NAMES, (axis.name for axis in axes), strict=False))
    aliases |= {axis.title: axis.name for axis in axes if axis.title} | {axis.name: axis.name for axis in axes}
    periods = {}
    for alias in periodic:
        if alias not in aliases:
            raise InputError(f"the table has no axis '{alias}'; {suggestion(alias, aliases)}", "periodic")
        periods[aliases[alias]] = periodic[alias] if isinstance(periodic, Mapping) else known.get(aliases[alias])
    return periods


def refuse_unmarked_turns(axes: Sequence[TableAxis], readings: Readings, marked: Collection[str]) -> None:
    values = _any_values(readings)
    turns = {axis.name: table_axes.full_turn(axis.points, np.moveaxis(values, i, 0)) for i, axis in enumerate(axes)}
    listed = ", ".join(f'"{name}"' for name, turn in turns.items() if turn or name in marked)
    for name, turn in turns.items():
        if turn and name not in marked:
            raise InputError(
                f"the axis {name} spans {table_axes.TURNS[turn]}, so it may be an angle; beside the file's name, "
                f"add periodic = [{listed}] to join the ends, or periodic = [] for walls"
            )


def on_lattice(
    axes: Sequence[TableAxis], readings: Readings, periods: Periods, *, is_wham: bool = False
) -> tuple[Lattice, Readings]:
    """The cells, and the readings without a repeated end point or padding."""
    values = _any_values(readings)
    along = [np.moveaxis(values, index, 0) for index in range(len(axes))]
    lines, kept = dict[int, Line](), [slice(None)] * len(axes)
    try:
        for index, axis in enumerate(axes):
            if axis.name in periods:
                lines[index], kept[index] = table_axes.ring(axis.name, axis.points, along[index], periods[axis.name])
        pad = _padding(axes, along, [len(axes[i].points) - line.cells for i, line in lines.items()], is_wham=is_wham)
        for index, axis in enumerate(axes):
            if axis.name not in periods:
                kept[index] = slice(pad, len(axis.points) - pad)
                lines[index] = table_axes.walled(axis.name, axis.points[kept[index]])
    except InputError as error:
        axis.refuse(error.cause)
    lattice = Lattice(tuple(lines[index] for index in range(len(axes))))
    return lattice, {role: it if isinstance(it, str) else it[*kept] for role, it in readings.items()}


def _padding(axes: Sequence[TableAxis], along: Sequence[Array], surplus: Sequence[int], *, is_wham: bool) -> int:
    """WHAM's `numpad`: it wraps that many bins around both ends of every axis, whether periodic or not.

    `along` holds the values with each axis first, and `surplus` the points that each periodic axis had to drop.
    """
    if is_wham and not surplus:
        turns = ((axis.points, table_axes.full_turn(axis.points, it)) for axis, it in zip(axes, along, strict=True))
        surplus = [table_axes.beyond(points, turn) or 0 for points, turn in turns if turn]
    if surplus:
        counts: Sequence[int] = surplus[:1]
    elif is_wham:
        counts = range(2, min(max(map(len, along)) // 2 + 1, table_axes.MOST_PADDING), 2)
    else:
        return 0
    for count in counts:
        if count and count % 2 == 0 and all(count + 1 < len(it) and table_axes.repeats(it, count, 0) for it in along):
            # Flat or unvisited margins repeat too, so they prove nothing.
            varies = [not table_axes.is_flat(it[:count]) for it in along]
            if all(varies) or (is_wham and (surplus or any(varies))):
                return count // 2
    return 0


def _any_values(readings: Readings) -> Array:
    for values in readings.values():
        if not isinstance(values, str):
            return values
    raise InputError(str(next(iter(readings.values()))))
