"""Walls that move, on the devices: cells that stretch within a compiled function, and the remap to the stated ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp

from fpsolve.devices.cells import Cells
from fpsolve.devices.coefficients import Findings
from fpsolve.devices.layout import Static, compiled, fetch
from fpsolve.devices.masses import DeviceMasses
from fpsolve.devices.model import Model
from fpsolve.discretisation.moving import Sides, moving_axes, relative_terms, sides_at
from fpsolve.levels.remapping import limited_slope, overlaps, remapping_error, slope_weights
from fpsolve.mesh.lattice import Line
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import on_arrays
from fpsolve.terms.moving_wall import bounds_in_time
from fpsolve.terms.sampled import TimeAverage, instant
from fpsolve.terms.terms import Terms

SIDES = "sides"  # among the samples: for each time of an average, those of each moving axis


@dataclass(frozen=True, eq=False, kw_only=True)
class _StretchedLine(Line):
    """Its `edges` are traced."""

    first: Line
    stretch: Any

    @cached_property
    def widths(self) -> Any:
        return self.stretch * self.first.widths

    @cached_property
    def is_even(self) -> bool:
        return self.first.is_even


def sides_of(model: Model, cells: Cells, average: TimeAverage) -> list[dict[int, Sides]]:
    terms = model.terms
    at = partial(sides_at, terms, cells.lattice, times=model.times)
    return [{axis: at(axis, time=min(time, terms.meeting)) for axis in moving_axes(terms)} for time, _ in average]


def as_cells_see(cells: Cells, model: Model, place: int = 0) -> tuple[Cells, Model]:
    """Within a compiled function: the cells and the equation at one of the times of an average."""
    if not model.terms.is_moving:
        return cells, model
    every, lines = (cells.samples or {})[SIDES][place], list(cells.lattice.lines)
    for axis, ((low, high), _) in every.items():
        line, stretch = lines[axis], (high - low) / lines[axis].length
        lines[axis] = _StretchedLine(
            line.name, low + stretch * (line.edges - line.edges[0]), first=line, stretch=stretch
        )
    sides: Any = {axis: lambda time, own=own: own for axis, own in every.items()}
    parts = {name: relative_terms(terms, len(lines), sides) for name, terms in model.parts.items()}
    return replace(cells, grid=Static(None, cells.lattice.with_lines(lines))), replace(model, parts=parts)


def averaged(assembled: Callable[..., Any], cells: Cells, model: Model, average: TimeAverage) -> tuple[Any, Findings]:
    """Between moving walls it is the generators that are averaged, and not the coefficients."""
    if not model.terms.is_moving:
        return assembled(cells, model, average)
    every = [assembled(*as_cells_see(cells, model, k), instant(time)) for k, (time, _) in enumerate(average)]
    if len(every) == 1:
        return every[0]
    generators, findings = zip(*every, strict=True)
    mean = jax.tree.map(lambda *rates: sum(w * each for (_, w), each in zip(average, rates, strict=True)), *generators)
    clipped = jax.tree.map(lambda rates: jnp.maximum(rates, 0), mean)
    parts = [part._replace(sources=own.sources) for part, own in zip(clipped.parts, mean.parts, strict=True)]
    faults = jax.tree.map(lambda *cells: reduce(jnp.minimum, cells), *(each.faults for each in findings))
    return replace(clipped, parts=parts), Findings(faults, {})


def remapped(masses: DeviceMasses, stated: Cells, terms: Terms, times: Array) -> DeviceMasses:
    """As that of the default engine."""
    parts = masses.parts
    for axis in {wall.side.axis for wall in terms.walls}:
        edges, (bounds,) = stated.lattice.lines[axis].edges, bounds_in_time(stated.lattice, terms.walls, axis, times)
        parts = _remap(stated, Static(axis, axis), slope_weights(edges), overlaps(edges, *bounds), parts)
    return DeviceMasses(stated, parts, masses.scale)


def storage_error(masses: DeviceMasses, model: Static[Model]) -> Array:
    return masses.scale * fetch(_storage_error(masses.cells, model, masses.parts)).reshape(1)


@compiled
def _storage_error(cells: Cells, model: Static[Model], parts: Sequence[Any]) -> Any:
    return remapping_error(cells.lattice, model.value.terms.walls, jnp.stack(parts)[None])[0]


@compiled
def _remap(stated: Cells, along: Static[int], weights: Any, pieces: Any, parts: Sequence[Any]) -> tuple[Any, ...]:
    axis, lattice, (cells, goals, *factors) = along.value, stated.lattice, pieces
    shares, moments, *weights = (lattice.along(axis, each) for each in (*factors, *(each[cells] for each in weights)))

    def remap(masses: Any) -> Any:
        masses = stated.layout.spread(masses, axis)
        near = [jnp.take(masses, jnp.clip(cells + step, 0, None), axis, mode="clip") for step in (-1, 0, 1)]
        moved = shares * near[1] + moments * on_arrays(limited_slope, jnp)(*near, *weights)
        return jnp.zeros_like(masses).at[(slice(None),) * axis + (goals,)].add(moved)

    return tuple(map(remap, parts))
