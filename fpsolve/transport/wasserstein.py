"""The Wasserstein distance and geodesic between two densities: the choice of solver, and the error of the cost."""

import math
from dataclasses import dataclass

import numpy as np

from fpsolve.errors import InputError, SolverError
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.memory import require_room
from fpsolve.transport.solution import DEFAULT_RULE, StoppingRule, TransportSolution
from fpsolve.transport.static.solver import StaticSolution, halved, solve_static
from fpsolve.transport.static.subcell_errors import edge_error, sampling_error, width_error

_ROUND_OFF = 1e-13  # of the static solver's cost, in squared cells
_QUICK_CELLS, _QUICK_VERTICES = 20_000, 2500
_QUICK_RULE = StoppingRule(static_iterations=15, dynamic_tolerance=0.01, dynamic_iterations=90)


@dataclass(frozen=True)
class Distance:
    """W₂ and its square, with their estimated errors from iteration and grid together.

    Attributes
    ----------
    w2, w2_error : float
        The distance, and its absolute error.
    w2_squared, w2_squared_error : float
        The cost, and its absolute error.
    """

    w2_squared: float
    w2_squared_error: float

    @property
    def w2(self) -> float:
        return math.sqrt(self.w2_squared)

    @property
    def w2_error(self) -> float:
        """To the farther end of the square's error bar. Near 0 the root has no slope to multiply that by."""
        cost, error = self.w2_squared, self.w2_squared_error
        return max(math.sqrt(cost + error) - self.w2, self.w2 - math.sqrt(max(cost - error, 0)))

    def __float__(self) -> float:
        return self.w2


def solve_transport(
    domain: Domain,
    source: Array,
    target: Array,
    cut: Array,
    *,
    dynamic: bool = False,
    frames: int = 2,
    resampled: list[Array] | None = None,
    rule: StoppingRule = DEFAULT_RULE,
) -> tuple[TransportSolution, Distance]:
    """For masses that each sum to 1. `cut` lists the cells that the true walls pass through.

    `resampled` holds the two ends as a finer sampling gives them, if that is to count in the error.
    """
    lattice = domain.lattice
    target = _balanced(domain, source, target, "grid.inside")
    if dynamic or domain.has_walls:
        require_room(lattice, source, target, cells=int(domain.inside.sum()))
    static = solve_static(lattice, source, target, rule)
    unresolved = width_error(lattice, source, target)
    if resampled:
        unresolved += sampling_error(static, resampled[0], rescaled(domain, *resampled))
    solution: TransportSolution = static
    edges = edge_error(static)  # a coarser grid shows part of this too, so the two are not simply added
    grid_error = unresolved + math.hypot(edges, _grid_error(static))
    # Ends that are rough from cell to cell can stall the static solver. The dynamic one does not mind them.
    is_known = not domain.has_walls and _converged(solution, grid_error, lattice, rule)
    known = Distance(static.cost.value, static.cost.duality_gap + grid_error + _ROUND_OFF * lattice.cell_size**2)
    if dynamic or not is_known:
        from fpsolve.transport.dynamic.on_grid import solve_on_grid

        try:
            solution = solve_on_grid(domain, source, target, static.cost.value, frames, rule)
        except InputError:  # it does not fit in memory
            if dynamic or domain.has_walls:
                raise
        else:
            cost = solution.cost.value
            # Corners cost first order. So does a staircase, as far as walls lengthen the way at all.
            grid_error = unresolved + math.hypot(edges, solution.change)
            if len(cut):
                grid_error += solution.detour_error(cost - static.cost.value) + solution.staircase_error(cut)
    solution, distance = _accepted(solution, grid_error, lattice, rule)
    if is_known:  # the static solver then measures the other's error
        distance = Distance(distance.w2_squared, abs(distance.w2_squared - known.w2_squared) + known.w2_squared_error)
    return solution, distance


