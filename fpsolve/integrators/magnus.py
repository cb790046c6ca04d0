"""Blanes and Moan's commutator-free Magnus method, for dm/dt = A(t) m + s(t).

A step is two exponentials, each of a mean of the generator over the Gauss points. It is of fourth order, stable at any
step, keeps P ≥ 0, and is exact while the coefficients are constant.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import EmptiedError
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.action import exponential_action, signed_action
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.terms.sampled import TimeAverage

Mean = Callable[[TimeAverage], Generator]

_NODES, _WEIGHTS = (0.5 - 3**0.5 / 6, 0.5 + 3**0.5 / 6), (0.5 + 3**-0.5, 0.5 - 3**-0.5)


def magnus_averages(now: float, step: float) -> list[TimeAverage]:
    """Those of a step's two exponentials, each of which lasts half of it."""
    times = [now + node * step for node in _NODES]
    return [tuple(zip(times, weights, strict=True)) for weights in (_WEIGHTS, _WEIGHTS[::-1])]


def step_averages(breakpoints: Breakpoints, now: float, step: float) -> list[TimeAverage]:
    """The same, clear of any jump at the step's ends."""
    piece = breakpoints.piece_at(now)
    first_time, last_time = (breakpoints.clear_of_ends(time, *piece) for time in (now, now + step))
    return magnus_averages(first_time, last_time - first_time)


def balanced_sources(first: Array, second: Array) -> tuple[Array, Array]:
    """Those of a step's two exponentials, in the cells.

    One weight is negative, so the mean of a source that rises steeply can be negative too. The other exponential then
    makes up for it. That keeps what each cell gets in the whole step, and takes nothing from an empty one.
    """
    xp = namespace_of(first)
    is_never_negative = xp.minimum(first, second) >= (1 + 1e-9) * _WEIGHTS[1] / _WEIGHTS[0] * xp.maximum(first, second)
    early, late = (xp.where(is_never_negative, xp.minimum(each, 0), 0) for each in (first, second))
    return first + (late - early), second + (early - late)


def _generators(scheme: Scheme, mean: Mean, breakpoints: Breakpoints, now: float, step: float) -> Iterable[Generator]:
    """Those of a step's two exponentials."""
    generators = map(mean, step_averages(breakpoints, now, step))
    if not scheme.terms.has_sources:
        return generators  # one in memory at a time
    first, second = generators
    if first.source is None or second.source is None:
        return first, second
    sources = np.array([first.source, second.source])
    supplied = sources[:, : scheme.space.size]
    supplied[:] = balanced_sources(*supplied)
    return [each.with_exchange(each.losses, source) for each, source in zip((first, second), sources, strict=True)]


@contextmanager
def emptied_by(end: float) -> Iterator[None]:
    """An exponential knows only its own time, and not that of the step."""
    try:
        yield
    except EmptiedError as error:
        raise EmptiedError(f"{error.cause.rpartition(' = ')[0]} = {end:.3g}") from None


def magnus_step(scheme: Scheme, mean: Mean, breakpoints: Breakpoints, state: Array, now: float, step: float) -> Array:
    for generator in _generators(scheme, mean, breakpoints, now, step):
        method = scheme.engine.series(generator, 1) if scheme.engine else None
        with emptied_by(now + step):
            state = next(exponential_action(generator, state, None, np.array([step / 2]), block=1, method=method))[0]
    return state


def signed_magnus_step(
    scheme: Scheme, mean: Mean, breakpoints: Breakpoints, state: Array, now: float, step: float
) -> Array:
    """For a state of either sign."""
    for generator in _generators(scheme, mean, breakpoints, now, step):
        state = next(signed_action(generator, state, None, np.array([step / 2])))
    return state
