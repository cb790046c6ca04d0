"""Douglas–Rachford splitting for unbalanced transport, with a penalty that follows the density in space and time.

Where mass grows from nothing, ρ ~ t² and φ ~ 1/t. ALG2's penalty cannot vary in time, so its error there falls only as
the fourth root of the iterations. Here time and space are split instead. One half finds each vertex's density at all
times at once, by Newton's method on a tridiagonal system. The other is a screened Poisson equation for each step alone.
"""

import numpy as np

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.transport.dynamic.splitting import RELAXATION, Splitting, stretch_gradients
from fpsolve.transport.dynamic.stacked_factors import StackedFactors

_NEWTON_STEPS, _NEWTON_TOLERANCE = 12, 0.02  # it converges quadratically, so the last change may be large
# It converges for any penalty. These were the fastest over growth lengths from under a cell to far beyond the domain.
_PENALTY, _PENALTY_FLOOR = 3.0, 3e-3  # of the density nearby, and of its peak in time
_FAINT = 0.1  # of a region's greatest mass, under which that shift would be too large to trust
_SCREENING = 1.25  # for each step, over the cost


class GrowthSplitting(Splitting):
    """Each call of `advance` fits the penalty to the present density, and factorises afresh."""

    def advance(self, count: int) -> None:
        graph, density, potential = self._graph, self.iterate.density, self.iterate.potential
        steps, means = potential.shape[1], (density[:, 1:] + density[:, :-1]) / 2
        penalty = _PENALTY * (graph.spread(means, 3) + _PENALTY_FLOOR * self._peaks[:, None])
        screening = graph.growth + _SCREENING * steps / self.scale

        def system(step: int) -> tuple[Array, Array]:
            return graph.conductances(penalty[:, step]), screening * penalty[:, step] * graph.volumes

        factors = StackedFactors(graph.laplacians, system, steps)
        # The state whose projection is the iterate: `values` for φ, and `gradients` (slot, step) for ∇φ.
        values = potential + (graph.growth * means * potential - steps * np.diff(density)) / (screening * penalty)
        gradients = np.empty((graph.shares.nnz, steps))
        stretch_gradients(self._slots, potential, means / penalty, gradients)
        # Where growth is dear, φ is large and nearly level. Single precision is then kept for its variation alone.
        level = np.median(potential, axis=0)
        of_level = -screening * penalty * graph.volumes[:, None] * level
        for _ in range(count):
            sources = of_level.copy()
            _project(self._slots, penalty, screening, graph.growth, potential, (values, gradients), density, sources)
            np.add(factors.solve(sources), level, out=potential)
        self._balance_growth()

    def _balance_growth(self) -> None:
        """Shift φ in each region so that its growth gives the difference between the ends. That is the slowest mode.

        A shift in inverse proportion to the total mass keeps the Hamilton–Jacobi equation, on average.
        """
        graph, potential = self._graph, self.iterate.potential
        masses = self.iterate.density * graph.volumes[:, None]
        means = (masses[:, 1:] + masses[:, :-1]) / 2
        missing = graph.region_totals(masses[:, -1] - masses[:, 0] - graph.growth * np.mean(means * potential, axis=1))
        totals = np.column_stack([graph.region_totals(mean) for mean in means.T])
        least = _FAINT * totals.max(axis=1, keepdims=True) + 1e-9
        potential += missing[:, None] / (graph.growth * np.maximum(totals, least))


