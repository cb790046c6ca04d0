"""Steps in time for linear equations with noise whose coefficients depend on t.

Each step is by the Magnus method or by SDIRK4, whichever costs less. Both are of fourth order and stable at any step.
The coarsest grid of a run plans the steps for all, since the error in time hardly depends on the cells. It does so by
step doubling: two solutions run side by side, one with half the steps of the other. Their gap estimates the global
error, which leaves out all that the equation has since forgotten.

Where frames lie closer than the steps need to, the steps pass over them, and dense output gives them. The solution by
halved steps shows how good that is, in the middle of each step.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import EmptiedError
from fpsolve.generators.generator import Generator
from fpsolve.integrators import dense_output
from fpsolve.integrators.controller import ControllerState, ErrorControl, Integrator, Step
from fpsolve.integrators.dense_output import Window
from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.integrators.exponential.chebyshev import Chebyshev
from fpsolve.integrators.exponential.driver import DRAINED
from fpsolve.integrators.magnus import magnus_step, signed_magnus_step
from fpsolve.integrators.sdirk import SDIRK4, step_seconds
from fpsolve.integrators.state import Batch, SolverState
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.progress import OnTime

_ERROR_PER_GAP = 1.4  # 16/15 at fourth order, and 2 at the first, to which stiffness can lower it
_OUTFLOW_ERROR_PER_GAP = 3.4  # at order 1/2, as beside a boundary whose density changes
_WORTH_OF_STIFF_ACCURACY = 20  # the cost of an implicit step over that of exponentials, up to which it pays
_NEGATIVE = 1e-3  # of the tolerance
_SLOPE = 4  # the greatest slope of the error of dense output, over its value in the middle of a step of length 1
_MOST_FOLDS = 10  # e-folds by which the mass may fall in a step, so that what is left stands clear of round-off


@dataclass(eq=False)
class SolutionPair(SolverState):
    """The solution by halved steps and by `whole` ones, their L1 `gap`, and the mass that it is measured against.

    The `window` has the first at the ends of the whole steps. Dense output is good for steps of up to `dense_length`.
    """

    window: Window
    whole: Array
    gap: float
    scale: float
    dense_length: float = 0.0

    @property
    def halved(self) -> Array:
        return self.window.state


@dataclass(eq=False)
class PlannerState(SolverState):
    controller: ControllerState
    pair: SolutionPair


class PlannedStep(NamedTuple):
    begin: float
    end: float
    is_implicit: bool
    most_negative: float  # the share of the mass that an implicit step may leave below 0
    begins_piece: bool = False
    has_sound_rate: bool = False  # for dense output
    is_dense: bool = False  # whether it passes over frames
    errors: Array | None = None  # if it reaches any: the global ones, as `Frames.step_errors` has them
    planner: PlannerState | None = None  # likewise
    is_signed: bool = False  # whether the state may be of either sign, so that the step is strictly linear


@dataclass(eq=False)
class FollowerState(SolverState):
    """Of a grid that takes the planned steps, after one that has reached a frame."""

    window: Window
    errors: Array
    is_dense: bool


class StepPlanner(Integrator):
    """Integrates on the scheme of `sdirk` to about `tolerance`, by the methods that cost the `finest` less.

    Exponentials keep P ≥ 0 and are cheap on a large grid. Implicit steps stay long where the density lags little.
    With a source, the tolerance is a share of the greatest mass so far, unless it `is_absolute`.

    For devices there are only exponentials, and no dense output. Their cells may be `finer` than the `finest`, by a
    factor along each axis.
    """

    error_control = ErrorControl(order=4, greatest_ratio=2, greatest_growth=3)

    def __init__(
        self,
        sdirk: SDIRK4,
        start: Array,
        finest: Scheme,
        tolerance: float,
        since: PlannerState | None = None,
        *,
        is_absolute: bool = False,
        finer: float | None = None,
    ) -> None:
        coarse, breakpoints = sdirk.scheme, sdirk.breakpoints
        super().__init__(breakpoints, since.controller if since else None)
        self._coarse, self._finest, self._breakpoints, self._cells = coarse, finest, breakpoints, coarse.space.size
        self._tolerance, self._is_absolute, self._has_sources = tolerance, is_absolute, coarse.terms.has_sources
        scale = float(start[: self._cells].sum()) if self._has_sources else 1.0
        self._pair = since.pair if since else SolutionPair(Window.at(0.0, start), start, 0.0, scale)
        self._sdirk, self._series = sdirk, Chebyshev(finest.generator, None)
        self._implicit_cost = step_seconds(finest.generator)
        sinks = zip(finest.terms.sinks, finest.generator.losses, strict=True)
        self._changing_loss = (finer or 1) ** 2 * max(
            (loss.rates.max(initial=0) for term, loss in sinks if not term.is_autonomous), default=0
        )
        self._is_for_devices = bool(finer or finest.engine)
        self._is_constant, self._least_scale = (
            cached_method(self._find_constancy, 1),
            cached_method(self._mass_supplied, 1),
        )

    def plan(self, times: Array) -> Iterator[PlannedStep]:
        """Steps that reach each of the `times`."""
        self._end, self._coming = float(times[-1]), times[times > self.now]
        for step in self.steps(self._end):
            if step.end < self._coming[0]:
                yield self._planned
            else:
                self._coming = self._coming[np.searchsorted(self._coming, step.end, "right") :]
                yield self._planned._replace(
                    errors=self._errors(), planner=PlannerState(self.controller.state, self._pair)
                )

    def propose(self, end: float) -> Step:
        controller, (first, last), frame = self.controller, self.controller.piece, float(self._coming[0])
        if self.now == first and not controller.rejections and self._is_constant(first, last):
            controller.next_step = math.inf  # since exponentials are then exact
        controller.next_step = min(controller.next_step, last - first)
        has_dense_output = self._finest.space.size <= dense_output.MOST_CELLS and not self._is_for_devices
        if self.now > first and len(self._coming) > 1 and has_dense_output:
            step = controller.propose(end, self._pair.dense_length or frame - self.now)
            if step.end >= self._coming[1]:
                return step
        if not self._changing_loss or self._is_constant(first, last):
            return controller.propose(frame)
        # A stiff exchange leaves a boundary layer of error, which spoils the outflow. It dies down in short last steps.
        shortest = max((last - first) * self._relative_tolerance(self._pair.scale) ** (2 / 3), 1 / self._changing_loss)
        if self._is_for_devices:  # whose exponentials lag until a step is shorter than the exchange
            shortest = 0.25 / self._changing_loss
        return controller.propose(frame, max((frame - self.now) / 2, shortest))

    def attempt(self, step: Step) -> float:
        before, cells, middle = self._pair, self._cells, (step.begin + step.end) / 2
        planned = PlannedStep(
            step.begin,
            step.end,
            self._prefers_implicit(step),
            max(_NEGATIVE * self._relative_tolerance(before.scale), TIME_TOLERANCE / 10),
            begins_piece=step.begin == step.piece[0],
            has_sound_rate=not self._changing_loss,
            is_dense=step.end > self._coming[0],
        )
        try:
            whole, rate = take_step(self._sdirk, before.whole, planned)
            self._planned = planned = planned._replace(is_implicit=rate is not None)
            halfway = take_step(self._sdirk, before.halved, planned._replace(end=middle))[0]
            halved, rate = take_step(self._sdirk, halfway, planned._replace(begin=middle))
        except EmptiedError:  # which may be the fault of so long a step
            if step.length < (step.piece[1] - step.piece[0]) / 200:
                raise
            return math.nan
        gaps, scale = np.abs(halved - whole), before.scale
        if self._has_sources:
            scale = max(scale, float(halved[:cells].sum()), self._least_scale(*step.piece), DRAINED)
            if not self._is_absolute:
                gaps[cells:] *= scale / max(np.abs(halved[cells:]).sum(), scale)
        window = _after(before.window, planned, halved, rate)
        dense_ratio = self._dense_ratio(window, step, halfway, scale)
        dense_length = step.length * min(0.9 * (dense_ratio + 1e-30) ** (-1 / len(window.times)), 2)
        self._attempted = after = SolutionPair(window, whole, float(gaps.sum()), scale, dense_length)
        # A step passes if the gap is small, or else if it grows no faster than the run can afford.
        allowed = self._relative_tolerance(scale) * scale / 2
        growth = (after.gap - before.gap - 3 * TIME_TOLERANCE * scale) / (allowed * step.length / self._end)
        ratio = min(after.gap / allowed, max(growth, 0.25))
        ratio = max(ratio, self._ratio_of_survivors(before, after, step)) if self._coarse.sinks else ratio
        return dense_ratio if planned.is_dense and dense_ratio > self.error_control.greatest_ratio else ratio

    def accept(self, step: Step) -> None:
        self._earlier, self._pair = self._pair, self._attempted

    def _dense_ratio(self, window: Window, step: Step, halfway: Array, scale: float) -> float:
        """The error of dense output over what is allowed. It keeps the errors in `_misses`, as `_errors` has them."""
        if len(window.times) < 2:
            return math.inf
        cells = self._cells
        misses = np.abs(window.weights(np.array([(step.begin + step.end) / 2]))[0][0] @ window.table - halfway)
        self._misses = np.concatenate([[misses[:cells].sum()], misses[cells:], _SLOPE * misses[cells:] / step.length])
        mass = scale if self._has_sources else max(float(halfway[:cells].sum()), DRAINED)
        of_sinks = np.maximum(misses[cells:] - 1e-14 * np.abs(halfway[cells:]), 0).sum()
        return float(self._misses[0] + _SLOPE * of_sinks) / (self._relative_tolerance(scale) * mass / 2)

    def _relative_tolerance(self, scale: float) -> float:
        return self._tolerance / max(scale, DRAINED) if self._is_absolute else self._tolerance

    def _prefers_implicit(self, step: Step) -> bool:
        """Where a stiff exchange changes in time, exponentials lag behind it, and their order falls to 1 or less."""
        if self._is_for_devices or self._is_constant(*step.piece):
            return False
        is_stiff = self._changing_loss * step.length > 1 or self._coarse.terms.is_moving
        worth = _WORTH_OF_STIFF_ACCURACY if is_stiff else 1
        return self._implicit_cost < worth * 4 * self._series.cost(np.array([step.length / 2]))

    def _errors(self) -> Array:
        pairs, cells = [self._pair, self._earlier][: 1 + self._planned.is_dense], self._cells
        gaps = np.array([pair.halved - pair.whole for pair in pairs])
        of_outflow = self._sdirk.generators(self.now).lost(gaps) if self._coarse.sinks else gaps[:, :0]
        of_masses = np.column_stack([np.abs(gaps[:, :cells]).sum(axis=1), np.abs(gaps[:, cells:])])
        errors = np.hstack([_ERROR_PER_GAP * of_masses, _OUTFLOW_ERROR_PER_GAP * np.abs(of_outflow)]).max(axis=0)
        return errors + self._misses if self._planned.is_dense else errors

    def _ratio_of_survivors(self, before: SolutionPair, after: SolutionPair, step: Step) -> float:
        """The gap over the mass that is left may grow by the tolerance in a step, and by as much for each e-fold."""
        least = max(self._least_scale(*step.piece), DRAINED)

        def left_and_gap(pair: SolutionPair) -> tuple[float, float]:
            left = max(pair.halved[: self._cells].sum(), least)
            return left, np.abs(pair.halved - pair.whole)[: self._cells].sum() / left

        (left, gap), (new_left, new_gap) = left_and_gap(before), left_and_gap(after)
        folds = max(math.log(left / new_left), 0)
        return max((new_gap - gap) / (self._relative_tolerance(after.scale) * (1 + folds)), (folds / _MOST_FOLDS) ** 4)

    def _generators(self, scheme: Scheme, first: float, last: float, *shares: float) -> Iterator[Generator]:
        for share in shares:
            yield scheme.generator_when(self._breakpoints.clear_of_ends(first + share * (last - first), first, last))

    def _find_constancy(self, first: float, last: float) -> bool:
        """Whether nothing changes within a piece, as between two switches."""
        if self._coarse.terms.is_moving:
            return False
        samples = (self._generators(scheme, first, last, 0, 0.31, 1) for scheme in (self._coarse, self._finest))
        return all(a.has_rates_of(b) for generators in samples for a, b in pairwise(generators))

    def _mass_supplied(self, first: float, last: float) -> float:
        """A low estimate within one piece. It keeps a source that rises from 0 from asking for ever shorter steps."""
        if not self._has_sources:
            return 0.0
        supplied = [
            float(np.sum(np.abs(each.cell_source) / np.maximum(each.exit_rates, 1 / (last - first))))
            for each in self._generators(self._coarse, first, last, 0.31, 1)
            if each.source is not None
        ]
        return max(supplied, default=0.0)


def planned_frames(
    sdirk: SDIRK4,
    start: Array,
    times: Array,
    steps: Iterable[PlannedStep],
    since: FollowerState | None,
    on_time: OnTime,
) -> Iterator[Batch]:
    """By the planner's steps."""
    scheme, coming, done = sdirk.scheme, iter(steps), 0
    window, errors, is_dense = (
        (since.window, since.errors, since.is_dense) if since else (Window.at(0.0, start), None, False)
    )
    while done < len(times):
        while window.now < times[done]:
            step = next(coming)
            window = _after(window, step, *take_step(sdirk, window.state, step))
            errors, is_dense = step.errors, step.is_dense
            on_time(step.end)
        errors = np.zeros(1 + 2 * scheme.sinks) if errors is None else errors
        reached, done = times[done : (last := int(np.searchsorted(times, window.now, "right")))], last
        if is_dense:
            found: Iterable[tuple[Array, Array]] = window.frames(reached, scheme.space.size, scheme.terms.sink_signs)
        else:
            outflow = sdirk.generators.assemble(window.now).outflow(window.state) if scheme.sinks else np.zeros(0)
            found = [(window.state[None].copy(), outflow[None])] * len(reached)
        for states, outflows in found:
            yield Batch(states, outflows, np.tile(errors, (len(states), 1)), FollowerState(window, errors, is_dense))


