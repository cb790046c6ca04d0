"""The stages of an SSPRK step on the devices."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fpsolve.devices.advection import Advection, advect
from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.layout import Layout, Static, compiled
from fpsolve.integrators.ssprk_control import ten_stages


class Operator(NamedTuple):
    """The right-hand side at one time. The `generator` lacks the `source`, and the `stiff` losses.

    There is an advection for each state, on cells of this `shape`. The generator may have all those as one vector.
    """

    generator: DeviceGenerator
    advection: Sequence[Advection]
    shape: Static[tuple[int, ...]]
    source: State | None = None
    stiff: DeviceGenerator | None = None


def stages(
    layout: Layout, operator: Callable[[int], Operator], state: State, slowing: Any, sixth: float
) -> tuple[State, State]:
    """As `ten_stages`. The `operator` is that at so many sixths of the step."""
    return ten_stages(
        state,
        lambda stage, sixths: _euler(layout, operator(sixths), stage, slowing, sixth),
        lambda a, x, b, y: _combined(layout, a, x, b, y),
    )


def advected(operator: Operator, moving: Sequence[Any], step: Any, out: State) -> State:
    """Within a compiled function: `out` after one Euler step of the advection of the `moving` masses."""
    shape, sinks, found = operator.shape.value, out.sinks, []
    before, after = (
        [each for own in cells for each in ([own] if own.shape == shape else own.reshape(-1, *shape))]
        for cells in (moving, out.cells)
    )
    for advection, masses, own in zip(operator.advection, before, after, strict=True):
        own, sinks = advect(advection, masses, step, own, sinks) if advection.streams else (own, sinks)
        found.append(own)
    return State(tuple(found) if moving[0].shape == shape else (jnp.concatenate(found, axis=None),), sinks)


@compiled
def _combined(layout: Layout, a: Any, x: State, b: Any, y: State) -> State:
    return jax.tree.map(lambda one, other: a * one + b * other, x, y)


@compiled
def _euler(layout: Layout, operator: Operator, state: State, slowing: Sequence[Any] | None, step: Any) -> State:
    factors = slowing or [1.0] * len(state.cells)
    moving = [masses * own for masses, own in zip(state.cells, factors, strict=True)]
    after = jax.tree.map(lambda x, change: x + step * change, state, operator.generator(moving))
    after = advected(operator, moving, step, after)
    if operator.source:
        after = jax.tree.map(lambda x, source: x + step * source, after, operator.source)
    if stiff := operator.stiff:
        masses = after.cells[0] / (1 + step * factors[0] * stiff.on_all_cells(stiff.parts[0].losses))
        after = State((masses,), after.sinks + stiff.lost([step * factors[0] * masses]))
    return after
