"""The stages of an SSPRK step on the devices, with the MP5 flux and its blend for weak noise.

The cells are one flat vector. The formulas for a face are the default engine's: they act on shifted slices for the
regular faces, and on gathered values for the listed ones.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpsolve.devices.generator import DeviceGenerator, State, shifted
from fpsolve.devices.layout import Layout, Static, compiled, fetch
from fpsolve.discretisation.scheme import Scheme
from fpsolve.fluxes.mp5 import KEPT_SHARE, AxisFlux, face_flux
from fpsolve.fluxes.stream_function import MOST_RATIO
from fpsolve.fluxes.weak_noise import blend_at
from fpsolve.generators.generator import Generator, Loss
from fpsolve.integrators.ssprk import Rates, ten_stages
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.namespaces import on_arrays


class _Operator(NamedTuple):
    """`Rates` on the devices. `source` is that of the cells and that of the sinks."""

    generator: DeviceGenerator
    axes: Sequence[tuple[Static[int], AxisFlux]]  # each with its stride
    source: State | None
    stiff: DeviceGenerator | None


class DeviceStages:
    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._layout = scheme, Layout.of([scheme.space.size])
        self._operator = cached_method(self._upload, 8)

    def __call__(self, state: Array, rates: Sequence[Rates], factors: Array | None, step: float) -> tuple[Array, Array]:
        """As `ten_stages`, from the masses of the cells and sinks."""
        layout, cells = self._layout, self._scheme.space.size
        slowing = None if factors is None else layout.put(factors)

        def euler(stage: State, sixths: int) -> State:
            return _euler(layout, self._operator(Static(id(rates[sixths]), rates[sixths])), stage, slowing, step)

        def combined(a: float, x: State, b: float, y: State) -> State:
            return _combined(layout, a, x, b, y)

        found = fetch(ten_stages(State((layout.put(state[:cells]),), state[cells:]), euler, combined))
        result, last = (np.append(each.cells[0], each.sinks) for each in found)
        return result, last

    def _upload(self, key: Static[Rates]) -> _Operator:
        rates, scheme, size = key.value, self._scheme, self._scheme.space.size
        generator = rates.generator or Generator.without_faces(scheme.space).with_exchange([Loss()] * scheme.sinks)

        def put(values: Array) -> Any:
            return (
                self._layout.put(values.astype(float))
                if values.shape == (size,) and values.dtype.kind != "i"
                else values
            )

        axes = [
            (Static(each.stride, each.stride), jax.tree.map(put, each._replace(stride=None)))
            for each in scheme.advection.by_axis(rates.speeds)  # type: ignore[attr-defined]
        ]
        source = None if generator.source is None else State((put(generator.source[:size]),), generator.source[size:])
        stiff = DeviceGenerator.from_host(rates.stiff) if rates.stiff else None
        return _Operator(DeviceGenerator.from_host(generator.with_exchange(generator.losses)), axes, source, stiff)


@compiled
def _combined(layout: Layout, a: Any, x: State, b: Any, y: State) -> State:
    return jax.tree.map(lambda one, other: a * one + b * other, x, y)


@compiled
def _euler(layout: Layout, operator: _Operator, state: State, slowing: Any, step: Any) -> State:
    slowing = 1.0 if slowing is None else slowing
    moving = state.cells[0] * slowing
    after = jax.tree.map(lambda x, change: x + step * change, state, operator.generator([moving]))
    if operator.axes:
        fluxes = [_fluxes(stride.value, axis, moving) for stride, axis in operator.axes]
        after = _moved(operator, [(step * regular, step * listed) for regular, listed in fluxes], after)
    if operator.source:
        after = jax.tree.map(lambda x, source: x + step * source, after, operator.source)
    if stiff := operator.stiff:
        masses = after.cells[0] / (1 + step * slowing * stiff.on_all_cells(stiff.parts[0].losses))
        after = State((masses,), after.sinks + stiff.lost([step * slowing * masses]))
    return after


def _fluxes(stride: int, axis: AxisFlux, m: Any) -> tuple[Any, Any]:
    """Across the upper face of each cell if that is regular, and across each of the listed faces."""
    v, (_, cells, signs, ahead), count = axis.speeds, axis.listed, max(len(m) - 5 * stride, 0)
    near = [slice(k * stride, k * stride + count) for k in range(6)]
    regular = on_arrays(face_flux, jnp)(v[near[2]], v[near[3]], *(v[each] * m[each] for each in near))
    speeds = signs * v[cells]
    listed = on_arrays(face_flux, jnp)(speeds[:, 2], speeds[:, 3], *(speeds * m[cells]).T)
    if axis.face_rates is not None:
        rates, (g, i, j, k) = jnp.stack(axis.face_rates), cells.T[1:5]
        share, difference = on_arrays(blend_at, jnp)(rates, m, *near[1:5], 1.0, 1.0)
        regular = share * (regular + difference)
        share, difference = on_arrays(blend_at, jnp)(rates, m, g, i, j, k, 1.0 * (g != i), 1.0 * (k != j))
        listed = jnp.where(ahead == j, share * (listed + difference), 0.0)
    before = min(2 * stride, len(m))
    regular = jnp.pad(regular, (before, len(m) - count - before)) * axis.is_regular
    if defects := axis.defects:
        ratios = jnp.minimum(m * defects.inverse_gibbs, MOST_RATIO)
        regular += defects.onward * ratios + defects.back * shifted(ratios, 0, -stride)
        listed += defects.listed * ratios[defects.upwind]
    return regular, listed


def _moved(operator: _Operator, fluxes: Sequence[tuple[Any, Any]], state: State) -> State:
    """No cell gives more than it holds."""
    (masses,), size = state.cells, len(state.cells[0])
    regular = [(stride.value, flux) for (stride, _), (flux, _) in zip(operator.axes, fluxes, strict=True)]
    behind = jnp.concatenate([axis.listed.cells[:, 2] for _, axis in operator.axes])
    ahead = jnp.concatenate([axis.listed.ahead for _, axis in operator.axes])
    listed = jnp.concatenate([each for _, each in fluxes])
    listed = jnp.where(ahead >= size, jnp.maximum(listed, 0), listed)
    donors = jnp.where(listed >= 0, behind, ahead)
    outgoing = sum(jnp.maximum(flux, 0) - jnp.minimum(shifted(flux, 0, stride), 0) for stride, flux in regular)
    outgoing, held = jnp.asarray(outgoing).at[donors].add(abs(listed)), KEPT_SHARE * jnp.maximum(masses, 0)
    limiters = jnp.where(outgoing > held, held / outgoing, 1.0)
    for stride, flux in regular:
        flux = flux * jnp.where(flux > 0, limiters, shifted(limiters, 0, -stride))
        masses = masses + shifted(flux, 0, stride) - flux
    listed = listed * limiters[donors]
    masses = masses.at[behind].add(-listed).at[ahead].add(listed, mode="drop")
    taken = jax.ops.segment_sum(listed, ahead - size, len(state.sinks))
    return State((jnp.maximum(masses, 0),), state.sinks + taken)
