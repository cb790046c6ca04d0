"""How long a step may be in each cell, so that it leaps over nothing."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.ito_process import ItoProcess
from fpsolve.stochastic.walls import GridWalls
from fpsolve.subgrid import CellMeans

_REACH = 2.5  # standard deviations of a step
_ACROSS = 4.0  # of them between two walls
_TURNS = 1e8  # round a ring in one step; more would leave a place too few digits


def longest_steps(
    process: ItoProcess, moments: Sequence[tuple[float, GridWalls]], end: float, tolerance: float
) -> Array:
    """`tolerance` is the step that is wanted, times the rate at which the drift changes."""
    domain, lattice, inside = process.domain, process.lattice, process.domain.inside.reshape(process.lattice.shape)
    evaluate = process.evaluator([*process.drift, *(process.diffusion[axis, axis] for axis in range(lattice.ndim))])
    own, by_killing, strongest = np.full(lattice.shape, np.inf), np.full(lattice.shape, np.inf), np.zeros(lattice.ndim)
    means = CellMeans(domain, [time for time, _ in moments])
    for time, walls in moments:
        drift, diffusion = evaluate(lattice.flat_points.T, time).reshape(2, -1, *lattice.shape)
        if not process.killing.is_uniform:
            rate = sum(means.on_cells(field, time) for field in process.sde.killing)
            rate = np.where(inside, np.reshape(rate, lattice.shape), 0)
            by_killing = np.fmin(by_killing, _by_hazard(rate, 1, drift, diffusion, lattice, tolerance))
        for wall, reaction in zip(process.sde.reactivities, process.reactions, strict=True):
            if not reaction.is_uniform:  # a step's local time is about √(2Dh)
                rate = np.nan_to_num(reaction.on_cells(lattice, time) * np.sqrt(2 * diffusion[wall.axis]))
                by_reaction = _by_hazard(rate, 0.5, drift, diffusion, lattice, tolerance).swapaxes(0, wall.axis)
                beside = own.swapaxes(0, wall.axis)
                beside[wall.layer] = np.fmin(beside[wall.layer], by_reaction[wall.layer])
        for axis, line in enumerate(lattice.lines):
            noise = np.maximum(diffusion[axis], 0) * inside
            strongest[axis] = max(strongest[axis], noise.max())
            plain = (domain.transmissibility[axis] > 0) & ~walls.obstacles[axis]
            by_drift = _by_drift(drift[axis], noise, plain, lattice.along(axis, line.gaps), axis, tolerance)
            lengths = _lengths(walls, axis, line, lattice.along(axis, line.widths), tolerance)
            if process.terms.flux.is_coupled and not line.periodic:  # slanted reflections meet where two ends do
                lengths = np.where(_box_corners(lattice), np.minimum(lengths, tolerance * line.length / 3), lengths)
            own = np.fmin(own, np.fmin(by_drift, lengths**2 / (2 * noise)))
            if line.periodic:
                own = np.fmin(own, _TURNS * line.length / np.abs(drift[axis]))
            for root in () if process.is_additive else np.sqrt(2 * np.maximum(diffusion, 0)):
                # The noise along any axis must change little over the way that a step goes along this one.
                ahead = np.roll(root, -1, axis)
                way = lattice.along(axis, line.gaps) * (ahead + root) / 2 / (np.abs(ahead - root) * plain)
                by_noise = 4 * tolerance * way**2 / (noise + np.roll(noise, -1, axis))
                if not line.periodic and line.cells > 1:  # a bridge takes the noise as constant
                    reacts = any(wall.axis == axis for wall in process.sde.reactivities)
                    by_noise.swapaxes(0, axis)[[0, -2]] *= tolerance / 2 if reacts else 1 / 8
                own = np.fmin(own, by_noise)
    own[~inside] = np.inf
    longest, step = own.copy(), 2.0 ** math.ceil(math.log2(end))
    while (near := own < step).any() and step > 1e-15 * end:
        for axis, line in enumerate(lattice.lines):
            near = _widened(near, line, axis, _REACH * math.sqrt(2 * strongest[axis] * step))
        step /= 2**0.5
        longest[near] = np.minimum(longest[near], np.maximum(step, own.min()))
    return np.minimum(longest, by_killing).ravel()


def _by_hazard(rate: Array, power: float, drift: Array, diffusion: Array, lattice: Lattice, tolerance: float) -> Array:
    """Where a step h has the hazard `rate` · h^`power`, that must vary little over the cells within its reach."""
    from scipy.ndimage import maximum_filter, minimum_filter

    widths = np.array(np.broadcast_arrays(*(lattice.along(a, line.widths) for a, line in enumerate(lattice.lines))))
    diffusive, advective = (widths**2 / (2 * np.abs(diffusion))).min(axis=0), (widths / np.abs(drift)).min(axis=0)
    modes = ["wrap" if joined else "nearest" for joined in lattice.periodic]
    longest, cells = np.full(lattice.shape, np.inf), tolerance  # a step that crosses so few cells is short enough
    for radius in 2 ** np.arange(math.ceil(math.log2(max(lattice.shape))) + 1):
        change = maximum_filter(rate, 2 * radius + 1, mode=modes) - minimum_filter(rate, 2 * radius + 1, mode=modes)
        out_of_reach = np.minimum(cells**2 * diffusive, cells * advective)
        longest = np.fmin(longest, np.maximum((tolerance / change) ** (1 / power), out_of_reach))
        cells = radius / _REACH
    return longest


def _by_drift(drift: Array, noise: Array, plain: Array, gaps: Array, axis: int, tolerance: float) -> Array:
    """From the drift's change over 1, 2, 4… cells, where no obstacle is between."""
    change = np.abs(np.roll(drift, -1, axis) - drift) * plain
    # A bridge takes the drift as constant, which leaves an error of first order beside an obstacle.
    beside = (np.roll(~plain, 1, axis) | np.roll(~plain, -1, axis)) & (noise > 0)
    negligible = (tolerance**2 * gaps.sum() / 2) ** 2 / noise  # a layer so thin holds too few particles to matter
    longest = np.where(beside, np.maximum(4 * tolerance**2 * gaps / change, negligible), np.inf)
    for lag in 2 ** np.arange(int(math.log2(drift.shape[axis]))):
        change = np.abs(np.roll(drift, -lag, axis) - drift) * plain
        # Where the drift jumps, it is enough that the noise outruns the jump.
        limit = np.maximum(2 * tolerance * gaps / change, 8 * tolerance**2 * noise / change**2)
        is_stronger = np.abs(drift) >= np.abs(np.roll(drift, -lag, axis))  # the limit goes to that end
        longest = np.fmin(longest, np.where(is_stronger, limit, np.inf))
        longest = np.fmin(longest, np.roll(np.where(is_stronger, np.inf, limit), lag, axis))
        plain, gaps = plain & np.roll(plain, -lag, axis), gaps + np.roll(gaps, -lag, axis)
    return longest


