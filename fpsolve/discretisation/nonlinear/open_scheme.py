"""A nonlinear flow with sinks, sources or boundaries. Its generator has the linear terms, and `change` has the rest.

Between a centre and a boundary it takes the Scharfetter–Gummel flux with the mean of the diffusivity M (β² + P u″) over
the densities in between. That is Kirchhoff's transformation, and stays right where P vanishes like a root.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.legendre import leggauss

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.moving import Build
from fpsolve.discretisation.nonlinear.scheme import FlowCoefficients, FlowState, NonlinearScheme
from fpsolve.discretisation.scheme import PLAIN, Advection, Regime, Scheme
from fpsolve.discretisation.vertex_centred import VertexCentredScheme
from fpsolve.fluxes.scharfetter_gummel import scharfetter_gummel_weights
from fpsolve.generators.dirichlet import without_fixed_cells
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator, Loss
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.nonlinear import places_of
from fpsolve.terms.reservoir import Reservoir
from fpsolve.terms.robin import Robin
from fpsolve.terms.sampled import TimeAverage, instant
from fpsolve.terms.term import BoundaryTerm
from fpsolve.terms.terms import Terms

_NODES, _WEIGHTS = leggauss(3)
_TURNS = 6  # of the fixed-point iteration for the density on a reactive wall


class _Faces(NamedTuple):
    """Those of one term, with what does not depend on the density. Velocities point outwards."""

    sink: int
    cells: Array
    areas: Array
    distances: Array
    normals: Array
    places: dict[str, Array]  # for the mobility's law
    mobility: Array  # its linear part
    drift: Array
    force: Array  # of the potential
    density: Array  # behind the wall
    reactivity: Array | None


class OpenCoefficients(NamedTuple):
    """What does not depend on the density, at one time."""

    flow: FlowCoefficients
    walls: list[_Faces]
    fixed: Array | None  # the masses of the cells whose density is given


class OpenFlowScheme(Scheme):
    """`build` makes the scheme of a linear equation on the same cells."""

    def __init__(
        self, terms: Terms, domain: Domain, times: Sequence[float], unit: float, regime: Regime, build: Build
    ) -> None:
        super().__init__(terms, domain, times, unit, PLAIN)
        self._linear = build(Terms(DriftDiffusion(), *terms.others), domain, times, unit, PLAIN)
        is_nonlinear = isinstance(domain.space, Lattice)  # on a mesh the vertices lie on the boundary itself
        self._walls = [
            each for each in terms.boundaries if is_nonlinear and (each.is_dirichlet or isinstance(each, Robin))
        ]
        self._start_on_cells()

    def _start_on_cells(self) -> None:
        assert self.terms.nonlinear
        self.flow = NonlinearScheme(Terms(self.terms.flux, self.terms.nonlinear), self.domain, self.unit, is_open=True)
        self._coefficients = cached_method(self._find_coefficients, 4)

    def on(self, domain: Domain) -> Self:
        moved = super().on(domain)
        moved._linear = self._linear.on(domain)
        moved._start_on_cells()
        return moved

    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly:
        return self._linear.new_assembly(average)

    def assembled(self, average: TimeAverage) -> GeneratorAssembly:
        assembly = self.new_assembly(average)
        assembly.flux = Generator.without_faces(self.space)
        assembly.flux = assembly.flux if isinstance(self.space, Lattice) else assembly.flux.with_links([])
        for term in self.terms.others:
            if term.is_linear and term not in self._walls:
                assembly.add(term)
        return assembly

    @property
    def advection(self) -> Advection:
        raise NotImplementedError  # the flow has its own drift

    def speeds(self, time: float) -> Array:
        return np.zeros(0)

    @property
    def has_gradient_flux(self) -> bool:
        return False

    @cached_property
    def free(self) -> Array:
        return self._linear.free

    def initial_state(self, masses: Array) -> Array:
        return self._linear.initial_state(masses)

    def fixed_masses(self, time: float) -> Array | None:
        return self._linear.fixed_masses(time)

    def coefficients(self, time: float) -> OpenCoefficients:
        return self._coefficients(0.0 if self.terms.is_autonomous else time)

    def state_of(self, masses: Array, time: float, coefficients: OpenCoefficients) -> FlowState:
        flow, _, fixed = coefficients
        return self.flow.at(masses if fixed is None else masses * self.free + fixed[: len(masses)], time, flow)

    def change(self, masses: Array, time: float, coefficients: OpenCoefficients) -> Array:
        """Of the cells and the sinks, by the flow."""
        state = self.state_of(masses, time, coefficients)
        change = self.initial_state(state.change)
        for faces, outward, inward in self._crossings(state, coefficients.walls):
            flows = (outward * state.density[faces.cells] - inward * faces.density) * faces.areas / self.unit
            np.subtract.at(change, faces.cells, flows)
            change[self.space.size + faces.sink] += flows.sum()
        return change

    def jacobian(self, state: FlowState, coefficients: OpenCoefficients) -> tuple[Generator, float]:
        """Its local part; and how often per unit time a drift that no diffusion damps crosses a cell."""
        jacobian, losses = self.flow.jacobian(state), [Loss()] * self.sinks
        for faces, outward, inward in self._crossings(state, coefficients.walls):
            fastest = outward + inward * (faces.density > 0)
            density = state.density[faces.cells]
            if faces.reactivity is None:  # the derivative of the flux has the diffusivity at the centre, not its mean
                fastest = np.maximum(fastest, self._transport(state, faces, density, density)[0] / faces.distances)
            rates = fastest * faces.areas * coefficients.flow.to_density[faces.cells] / self.unit
            losses[faces.sink] = Loss(faces.cells, rates)
        generator = jacobian.local.with_exchange(losses)
        if isinstance(self._linear, VertexCentredScheme) and self._linear.has_fixed_cells:
            generator = without_fixed_cells(generator, self._linear.owners, None)
        return generator, jacobian.advection_rate

    def current(self, generator: Generator, masses: Array) -> Array:
        """By a generator that has the flow's fluxes at these masses."""
        state, pattern = self.flow.at(masses, 0.0), self.flow.laplacian
        flux, (below, above), losses = self.flow.flux(state), pattern.faces, list(generator.losses)
        rates = (np.maximum(way * flux, 0) / (masses[cells] + 1e-300) for way, cells in ((1, below), (-1, above)))
        for faces, outward, inward in self._crossings(state, self.coefficients(0.0).walls):
            flows = (outward * state.density[faces.cells] - inward * faces.density) * faces.areas / self.unit
            losses[faces.sink] = Loss(faces.cells, flows / (masses[faces.cells] + 1e-300))
        flowing = pattern.with_face_rates(*rates).with_exchange(losses)
        return self._linear.current_of(flowing, masses, self.sources(0.0))

    def _crossings(self, state: FlowState, walls: list[_Faces]) -> Iterator[tuple[_Faces, Array, Array]]:
        """The outward flux is the first factor times the cell's density, less the second times that behind the wall."""
        for faces in walls:
            own = state.density[faces.cells]
            on_wall = faces.density if faces.reactivity is None else own
            for _ in range(1 if faces.reactivity is None else _TURNS):
                diffusivity, velocity = self._transport(state, faces, own, on_wall)
                outward, inward = scharfetter_gummel_weights(diffusivity / faces.distances, velocity)
                if faces.reactivity is not None:
                    ratios = outward / (inward + faces.reactivity + 1e-300)
                    on_wall, outward = own * np.minimum(ratios, 1e3), faces.reactivity * ratios
            yield faces, outward, inward

    def _transport(self, state: FlowState, faces: _Faces, own: Array, on_wall: Array) -> tuple[Array, Array]:
        """The diffusivity and the outward velocity between each centre and the wall."""
        energy, force = state.coefficients.energy, faces.force
        law = self.terms.nonlinear and self.terms.nonlinear.mobility
        densities = energy.floored(np.outer((1 + _NODES) / 2, own - on_wall) + on_wall)
        mobilities = np.maximum(law(densities, faces.places | {"t": state.time}), 0) if law else np.ones((3, 1))
        diffusivities = energy.temperature + densities * energy.internal_curvature(densities.ravel()).reshape(3, -1)
        if state.convolution is not None:
            slopes = self.domain.lattice.gradient(state.convolution.reshape(self.space.shape))
            force = force - np.vecdot(slopes.reshape(self.space.size, -1)[faces.cells], faces.normals)
        mean = _WEIGHTS / 2 @ (mobilities * diffusivities) * faces.mobility
        return np.maximum(mean, 0), faces.drift + _WEIGHTS / 2 @ mobilities * faces.mobility * force

    def _find_coefficients(self, time: float) -> OpenCoefficients:
        walls = [self._faces_of(term, time) for term in self._walls]
        return OpenCoefficients(self.flow.coefficients(time), walls, self.fixed_masses(time))

    def _faces_of(self, term: BoundaryTerm, time: float) -> _Faces:
        assert self.terms.nonlinear
        lattice, side, sampled = self.domain.lattice, term.boundary, self.sample(instant(time))
        assembly = self.new_assembly(instant(time)).serving(term)
        faces = assembly.faces(side)
        if side is INSIDE and (pieces := self.domain.wall):
            normals, distances = pieces.normals, pieces.distances
        else:
            normals = np.tile(side.side * np.eye(lattice.ndim)[side.axis], (len(faces.cells), 1))
            distances = lattice.true_widths(faces.cells)[:, side.axis] / 2

        def at_cells(parts: list[Array]) -> Array:
            return np.column_stack([np.broadcast_to(each, lattice.shape).flat[faces.cells] for each in parts])

        axes, potential = range(lattice.ndim), self.terms.flux.potential
        return _Faces(
            self.terms.sink_of(term),
            faces.cells,
            faces.areas,
            distances,
            normals,
            places_of(lattice.names, faces.points, self.terms.nonlinear.tables, time),
            np.vecdot(at_cells([sampled.noise(axis) for axis in axes]), normals**2),
            np.vecdot(at_cells([sampled.drift(axis) for axis in axes]), normals),
            -np.vecdot(at_cells([sampled.partial_derivative(potential, axis) for axis in axes]), normals),
            assembly.at_faces(term.density, faces, non_negative=True) if isinstance(term, Reservoir) else 0 * distances,
            assembly.at_faces(term.reactivity, faces, non_negative=True) if isinstance(term, Robin) else None,
        )
