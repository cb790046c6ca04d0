"""A finite-volume scheme: a linear equation on cells, as a generator and, under little noise, a high-order flux."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from fpsolve.config.densities import Density
from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.engine import Engine
from fpsolve.discretisation.initial import sample_masses
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.fluxes.speed_measure import LAYERS
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator, Loss
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import CellMeans
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage, instant
from fpsolve.terms.terms import Terms

Sources = list[tuple[int, Array, Array]]


class Advection(Protocol):
    def courant_rates(self, speeds: Array) -> Array:
        """Each cell's Courant number per unit time."""

    def advect(self, speeds: Array, masses: Array, step: float, out: Array) -> None:
        """Add one Euler step of the flux of `masses` to `out`, and take from no cell more than `out` holds there."""

    def links(
        self, speeds: Array, rough: Array, layers: Array | None = None, *, smooth: bool = False
    ) -> tuple[Array, Array, Array]:
        """The unlimited flux as rates of either sign (from, to, rate); of first order at faces that touch `rough`.

        `layers` are masses whose layers a blend is to keep. `smooth` asks for rates that can be differentiated.
        """


@dataclass(frozen=True, eq=False)
class Regime:
    """What decides the flux, and is the same on all the grids of a case.

    Attributes
    ----------
    is_weak
        Whether the drift moves the mass at cell Péclet numbers at which the Scharfetter–Gummel flux would smear it.
    layers
        If it does so in the steady state too, this gives a scheme's long-time masses, which show where its layers are.
    circulation
        The antisymmetric matrix A, if the drift is A∇φ.
    """

    is_weak: bool = False
    layers: Callable[["Scheme"], Array] | None = None
    circulation: Array | None = None


PLAIN = Regime()


