"""Masses on the devices through time: by one exponential, or by Magnus steps of two each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress, repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpsolve.devices.cells import Cells
from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.layout import Layout, Sharded, compiled, compiled_in_place, fetch, launching
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.devices.series import DeviceChebyshev, Reached, measured
from fpsolve.errors import SolverError
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.exponential.action import MOST_NEGATIVE, SETTLED, emptied, with_times_between
from fpsolve.integrators.exponential.driver import DRAINED, Driver
from fpsolve.integrators.magnus import balanced_sources, emptied_by, step_averages
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime, ignore


class Masses(NamedTuple):
    """In the cells of each state, and in the sinks."""

    parts: tuple[Sharded, ...]
    sinks: Array


def outflow(generator: DeviceGenerator, masses: Masses) -> Array:
    """The net flow into each sink."""
    return fetch(_outflow(generator, masses.parts)) if generator.sinks else np.zeros(0)


@compiled
def _outflow(generator: DeviceGenerator, parts: Sequence[Any]) -> Any:
    return generator.lost(parts) - generator.supplies()


def exponential_frames(
    cells: Cells,
    generator: DeviceGenerator,
    start: Masses,
    equilibrium: Sharded | None,
    times: Array,
    frames_at_once: int,
    on_time: OnTime = ignore,
) -> Iterator[Masses]:
    """As `exponential_action`. The series acts on the deviation from the `equilibrium`, if there is one."""
    layout, earlier = generator.layout, start.sinks
    series = DeviceChebyshev(generator, frames_at_once, is_subtracted=equilibrium is not None)
    parts = _difference(layout, start.parts, equilibrium) if equilibrium else start.parts
    first, supplies = measured(generator, State(parts, 0 * earlier)), series.supplies
    total, may_empty = 1.0 if equilibrium else first.total, generator.has_source and bool(fetch(_can_empty(generator)))
    driver = _Driver(_Exchange(generator.sinks, generator.has_source, may_empty), series)  # type: ignore[arg-type]
    visited = with_times_between(times) if may_empty else times
    at_rest = -1.0 if generator.has_source else DRAINED if generator.sinks else SETTLED
    states = _states(driver, first, visited, at_rest, on_time)
    del start, parts, first

    def restored(time: float, state: Reached) -> Masses:
        if may_empty:
            require_non_negative(cells, state.cells, time)
        supplied, lost = total + time * supplies.sum(), state.sinks
        parts, *sums = _without_negatives(layout, state.cells, equilibrium, float(not state.norm < at_rest))
        negative, held = map(float, fetch(sums))
        defect = max(abs(held + lost.sum() - supplied), negative)
        if not defect <= MOST_NEGATIVE * (total + time * abs(supplies).sum()) + DRAINED:
            raise SolverError(f"at t = {time:g} the solver lost mass or positivity by {defect:.1e}")
        taken = np.where(generator.sink_signs * lost > 0, lost, 0)
        scale = max(supplied, 0) / (held + taken.sum() or 1)
        return Masses(_scaled(layout, scale, parts), earlier + scale * taken - time * supplies)

    is_wanted = np.isin(visited, times)
    yield from compress(map(restored, visited.tolist(), states), is_wanted)


class _Exchange(NamedTuple):
    """What a `Driver` asks of its generator."""

    sinks: int
    supplies_cells: bool
    can_empty: bool


class _Driver(Driver):
    """Its states are `Reached`."""

    def _norm(self, state: Any) -> float:
        return state.norm

    def _without_losses(self, state: Any) -> Any:
        return state  # as the series begins without them

    def _emptied(self, state: Any) -> Any:
        with launching():
            return state._replace(cells=jax.tree.map(jnp.zeros_like, state.cells), norm=0.0, total=0.0)


def _states(driver: _Driver, state: Any, times: Array, at_rest: float, on_time: OnTime) -> Iterator[Reached]:
    """At each time, with all the losses so far."""
    now, done = 0.0, 0
    while done < len(times):
        if state.norm < at_rest:
            yield from repeat(state, len(times) - done)
            return
        origin, lost, spans = now, state.sinks, times[done:] - now
        substep: Any = driver.advance(state, spans, lambda span, now=now: on_time(now + span))  # type: ignore[misc]
        for (span, state), wanted in zip(substep, spans, strict=False):
            state, now = state._replace(sinks=lost + state.sinks), times[done] if span == wanted else origin + span
            if span == wanted:
                done += 1
                yield state


@compiled
def _can_empty(generator: DeviceGenerator) -> Any:
    return reduce(jnp.minimum, (generator.on_all_cells(part.sources).min() for part in generator.parts)) < 0


def require_non_negative(cells: Cells, parts: Sequence[Sharded], time: float) -> None:
    """As that of the default engine."""
    negative, norm, cell = fetch(_emptiest(cells, parts))
    if negative > MOST_NEGATIVE * norm:
        raise emptied(cells.lattice, int(cell), time)


@compiled
def _emptiest(cells: Cells, parts: Sequence[Any]) -> tuple[Any, Any, Any]:
    densities = reduce(jnp.minimum, parts) / cells.volumes
    negative, norm = -sum(jnp.minimum(each, 0).sum() for each in parts), sum(abs(each).sum() for each in parts)
    return negative, norm, cells.first(densities == densities.min())


@compiled
def _difference(layout: Layout, parts: Sequence[Any], equilibrium: Any) -> tuple[Any, ...]:
    return (parts[0] - equilibrium,)


@compiled
def _without_negatives(layout: Layout, parts: Sequence[Any], base: Any, share: Any) -> tuple[Any, Any, Any]:
    """With how much was below 0, and the sum of the rest."""
    parts = [share * each + (0 if base is None else base) for each in parts]
    kept = tuple(jnp.maximum(each, 0) for each in parts)
    return kept, -sum(jnp.minimum(each, 0).sum() for each in parts), sum(each.sum() for each in kept)


@compiled_in_place
def _scaled(layout: Layout, scale: Any, parts: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(scale * each for each in parts)


def magnus_step(
    scheme: DeviceScheme,
    breakpoints: Breakpoints,
    masses: Masses,
    now: float,
    step: float,
    supplied: Callable[[DeviceGenerator, int], DeviceGenerator] = lambda generator, half: generator,
) -> Masses:
    """As that of the default engine. The generator of each half may be `supplied` with more sources."""
    generators: Any = map(scheme.generator_at, step_averages(breakpoints, now, step))
    if scheme.model.value.terms.has_sources:
        first, second = generators
        sources = _balanced(first.layout, *([part.sources for part in each.parts] for each in (first, second)))
        generators = [
            replace(each, parts=[part._replace(sources=own) for part, own in zip(each.parts, placed, strict=True)])
            for each, placed in zip((first, second), sources, strict=True)
        ]
    for generator in map(supplied, generators, (0, 1)):
        with emptied_by(now + step):
            masses = next(exponential_frames(scheme.cells, generator, masses, None, np.array([step / 2]), 1))
    return masses


@compiled
def _balanced(layout: Layout, first: Any, second: Any) -> tuple[Any, Any]:
    pairs = jax.tree.map(balanced_sources, first, second)
    return jax.tree.transpose(jax.tree.structure(first), None, pairs)
