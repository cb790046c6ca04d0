"""Steps for the method of lines: by RKC or a Rosenbrock method, whichever costs less, or by SSPRK3 under an advection.

A step's error is held to a share of the mass that it moves, so a small disturbance grows at the right rate. That share
follows the grid's own error, and so comparing grids measures both. Steps take no notice of frames, which come by dense
output.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpsolve.errors import EmptiedError, FpsolveError, InputError, SolverError
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.controller import ControllerState, ErrorControl, Integrator, Step
from fpsolve.integrators.dense_output import Window
from fpsolve.integrators.lines.history import History
from fpsolve.integrators.lines.system import Stiffness, System
from fpsolve.integrators.nonlinear import rkc
from fpsolve.integrators.nonlinear.rosenbrock import rosenbrock_step
from fpsolve.integrators.state import Batch, SolverState
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime

_TOLERANCE_PER_ROUGHNESS, _LOOSEST = 0.15, 5e-3
_THIRD_ORDER = 5  # by how much an estimate of second order overstates the error of such a method, at least
_ROUND_OFF = 1e-13  # of the mass
_MOST_NOISE = 1e-9  # likewise, which stiff rates make of it in a step
_EXTINCT = 1e4  # e-folds in the time so far. A trace of mass that falls so fast is on its way to 0 in finite time
_MOST_MASS = 1e100
_RUNAWAY = 1e3  # the growth of the mass since the clock last doubled
_REUSES = 6
_MOST_STEPS_TO_REST = 20_000

Change = Callable[[Array, float], Array]  # of a state, at a share of the step


@dataclass(eq=False)
class LinesState(SolverState):
    """`change` is the rate of change of the window's last state, and `scale` the greatest mass so far.

    `error` is that of the last step alone. It counts in a frame's, since the gap between grids may pass through 0.
    The stiffness `radius` and the `tolerance` of the last step serve for so many `reuses` more.
    """

    controller: ControllerState
    window: Window
    change: Array
    scale: float
    history: History | None = None
    error: float = 0.0
    radius: float = 0.0
    tolerance: float = 0.0
    reuses: int = 0


class TakenStep(NamedTuple):
    """A step and its method. The `radius` sets the stages of an explicit one."""

    step: Step
    is_implicit: bool
    radius: float


class _Moving(NamedTuple):
    masses: Array
    change: Array


class LinesIntegrator(Integrator):
    """One that `seeks_limit` takes less care of the path."""

    error_control = ErrorControl(order=2, greatest_ratio=1.5, greatest_growth=3, remembers=False)
    _stiffness: Stiffness

    def __init__(
        self,
        system: System,
        start: Array,
        breakpoints: Breakpoints,
        since: LinesState | None,
        *,
        seeks_limit: bool = False,
    ) -> None:
        super().__init__(breakpoints, since.controller if since else None)
        self._system, self._terms, self._cells, self._seeks_limit = system, system.terms, system.cells, seeks_limit
        self._delays = sorted({term.delay for term in self._terms.reinjections})
        self._gth: GTHSolver | None = None
        self._measured_at: float | None = None
        self._reached = since or self._first_state(start)

    def _first_state(self, start: Array) -> LinesState:
        system, stiffness = self._system, self._system.stiffness(start, 0.0)
        has_advection = system.scheme.has_advection
        self.controller.next_step = length = 0.1 / (
            system.courant_rate(0.0, stiffness) if has_advection else stiffness.radius
        )
        with np.errstate(all="ignore"):
            change = system.change(start, 0.0, None, length)
        for cell in np.flatnonzero(~np.isfinite(change[: self._cells])):
            place = system.scheme.space.describe_cell(int(cell))
            raise InputError(f"is not a finite number at {place}, t = 0", self._terms.source_key)
        history = (
            History(np.zeros(1), start[None, self._cells :], change[None, self._cells :]) if self._delays else None
        )
        change = system.change(start, 0.0, history, length) if history else change
        return LinesState(
            self.controller.state, Window.at(0.0, start), change, float(start[: self._cells].sum()), history
        )

    @property
    def outflow(self) -> Array:
        """The net flow into each sink."""
        return self._reached.change[self._cells :]

    @property
    def masses(self) -> Array:
        return self._reached.window.state[: self._cells]

    def taken_steps(self, end: float) -> Iterator[TakenStep]:
        return (TakenStep(step, self._is_implicit, self._stiffness.radius) for step in self.steps(end))

    def retake(self, taken: TakenStep) -> float:
        """Take a step that was chosen for another equation, whatever its error ratio is, and return that."""
        self._measure()
        self._is_implicit, self._stiffness = taken.is_implicit, self._stiffness._replace(radius=taken.radius)
        if math.isfinite(ratio := self.attempt(taken.step)):
            self.controller.now = taken.step.end
            self.accept(taken.step)
        return ratio

    def frames(self, times: Array, on_time: OnTime) -> Iterator[Batch]:
        done, steps = 0, self.steps(float(times[-1]))
        while done < len(times):
            while self.now < times[done]:
                on_time(next(steps).end)
            saved, last = self._reached, int(np.searchsorted(times, self.now, "right"))
            if len(saved.window.times) > 1:
                found = saved.window.frames(times[done:last], self._cells, self._terms.sink_signs)
            else:
                found = iter([(saved.window.state[None].copy(), saved.change[None, self._cells :])] * (last - done))
            errors = np.append(saved.error, np.zeros(2 * len(self.outflow)))
            yield from (Batch(states, outflows, np.tile(errors, (len(states), 1)), saved) for states, outflows in found)
            done = last

    def limit(self) -> tuple[Array, Array]:
        """The masses once they have come to rest, and the flows into the sinks."""
        earlier, due = self.masses, 0.0
        try:
            for count, step in enumerate(self.steps(_MOST_MASS)):
                masses, scale = self.masses, self._reached.scale
                if step.end >= due:  # each time that the clock has doubled
                    is_late = step.end * self._stiffness.radius > 1e3 and step.end > 8 * max(self._delays, default=0)
                    if (
                        is_late
                        and np.abs(masses - earlier).sum() <= (_MOST_NOISE if self._is_implicit else 1e-8) * scale
                    ):
                        return masses, self.outflow
                    earlier, due = masses, 2 * step.end
                if count > _MOST_STEPS_TO_REST * (1 if self._is_implicit else 20):
                    break
        except SolverError:  # an attraction that grows with the mass stops the steps long before that overflows
            if self._terms.has_sources and self.masses.sum() > _RUNAWAY * earlier.sum() > 0:
                raise self._unbounded() from None
            raise
        raise SolverError(f"the density has not come to rest by t = {self.now:.3g}, and may never; give [time]")

    def propose(self, end: float) -> Step:
        controller, system, reached = self.controller, self._system, self._reached
        if reached.reuses and not controller.rejections:
            self._stiffness = system.constant_stiffness._replace(radius=reached.radius)
            self._tolerance, self._reuses = reached.tolerance, reached.reuses - 1
        elif self._measured_at != self.now:
            self._measure()
        (first, last), stiffness = controller.piece, self._stiffness
        end = min([end, *(delay for delay in self._delays if delay > self.now)])
        longest = math.inf if self._terms.is_autonomous else (last - first) / 3
        self._is_implicit = False
        if system.scheme.has_advection:
            return controller.propose(end, min(longest, 1 / system.courant_rate(self.now, stiffness)))
        stable = min(rkc.longest_step(stiffness.radius), 1 / (stiffness.advection or 1e-300))
        long, short = (controller.propose(end, each) for each in (longest, min(longest, stable)))
        each = 3e-5 + 4e-9 * self._cells * (4 if stiffness.flows else 1)  # seconds per evaluation
        explicit = rkc.stages_for(short.length, stiffness.radius) * each * long.length / short.length
        if explicit > 8 * each and self._measured_at == self.now and not system.scheme.engine:
            self._gth = self._gth or GTHSolver(system.jacobian(stiffness, self.now, long.length))
            self._is_implicit = 1.5 * self._gth.seconds + 8 * each < _THIRD_ORDER**0.5 * explicit and self._gth.fits()
        self._reuses *= not self._is_implicit
        return long if self._is_implicit else short

    def _measure(self) -> None:
        """That costs as much as a step. While the steps hold still and reactions add little stiffness, it is rare."""
        system, state, times = self._system, self._reached.window.state, self._reached.window.times
        self._measured_at, self._stiffness = self.now, system.stiffness(state, self.now)
        extent = max(system.scheme.space.extent)
        tolerance = max(_TOLERANCE_PER_ROUGHNESS * system.roughness(state), 0.02 / extent**2, 1e-9)
        self._tolerance = min(tolerance, _LOOSEST) ** (0.6 if self._seeks_limit else 1)
        is_even = len(times) > 2 and times[-1] - times[-2] < 1.3 * (times[-2] - times[-3])
        self._reuses = _REUSES if is_even and system.is_mostly_constant(self._stiffness) else 0

    @np.errstate(all="ignore")
    def attempt(self, step: Step) -> float:
        before, cells = self._reached, self._cells

        def change(state: Array, share: float) -> Array:
            return self._system.change(state, self.controller.time_within(step, share), before.history, step.length)

        begins_piece = step.begin > 0 and (step.begin == step.piece[0] or step.begin in self._delays)
        start = _Moving(before.window.state, change(before.window.state, 0) if begins_piece else before.change)
        shift, errors = self._shift(start, change, step)
        if len(shift) > cells:  # a long step magnifies round-off, which would add up in the mass balance
            most = _ROUND_OFF * step.length * self._stiffness.radius * before.scale
            shift[cells + np.abs(shift[cells:]).argmax()] -= np.clip(shift.sum(), -most, most)
        state = start.masses + shift
        if not np.isfinite(mass := float(state[:cells].sum())):
            return math.nan
        late = self._settle_returns(state, step) if before.history else 0.0
        negative = self._without_negatives(state, step)
        after = change(state, 1)
        if 0 < mass < 10 * _ROUND_OFF * before.scale and -after[:cells].sum() * step.end > _EXTINCT * mass:
            state[cells + after[cells:].argmax()] += state[:cells].sum()
            state[:cells], after = 0, change(0 * state, 1)
        if errors is None:
            errors = rkc.rkc_error(start.change, after, shift, step.length)
        error = float(np.abs(errors[:cells]).sum()) + negative + late
        history, scale = before.history, max(before.scale, mass)
        if history:
            history = history.after(step.end, state[cells:], after[cells:], self._delays[-1])
        window = (before.window.restarted() if begins_piece else before.window).after(step.end, state, most=4)
        measured = self._stiffness.radius, self._tolerance, self._reuses
        self._attempted = LinesState(before.controller, window, after, scale, history, error, *measured)
        noise = _ROUND_OFF + min(1e-16 * step.length * self._stiffness.radius, _MOST_NOISE)
        size = scale if self._terms.has_sources or history else max(mass, 1e-30 * scale)
        floor = noise * size + (_ROUND_OFF * float(np.abs(state[cells:]).sum()) if history else 0)
        return error / (self._tolerance * float(np.abs(shift[:cells]).sum()) + floor + 1e-300)

    def accept(self, step: Step) -> None:
        self._reached, self._attempted.controller = self._attempted, self.controller.state
        if self._reached.scale > _MOST_MASS:
            raise self._unbounded()

    def _unbounded(self) -> FpsolveError:
        kind = InputError if self._seeks_limit else SolverError
        return kind(f"makes the mass grow beyond all bounds by t = {self.now:.6g}", self._terms.source_key)

    def _shift(self, start: _Moving, change: Change, step: Step) -> tuple[Array, Array | None]:
        """And its error, if that is known before the rate of change at the end is."""
        if self._system.scheme.has_advection:
            first = step.length * start.change
            second = step.length * change(start.masses + first, 1)
            shift = (first + second + 4 * step.length * change(start.masses + (first + second) / 4, 0.5)) / 6
            return shift, (shift - (first + second) / 2) / _THIRD_ORDER**2
        if not self._is_implicit:
            return rkc.rkc_step(start, change, step.length, rkc.stages_for(step.length, self._stiffness.radius)), None
        self._gth = gth = GTHSolver(self._system.jacobian(self._stiffness, step.begin, step.length), like=self._gth)
        shift, errors = rosenbrock_step(start, change, step.length, lambda length: gth.resolvent(1 / length))
        return shift, errors / _THIRD_ORDER

    def _settle_returns(self, state: Array, step: Step) -> float:
        """Give back exactly what is due. The stages' quadrature misses some, which counts as an error."""
        history, cells, missed = self._reached.history, self._cells, 0.0
        assert history
        if step.length > self._delays[0]:
            flows = self._system.change(state, step.end, None, step.length)[cells:]
            history = history.after(step.end, state[cells:], flows, self._delays[-1])
        for number, term in enumerate(self._terms.reinjections):
            outlet, own = self._terms.sink_of(term.outlet), cells + self._terms.sink_of(term)
            owed = history.at(outlet, step.end - term.delay)[0] + state[own]
            goals, shares = self._system.homes(number, step.end)
            state[goals] += owed * shares
            state[own] -= owed
            is_first = step.end == term.delay or not (step.begin or term.delay)  # which brings what left at once
            missed += 0 if is_first else abs(owed)
        return missed

    def _without_negatives(self, state: Array, step: Step) -> float:
        """What has fallen below 0 is put right, and counts in full towards the step's error."""
        masses = state[: self._cells]
        if masses.min() >= 0:
            return 0.0
        total, cell = masses.sum(), int(masses.argmin())
        negative = np.maximum(masses, 0, out=masses).sum() - total
        if self._terms.has_sources and negative > _ROUND_OFF * self._reached.scale:
            self._require_no_demand(state, cell, step)
        masses *= max(total, 0) / (masses.sum() or 1)
        if total < 0:
            state[self._cells + np.abs(state[self._cells :]).argmax()] += total
        return 2 * float(negative)

    def _require_no_demand(self, state: Array, cell: int, step: Step) -> None:
        """A source may go on taking from an empty cell. No step is short enough for that."""
        if self.controller.rejections >= 3 or step.length < 1e-6 * self.now:
            rates = self._system.change(state, step.end, None, step.length)
            if rates[cell] < -1e-9 * np.abs(rates).max():
                place = self._system.scheme.space.describe_cell(cell)
                cause = f"takes more than there is: the cell at {place} is empty by t = {step.end:.3g}"
                raise EmptiedError(cause, self._terms.source_key)
