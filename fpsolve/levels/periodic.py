"""An equation with a stated period on one grid or mesh: its periodic state, and runs over many periods.

Each level has its own steps, which shrink with its cells. So comparing levels also measures what their error adds up
to over many periods.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from fpsolve.errors import FpsolveError
from fpsolve.fields.breakpoints import find_breakpoints
from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.integrators.exponential.driver import DRAINED
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.period_steps import frames_by_steps, shortened
from fpsolve.integrators.state import Batch, SolverState
from fpsolve.levels.frames import Frames, regrouped
from fpsolve.levels.linear import LinearLevel, in_blocks
from fpsolve.levels.lines import ReinjectionLevel
from fpsolve.linalg.map_powers import MapPowers
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime, ignore
from fpsolve.stationary.periodic_state import PeriodicState

_FEW_PERIODS = 12  # which are quicker to step through
_MOST_VECTORS = 100
_MOST_LOST = 0.99  # of the mass, in one leap
_STEPS_PER_ROOT = 2.5  # in a period, over the root of the cells along an axis. The steps are of fourth order
_ROUND_OFF = 1e-15  # in L1, of a period of implicit steps
_MOST_KEPT = 1 << 23  # numbers
_GAUSS = np.polynomial.legendre.leggauss(3)


@dataclass(eq=False)
class PeriodStart(SolverState):
    """After a `number` of periods. `totals` are what each sink has taken, and then a row of `Frames.work`.

    Where mass only drains, the `error` is a share of what is left.
    """

    number: int
    masses: Array
    totals: Array
    error: float


class _Leap(NamedTuple):
    reach: int  # the last number of periods for which `at` holds
    at: Callable[[int], PeriodStart]


class PeriodicLevel(LinearLevel):
    @property
    def _period(self) -> float:
        assert self._case.period
        return self._case.period

    @property
    def start(self) -> Array:
        return self._periodic[0] if self._case.starts_periodic else self._given

    @property
    def outline(self) -> Array:
        return self._search.guess if self._case.starts_periodic else self._given

    @property
    def has_limit(self) -> bool:
        terms = self._case.terms
        return terms.is_random and (terms.conserves_mass or terms.has_sources or terms.recycles)

    def is_slow(self, end: float) -> bool:
        return end > self._period or super().is_slow(end)

    def plan_steps(
        self, finest: Self, own: Self, times: Array, since: PlannerState | None = None
    ) -> Iterator[PlannedStep]:
        yield from ()

    def follow(
        self,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep] = (),
        since: SolverState | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        return regrouped(self._single_frames(times, PeriodStart.expect(since), on_time), block)

    def at_rest(self) -> Frames:
        """The mean over a period of the periodic state."""
        (state, error, steps), (nodes, weights) = self._periodic, self._quadrature()

        def cycle() -> Iterator[tuple[Frames, Array]]:
            block = max(1, _MOST_KEPT // len(state))
            for k, frames in enumerate(kept or self._frames(state, nodes, block, steps)):
                yield frames, weights[k * block : (k + 1) * block]

        kept: list[Frames] = []
        kept = [frames for frames, _ in cycle()] if len(nodes) * len(state) <= _MOST_KEPT else []
        sums = [(own @ frames.masses, own @ frames.outflow, own @ frames.error) for frames, own in cycle()]
        masses, outflow, of_steps = (np.sum(each, axis=0) for each in zip(*sums, strict=True))
        return Frames.at_rest(masses, outflow)._replace(error=np.array([error + of_steps]), cycle=cycle)

    @property
    def _has_fixed_steps(self) -> bool:
        """Otherwise its integrator chooses them, and its map over a period is not strictly linear."""
        return not (self.scheme.has_advection or self._case.terms.reinjections)

    @property
    def _longest_step(self) -> float:
        """An error control in L1 would not see how well a tiny flow over a barrier is integrated."""
        return self._period / (_STEPS_PER_ROOT * math.sqrt(max(self.space.extent)))

    def _steps_from(self, start: Array) -> list[PlannedStep]:
        if not self._has_fixed_steps:
            return []
        return shortened(
            self._planned(start, np.array([self._period]), self.scheme, self.step_tolerance), self._longest_step
        )

    def _noise(self, steps: list[PlannedStep]) -> float:
        return _ROUND_OFF if steps and all(step.is_implicit for step in steps) else TIME_TOLERANCE / 10

    def _blocks(
        self,
        start: Array,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep],
        since: SolverState | None,
        on_time: OnTime,
    ) -> Iterator[Batch]:
        if not self._has_fixed_steps:
            return super()._blocks(start, times, block, steps, since, on_time)
        return in_blocks(frames_by_steps(self._sdirk(), self.scheme.initial_state(start), times, steps), block)

    @cached_property
    def _search(self) -> PeriodicState:
        scheme, everywhere = self.scheme, np.ones(self.scheme.space.size, bool)
        ends, mean = np.union1d(np.linspace(0, self._period, 9), self.breakpoints.cuts).tolist(), None
        for begin, end in pairwise(ends):  # so that no pulse is missed, which may be all that joins two regions
            own = scheme.recycling(scheme.linear(everywhere, (begin + end) / 2))
            mean = TabulatedGenerators([mean, own]).at(np.array([begin, end - begin]) / end) if mean else own
        assert mean
        return PeriodicState(mean, self._period, scheme.returned(self._given))

    @cached_property
    def _periodic(self) -> tuple[Array, float, list[PlannedStep]]:
        """The periodic state at t = 0, its error, and the steps whose fixed point it is."""
        state, end = self._search.guess, np.array([self._period])
        for _ in range(2):  # once more, if the steps were planned for a density that lay elsewhere
            steps, planned_for = self._steps_from(state), state

            def advance(masses: Array, steps: list[PlannedStep] = steps) -> Array:
                return next(self._frames(masses, end, 1, steps)).masses[0]

            state, error = self._search.solve(advance, state, self.step_tolerance / 1000, self._noise(steps))
            if not steps or np.abs(state - planned_for).sum() < state.sum():
                break
        return state, error, steps

    def _quadrature(self) -> tuple[Array, Array]:
        """Nodes and weights for a mean over a period. After each breakpoint a brief transient may follow."""
        cuts, case = self.breakpoints.cuts, self._case
        measured = (*case.observed.values(), *([case.reference_density] if case.reference_density else []))
        turns = find_breakpoints(measured, case.space, self._period, measured).cuts
        even = np.linspace(0, self._period, 1 + math.ceil(self._period / self._longest_step))
        graded = cuts[:-1, None] + np.minimum(np.diff(cuts), self._longest_step)[:, None] / 3.0 ** np.arange(7)
        ends = np.unique(np.concatenate([cuts, turns, even, graded], axis=None))
        halves = np.diff(ends)[:, None] / 2
        return (ends[:-1, None] + halves * (1 + _GAUSS[0])).ravel(), (halves * _GAUSS[1]).ravel() / self._period

    def _find_panel_edges(self, tolerance: float) -> Array:
        end = np.array([self._period])
        starts = [self.start, *([] if self._case.starts_periodic else [self._second.masses])]
        return np.unique(np.concatenate([self._edges_by_own_steps(start, end, tolerance) for start in starts]))

    def _edges_by_own_steps(self, start: Array, end: Array, tolerance: float) -> Array:
        steps = self._steps_from(start)
        return self.work.edges(lambda nodes, _: self._frames(start, nodes, 1, steps), start, end, tolerance)

    @cached_property
    def _first_steps(self) -> list[PlannedStep]:
        return self._periodic[2] if self._case.starts_periodic else self._steps_from(self.start)

    @cached_property
    def _second(self) -> Frames:
        """The frame that begins the second period."""
        frames = next(self._frames(self.start, np.array([self._period]), 1, self._first_steps))
        return frames._replace(masses=frames.masses[0])

    @cached_property
    def _later_steps(self) -> list[PlannedStep]:
        """They suit the mass wherever it is at first or goes in the end."""
        if self._case.starts_periodic or not self._has_fixed_steps:
            return self._first_steps
        state = self._second.masses
        with suppress(FpsolveError):  # as where the mass grows for ever
            state = (state + self._search.guess) / 2 if self.has_limit and self._search.guess.any() else state
        return self._steps_from(state)

    @cached_property
    def _cycle_start(self) -> Array | None:
        """The periodic state, if there is one that can be found."""
        with suppress(FpsolveError):
            return self._periodic[0] if self.has_limit else None
        return None

    def _share_left(self, masses: Array) -> float:
        """Where mass only drains. The steps were planned for all of it, and their errors drain with it."""
        return 1.0 if self._case.terms.has_sources else min(float(masses.sum()), 1)

    def _single_frames(self, times: Array, origin: PeriodStart | None, on_time: OnTime) -> Iterator[Frames]:
        sinks, period, leap = self.scheme.sinks, self._period, None
        error = self._periodic[1] if self._case.starts_periodic else 0.0
        origin = origin or PeriodStart(0, self.start, np.zeros(sinks + 3), error)
        numbers, firsts = np.unique(np.floor(times / period * (1 + 1e-14)).astype(np.int64), return_index=True)
        last = max(int(self._case.end / period * (1 + 1e-14)), int(numbers.max(initial=0)))
        for number, own in zip(numbers.tolist(), np.split(times, firsts[1:]), strict=False):
            while number > (leap.reach if leap else origin.number):
                origin = leap.at(leap.reach) if leap else origin
                leap = self._leap(origin, last)
                on_time(min(leap.reach, number) * period)
            begin, phases = leap.at(number) if leap else origin, own - number * period
            steps = self._later_steps if number else self._first_steps
            found = self._follow_from(begin.masses, np.where(phases > 1e-14 * own, phases, 0), 1, steps)
            share = self._share_left(begin.masses)
            for time, frames in zip(own, found, strict=True):
                if frames.step_errors is not None:
                    frames = frames._replace(step_errors=frames.step_errors * share)
                yield frames._replace(
                    time=time[None],
                    absorbed=frames.absorbed + begin.totals[:sinks],
                    work=None if frames.work is None else self._work_by(time, frames) + begin.totals[sinks:],
                    error=(frames.error + begin.error) * share,
                    state=origin,
                )

    def _work_by(self, time: float, frames: Frames) -> Array:
        """Round-off can put a `time` on the other side of a jump in the potential than the phase of these frames."""
        assert frames.work is not None
        rise = frames.masses[0] @ (self.work.potential(time) - self.work.potential(float(frames.time[0])))
        return frames.work + np.array([rise, 0, 0])

    def _one_period(self, masses: Array, steps: list[PlannedStep]) -> tuple[Array, Array, float]:
        """The masses after it, what it adds to the totals, and its error."""
        frames = next(self._follow_from(masses, np.array([self._period]), 1, steps))
        totals = np.append(frames.absorbed, np.zeros(3) if frames.work is None else frames.work)
        return frames.masses[0], totals, float(frames.error[0])

    def _leap(self, origin: PeriodStart, last: int) -> _Leap:
        """Over one period; or over many, if the state repeats itself or the map is linear."""
        steps, left = self._later_steps if origin.number else self._first_steps, last - origin.number
        after, turn, of_steps = self._one_period(origin.masses, steps)
        change, mass, error = after - origin.masses, float(after.sum()), max(origin.error, of_steps)
        size, tolerance = float(np.abs(change).sum()), self.step_tolerance / 100 * mass
        has_settled = size * left <= tolerance or (not steps and size < 10 * _ROUND_OFF * mass)
        has_settled |= self._share_left(after) < DRAINED
        if not (has_settled or steps) and size <= tolerance and (cycle := self._cycle_start) is not None:
            has_settled = bool(np.abs(after - cycle).sum() <= tolerance / 2)  # and that distance never grows
        share = self._share_left(after) or 1
        if has_settled or not (steps and origin.number and left > _FEW_PERIODS):

            def repeated(number: int) -> PeriodStart:
                turns = number - origin.number
                return PeriodStart(
                    number, after, origin.totals + turns * turn, error + min(size * (turns - 1), tolerance) / share
                )

            return _Leap(last if has_settled else origin.number + 1, repeated)
        powers = MapPowers(self._linear_part(steps, after), change, left, tolerance, self._noise(steps), _MOST_VECTORS)

        def at(number: int) -> PeriodStart:
            moved, tallies, missed = powers(turns := number - origin.number)
            masses, totals = np.maximum(origin.masses + moved, 0), origin.totals + turns * turn
            totals[:-2] += tallies
            total = origin.masses.sum() - (totals - origin.totals)[:-3].sum()  # by the mass balance
            negative = masses.sum() - total
            return PeriodStart(
                number,
                masses * (max(total, 0) / (masses.sum() or 1)),
                totals,
                error + (missed + 2 * abs(negative)) / (self._share_left(masses) or 1),
            )

        reach = powers.reach
        while reach > 1 and not self._case.terms.has_sources and powers(reach).change.sum() < -_MOST_LOST * mass:
            reach //= 2  # so that what is left stands clear of the error
        return _Leap(origin.number + reach, at)

    def _linear_part(self, steps: list[PlannedStep], shape: Array) -> Callable[[Array], tuple[Array, Array]]:
        """Of the map over a period, with the totals that are linear too. `shape` takes round-off in the mass."""
        signed, terms = [step._replace(is_signed=True) for step in steps], self._case.terms
        offset, supplied = self._one_period(0 * shape, signed)[:2] if terms.has_sources else (0, 0)

        def linear(change: Array) -> tuple[Array, Array]:
            after, totals, _ = self._one_period(change, signed)
            after = after - offset - (after.sum() * shape / shape.sum() if terms.conserves_mass else 0)
            return after, (totals - supplied)[:-2]

        return linear


class PeriodicReinjectionLevel(PeriodicLevel, ReinjectionLevel):
    """Its periods go by the method of lines."""
