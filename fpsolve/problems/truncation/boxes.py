"""A case with infinite ranges, cut to a box. A box is an array (axis, 2) of the low and high ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.grid import Axis
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array

_PILOT_CELLS = (512, 48, 20, 12, 8, 6)  # along an axis, by dimension
_NON_AUTONOMOUS_CELLS = (128, 48, 20, 12, 8, 6)  # since finer cells ask for more steps in time
_FREE_CELLS = (8192, 192, 48, 20, 12, 8)


def stated_box(case: Case) -> Array:
    return np.array([axis.ends for axis in case.grid.axes.values()])


def open_sides(case: Case) -> Array:
    return np.isinf(stated_box(case))


def hull(box: Array, points: Array) -> Array:
    """The box, grown to hold the points (point, axis)."""
    corners = np.vstack([box.T, points])
    return np.column_stack([corners.min(axis=0), corners.max(axis=0)])


def grown(box: Array, shares: Array) -> Array:
    """With each side moved out by its share of the axis's length."""
    return box + shares * np.ptp(box, axis=1, keepdims=True) * [-1, 1]


def widened(lattice: Lattice, sides: Sequence[Boundary], widening: float) -> tuple[Lattice, Array]:
    """With more cells like the outermost beyond each side, over this share of the range.

    Also gives how many come before the first along each axis.
    """
    lines, offsets = list(lattice.lines), np.zeros(lattice.ndim, int)
    widening = min(widening, 0.5) if lattice.ndim > 4 else widening  # tripling three ranges would cost 27 times as much
    for side in sides:
        own, edges = lattice.lines[side.axis], lines[side.axis].edges
        count = min(int(np.ceil(widening * own.length / own.widths[side.layer] - 1e-6)), 2 * own.cells)
        more = edges[side.layer] + side.side * own.widths[side.layer] * np.arange(1, count + 1)
        lines[side.axis] = Line(own.name, np.sort(np.append(edges, more)))
        offsets[side.axis] += count * (side.side < 0)
    return Lattice(tuple(lines)), offsets


def mirrored(case: Case, box: Array) -> Array:
    """Grown until it is symmetric in each infinite velocity, as the walls that reverse those need."""
    box, is_open = box.copy(), open_sides(case)
    for velocity in (axis for axis in case.terms.flux.velocity_axes.values() if is_open[axis].all()):
        box[velocity] = np.abs(box[velocity]).max() * np.array([-1, 1])
    return box


def truncated(case: Case, box: Array) -> Case:
    """The same case in all else."""
    axes = {
        name: Axis(*ends.tolist(), cells=axis.cells) if axis.is_infinite else axis
        for (name, axis), ends in zip(case.grid.axes.items(), box, strict=True)
    }
    return case.with_options(grid=case.grid.with_axes(axes))


def pilot_shape(case: Case) -> Array:
    """The cells with which a pilot run begins."""
    most = (_PILOT_CELLS if case.terms.is_autonomous else _NON_AUTONOMOUS_CELLS)[len(case.grid.axes) - 1]
    return np.minimum(full_shape(case), most)


def full_shape(case: Case) -> Array:
    """The most cells of a pilot: the case's own, where it states them."""
    free = _FREE_CELLS[len(case.grid.axes) - 1]
    return np.array([axis.count or free for axis in case.grid.axes.values()])


def pilot(case: Case, box: Array, shape: Array, **changes: Any) -> Case:
    """Only what moves the density, on these cells."""
    axes = {}
    for (name, axis), ends, cells in zip(case.grid.axes.items(), box, shape.tolist(), strict=True):
        if axis.edges:
            axes[name] = Axis(edges=axis.line(name).with_cells(cells).edges, periodic=axis.periodic)
        else:
            axes[name] = Axis(*ends.tolist(), cells=cells, periodic=axis.periodic)
    keys = "kind", "parameters", "equation", "states", "switching", "boundary", "initial", "observables", "analysis"
    kept = {key: getattr(case, key) for key in keys}
    kept |= {"target": None if case.kind == "evolution" else case.target, "solver": {"method": case.solver.method}}
    kept["transport"] = case.transport
    if case.kind == "bridge":
        changes.setdefault("time", case.time)
    if case.period and isinstance(time := changes.get("time"), dict):
        changes["time"] = time | {"period": case.period}
    return Case(**kept | {"grid": case.grid.with_axes(axes)} | changes)


def pilot_times(case: Case) -> Array:
    """Some of the frames, and times between them, since the mass may go out and come back."""
    assert case.times is not None
    frames = case.times[np.unique(np.linspace(0, len(case.times) - 1, 100).round().astype(int))]
    if case.kind != "evolution":
        return np.union1d(frames, np.linspace(0, case.end if case.kind == "bridge" else 1, 5))
    uneven = (np.arange(1, 25) * (5**0.5 - 1) / 2) % 1  # so that no period falls in step with them
    return np.union1d(frames, case.times[-1] * np.concatenate([[0], np.geomspace(1e-6, 1e-2, 5), uneven]))
