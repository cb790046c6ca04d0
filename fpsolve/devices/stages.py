"""The stages of an SSPRK step on the devices."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fpsolve.devices.advection import Advection, Stream, advect, flux_of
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

    def euler(stage: State, sixths: int) -> State:
        own, moving = operator(sixths), slowed(layout, stage.cells, slowing) if slowing else stage.cells
        after = _euler(layout, own, stage, moving, fluxes(layout, own, moving), sixth)
        return _with_stiff_losses(layout, own.stiff, after, slowing, sixth) if own.stiff else after

    return ten_stages(state, euler, lambda a, x, b, y: _combined(layout, a, x, b, y))


@compiled
def slowed(layout: Layout, masses: Sequence[Any], slowing: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each * own for each, own in zip(masses, slowing, strict=True))


def fluxes(layout: Layout, operator: Operator, moving: Sequence[Any]) -> list[list[Any]]:
    """Of each stream of each state. In one function XLA would hold all their parts, or repeat them for each use."""
    return [
        [_flux(layout, each, inverse_gibbs, moving, Static(state, state), operator.shape) for each in streams]
        for state, (streams, inverse_gibbs) in enumerate(operator.advection)
    ]


@compiled
def _flux(layout: Layout, stream: Stream, inverse: Any, moving: Any, state: Static[int], shape: Static[Any]) -> Any:
    return flux_of(stream, inverse, _by_state(moving, shape.value)[state.value])


def advected(operator: Operator, fluxes: Sequence[Any], step: Any, out: State) -> State:
    """Within a compiled function: `out` after one Euler step of these `fluxes`."""
    sinks, found = out.sinks, []
    for advection, flux, own in zip(
        operator.advection, fluxes, _by_state(out.cells, operator.shape.value), strict=True
    ):
        own, sinks = advect(advection, flux, step, own, sinks) if advection.streams else (own, sinks)
        found.append(own)
    is_flat = out.cells[0].shape != operator.shape.value
    return State((jnp.concatenate(found, axis=None),) if is_flat else tuple(found), sinks)


def _by_state(cells: Sequence[Any], shape: tuple[int, ...]) -> Sequence[Any]:
    return cells if cells[0].shape == shape else list(cells[0].reshape(-1, *shape))


@compiled
def _combined(layout: Layout, a: Any, x: State, b: Any, y: State) -> State:
    return jax.tree.map(lambda one, other: a * one + b * other, x, y)


@compiled
def _euler(layout: Layout, operator: Operator, state: State, moving: Any, fluxes: Any, step: Any) -> State:
    after = jax.tree.map(lambda x, change: x + step * change, state, operator.generator(moving))
    after = advected(operator, fluxes, step, after)
    return jax.tree.map(lambda x, source: x + step * source, after, operator.source) if operator.source else after


@compiled
def _with_stiff_losses(layout: Layout, stiff: DeviceGenerator, state: State, slowing: Any, step: Any) -> State:
    steps = step * slowing[0] if slowing else step
    masses = state.cells[0] / (1 + steps * stiff.on_all_cells(stiff.parts[0].losses))
    return State((masses,), state.sinks + stiff.lost([steps * masses]))
