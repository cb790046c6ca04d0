"""The Schrödinger system, by Sinkhorn's iteration with Anderson mixing.

A bridge's masses are ψψ̂, where ψ solves the backward equation and ψ̂ the forward one. The iteration scales ψ̂ to meet
the start, and ψ to meet the target. Both are kept as logarithms, since at small noise they span more than a float does.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.linalg.anderson import Anderson
from fpsolve.runtime.arrays import Array

_MEMORY = 30
_TAILS = 1e-4  # of the peak: the least weight of a cell, without which mixing lets the tails grow into the bulk
_MOST_ITERATIONS = 5000
_PATIENCE, _GAIN = 400, 0.5  # within so many iterations, the residual must fall to this share
_ROUND_OFF = 1e-10  # of the dual objective, relative


class Transitions(Protocol):
    """The transition kernel of an equation from t = 0 to `end`. It takes and gives logarithms."""

    end: float

    def forward(self, masses: Array, times: Array) -> Iterator[Array]:
        """From masses at t = 0 to those at the rising times."""

    def backward(self, values: Array, times: Array) -> Iterator[Array]:
        """From a function at the end to its expectations from each cell, at the falling times."""


class Potentials(NamedTuple):
    """The Schrödinger potentials, between masses that sum to 1."""

    initial: Array  # log ψ̂ at t = 0
    final: Array  # log ψ at the end
    arrival: Array  # log ψ̂ at the end, which is smooth whatever the target
    offset: float  # the mean of log ψ at t = 0
    cost: float  # the dual objective
    residual: float  # by which the target is missed, in L1
    cost_residual: float  # what that can do to the cost
    iterations: int = 0


class SinkhornStalledError(SolverError):
    """`best` is as far as the iteration came."""

    best: Potentials


def logarithm(masses: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(masses)


def quotient(masses: Array, logs: Array) -> Array:
    """log(masses) − logs, and −inf where there is no mass."""
    return np.subtract(logarithm(masses), logs, out=np.full(len(masses), -np.inf), where=masses > 0)


def sinkhorn(
    kernel: Transitions, start: Array, target: Array, arrival: Array, tolerance: float, most: int = _MOST_ITERATIONS
) -> Potentials:
    """From a guess of the `arrival`, until the residual is within the tolerance, in at `most` so many iterations."""
    held, weights = target > 0, np.sqrt(target[target > 0] + _TAILS * target.max())
    mixer, guess = Anderson(len(weights), _MEMORY), arrival.copy()
    best, least, since = _iterate(kernel, start, target, guess), np.inf, 0
    for iteration in range(most):
        if best.residual <= tolerance:
            return best._replace(iterations=iteration)
        if best.residual < _GAIN * least:
            least, since = best.residual, iteration
        elif iteration > since + _PATIENCE:
            break
        move = best.arrival[held] + best.final[held] - np.log(target[held])
        guess[held] = mixer(best.arrival[held], weights * move)
        trial = _iterate(kernel, start, target, guess)
        if not trial.cost >= best.cost - _ROUND_OFF * (1 + abs(best.cost)):
            # A plain step never lowers the dual objective, so a mixed one that does has overshot.
            mixer.forget()
            trial = _iterate(kernel, start, target, best.arrival)
        best = trial
    cause = f"Sinkhorn's iteration has not converged: the bridge still misses the target by {best.residual:.1e} in L1"
    error = SinkhornStalledError(f"{cause}. The noise is too weak, or the equation cannot reach the target")
    error.best = best
    raise error


def _iterate(kernel: Transitions, start: Array, target: Array, arrival: Array) -> Potentials:
    final = quotient(target, arrival)
    _require_reach(final)
    (departure,) = kernel.backward(final, np.zeros(1))
    initial = quotient(start, departure)
    _require_reach(initial)
    (arrival,) = kernel.forward(initial, np.array([kernel.end]))
    held, offset = target > 0, float(start[start > 0] @ departure[start > 0])
    mean = float(target[held] @ final[held])
    misses = np.abs(np.exp(arrival[held] + final[held]) - target[held])
    slack = float(misses @ np.abs(final[held] - mean))
    return Potentials(initial, final, arrival, offset, mean - offset, float(misses.sum()), slack)


def _require_reach(potential: Array) -> None:
    if not potential.max() < np.inf:
        raise SolverError("no path of the equation leads from some of the start to the target")
