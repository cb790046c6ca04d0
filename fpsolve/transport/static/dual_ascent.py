"""Maximises the Kantorovich dual by preconditioned L-BFGS, until the duality gap is small.

It is a relative of the back-and-forth method (Jacobs and Léger, 2020, "A fast approach to optimal transport: The
back-and-forth method"), which also ascends in an H¹ metric and takes c-transforms. Here the metric is weighted to match
the Hessian, and only one potential is kept. The line search makes the dual rise at every step.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from fpsolve.linalg.geometric_multigrid import VCycle
from fpsolve.runtime.arrays import Array
from fpsolve.transport.static.kantorovich import Dual, KantorovichProblem, TransportPlan

_MEMORY = 6  # steps that L-BFGS remembers
_REFRESH = 12  # steps between preconditioners
_REOPEN = 4  # steps between double c-transforms


def maximise_dual(
    problem: KantorovichProblem, potential: Array, allowed_gap: Callable[[TransportPlan, int], float], steps: int
) -> tuple[Dual, TransportPlan]:
    """From a first potential, the best dual and the best plan within so many steps. The caller judges their gap."""
    dual = problem.dual(potential)
    plan = problem.plan(dual)
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)  # steps, and how the gradient fell
    precondition, stalls = None, 0
    for step in range(1, steps + 1):
        if plan.value - dual.value <= allowed_gap(plan, step - 1) or stalls > 2:
            break
        if precondition is None or stalls or step % _REFRESH == 0:
            precondition = _preconditioner(problem, dual)
        gradient, before = dual.pushed - problem.target, dual.value
        if better := _line_search(problem, dual, gradient, _direction(gradient, history, precondition)):
            move, change = better.potential - dual.potential, dual.pushed - better.pushed
            if np.vdot(move, change) > 0:
                history.append((move, change))
            dual, stalls = better, 0
        else:
            history.clear()
            stalls += 1
        if stalls or step % _REOPEN == 0:
            dual = _with_empty_cells_opened(problem, dual)
        # While the dual still rises by more than the gap that is allowed, no plan could close that.
        if dual.value - before < allowed_gap(plan, step) or step % _REOPEN == 0 or step == steps:
            plan = min(plan, problem.plan(dual), key=lambda each: each.value)
    return dual, plan


def _with_empty_cells_opened(problem: KantorovichProblem, dual: Dual) -> Dual:
    """An empty Laguerre cell has no curvature to guide a step. Lower its potential to where it is about to open."""
    empty = (dual.pushed == 0) & (problem.target > 0)
    if not empty.any():
        return dual
    lowered = np.minimum(dual.potential, problem.double_c_transform(dual.potential))
    return max(dual, problem.dual(np.where(empty, lowered, dual.potential)), key=lambda each: each.value)


def _preconditioner(problem: KantorovichProblem, dual: Dual) -> VCycle:
    """Too stiff is safe, and too soft empties cells. So each cell takes the greatest weight around it."""
    target, conductances = problem.target, []
    for axis, weights in enumerate(problem.hessian_weights(dual)):
        # The floors tame the far tails, and bridge gaps in the target.
        floor = np.where(target > 0, 0.01, 0.1) * np.vdot(target, target)
        weights = np.maximum(weights, weights.sum() * (target + floor))
        for other in range(target.ndim):
            weights = np.maximum(weights, np.maximum(np.roll(weights, 1, other), np.roll(weights, -1, other)))
        conductances.append(np.maximum(weights, np.roll(weights, -1, axis)))
    return VCycle(problem.target_cells, conductances)


def _direction(gradient: Array, history: deque[tuple[Array, Array]], precondition: VCycle) -> Array:
    """L-BFGS's two-loop recursion."""
    remainder, shares = gradient.copy(), []
    for move, change in reversed(history):
        shares.append(np.vdot(move, remainder) / np.vdot(move, change))
        remainder -= shares[-1] * change
    direction = precondition(remainder)
    for (move, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(move, change)) * move
    return direction


def _line_search(problem: KantorovichProblem, dual: Dual, gradient: Array, direction: Array) -> Dual | None:
    """Backtrack until the Armijo condition holds."""
    slope, length = 2 * float(np.vdot(gradient, direction)), 1.0
    if not slope > 0:
        return None
    for _ in range(12):
        trial = problem.dual(dual.potential + length * direction)
        if (gain := trial.value - dual.value) > 0.01 * length * slope:
            return trial
        length *= max(0.1, length * slope / (2 * (length * slope - gain)))
    return None