@kernel
def _project(
    slots: tuple[Array, ...],
    penalty: Array,
    screening: float,
    growth: float,
    potential: Array,
    state: tuple[Array, Array],
    density: Array,
    sources: Array,
) -> None:
    """Move the state towards φ, find each vertex's densities, and gather the next equations' sources.

    The state's projection follows from the densities. The penalty is `screening` times larger on φ than on ∇φ.
    """
    starts, below, above, weights, volumes = slots
    values, gradients = state
    steps = potential.shape[1]
    shrink, energy, projected, work = np.empty(steps), np.empty(steps), np.empty(steps), np.empty((3, steps + 1))
    for v in range(len(volumes)):
        _proximal(density[v], penalty[v], values[v], screening, growth, projected, shrink)
        for k in range(steps):
            values[v, k] += RELAXATION * (potential[v, k] - projected[k])
            energy[k] = 0
        for slot in range(starts[v], starts[v + 1]):
            low, high, weight = below[slot], above[slot], weights[slot] / volumes[v]
            for k in range(steps):
                old = gradients[slot, k]
                gradient = old + RELAXATION * (potential[high, k] - potential[low, k] - old * shrink[k])
                gradients[slot, k] = gradient
                energy[k] += weight * gradient * gradient
        for _ in range(_NEWTON_STEPS):
            _proximal(density[v], penalty[v], values[v], screening, growth, projected, shrink)
            change = _newton_step(density[v], penalty[v], screening, growth, projected, shrink, energy, work)
            if change < _NEWTON_TOLERANCE:
                break
        _proximal(density[v], penalty[v], values[v], screening, growth, projected, shrink)
        for k in range(steps):
            sources[v, k] += screening * penalty[v, k] * volumes[v] * (2 * projected[k] - values[v, k])
            shrink[k] = 2 * penalty[v, k] * (2 * shrink[k] - 1)
        for slot in range(starts[v], starts[v + 1]):
            low, high, weight = below[slot], above[slot], weights[slot]
            for k in range(steps):
                flow = weight * shrink[k] * gradients[slot, k]
                sources[high, k] += flow
                sources[low, k] -= flow


@kernel
def _proximal(
    density: Array, penalty: Array, values: Array, screening: float, growth: float, projected: Array, shrink: Array
) -> None:
    """At one vertex: the projected φ, and the factor by which the projection shrinks ∇φ."""
    steps = len(penalty)
    for k in range(steps):
        mean, stiffness = (density[k] + density[k + 1]) / 2, screening * penalty[k]
        projected[k] = (stiffness * values[k] + steps * (density[k + 1] - density[k])) / (stiffness + growth * mean)
        shrink[k] = penalty[k] / (penalty[k] + mean)


@kernel
def _newton_step(
    density: Array,
    penalty: Array,
    screening: float,
    growth: float,
    projected: Array,
    shrink: Array,
    energy: Array,
    work: Array,
) -> float:
    """Projected Newton on one vertex's densities, by the Thomas algorithm. Returns the largest relative change."""
    steps = len(penalty)
    slope, diagonal, coupling = work[0], work[1], work[2]
    slope[0] = diagonal[0] = 0
    for k in range(steps):
        mean, phi, kinetic = (density[k] + density[k + 1]) / 2, projected[k], energy[k] * shrink[k] ** 2 / 2
        inverse, bend = 1 / (screening * penalty[k] + growth * mean), kinetic / (penalty[k] + mean)
        early, late, both = -steps - growth * phi / 2, steps - growth * phi / 2, growth * phi**2 / 4 + kinetic
        slope[k] += steps * phi + both
        diagonal[k] += early**2 * inverse + bend
        slope[k + 1], diagonal[k + 1] = both - steps * phi, late**2 * inverse + bend
        coupling[k] = early * late * inverse + bend
    diagonal[0] = slope[steps] = 0  # from here `diagonal` holds the pivots' inverses, and 0 for a fixed density
    for k in range(1, steps):
        is_fixed = density[k] <= 0 and slope[k] <= 0
        ratio = coupling[k - 1] * diagonal[k - 1]
        slope[k] -= ratio * slope[k - 1]
        diagonal[k] = 0 if is_fixed else 1 / (diagonal[k] - ratio * coupling[k - 1])
    largest = 0.0
    for k in range(steps - 1, 0, -1):
        slope[k] = (slope[k] - coupling[k] * slope[k + 1]) * diagonal[k]
        largest = max(largest, abs(slope[k]) / (density[k] + min(penalty[k - 1], penalty[k])))
        density[k] = max(density[k] + slope[k], 0.0)
    return largest
