"""From cells that are stretched between walls to the stated ones: a conservative remap of second order."""

from collections.abc import Sequence

import numpy as np

from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.terms.moving_wall import MovingWall, bounds_in_time


def remapped(stated: Lattice, walls: Sequence[MovingWall], times: Array, masses: Array) -> Array:
    """Masses (frame, cell) of any states, which lie between the walls as those stand at these times."""
    for axis in {wall.side.axis for wall in walls}:
        edges, bounds = stated.lines[axis].edges, bounds_in_time(stated, walls, axis, times)
        lines = np.ascontiguousarray(masses).reshape(len(times), -1, len(edges) - 1, stated.strides[axis])
        masses = _remap(edges, bounds, lines).reshape(masses.shape)
    return masses


def remapping_error(lattice: Lattice, walls: Sequence[MovingWall], masses: Array) -> Array:
    """In L1, for each frame. A cell's mean differs from the value at its centre by as much."""
    shaped, total = masses.reshape(len(masses), -1, *lattice.shape), np.zeros(len(masses))
    for axis in {wall.side.axis for wall in walls}:
        widths = lattice.along(axis, lattice.lines[axis].widths)
        curvatures = np.abs(np.diff(shaped / widths, 2, 2 + axis)) * np.take(widths, range(1, widths.size - 1), axis)
        total += curvatures.reshape(len(masses), -1).sum(axis=1) / 24
    return total


@kernel
def _remap(edges: Array, bounds: Array, masses: Array) -> Array:
    """Along the third axis. In each cell the density is linear, with a slope that keeps its sign."""
    found, count = np.zeros_like(masses), len(edges) - 1
    for frame in range(len(masses)):
        low, stretch = bounds[frame, 0], (bounds[frame, 1] - bounds[frame, 0]) / (edges[-1] - edges[0])
        goal = 0
        for cell in range(count):
            begin, width = low + (edges[cell] - edges[0]) * stretch, edges[cell + 1] - edges[cell]
            behind, ahead, done = max(cell - 1, 0), min(cell + 1, count - 1), 0.0
            reach = max(edges[ahead] + edges[ahead + 1] - edges[behind] - edges[behind + 1], 1e-300) / 2
            to_behind = width * width / reach / (edges[behind + 1] - edges[behind])
            to_ahead = width * width / reach / (edges[ahead + 1] - edges[ahead])
            while done < 1:
                share = (edges[goal + 1] - begin) / (width * stretch) if goal < count - 1 else 1.0
                share = 1.0 if share > 1 - 1e-9 else share
                for row in range(masses.shape[1] if share > done + 1e-9 else 0):
                    for i in range(masses.shape[3]):
                        mass = masses[frame, row, cell, i]
                        slope = to_ahead * masses[frame, row, ahead, i] - to_behind * masses[frame, row, behind, i]
                        slope = min(max(slope, -2 * abs(mass)), 2 * abs(mass))
                        found[frame, row, goal, i] += (share - done) * (mass + slope * ((share + done) / 2 - 0.5))
                done = share if share > done + 1e-9 else done
                goal += share < 1
    return found