class Scheme(ABC):
    """`times` sample the run, where the coefficients change during it. Masses are counted in multiples of `unit`.

    Attributes
    ----------
    advected
        The axes along which the whole drift goes by the high-order flux, such as those that have no noise.
    blended
        Those along which the high-order flux corrects the generator's, since the noise is weak.
    dirichlet
        The boundaries at which the density is fixed. Theirs are the first sinks.
    edges
        The sides at which the noise vanishes. With any, the unknowns are true masses, and lie at the `nodes`.
    engine
        What takes the products with its generator, if the host's kernels do not. It has no implicit steps.
    """

    edges: Sequence[Boundary] = ()
    engine: Engine | None = None

    def __init__(self, terms: Terms, domain: Domain, times: Sequence[float], unit: float, regime: Regime) -> None:
        self.terms, self.domain, self.space, self.times, self.unit = terms, domain, domain.space, times, unit
        self.dirichlet, self.sinks = [term.boundary for term in terms.dirichlet], len(terms.sinks)
        self.advected: list[int] = []
        self.blended: list[int] = []
        self.regime, self.means = regime, CellMeans(domain, times)

    @property
    def has_advection(self) -> bool:
        """Whether the generator is not the whole equation, so that a run takes explicit steps."""
        return bool(self.advected or self.blended)

    @property
    def suits_its_cells(self) -> bool:
        """A high-order flux, and that for vanishing noise, need whole cells."""
        return not any(isinstance(part.space, CutLattice) and (part.has_advection or part.edges) for part in self.parts)

    @property
    def is_markov(self) -> bool:
        """Whether the `linear` form is just the generator, with no negative rates."""
        return not (self.advected or (self.blended and self.regime.layers))

    @cached_property
    def has_steady_state(self) -> bool:
        """Whether the mass is conserved or reinjected, and the density tends to a limit."""
        terms = self.terms
        if not (terms.flux.has_noise or (terms.is_random and self.has_linear_form)):
            return False
        is_closed = terms.conserves_mass or terms.recycles
        return terms.is_autonomous and terms.is_linear and is_closed and self._is_hypoelliptic()

    def _is_hypoelliptic(self) -> bool:
        return True

    @property
    def keeps_gibbs(self) -> bool:
        """Whether that limit is exp(−φ/β²)."""
        return self.terms.has_gibbs_limit and self.has_steady_state

    @property
    def has_gradient_flux(self) -> bool:
        """Whether the flux is that of the domain's own potential."""
        return self.terms.flux.keeps_gibbs and self.terms.flux.tensor is None and self.terms.is_thermal

    @property
    def has_gradient_jumps(self) -> bool:
        """Whether the generator has just the jumps of that. A condition on an inner wall takes some away."""
        return self.has_gradient_flux and not self.domain.wall and all(term.is_local for term in self.terms.others)

    @property
    def parts(self) -> Sequence["Scheme"]:
        """That of each state."""
        return [self]

    @cached_property
    def places(self) -> list[Array]:
        """For each state, where its cells and then its sinks lie among all."""
        size, cells = self.space.size, np.arange(self.parts[0].space.size)
        sinks = (np.array([self.terms.sink_of(term) for term in part.terms.sinks], int) for part in self.parts)
        return [np.append(cells + k * len(cells), size + own) for k, own in enumerate(sinks)]

    def joined(self, generators: Sequence[Generator | None]) -> Generator:
        """One for all the states, from one for each. None stands for one with no rates."""
        assert generators[0]
        return generators[0]

    def at(self, time: float) -> "Scheme":
        """The scheme on the cells as they stand at this time."""
        return self

    def on(self, domain: Domain) -> Self:
        """The same choices, on as many cells in other places."""
        moved = copy(self)
        moved.domain, moved.space, moved.means = domain, domain.space, CellMeans(domain, self.times)
        return moved

    @cached_property
    def generator(self) -> Generator:
        """At t = 0."""
        return self.generator_at(instant(0))

    def generator_when(self, time: float) -> Generator:
        return self.generator if self.terms.is_autonomous else self.generator_at(instant(time))

    def generator_at(self, average: TimeAverage) -> Generator:
        """All but the drift along the `advected` axes."""
        return self.assembled(average).generator()

    def assembled(self, average: TimeAverage) -> GeneratorAssembly:
        assembly = self.new_assembly(average)
        for term in self.terms:
            if term.is_linear:
                assembly.add(term)
        return assembly

    def sources(self, time: float) -> Sources:
        """As `GeneratorAssembly.sources`."""
        return self.assembled(instant(time)).sources

    def homes(self, term: Reinjection, time: float) -> tuple[Array, Array]:
        """The cells to which it returns the mass, and their shares."""
        cells, shares = self.new_assembly(instant(time)).serving(term).around(term.point)
        if not (shares := shares * self.free[cells]).any():
            raise InputError("lies on a boundary that takes the mass again at once", term.key)
        return cells, shares / shares.sum()

    def returned(self, start: Array) -> Array:
        """What starts on a mesh's absorbing vertices leaves at once, and may be reinjected."""
        if not self.terms.reinjections:
            return start
        masses, taken = np.split(self.initial_state(start), [len(start)])
        for term in self.terms.reinjections:
            goals, shares = self.homes(term, 0.0)
            masses[goals] += shares * taken[self.terms.sink_of(term.outlet)]
        return masses

    def recycling(self, generator: Generator) -> Generator:
        """With jumps in place of the losses that are reinjected. In a steady state the delays make no difference."""
        for term in self.terms.reinjections:
            losses, (goals, shares) = list(generator.losses), self.homes(term, 0.0)
            (cells, rates), losses[sink] = losses[sink := self.terms.sink_of(term.outlet)], Loss()
            jumps = np.repeat(cells, len(goals)), np.tile(goals, len(cells)), np.outer(rates, shares).ravel()
            if (source := generator.source) is not None:  # what is added on a mesh's absorbing vertices leaves at once
                source, outlet = source.copy(), self.space.size + sink
                np.add.at(source, goals, shares * source[outlet])
                source[outlet] = 0
            generator = generator.with_exchange(losses, source).with_jumps(*jumps)
        return generator

    @abstractmethod
    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly: ...

    @property
    @abstractmethod
    def advection(self) -> Advection: ...

    @abstractmethod
    def speeds(self, time: float) -> Array:
        """As the `advection` takes them."""

    def linear(self, rough: Array, time: float = 0.0) -> Generator:
        """The whole equation, unlimited, and of first order near the `rough` cells. Its rates can be negative."""
        return self.with_advection(self.generator_when(time), rough, time)

    def with_advection(self, generator: Generator, rough: Array, time: float) -> Generator:
        return generator.with_jumps(*links) if (links := self.advection_links(rough, time)) else generator

    def advection_links(self, rough: Array, time: float) -> tuple[Array, Array, Array] | None:
        """What the `linear` form has beside the generator."""
        if self.is_markov or not self.has_linear_form or (rough.all() and not self.advected):
            return None
        layers = self._layers if self.blended and not rough.all() else None
        return self.advection.links(self.speeds(time), rough, layers)

    @property
    def flux_faces(self) -> Array:
        """Which of the generator's faces are the diffusion's. The other terms' jumps follow those."""
        faces = np.arange(len(self.generator.forward))
        if all(term.is_local for term in self.terms.others):
            return faces >= 0
        assembly = self.new_assembly(instant(0))
        for term in self.terms:
            if term is self.terms.flux or term.is_local:
                assembly.add(term)
        return faces < len(assembly.generator().forward)

    def without_own_jumps(self, generator: Generator) -> Generator:
        """Less the jumps of terms other than the flux, which cross no faces."""
        if all(term.is_local for term in self.terms.others) or not (jumps := self.assembled(instant(0)).jumps):
            return generator
        return generator.with_jumps(jumps[0], jumps[1], -jumps[2])

    def on_space(self, field: Field) -> Field:
        """A field of the case, as one of the `space`."""
        return field

    @cached_property
    def _layers(self) -> Array | None:
        return self.regime.layers(self) if self.regime.layers and self.regime.circulation is None else None

    @property
    def first_order(self) -> Generator:
        """The `linear` form as a Markov chain."""
        return self.linear(np.ones(self.space.size, bool))

    @property
    def has_linear_form(self) -> bool:
        """Whether `linear` holds the advection too."""
        return not self.advected

    def current(self, generator: Generator, masses: Array) -> Array:
        """The flux (space, axis) of steady masses."""
        return self.current_of(generator, masses, self.sources(0.0) if self.terms.has_sources else [])

    def current_of(self, generator: Generator, masses: Array, sources: Sources) -> Array:
        """That of this very generator, with these sources."""
        raise NotImplementedError

    @property
    def upscaled_cells(self) -> Array:
        """The cells whose flux allows for features of the noise or the drift that are thinner than they."""
        return np.zeros(0, int)

    @property
    def free(self) -> Array:
        """The cells whose masses are unknowns."""
        return self.domain.inside

    def initial_state(self, masses: Array) -> Array:
        """The state just after the start: the masses of the cells, and then of the sinks."""
        return np.append(masses, np.zeros(self.sinks))

    def fixed_masses(self, time: float) -> Array | None:
        """What must be added to a state for the cells that are not `free`, and taken from their sinks."""
        return None

    @property
    def unresolved_rate(self) -> float:
        """The decay rate of the slowest mode that is known to lie within one cell, and so is missed."""
        return np.inf

    def near_edges(self, axes: Collection[int]) -> Array:
        """Whether each cell lies so near one of the `edges` of these axes that the density is far from smooth."""
        is_near = np.zeros(self.space.shape, bool)
        for edge in (edge for edge in self.edges if edge.axis in axes):
            is_near.swapaxes(0, edge.axis)[:: -edge.side][:LAYERS] = True
        return is_near.ravel()

    def nodes(self, time: float) -> list[Array]:
        """Where the mass of each cell lies, as one array per axis."""
        return self.space.centres

    def masses_of(self, density: Density, placed: Field | None) -> Array:
        """As `sample_masses`, at t = 0."""
        nodes = self.nodes(0) if self.edges else None
        return sample_masses(density, placed, self.domain, edges=self.edges, nodes=nodes)

    def sample(self, average: TimeAverage) -> SampledCoefficients:
        return SampledCoefficients(self.terms, self.domain, average)
