"""A stated density as masses on cells."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from fpsolve.config.densities import Density, Gaussian
from fpsolve.discretisation.binning import binned
from fpsolve.discretisation.nodes import shares_at
from fpsolve.errors import InputError, located
from fpsolve.fields.cell_values import cell_values
from fpsolve.fields.field import Field
from fpsolve.fields.table import Table
from fpsolve.fields.validation import refuse_where
from fpsolve.fluxes.speed_measure import cell_panels, edge_panels, nearest_cells
from fpsolve.generators.domain import Domain
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Line
from fpsolve.mesh.rebinning import Rebinning
from fpsolve.mesh.space import Boundary, Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.runtime.passes import elementwise, in_slabs, reduced, scale
from fpsolve.terms.sampled import GAUSS

NEXT_TO_NONE = 1e-6
_LEAST_POWER = 1e-5  # of the distance from an edge, in an integral from there


def sample_masses(
    density: Density,
    placed: Field | None,
    domain: Domain,
    *,
    smooth_point: bool = False,
    roughly: bool = False,
    edges: Sequence[Boundary] = (),
    nodes: Sequence[Array] | None = None,
) -> Array:
    """Masses that sum to 1. `placed` is the density's formula, function or table, checked against the grid.

    With `smooth_point` a point is spread so that its error depends smoothly on the cell size, as extrapolation needs.
    With `roughly` the cells that a jump cuts get fewer samples, which are enough for an error estimate.
    With `edges` at which the noise vanishes, a formula is integrated along their axes, and the `nodes` share a point.
    """
    with located(next(key for (key,) in density.alternatives if getattr(density, key) is not None)):
        if placed and placed.table:
            masses = _table(placed.table, domain)
        elif placed:
            values = cell_values(placed, domain.space, roughly=roughly)
            masses = _masses(
                _line_means(placed, values, domain, edges) if edges else values, domain.space, domain.inside
            )
        elif density.gaussian:
            masses = _gaussian(density.gaussian, domain, nodes)
        elif density.samples:
            masses = binned(density.samples, domain).masses
        else:
            masses = _point(np.array(density.point), domain, smooth_point, nodes)
        kept = elementwise(np.multiply, masses, domain.inside) if domain.has_walls else masses
        total = reduced(np.add, kept)
        require_mass(float(total), float(total if kept is masses else masses.sum()))
    return elementwise(np.divide, kept, total)


def require_mass(in_domain: float, in_all: float) -> None:
    if not in_domain > NEXT_TO_NONE * in_all:
        raise InputError("has next to no mass in the domain: it lies outside, on walls, or between cell centres")


def shared_out(starts: Sequence[Array], shares: Sequence[Field | None], space: Space, end: str = "initial") -> Array:
    """The masses of all the states, given each one's share and the whole start as that state would hold it."""
    weights = np.zeros((len(starts), space.size))
    for row, share, masses in zip(weights, shares, starts, strict=True):
        if share:
            with located(share.key):
                row[:] = np.where(masses > 0, cell_values(share, space), 0)
                refuse_where(~(np.isfinite(row) & (row >= 0)), space, "is negative, or not a finite number")
    with located(f"{end}.shares"):
        refuse_where(~weights.any(axis=0) & (starts[0] > 0), space, "are all 0")
    masses = (np.array(starts) * weights / np.maximum(weights.sum(axis=0), 1e-300)).ravel()
    return masses / (masses.sum() or 1)


def _masses(values: Array, space: Space, inside: Array) -> Array:
    refuse_where(~np.isfinite(values) & inside, space, "is not a finite number")
    values = np.where(np.isfinite(values), values, 0)
    values /= np.abs(values).max() or 1
    refuse_where((values < -1e-13) & inside, space, "is negative")
    return np.maximum(values, 0) * space.volumes


