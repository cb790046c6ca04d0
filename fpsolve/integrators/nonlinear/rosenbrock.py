"""Linearly implicit steps of a nonlinear flow, by Rang and Angermann's Rosenbrock-W method ROS34PW2.

It is L-stable and of third order, whatever stands for the Jacobian. An embedded method of second order gives its error.
"""

import math
from collections.abc import Callable

import numpy as np

from fpsolve.discretisation.nonlinear.scheme import Jacobian, NonlinearScheme
from fpsolve.integrators.nonlinear.rkc import Moving
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array

Solve = Callable[[Array], Array]

_LONGEST_NONLOCAL = 1e9  # step, over the fastest rate

_GAMMA = 0.435866521508459
_ALPHAS = np.array(
    [[0, 0, 0, 0], [0.87173304301691801, 0, 0, 0], [0.84457060015369423, -0.11299064236484185, 0, 0], [0, 0, 1, 0]]
)
_GAMMAS = _GAMMA * np.eye(4) + [
    [0, 0, 0, 0],
    [-0.87173304301691801, 0, 0, 0],
    [-0.90338057013044082, 0.054180672388095326, 0, 0],
    [0.24212380706095346, -1.2232505839045147, 0.54526025533510214, 0],
]
_WEIGHTS = _ALPHAS[3] + _GAMMAS[3]
_LOWER_WEIGHTS = np.array([0.37810903145369372, -0.096042292212423178, 0.5, 0.2179332607542295])
_INVERSE = np.linalg.inv(_GAMMAS)


def rosenbrock_step(
    state: Moving, change: Callable[[Array, float], Array], step: float, solver_for: Callable[[float], Solve]
) -> tuple[Array, Array]:
    """The shift of the masses, and its error. `change` gives the rate of some masses at a share of the step."""
    solve, stages = solver_for(_GAMMA * step), np.zeros((4, len(state.masses)))
    for i in range(4):
        rate = change(state.masses + (_ALPHAS @ _INVERSE)[i] @ stages, _ALPHAS[i].sum()) if i else state.change
        stages[i] = solve(_GAMMA * (step * rate - _INVERSE[i, :i] @ stages[:i]))
    return _WEIGHTS @ _INVERSE @ stages, (_WEIGHTS - _LOWER_WEIGHTS) @ _INVERSE @ stages


def implicit_solver(scheme: NonlinearScheme, jacobian: Jacobian, gth: GTHSolver, step: float) -> Solve:
    """(1 − step J)⁻¹. The local part is factorised; an interaction is dense, so GMRES adds that."""
    resolvent = gth.resolvent(1 / step)
    if not scheme.energy.interaction:
        return resolvent
    from scipy.sparse.linalg import LinearOperator, gmres

    # Over a longer span round-off would swamp it. What is left out, the exchange between deep wells, is not stiff.
    size, span = scheme.space.size, min(step, _LONGEST_NONLOCAL / float(jacobian.local.exit_rates.max() + 1e-200))
    spread = resolvent if span == step else gth.resolvent(1 / span)
    whole = LinearOperator((size, size), lambda x: x - spread(span * scheme.nonlocal_product(jacobian, x)), dtype=float)

    def solve(known: Array) -> Array:
        found, unfinished = gmres(whole, resolvent(known), rtol=1e-5, restart=30, maxiter=3)
        return found * math.nan if unfinished else found

    return solve
