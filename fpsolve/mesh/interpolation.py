"""From the centres of one grid to those of another: limited Lagrange interpolation of order 6, or the nearest value."""

import math
from typing import Any

import numpy as np

from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array, inlined, kernel
from fpsolve.runtime.namespaces import where

_POINTS = 6


class Interpolator:
    """Sixth-order interpolation, one axis at a time, that does not ring at jumps or reach across walls.

    The result strays from the linear interpolant by at most `allowance` plus half the smaller second difference
    nearby. Smooth values are untouched by that limit. NaN marks a wall, beside which the order drops.
    """

    def __init__(self, source: Lattice, target: Lattice, allowance: float = 0.0) -> None:
        self._source, self._allowance = source, allowance
        self._stencils = [interpolation_stencils(a, b) for a, b in zip(source.lines, target.lines, strict=True)]

    def __call__(self, values: Array) -> Array:
        """From (frame, source cell) to (frame, target cell). A frame may hold several states, end to end."""
        frames, count = len(values), values.size // self._source.size
        for (cells, weights), length in zip(self._stencils, self._source.shape, strict=True):
            # Each axis is in front for its turn, which keeps the inner loop long, and then goes to the back.
            values = np.ascontiguousarray(values).reshape(count, length, -1)
            result = np.empty((count, len(cells), values.shape[2]))
            _interpolate(values, cells, weights, self._allowance, result)
            values = result.swapaxes(1, 2)
        return values.reshape(frames, -1)


def nearest(values: Array, source: Lattice, target: Space) -> Array:
    """The value of the source cell that holds each target centre."""
    cells = (line.cell_of(x) for line, x in zip(source.lines, target.centres, strict=True))
    return values.reshape(source.shape)[*cells].ravel()


def fill_walls(values: Array, walls: Array) -> Array:
    """Each wall cell takes the value of the nearest open one."""
    if not walls.any():
        return values
    from scipy.ndimage import distance_transform_edt

    return values[*distance_transform_edt(walls, return_distances=False, return_indices=True)]


def interpolation_stencils(source: Line, target: Line) -> tuple[Array, Array]:
    """Per target centre: six cells to interpolate, four for curvature and two that bracket it; and their weights."""
    index = np.arange(-_POINTS, source.cells + _POINTS) if source.periodic else np.arange(source.cells)
    turns, cells = np.divmod(index, source.cells)
    nodes, x = source.centres[cells] + turns * source.length, source.wrap(target.centres)
    stencil, weights = np.empty((len(x), _POINTS + 6), np.int64), np.zeros((len(x), _POINTS + 1))
    _lagrange(nodes, x, np.searchsorted(nodes, x) - 1, stencil, weights)
    return cells[stencil].astype(np.uintp), weights


@kernel
def _lagrange(nodes: Array, x: Array, below: Array, stencil: Array, weights: Array) -> None:
    for i in range(len(x)):
        column = 0
        for width in (_POINTS, 4, 2):
            first = max(0, min(below[i] + 1 - width // 2, len(nodes) - width))
            for k in range(width):
                stencil[i, column + k] = min(first + k, len(nodes) - 1)
            column += width
        count = min(_POINTS, len(nodes))
        for k in range(count):
            weights[i, k] = 1.0
            for other in range(count):
                if other != k:
                    node = nodes[stencil[i, other]]
                    weights[i, k] *= (x[i] - node) / (nodes[stencil[i, k]] - node)
        low, high = nodes[stencil[i, -2]], nodes[stencil[i, -1]]
        weights[i, _POINTS] = (x[i] - low) / (high - low) if high > low else 0.0


@kernel
def _interpolate(values: Array, cells: Array, weights: Array, allowance: float, result: Array) -> None:
    """From (frame, source cell along the axis, rest) to (frame, target cell, rest)."""
    for i in range(len(cells)):
        c0, c1, c2, c3, c4, c5, n0, n1, n2, n3, below, above = cells[i]
        w0, w1, w2, w3, w4, w5, share = weights[i]
        for o in range(len(values)):
            for j in range(values.shape[2]):
                smooth = w0 * values[o, c0, j] + w1 * values[o, c1, j] + w2 * values[o, c2, j]
                smooth += w3 * values[o, c3, j] + w4 * values[o, c4, j] + w5 * values[o, c5, j]
                nearby = values[o, n0, j], values[o, n1, j], values[o, n2, j], values[o, n3, j]
                result[o, i, j] = limited(smooth, nearby, values[o, below, j], values[o, above, j], share, allowance)


@inlined
def limited(smooth: Any, nearby: Any, low: Any, high: Any, share: Any, allowance: float) -> Any:
    """The `smooth` interpolant, held near the linear one from `low` to `high`. Four values `nearby` say how near."""
    linear = low + share * (high - low)
    left, right = abs(nearby[0] - 2 * nearby[1] + nearby[2]), abs(nearby[1] - 2 * nearby[2] + nearby[3])
    limit = allowance + 0.5 * where(left < right, left, right)
    smooth = where(smooth < linear - limit, linear - limit, smooth)
    smooth = where(smooth > linear + limit, linear + limit, smooth)
    fallback = where(math.isnan(linear), where(math.isnan(low), high, low), linear)
    return where(math.isnan(smooth), fallback, smooth)
