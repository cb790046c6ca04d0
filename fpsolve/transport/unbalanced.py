"""Unbalanced transport in the Wasserstein–Fisher–Rao (Hellinger–Kantorovich) metric, and the error of its cost.

The cost is the least ∫₀¹∫ P (|b|² + κ²g²/4) dx dt over ∂tP + ∇·(Pb) = gP, where κ is the growth length.
"""

import numpy as np

from fpsolve.errors import InputError, SolverError
from fpsolve.generators.domain import Domain
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.on_grid import solve_on_grid
from fpsolve.transport.dynamic.on_mesh import solve_on_mesh
from fpsolve.transport.dynamic.solution import DynamicSolution
from fpsolve.transport.moments import moment_distance
from fpsolve.transport.solution import DEFAULT_RULE, StoppingRule
from fpsolve.transport.wasserstein import faceting_error

# Where mass grows from nothing, the midpoint rule misses this share of the path's `growth_bias`. Where it grows
# smoothly, the rule misses all of that, which is then of second order.
_MISSED_BIAS = 0.6
_SHORTEST, _LONGEST = 1e-8, 1e4  # of the domain's size; beyond them, moving or growing is lost in round-off
_ROUND_OFF = 1e-13


def solve_unbalanced(
    domain: Domain,
    source: Array,
    target: Array,
    growth_length: float,
    cut: Array,
    frames: int = 2,
    rule: StoppingRule = DEFAULT_RULE,
) -> tuple[DynamicSolution, float, float]:
    """The solution, the cost and its error, for ends whose masses have the mean 1.

    `cut` lists the cells that the true walls pass through.
    """
    space, size = domain.space, domain.space.lengths.max()
    if not _SHORTEST * size <= growth_length <= _LONGEST * size:
        cause = f"must be from {_SHORTEST:g} to {_LONGEST:g} times the domain's size, which is {size:.3g}"
        raise InputError(f"{cause}; for plain transport, leave it out", "transport.growth_length")
    growth = 4 / growth_length**2
    solution: DynamicSolution
    if isinstance(space, Mesh):
        solution, error = solve_on_mesh(space, source, target, frames, rule, growth)
        error += faceting_error(space, source, target, solution.path.moving_action)
    else:
        at_least = moment_distance(space, source, target, growth)
        solution = on_grid = solve_on_grid(domain, source, target, at_least, frames, rule, growth)
        error = on_grid.change
        if len(cut):  # a staircase lengthens the way at first order
            error += on_grid.detour_error(solution.path.moving_action) + on_grid.staircase_error(cut)
    found, bias = solution.cost, solution.path.growth_bias
    at_rest = min(space.cell_size, growth_length) ** 2
    if not found.duality_gap <= max(10 * rule.dynamic_tolerance * found.value, error, 1e-4 * at_rest):
        raise SolverError(
            f"the transport solver did not converge: the cost per unit mass is {found.value:.6g} ± "
            f"{found.duality_gap:.2g}"
        )
    if np.array_equal(source, target):
        return solution, 0.0, 0.0
    cost = found.value + _MISSED_BIAS * bias
    return solution, cost, found.duality_gap + error + (1 - _MISSED_BIAS) * bias + _ROUND_OFF * cost
