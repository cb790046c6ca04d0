"""From the centres of one grid to those of another: limited Lagrange interpolation of order 6, or the nearest value."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array, inlined, kernel
from fpsolve.runtime.namespaces import where
from fpsolve.runtime.passes import in_ranges, is_large

_POINTS = 6
_LONG_LOOP = 32  # numbers in a row, from which a loop over them gains by vector instructions


class Interpolator:
    """Sixth-order interpolation, one axis at a time, that does not ring at jumps or reach across walls.

    The result strays from the linear interpolant by at most `allowance` plus half the smaller second difference
    nearby. Smooth values are untouched by that limit. NaN marks a wall, beside which the order drops.
    """

    def __init__(self, source: Lattice, target: Lattice, allowance: float = 0.0) -> None:
        self._source, self._target, self._allowance = source, target, allowance
        self._stencils = [interpolation_stencils(a, b.centres) for a, b in zip(source.lines, target.lines, strict=True)]

    def __call__(self, values: Array, prepare: Callable[[Array, slice], Array] | None = None) -> Array:
        """From (frame, source cell) to (frame, target cell). A frame may hold several states, end to end.

        Values may be made as they are needed: `prepare` gets some of the given ones as (frame and state, layer, cell of
        the layer), and which cells of each layer those are.
        """
        source, layers = self._source, self._target.shape[0]
        given, width = values.reshape(-1, source.shape[0], source.strides[0]), source.strides[0]

        def across_layers(cells: slice) -> Array:
            return self._along(0, prepare(given[..., cells], cells) if prepare else given[..., cells])

        if not is_large(source.size):
            return self._within_layers(across_layers(slice(None)).reshape(-1, width)).reshape(len(values), -1)
        halfway, result = (
            np.empty((len(given), layers, width)),
            np.empty((len(given) * layers, self._target.strides[0])),
        )
        in_ranges(lambda cells: np.copyto(halfway[..., cells], across_layers(cells)), width, source.shape[0])
        rows = halfway.reshape(-1, width)
        in_ranges(lambda some: np.copyto(result[some], self._within_layers(rows[some])), *rows.shape)
        return result.reshape(len(values), -1)

    def _within_layers(self, rows: Array) -> Array:
        """From (layer, source cell of the layer) to (layer, target cell)."""
        count, shape = len(rows), self._source.shape
        for axis in range(1, len(shape)):
            if (rest := math.prod(shape[axis + 1 :])) >= _LONG_LOOP:
                rows = self._along(axis, rows.reshape(-1, shape[axis], rest))
                continue
            # The last few axes go to the front, which keeps the inner loop long, and come back at the end.
            rows = rows.reshape(-1, math.prod(shape[axis:]))
            turned = rows.T
            for later in range(axis, len(shape)):
                turned = self._along(later, turned.reshape(math.prod(self._target.shape[axis:later]), shape[later], -1))
            return turned.reshape(-1, len(rows)).T.reshape(count, -1)
        return rows

    def _along(self, axis: int, values: Array) -> Array:
        cells, weights = self._stencils[axis]
        result = np.empty((len(values), len(cells), values.shape[2]))
        _interpolate(np.ascontiguousarray(values), cells, weights, self._allowance, result)
        return result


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


def interpolation_stencils(source: Line, places: Array) -> tuple[Array, Array]:
    """Per place: six cells to interpolate, four for curvature and two that bracket it; and their weights."""
    index = np.arange(-_POINTS, source.cells + _POINTS) if source.periodic else np.arange(source.cells)
    turns, cells = np.divmod(index, source.cells)
    nodes, x = source.centres[cells] + turns * source.length, source.wrap(places)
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
