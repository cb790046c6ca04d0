"""Walls that follow no axis. The cells make a staircase of such a wall, along which mass cannot slide or glance off."""

from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import permutations

import numpy as np

from fpsolve.config.case import Case
from fpsolve.generators.domain import Domain
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid.barriers import potential_between_centres

# A formula is sampled in parts of each cell, since a small disc's own cells form a square.
_MOST_PARTS, _MOST_SAMPLES = 8, 4e6
PILED = 3  # a wall's density over that of the next cells, from which the noise hardly lifts mass over a step


def sticking_error(case: Case, domain: Domain) -> Callable[[Array], Array | float]:
    """A function from masses (frame, cell) to the error of those that a drift has piled up against a slanted wall.

    They would slide along the true wall, but the steps hold them back, on all grids alike.
    """
    lattice, axes = domain.lattice, range(domain.space.ndim)
    if len(axes) < 2 or not domain.has_walls or case.terms.flux.velocity_axes:
        return lambda masses: 0.0
    is_beside = _beside(_closed_faces(domain, axes)).ravel()
    cells = np.flatnonzero(is_beside & domain.inside)
    around = np.array([lattice.neighbours(cells, axis, way) for axis in axes for way in (-1, 1)])
    is_clear = domain.inside[around] & ~is_beside[around]
    cells, around, is_clear = (each[..., is_clear.any(axis=0)] for each in (cells, around, is_clear))
    scales = is_clear * lattice.volumes[cells] / np.where(is_clear, lattice.volumes[around], 1)
    slanted = cache(partial(beside_slanted_walls, case, domain, axes))

    def measure(masses: Array) -> Array | float:
        piled = np.array([np.maximum(own[cells] - PILED * (own[around] * scales).max(axis=0), 0) for own in masses])
        return 2 * piled @ np.isin(cells, slanted()) if piled.any() else 0.0

    return measure


def beside_slanted_walls(case: Case, domain: Domain, axes: Collection[int]) -> Array:
    """The cells that meet a wall which is slanted among these axes."""
    if len(axes) < 2 or not domain.has_walls:
        return np.zeros(0, int)
    closed, is_slanted = _closed_faces(domain, axes), _steps_of_formulas(case, domain, axes)
    if len(domain.closed) or any(each and each.table for each in (case.inside, case.terms.flux.potential)):
        is_slanted = is_slanted | _steps(closed)
    for axis in axes:  # a step may lie in a cell whose centre is outside
        is_slanted = is_slanted | np.roll(is_slanted, 1, axis) | np.roll(is_slanted, -1, axis)
    return np.flatnonzero((is_slanted & _beside(closed)).ravel() & domain.inside)


def _closed_faces(domain: Domain, axes: Collection[int]) -> dict[int, Array]:
    """By axis, whether each cell's upper face is a wall within the grid."""
    lattice, closed = domain.lattice, {}
    inside = domain.inside.reshape(lattice.shape)
    for axis in axes:
        closed[axis] = (inside | np.roll(inside, -1, axis)) & (domain.transmissibility[axis] == 0)
        closed[axis].swapaxes(0, axis)[-1] &= lattice.periodic[axis]
    return closed


def _beside(closed: dict[int, Array]) -> Array:
    return np.logical_or.reduce([faces | np.roll(faces, 1, axis) for axis, faces in closed.items()])


def _steps_of_formulas(case: Case, domain: Domain, axes: Collection[int]) -> Array:
    """For each cell along the `axes`, whether its parts have a step. The other axes have one entry, in the middle."""
    lattice, closed = domain.lattice, {}
    shape = np.array([count if axis in axes else 1 for axis, count in enumerate(lattice.shape)])
    parts = int(np.clip((_MOST_SAMPLES / shape.prod()) ** (1 / len(axes)), 1, _MOST_PARTS))
    fine = lattice.with_shape([parts * count if axis in axes else 1 for axis, count in enumerate(shape)])
    inside = np.isfinite(potential_between_centres(case, lattice)(fine.centres))
    for axis in axes:
        closed[axis] = inside != np.roll(inside, -1, axis)
        closed[axis].swapaxes(0, axis)[-1] &= lattice.periodic[axis]
    steps = _steps(closed)
    for axis in axes:
        steps = np.logical_or.reduceat(steps, np.arange(0, fine.shape[axis], parts), axis)
    return steps


def _steps(closed: dict[int, Array]) -> Array:
    """The cells whose closed upper face joins two others, which run off from its two ends in opposite ways."""
    found = []
    for across, along in permutations(closed, 2):
        upper, lower = closed[along], np.roll(closed[along], 1, along)
        found.append(closed[across] & (upper & np.roll(lower, -1, across) | lower & np.roll(upper, -1, across)))
    return np.logical_or.reduce(found)
