"""Reinjection after a delay, by the method of steps: no step is longer, so what comes back in it is a known source."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fpsolve.devices.cells import Cells
from fpsolve.devices.evolution import Masses, magnus_step, outflow
from fpsolve.devices.generator import VOLUME, DeviceGenerator
from fpsolve.devices.layout import Static, compiled
from fpsolve.devices.masses import DeviceMasses
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.controller import ControllerState, ErrorControl, Integrator, Step
from fpsolve.integrators.exponential.driver import DRAINED
from fpsolve.integrators.lines.history import History
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.sampled import GAUSS, instant

_SHARE_OF_TOLERANCE = 0.05  # for each step
_LEAST_SHARE = 1e-3  # of what the outlets have taken, so that a tolerance stands clear of their round-off


@dataclass(eq=False, kw_only=True)
class DelayState(ControllerState):
    history: History


class MethodOfSteps(Integrator):
    """A step returns just what is due, at a rate that is linear in time.

    Its `error` is by how much the trapezoidal rule misses that, and what has left. The `tolerance` is a share of the
    circulating mass. It shrinks with the cells, so comparing grids measures what these errors add up to.
    """

    error_control = ErrorControl(order=3, greatest_ratio=1.5, greatest_growth=3)

    def __init__(
        self, scheme: DeviceScheme, start: Masses, breakpoints: Breakpoints, tolerance: float, since: DelayState | None
    ) -> None:
        super().__init__(breakpoints, since)
        self._scheme, self._breakpoints, self._tolerance = scheme, breakpoints, _SHARE_OF_TOLERANCE * tolerance
        self.masses, self.error, model = start, 0.0, scheme.model.value
        every = enumerate(model.parts.values())
        self._states = {term: state for state, terms in every for term in terms.reinjections if term.delay}
        self._delays, self._sink_of = [term.delay for term in self._states], model.terms.sink_of
        first = outflow(scheme.generator_at(instant(0.0)), start)
        self._history = since.history if since else History(np.zeros(1), start.sinks[None], first[None])

    @property
    def state(self) -> DelayState:
        return DelayState(self.now, self.controller.next_step, history=self._history)

    def propose(self, end: float) -> Step:
        first_returns = (delay for delay in self._delays if delay > self.now)
        return self.controller.propose(min([end, *first_returns]), min(self._delays))

    def attempt(self, step: Step) -> float:
        due = {term: self._due(term, step) for term in self._states}

        def supplied(generator: DeviceGenerator, half: int) -> DeviceGenerator:
            parts = list(generator.parts)
            for term, state in self._states.items():
                source = _at_point(self._scheme.cells, Static(term.point, term.point), due[term][half])
                parts[state] = parts[state]._replace(
                    sources=parts[state].sources | {(self._sink_of(term), VOLUME): source}
                )
            return replace(generator, parts=parts)

        masses = magnus_step(self._scheme, self._breakpoints, self.masses, step.begin, step.length, supplied)
        flows = outflow(self._scheme.generator_at(instant(self.controller.time_within(step, 1))), masses)
        missed = np.abs(masses.sinks - self.masses.sinks - step.length * (flows + self._history.flows[-1]) / 2)
        error = sum(missed[self._sink_of(term.outlet)] + own[2] for term, own in due.items())
        self._trial = masses, self._history.after(step.end, masses.sinks, flows, max(self._delays)), float(error)
        return error / (self._tolerance * circulating_mass(self._scheme, masses))

    def accept(self, step: Step) -> None:
        self.masses, self._history, self.error = self._trial
        del self._trial

    def _due(self, term: Reinjection, step: Step) -> tuple[float, float, float]:
        """The rates of return for the two exponentials, and the trapezoidal rule's miss."""
        outlet, begin = self._sink_of(term.outlet), step.begin - term.delay
        if step.end <= term.delay:
            return 0.0, 0.0, 0.0
        totals, flows = np.transpose(
            [self._history.at(outlet, begin + s * step.length) for s in (0, GAUSS, 1 - GAUSS, 1)]
        )
        mean = max(totals[-1] + self.masses.sinks[self._sink_of(term)], 0) / step.length
        tilt = np.clip((flows[2] - flows[1]) / 3**0.5, -mean, mean)
        return mean - tilt, mean + tilt, step.length * abs(mean - (flows[0] + flows[-1]) / 2)


def circulating_mass(scheme: DeviceScheme, masses: Masses) -> float:
    """That in the cells, and that which waits to return. Sources and losses may take it far from 1."""
    terms = scheme.model.value.terms
    taken = sum(masses.sinks[terms.sink_of(term.outlet)] for term in terms.reinjections)
    waiting = taken + sum(masses.sinks[terms.sink_of(term)] for term in terms.reinjections)
    return float(max(DeviceMasses(scheme.cells, masses.parts).sum(1)[0] + waiting, _LEAST_SHARE * taken, DRAINED))


@compiled
def _at_point(cells: Cells, point: Static[tuple[float, ...]], mass: Any) -> Any:
    return mass * cells.around(point.value)
