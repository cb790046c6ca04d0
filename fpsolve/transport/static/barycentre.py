"""The Wasserstein barycentre on a box, by the fixed-point iteration of Álvarez-Esteban and others (2016).

The guess ν is pushed forward by the weighted mean of the Brenier maps from it to each density. That lowers the cost,
and has no regularisation: the maps press a blurred edge of ν onto the densities' sharp ones. Each grid starts from the
barycentre on cells half as fine, which also tells the error.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, batches
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import in_parallel
from fpsolve.transport.push_forward import push_masses
from fpsolve.transport.solution import TransportSolution
from fpsolve.transport.static.monge_ampere import SmoothMap, is_smooth
from fpsolve.transport.static.solver import halved_cells, halved_masses, roughness, solve_static
from fpsolve.transport.wasserstein import static_distance

_COARSEST = 600  # cells
_MOST_ITERATIONS = 40
_PERIODIC_STARTS = 6  # round a ring the cost has local minima
_STILL = 0.15  # cells: a mean displacement that a plain remap can no longer tell from its own blur
_PLAIN_GAP = 0.05  # of the cost; potentials are no better than that where there is little mass
_FAINTEST = 1e-12  # of the peak density


class BarycentreSolution(NamedTuple):
    """`error` is in L1."""

    masses: Array
    error: float
    cost: float
    cost_error: float

    def with_duality_gap(
        self,
        densities: Sequence[Array],
        weights: Array,
        solve: Callable[[Array, Array], TransportSolution],
        inside: Array | bool = True,
    ) -> "BarycentreSolution":
        """The cost is convex in the masses, and the weighted mean of the Kantorovich potentials is its gradient.

        So the cost can fall by no more than that potential dips below its mean. If the dip is plain, the masses may
        be only a local minimum, and nothing is known of the barycentre.
        """
        potential = np.zeros(len(self.masses))
        for density, weight in zip(densities, weights, strict=True):
            potential += weight * solve(_bulk(self.masses), _bulk(density)).kantorovich_potential()
        gap = float(self.masses @ potential - potential.min(where=inside, initial=np.inf))
        if gap <= _PLAIN_GAP * self.cost + 3 * self.cost_error:
            return self
        return self._replace(error=2.0, cost_error=self.cost_error + min(gap, self.cost))


class _Step(NamedTuple):
    """`shift` is the mean squared displacement, by which it has lowered the cost."""

    masses: Array
    cost: float
    cost_error: float
    shift: float
    is_smooth: bool
    error: float  # in L1, of smooth maps and their push-forward


def solve_barycentre(
    lattice: Lattice, densities: Sequence[Array], weights: Array, *, needs_error: bool = True
) -> BarycentreSolution:
    """Of masses that each sum to 1, under positive weights that do."""
    coarse, is_all_smooth = None, all(is_smooth(lattice, each) for each in densities)
    if max(lattice.shape) > 2 and (needs_error or lattice.size > _COARSEST // 4):
        cells, halves = halved_cells(lattice), [halved_masses(lattice, x) for x in densities]
        coarse = solve_barycentre(cells, halves, weights, needs_error=False)
    if coarse and lattice.size > _COARSEST:
        starts = [_prolonged(cells, coarse.masses, lattice, is_all_smooth)]
    else:
        heaviest = np.argsort(-weights, kind="stable")[: _PERIODIC_STARTS if any(lattice.periodic) else 1]
        starts = [densities[k] for k in heaviest]
    fixed_points = [
        found for start in starts if (found := _fixed_point(lattice, start, densities, weights, is_all_smooth))
    ]
    if not fixed_points:
        raise SolverError(f"the barycentre did not converge: it still moves after {_MOST_ITERATIONS} steps")
    step, change = min(fixed_points, key=lambda found: found[0].cost)
    masses = step.masses
    if not coarse:
        return BarycentreSolution(masses, 2.0, step.cost, step.cost_error + _area(lattice))
    gap, of_cells = float(np.abs(halved_masses(lattice, masses) - coarse.masses).sum()), abs(step.cost - coarse.cost)
    error = gap / 2 + change / 2 + step.error if step.is_smooth else 1.5 * gap + roughness(lattice, masses) / 2
    answer = BarycentreSolution(masses, min(error, 2), step.cost, step.cost_error + step.shift + of_cells / 2)
    if not (needs_error and any(lattice.periodic)):
        return answer
    return answer.with_duality_gap(densities, weights, partial(solve_static, lattice))


def _bulk(masses: Array) -> Array:
    """Without the faint tails, where a potential means little."""
    kept = np.where(masses > 1e-3 * masses.max(), masses, 0)
    return kept / kept.sum()


def _area(lattice: Lattice) -> float:
    return float(np.mean([line.widths.mean() ** 2 for line in lattice.lines]))


def _fixed_point(
    lattice: Lattice, masses: Array, densities: Sequence[Array], weights: Array, is_all_smooth: bool
) -> tuple[_Step, float] | None:
    """The last step from these masses and its change in L1, if they come to rest."""
    area, before = _area(lattice), np.inf
    for _ in range(_MOST_ITERATIONS):
        step = _iterate(lattice, masses, densities, weights, is_all_smooth)
        change, masses = float(np.abs(step.masses - masses).sum()), step.masses
        is_done = change < 0.3 / max(lattice.shape) if step.is_smooth else step.shift < _STILL**2 * area
        if is_done or (step.shift > 0.7 * before and step.shift < area):
            return step, change
        before = step.shift
    return None


def _prolonged(coarse: Lattice, masses: Array, lattice: Lattice, is_all_smooth: bool) -> Array:
    density, interpolate = masses / coarse.volumes, Interpolator(coarse, lattice)
    if is_all_smooth:
        fine = np.exp(interpolate(np.log(density + _FAINTEST * density.max())[None])[0])
    else:
        fine = np.maximum(interpolate(density[None])[0], 0)
    fine = np.where(fine > 2 * _FAINTEST * fine.max(), fine, 0) * lattice.volumes
    return fine / fine.sum()


def _iterate(lattice: Lattice, masses: Array, densities: Sequence[Array], weights: Array, is_all_smooth: bool) -> _Step:
    def towards(k: int) -> tuple[Array, Array, Array | None]:
        """Each times the weight: the cost with its error and the map's, the displacement, and any smooth potential."""
        solution = solve_static(lattice, masses, densities[k])
        if smooth := is_all_smooth and solution.smooth_map:
            cost = float(masses @ np.sum(smooth.displacement**2, axis=1))
            figures = np.array([cost, 2 * smooth.error * cost, smooth.error])
            return weights[k] * figures, weights[k] * smooth.displacement, weights[k] * smooth.potential
        distance = static_distance(solution)
        return (
            weights[k] * np.array([distance.w2_squared, distance.w2_squared_error, 0]),
            weights[k] * solution.displacement(),
            None,
        )

    figures, moves, potential = np.zeros(3), np.zeros((lattice.size, lattice.ndim)), np.zeros(lattice.shape)
    for numbers in batches(np.arange(len(densities)), 2 * CORES):  # so that few maps are in memory at once
        for own, displacement, smooth in in_parallel(towards, numbers.tolist()):
            figures, moves, is_all_smooth = figures + own, moves + displacement, is_all_smooth and smooth is not None
            potential += 0 if smooth is None else smooth
    (cost, cost_error, error), shift = figures.tolist(), float(masses @ np.sum(moves**2, axis=1))
    pushed, momentum = push_masses(lattice, masses, moves, 1, lattice)
    if is_all_smooth:
        velocity = momentum / np.maximum(pushed, 1e-300)[:, None]
        pushed, _, error = SmoothMap(lattice, masses, potential, error).pushed(1, pushed, velocity)
    return _Step(pushed / pushed.sum(), max(cost - shift, 0), cost_error, shift, is_all_smooth, error)
