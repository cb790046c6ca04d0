"""The staircase error: what comes of moving each wall, jump and thin barrier to a face of the cells."""

from collections.abc import Callable

import numpy as np

from fpsolve.config.case import Case
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, batches
from fpsolve.subgrid.barriers import potential_between_centres

_BLOCKS = (6, 6, 6, 6, 4, 3)  # per axis, by dimension
_BATCH = 1 << 22  # neighbours that are compared at once


def cells_cut_by_walls(case: Case, lattice: Lattice) -> Array:
    """The cells within which a wall stands or the potential jumps."""
    if (case.inside and case.inside.may_jump) or case.terms.flux.potential.may_jump:
        return lattice.cut_cells(potential_between_centres(case, lattice))
    return np.zeros(0, np.int64)


def staircase_error(case: Case, domain: Domain) -> Callable[[Array], Array | float]:
    """A function from masses (frame, cell) to the error that comes of moving each wall and jump to a face.

    Two grids can make the very same mistake here, so comparing them need not show it. Gains and losses cancel
    within a block, as they do along a curved wall.
    """
    cells, hosts, gain = staircase_gains(case, domain)
    if not len(cells):
        return lambda masses: 0.0
    layers = blocks_along(shape := domain.lattice.shape)
    index = tuple(each[i] for each, i in zip(layers, np.unravel_index(cells, shape), strict=True))
    blocks = np.ravel_multi_index(index, [each[-1] + 1 for each in layers])
    return lambda masses: np.array([np.abs(np.bincount(blocks, gain * frame[hosts])).sum() for frame in masses])


def blocks_along(shape: tuple[int, ...]) -> list[Array]:
    """For each axis, the block of each layer."""
    return [np.arange(cells) * _BLOCKS[len(shape) - 1] // cells for cells in shape]


def staircase_gains(case: Case, domain: Domain) -> tuple[Array, Array, Array]:
    """The cells that are cut, a host beside each, and the mass that each lacks as a multiple of its host's."""
    lattice, potential = domain.lattice, domain.potential
    cells = cells_cut_by_walls(case, lattice)
    if not len(cells):
        return cells, cells, np.zeros(0)
    hosts = np.concatenate([_lowest_around(domain, each) for each in batches(cells, _BATCH // 3**lattice.ndim)])
    reached = domain.inside[hosts]
    cells, hosts = cells[reached], hosts[reached]

    def weight(values: Array, rows: Array) -> Array:
        """The Gibbs density as a multiple of the host's."""
        return np.exp(np.minimum((potential[hosts[rows], None] - values) / domain.temperature, 1))

    true_potential = potential_between_centres(case, lattice)
    true = lattice.cell_means(lambda points, rows: weight(true_potential(points), rows), cells)
    gain = (true - weight(potential[cells, None], np.arange(len(cells)))[:, 0]) * lattice.volumes[cells]
    return cells, hosts, gain / lattice.volumes[hosts]


def _lowest_around(domain: Domain, cells: Array) -> Array:
    """For each, the cell with the least potential among itself and all that touch it."""
    lattice, around = domain.lattice, np.zeros((len(cells), 1), np.int64)
    for line, stride, index in zip(lattice.lines, lattice.strides, np.unravel_index(cells, lattice.shape), strict=True):
        layers = index[:, None] + np.array([-1, 0, 1])
        layers = layers % line.cells if line.periodic else layers.clip(0, line.cells - 1)
        around = (around[:, :, None] + stride * layers[:, None]).reshape(len(cells), -1)
    return around[np.arange(len(cells)), domain.potential[around].argmin(axis=1)]


def barrier_shift_error(domain: Domain) -> Callable[[Array], Array | float]:
    """As `staircase_error`, for thin barriers. Moved to a face, each puts some volume on its wrong side."""
    space, faces = domain.space, domain.barrier_faces
    if not len(faces):
        return lambda masses: 0.0
    below, above, volumes, crossings = space.diamonds(faces)
    moved = (domain.places - crossings) * volumes * (1 - domain.multipliers)
    sides, count = zip(space.between(below, above, 0.5), space.bounds, strict=True), _BLOCKS[space.ndim - 1]
    index = [np.clip((x - low) * count // (high - low or 1), 0, count - 1).astype(int) for x, (low, high) in sides]
    blocks = np.ravel_multi_index(index, (count,) * space.ndim)

    def measure(masses: Array) -> Array:
        steps = masses[:, below] / space.volumes[below] - masses[:, above] / space.volumes[above]
        return np.array([np.abs(np.bincount(blocks, moved * step)).sum() for step in steps])

    return measure