def _after(window: Window, step: PlannedStep, state: Array, rate: Array | None) -> Window:
    window = window.restarted() if step.begins_piece else window
    most = 6 if len(state) <= dense_output.MOST_CELLS else 1
    return window.after(step.end, state, rate if step.has_sound_rate else None, most)


def take_step(sdirk: SDIRK4, state: Array, step: PlannedStep) -> tuple[Array, Array | None]:
    """The new state, and its rate if the step was implicit. One that goes negative is retaken by exponentials."""
    if step.is_implicit:
        reached, rate = sdirk.step(state, step.begin, step.end - step.begin)
        if step.is_signed:
            return reached, rate
        masses, sinks = np.split(reached, [cells := sdirk.scheme.space.size])
        returned = np.maximum(state[cells:] - sinks, 0) * (sdirk.scheme.terms.sink_signs > 0)
        if masses.min() >= 0 and not returned.any():
            return reached, rate
        if returned.sum() - masses[masses < 0].sum() < step.most_negative * max(total := masses.sum(), DRAINED):
            np.maximum(masses, 0, out=masses)
            masses *= max(total - returned.sum(), 0) / (masses.sum() or 1)
            sinks += returned
            return reached, rate
    magnus = signed_magnus_step if step.is_signed else magnus_step
    return magnus(
        sdirk.scheme, sdirk.generators.mean, sdirk.breakpoints, state, step.begin, step.end - step.begin
    ), None
