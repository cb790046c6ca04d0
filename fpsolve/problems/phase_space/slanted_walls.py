"""Where a wall follows no axis of the positions. The cells make a staircase of it, with steps one cell high."""

from itertools import permutations

import numpy as np
from scipy.ndimage import binary_dilation

from fpsolve.config.case import Case
from fpsolve.generators.domain import Domain
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import potential_between_centres

_PARTS = 8  # of a cell along each position, at which a formula is sampled, since a small disc's cells form a square


def beside_slanted_walls(case: Case, domain: Domain) -> Array:
    """The cells that meet such a wall."""
    lattice, positions = domain.lattice, list(case.terms.flux.velocity_axes)
    if len(positions) < 2 or not domain.has_walls:
        return np.zeros(0, int)
    inside = domain.inside.reshape(lattice.shape)
    closed = {axis: _changes(inside, axis, lattice.periodic[axis]) for axis in positions}
    for axis, faces in closed.items():
        faces |= inside & np.roll(inside, -1, axis) & (domain.transmissibility[axis] == 0)
        faces.swapaxes(0, axis)[-1] &= lattice.periodic[axis]
    is_slanted = _steps_of_formulas(case, domain)
    if len(domain.closed) or any(each and each.table for each in (case.inside, case.terms.flux.potential)):
        is_slanted = is_slanted | _steps(closed)
    around = np.ones([3 if axis in positions else 1 for axis in range(lattice.ndim)], bool)
    is_beside = np.logical_or.reduce([faces | np.roll(faces, 1, axis) for axis, faces in closed.items()])
    return np.flatnonzero(binary_dilation(is_slanted, around) & is_beside & inside)


def _steps_of_formulas(case: Case, domain: Domain) -> Array:
    """For each cell of the positions, whether finer cells within it have a step. The other axes have one entry."""
    lattice, positions = domain.lattice, case.terms.flux.velocity_axes
    fine = lattice.with_shape([_PARTS * count if axis in positions else 1 for axis, count in enumerate(lattice.shape)])
    inside = np.isfinite(potential_between_centres(case, lattice)(fine.centres))
    steps = _steps({axis: _changes(inside, axis, lattice.periodic[axis]) for axis in positions})
    for axis in positions:
        steps = np.logical_or.reduceat(steps, np.arange(0, fine.shape[axis], _PARTS), axis)
    return steps


def _changes(inside: Array, axis: int, is_periodic: bool) -> Array:
    """Whether each cell's upper face lies between the domain and the outside."""
    faces = inside != np.roll(inside, -1, axis)
    faces.swapaxes(0, axis)[-1] &= is_periodic
    return faces


def _steps(closed: dict[int, Array]) -> Array:
    """The cells whose closed upper face joins two others, which run off from its two ends in opposite ways."""
    found = []
    for across, along in permutations(closed, 2):
        upper, lower = closed[along], np.roll(closed[along], 1, along)
        found.append(closed[across] & (upper & np.roll(lower, -1, across) | lower & np.roll(upper, -1, across)))
    return np.logical_or.reduce(found)
