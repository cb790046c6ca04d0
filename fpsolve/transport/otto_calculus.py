"""Otto calculus: the Riemannian metric of Wasserstein space, and the weighted Helmholtz decomposition.

The squared norm of a change h of the density P is the least kinetic energy that causes it: the weighted H⁻¹ norm
∫ |∇ψ|² P, where −∇·(P∇ψ) = h. That equation is solved by two-point fluxes, which are of second order.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from fpsolve.errors import InputError
from fpsolve.generators.domain import Domain
from fpsolve.linalg.laplacian import Laplacians
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory

_DENSITY_FLOOR = 1e-14  # of the greatest density; round-off must be able to cross an empty stretch


class OttoMetric:
    """Solves −∇·(P∇ψ) = h on a domain, for any P. Rates of change are of masses, not of densities."""

    def __init__(self, domain: Domain) -> None:
        space, faces = domain.space, domain.generator.open_faces
        below, above, volumes, self._upper_share = space.diamonds(faces)
        self._domain, self._ends = domain, [below, above]
        if isinstance(space, Mesh):
            steps = space.points[above] - space.points[below]
            self._gaps = np.linalg.norm(steps, axis=1)
            self._normals = steps / self._gaps[:, None]
        else:
            lattice = domain.lattice
            self._gaps = lattice.on_faces([lattice.along(a, line.gaps) for a, line in enumerate(lattice.lines)])[faces]
            self._normals = np.eye(lattice.ndim)[lattice.face_axes[faces]]
        self._areas = volumes / self._gaps
        self._laplacians = Laplacians(below, above, space.places, domain.regions)
        require_memory(2 * self._laplacians.bytes_each, f"{space.size:,} cells in Otto's metric", space.kind)

    def potentials(self, density: Array, *changes: Array) -> list[Array]:
        """ψ for each change, with mean 0 under the density in each region."""
        domain, masses = self._domain, density * self._domain.volumes
        below, above = self._ends
        weights = np.maximum(self._on_faces(density[below], density[above]), _DENSITY_FLOOR * density.max())
        factors, potentials = self._laplacians.factor(weights * self._areas / self._gaps), []
        masses = (masses + 1e-200) * domain.inside
        for change in changes:
            totals = domain.region_totals(change)
            if np.abs(totals).max() > 1e-6 * np.abs(change).sum() + 1e-9 * masses.sum():
                raise InputError(f"a change must keep the mass of each region, but adds {np.abs(totals).max():.3g}")
            potential = factors.solve(change - totals * masses / domain.region_totals(masses))
            mean = domain.region_means(potential, masses)
            potentials.append((potential - mean) * domain.inside)
        return potentials

    def advected(self, masses: Array, potential: Array) -> Array:
        """After a unit of time under the velocity ∇`potential`, by upwind fluxes."""
        (below, above), size = self._ends, len(masses)
        flows = (potential[above] - potential[below]) * self._areas / self._gaps
        leaving, reached = np.where(flows > 0, [below, above], [above, below])
        rates = csr_array((np.abs(flows) / self._domain.volumes[leaving], (reached, leaving)), (size, size))
        losses = rates.sum(axis=0)
        steps = math.ceil(losses[masses > _DENSITY_FLOOR * masses.max()].max()) + 1
        shares = 1 / np.maximum(losses, steps)  # faint cells lose no more than they have
        for _ in range(steps):
            masses = masses * (1 - losses * shares).clip(0) + rates @ (masses * shares)
        return masses

    def smoothed(self, values: Array, density: Array) -> Array:
        """Halfway to the mean of each cell's neighbours, which count by the density between them."""
        (below, above), size = self._ends, len(values)
        weights = (density[below] + density[above] + _DENSITY_FLOOR * density.max()) * self._areas / self._gaps
        pulls = weights * (values[above] - values[below])
        totals = np.bincount(below, weights, size) + np.bincount(above, weights, size) + 1e-300
        return values + (np.bincount(below, pulls, size) - np.bincount(above, pulls, size)) / (2 * totals)

    def helmholtz(self, density: Array, field: Array) -> tuple[Array, Array]:
        """ψ, and the part of `field` (cell, axis) that moves no mass."""
        (below, above), size = self._ends, len(density)
        across = self._on_faces(np.vecdot(field[below], self._normals), np.vecdot(field[above], self._normals))
        flux = across * self._on_faces(density[below], density[above]) * self._areas
        (potential,) = self.potentials(density, np.bincount(above, flux, size) - np.bincount(below, flux, size))
        if isinstance(space := self._domain.space, Mesh):
            return potential, field - space.gradient(potential)
        across -= self._laplacians.differences(potential) / self._gaps
        remainder = np.zeros_like(field)  # the mean over opposite faces, of which a wall counts as 0
        for cells in self._ends:
            np.add.at(remainder, cells, self._normals * across[:, None] / 2)
        return potential, remainder

    def _on_faces(self, below: Array, above: Array) -> Array:
        return below + self._upper_share * (above - below)
