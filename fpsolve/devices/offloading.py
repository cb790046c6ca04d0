"""For a case that the host assembles and measures: its products with the generator, taken on the devices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpsolve.devices.advection import Advected, Advection, advected_in, advection_of
from fpsolve.devices.cells import cells_key
from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.layout import Layout, Static, compiled, fetch
from fpsolve.devices.series import DeviceChebyshev, frames_at_once, measured
from fpsolve.devices.stages import Operator, stages
from fpsolve.discretisation.scheme import Scheme
from fpsolve.fluxes.stream_function import gibbs_state
from fpsolve.fluxes.weak_noise import FACE_RATES
from fpsolve.generators.generator import Generator, Loss
from fpsolve.integrators.exponential.driver import States
from fpsolve.integrators.ssprk import Rates
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.progress import OnTime


class DeviceEngine:
    """An `Engine` for one scheme."""

    def __init__(self) -> None:
        self._jumps = cached_method(self._upload_jumps, 2)

    def series(self, generator: Generator, frames: int, *, is_subtracted: bool = False) -> "_Series":
        return _Series(generator, frames, is_subtracted)

    def stages(self, scheme: Scheme) -> "_Stages | None":
        """The devices have mirrors only at the sides of the grid."""
        has_inner_mirrors = any(part.terms.flux.velocity_axes and part.domain.has_walls for part in scheme.parts)
        return None if has_inner_mirrors else _Stages(scheme)

    def jumps(self, generator: Generator, masses: Array) -> Array:
        on_devices = self._jumps(generator)
        return fetch(_product(on_devices, [on_devices.layout.put(masses)]))

    def _upload_jumps(self, generator: Generator) -> DeviceGenerator:
        return DeviceGenerator.from_host(generator.with_exchange(()))


class _Series:
    """A `Method` whose states come from the host, and go back to it."""

    def __init__(self, generator: Generator, frames: int, is_subtracted: bool) -> None:
        self._generator, self._cells = DeviceGenerator.from_host(generator), generator.space.size
        at_once = min(frames, frames_at_once(self._cells))
        self._series = DeviceChebyshev(self._generator, at_once, is_subtracted=is_subtracted)

    def advance(self, state: Array, spans: Array, on_span: OnTime, /) -> States:
        masses, sinks = np.split(state, [self._cells])
        start = measured(self._generator, State((self._generator.layout.put(masses),), 0 * sinks))
        for span, reached in self._series.advance(start, spans, on_span):
            yield span, np.append(fetch(reached.cells[0]), sinks + reached.sinks)


class _Stages:
    """Those of an SSPRK step, whose state comes from the host and goes back to it."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._layout = scheme, Layout.of([scheme.space.size])
        self._operator = cached_method(self._upload, 8)

    def __call__(self, state: Array, rates: Sequence[Rates], factors: Array | None, step: float) -> tuple[Array, Array]:
        """As `ten_stages`, from the masses of the cells and sinks."""
        layout, cells = self._layout, self._scheme.space.size
        start, slowing = (
            State((layout.put(state[:cells]),), layout.copied(state[cells:])),
            None if factors is None else [layout.put(factors)],
        )
        found = stages(layout, lambda k: self._operator(Static(id(rates[k]), rates[k])), start, slowing, step)
        result, last = (np.append(each.cells[0], each.sinks) for each in fetch(found))
        return result, last

    def _upload(self, key: Static[Rates]) -> Operator:
        rates, scheme, size = key.value, self._scheme, self._scheme.space.size
        generator = rates.generator or Generator.without_faces(scheme.space).with_exchange([Loss()] * scheme.sinks)
        source = (
            None
            if generator.source is None
            else State((self._layout.put(generator.cell_source),), generator.source[size:])
        )
        shape, every = scheme.parts[0].space.shape, []
        rows = list(rates.speeds.reshape(-1, *shape))
        for part, advected in zip(scheme.parts, advected_in(scheme), strict=True):
            domain, count = part.domain, len(part.advected) + (1 + FACE_RATES) * len(part.blended)
            own, rows, gibbs = rows[:count], rows[count:], None
            if advected.circulation:
                gibbs = [each.reshape(shape) for each in (domain.space.volumes, *gibbs_state(domain))]
            passes = list(domain.transmissibility > 0) if domain.has_walls else None
            lattice = Static(cells_key(domain.lattice), domain.lattice)
            every.append(_advection(self._layout, advected, lattice, own, passes, gibbs))
        stiff = DeviceGenerator.from_host(rates.stiff) if rates.stiff else None
        jumps = DeviceGenerator.from_host(generator.with_exchange(generator.losses))
        return Operator(jumps, every, Static(shape, shape), source, stiff)


@compiled
def _advection(layout: Layout, advected: Advected, lattice: Static[Lattice], *arrays: Any) -> Advection:
    return advection_of(advected, lattice.value, [1] * lattice.value.ndim, *arrays)[0]


@compiled
def _product(generator: DeviceGenerator, masses: Sequence[Any]) -> Any:
    return generator(masses).cells[0]
