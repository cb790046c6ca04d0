"""Moves masses along a displacement field, with no aliasing.

Points that are dropped into the nearest cells leave stripes. Here each cell is stretched until it meets its neighbours,
is cut into small boxes where it shears, and is shared out by overlap.
"""

import math

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.geometry.lattice import Lattice

MAX_AXES = 3
_MOST_BOXES = 6  # per axis of one cell
_NEGLIGIBLE = 1e-18  # of the total mass


def carry(lattice: Lattice, masses: Array, displacement: Array, span: float, onto: Lattice) -> tuple[Array, Array]:
    """The masses after `span` times `displacement` (cell, axis), and those masses times their displacement."""
    ndim, missing = lattice.ndim, MAX_AXES - lattice.ndim
    moves = np.pad(displacement, ((0, 0), (missing, 0))).reshape(*[1] * missing, *lattice.shape, MAX_AXES)
    unit = [np.array([-0.5, 0.5])] * missing
    edges, onto_edges = (tuple(unit + [line.edges for line in each.lines]) for each in (lattice, onto))
    periodic, onto_periodic = (
        np.array([False] * missing + [a.periodic for a in each.lines]) for each in (lattice, onto)
    )
    landed = np.zeros((*[1] * missing, *onto.shape, 1 + MAX_AXES))
    present = np.where(masses > _NEGLIGIBLE * masses.sum(), masses, 0).reshape(moves.shape[:-1])
    _carry(present, moves, float(span), edges, periodic, onto_edges, onto_periodic, landed)
    landed = landed.reshape(onto.size, -1)
    return landed[:, 0], landed[:, -ndim:]


@kernel
def _carry(
    masses: Array,
    moves: Array,
    span: float,
    edges: tuple[Array, ...],
    periodic: Array,
    onto: tuple[Array, ...],
    onto_periodic: Array,
    landed: Array,
) -> None:
    steps, centre, widths = np.empty((3, 2, 3)), np.empty(3), np.empty(3)
    counts, hints, found = np.empty(3, np.int64), np.zeros(3, np.int64), np.empty(3, np.int64)
    longest = 3 + max(landed.shape[:3])
    cells, shares = np.empty((3, longest), np.int64), np.empty((3, longest))
    middles, lengths, load = np.empty((3, _MOST_BOXES, 3)), np.empty((3, _MOST_BOXES, 3)), np.empty(4)
    for index in np.ndindex(masses.shape):
        if not masses[index]:
            continue
        for a in range(3):
            widths[a] = edges[a][index[a] + 1] - edges[a][index[a]]
            centre[a] = edges[a][index[a]] + widths[a] / 2
        _steps_to_faces(masses, moves, index, edges, periodic, widths, steps)
        for a in range(3):
            shear = 0.0
            for b in range(3):
                shear += (b != a) * abs(span * (steps[a, 1, b] - steps[a, 0, b])) / widths[b]
            counts[a] = 1 if shear < 0.02 else min(2 + int(3 * shear), _MOST_BOXES)
            for box in range(counts[a]):  # the change in displacement, at each box's middle and across it
                low, high = 2 * box / counts[a] - 1, 2 * (box + 1) / counts[a] - 1
                for b in range(3):
                    first, last = abs(low) * steps[a, int(low > 0), b], abs(high) * steps[a, int(high > 0), b]
                    middles[a, box, b], lengths[a, box, b] = (first + last) / 2, span * (last - first)
                lengths[a, box, a] += widths[a] / counts[a]
        load[0] = masses[index] / (counts[0] * counts[1] * counts[2])
        for boxes in np.ndindex(counts[0], counts[1], counts[2]):
            for b in range(3):
                move, square = moves[index[0], index[1], index[2], b], 0.0
                for a in range(3):
                    move += middles[a, boxes[a], b]
                    square += lengths[a, boxes[a], b] ** 2
                place = centre[b] + widths[b] * ((boxes[b] + 0.5) / counts[b] - 0.5) + span * move
                load[1 + b] = load[0] * move
                found[b] = _overlaps(onto[b], onto_periodic[b], place, math.sqrt(square), b, hints, cells, shares)
            for i in range(found[0]):
                for j in range(found[1]):
                    for k in range(found[2]):
                        share = shares[0, i] * shares[1, j] * shares[2, k]
                        for part in range(4):
                            landed[cells[0, i], cells[1, j], cells[2, k], part] += share * load[part]


@kernel
def _steps_to_faces(
    masses: Array,
    moves: Array,
    index: tuple[int, int, int],
    edges: tuple[Array, ...],
    periodic: Array,
    widths: Array,
    steps: Array,
) -> None:
    """(axis, side, component): the change in displacement from a cell's centre to its faces.

    It is interpolated towards the neighbour, unless that is empty or the map jumps on the way there.
    """
    i, j, k = index
    for a in range(3):
        lower = upper = math.inf
        for side in range(2):
            count, other = masses.shape[a], index[a] + 2 * side - 1
            near = other % count
            p, q, r = near if a == 0 else i, near if a == 1 else j, near if a == 2 else k
            steps[a, side] = 0
            if (periodic[a] or near == other) and near != index[a] and masses[p, q, r]:
                share, size = widths[a] / (widths[a] + edges[a][near + 1] - edges[a][near]), 0.0
                for b in range(3):
                    steps[a, side, b] = share * (moves[p, q, r, b] - moves[i, j, k, b])
                    size += abs(steps[a, side, b]) / widths[b]
                lower, upper = (lower, size) if side else (size, upper)
        if lower > 3 * upper + 1 or upper > 3 * lower + 1:
            side = int(upper > lower)
            for b in range(3):
                steps[a, side, b] = -steps[a, 1 - side, b]


@kernel
def _overlaps(
    edges: Array, periodic: bool, place: float, width: float, axis: int, hints: Array, cells: Array, shares: Array
) -> int:
    """Lists the cells that an interval covers, and its share in each. One that sticks out of a wall is pushed back."""
    count, length = len(edges) - 1, edges[-1] - edges[0]
    width = min(max(width, 1e-9 * length / count), length)
    low = place - width / 2
    low = edges[0] + (low - edges[0]) % length if periodic else min(max(low, edges[0]), edges[count] - width)
    cell = hints[axis]
    while cell > 0 and low < edges[cell]:
        cell -= 1
    while cell < count - 1 and low >= edges[cell + 1]:
        cell += 1
    hints[axis], found, left = cell, 0, 1.0
    while left > 0:
        share = (edges[cell + 1] - low) / width
        if share > left - 1e-12 or found == count or (cell == count - 1 and not periodic):
            share = left
        cells[axis, found], shares[axis, found] = cell, max(share, 0.0)
        found, left, cell = found + 1, left - share, (cell + 1) % count
        low = edges[cell]
    return found
