"""Whether the particles are a sample of the density."""

import math
from itertools import combinations

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

FALSE_ALARMS = 1e-4  # at most, per result
_CUTS = 16  # of each axis, at its quantiles


def check_cloud(result: Result) -> Verdict:
    """The share of the particles in each of many boxes against the share of the mass, frame by frame.

    Both are shares of the start, so paths must also be absorbed and killed as the mass is.
    A limit is Bernstein's bound on the sampling error over all boxes and frames, and the grid's own error.
    """
    if not result.frames_done:
        return Verdict.skipped("no frames")
    if not result.stored_frames:
        return Verdict.untested("the density", result.why_not_stored)
    space, mass, count = result.sampled_domain.space, result.attrs["initial_mass"], len(result.particle)
    boxes = (space.ndim + math.comb(space.ndim, 2) * _CUTS) * (_CUTS + 1) ** 2 + space.ndim
    log_confidence = math.log(2 * boxes * result.frames_done / FALSE_ALARMS)  # log(2/δ), by the union bound
    is_flow = "particle_log_density" in result and result.attrs["noise"] != "none"  # a score is blind within a cell
    worst, gone = [], np.zeros(count, bool)
    for frame in result.stored_frames:
        masses = np.nan_to_num(result.read_frame(frame) * result.volume).reshape(space.shape) / mass
        x = result.sliceable("particles")[frame]
        was_gone, gone = gone, np.isnan(x).all(axis=1)
        x = x[~gone]
        counts, is_stray = _histogram(space, x, result.volume)
        if strays := is_stray.sum() + (was_gone & ~gone if result.absorbing else gone).sum():
            worst.append((strays / count, 0.0))
            continue
        if result.time[frame] == 0 and result.stated("initial", "point"):  # the cells round it share the point
            worst.append((counts[masses == 0].sum() / count * (np.ptp(x, axis=0).max() > 0), 1e-12))
            continue
        expected, found = _shares(_between_cuts(np.stack([masses, counts / count]), space))
        slack = result.error[frame] / mass + _within_cells(masses, space, is_flow=is_flow)
        if result.time[frame] == 0:  # the vertices of an absorbing wall lose their part of the start at once
            slack += abs(1 - masses.sum())
        variance = np.minimum(np.abs(expected * (1 - expected)) + slack, 0.25) / count
        limits = slack + np.sqrt(2 * log_confidence * variance) + 2 * log_confidence / (3 * count)
        box = (np.abs(found - expected) / limits).argmax()
        worst.append((abs(found[box] - expected[box]), limits[box]))
    values, limits = np.array(worst).T
    return Verdict.at_most(values, limits, result.time[result.stored_frames])


def _histogram(space: Space, x: Array, volumes: Array) -> tuple[Array, Array]:
    """The particles in each cell, and whether each lies outside the domain."""
    if isinstance(space, Lattice):
        within = ((x >= space.bounds[:, 0]) & (x <= space.bounds[:, 1])).all(axis=1) & (volumes[space.index_of(x)] > 0)
        return space.histogram(x)[0].reshape(space.shape), ~within
    is_finite = np.isfinite(x.sum(axis=1))
    return space.histogram(x[is_finite]) if is_finite.all() and len(x) else (np.zeros(space.size), ~is_finite)


def _within_cells(masses: Array, space: Space, *, is_flow: bool) -> float:
    """A cell's mass is taken from its centre, while its particles fill it. Those of a flow may be a cell off."""
    if isinstance(space, Mesh):  # particles are shared among the corners, as by the consistent mass matrix
        corners, shares = (masses / space.volumes)[space.simplices], space.measures[:, None] / (space.dimension + 1)
        offsets = (corners.mean(axis=1, keepdims=True) - corners) * shares
        lumping = np.bincount(space.simplices.ravel(), offsets.ravel()) * (1 - 1 / (space.dimension + 2))
        return float(np.abs(lumping).sum() / 2 + is_flow * np.abs(offsets).sum() / 2)
    slack = sum(np.abs(np.diff(masses, 2, axis)).sum() for axis in range(space.ndim)) / 24
    if is_flow:
        slack += max(np.abs(np.diff(masses, axis=axis)).max(axis, initial=0).sum() for axis in range(space.ndim))
    return float(slack)


def _between_cuts(both: Array, space: Space) -> Array:
    """The masses and the counts, summed over the boxes between the masses' quantiles along each axis."""
    masses, boxes = both[0], np.zeros(space.shape, int)
    levels = np.append([1e-3, 1 - 1e-3], np.arange(1, _CUTS - 2) / (_CUTS - 2)) * masses.sum()
    shape = []
    for x in space.centres:
        places, rows = np.unique(x, return_inverse=True)
        cumulative = np.bincount(np.broadcast_to(rows, space.shape).ravel(), masses.ravel()).cumsum()
        cuts = np.unique(np.searchsorted(cumulative, levels))
        shape.append(1 + len(cuts := cuts[cuts < len(places) - 1]))
        boxes = boxes * shape[-1] + np.searchsorted(cuts, rows)
    return np.reshape([np.bincount(boxes.ravel(), each.ravel(), math.prod(shape)) for each in both], (2, *shape))


def _shares(both: Array) -> Array:
    """For both: what lies between any two cuts of an axis, alone and below each cut of another."""
    shares, ndim = [], both.ndim - 1
    for view in [*combinations(range(ndim), 1), *combinations(range(ndim), 2)]:
        below = np.einsum(both, [ndim, *range(ndim)], [ndim, *view])
        below = np.insert(below.cumsum(axis=1), 0, 0, axis=1)
        below = below.cumsum(axis=2) if len(view) == 2 else below
        shares.append((below[:, :, None] - below[:, None, :]).clip(0).reshape(2, -1))
    return np.hstack(shares)
