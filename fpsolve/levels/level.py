"""A level of a grid hierarchy: the discretisation of a case on one grid or mesh."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.discretisation.initial import sample_masses, shared_out
from fpsolve.discretisation.potential import sample_domain
from fpsolve.errors import InputError, located
from fpsolve.fields.breakpoints import STEADY, Breakpoints, find_breakpoints
from fpsolve.fields.cell_values import cells_cut_by_jumps
from fpsolve.fields.field import Field
from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.state import SolverState
from fpsolve.levels.frames import Frames
from fpsolve.levels.mass_transfer import MassTransfer
from fpsolve.levels.remapping import remapped, remapping_error
from fpsolve.levels.transfer import Transfer
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary, Space
from fpsolve.runtime.arrays import Array, distinct
from fpsolve.runtime.passes import elementwise, first_two_moments, in_slabs
from fpsolve.runtime.progress import OnTime, ignore
from fpsolve.subgrid import CellMeans, subgrid_error

NO_MASS = 1e-290  # the scale of an empty frame


def breakpoints_of(case: Case) -> Breakpoints:
    if (end := min(case.horizon, case.terms.meeting)) and not case.terms.is_autonomous:
        return find_breakpoints(case.terms.coefficients, case.space, end, case.terms.averaged)
    return STEADY


class Level(ABC):
    """The level that `leads` gives the answer; the others only tell its error.

    The levels of one trial for an accuracy know the shape of the `finest` of them, since they must take the same flux.

    Attributes
    ----------
    parts
        The case and the domain of each state. `shape` has the state first, if the case has any.
    """

    fewest_cells_for_thread: float = 4000
    pilot: Any = None  # of a level that lies on devices: the case on a few cells of the host, which show all of it

    def __init__(
        self,
        case: Case,
        space: Space,
        *,
        leads: bool = False,
        smooth_point: bool = False,
        finest: tuple[int, ...] | None = None,
        breakpoints: Breakpoints | None = None,
    ) -> None:
        self._case, self.leads, self._finest = case, leads, finest
        self.breakpoints = breakpoints or breakpoints_of(case)
        self._sample(space, smooth_point, cut=can_cut(case))
        if isinstance(self.space, CutLattice) and self._drops_cut_cells():
            self._sample(space, smooth_point, cut=False)
        self.gibbs = self.gibbs_of(self._given if case.initial else None)

    def _sample(self, space: Space, smooth_point: bool, *, cut: bool) -> None:
        """The domain and the start."""
        case, times = self._case, self.breakpoints.samples
        self.parts = [(part, sample_domain(part, space, times, cut=cut)) for part in case.parts.values() or [case]]
        self.domain = self.parts[0][1]
        self.space = self.domain.space
        self.shape = (len(case.states), *space.shape) if case.states else space.shape
        if case.initial:
            starts = [self._start_of(state, smooth_point) for state in range(len(self.parts))]
        else:
            starts = [self.domain.volumes / self.domain.volumes.sum() * (case.initial_mass > 0)] * len(self.parts)
        self._given = shared_out(starts, case.start_shares, self.space) if case.states else starts[0]

    def _start_of(self, state: int, smooth_point: bool) -> Array:
        """All of the start, as one state would hold it."""
        return self._sampled_start(state, smooth_point=smooth_point)

    def _sampled_start(self, state: int, **options: Any) -> Array:
        assert self._case.initial
        with located("initial"):
            return sample_masses(self._case.initial, self._case.start_density, self.parts[state][1], **options)

    def _drops_cut_cells(self) -> bool:
        """Whether its flux turns out to need whole cells."""
        return False

    @property
    def volumes(self) -> Array:
        """Of the cells of each state in turn, as the masses have them."""
        return np.tile(self.space.volumes, len(self.parts)) if self._case.states else self.space.volumes

    def summed(self, masses: Array) -> Array:
        """Masses (frame, cell), over the states."""
        return self.space.over_states(masses) if self._case.states else masses

    def stored_densities(self, times: Array, masses: Array) -> Array:
        """(frame, `shape`) on the stated cells, in the case's own unit of mass."""
        volumes = np.tile(self.stored_domain.volumes, len(self.parts)) if self._case.terms.walls else self.volumes
        masses = self.on_stated_cells(times, masses)
        return elementwise(np.multiply, masses, self._case.mass / distinct(volumes)).reshape(-1, *self.shape)

    def stored_potentials(self) -> Array:
        """In its `shape`, with inf outside the domain."""
        if self._case.terms.walls:  # beyond which it need have no value
            every = [part.terms.flux.potential.at_centres(self.stored_domain.space) for part, _ in self.parts]
            return np.nan_to_num(every, posinf=0, neginf=0).reshape(self.shape)
        potentials = []
        for part, domain in self.parts:
            potential = domain.potential if part.terms.is_thermal else part.terms.flux.potential.at_centres(self.space)
            potentials.append(np.where(domain.inside, potential, np.inf) if domain.has_walls else potential)
        return (np.array(potentials) if self._case.states else potentials[0]).reshape(self.shape)

    def integrals(self, fields: Sequence[Field], time: float, masses: Array) -> Array:
        """(field, 2, frame): ∫ f P and ∫ f² P, with each f as it is at this time."""
        if self._case.terms.is_moving or any(field.depends_on_time for field in fields):
            return first_two_moments(np.array([self.cell_values(field, time) for field in fields]), masses)
        if (key := tuple(fields)) not in self._tables:
            self._tables[key] = np.array([self.cell_values(field, 0.0) for field in fields])
        return first_two_moments(self._tables[key], masses)

    @cached_property
    def _tables(self) -> dict[tuple[Field, ...], Array]:
        return {}

    def mean_peclet(self) -> Array:
        """Per axis, the mean cell Péclet number Δφ/β² under the start. The domain must have no walls."""
        shape = self.space.shape
        start, potential = self.summed(self.start[None]).reshape(shape), self.domain.potential.reshape(shape)
        means = []
        for axis in range(start.ndim):
            below, above = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
            faces = potential[below], potential[above], start[below]
            means.append(sum(in_slabs(lambda low, high, masses: (np.abs(high - low) * masses).sum(), *faces)))
        return np.array(means) / self.domain.temperature

    @property
    def has_rough_start(self) -> bool:
        case = self._case
        is_point = case.initial is not None and case.initial.is_atomic
        return is_point or len(cells_cut_by_jumps(case.start_density, self.lattice)) > 0

    @property
    def step_tolerance(self) -> float:
        """In L1, of the steps in time. It is well under the error that a grid like this usually has."""
        if accuracy := self._case.solver.accuracy:
            return accuracy / self._case.mass / 8
        return min((1 if self.space.size < 20_000 else 8) / max(self.space.extent) ** 2, 3e-4)

    def storage_error(self, masses: Array) -> Array | float:
        """In L1, of putting these masses on the stated cells, where a side with `at` has stretched its own."""
        if not (walls := self._case.terms.walls):
            return 0.0
        return remapping_error(self.lattice, walls, masses.reshape(len(masses), -1, *self.space.shape))

    @cached_property
    def stored_domain(self) -> Domain:
        """A result has the stated cells, also where a side with `at` has stretched those of the solver."""
        if self._case.terms.walls:
            return Domain(self._case.lattice.with_shape(self.space.shape), np.zeros(self.space.size), 1.0)
        return self.domain

    def on_stated_cells(self, times: Array, masses: Array) -> Array:
        if not (terms := self._case.terms).walls:
            return masses
        times = np.minimum(times, terms.meeting)
        return remapped(self.stored_domain.lattice, terms.walls, times, masses).reshape(len(times), -1)

    def on(self, space: Space) -> Self:
        """The same case on other cells."""
        return type(self)(self._case, space)

    @property
    @abstractmethod
    def has_steady_state(self) -> bool:
        """Whether there is an `equilibrium`."""

    @property
    @abstractmethod
    def is_stepped(self) -> bool: ...

    @property
    @abstractmethod
    def vanishes(self) -> bool:
        """Whether P can reach 0 with a slope."""

    @abstractmethod
    def is_slow(self, end: float) -> bool:
        """Whether a frame may take much longer than it does to hand it over."""

    @abstractmethod
    def step_limit_cause(self, step: float) -> str:
        """What keeps its steps in time as short as this."""

    @abstractmethod
    def gibbs_of(self, masses: Array | None) -> Equilibrium | None:
        """The limit of these masses, where that is a Gibbs density."""

    @property
    @abstractmethod
    def _limit(self) -> Array:
        """The equilibrium, where that is no Gibbs density."""

    @abstractmethod
    def current(self) -> Array:
        """That of the equilibrium, as (cell…, axis)."""

    @abstractmethod
    def follow(
        self,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep] = (),
        since: SolverState | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        """From the start, or else `since` an earlier frame that left this state."""

    def plan_steps(
        self, finest: Self, own: Self, times: Array, since: PlannerState | None = None
    ) -> Iterator[PlannedStep]:
        """The steps in time that all levels are to share; none if each finds its own."""
        yield from ()

    @property
    def order(self) -> float:
        """The highest at which its error may be taken to fall."""
        return self._case.terms.order

    @property
    def upscaled_cells(self) -> Array:
        """The cells from which the flux allows for features of the noise or the drift that are thinner than they."""
        return np.zeros(0, int)

    @property
    def edges(self) -> Sequence[Boundary]:
        """The sides at which the noise vanishes. With any, the masses are the cells' true ones, and lie at `nodes`."""
        return ()

    @property
    def has_atoms(self) -> bool:
        """Whether mass may lie on a side itself, so that only masses can be compared between grids."""
        return bool(self.edges or self._case.terms.sticky)

    def nodes(self, time: float) -> list[Array]:
        """Where the mass of each cell lies, as one array per axis."""
        return self.space.centres

    def domain_at(self, time: float) -> Domain:
        """Its cells may move."""
        return self.domain

    def cell_values(self, field: Field, time: float) -> Array:
        """The factors that turn the masses into ∫ f P. Where f jumps in a cell, that is its mean."""
        with located(field.key):
            values, inside = self._on_cells(field, time), np.tile(self.domain.inside, len(self.parts))
            if not (is_finite := np.isfinite(values)).all():
                for cell in np.flatnonzero(~is_finite & inside):
                    place = self.space.describe_cell(int(cell) % self.space.size)
                    raise InputError(f"is not a finite number at {place}" + f", t = {time:.6g}" * field.depends_on_time)
                values = np.where(is_finite, values, 0)
        return values

    def _on_cells(self, field: Field, time: float) -> Array:
        return self._means.on_cells(field, time)

    @cached_property
    def _means(self) -> CellMeans:
        return CellMeans(self.domain, self.breakpoints.samples)

    @cached_property
    def subgrid_error(self) -> Callable[[Array], Array | float]:
        """From `summed` masses to the error that comes of features between the centres."""
        every = [subgrid_error(*part, self.breakpoints.samples, self.upscaled_cells, self.edges) for part in self.parts]
        return lambda masses: sum(measure(masses) for measure in every)

    @property
    def start(self) -> Array:
        return self._given

    @property
    def outline(self) -> Array:
        """Masses that are about as sharp as the start, and cost little to find."""
        return self.start

    @property
    def equilibrium(self) -> Array | None:
        return self.gibbs.masses if self.gibbs else self._limit if self.has_steady_state else None

    @property
    def has_limit(self) -> bool:
        """Whether `at_rest` gives a steady state, or the mean of a periodic one."""
        return self.equilibrium is not None

    def at_rest(self) -> Frames:
        """The equilibrium as a frame; or the start, if there is none."""
        return Frames.at_rest(self.start if (masses := self.equilibrium) is None else masses)

    def mass_scales(self, each: Sequence[Frames]) -> Array | None:
        """From the same frames on several levels: the size of each one's mass, if sources can make that far from 1."""
        if not self._case.terms.has_sources:
            return None
        return np.maximum(np.max([frames.masses.sum(axis=1) for frames in each], axis=0), NO_MASS)

    @cached_property
    def closed_equilibrium(self) -> Array:
        """The masses of the potential's Gibbs state, as if no edge absorbed."""
        return (self.domain.flat() if self._case.states else self.domain).equilibrium().masses

    @property
    def lattice(self) -> Lattice:
        return self.domain.lattice

    def transfer_to(self, other: "Level") -> Transfer | MassTransfer:
        if self.has_atoms:
            return MassTransfer(self.domain, other.domain)
        return Transfer(self.domain, self.gibbs, other.domain, vanishes=self.vanishes)


AnyLevel = TypeVar("AnyLevel", bound=Level)
