"""Frames of an equation with axes that have no noise: explicit steps while it moves fast, and then a cheaper way."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.timetable import Timetable
from fpsolve.errors import SolverError
from fpsolve.progress import OnTime
from fpsolve.solvers.checkpoint import Memory
from fpsolve.solvers.exponential.relaxation import relax
from fpsolve.solvers.stepping.marching import Marcher

_PATIENCE, _HOPELESS = 60, 1e5  # seconds by the cost model
_CALM = 0.05  # the change, while the time doubles, of a density that needs no limiter

Frame = tuple[Array, Array, float, Memory]  # the masses, the outflow, what stopping early may have cost, the memory


def march(
    dynamics: Dynamics,
    start: Array,
    steady: tuple[Array, Operator] | None,
    times: Array,
    timetable: Timetable,
    since: Memory,
    on_time: OnTime,
) -> Iterator[Frame]:
    """Each time that the clock has doubled, it looks whether the steps can end."""
    marcher, doubt, done = Marcher(dynamics, since.get("masses", start), timetable), since.get("doubt"), 0
    look = since.get("look", math.inf if dynamics.terms.is_driven else marcher.first_span())
    marcher.now, before, change = since.get("now", 0.0), since.get("before", start), since.get("change", math.inf)

    def memory() -> Memory:
        watch = {"look": look, "before": before, "change": change} | ({} if doubt is None else {"doubt": doubt})
        return watch | {"masses": marcher.masses.copy(), "now": marcher.now}

    while done < len(times):
        if doubt is not None or marcher.now >= times[done]:
            yield marcher.masses / marcher.masses.sum(), marcher.outflow(), doubt or 0.0, memory()
            done += 1
            continue
        if not (was_coasting := marcher.now >= look):
            _require_hope(marcher, look, times[-1])
            marcher.advance(min(float(times[done]), look), on_time)
            if marcher.now != look:
                continue
            change = float(np.abs(marcher.masses - before).sum())
        if change < _CALM and (steady or (dynamics.edges and dynamics.terms.has_noise)):
            for masses, outflow in _coast(dynamics, marcher, steady, times[done:], at_any_cost=was_coasting):
                yield masses, outflow, 0.0, memory()
                done += 1
        doubt = _doubt_if_settled(marcher.masses, change, steady, times[-1] / look)
        look, before = 2 * marcher.now, marcher.masses.copy()


def _coast(
    dynamics: Dynamics, marcher: Marcher, steady: tuple[Array, Operator] | None, times: Array, *, at_any_cost: bool
) -> Iterator[tuple[Array, Array]]:
    """Exponentials of the unlimited flux, if those cost less and for as long as P stays ≥ 0."""
    equilibrium, chain = steady or (None, dynamics.linear(np.zeros(dynamics.space.size, bool)))
    eliminator = Eliminator(chain)
    pays = at_any_cost or 0.1 + 10 * eliminator.seconds < marcher.seconds_for(times[-1] - marcher.now)
    if pays and eliminator.fits(vectors=80):
        with suppress(SolverError):
            state = marcher.masses / marcher.masses.sum()
            frames = relax(chain, state, equilibrium, times - marcher.now, block=1, is_markov=False)
            for time, (masses,) in zip(times.tolist(), frames, strict=True):
                marcher.masses[:], marcher.now = masses, time
                yield masses, chain.outflow(masses)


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
        raise SolverError(f"reaching t = {end:g} would take days: {marcher.why_slow()}", "time")
