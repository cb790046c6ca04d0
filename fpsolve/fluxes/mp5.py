"""Advection along axes without noise: the monotonicity-preserving scheme MP5 of Suresh and Huynh.

It is upwinding of fifth order where the density is smooth, with a limiter that makes no new extrema at fronts. It
reconstructs the flux bP, rather than P, which keeps the order on point values wherever b varies. A second limiter
scales the fluxes out of a cell to what the cell holds, so that P stays ≥ 0. It is explicit, and needs a CFL condition.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fpsolve.generators.domain import Domain
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array, inlined, kernel, unsigned
from fpsolve.runtime.machine import require_memory
from fpsolve.runtime.namespaces import where
from fpsolve.runtime.passes import is_large, over_cells

_UPWIND = (2 / 60, -13 / 60, 47 / 60, 27 / 60, -3 / 60)
_CENTRAL = (-1 / 12, 7 / 12, 7 / 12, -1 / 12)  # where the flow parts or meets at a face
STAGE_WIDTH = 2  # of `over_cells` in a stage, whose arrays are many
_BYTES_PER_LISTED = 700  # face, over a whole run
KEPT_SHARE = 1 - 1e-14  # the most of its mass that a cell may give in a step


class Faces(NamedTuple):
    """Faces with their six nearest cells listed, in the order of the flow from `cells[:, 2]` to `ahead`.

    The ghost cells behind a wall are mirror images, in which bP changes sign. Behind a specular wall they also have the
    opposite velocity, and the first of them is `ahead` of the wall. Past an outlet the last cell repeats.
    """

    rows: Array  # which of the advected axes
    cells: Array
    signs: Array
    ahead: Array  # a cell, or a sink


class SpecularWalls(NamedTuple):
    """The walls across one position axis. They reverse its `velocity` axis, but for the `sticky` sides, −1 and 1."""

    velocity: int
    sticky: Sequence[int] = ()


class MP5Advection:
    """`speeds` (advected axis, cell) are in cells per unit time, and 0 outside the domain.

    Mass leaves freely through the `outlets`, each into its own sink. The `inlets` are other sides that are no walls.
    """

    def __init__(
        self,
        domain: Domain,
        axes: Sequence[int],
        outlets: Sequence[Boundary],
        inlets: Sequence[Boundary],
        specular: Mapping[int, SpecularWalls],
    ) -> None:
        self._open_sides, self._specular = [*outlets, *inlets], specular
        self._domain, self._axes, self._outlets = domain, axes, outlets
        lattice = domain.lattice
        is_regular = np.zeros((len(axes), *lattice.shape), bool)
        for row, axis in enumerate(axes):
            within = domain.transmissibility[axis] > 0
            within.swapaxes(0, axis)[-1] = False
            is_regular[row] = np.logical_and.reduce([np.roll(within, step, axis) for step in range(-2, 3)])
        listed = int(np.count_nonzero(~is_regular))  # which on many axes are most faces
        require_memory(_BYTES_PER_LISTED * listed, f"the high-order fluxes on {lattice.describe()}", "grid")
        self._strides, self._is_regular = tuple(lattice.strides[a] for a in axes), is_regular.reshape(len(axes), -1)
        self._listed, pad = self._faces(~self._is_regular), max(self._strides)
        # What one step moves across each cell's upper face, if that is regular; and across each of the listed faces.
        self._moved = np.zeros((len(axes), pad + lattice.size)), np.zeros(len(self._listed.rows))
        self._limiters = np.ones(lattice.size + len(outlets) + 2 * pad)
        self._ends = _sorted_ends(self._listed)

    def courant_rates(self, speeds: Array) -> Array:
        return np.abs(speeds).sum(axis=0)

    def advect(self, speeds: Array, masses: Array, step: float, out: Array) -> None:
        size, moving = self._is_regular.shape[1], (self._strides, self._ends, *self._moved, self._limiters, out)
        over_cells(self._reconstruct, size, speeds, masses, step, width=STAGE_WIDTH)
        if is_large(STAGE_WIDTH * size):  # a cell's neighbours must have their limiters before it moves
            over_cells(_limit, size, *moving, width=STAGE_WIDTH)
            over_cells(_move, size, *moving, width=STAGE_WIDTH)
        else:
            _limit_and_move(moving, 0, size)

    def _reconstruct(self, speeds: Array, masses: Array, step: float, begin: int, end: int) -> None:
        """On the upper faces of the cells [begin, end), and on their `share_of` the listed faces."""
        _reconstruct(self._strides, self._is_regular, *self._listed[:3], speeds, masses, step, *self._moved, begin, end)

    def links(
        self, speeds: Array, rough: Array, layers: Array | None = None, *, smooth: bool = False
    ) -> tuple[Array, Array, Array]:
        """`smooth` turns gradually from one upwind side to the other, so that the rates are differentiable."""
        _, cells, _, ahead = self._all_faces
        rates = self._rates(speeds, rough[cells].any(axis=1) | (ahead >= len(rough)), layers, smooth)
        targets = np.repeat([ahead, cells[:, 2]], 6, axis=1)
        return np.tile(cells.ravel(), 2), targets.ravel(), np.concatenate([rates, -rates], axis=None)

    def _rates(self, speeds: Array, low_order: Array, layers: Array | None, smooth: bool) -> Array:
        """(face, 6): the flux across each of all the faces, per unit of mass in each of its cells."""
        rows, cells, signs, ahead = self._all_faces
        local = speeds[rows[:, None], cells] * signs
        behind, before = local[:, 2], local[:, 3]
        weights = np.select(
            [(np.sign(behind) * before < 0)[:, None], (behind + before >= 0)[:, None]],
            [np.array([0, *_CENTRAL, 0]), np.array([*_UPWIND, 0])],
            np.array([0, *_UPWIND[::-1]]),
        )
        if smooth:
            bias = ((behind + before) / (2**0.5 * np.hypot(behind, before) + 1e-300))[:, None]
            weights = ((1 + bias) * [*_UPWIND, 0] + (1 - bias) * [0, *_UPWIND[::-1]]) / 2
        rates = weights * local
        rates[low_order] = 0
        rates[low_order, 2] = np.maximum(behind[low_order], 0)
        rates[low_order, 3] = np.minimum(before[low_order], 0) * (ahead[low_order] < speeds.shape[1])
        return rates

    @cached_property
    def _all_faces(self) -> Faces:
        return self._faces(np.ones_like(self._is_regular))

    def _faces(self, wanted: Array) -> Faces:
        """The open upper faces of the `wanted` cells, and every face of an outlet or by which mass hits a mirror."""
        domain, lattice, parts = self._domain, self._domain.lattice, []

        def add(row: int, cells: Array, side: int, sink: int | None = None) -> None:
            near, signs = self._stencil_cells(cells, self._axes[row], side)
            ahead = near[:, 3] if sink is None else np.full(len(cells), lattice.size + sink)
            parts.append((np.full(len(cells), row), near, signs, ahead))

        for row, axis in enumerate(self._axes):
            add(row, np.flatnonzero(wanted[row] & (domain.transmissibility[axis].ravel() > 0)), 1)
            for sink, outlet in enumerate(self._outlets):
                if outlet.axis == axis:
                    add(row, lattice.cells_at(outlet)[domain.inside[lattice.cells_at(outlet)]], outlet.side, sink)
            for side in (-1, 1) if axis in self._specular else ():
                velocity = np.broadcast_to(lattice.centres[self._specular[axis].velocity], lattice.shape).ravel()
                cells = np.flatnonzero((side * velocity > 0) & domain.inside)
                after, sense = self._neighbours(cells, axis, np.full(len(cells), side))
                add(row, cells[(sense != side) & (after != cells)], side)
        return Faces(*map(np.concatenate, zip(*parts, strict=True)))

    def _stencil_cells(self, cells: Array, axis: int, side: int) -> tuple[Array, Array]:
        """Walk two cells back and three on."""
        near, signs = np.tile(cells[:, None], 6), np.full((len(cells), 6), float(side))
        for columns, first in (((1, 0), -side), ((3, 4, 5), side)):
            here, sense = cells, np.full(len(cells), first)
            for column in columns:
                here, sense = self._neighbours(here, axis, sense)
                near[:, column], signs[:, column] = here, side * sense * first
        return near, signs

    def _neighbours(self, cells: Array, axis: int, sense: Array) -> tuple[Array, Array]:
        """The next cell or ghost cell along an axis, and the sense in which to go on from it."""
        lattice, is_open = self._domain.lattice, self._domain.transmissibility[axis].ravel() > 0
        stride, count = lattice.strides[axis], lattice.shape[axis]
        layer = cells // stride % count
        there = cells + ((layer + sense) % count - layer) * stride

        def at_side(side: int) -> Array:
            return (sense == side) & (layer == (count - 1 if side > 0 else 0))

        passes, leaves, ghosts = is_open[np.where(sense > 0, cells, there)], np.zeros(len(cells), bool), cells
        for outlet in self._open_sides:
            if outlet.axis == axis:
                leaves |= at_side(outlet.side)
        if walls := self._specular.get(axis):
            step, speeds = lattice.strides[walls.velocity], lattice.shape[walls.velocity]
            mirrored = cells + (speeds - 1 - 2 * (cells // step % speeds)) * step
            stays = np.logical_or.reduce([leaves, ~self._domain.inside[mirrored], *map(at_side, walls.sticky)])
            ghosts = np.where(stays, cells, mirrored)
        return np.where(passes, there, ghosts), np.where(passes | leaves, sense, -sense)


def _sorted_ends(faces: Faces) -> Array:
    """Both ends of each face, sorted by cell so that a range of cells can gather its own.

    The rows are the cell, the face, the sign of what its flux brings to the cell, and the cell at its other end.
    """
    behind, numbers = faces.cells[:, 2], np.arange(len(faces.ahead))
    sides = [behind, numbers, 0 * numbers - 1, faces.ahead], [faces.ahead, numbers, 0 * numbers + 1, behind]
    ends = np.stack(sides, axis=-1).reshape(4, -1).astype(np.int64)
    return ends.take(np.argsort(ends[0], kind="stable"), axis=1)


@inlined
def _minmod(a: float, b: float) -> float:
    """The one nearer to 0, or 0 if their signs differ."""
    return max(min(a, b), min(max(a, b), 0.0))


@inlined
def face_flux(behind: float, before: float, f0: float, f1: float, f2: float, f3: float, f4: float, f5: float) -> float:
    """Between the cells 2 and 3, whose speeds are `behind` and `before`."""
    onward = behind + before >= 0
    a, b, c = where(onward, f0, f5), where(onward, f1, f4), where(onward, f2, f3)
    d, e = where(onward, f3, f2), where(onward, f4, f1)
    smooth = _UPWIND[0] * a + _UPWIND[1] * b + _UPWIND[2] * c + _UPWIND[3] * d + _UPWIND[4] * e
    back, here, on = a - 2 * b + c, b - 2 * c + d, c - 2 * d + e
    curvature_ahead = _minmod(_minmod(4 * here - on, 4 * on - here), _minmod(here, on))
    curvature_behind = _minmod(_minmod(4 * here - back, 4 * back - here), _minmod(here, back))
    upper_limit, median = c + 4 * (c - b), (c + d - curvature_ahead) / 2
    large_curvature = c + (c - b) / 2 + 4 / 3 * curvature_behind
    low = max(min(c, min(d, median)), min(c, min(upper_limit, large_curvature)))
    high = min(max(c, max(d, median)), max(c, max(upper_limit, large_curvature)))
    central = _CENTRAL[0] * (f1 + f4) + _CENTRAL[1] * (f2 + f3)
    central = min(max(central, min(f2, f3)), max(f2, f3))
    return where(behind * before < 0, central, min(max(smooth, low), high))


@inlined
def share_of(count: int, size: int, begin: int, end: int) -> tuple[int, int]:
    """The range of so many faces that goes with the cells [begin, end) of `size`."""
    return count * begin // size, count * end // size


@inlined
def regular_range(stride: int, size: int, begin: int, end: int) -> tuple[int, int]:
    """Those of the cells [begin, end) that have two cells behind them and three ahead."""
    return unsigned(max(begin, 2 * stride)), unsigned(max(min(end, size - 3 * stride), 0))


@kernel
def _reconstruct(
    strides: tuple[int, ...],
    is_regular: Array,
    rows: Array,
    cells: Array,
    signs: Array,
    speeds: Array,
    m: Array,
    step: float,
    fluxes: Array,
    others: Array,
    begin: int,
    end: int,
) -> None:
    size = is_regular.shape[1]
    pad = unsigned(fluxes.shape[1] - size)
    for row in range(len(strides)):
        s, v = unsigned(strides[row]), speeds[row]
        for i in range(*regular_range(strides[row], size, begin, end)):
            h, g, j = i - s - s, i - s, i + s
            k, n = j + s, j + s + s
            flux = face_flux(v[i], v[j], v[h] * m[h], v[g] * m[g], v[i] * m[i], v[j] * m[j], v[k] * m[k], v[n] * m[n])
            fluxes[row, pad + i] = step * flux if is_regular[row, i] else 0.0
    f = np.empty(6)
    for face in range(*share_of(len(rows), size, begin, end)):
        v = speeds[rows[face]]
        for k in range(6):
            f[k] = signs[face, k] * v[cells[face, k]] * m[cells[face, k]]
        behind, before = signs[face, 2] * v[cells[face, 2]], signs[face, 3] * v[cells[face, 3]]
        others[face] = step * face_flux(behind, before, f[0], f[1], f[2], f[3], f[4], f[5])


@inlined
def _inflow(ends: Array, others: Array, entry: int, size: int) -> float:
    """Into the cell at one end of a listed face. Nothing comes back from a sink."""
    flux = others[ends[1, entry]]
    return ends[2, entry] * (max(flux, 0.0) if max(ends[0, entry], ends[3, entry]) >= size else flux)


@kernel
def _limit(
    strides: tuple[int, ...],
    ends: Array,
    fluxes: Array,
    others: Array,
    limiters: Array,
    out: Array,
    begin: int,
    end: int,
) -> None:
    """`fluxes` and `limiters` are padded in front, so that the loops over regular faces need no branches."""
    size, pad = fluxes.shape[1] - max(strides), unsigned(max(strides))
    for i in range(pad + unsigned(begin), pad + unsigned(end)):
        outgoing = 0.0
        for row in range(len(strides)):
            outgoing += max(fluxes[row, i], 0.0) - min(fluxes[row, i - unsigned(strides[row])], 0.0)
        limiters[i] = outgoing
    for entry in range(np.searchsorted(ends[0], begin), np.searchsorted(ends[0], end)):
        limiters[pad + unsigned(ends[0, entry])] -= min(_inflow(ends, others, entry, size), 0.0)
    for i in range(unsigned(begin), unsigned(end)):
        held, outgoing = max(out[i], 0.0), limiters[pad + i]
        limiters[pad + i] = KEPT_SHARE * held / outgoing if outgoing > KEPT_SHARE * held else 1.0


@kernel
def _move(
    strides: tuple[int, ...],
    ends: Array,
    fluxes: Array,
    others: Array,
    limiters: Array,
    out: Array,
    begin: int,
    end: int,
) -> None:
    """The last range of cells takes the sinks too."""
    size, pad = fluxes.shape[1] - max(strides), unsigned(max(strides))
    for i in range(unsigned(begin), unsigned(end)):
        gain, here = 0.0, pad + i
        for row in range(len(strides)):
            s = unsigned(strides[row])
            below, above = fluxes[row, here - s], fluxes[row, here]
            gain += max(below, 0.0) * limiters[here - s] + min(below, 0.0) * limiters[here]
            gain -= max(above, 0.0) * limiters[here] + min(above, 0.0) * limiters[here + s]
        out[i] = out[i] + gain if out[i] + gain > 1e-290 else 0.0  # since denormal numbers are slow
    for entry in range(np.searchsorted(ends[0], begin), np.searchsorted(ends[0], end) if end < size else ends.shape[1]):
        cell, inflow = ends[0, entry], _inflow(ends, others, entry, size)
        after = out[cell] + inflow * limiters[pad + unsigned(ends[3, entry] if inflow > 0 else cell)]
        out[cell] = max(after, 0.0) if cell < size else after  # which only undoes that rounding to 0


@kernel
def _limit_and_move(moving: tuple[Any, ...], begin: int, end: int) -> None:
    """In one call, since on a small grid taking back the GIL costs as much as either."""
    strides, ends, fluxes, others, limiters, out = moving
    _limit(strides, ends, fluxes, others, limiters, out, begin, end)
    _move(strides, ends, fluxes, others, limiters, out, begin, end)
