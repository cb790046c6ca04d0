"""For a case that the host assembles and measures: its products with the generator, taken on the devices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpsolve.devices.advection import DeviceStages
from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.layout import compiled, fetch
from fpsolve.devices.series import DeviceChebyshev, frames_at_once, measured
from fpsolve.discretisation.scheme import Scheme
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.driver import States
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.progress import OnTime


class DeviceEngine:
    """An `Engine` for one scheme."""

    def __init__(self) -> None:
        self._jumps = cached_method(self._upload_jumps, 2)

    def series(self, generator: Generator, frames: int, *, is_subtracted: bool = False) -> "_Series":
        return _Series(generator, frames, is_subtracted)

    def stages(self, scheme: Scheme) -> DeviceStages:
        return DeviceStages(scheme)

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


@compiled
def _product(generator: DeviceGenerator, masses: Sequence[Any]) -> Any:
    return generator(masses).cells[0]
