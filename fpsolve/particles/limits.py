"""How long a step may be in each cell, so that it leaps over nothing."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.geometry.lattice import Line
from fpsolve.particles.motion import Motion
from fpsolve.particles.walls import Walls

_REACH = 2.5  # standard deviations of a step
_ACROSS = 4.0  # of them between two walls


def longest_steps(
    motion: Motion, landscape: Landscape, moments: Sequence[tuple[float, Walls]], end: float, fineness: float
) -> Array:
    """`fineness` is the step that is wanted, times the rate at which the drift changes."""
    lattice, inside = landscape.lattice, landscape.inside.reshape(landscape.lattice.shape)
    centres = lattice.points.reshape(-1, lattice.ndim).T
    own, strongest = np.full(lattice.shape, np.inf), np.zeros(lattice.ndim)
    for time, walls in moments:
        drift = motion.drift(centres, time).reshape(-1, *lattice.shape)
        diffusion = np.broadcast_to(motion.diffusion(centres, time).diagonal().T, centres.shape).reshape(drift.shape)
        for axis, line in enumerate(lattice.lines):
            noise = np.maximum(diffusion[axis], 0) * inside
            strongest[axis] = max(strongest[axis], noise.max())
            plain = (landscape.openness[axis] > 0) & ~walls.stops[axis]
            change = np.abs(np.roll(drift[axis], -1, axis) - drift[axis]) * plain
            # Where the drift itself jumps, it is enough that the noise outruns the jump.
            by_drift = np.maximum(
                4 * fineness * lattice.along(axis, line.gaps) / change, fineness**2 * noise / change**2
            )
            lengths = _lengths(walls, axis, line, lattice.along(axis, line.widths), fineness)
            if not (motion.is_additive or line.periodic):  # a bridge takes the noise as constant
                beside_ends = lengths.swapaxes(0, axis)
                beside_ends[[0, -1]] = np.minimum(beside_ends[[0, -1]], fineness * line.length / 4)
            own = np.fmin(own, np.fmin(by_drift, lengths**2 / (2 * noise)))
    own[~inside] = np.inf
    longest, step = own.copy(), 2.0 ** math.ceil(math.log2(end))
    while (near := own < step).any() and step > 1e-15 * end:
        for axis, line in enumerate(lattice.lines):
            near = _widened(near, line, axis, _REACH * math.sqrt(2 * strongest[axis] * step))
        step /= 2**0.5
        longest[near] = np.minimum(longest[near], np.maximum(step, own.min()))
    return longest.ravel()


def _lengths(walls: Walls, axis: int, line: Line, widths: Array, fineness: float) -> Array:
    """How far the noise may carry a path along an axis."""
    stops = walls.stops[axis]
    # The room between the two stops that are next to each cell, with the line laid out three times if it is a ring.
    copies = 3 if line.periodic else 1
    marks = np.tile(np.moveaxis(stops, axis, -1), copies)
    uppers = np.cumsum(np.tile(line.widths, copies))
    above = np.minimum.accumulate(np.where(marks, uppers, uppers[-1])[..., ::-1], axis=-1)[..., ::-1]
    below = np.maximum.accumulate(np.where(marks, uppers, 0), axis=-1)
    room = above - np.concatenate([0 * below[..., :1], below[..., :-1]], axis=-1)
    room = room[..., line.cells : 2 * line.cells] if line.periodic else room
    lengths = np.moveaxis(room, -1, axis) / _ACROSS
    rough = walls.leaks[axis] | np.roll(walls.leaks[axis], 1, axis)
    lengths = np.where(rough, np.minimum(lengths, np.maximum(widths, fineness * line.length / 4)), lengths)
    corners = np.zeros(stops.shape, bool)
    for across, along in permutations(range(stops.ndim), 2):
        if axis in (across, along):
            ending = walls.stops[across] != np.roll(walls.stops[across], -1, along)
            ending.swapaxes(0, along)[-1] = False
            ending |= np.roll(ending, 1, along)
            corners |= ending | np.roll(ending, 1, across)
    return np.where(corners, np.minimum(lengths, np.maximum(widths, fineness**2 * line.length)), lengths)


def _widened(marked: Array, line: Line, axis: int, reach: float) -> Array:
    turns = (-1, 0, 1) if line.periodic else (0,)
    places = np.concatenate([line.centres + turn * line.length for turn in turns])
    totals = np.insert(np.cumsum(np.concatenate([marked] * len(turns), axis), axis, np.int32), 0, 0, axis)
    first, last = np.searchsorted(places, line.edges[:-1] - reach), np.searchsorted(places, line.edges[1:] + reach)
    return totals.take(last, axis) > totals.take(first, axis)
