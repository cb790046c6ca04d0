"""Masses on the devices through time: by one exponential, or by Magnus steps of two each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpsolve.devices.assembly import Model, assemble
from fpsolve.devices.cells import Cells
from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.layout import Layout, Sharded, Static, compiled, compiled_in_place, fetch
from fpsolve.devices.series import DeviceChebyshev, Reached, measured
from fpsolve.errors import SolverError
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.exponential.action import MOST_NEGATIVE, SETTLED
from fpsolve.integrators.exponential.driver import DRAINED, MOST_FAILURES, SOLVER_PRECISION, within_reach
from fpsolve.integrators.magnus import step_averages
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime, ignore
from fpsolve.terms.sampled import TimeAverage


class Masses(NamedTuple):
    """In the cells of each state, and in the sinks."""

    parts: tuple[Sharded, ...]
    sinks: Array


def generator_at(cells: Cells, model: Static[Model], average: TimeAverage) -> DeviceGenerator:
    generator, faults = _assembled(cells, model, average)
    when = "" if model.value.terms.is_autonomous else f", t = {average[0][0]:.6g}"
    for (key, complaint), cell in fetch(faults).items():
        cells.refuse_at(cell, complaint, key, when)
    return generator


@compiled
def _assembled(cells: Cells, model: Static[Model], average: TimeAverage) -> Any:
    return assemble(cells, model.value, average)


def outflow(generator: DeviceGenerator, masses: Masses) -> Array:
    """The net flow into each sink."""
    return fetch(_outflow(generator, masses.parts)) if generator.sinks else np.zeros(0)


@compiled
def _outflow(generator: DeviceGenerator, parts: Sequence[Any]) -> Any:
    return generator.lost(parts) - generator.supplies()


def exponential_frames(
    generator: DeviceGenerator,
    start: Masses,
    equilibrium: Sharded | None,
    times: Array,
    frames_at_once: int,
    on_time: OnTime = ignore,
) -> Iterator[Masses]:
    """As `exponential_action`. The series acts on the deviation from the `equilibrium`, if there is one."""
    layout, earlier, lost = generator.layout, start.sinks, np.zeros(generator.sinks)
    series = DeviceChebyshev(generator, frames_at_once, is_subtracted=equilibrium is not None)
    state = measured(
        generator, State(_difference(layout, start.parts, equilibrium) if equilibrium else start.parts, lost)
    )
    total, supplies = 1.0 if equilibrium else state.total, series.supplies
    at_rest = -1.0 if generator.has_source else DRAINED if generator.sinks else SETTLED
    now, longest, failures, ahead = 0.0, np.inf, 0, list[tuple[float, Reached]]()
    del start

    def restored(time: float) -> Masses:
        known, is_at_rest = total + time * supplies.sum() - lost.sum(), state.norm < at_rest
        parts, negative, held = _without_negatives(layout, state.cells, equilibrium, float(not is_at_rest))
        negative, held = map(float, fetch((negative, held)))
        if (
            not (defect := max(abs(held - known), negative))
            <= MOST_NEGATIVE * (total + time * abs(supplies).sum()) + DRAINED
        ):
            raise SolverError(f"at t = {time:g} the solver lost mass or positivity by {defect:.1e}")
        taken = np.maximum(lost, 0)
        scale = max(total + time * supplies.sum(), 0) / (held + taken.sum() or 1)
        return Masses(_scaled(layout, scale, parts), earlier + scale * taken - time * supplies)

    for done, time in enumerate(times.tolist()):
        while now < time and not state.norm < at_rest:
            if not ahead:
                origin, before, spans = now, lost, within_reach(times[done:] - now, longest)
                ahead, failures = series.advance(state, spans, lambda span, now=now: on_time(now + span)), failures + 1  # type: ignore[misc]
                if failures > MOST_FAILURES:
                    raise SolverError(f"the solver did not converge over a time of {spans[0]:g}")
                # The error is a share of the mass at the start, so what survives must stand clear of it.
                least = SOLVER_PRECISION.least_survival * state.norm * (generator.sinks > 0)
                if ahead and ahead[-1][1].norm < least:
                    longest, ahead = ahead[-1][0] / 4, [each for each in ahead if each[1].norm >= least]
                elif ahead:
                    longest *= 1.5
                continue
            span, state = ahead.pop(0)
            now, lost, failures = time if span == time - origin else origin + span, before + state.sinks, 0
        yield restored(time)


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
    cells: Cells, model: Static[Model], breakpoints: Breakpoints, masses: Masses, now: float, step: float
) -> Masses:
    """As that of the default engine."""
    generators: Any = (generator_at(cells, model, each) for each in step_averages(breakpoints, now, step))
    if model.value.terms.has_sources:
        first, second = generators
        sources = _balanced(cells.layout, *([part.sources for part in each.parts] for each in (first, second)))
        generators = [
            replace(each, parts=[part._replace(sources=own) for part, own in zip(each.parts, placed, strict=True)])
            for each, placed in zip((first, second), sources, strict=True)
        ]
    for generator in generators:
        masses = next(exponential_frames(generator, masses, None, np.array([step / 2]), 1))
    return masses


@compiled
def _balanced(layout: Layout, first: Any, second: Any) -> tuple[Any, Any]:
    """Where the mean of a source that rises steeply is negative, the other exponential makes up for it."""

    def with_deficits(own: Any, other: Any) -> Any:
        return jnp.maximum(own, 0) + jnp.minimum(other, 0)

    return jax.tree.map(with_deficits, first, second), jax.tree.map(with_deficits, second, first)
