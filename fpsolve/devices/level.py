"""A level of a grid hierarchy that lies wholly on the devices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpsolve.config.case import Case
from fpsolve.devices import gibbs
from fpsolve.devices.assembly import Model
from fpsolve.devices.cells import Cells
from fpsolve.devices.evolution import Masses, exponential_frames, generator_at, magnus_step, outflow
from fpsolve.devices.formulas import summands
from fpsolve.devices.layout import Layout, LocalBlocks, Sharded, Static, compiled, fetch
from fpsolve.devices.masses import DeviceDomain, DeviceField, DeviceLattice, DeviceMasses
from fpsolve.devices.sampling import observed_values, start_masses
from fpsolve.devices.series import frames_at_once
from fpsolve.devices.transfer import DeviceTransfer
from fpsolve.fields.field import Field
from fpsolve.generators.domain import Equilibrium
from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.state import SolverState
from fpsolve.levels.frames import Frames
from fpsolve.levels.level import Level
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime, ignore
from fpsolve.terms.sampled import instant


@dataclass(eq=False)
class DeviceState(SolverState):
    """`blocks` are (state, device, cells…), of this process alone."""

    now: float
    blocks: Any
    sinks: Array


class DeviceLevel(Level):
    """For a case that `suitability` has found regular. Its masses are `DeviceMasses`, and come one frame at a time.

    The `pilot` is the case on a few cells of the host. It knows what kind of equation that is, and plans the steps.
    """

    fewest_cells_for_thread = np.inf

    def __init__(self, case: Case, space: Space, *, pilot: LinearLevel, leads: bool = False) -> None:
        assert isinstance(space, Lattice)
        self._case, self.leads, self.pilot = case, leads, pilot
        self.scheme, self.breakpoints = pilot.scheme, pilot.breakpoints
        self.space = lattice = DeviceLattice(space.lines)
        self.shape = (len(case.states), *space.shape) if case.states else space.shape
        self.cells = Cells.of(Layout.of(space.shape, like=case.space.shape), lattice, case.inside)
        self.domain = domain = DeviceDomain(lattice, np.zeros(0), pilot.domain.temperature, cells=self.cells)
        self.parts = [(part, domain) for part, _ in pilot.parts]
        self.model = Model.of(case).compiled_in()
        self.generator = generator_at(self.cells, self.model, instant(0.0))
        self.gibbs = None
        if pilot.gibbs:
            self.gibbs, self.gibbs_density = gibbs.equilibrium_of(domain, self.model)
        self._fixed_values: dict[Field, Sharded] = {}
        self._unused_start: DeviceMasses | None = start_masses(case, self.cells)

    def on(self, space: Space) -> Self:
        return type(self)(self._case, space, pilot=self.pilot)

    @property
    def start(self) -> Any:
        return self._unused_start or start_masses(self._case, self.cells)

    @property
    def has_steady_state(self) -> bool:
        return self.gibbs is not None

    @property
    def is_stepped(self) -> bool:
        return not self._case.terms.is_autonomous

    @property
    def vanishes(self) -> bool:
        return self.pilot.vanishes

    @property
    def has_rough_start(self) -> bool:
        density = self._case.start_density
        return self.pilot.has_rough_start or bool(density and density.may_jump)

    def is_slow(self, end: float) -> bool:
        return True

    def step_limit_cause(self, step: float) -> str:
        if self.is_stepped:
            return f"the coefficients change with t, which takes steps of {step:.1e} on {self.space.describe()}"
        return f"the JAX engine has no implicit steps for {self.space.describe()}"

    def gibbs_of(self, masses: Array | None) -> Equilibrium | None:
        return self.gibbs

    @property
    def _limit(self) -> Array:
        raise NotImplementedError  # a case that needs one is not regular

    def current(self) -> Array:
        raise NotImplementedError  # likewise

    @cached_property
    def closed_equilibrium(self) -> Array:
        return np.zeros(0)  # which only the error of a wall would read

    def at_rest(self) -> Frames:
        return Frames.at_rest(self.equilibrium if self.gibbs else self.start)  # type: ignore[arg-type]

    def functionals(self) -> gibbs.DeviceFunctionals:
        """Against its Gibbs state."""
        assert self.gibbs
        generator = self.generator
        if not self.scheme.has_gradient_jumps:
            generator = generator_at(self.cells, gibbs.gradient_flow(self.model.value), instant(0.0))
        return gibbs.DeviceFunctionals(self.gibbs, self.gibbs_density, generator)

    def mean_peclet(self) -> Array:
        if not self._case.terms.is_thermal:
            return np.zeros(self.space.ndim)
        return fetch(gibbs.mean_peclet(self.cells, self.model, self.start.parts[0]))

    def transfer_to(self, other: Any) -> Any:
        limit: Any = self.gibbs and (self.gibbs_density, self.gibbs.masses)
        return DeviceTransfer(self.cells, limit, other.cells, vanishes=self.vanishes)

    def densities(self, masses: Any) -> Any:
        return masses.densities(self._case.mass, (1, *self.shape[: -self.space.ndim]))

    def stored_potentials(self) -> Any:
        return DeviceField(self.cells.layout, _potentials(self.cells, self.model), self.shape[: -self.space.ndim])

    def integrals(self, fields: Sequence[Field], time: float, masses: Any) -> Array:
        sums, wrong = fetch(_integrals(self.cells, [self._values(field, time) for field in fields], masses.parts))
        for field, cell in zip(fields, wrong, strict=True):
            self.cells.refuse_at(cell, "is not a finite number", field.key)
        return masses.scale * np.array(sums)[..., None]

    def _values(self, field: Field, time: float) -> Sharded:
        times = self.breakpoints.samples
        values = self._fixed_values.get(field) or observed_values(self._case, self.cells, field, time, times)
        if not field.depends_on_time:
            self._fixed_values[field] = values
        return values

    def plan_steps(
        self, finest: Self, own: Self, times: Array, since: PlannerState | None = None
    ) -> Iterator[PlannedStep]:
        finer = float(np.max(np.divide(finest.space.shape, self.pilot.space.shape)))
        yield from self.pilot.plan_exponentials(times, own.step_tolerance, finer, since)

    def follow(
        self,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep] = (),
        since: SolverState | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        layout, saved = self.cells.layout, DeviceState.expect(since)
        now, sinks = (saved.now, saved.sinks) if saved else (0.0, np.zeros(self.generator.sinks))
        first = Masses(tuple(map(layout.from_blocks, saved.blocks)) if saved else self.start.parts, sinks)
        self._unused_start = None
        if self.is_stepped:
            frames = self._by_steps(first, now, times, iter(steps), on_time)
        else:
            frames = self._by_series(first, now, times, on_time)
        del first
        for time, (masses, errors) in zip(times.tolist(), frames, strict=True):
            generator = (
                generator_at(self.cells, self.model, instant(time))
                if self.is_stepped and len(sinks)
                else self.generator
            )
            on_devices: Any = DeviceMasses(self.cells, masses.parts)
            size = max(on_devices.sum(1)[0], self._case.initial_mass > 0) if self._case.terms.has_sources else 1
            error = np.array([TIME_TOLERANCE * size + (0 if errors is None else errors[0])])
            state = DeviceState(time, LocalBlocks(layout, masses.parts), masses.sinks)
            flows, errors = outflow(generator, masses)[None], None if errors is None else errors[None]
            yield Frames(np.array([time]), on_devices, masses.sinks[None], flows, error, state, errors)
            del masses, on_devices, state  # before the next are made

    def _by_series(self, start: Masses, now: float, times: Array, on_time: OnTime) -> Iterator[tuple[Masses, None]]:
        if len(times) and times[0] == now:
            yield start, None
        limit: Any = self.gibbs and self.gibbs.masses
        coming, at_once = times[times > now], frames_at_once(self._case.space.size * len(self.parts))
        if len(coming):
            frames = exponential_frames(
                self.generator,
                start,
                limit and limit.parts[0],
                coming - now,
                min(at_once, len(coming)),
                lambda span: on_time(now + span),
            )
            del start
            yield from ((masses, None) for masses in frames)

    def _by_steps(
        self, masses: Masses, now: float, times: Array, steps: Iterator[PlannedStep], on_time: OnTime
    ) -> Iterator[tuple[Masses, Array | None]]:
        errors = None
        for time in times.tolist():
            while now < time:
                step = next(steps)
                masses = magnus_step(
                    self.cells, self.model, self.breakpoints, masses, step.begin, step.end - step.begin
                )
                now, errors = step.end, step.errors
                on_time(now)
            yield masses, errors


@compiled
def _potentials(cells: Cells, model: Static[Model]) -> list[Any]:
    lattice, every = cells.lattice, (terms.flux.potential for terms in model.value.parts.values())
    values = (reduce(jnp.add, summands(each, lattice.names, cells.centres, 0.0)) for each in every)
    return [jnp.broadcast_to(jnp.where(cells.inside, each, jnp.inf), lattice.shape) for each in values]


@compiled
def _integrals(cells: Cells, every: Sequence[Any], parts: Sequence[Any]) -> tuple[Any, Any]:
    masses, finite = sum(parts[1:], parts[0]), jax.tree.map(lambda f: jnp.where(jnp.isfinite(f), f, 0), every)
    return [((f * masses).sum(), (f * f * masses).sum()) for f in finite], [
        cells.first(~jnp.isfinite(f)) for f in every
    ]