@np.errstate(all="ignore")
def _line_means(field: Field, values: Array, domain: Domain, edges: Sequence[Boundary]) -> Array:
    """From the `values` at the centres to the means, which may be far greater. A cell with a jump has its own."""
    lattice, centres = domain.lattice, field.at_points(domain.space.centres)
    gains = np.ones(lattice.shape)
    for edge in edges:
        line, others = lattice.lines[edge.axis], [x[..., None].swapaxes(edge.axis, -1) for x in lattice.centres]
        cells = nearest_cells(line, edge, [each for each in edges if each.axis == edge.axis])

        def weighted(logs: Array, edge: Boundary = edge, line: Line = line, others: list[Array] = others) -> Array:
            """The field times the distance, with the cells along the last axis."""
            distances = np.exp(logs).reshape(*logs.shape[:-1], *[1] * lattice.ndim, -1)
            places = line.edges[edge.layer] - edge.side * distances
            return distances * field.at_points([*others[: edge.axis], places, *others[edge.axis + 1 :]])

        is_bounded = np.isfinite(weighted(np.array([-np.inf]))).all()  # but perhaps barely
        first, parts = edge_panels(line, edge, 1e-12 * line.length if is_bounded else np.inf)[:, None], []
        for logs in (first, cell_panels(line, edge, cells[1:])):
            steps = np.diff(logs, axis=0)
            found = weighted(logs[:-1] + np.multiply.outer([GAUSS, 1 - GAUSS], steps)).mean(axis=0)
            parts.append(np.einsum("p...c,pc->...c", found, steps))
        nearest, second = weighted(first[:2])
        powers = np.log(second / nearest) / (first[1] - first[0])
        parts[0] += np.where(nearest > 0, np.where(powers > _LEAST_POWER, nearest / powers, np.inf), 0)
        means = np.concatenate(parts, axis=-1).squeeze(edge.axis) / line.widths[cells]
        np.moveaxis(gains, edge.axis, -1)[..., cells] *= means / np.moveaxis(centres, edge.axis, -1)[..., cells]
    is_plain = (values == centres.ravel()) & (values > 0) & ~np.isnan(gains.ravel())
    refuse_where(is_plain & np.isinf(gains.ravel()) & domain.inside, lattice, "has no finite integral in the cell")
    return np.where(is_plain, values * gains.ravel(), values)


def _table(table: Table, domain: Domain) -> Array:
    """Interpolated where that keeps the mass, as it does for smooth values; otherwise shared out."""
    own, lattice = table.lattice, domain.lattice
    if table.lies_on(lattice):
        return _masses(table.values.ravel(), lattice, domain.inside)
    masses = _masses(table.values.ravel(), own, np.zeros(own.size, bool))
    density = masses / own.volumes
    smooth = np.maximum(Interpolator(own, lattice)(density[None])[0], 0) * lattice.volumes
    shared = Rebinning(own, lattice, extended=True)(masses)
    if table.file and own.size > lattice.size and np.abs(smooth - shared).sum() > 0.02 * shared.sum():
        return shared  # the centres would see only some of the detail
    return smooth if abs(smooth.sum() - shared.sum()) < 1e-3 * shared.sum() else shared


def gaussian_profile(gaussian: Gaussian, space: Space, points: Sequence[Array]) -> Array:
    """The Gaussian over its peak, summed over its images round periodic axes.

    It measures distances through space, on a surface too.
    """
    root, xp = gaussian.root(), namespace_of(*points)
    images = [[x - mean] for x, mean in zip(points, gaussian.mean, strict=True)]
    for axis in np.flatnonzero(space.periodic):
        period, (offset,), name = space.lengths[axis], images[axis], space.names[axis]
        if (turns := int(9 * np.linalg.norm(root[axis]) / period + 0.5)) > 50:
            raise InputError(f'is far wider than the periodic axis {name}; for a uniform start, density = "1"')
        nearest = offset - period * xp.round(offset / period)
        images[axis] = [nearest + turn * period for turn in range(-turns, turns + 1)]
    whiten, values = np.linalg.inv(root), xp.zeros(np.broadcast_shapes(*(x.shape for x in points)))
    with np.errstate(over="ignore", invalid="ignore"):
        for offsets in product(*images):
            scores = (sum(w * x for w, x in zip(row, offsets, strict=True) if w) for row in whiten)
            values += xp.exp(sum(-0.5 * score**2 for score in scores))
    return values


def _gaussian(gaussian: Gaussian, domain: Domain, nodes: Sequence[Array] | None) -> Array:
    values = elementwise(
        lambda *points: gaussian_profile(gaussian, domain.space, points), *domain.space.centres
    ).ravel()
    if max(in_slabs(lambda own, inside: (own * inside).max(), values, domain.inside)) > NEXT_TO_NONE:
        return scale(values, domain.space.volumes)
    # No centre lies under the peak. Either it is far narrower than a cell, or it is not in the domain.
    return _point(np.array(gaussian.mean), domain, False, nodes)


def _point(point: Array, domain: Domain, smooth: bool, nodes: Sequence[Array] | None) -> Array:
    space = domain.space
    masses = shares_at(nodes, domain.lattice, point) if nodes else space.point_shares(point, smooth=smooth)
    if domain.between_centres and len(domain.closed):  # no share goes through a thin wall
        cells = np.flatnonzero(masses)
        masses[cells[domain.is_hidden(point[None], cells)]] = 0
    return masses
