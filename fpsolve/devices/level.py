"""A level of a grid hierarchy that lies wholly on the devices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpsolve.config.case import Case
from fpsolve.devices import gibbs, moving, unresolved
from fpsolve.devices.cells import Cells
from fpsolve.devices.coefficients import TracedCoefficients
from fpsolve.devices.evolution import Masses
from fpsolve.devices.generator import DeviceGenerator
from fpsolve.devices.integration import DeviceState, Frame, Integration
from fpsolve.devices.layout import Layout, Sharded, Static, compiled, fetch
from fpsolve.devices.masses import DeviceDomain, DeviceField, DeviceLattice, DeviceMasses, DeviceVectors
from fpsolve.devices.model import Model
from fpsolve.devices.sampling import observed_values, start_masses
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.devices.suitability import cuts_cells, has_thin_layers
from fpsolve.devices.transfer import DeviceTransfer, mass_transfer
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.error.solution import Current
from fpsolve.fields.field import Field
from fpsolve.fluxes.scharfetter_gummel import generator_of
from fpsolve.generators.domain import Equilibrium
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.state import SolverState
from fpsolve.levels.frames import Frames
from fpsolve.levels.level import Level
from fpsolve.levels.linear import LinearLevel, squeezed_out
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime, ignore
from fpsolve.terms.moving_wall import stretched
from fpsolve.terms.sampled import instant


class DeviceLevel(Level):
    """For a case that `suitability` has found regular. Its masses are `DeviceMasses`, and come one frame at a time.

    The `pilot` is the case on a few cells of the host. It knows what kind of equation that is, and plans the steps.
    """

    domain: DeviceDomain
    fewest_cells_for_thread = np.inf

    def __init__(self, case: Case, space: Space, *, pilot: LinearLevel, leads: bool = False) -> None:
        assert isinstance(space, Lattice)
        self._case, self.leads, self.pilot = case, leads, pilot
        self.scheme, self.breakpoints = pilot.scheme, pilot.breakpoints
        self.space = lattice = DeviceLattice(stretched(space, case.terms.walls, 0.0).lines, space.coordinates)
        self.shape = (len(case.states), *space.shape) if case.states else space.shape
        self.model = Model.of(case, pilot).compiled_in()
        cells = Cells.of(
            Layout.of(space.shape, like=case.space.shape), lattice, case.inside, is_cut=cuts_cells(case, pilot)
        )
        self._scheme = DeviceScheme(cells, self.model)
        self.cells = self._scheme.cells
        self.domain = domain = DeviceDomain(lattice, np.zeros(0), pilot.domain.temperature, cells=self.cells)
        self.parts = [(part, domain) for part, _ in pilot.parts]
        if not self.scheme.has_advection:
            self._scheme.generator_at(instant(0.0))  # whose faults are the first to be named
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
        return self.pilot.is_stepped or bool(self._case.terms.reinjections)

    @property
    def order(self) -> float:
        return self.pilot.order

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
        if self.scheme.has_advection:
            return f"an axis with little or no noise needs explicit steps, of {step:.1e} on {self.space.describe()}"
        if self._case.terms.reinjections:
            return f"a step can be no longer than the delay, and on {self.space.describe()} it is {step:.1e}"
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
        if not (self._case.inside or unresolved.with_steps(self._case, self.cells)):
            return np.zeros(0)  # which only their error would read
        masses: Any = gibbs.closed_equilibrium(self.cells, self.model)
        return masses

    def at_rest(self) -> Frames:
        return Frames.at_rest(self.equilibrium if self.gibbs else self.start)  # type: ignore[arg-type]

    def functionals(self) -> gibbs.DeviceFunctionals:
        """Against its Gibbs state."""
        assert self.gibbs
        scheme = self._scheme
        if not self.scheme.has_gradient_jumps:
            scheme = DeviceScheme(self.cells, gibbs.gradient_flow(self.model.value))
        return gibbs.DeviceFunctionals(self.gibbs, self.gibbs_density, scheme.generator_at(instant(0.0)))

    def geometry_error(self) -> Callable[[Any], Array | float]:
        of_steps, of_sticking = (
            each(self._case, self.cells) for each in (unresolved.staircase_error, unresolved.sticking_error)
        )
        return lambda masses: of_steps(masses) + of_sticking(masses)

    def gibbs_current(self, hierarchy: GridHierarchy[Any]) -> tuple[Current, float]:
        """With its greatest magnitude. It is exact but for its scale, as the Gibbs state is."""

        def current_on(level: Any) -> gibbs.GibbsCurrent:
            return gibbs.current_of(level.cells, level.model, level.gibbs.masses.parts[0])

        peaks = [fetch(current_on(level).strongest) for level in hierarchy.levels]
        parts, *numbers = current_on(self)
        mean, peak, sampling_error = map(float, fetch(numbers))
        flux: Any = DeviceVectors(self.cells.layout, parts)
        peak_error = float(hierarchy.error_of_numbers(peaks)) + sampling_error
        return Current(flux, mean * hierarchy.steady_error([])[0], peak_error), peak

    def whole_generator(self) -> Generator:
        jumps = fetch(_both_ways(self._scheme.generator_at(instant(0.0)))).items()
        whole: Any = {offset: tuple(np.broadcast_to(each, self.space.shape) for each in pair) for offset, pair in jumps}
        return generator_of(self.lattice, whole)

    def mean_peclet(self) -> Array:
        if not self._case.terms.is_thermal:
            return np.zeros(self.space.ndim)
        return fetch(gibbs.mean_peclet(self.cells, self.model, self.start.parts[0]))

    def transfer_to(self, other: Any) -> Any:
        if self.has_atoms:
            return mass_transfer(self.domain, other.domain)
        limit: Any = self.gibbs and (self.gibbs_density, self.gibbs.masses)
        return DeviceTransfer(self.cells, limit, other.cells, vanishes=self.vanishes)

    @cached_property
    def stored_domain(self) -> DeviceDomain:
        if not self._case.terms.walls:
            return self.domain
        stated = self._case.lattice.with_shape(self.space.shape)
        cells = Cells.of(self.cells.layout, lattice := DeviceLattice(stated.lines, stated.coordinates))
        return DeviceDomain(lattice, np.zeros(0), 1.0, cells=cells)

    def on_stated_cells(self, times: Array, masses: Any) -> Any:
        if not (terms := self._case.terms).walls:
            return masses
        return moving.remapped(masses, self.stored_domain.cells, terms, np.minimum(times, terms.meeting))

    def storage_error(self, masses: Any) -> Array | float:
        return moving.storage_error(masses, self.model) if self._case.terms.walls else 0.0

    def stored_densities(self, times: Array, masses: Any) -> Any:
        return self.on_stated_cells(times, masses).densities(self._case.mass, (1, *self.shape[: -self.space.ndim]))

    def stored_potentials(self) -> Any:
        cells = self.stored_domain.cells
        return DeviceField(cells.layout, _potentials(cells, self.model), self.shape[: -self.space.ndim])

    def integrals(self, fields: Sequence[Field], time: float, masses: Any) -> Array:
        sums, wrong = fetch(_integrals(self.cells, [self._values(field, time) for field in fields], masses.parts))
        for field, cell in zip(fields, wrong, strict=True):
            self.cells.refuse_at(cell, "is not a finite number", field.key)
        return masses.scale * np.array(sums)[..., None]

    def _values(self, field: Field, time: float) -> Sharded:
        times = self.breakpoints.samples
        values = self._fixed_values.get(field) or observed_values(self._case, self.cells, field, time, times)
        if not (field.depends_on_time or self._case.terms.is_moving):
            self._fixed_values[field] = values
        return values

    def plan_steps(
        self, finest: Self, own: Self, times: Array, since: PlannerState | None = None
    ) -> Iterator[PlannedStep]:
        if self.scheme.has_advection or self._case.terms.is_autonomous:
            return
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
        terms, has_layers = self._case.terms, self.leads and has_thin_layers(self.pilot, self.space)
        with self.pilot.naming_negative_source():
            frames = self._integrated(np.minimum(times, terms.meeting), iter(steps), DeviceState.expect(since), on_time)
            for time in times.tolist():
                found = self._as_frames(time, next(frames), has_layers)
                yield squeezed_out(found, np.ones(1, bool), terms) if time > terms.meeting else found
                del found  # before the next are made

    def _integrated(
        self, times: Array, steps: Iterator[PlannedStep], saved: DeviceState | None, on_time: OnTime
    ) -> Iterator[Frame]:
        integration = Integration(self._scheme, self.breakpoints, steps, self.step_tolerance, on_time)
        limit: Any = self.gibbs and self.gibbs.masses
        if saved:
            first = Masses(tuple(map(self.cells.layout.from_blocks, saved.blocks)), saved.sinks)
        else:
            first = Masses(self.start.parts, np.zeros(len(self._case.terms.sinks)))
        self._unused_start, (now, since) = None, (saved.now, saved.controller) if saved else (0.0, None)
        return integration.frames(first, now, since, times, limit and limit.parts[0])

    def _as_frames(self, time: float, frame: Frame, has_layers: bool) -> Frames:
        (parts, sinks), flows, errors, state = frame
        masses: Any = DeviceMasses(self.cells, parts)
        size = max(masses.sum(1)[0], self._case.initial_mass > 0) if self._case.terms.has_sources else 1
        error = np.array([TIME_TOLERANCE * size + (0 if errors is None else errors[0])])
        if has_layers:
            missed, of_flows = unresolved.layer_errors(self._scheme, parts)
            errors = np.pad(of_flows, (1 + len(flows), 0)) + (0 if errors is None else errors)
            error += missed * (time > 0)
        errors = None if errors is None else errors[None]
        return Frames(np.array([time]), masses, sinks[None], flows[None], error, state, errors)


@compiled
def _both_ways(generator: DeviceGenerator) -> Any:
    return generator.both_ways()


@compiled
def _potentials(cells: Cells, model: Static[Model]) -> list[Any]:
    every = (TracedCoefficients(model.value, terms, cells, instant(0.0)) for terms in model.value.parts.values())
    values = (sampled.at(sampled.terms.flux.potential, sampled.centres) for sampled in every)
    if model.value.terms.walls:  # beyond which it need have no value
        values = (jnp.nan_to_num(each, posinf=0, neginf=0) for each in values)
    return [jnp.broadcast_to(jnp.where(cells.inside, each, jnp.inf), cells.lattice.shape) for each in values]


@compiled
def _integrals(cells: Cells, every: Sequence[Any], parts: Sequence[Any]) -> tuple[Any, Any]:
    masses, finite = sum(parts[1:], parts[0]), jax.tree.map(lambda f: jnp.where(jnp.isfinite(f), f, 0), every)
    return [((f * masses).sum(), (f * f * masses).sum()) for f in finite], [
        cells.first(~jnp.isfinite(f)) for f in every
    ]