def solve_transport_on_mesh(
    domain: Domain, mesh: Mesh, source: Array, target: Array, frames: int, rule: StoppingRule = DEFAULT_RULE
) -> tuple[TransportSolution, Distance]:
    from fpsolve.transport.dynamic.on_mesh import solve_on_mesh

    target = _balanced(domain, source, target, "mesh")
    solution, grid_error = solve_on_mesh(mesh, source, target, frames, rule)
    return _accepted(solution, grid_error + faceting_error(mesh, source, target, solution.cost.value), mesh, rule)


def faceting_error(mesh: Mesh, source: Array, target: Array, cost: float) -> float:
    """Flat pieces shorten squared distances by about the share of the curved shape that they miss."""
    return cost * float(np.average(mesh.missing_shares, weights=source + target))


def _accepted(
    solution: TransportSolution, grid_error: float, space: Space, rule: StoppingRule
) -> tuple[TransportSolution, Distance]:
    cost = solution.cost
    if not _converged(solution, grid_error, space, rule):
        raise SolverError(
            f"the transport solver did not converge: W₂² is {cost.value:.6g} ± {cost.duality_gap:.2g}. It is slowest "
            "where a tiny share of the mass has to go much farther than the rest, as across a gap"
        )
    return solution, Distance(cost.value, cost.duality_gap + grid_error)


def _converged(solution: TransportSolution, grid_error: float, space: Space, rule: StoppingRule) -> bool:
    """A duality gap is accepted well past the tolerance at which the solver would have liked to stop."""
    widest = 30 * rule.static_tolerance if solution.method == "static" else 10 * rule.dynamic_tolerance
    return solution.cost.duality_gap <= max(widest * solution.cost.value, grid_error, 1e-4 * space.cell_size**2)


def quick_distance(lattice: Lattice, source: Array, target: Array) -> Distance:
    """A quick W₂ on a convex domain: on a coarser grid if this one is large, and after only a few iterations."""
    while lattice.size > _QUICK_CELLS:
        lattice, source, target = halved(lattice, source, target)
    return static_distance(solve_static(lattice, source, target, _QUICK_RULE))


def static_distance(solution: StaticSolution) -> Distance:
    """Whether or not its duality gap has closed, which counts in the error."""
    error = solution.cost.duality_gap + _grid_error(solution) + width_error(solution.lattice, *solution.ends)
    return Distance(solution.cost.value, error)


def quick_distance_on_mesh(mesh: Mesh, source: Array, target: Array) -> Distance:
    """A quick W₂ on a connected mesh: on a coarser one if this is large, with that one's error."""
    from fpsolve.transport.dynamic.coarse_mesh import coarsen
    from fpsolve.transport.dynamic.on_mesh import solve_on_mesh

    while mesh.size > _QUICK_VERTICES and (coarser := coarsen(mesh)):
        mesh, source, target = coarser[0], source @ coarser[1], target @ coarser[1]
    solution, error = solve_on_mesh(mesh, source, target, 2, _QUICK_RULE)
    return Distance(solution.cost.value, solution.cost.duality_gap + error)


def _grid_error(solution: StaticSolution) -> float:
    """A third of the last change if the order is 2; but it can be less, and that change can be small by luck."""
    changes = np.abs(np.diff([solution.cost.value, *solution.coarser_costs]))
    return float(np.max(changes / [2, 12][: len(changes)])) if len(changes) else solution.cost.value / 2


def _balanced(domain: Domain, source: Array, target: Array, key: str) -> Array:
    """The target, once round-off between its mass and the source's in each region is gone. `key` states those."""
    if not domain.regions.any():
        return target
    have, wanted = domain.region_totals(source), domain.region_totals(target)
    if (excess := np.abs(have - wanted) * domain.inside).max() > 1e-10:
        cell = int(excess.argmax())
        raise InputError(
            f"the domain's regions do not connect, and the one at {domain.space.describe_cell(cell)} holds "
            f"{have[cell]:.6g} of the initial mass but {wanted[cell]:.6g} of the target's",
            key,
        )
    return rescaled(domain, source, target)


def rescaled(domain: Domain, source: Array, target: Array) -> Array:
    """The target, with the source's mass in each region."""
    have, wanted = domain.region_totals(source), domain.region_totals(target)
    return np.where(wanted > 0, target * have / np.maximum(wanted, 1e-300), source)
