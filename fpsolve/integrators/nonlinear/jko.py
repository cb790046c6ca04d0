"""One step of the JKO scheme of Jordan, Kinderlehrer and Otto: the minimiser of F(P) + W₂²(P, start) / 2τ.

The scheme is of first order in τ, and lowers F at any τ. At the minimiser, the optimal displacement back to the start
is τ ∇δF/δP. So it is the steady state of the flow under a drift of that displacement over τ. Each iteration asks the
transport solver for the displacement, and takes a Newton step in which Otto's metric stands for the Hessian of W₂².
Anderson mixing speeds that up.
"""

from collections.abc import Callable

import numpy as np

from fpsolve.discretisation.nonlinear.scheme import NonlinearScheme
from fpsolve.errors import SolverError
from fpsolve.integrators.nonlinear.blow_up import require_well_posed_start
from fpsolve.integrators.nonlinear.rosenbrock import implicit_solver
from fpsolve.linalg.anderson import Anderson
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array

_MOST_ITERATIONS, _ANDERSON_DEPTH = 60, 5
_GOAL, _ENOUGH = 2e-4, 1e-2  # of the step's length; the second where the transport solver's own noise stops it


def jko_step(
    scheme: NonlinearScheme, start: Array, step: float, displacement: Callable[[Array], Array]
) -> tuple[Array, float]:
    """The masses, and in L1 how far the iteration may be from its end.

    `displacement` gives that (cell, axis) which takes some masses to the start.
    """
    lattice, coefficients = scheme.domain.lattice, scheme.coefficients(0)
    require_well_posed_start(scheme, scheme.at(start, 0))
    masses, gth, best = start, None, (np.inf, start, 0)
    mix = Anderson(len(start), _ANDERSON_DEPTH)
    for iteration in range(_MOST_ITERATIONS):
        state = scheme.at(masses, 0)
        change = state.change
        if iteration:
            velocity = displacement(masses).T.reshape(-1, *lattice.shape) / step
            weights = masses.reshape(lattice.shape) + 1e-300
            across = [
                (v * weights + np.roll(v * weights, -1, axis)) / (weights + np.roll(weights, -1, axis))
                for axis, v in enumerate(velocity)
            ]
            change = scheme.at(masses, 0, coefficients._replace(drift=scheme.drift_through_faces(across))).change
        jacobian = scheme.jacobian(state)
        gth = GTHSolver(jacobian.local, like=gth)
        shift = implicit_solver(scheme, jacobian, gth, step)(step * change)
        residual = np.abs(shift).sum() / (np.abs(masses + shift - start).sum() + 1e-9)
        best = (residual, masses, iteration) if residual < best[0] else best
        if not residual > _GOAL or (best[0] < _ENOUGH and iteration > best[2] + 3):
            break
        masses = np.maximum(mix(masses + shift, shift), masses / 10)
        masses *= scheme.domain.region_totals(start) / np.maximum(scheme.domain.region_totals(masses), 1e-300)
    if not best[0] < _ENOUGH:
        raise SolverError(f"the JKO step did not converge: it is still off by {best[0]:.2g} of its length", "step")
    return best[1], float(best[0] * np.abs(best[1] - start).sum())
