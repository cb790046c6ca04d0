"""The steady state of any equation that has one, and its current."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.timetable import STEADY
from fpsolve.errors import SolverError
from fpsolve.solvers.exponential.relaxation import MOST_NEGATIVE
from fpsolve.solvers.stationary.deep_wells import limit_in_wide_numbers
from fpsolve.solvers.stepping.marching import Marcher

Answer = TypeVar("Answer")

_WORTH_ELIMINATING = {False: 0.3, True: 10}  # seconds in 3D and 4D, by whether an axis is carried
_MARCHING_TOLERANCE = 1e-5
_IMPASSABLE = 1e-150  # the mass of a cell on a barrier that the least shift might notice


def steady_masses(dynamics: Dynamics, start: Array) -> tuple[Array, Operator]:
    """The limit of `start`, and the chain whose steady state it is."""
    nowhere = np.zeros(len(start), bool)
    if not dynamics.carried:
        return _markov_limit(dynamics.operator, start), dynamics.operator
    if not _is_affordable(eliminator := Eliminator(dynamics.linear(nowhere)), carried=True):
        return _marched_limit(dynamics, _markov_limit(dynamics.linear(~nowhere), start)), eliminator.operator

    def solve(chain: Operator) -> tuple[tuple[Array, Operator], Array]:
        masses = _limit(eliminator := Eliminator(chain), eliminator.resolvent(eliminator.least_shift), start)
        return (masses, chain), ~(masses >= -MOST_NEGATIVE / 10 / len(masses))

    masses, chain = within_bounds(dynamics, solve, nowhere)
    if not abs(np.abs(masses).sum() - 1) < MOST_NEGATIVE:
        raise SolverError("the steady state did not converge")
    # What is negative is far below the tolerance. Its size is a better guess than 0, beside which KL is infinite.
    return np.abs(masses) / np.abs(masses).sum(), chain


def within_bounds(dynamics: Dynamics, solve: Callable[[Operator], tuple[Answer, Array]], rough: Array) -> Answer:
    """`solve` gives an answer, and the cells where it is out of bounds. The flux drops to first order near those.

    That region grows until none is left, at worst to a whole Markov chain, whose answers are always in bounds.
    """
    for attempt in range(12):
        answer, wrong = solve(dynamics.linear(rough))
        if not wrong.any() or not dynamics.carried:
            return answer
        wrong = wrong.reshape(dynamics.space.shape)
        for axis in list(range(wrong.ndim)) * attempt:
            wrong = wrong | np.roll(wrong, 1, axis) | np.roll(wrong, -1, axis)
        rough = rough | wrong.ravel()
    return solve(dynamics.linear(np.ones_like(rough)))[0]


def _is_affordable(eliminator: Eliminator, *, carried: bool) -> bool:
    is_flat = sum(count > 1 for count in eliminator.operator.space.extent) <= 2
    return (is_flat or eliminator.seconds < _WORTH_ELIMINATING[carried]) and eliminator.fits()


def _markov_limit(operator: Operator, start: Array) -> Array:
    eliminator = Eliminator(operator)
    limit: Callable[[Array], Array]
    if _is_affordable(eliminator, carried=False):
        limit = eliminator.resolvent(eliminator.least_shift)
    else:
        from fpsolve.solvers.iterative.aggregation import aggregated_limit

        limit = partial(aggregated_limit, operator, shift=eliminator.least_shift)
    masses = _limit(eliminator, limit, start)
    return masses / masses.sum()


def _limit(eliminator: Eliminator, in_doubles: Callable[[Array], Array], start: Array) -> Array:
    masses = in_doubles(start)
    return limit_in_wide_numbers(eliminator, start) if _is_trapped(eliminator.operator, masses, in_doubles) else masses


def _is_trapped(operator: Operator, masses: Array, limit: Callable[[Array], Array]) -> bool:
    """Whether another start with the same mass in each region has another limit, as behind a very high barrier."""
    if np.abs(masses[operator.exit_rates != 0]).min(initial=1) > _IMPASSABLE:
        return False
    parts, other = operator.parts(), np.random.default_rng(0).random(len(masses))
    other *= (np.bincount(parts, masses) / np.bincount(parts, other))[parts]
    return bool(np.abs(limit(other) - masses).sum() > 1e-8)


def _marched_limit(dynamics: Dynamics, guess: Array) -> Array:
    """From the first-order limit. What is too slow to be put right stays of first order, and grids differ by it."""
    marcher = Marcher(dynamics, guess, STEADY)
    span, before = marcher.first_span(), guess
    for _ in range(24):
        marcher.advance(marcher.now + span)
        if np.abs(marcher.masses - before).sum() < _MARCHING_TOLERANCE:
            break
        span, before = max(span, marcher.now / 4), marcher.masses.copy()
    else:
        raise SolverError("the steady state did not converge")
    return marcher.masses / marcher.masses.sum()


def net_flows(operator: Operator, masses: Array) -> tuple[Array, Array]:
    """Along each link between cells: the net flow, and the sum of the flows both ways."""
    below, above = operator.faces
    padded = np.append(masses, np.zeros(operator.sinks))
    there, back = operator.forward * padded[below], operator.backward * padded[above]
    within = above < len(masses)
    return (there - back) * within, (np.abs(there) + np.abs(back)) * within
