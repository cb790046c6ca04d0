"""How convex a potential and its domain are, on a grid."""

import math
from itertools import combinations_with_replacement

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from fpsolve.diagnostics.entropy.convexity import Convexity
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.transport.legendre import legendre_transform

_MOST_AXES = 4  # for a convex hull, whose facets grow far faster than the cells


class GridConvexity(Convexity):
    def why_not_convex(self) -> str | None:
        """No wall cell may lie within the hull of the others."""
        domain = self.domain
        if any(domain.space.periodic):
            return "a domain with a periodic axis is not convex"
        if domain.lattice.coordinates:
            return "it measures the potential's curvature only on Cartesian axes"
        if len(domain.closed) or domain.regions.any():
            return "the domain is not convex"
        if domain.has_walls and not _is_box(domain):
            if domain.space.ndim > _MOST_AXES:
                return f"on more than {_MOST_AXES} axes, only a box is known to be convex"
            if _hull_holds_walls(domain):
                return "the domain is not convex"
        if len(domain.thin_barriers):
            return "a barrier is thinner than the cells, so they do not show its curvature"
        return None

    def least_curvature(self) -> float | None:
        domain, lattice = self.domain, self.domain.lattice
        potential = np.where(domain.inside, domain.potential, np.nan).reshape(lattice.shape)
        fine, coarse = (_least_eigenvalue(potential, lattice, reach) for reach in (1, 2))
        round_off = 1e-14 * np.nanmax(np.abs(potential)) / min(line.widths.min() for line in lattice.lines) ** 2
        least = fine - abs(fine - coarse) - round_off
        return float(least) if math.isfinite(least) else None

    def best_split(self, curvature: float) -> tuple[float, float]:
        """For each λ the best convex part is the convex envelope of φ − λ|x|²/2."""
        domain = self.domain
        lattice, temperature = domain.lattice, domain.temperature
        points = [line.centres - line.centres.mean() for line in lattice.lines]
        quadratic = sum(lattice.along(axis, x**2 / 2) for axis, x in enumerate(points))
        potential = (domain.potential - domain.potential.min()).reshape(lattice.shape)

        def oscillation(strength: float) -> float:
            values = potential - strength * quadratic
            with np.errstate(invalid="ignore"):
                slopes = [
                    _slopes(np.diff(values, axis=axis) / lattice.along(axis, np.diff(x)), len(x))
                    for axis, x in enumerate(points)
                ]
                above = values - legendre_transform(legendre_transform(values, points, slopes), slopes, points)
            return max(0.0, float(above.ravel()[domain.inside].max()))

        weakest = 0.1 * temperature / sum(line.length**2 for line in lattice.lines)
        strongest = 10 * temperature / min(line.widths.mean() for line in lattice.lines) ** 2
        return self._maximise_rate(oscillation, curvature, weakest, math.log(strongest / weakest), 0.05)


def _mostly_inside(domain: Domain) -> tuple[Array, list[Array]]:
    """The cells whose centres are inside, and along each axis the layers that hold any."""
    lattice = domain.lattice
    inside = domain.inside & (lattice.volumes > lattice.in_coordinates.volumes / 2)
    return inside, [np.unique(index) for index in np.nonzero(inside.reshape(lattice.shape))]


def _is_box(domain: Domain) -> bool:
    """Given that it is connected."""
    inside, extent = _mostly_inside(domain)
    return bool(inside.reshape(domain.space.shape)[np.ix_(*extent)].all())


def _hull_holds_walls(domain: Domain) -> bool:
    lattice, (inside, extent) = domain.lattice, _mostly_inside(domain)
    rim = _rim(lattice, domain.inside)
    on_sides = np.pad(np.zeros([max(n - 2, 0) for n in lattice.shape], bool), 1, constant_values=True)
    outer = np.union1d(_rim(lattice, inside), np.flatnonzero(on_sides[tuple(map(slice, lattice.shape))]))
    spanned = [axis for axis, cells in enumerate(extent) if len(cells) > 1]

    def points(cells: Array) -> Array:
        index = np.unravel_index(cells, lattice.shape)
        level = np.all([index[axis] == at[0] for axis, at in enumerate(extent) if len(at) == 1], axis=0)
        lines = [(lattice.lines[axis], index[axis]) for axis in spanned]
        scaled = np.column_stack([(line.centres[i] - line.edges[0]) / line.length for line, i in lines])
        return scaled[np.broadcast_to(level, len(cells))]

    try:
        planes = ConvexHull(points(outer[inside[outer]])).equations
    except QhullError:
        return True
    suspects = points(rim[~domain.inside[rim]])
    for batch in np.array_split(planes, 1 + len(planes) // 64):
        suspects = suspects[(suspects @ batch[:, :-1].T + batch[:, -1]).max(axis=1) < 1e-12]
    return len(suspects) > 0


def _rim(lattice: Lattice, inside: Array) -> Array:
    """The cells on either side of the edge."""
    below, above = lattice.faces
    crossing = inside[below] != inside[above]
    return np.union1d(below[crossing], above[crossing])


def _least_eigenvalue(potential: Array, lattice: Lattice, reach: int) -> float:
    """Of the Hessian by central differences over `reach` cells."""
    axes = [axis for axis, count in enumerate(lattice.shape) if count > 1]

    def shifted(values: Array, axis: int, steps: int) -> Array:
        count = max(0, values.shape[axis] - 2 * reach)
        return values[(slice(None),) * axis + (slice(reach + steps * reach, reach + steps * reach + count),)]

    def derivative(values: Array, axis: int, order: int) -> Array:
        if order == 0:
            return shifted(values, axis, 0)
        x0, x1, x2 = (shifted(lattice.centres[axis], axis, k) for k in (-1, 0, 1))
        f0, f1, f2 = (shifted(values, axis, k) for k in (-1, 0, 1))
        left, right = (f1 - f0) / (x1 - x0), (f2 - f1) / (x2 - x1)
        return (2 * (right - left) if order == 2 else left * (x2 - x1) + right * (x1 - x0)) / (x2 - x0)

    entries = {}
    for pair in combinations_with_replacement(axes, 2):
        entry = potential
        for axis in axes:
            entry = derivative(entry, axis, pair.count(axis))
        entries[pair] = entries[pair[::-1]] = entry.ravel()
    if not entries:
        return math.nan
    hessians = np.array([[entries[a, b] for b in axes] for a in axes]).T
    hessians = hessians[np.isfinite(hessians).all(axis=(1, 2))]
    return float(np.linalg.eigvalsh(hessians)[:, 0].min()) if len(hessians) else math.nan


def _slopes(differences: Array, count: int) -> Array:
    """Slopes for supporting planes, spread as the function's own are. Any set gives a convex minorant."""
    found = differences[np.isfinite(differences)]
    found = np.sort(found[:: 1 + len(found) // 20_000]) if len(found) else np.zeros(1)
    count *= 4 if differences.size < 20_000 else 1
    return np.interp(np.linspace(0, len(found) - 1, count + 1), np.arange(len(found)), found)
