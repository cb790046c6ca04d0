"""Frames of an equation with axes that have no noise: explicit steps while it moves fast, and then a cheaper way."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.resolvent import Eliminator
from fpsolve.discrete.timetable import Timetable
from fpsolve.errors import SolverError
from fpsolve.solvers.marching import Marcher
from fpsolve.solvers.relaxation import relax

_PATIENCE, _HOPELESS = 60, 1e5  # seconds by the cost model
_CALM = 0.05  # the change, while the time doubles, of a density that needs no limiter

Frame = tuple[Array, Array, float]  # the masses, the outflow, and what stopping early may have cost


def march(
    dynamics: Dynamics, start: Array, steady: tuple[Array, Operator] | None, times: Array, timetable: Timetable
) -> Iterator[Frame]:
    """Each time that the clock has doubled, it looks whether the steps can end."""
    marcher, doubt, done = Marcher(dynamics, start, timetable), None, 0
    look, before = math.inf if dynamics.terms.is_driven else marcher.first_span(), start
    while done < len(times):
        if doubt is not None or marcher.now >= times[done]:
            yield marcher.masses / marcher.masses.sum(), marcher.outflow(), doubt or 0.0
            done += 1
            continue
        _require_hope(marcher, look, times[-1])
        marcher.advance(min(float(times[done]), look))
        if marcher.now == look:
            change = float(np.abs(marcher.masses - before).sum())
            if change < _CALM and (steady or (dynamics.edges and dynamics.terms.has_noise)):
                done += yield from _coast(dynamics, marcher, steady, times[done:])
            doubt = _doubt_if_settled(marcher.masses, change, steady, times[-1] / look)
            look, before = 2 * marcher.now, marcher.masses.copy()


def _coast(
    dynamics: Dynamics, marcher: Marcher, steady: tuple[Array, Operator] | None, times: Array
) -> Generator[Frame, None, int]:
    """Exponentials of the unlimited flux, if those cost less and for as long as P stays ≥ 0. Returns their number."""
    equilibrium, chain = steady or (None, dynamics.linear(np.zeros(dynamics.space.size, bool)))
    eliminator, done = Eliminator(chain), 0
    if 0.1 + 10 * eliminator.seconds < marcher.seconds_for(times[-1] - marcher.now) and eliminator.fits(vectors=80):
        with suppress(SolverError):
            state = marcher.masses / marcher.masses.sum()
            for (masses,) in relax(chain, state, equilibrium, times - marcher.now, block=1, is_markov=False):
                marcher.masses[:], marcher.now, done = masses, float(times[done]), done + 1
                yield masses, chain.outflow(masses), 0.0
    return done


def _doubt_if_settled(
    masses: Array, change: float, steady: tuple[Array, Operator] | None, spans_left: float
) -> float | None:
    if change * spans_left < 1e-9 or (change < 1e-15 and not steady):
        return 0.0
    # The limited flux settles a little way from the unlimited one. Farther off, a slow process may be under way.
    away = float(np.abs(masses - steady[0]).sum()) if steady else math.inf
    return away if away < 1e-2 and change < 1e-2 * away + 1e-10 and spans_left > 8 else None


def _require_hope(marcher: Marcher, look: float, end: float) -> None:
    if marcher.seconds_for(end - marcher.now) > _HOPELESS and marcher.seconds_for(look) > _PATIENCE:
        raise SolverError(
            f"an axis without noise needs explicit steps, and to t = {end:g} they would take days; "
            "use an earlier end or fewer cells",
            "time",
        )
