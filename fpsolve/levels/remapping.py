"""From cells that are stretched between walls to the stated ones: a conservative remap of second order."""

from collections.abc import Sequence

import numpy as np

from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime.arrays import Array, inlined, kernel
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.terms.moving_wall import MovingWall, bounds_in_time


def remapped(stated: Lattice, walls: Sequence[MovingWall], times: Array, masses: Array) -> Array:
    """Masses (frame, cell) of any states, which lie between the walls as those stand at these times."""
    for axis in {wall.side.axis for wall in walls}:
        edges, bounds = stated.lines[axis].edges, bounds_in_time(stated, walls, axis, times)
        lines = np.ascontiguousarray(masses).reshape(len(times), -1, len(edges) - 1, stated.strides[axis])
        masses = _remap(edges, *slope_weights(edges), bounds, lines).reshape(masses.shape)
    return masses


def remapping_error(lattice: Lattice, walls: Sequence[MovingWall], masses: Array) -> Array:
    """In L1, for each frame of masses (frame, state, space). A cell's mean differs from its centre's by as much."""
    xp, total = namespace_of(masses), np.zeros(len(masses))
    for axis in {wall.side.axis for wall in walls}:
        widths = lattice.lines[axis].widths
        curvatures = abs(xp.diff(masses / lattice.along(axis, widths), 2, 2 + axis)) * lattice.along(axis, widths[1:-1])
        total = total + curvatures.sum(axis=tuple(range(1, masses.ndim))) / 24
    return total


def slope_weights(edges: Array) -> tuple[Array, Array]:
    """The factors on the masses behind and ahead of each cell, for the change of its own across it."""
    line = Line("", edges)
    centres, widths = np.pad(line.centres, 1, "edge"), np.pad(line.widths, 1, "edge")
    scale = line.widths**2 / np.maximum(centres[2:] - centres[:-2], 1e-300)
    return scale / widths[:-2], scale / widths[2:]


@inlined
def limited_slope(behind: float, mass: float, ahead: float, to_behind: float, to_ahead: float) -> float:
    """In each cell the density is linear, with a slope that keeps its sign."""
    return min(max(to_ahead * ahead - to_behind * behind, -2 * abs(mass)), 2 * abs(mass))


@kernel
def overlaps(edges: Array, low: float, high: float) -> tuple[Array, Array, Array, Array]:
    """Each piece that a stretched cell has in a stated one: those two, and its factors on the mass and on the slope.

    There are always twice as many as cells, of which the last are empty.
    """
    count, stretch = len(edges) - 1, (high - low) / (edges[-1] - edges[0])
    cells, goals = np.zeros(2 * count, np.int64), np.zeros(2 * count, np.int64)
    shares, moments, goal, piece = np.zeros(2 * count), np.zeros(2 * count), 0, 0
    for cell in range(count):
        begin, width, done = low + (edges[cell] - edges[0]) * stretch, (edges[cell + 1] - edges[cell]) * stretch, 0.0
        while done < 1:
            share = (edges[goal + 1] - begin) / width if goal < count - 1 else 1.0
            share = 1.0 if share > 1 - 1e-9 else share
            if share > done + 1e-9:
                cells[piece], goals[piece], shares[piece] = cell, goal, share - done
                moments[piece] = (share - done) * ((share + done) / 2 - 0.5)
                piece, done = piece + 1, share
            goal += share < 1
    return cells, goals, shares, moments


@kernel
def _remap(edges: Array, to_behind: Array, to_ahead: Array, bounds: Array, masses: Array) -> Array:
    """Along the third axis."""
    found, last = np.zeros_like(masses), len(edges) - 2
    for frame in range(len(masses)):
        cells, goals, shares, moments = overlaps(edges, bounds[frame, 0], bounds[frame, 1])
        for row in range(masses.shape[1]):
            own = masses[frame, row]
            for piece in range(np.count_nonzero(shares)):
                cell = cells[piece]
                behind, ahead = max(cell - 1, 0), min(cell + 1, last)
                for i in range(masses.shape[3]):
                    slope = limited_slope(own[behind, i], own[cell, i], own[ahead, i], to_behind[cell], to_ahead[cell])
                    found[frame, row, goals[piece], i] += shares[piece] * own[cell, i] + moments[piece] * slope
    return found
