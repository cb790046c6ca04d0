"""A case's potential and domain, sampled on a lattice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.barriers import hidden_barriers
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.sampling import (
    PointFunction,
    at_centres,
    at_points,
    cell_means,
    cut_cells,
    may_jump,
    refuse_where,
)
from fpsolve.errors import InputError, located
from fpsolve.formula import Formula
from fpsolve.geometry.interpolation import nearest
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.table import Table
from fpsolve.model.case import Case

_SINGULAR = 1e200  # stands for the inf at a singular point, which unlike a wall may be crossed
_PATCHES = 6  # per axis


def sample_landscape(case: Case, lattice: Lattice) -> Landscape:
    inside = np.ones(lattice.size, bool)
    if case.inside is not None:
        with located("grid.inside"):
            given = case.inside
            values = nearest(given.values, given.lattice, lattice) if isinstance(given, Table) else None
            values = at_centres(given, lattice) if values is None else values
            refuse_where(np.isnan(values), lattice, "is not a number")
            if not (inside := values != 0).any():
                raise InputError("holds at no cell's centre")
    with located("equation.potential"):
        potential = at_centres(case.potential, lattice)
        unbounded = "inf" in case.potential.words if isinstance(case.potential, Formula) else np.isinf(potential).any()
        potential[~inside] = np.inf
        refuse_where(np.isnan(potential), lattice, "is not a number")
        refuse_where(potential == -np.inf, lattice, "is -inf")
        if potential.min() == np.inf:
            raise InputError("is inf everywhere, which leaves no domain")
        _check_seams(case, lattice, potential)
    landscape = Landscape(lattice, potential, case.temperature)
    between = _between_centres(case, has_walls=bool(unbounded))
    jumps = may_jump(case.inside) or may_jump(case.potential)
    if isinstance(case.potential, Table):  # so only walls are looked for
        flat = replace(landscape, potential=np.where(landscape.inside, 0.0, np.inf))
        faces, openings = hidden_barriers(flat, between, jumps) if jumps else (landscape.hindered, landscape.openings)
    else:
        faces, openings = hidden_barriers(landscape, between, jumps)
    return replace(landscape, hindered=faces, openings=openings, between_centres=None if openings.all() else between)


def cells_cut_by_walls(case: Case, lattice: Lattice) -> Array:
    """The cells within which a wall stands or the potential jumps."""
    if may_jump(case.inside) or may_jump(case.potential):
        return cut_cells(_between_centres(case), lattice)
    return np.zeros(0, np.int64)


def misplacement(case: Case, landscape: Landscape) -> Callable[[Array], Array | float]:
    """A function from masses (frame, cell) to the error that comes of moving each wall and jump to a face.

    Two grids can make the very same mistake here, so comparing them need not show it. Gains and losses cancel
    within a patch, as they do along a curved wall.
    """
    lattice, potential = landscape.lattice, landscape.potential
    cells = cells_cut_by_walls(case, lattice)
    if not len(cells):
        return lambda masses: 0.0
    index = np.array(np.unravel_index(cells, lattice.shape))
    modes: Any = ["wrap" if line.periodic else "clip" for line in lattice.lines]
    steps = np.array(list(product((-1, 0, 1), repeat=lattice.ndim)))
    around = np.ravel_multi_index(tuple(index[:, :, None] + steps.T[:, None]), lattice.shape, modes)
    hosts = around[np.arange(len(cells)), potential[around].argmin(axis=1)]
    reached = landscape.inside[hosts]
    cells, hosts, index = cells[reached], hosts[reached], index[:, reached]

    def weight(values: Array, rows: Array) -> Array:
        """The Gibbs density as a multiple of the host's."""
        return np.exp(np.minimum((potential[hosts[rows], None] - values) / landscape.temperature, 1))

    true_potential = _between_centres(case)
    true = cell_means(lambda points, rows: weight(true_potential(points), rows), lattice, cells)
    gain = (true - weight(potential[cells, None], np.arange(len(cells)))[:, 0]) * lattice.volumes[cells]
    gain /= lattice.volumes[hosts]
    patches = np.ravel_multi_index(tuple(index * _PATCHES // np.c_[list(lattice.shape)]), (_PATCHES,) * lattice.ndim)
    return lambda masses: np.array([np.abs(np.bincount(patches, gain * frame[hosts])).sum() for frame in masses])


def _between_centres(case: Case, has_walls: bool = True) -> PointFunction:
    """The potential at any points, inf outside the domain. Tables know nothing between their points."""
    names = case.lattice.names

    def potential(points: Sequence[Array]) -> Array:
        values = at_points(Formula("0") if isinstance(case.potential, Table) else case.potential, names, points)
        values = np.fmin(values, np.inf) if has_walls else np.where(values == np.inf, _SINGULAR, values)
        if case.inside is not None and not isinstance(case.inside, Table):
            values = np.where(at_points(case.inside, names, points) != 0, values, np.inf)
        return values

    return potential


def _check_seams(case: Case, lattice: Lattice, potential: Array) -> None:
    for axis, line in enumerate(lattice.lines):
        if not line.periodic or isinstance(case.potential, Table):
            continue
        points = lattice.centres
        points[axis] = lattice.along(axis, line.edges[[0, -1]])
        low, high = np.moveaxis(at_points(case.potential, lattice.names, points), axis, 0)
        first, last = np.moveaxis(np.take(potential.reshape(lattice.shape), [0, -1], axis), axis, 0)
        with np.errstate(invalid="ignore"):
            # The allowance is for ends typed with few digits, such as 3.1416.
            allowed = 1e-3 * case.temperature + 0.02 * (np.abs(first - low) + np.abs(last - high))
            jumps = np.abs(high - low)[np.abs(high - low) > allowed]
        if jumps.size:
            raise InputError(
                f"differs by {jumps.max():.3g} between the two ends of the periodic axis {line.name}; "
                "a steady force round a ring is a drift, not a potential"
            )
