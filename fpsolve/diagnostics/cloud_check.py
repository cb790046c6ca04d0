"""Whether the particles are a sample of the density."""

import math
from itertools import combinations

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.mesh.lattice import Lattice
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
    lattice, mass, count = result.sampled_domain.lattice, result.attrs["initial_mass"], len(result.particle)
    boxes = (lattice.ndim + math.comb(lattice.ndim, 2) * _CUTS) * (_CUTS + 1) ** 2 + lattice.ndim
    log_confidence = math.log(2 * boxes * result.frames_done / FALSE_ALARMS)  # log(2/δ), by the union bound
    worst, gone = [], np.zeros(count, bool)
    for frame in result.stored_frames:
        masses = result.read_frame(frame) * result.volume
        x, masses = result.sliceable("particles")[frame], np.nan_to_num(masses).reshape(lattice.shape) / mass
        was_gone, gone = gone, np.isnan(x).all(axis=1)
        x = x[~gone]
        index = lattice.index_of(x)
        within = ((x >= lattice.bounds[:, 0]) & (x <= lattice.bounds[:, 1])).all(axis=1) & (result.volume[index] > 0)
        if strays := (~within).sum() + (was_gone & ~gone if result.absorbing else gone).sum():
            worst.append((strays / count, 0.0))
            continue
        if result.time[frame] == 0 and result.stated("initial", "point"):  # the cells round it share the point
            worst.append((float(np.mean(masses[index] == 0) * (np.ptp(x, axis=0).max() > 0)), 1e-12))
            continue
        counts = np.bincount(np.ravel_multi_index(index, lattice.shape), minlength=lattice.size)
        expected, found = _shares(masses, counts.reshape(lattice.shape) / count, lattice)
        # A cell's mass is taken from its centre, while its particles fill it.
        of_midpoint_rule = sum(np.abs(np.diff(masses, 2, axis)).sum() for axis in range(lattice.ndim)) / 24
        slack = result.error[frame] / mass + of_midpoint_rule
        if "particle_log_density" in result and result.attrs["noise"] != "none":  # a score is blind within a cell
            slack += max(np.abs(np.diff(masses, axis=axis)).max(axis, initial=0).sum() for axis in range(lattice.ndim))
        variance = np.minimum(np.abs(expected * (1 - expected)) + slack, 0.25) / count
        limits = slack + np.sqrt(2 * log_confidence * variance) + 2 * log_confidence / (3 * count)
        box = (np.abs(found - expected) / limits).argmax()
        worst.append((abs(found[box] - expected[box]), limits[box]))
    values, limits = np.array(worst).T
    return Verdict.at_most(values, limits, result.time[result.stored_frames])


def _shares(masses: Array, counts: Array, lattice: Lattice) -> Array:
    """For both: what lies between any two cuts of an axis, alone and below each cut of another."""
    both = np.stack([masses, counts])
    for axis in range(lattice.ndim):
        cumulative = np.cumsum(lattice.marginal(masses, [axis])[0])
        levels = np.append([1e-3, 1 - 1e-3], np.arange(1, _CUTS - 2) / (_CUTS - 2)) * cumulative[-1]
        cuts = np.unique(np.append(0, np.searchsorted(cumulative, levels) + 1))
        both = np.add.reduceat(both, cuts[cuts < len(cumulative)], axis + 1)
    shares = []
    for view in [*combinations(range(lattice.ndim), 1), *combinations(range(lattice.ndim), 2)]:
        below = np.einsum(both, [lattice.ndim, *range(lattice.ndim)], [lattice.ndim, *view])
        below = np.insert(below.cumsum(axis=1), 0, 0, axis=1)
        below = below.cumsum(axis=2) if len(view) == 2 else below
        shares.append((below[:, :, None] - below[:, None, :]).clip(0).reshape(2, -1))
    return np.hstack(shares)
