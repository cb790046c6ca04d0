"""The Wasserstein barycentre on a mesh or round obstacles, by gradient descent in Otto's metric.

The first guess is the inductive mean, which moves along the geodesic to each density in turn. The cost's gradient is
the weighted mean of the Kantorovich potentials, and each step carries the guess down that.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.generators.domain import Domain
from fpsolve.runtime.arrays import Array
from fpsolve.transport.otto_calculus import OttoMetric
from fpsolve.transport.solution import TransportSolution
from fpsolve.transport.static.barycentre import BarycentreSolution
from fpsolve.transport.wasserstein import Distance

_MOST_ITERATIONS = 30
_SMOOTHINGS = 4  # of the potential, which overstates ripples from cell to cell, so that they would grow
_SETTLED = 0.15  # a step's change, over the blur of a cell
_ERROR_PER_BLUR = 3  # a sharp edge is smeared over two or three cells

Geodesic = Callable[[Array, Array], tuple[TransportSolution, Distance]]


def descend(domain: Domain, densities: Sequence[Array], weights: Array, between: Geodesic) -> BarycentreSolution:
    """Of masses that each sum to 1, under positive weights that do."""
    masses, metric, volumes = densities[0], OttoMetric(domain), domain.space.volumes + 1e-300
    for density, time in zip(densities[1:], (weights / np.cumsum(weights))[1:].tolist(), strict=True):
        masses = between(masses, density)[0].frame(time)[0]

    def blur(masses: Array) -> float:
        """In L1, what diffusion over about a cell does."""
        density = masses / volumes
        for _ in range(2 * domain.space.ndim):
            density = metric.smoothed(density, np.ones_like(density))
        return float(np.abs(density * volumes - masses).sum())

    of_ends, step, before, earlier = float(weights @ [blur(each) for each in densities]), 1.0, np.inf, np.zeros(1)
    for _ in range(_MOST_ITERATIONS):
        figures, potential, moves = np.zeros(2), np.zeros(len(masses)), np.zeros(1)
        for density, weight in zip(densities, weights, strict=True):
            solution, distance = between(masses, density)
            figures += weight * np.array([distance.w2_squared, distance.w2_squared_error])
            potential += weight * solution.kantorovich_potential()
            moves = moves + weight * solution.frame(0)[1]
        for _ in range(_SMOOTHINGS):
            potential = metric.smoothed(potential, masses / volumes)
        shift = float(masses @ np.sum(moves**2, axis=1))
        if shift > before / 2 and masses @ np.vecdot(moves, earlier) < 0:  # near a corner the cost is stiffer
            step /= 2
        moved, before, earlier = metric.advected(masses, -step * potential / 2), shift, moves
        change = float(np.abs(moved - masses).sum())
        masses, of_cells = moved, max(of_ends, blur(moved))
        if change < _SETTLED * of_cells + 1e-3:
            cost, cost_error = figures.tolist()
            error = min(_ERROR_PER_BLUR * of_cells + 3 * change / step, 2)
            found = BarycentreSolution(masses, error, cost, cost_error + 2 * shift)
            if domain.regions.any() or (domain.space.is_convex and not domain.has_walls):
                return found
            return found.with_duality_gap(densities, weights, lambda *ends: between(*ends)[0], domain.inside)
    raise SolverError(f"the barycentre did not converge: it still changes by {change:.2g} in L1")
