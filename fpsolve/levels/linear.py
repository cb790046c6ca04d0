"""A linear case on one grid or mesh."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from threading import RLock
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from fpsolve.discretisation.boundary_layers import BoundaryLayers
from fpsolve.discretisation.scheme import Regime, Scheme
from fpsolve.discretisation.schemes import discretise_case
from fpsolve.errors import EmptiedError, FpsolveError, InputError
from fpsolve.fields.field import Field
from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.action import TIME_TOLERANCE, exponential_action
from fpsolve.integrators.exponential.chebyshev import spare_rows
from fpsolve.integrators.generator_in_time import GeneratorInTime
from fpsolve.integrators.method_switching import SwitchingState, switching_frames
from fpsolve.integrators.non_autonomous import FollowerState, PlannedStep, PlannerState, StepPlanner, planned_frames
from fpsolve.integrators.sdirk import SDIRK4
from fpsolve.integrators.ssprk import SSPRK104
from fpsolve.integrators.state import Batch, MassesAt, SolverState
from fpsolve.levels.frames import Frames, regrouped
from fpsolve.levels.level import Level
from fpsolve.levels.pilot import regime_of
from fpsolve.levels.work import Work, WorkState, nodes_of, panel_ends
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import UNLESS_AT_REST, OnTime, ignore
from fpsolve.stationary.open_system import open_steady_state, steady_outflow
from fpsolve.stationary.steady_state import steady_masses
from fpsolve.terms.sampled import instant
from fpsolve.terms.terms import Terms

_SLOW = 0.3  # seconds by the cost model
_CANCELLATION = 1e-14  # of what reservoirs have supplied
_QUICK = 5000  # cells times breakpoints
_PILOT_CELLS = (100, 32, 16, 10, 7, 6)  # along an axis, by dimension
_PANEL_EDGES: WeakKeyDictionary[Terms, Array] = WeakKeyDictionary()
_PILOT_LOCK = RLock()


class LinearLevel(Level):
    _steady: tuple[Array, Generator] | None = None

    @cached_property
    def scheme(self) -> Scheme:
        def start() -> Array:
            if "_given" in vars(self):
                return self.summed(self._given[None])[0]
            return self._sampled_start(0)  # since the start of a state with edges waits for the scheme

        times = self.breakpoints.samples
        return self.scheme_for(*(regime_of(case, times, domain, start, self._finest) for case, domain in self.parts))

    def scheme_for(self, *regimes: Regime) -> Scheme:
        """Given one for each state."""
        return discretise_case(
            self._case, [domain for _, domain in self.parts], self.breakpoints.samples, regimes, self._case.mass
        )

    def _start_of(self, state: int, smooth_point: bool) -> Array:
        if self.parts[state][0].terms.flux.is_ito and (scheme := self.scheme.parts[state]).edges:
            return self._sampled_start(state, smooth_point=smooth_point, edges=scheme.edges, nodes=scheme.nodes(0))
        return super()._start_of(state, smooth_point)

    def _drops_cut_cells(self) -> bool:
        if is_dropped := not self.scheme.suits_its_cells:
            del self.scheme
        return is_dropped

    @cached_property
    def has_steady_state(self) -> bool:
        """A steady state that takes a solve is not sought where the case declines it."""
        case, is_wanted = self._case, self._case.analysis.steady_state is not False
        if not (case.terms.has_sources and case.terms.is_autonomous and is_wanted):
            return self.scheme.has_steady_state and (self.scheme.keeps_gibbs or is_wanted)
        _ = self.scheme.generator  # whose faults are no lack of a steady state
        is_needed = case.analysis.steady_state or not (case.time or case.analysis.asks_for_rates)
        try:
            with self.naming_negative_source():
                self._steady = open_steady_state(self.scheme, self._given)
        except FpsolveError:
            if is_needed and (self.leads or case.solver.accuracy):
                raise
        return self._steady is not None

    @contextmanager
    def naming_negative_source(self) -> Iterator[None]:
        try:
            yield
        except EmptiedError as error:
            sources = (each for time in self.breakpoints.samples for each in self.scheme.sources(time))
            sinks = self._case.terms.sinks
            keys = (sinks[sink].key for sink, _, masses in sources if masses.min() < 0)
            error.key = next(keys, error.key or "equation")
            raise

    @property
    def is_stepped(self) -> bool:
        return self.scheme.has_advection or not self._case.terms.is_autonomous

    @property
    def vanishes(self) -> bool:
        terms = self._case.terms
        return bool(
            terms.boundaries or terms.has_sources or terms.nonlinear or self.scheme.advected or self._case.states
        )

    @property
    def order(self) -> float:
        """Under weak noise or in phase space, an error of fifth order on coarse cells can hide one of second."""
        is_mixed = any(part.regime.is_weak for part in self.scheme.parts) or self._case.terms.flux.velocity_axes
        return max(super().order, 2.5) if is_mixed else super().order

    @property
    def upscaled_cells(self) -> Array:
        return np.concatenate([part.upscaled_cells for part in self.scheme.parts])

    @property
    def edges(self) -> Sequence[Boundary]:
        return list(dict.fromkeys(edge for part in self.scheme.parts for edge in part.edges))

    def nodes(self, time: float) -> list[Array]:
        return self.scheme.nodes(time)

    def is_slow(self, end: float) -> bool:
        if not self._case.terms.is_autonomous:
            return self.scheme.has_advection or self.scheme.space.size * len(self.breakpoints.cuts) > _QUICK
        if not self.is_stepped:
            return False
        return self._ssprk().cost(end) > _SLOW

    def _ssprk(self) -> SSPRK104:
        return SSPRK104(self.scheme, self.scheme.initial_state(self.start), self.breakpoints)

    def step_limit_cause(self, step: float) -> str:
        if self.scheme.has_advection:
            cause = self._ssprk().step_limit_cause()
            return f"{cause}. {UNLESS_AT_REST}" if self._case.terms.is_autonomous else cause
        if not self._case.terms.is_autonomous:
            return f"the coefficients change with t, which takes steps of {step:.1e} on {self.space.describe()}"
        rates = self.scheme.generator.exit_rates
        place = self.scheme.space.describe_cell(int(rates.argmax()))
        fastest = f"mass leaves the cell at {place} at the rate {rates.max():.1e}"
        return f"{fastest}, and {self.space.describe()} are too many for implicit steps to be quicker"

    def gibbs_of(self, masses: Array | None) -> Equilibrium | None:
        if not self.scheme.keeps_gibbs:
            return None
        if self.scheme.has_gradient_jumps or self._case.terms.flux.is_hamiltonian:
            return self.domain.equilibrium(masses)
        return replace(self.domain, mobility_generator=self.scheme.generator).equilibrium(masses)

    def whole_generator(self) -> Generator:
        """At t = 0, on the host, for a result to store."""
        return self.scheme.generator

    def steady(self) -> tuple[Array, Generator]:
        """The limit of an equation that settles, and its generator."""
        if not self._steady:
            self._steady = (self.gibbs.masses, self._linear) if self.gibbs else steady_masses(self.scheme, self._given)
        return self._steady

    @cached_property
    def _linear(self) -> Generator:
        return self.scheme.linear(np.zeros(self.scheme.space.size, bool))

    @property
    def _limit(self) -> Array:
        return self.steady()[0]

    def at_rest(self) -> Frames:
        if not self._case.terms.sinks:  # so a Gibbs state needs no generator
            return super().at_rest()
        masses = super().at_rest().masses[0]
        generator = self._steady[1] if self._steady else self.scheme.generator
        frames = Frames.at_rest(masses, steady_outflow(generator, masses))
        return frames._replace(error=self._layers.mass_error(frames.masses)) if self._layers else frames

    @cached_property
    def _layers(self) -> BoundaryLayers | None:
        return BoundaryLayers(self.scheme) if self.leads else None

    @property
    def start(self) -> Array:
        """Where only the steady state is wanted, it is that."""
        return self._given if self._case.time or (equilibrium := self.equilibrium) is None else equilibrium

    def plan_steps(
        self, finest: Self, own: Self, times: Array, since: PlannerState | None = None
    ) -> Iterator[PlannedStep]:
        """With an error well under that which a grid like `own` usually has, and less still where that is cheap."""
        if self._counts_work:
            times = np.append(0, nodes_of(panel_ends(self._all_times(times), self._panel_edges, 0.0)))
        yield from self._planned(self.start, times, finest.scheme, own.step_tolerance, since)

    def plan_exponentials(
        self, times: Array, tolerance: float, finer: float, since: PlannerState | None
    ) -> Iterator[PlannedStep]:
        """As the pilot of a grid on devices, whose cells are `finer` by this factor."""
        yield from self._planned(self.start, times, self.scheme, tolerance, since, finer)

    def _planned(
        self,
        start: Array,
        times: Array,
        finest: Scheme,
        tolerance: float,
        since: PlannerState | None = None,
        finer: float | None = None,
    ) -> Iterator[PlannedStep]:
        state, is_absolute = self.scheme.initial_state(start), bool(self._case.solver.accuracy)
        planner = StepPlanner(self._sdirk(), state, finest, tolerance, since, is_absolute=is_absolute, finer=finer)
        yield from planner.plan(np.minimum(times, self._case.terms.meeting))

    def _all_times(self, coming: Array) -> Array:
        """With any frames that came before these, in a run that is resumed."""
        times = self._case.times
        return np.union1d(coming, [] if times is None else times[times < coming[0]])

    @cached_property
    def work(self) -> Work:
        return Work(self.scheme, self.breakpoints)

    @property
    def _counts_work(self) -> bool:
        return bool(self._case.analysis.thermodynamics and self._case.time and self.work.is_done)

    @property
    def _panel_edges(self) -> Array:
        """For the `work`. They are the same on every level, since all share their steps."""
        case = self._case
        with _PILOT_LOCK:
            if case.terms not in _PANEL_EDGES:
                pilot = self
                if not case.mesh:
                    with suppress(InputError):  # no centre lies under a narrow start
                        cells = np.minimum(self.space.shape, _PILOT_CELLS[self.space.ndim - 1])
                        pilot = self.on(case.lattice.with_shape(cells))
                _PANEL_EDGES[case.terms] = pilot._find_panel_edges(
                    min(self.step_tolerance / 10, 0.1 / max(case.space.extent) ** 2)
                )
            return _PANEL_EDGES[case.terms]

    def _find_panel_edges(self, tolerance: float) -> Array:
        assert self._case.times is not None
        return self._edges_from(self.start, self._case.times, tolerance)

    def _edges_from(self, start: Array, times: Array, tolerance: float) -> Array:
        def follow(nodes: Array, since: SolverState | None) -> Iterator[Frames]:
            return self._frames(start, nodes, 1, self._planned(start, nodes, self.scheme, self.step_tolerance))

        return self.work.edges(follow, start, times, tolerance)

    def domain_at(self, time: float) -> Domain:
        return self.scheme.parts[0].at(time).domain

    def _on_cells(self, field: Field, time: float) -> Array:
        return np.concatenate(
            [part.at(time).new_assembly(instant(time)).on_cells(field, time) for part in self.scheme.parts]
        )

    @cached_property
    def _generators(self) -> GeneratorInTime:
        """All the levels of an estimate interpolate alike, or nearly so."""
        cells, scheme = max(self._case.space.extent), self.scheme
        tolerance = min(self.step_tolerance if self._case.solver.accuracy else 1 / cells**2, 3e-5)
        return GeneratorInTime(scheme.generator_when, scheme, self.breakpoints, tolerance)

    def _sdirk(self) -> SDIRK4:
        return SDIRK4(self.scheme, self.breakpoints, self._generators)

    def current(self) -> Array:
        """Of drift and diffusion. The jumps of other terms cross no faces."""
        if self.gibbs and self._case.terms.flux.is_hamiltonian:  # friction and noise cancel, and the drift is left
            sampled, density = self.scheme.sample(instant(0)), self.gibbs.masses / self.space.volumes
            parts = [sampled.drift(axis) * density.reshape(self.space.shape) for axis in range(self.space.ndim)]
            return np.stack(parts, axis=-1)
        masses, generator = self.steady()
        return self.scheme.current(self.scheme.without_own_jumps(generator), masses)

    def follow(
        self,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep] = (),
        since: SolverState | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        return self._follow_from(self.start, times, block, steps, since, on_time)

    def _follow_from(
        self,
        start: Array,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep],
        since: SolverState | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        if not (self._counts_work and len(times)):
            return self._frames(start, times, block, steps, since, on_time)

        def follow(nodes: Array, state: SolverState | None) -> Iterator[Frames]:
            return self._frames(start, nodes, 1, steps, state, on_time)

        return regrouped(self.work.follow(follow, start, times, self._panel_edges, WorkState.expect(since)), block)

    def _frames(
        self,
        start: Array,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep],
        since: SolverState | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        with self.naming_negative_source():
            first, cells, meeting = 0, self.scheme.space.size, self._case.terms.meeting
            batches = self._blocks(start, np.minimum(times, meeting), block, steps, since, on_time)
            for state, outflow, errors, saved in batches:
                when, first = times[first : first + len(state)], first + len(state)
                if self._case.terms.has_sources and self.scheme.fixed_masses(0) is not None:
                    fixed, rates = map(np.array, zip(*map(self._fixed_masses, when.tolist()), strict=True))
                    state, outflow = state + fixed, outflow + rates[:, cells:]
                masses, absorbed = state[:, :cells], state[:, cells:]
                if self._reservoir_supplies.any():
                    absorbed = _balanced(absorbed, start.sum() - state.sum(axis=1), when, self._reservoir_supplies)
                if when[0] == 0 and self.scheme.sinks:  # before the boundary has had its effect
                    masses[0], absorbed[0] = start, 0
                sizes = np.maximum(masses.sum(axis=1), start.sum()) if self._case.terms.has_sources else 1
                error = TIME_TOLERANCE * sizes + (np.zeros(len(when)) if errors is None else errors[:, 0])
                if self._layers:
                    error = error + self._layers.mass_error(masses) * (when > 0)
                    errors = np.zeros((len(when), 1 + 2 * self.scheme.sinks)) if errors is None else errors.copy()
                    errors[:, -self.scheme.sinks :] += self._layers.outflow_errors(masses)
                frames = Frames(when, masses, absorbed, outflow, error, saved, errors)
                yield squeezed_out(frames, when > meeting, self._case.terms) if when[-1] > meeting else frames

    @cached_property
    def _reservoir_supplies(self) -> Array:
        """About the most that each sink gives per unit time, if it also takes."""
        supplies, terms, times = np.zeros(self.scheme.sinks), self._case.terms, self.breakpoints.samples
        for time in times[:: 1 + len(times) // 3] if not all(term.is_homogeneous for term in terms.dirichlet) else ():
            if (source := self.scheme.generator_when(time).source) is not None:
                supplies = np.maximum(supplies, np.abs(source[self.scheme.space.size :]))
        return supplies * [term in terms.dirichlet for term in terms.sinks]

    def _fixed_masses(self, time: float) -> tuple[Array, Array]:
        """What the cells hold whose density is fixed, and its rate of change."""
        first, last = self.breakpoints.piece_at(time)
        step = 1e-6 * (last - first) if last < np.inf else 1.0
        early, late = (self.breakpoints.clear_of_ends(time + way * step, first, last) for way in (-1, 1))
        now, before, after = map(self.scheme.fixed_masses, (time, early, late))
        assert now is not None and before is not None and after is not None
        return now, (after - before) / (late - early or 1)

    def _blocks(
        self,
        start: Array,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep],
        since: SolverState | None,
        on_time: OnTime,
    ) -> Iterator[Batch]:
        """This is where the integrator is chosen."""
        scheme, breakpoints = self.scheme, self.breakpoints
        start = scheme.initial_state(start) if self.is_stepped or scheme.sinks else start
        if scheme.has_advection:
            steady, saved = self.equilibrium if scheme.has_steady_state else None, SwitchingState.expect(since)

            def linear() -> Generator:
                return self._linear if steady is None else self.steady()[1]

            frames = switching_frames(scheme, start, steady, linear, times, breakpoints, saved, on_time)
            return in_blocks(_single(frames), block)
        if scheme.terms.is_autonomous:
            return self._exponential_blocks(MassesAt.expect(since) or MassesAt(0.0, start), times, block, on_time)
        return in_blocks(
            planned_frames(self._sdirk(), start, times, steps, FollowerState.expect(since), on_time), block
        )

    def _exponential_blocks(self, origin: MassesAt, times: Array, block: int, on_time: OnTime) -> Iterator[Batch]:
        scheme, done = self.scheme, 0
        limit = self.equilibrium if scheme.has_steady_state else None
        engine = scheme.engine
        method = engine.series(scheme.generator, len(times), is_subtracted=limit is not None) if engine else None
        for states in exponential_action(
            scheme.generator,
            origin.masses,
            limit,
            times - origin.now,
            block,
            method=method,
            rows=spare_rows(max(scheme.space.shape, self._case.space.shape, key=np.prod)),
            domain=self.domain if scheme.has_gradient_jumps and scheme.free is self.domain.inside else None,
            on_time=lambda span: on_time(origin.now + span),
        ):
            done += len(states)
            yield Batch(states, scheme.generator.outflow(states), None, MassesAt(times[done - 1], states[-1]))


def _balanced(absorbed: Array, residuals: Array, times: Array, supplies: Array) -> Array:
    """A reservoir's total is a small difference of what it has given and taken.

    So that of the busiest comes from the mass balance, where this changes it by no more than round-off.
    """
    is_round_off = np.abs(residuals) <= _CANCELLATION * times * supplies.sum()
    return absorbed + np.outer(residuals * is_round_off, np.arange(len(supplies)) == supplies.argmax())


def squeezed_out(frames: Frames, is_after: Array, terms: Terms) -> Frames:
    """Once the walls have met, the little that was left between them has gone too, mostly as the outflows show."""
    left = frames.masses.sum(axis=1) * is_after
    shares = (np.maximum(frames.outflow, 0) + 1e-300) * [
        term in terms.dirichlet and term.is_homogeneous for term in terms.sinks
    ]
    absorbed = frames.absorbed + left[:, None] * shares / shares.sum(axis=1, keepdims=True)
    is_before = ~is_after[:, None]
    return frames._replace(
        masses=frames.masses * is_before,
        absorbed=absorbed,
        outflow=frames.outflow * is_before,
        error=frames.error + left,
    )


def _single(frames: Iterator[tuple[Array, Array, Array, SolverState]]) -> Iterator[Batch]:
    return (Batch(state[None], outflow[None], errors[None], saved) for state, outflow, errors, saved in frames)


def in_blocks(batches: Iterator[Batch], block: int) -> Iterator[Batch]:
    """Of so many frames each, but for the last."""
    held: list[Batch] = []
    count = 0
    for batch in batches:
        while count + len(batch.states) >= block:
            yield _joined([*held, _rows(batch, slice(block - count))])
            held, batch, count = [], _rows(batch, slice(block - count, None)), 0
        if len(batch.states):
            held, count = [*held, batch], count + len(batch.states)
    if held:
        yield _joined(held)


def _rows(batch: Batch, rows: slice) -> Batch:
    errors = None if batch.step_errors is None else batch.step_errors[rows]
    return Batch(batch.states[rows], batch.outflows[rows], errors, batch.saved)


def _joined(batches: Sequence[Batch]) -> Batch:
    states, outflows, errors, saved = zip(*batches, strict=True)
    return Batch(np.vstack(states), np.vstack(outflows), None if errors[0] is None else np.vstack(errors), saved[-1])
