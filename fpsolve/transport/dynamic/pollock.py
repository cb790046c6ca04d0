"""The transport map from the Benamou–Brenier fluxes, by Pollock's semi-analytical particle tracking.

Around each vertex the velocity along an axis is linear between the two fluxes, over the mass there at that moment. That
flow carries the masses exactly, so no point strays from them, even round a corner.
"""

import math

import numpy as np

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.passes import over_cells
from fpsolve.transport.dynamic.elements import Elements
from fpsolve.transport.dynamic.paths import FeasiblePath

_POINT_COST = 30  # numbers of a plain pass that take as long as one point's step


def track_particles(elements: Elements, path: FeasiblePath) -> Array:
    """The displacement (element, axis)."""
    edges, ndim, count = elements.edges, elements.lattice.ndim, len(path.masses)
    beside = np.full((count, ndim, 2), -1)  # the edge on each side; at the tip of a thin wall, the busier of two
    order = np.argsort(np.bincount(path.edges, np.abs(path.fluxes).sum(axis=0), len(edges.below)))
    beside[edges.above[order], edges.axes[order], 0], beside[edges.below[order], edges.axes[order], 1] = order, order
    reach = np.append(edges.lengths / 2, 0)[beside]
    # One point in each corner of a cell. `places` count from 0 to 1 across the vertex's own box.
    vertices = elements.corners.flatten()
    offsets = ((0.25 - elements.sides / 2) * elements.widths.T[:, None]).reshape(-1, ndim)
    places, moves = (reach[vertices, :, 0] + offsets) / reach[vertices].sum(axis=2), -offsets
    ends = np.column_stack([edges.below, edges.above])
    for step, flux in enumerate(path.fluxes):
        sides = np.zeros((count, ndim, 2))
        np.add.at(sides[..., 0], (edges.above[path.edges], edges.axes[path.edges]), flux)
        np.add.at(sides[..., 1], (edges.below[path.edges], edges.axes[path.edges]), flux)
        before, after = path.masses.T[step : step + 2].copy()
        is_moving = sides.reshape(count, -1).any(axis=1)
        flow = before, after, sides, is_moving, beside, ends, edges.lengths
        over_cells(_track, len(vertices), *flow, vertices, places, moves, width=_POINT_COST)
    moves = (moves + places * reach[vertices].sum(axis=2) - reach[vertices, :, 0]).reshape(elements.count, -1, ndim)
    # Where the points stay together, their mean; where they part, the one nearest to it, which is not in a wall.
    mean = moves.mean(axis=1)
    distances = np.linalg.norm((moves - mean[:, None]) / elements.widths.T[:, None], axis=2)
    return np.where(distances.min(axis=1)[:, None] < 1, mean, moves[np.arange(len(moves)), distances.argmin(axis=1)])


@kernel
def _track(
    before: Array,
    after: Array,
    fluxes: Array,
    is_moving: Array,
    beside: Array,
    ends: Array,
    lengths: Array,
    vertices: Array,
    places: Array,
    moves: Array,
    begin: int,
    end: int,
) -> None:
    """One time step, from one box's face to the next. In s = ∫dt/mass, each coordinate moves exponentially."""
    for point in range(begin, end):
        if not is_moving[vertices[point]]:
            continue
        time, place = 0.0, places[point]
        for _ in range(len(before)):  # a potential flow has no loops
            v = vertices[point]
            growth = after[v] - before[v]
            mass = max(before[v] + time * growth, 1e-9 * abs(growth), 1e-250)
            span = (1 - time) / mass * _log_ratio(max((1 - time) * growth / mass, 1e-9 - 1))
            exit_axis, exit_side = -1, 0
            for axis in range(len(place)):
                low, high = fluxes[v, axis, 0], fluxes[v, axis, 1]
                speed = low + place[axis] * (high - low)
                side = int(speed > 0)
                if speed * fluxes[v, axis, side] > 0:
                    until = (side - place[axis]) / speed * _log_ratio(fluxes[v, axis, side] / speed - 1)
                    if until < span:
                        span, exit_axis, exit_side = until, axis, side
            for axis in range(len(place)):
                low, high = fluxes[v, axis, 0], fluxes[v, axis, 1]
                moved = (low + place[axis] * (high - low)) * span * _exp_ratio((high - low) * span)
                place[axis] = min(max(place[axis] + moved, 0.0), 1.0)
            if exit_axis < 0:
                break
            time = min(time + mass * span * _exp_ratio(growth * span), 1.0)
            edge = beside[v, exit_axis, exit_side]
            vertices[point], place[exit_axis] = ends[edge, exit_side], 1 - exit_side
            moves[point, exit_axis] += (2 * exit_side - 1) * lengths[edge]


@kernel
def _log_ratio(x: float) -> float:
    return math.log1p(x) / x if x else 1.0


@kernel
def _exp_ratio(x: float) -> float:
    return math.expm1(min(x, 600)) / x if x else 1.0
