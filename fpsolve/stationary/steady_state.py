"""The steady state of an equation that conserves mass, and what the high-order flux adds to any stationary solve."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import SolverError
from fpsolve.fields.breakpoints import STEADY
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.action import MOST_NEGATIVE, MOST_RIPPLES
from fpsolve.integrators.ssprk import SSPRK104
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.markov_limit import LinearSolver, is_direct, markov_limit

Answer = TypeVar("Answer")

_SECONDS_BEFORE_STEPPING = 10  # that a factorisation of the high-order flux may take
_STEPPING_TOLERANCE = 1e-5
_MOST_RATIO = 1e4


def steady_masses(scheme: Scheme, start: Array, method: LinearSolver = None) -> tuple[Array, Generator]:
    """The limit of `start`, whose mass is 1 with any that waits, and its generator without reinjection."""
    masses, generator = solve_steady(scheme, partial(markov_limit, start=scheme.returned(start), method=method), method)
    if not np.isfinite(masses).all() or (not scheme.is_markov and abs(np.abs(masses).sum() - 1) > MOST_NEGATIVE):
        raise SolverError("the steady state did not converge")
    # What is negative is far below the tolerance. Its size is a better guess than 0, beside which KL is infinite.
    masses, terms = np.abs(masses), scheme.terms
    waiting = sum(term.delay * generator.lost(masses)[terms.sink_of(term.outlet)] for term in terms.reinjections)
    return masses / (masses.sum() + waiting), generator


def solve_steady(
    scheme: Scheme, limit_of: Callable[[Generator], Array], method: LinearSolver
) -> tuple[Array, Generator]:
    """The limit of the scheme's linear form with any reinjection, and that form without it.

    A high-order flux has negative rates, which multigrid cannot take. If it is too large to factorise, the limit of the
    first-order flux is stepped on in time.
    """
    nowhere = np.zeros(scheme.space.size, bool)

    def limit(generator: Generator) -> Array:
        return limit_of(scheme.recycling(generator))

    generator, may_step = scheme.linear(nowhere), not (scheme.is_markov or scheme.terms.reinjections)
    if may_step and not is_direct(GTHSolver(generator), method, _SECONDS_BEFORE_STEPPING):
        guess = limit(scheme.first_order)
        return guess if _negative(guess).any() else _stepped_limit(scheme, guess), generator

    def solve(generator: Generator) -> tuple[tuple[Array, Generator], Array]:
        masses = limit(generator)
        oscillates = not -masses[masses < 0].sum() <= MOST_RIPPLES * np.abs(masses).sum()
        return (masses, generator), ~(masses >= -MOST_RIPPLES * masses.max()) & oscillates

    masses, generator = with_order_reduction(scheme, solve, nowhere, generator)
    if not scheme.is_markov and _negative(masses).any():
        masses = limit(_patankar(generator, masses))
    return masses, generator


def _patankar(generator: Generator, masses: Array) -> Generator:
    """A Markov chain that has the generator's flows at these masses, wherever they are well above 0.

    By Patankar's trick, a negative flow from one cell counts as a positive flow from the other, in proportion to what
    that one holds. So ripples in the tails are limited with no loss of mass, and the rest keeps its order.
    """
    below, above = (np.maximum(masses, 0)[cells] for cells in generator.faces)

    def turned(rates: Array, origins: Array, goals: Array) -> Array:
        return np.maximum(-rates, 0) * (origins / (np.maximum(goals, origins / _MOST_RATIO) + 1e-300))

    forward = np.maximum(generator.forward, 0) + turned(generator.backward, above, below)
    return generator.with_face_rates(
        forward, np.maximum(generator.backward, 0) + turned(generator.forward, below, above)
    )


def with_order_reduction(
    scheme: Scheme, solve: Callable[[Generator], tuple[Answer, Array]], troubled: Array, first: Generator | None = None
) -> Answer:
    """A posteriori limiting. `solve` gives an answer, and the cells where it is out of bounds.

    The flux drops to first order near those `troubled` cells. Their region grows until none is left, at worst to a
    whole Markov chain, whose answers are always in bounds. `first` is the first linear form, if that is at hand.
    """
    for attempt in range(12):
        answer, wrong = solve(first if first and not attempt else scheme.linear(troubled))
        if not wrong.any() or scheme.is_markov:
            return answer
        wrong = wrong.reshape(scheme.space.shape)
        for axis in list(range(wrong.ndim)) * attempt:
            wrong = wrong | np.roll(wrong, 1, axis) | np.roll(wrong, -1, axis)
        troubled = troubled | wrong.ravel()
    return solve(scheme.first_order)[0]


def _negative(masses: Array) -> Array:
    return ~(masses >= -MOST_NEGATIVE / 10 / len(masses) * np.abs(masses).sum())


def _stepped_limit(scheme: Scheme, guess: Array) -> Array:
    """March the first-order `guess` to a steady state of the high-order flux.

    Modes that are too slow to relax keep an error of first order, which the comparison of grids sees.
    """
    ssprk = SSPRK104(scheme, np.append(guess, np.zeros(scheme.sinks)), STEADY)
    span, before = ssprk.crossing_time(), guess
    for _ in range(24):
        ssprk.advance(ssprk.now + span)
        masses = ssprk.solution[: len(guess)]
        if np.abs(masses - before).sum() <= _STEPPING_TOLERANCE * masses.sum():
            return masses
        span, before = max(span, ssprk.now / 4), masses
    raise SolverError("the steady state did not converge")
