"""A stated density as masses on cells."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.mesh_start import cell_values, gaussian_values, point_masses
from fpsolve.discrete.sampling import at_centres, at_points, cell_means, cut_cells, may_jump, refuse_where
from fpsolve.errors import InputError, located
from fpsolve.geometry.interpolation import Interpolator
from fpsolve.geometry.lattice import Lattice, Line
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.rebinning import Rebinning
from fpsolve.geometry.space import Space
from fpsolve.geometry.splines import spline_weights
from fpsolve.geometry.table import Table
from fpsolve.model.densities import Density, Gaussian
from fpsolve.model.placing import Placed

_NEXT_TO_NONE = 1e-6


def sample_masses(
    density: Density, placed: Placed | None, landscape: Landscape, *, smooth_point: bool = False, roughly: bool = False
) -> Array:
    """Masses that sum to 1. `placed` is the density's formula, function or table, checked against the grid.

    With `smooth_point` a point is spread so that its error depends smoothly on the cell size, as extrapolation needs.
    With `roughly` the cells that a jump cuts get fewer samples, which are enough for an error estimate.
    """
    with located("gaussian" if density.gaussian else "density" if placed is not None else "point"):
        if isinstance(landscape.space, Mesh):
            masses = _on_mesh(density, placed, landscape.space, landscape.inside)
        elif density.gaussian:
            masses = _gaussian(density.gaussian, landscape)
        elif isinstance(placed, Table):
            masses = _table(placed, landscape)
        elif placed is not None:
            masses = _function(placed, landscape, roughly)
        else:
            masses = _point(np.array(density.point), landscape, smooth_point)
        kept = masses * landscape.inside
        if not kept.sum() > _NEXT_TO_NONE * masses.sum():
            raise InputError("has next to no mass in the domain: it lies outside, on walls, or between cell centres")
    return kept / kept.sum()


def cells_cut_by_jumps(placed: Placed | None, lattice: Lattice) -> Array:
    if placed is None or not may_jump(placed):
        return np.zeros(0, np.int64)
    return cut_cells(lambda points: at_points(placed, lattice.names, points), lattice)


def _on_mesh(density: Density, placed: Placed | None, mesh: Mesh, inside: Array) -> Array:
    if placed is not None:
        return _masses(cell_values(placed, mesh), mesh, inside)
    if density.gaussian and ((values := gaussian_values(density.gaussian, mesh)) * inside).max() > _NEXT_TO_NONE:
        return values * mesh.volumes
    return point_masses(np.array(density.gaussian.mean if density.gaussian else density.point), mesh)


def _function(value: Placed, landscape: Landscape, roughly: bool) -> Array:
    lattice = landscape.lattice
    values = at_centres(value, lattice)
    if len(cells := cells_cut_by_jumps(value, lattice)):
        means = cell_means(lambda points, _: at_points(value, lattice.names, points), lattice, cells, roughly=roughly)
        values[cells] = np.where(np.isfinite(means), means, values[cells])
    return _masses(values, lattice, landscape.inside)


def _masses(values: Array, space: Space, inside: Array) -> Array:
    refuse_where(~np.isfinite(values) & inside, space, "is not a finite number")
    values = np.where(np.isfinite(values), values, 0)
    values /= np.abs(values).max() or 1
    refuse_where((values < -1e-13) & inside, space, "is negative")
    return np.maximum(values, 0) * space.volumes


def _table(table: Table, landscape: Landscape) -> Array:
    """Interpolated where that keeps the mass, as it does for smooth values; otherwise shared out."""
    own, lattice = table.lattice, landscape.lattice
    if table.lies_on(lattice):
        return _masses(table.values.ravel(), lattice, landscape.inside)
    masses = _masses(table.values.ravel(), own, np.zeros(own.size, bool))
    density = masses / own.volumes
    smooth = np.maximum(Interpolator(own, lattice)(density[None])[0], 0) * lattice.volumes
    shared = Rebinning(own, lattice, extended=True)(masses)
    if table.file and own.size > lattice.size and np.abs(smooth - shared).sum() > 0.02 * shared.sum():
        return shared  # the centres would see only some of the detail
    return smooth if abs(smooth.sum() - shared.sum()) < 1e-3 * shared.sum() else shared


def bell(gaussian: Gaussian, lattice: Lattice, points: Sequence[Array]) -> Array:
    """The Gaussian over its peak, summed over its images round periodic axes."""
    root, images = gaussian.root(), []
    for line, x, mean, row in zip(lattice.lines, points, gaussian.mean, root, strict=True):
        turns = int(9 * np.linalg.norm(row) / line.length + 0.5) if line.periodic else 0
        if turns > 50:
            raise InputError(f'is far wider than the periodic axis {line.name}; for a uniform start, density = "1"')
        images.append([line.nearest_image(x - mean) + turn * line.length for turn in range(-turns, turns + 1)])
    whiten, values = np.linalg.inv(root), np.zeros(np.broadcast_shapes(*(x.shape for x in points)))
    with np.errstate(over="ignore", invalid="ignore"):
        for offsets in product(*images):
            scores = (sum(w * x for w, x in zip(row, offsets, strict=True) if w) for row in whiten)
            values += np.exp(sum(-0.5 * score**2 for score in scores))
    return values


def _gaussian(gaussian: Gaussian, landscape: Landscape) -> Array:
    lattice = landscape.lattice
    values = bell(gaussian, lattice, lattice.centres)
    if (values.ravel() * landscape.inside).max() > _NEXT_TO_NONE:
        return values.ravel() * lattice.volumes
    # No centre lies under the peak. Either it is far narrower than a cell, or it is not in the domain.
    return _point(np.array(gaussian.mean), landscape, smooth=False)


def _point(point: Array, landscape: Landscape, smooth: bool) -> Array:
    lattice = landscape.lattice
    shares = (_shares(line, x, smooth) for line, x in zip(lattice.lines, point, strict=True))
    masses = reduce(np.multiply.outer, shares).ravel()
    if landscape.between_centres:  # no share goes through a thin wall
        cells, ways = np.flatnonzero(masses), []
        for line, x, i in zip(lattice.lines, point, np.unravel_index(cells, lattice.shape), strict=True):
            ways.append(line.wrap(x + line.nearest_image(line.centres[i, None] - x) * np.linspace(0.01, 1, 100)))
        masses[cells[(landscape.between_centres(ways) == np.inf).any(axis=1)]] = 0
    return masses


def _shares(line: Line, x: Array, smooth: bool) -> Array:
    """Weights on the centres around x, whose mean is x wherever centres lie on both sides."""
    x, slack = line.wrap(x), 1e-9 * line.length
    if not line.edges[0] - slack <= x <= line.edges[-1] + slack:
        raise InputError(f"{line.name} = {x:g} lies outside the grid, [{line.edges[0]:g}, {line.edges[-1]:g}]")
    # One more centre past each end: the far end's on a ring, and a mirror image at a wall.
    reach = line.gaps[[-1, -1]] if line.periodic else line.widths[[0, -1]]
    centres = np.concatenate([line.centres[:1] - reach[0], line.centres, line.centres[-1:] + reach[1]])
    cells, weights = spline_weights(np.interp(x, centres, np.arange(-1, line.cells + 1)), cubic=smooth)
    cells %= line.cells * (1 if line.periodic else 2)
    return np.bincount(np.minimum(cells, 2 * line.cells - 1 - cells), weights, line.cells)