def _lengths(walls: GridWalls, axis: int, line: Line, widths: Array, tolerance: float) -> Array:
    """How far the noise may carry a path along an axis."""
    lengths = walls.rooms[axis] / _ACROSS
    rough = walls.interfaces[axis] | np.roll(walls.interfaces[axis], 1, axis)
    lengths = np.where(rough, np.minimum(lengths, np.maximum(widths, tolerance * line.length / 2)), lengths)
    corners = np.zeros(lengths.shape, bool)
    for across, along in permutations(range(lengths.ndim), 2):
        if axis in (across, along):
            ending = walls.obstacles[across] != np.roll(walls.obstacles[across], -1, along)
            ending.swapaxes(0, along)[-1] = False
            ending |= np.roll(ending, 1, along)
            corners |= ending | np.roll(ending, 1, across)
    at_corners = line.length * np.clip(widths / line.length, tolerance**2, tolerance / 3)
    return np.where(corners, np.minimum(lengths, at_corners), lengths)


def _box_corners(lattice: Lattice) -> Array:
    """Which cells are at an end of the box along more than one axis."""
    count = np.zeros(lattice.shape, int)
    for axis, line in enumerate(lattice.lines):
        count.swapaxes(0, axis)[[0, -1]] += not line.periodic
    return count > 1


def _widened(marked: Array, line: Line, axis: int, reach: float) -> Array:
    turns = (-1, 0, 1) if line.periodic else (0,)
    places = np.concatenate([line.centres + turn * line.length for turn in turns])
    totals = np.insert(np.cumsum(np.concatenate([marked] * len(turns), axis), axis, np.int32), 0, 0, axis)
    first, last = np.searchsorted(places, line.edges[:-1] - reach), np.searchsorted(places, line.edges[1:] + reach)
    return totals.take(last, axis) > totals.take(first, axis)
