"""The Benamou–Brenier solver on one space-time grid: it iterates a splitting until the duality gap closes.

W₂² is the least action ∫∫ ρ|b|² under the continuity equation. The dual problem maximises ∫φ dρ₁ − ∫φ dρ₀ under the
Hamilton–Jacobi constraint ∂tφ + |∇φ|²/2 ≤ 0, whose multiplier is ρ. In unbalanced transport the constraint gains the
term 2φ²/κ².

The grid is staggered in time: ρ sits on the vertices at whole steps, and φ at half steps. That is of second order where
the solution is smooth.

The method is Benamou and Brenier's. For the formulation on triangles, see Lavenant, Claici, Chien and Solomon (2018),
"Dynamical optimal transport on discrete surfaces".
"""

import numpy as np

from fpsolve.transport.dynamic.alg2 import ALG2
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.growth_splitting import GrowthSplitting
from fpsolve.transport.dynamic.paths import FeasiblePath, Iterate
from fpsolve.transport.solution import DiscreteCost, StoppingRule

_PATIENCE = 150  # iterations before the mean squared speed may rescale the penalty


def solve_benamou_brenier(
    graph: TransportGraph, guess: Iterate, scale: float, rule: StoppingRule, coarser: tuple[float, ...], depth: int
) -> tuple[Iterate, FeasiblePath, DiscreteCost]:
    """Iterate until the duality gap closes. `scale` is about the cost, and `coarser` has that on a coarser grid.

    `depth` counts the levels up to the finest grid. A coarser level may leave a wider gap.
    """
    splitting = GrowthSplitting if graph.growth else ALG2
    solver, done = splitting(graph, guess, scale), 0
    while True:
        solver.advance(count := max(30, done // 5))
        done += count
        lower, estimate = solver.dual_bound()
        grid_error = abs(estimate - coarser[0]) if coarser else estimate
        tightest = rule.dynamic_tolerance * estimate
        allowed = max(min(2 * grid_error / 3, 5 * tightest), tightest) * (1 + depth)
        is_last = done >= rule.dynamic_iterations / (1 + 3 * depth)
        if estimate - lower < allowed or is_last:  # only then is the upper bound worth its cost
            path = solver.feasible_path()
            value = float(np.clip(estimate, max(lower, 0), path.action))
            if (gap := max(path.action - value, value - lower)) <= allowed or is_last:
                return solver.iterate, path, DiscreteCost(value, gap, coarser)
        # Walls can make the way much longer, and a little fast mass can carry most of the kinetic energy.
        needed = max(estimate, solver.squared_speed() / 4) if done > _PATIENCE else estimate
        if needed > 4 * solver.scale:
            guess, scale = solver.iterate, min(needed, 100 * solver.scale)
            del solver  # free its factors first
            solver = splitting(graph, guess, scale)
