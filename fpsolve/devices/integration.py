"""The frames of a level on the devices. This is where its integrator is chosen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fpsolve.devices.delays import DelayState, MethodOfSteps, circulating_mass
from fpsolve.devices.evolution import Masses, exponential_frames, magnus_step, outflow
from fpsolve.devices.layout import LocalBlocks, Sharded
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.devices.series import frames_at_once
from fpsolve.devices.ssprk import DeviceSSPRK
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.controller import ControllerState
from fpsolve.integrators.non_autonomous import PlannedStep
from fpsolve.integrators.state import SolverState
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime
from fpsolve.terms.sampled import instant


@dataclass(eq=False)
class DeviceState(SolverState):
    """`blocks` are (state, device, cells…), of this process alone."""

    now: float
    blocks: Any
    sinks: Array
    controller: ControllerState | None = None


class Frame(NamedTuple):
    masses: Masses
    outflow: Array
    step_errors: Array | None  # as `Frames` has them
    state: DeviceState


class Integration:
    """Of one run. The `steps` are the pilot's, where coefficients change with t. `tolerance` is that of any others."""

    def __init__(
        self,
        scheme: DeviceScheme,
        breakpoints: Breakpoints,
        steps: Iterator[PlannedStep],
        tolerance: float,
        on_time: OnTime,
    ) -> None:
        self._scheme, self._breakpoints, self._steps, self._on_time = scheme, breakpoints, steps, on_time
        self._terms, self._tolerance = scheme.model.value.terms, tolerance

    def frames(
        self, start: Masses, now: float, since: ControllerState | None, times: Array, limit: Sharded | None
    ) -> Iterator[Frame]:
        """`limit` is the steady state, if there is one."""
        if self._scheme.model.value.has_advection:
            return self._by_stages(DeviceSSPRK(self._scheme, start, self._breakpoints, since), times)
        if any(term.delay for term in self._terms.reinjections):
            saved = DelayState.expect(since)
            return self._with_delays(
                MethodOfSteps(self._scheme, start, self._breakpoints, self._tolerance, saved), times
            )
        if self._terms.is_autonomous:
            return self._by_series(start, now, times, limit)
        return self._by_steps(start, now, times)

    def _frame(
        self, time: float, masses: Masses, errors: Array | None = None, controller: ControllerState | None = None
    ) -> Frame:
        flows = outflow(self._scheme.generator_at(instant(time)), masses) if self._terms.sinks else np.zeros(0)
        if errors is not None and self._terms.reinjections and not self._terms.is_autonomous:
            # The pilot does not count what it returns, so each round of the mass adds the error that this has.
            errors, size = errors.copy(), circulating_mass(self._scheme, masses)
            for sink in (self._terms.sink_of(term.outlet) for term in self._terms.reinjections):
                errors[1 + sink] += errors[0] * masses.sinks[sink] / size
        return Frame(masses, flows, errors, self._state(time, masses, controller))

    def _state(self, time: float, masses: Masses, controller: ControllerState | None) -> DeviceState:
        return DeviceState(time, LocalBlocks(self._scheme.cells.layout, masses.parts), masses.sinks, controller)

    def _by_series(self, start: Masses, now: float, times: Array, limit: Sharded | None) -> Iterator[Frame]:
        if len(times) and times[0] == now:
            yield self._frame(now, start)
        cells, generator, coming = self._scheme.cells, self._scheme.generator_at(instant(0.0)), times[times > now]
        at_once = min(frames_at_once(self._scheme.model.value.cells), len(coming))
        frames = exponential_frames(
            cells, generator, start, limit, coming - now, at_once, lambda t: self._on_time(now + t)
        )
        del start
        yield from map(self._frame, coming.tolist(), frames)

    def _by_steps(self, masses: Masses, now: float, times: Array) -> Iterator[Frame]:
        errors = None
        for time in times.tolist():
            while now < time:
                step = next(self._steps)
                masses = magnus_step(self._scheme, self._breakpoints, masses, step.begin, step.end - step.begin)
                now, errors = step.end, step.errors
                self._on_time(now)
            yield self._frame(time, masses, errors)

    def _with_delays(self, method: MethodOfSteps, times: Array) -> Iterator[Frame]:
        planned: Any = np.zeros(1 + 2 * len(self._terms.sinks))
        for time in times.tolist():
            while method.now < time:
                step = None if self._terms.is_autonomous else next(self._steps)
                method.advance(step.end if step else time, self._on_time)
                planned = step.errors if step else planned
            errors = np.append(planned[0] + method.error, planned[1:])
            yield self._frame(time, method.masses, errors, method.state)

    def _by_stages(self, ssprk: DeviceSSPRK, times: Array) -> Iterator[Frame]:
        for time in times.tolist():
            ssprk.advance(time, self._on_time)
            state = self._state(time, ssprk.masses, ssprk.state)
            yield Frame(ssprk.solution, ssprk.outflow(), ssprk.scaling_errors(), state)
