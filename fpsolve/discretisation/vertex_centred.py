"""The vertex-centred finite-volume scheme, or box method, on the Voronoi cells of a simplicial mesh.

Each face takes the two-point Scharfetter–Gummel flux. A Voronoi face is normal to the line between its two vertices,
so the scheme is of second order however skewed the mesh is, and all its rates are positive.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.scheme import Regime, Scheme, Sources
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.fluxes.mesh_advection import MeshAdvection
from fpsolve.fluxes.mesh_matrix import MatrixFlux
from fpsolve.fluxes.mesh_weak_noise import BlendedMeshAdvection
from fpsolve.fluxes.scharfetter_gummel import two_point_flux
from fpsolve.generators.dirichlet import without_fixed_cells
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.mesh.boundary_links import boundary_links
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage, instant
from fpsolve.terms.term import BoundaryTerm
from fpsolve.terms.terms import Terms


class VertexCentredScheme(Scheme):
    """With noise, the vertices of a Dirichlet boundary are no unknowns. `owners` has each vertex's sink, or −1."""

    def __init__(self, terms: Terms, domain: Domain, times: Sequence[float], unit: float, regime: Regime) -> None:
        super().__init__(terms, domain, times, unit, regime)
        assert isinstance(domain.space, Mesh)
        self._mesh = mesh = domain.space
        self.advected = [] if terms.flux.has_noise else list(range(mesh.ndim))
        self.blended = list(range(mesh.ndim)) if regime.is_weak else []
        for term in terms.boundaries:
            if not len(mesh.boundary(term.boundary.name)):
                raise InputError("has no facets, so nothing would cross it", term.key)
        self.owners = np.full(mesh.size, -1)
        for sink, term in reversed(list(enumerate(terms.dirichlet))):
            vertices = np.unique(mesh.boundary(term.boundary.name))
            if term.where and not len(vertices := vertices[term.where.at_centres(mesh)[vertices] != 0]):
                raise InputError("holds at no vertex of its boundary; refine the mesh there", term.where.key)
            self.owners[vertices] = sink
        self._has_matrix = not terms.flux.is_isotropic
        if self._has_matrix and (self.advected or len(domain.barrier_faces)):
            cause = (
                "needs noise"
                if self.advected
                else "cannot stand beside walls or barriers that are thinner than the cells"
            )
            raise InputError(f"on a mesh, a matrix {cause}", self.sample(instant(0)).tensor_key)
        if not self.free.any():
            raise InputError("every vertex lies on a boundary that fixes its density; refine the mesh", "boundary")
        if self._has_matrix and terms.flux.is_autonomous:
            _ = self._constant_flux  # so that a singular matrix is refused before anything is written

    @property
    def has_fixed_cells(self) -> bool:
        return bool(self.dirichlet) and not self.advected

    @cached_property
    def free(self) -> Array:
        return self.domain.inside & (self.owners < 0) if self.has_fixed_cells else self.domain.inside

    def initial_state(self, masses: Array) -> Array:
        if not self.has_fixed_cells:
            return super().initial_state(masses)
        size = len(masses)
        return np.bincount(np.where(self.owners >= 0, size + self.owners, np.arange(size)), masses, size + self.sinks)

    def fixed_masses(self, time: float) -> Array | None:
        if not self.has_fixed_cells:
            return None
        assembly = self.new_assembly(instant(time))
        for term in self.terms.dirichlet:
            assembly.add(term)
        if assembly.fixed is None:
            return None
        return np.append(assembly.fixed, np.zeros(self.sinks)) - self.initial_state(assembly.fixed)

    def new_assembly(self, average: TimeAverage) -> "_Assembly":
        return _Assembly(self, self.sample(average))

    def flux(self, sampled: SampledCoefficients) -> Generator:
        """Between all vertices, also those that are no unknowns."""
        return self._constant_flux if self.terms.flux.is_autonomous else self._flux_at(sampled)

    @cached_property
    def _constant_flux(self) -> Generator:
        if self.has_gradient_jumps and not self.dirichlet:
            return self.domain.generator
        return self._flux_at(self.sample(instant(0)))

    def _flux_at(self, sampled: SampledCoefficients) -> Generator:
        mesh = self._mesh
        if self.advected:
            return Generator.without_faces(mesh).with_links([])
        if self._has_matrix:
            flux = MatrixFlux(sampled)
            below, above, conductances = self._open(*flux.links, flux.stretch)
            there, back = flux.weights(below, above, conductances)
        else:
            (below, above, _), (there, back) = self.links, self._weights(sampled)
        rates = there / mesh.volumes[below], back / mesh.volumes[above]
        return Generator.without_faces(mesh).with_links([(below, above, *rates)])

    def _weights(self, sampled: SampledCoefficients, *, moves: bool = True) -> tuple[Array, Array]:
        """Of the densities at the two ends of each link, in its flux; or if nothing `moves`, in the noise's alone."""
        below, above, weights = self.links
        noise, potential = (np.broadcast_to(each, self._mesh.size) for each in (sampled.noise(0), sampled.potential))
        step, work = (potential[above] - potential[below], sampled.work(below, above)) if moves else (0.0, 0.0)
        there, back = two_point_flux(sampled, noise[below], noise[above], step, work, 1.0)
        return weights * there, weights * back

    @cached_property
    def links(self) -> tuple[Array, Array, Array]:
        """Those of the `flux`, each with its face's area over its length."""
        below, above, weights = self._mesh.links
        return self._open(below, above, weights, 1.0, self.domain.transmissibility[0])

    def _open(
        self, below: Array, above: Array, weights: Array, stretch: float, shares: Array | float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Those of these links that lie in the domain, and any more that a Dirichlet boundary needs."""
        links, weights = (below, above, weights), weights * shares
        if self.dirichlet:
            more = boundary_links(self._mesh, links, self.owners >= 0, stretch)
            below, above, weights = map(np.append, (below, above, weights), more)
        used = self.domain.inside[below] & self.domain.inside[above] & (weights > 0)
        return below[used], above[used], weights[used]

    @cached_property
    def advection(self) -> MeshAdvection:
        if self.blended:
            return BlendedMeshAdvection(self.domain, self.free, self.links)
        outlets = [np.flatnonzero(self.owners == sink) for sink in range(len(self.dirichlet))]
        return MeshAdvection(self._mesh, self.domain.inside, outlets, self._mesh.edges)

    def speeds(self, time: float) -> Array:
        if not self.has_advection:
            return np.zeros(0)
        sampled, advection = self.sample(instant(time)), self.advection
        if not isinstance(advection, BlendedMeshAdvection):
            return advection.speeds(self.velocity(sampled))
        return advection.blended_speeds(
            self.velocity(sampled), self._weights(sampled), self._weights(sampled, moves=False)
        )

    def velocity(self, sampled: SampledCoefficients) -> Array:
        """(vertex, axis): the drift and the potential's force."""
        mesh = self._mesh
        drift = np.column_stack([np.broadcast_to(sampled.drift(axis), mesh.size) for axis in range(mesh.ndim)])
        force = mesh.gradient(np.broadcast_to(sampled.potential, mesh.size))
        force = force if self.terms.flux.is_ito and self.blended else force * sampled.noise(0)[:, None]
        beside_walls = mesh.to_vertices(np.sum(~self.domain.inside[mesh.simplices], axis=1)) > 0
        return drift - force * ~beside_walls[:, None]

    def current(self, generator: Generator, masses: Array) -> Array:
        if self.has_fixed_cells:
            generator = self.with_advection(self._constant_flux, np.zeros(self.space.size, bool), 0.0)
        return self.current_of(generator, masses, [])

    def current_of(self, generator: Generator, masses: Array, sources: Sources) -> Array:
        """At each vertex, the least-squares fit of a vector to the flows through its faces."""
        mesh, flux = self._mesh, MatrixFlux(self.sample(instant(0))) if self._has_matrix else None
        below, above, weights = self._open(*flux.links, flux.stretch) if flux else self.links
        flows, (first, second) = generator.face_flows(masses)[0], generator.faces

        def gathered(ends: Sequence[Array], values: Array) -> Array:
            columns = values.reshape(len(values), -1).T
            sums = [sum(np.bincount(end, column, mesh.size) for end in ends) for column in columns]
            return np.column_stack(sums).reshape(mesh.size, *values.shape[1:])

        steps = mesh.points[above] - mesh.points[below]
        normal_matrices = gathered((below, above), weights[:, None, None] * steps[:, None] * steps[..., None])
        moved = gathered((first, second), flows[:, None] * (mesh.points[second] - mesh.points[first]))
        eigenvalues, axes = (part[..., -mesh.dimension :] for part in np.linalg.eigh(normal_matrices))
        components = np.einsum("vak,va->vk", axes, moved) / (eigenvalues + 1e-12 * eigenvalues[:, -1:] + 1e-300)
        fitted = np.einsum("vak,vk->va", axes, components)
        return np.einsum("vab,vb->va", flux.matrices, fitted) if flux else fitted


class _Assembly(GeneratorAssembly):
    """`fixed` has the masses of the vertices that are no unknowns, or is None if they are all 0."""

    def __init__(self, scheme: VertexCentredScheme, sampled: SampledCoefficients) -> None:
        super().__init__(sampled, scheme.means, scheme.unit)
        self._scheme = scheme
        self.fixed: Array | None = None

    def add_flux(self) -> None:
        self.flux = self._scheme.flux(self.sampled)

    def patch(self, boundary: Boundary, points: list[Array], cells: Array) -> Array | float:
        """A vertex whose density is fixed belongs to its patch as a whole."""
        is_by_vertex = isinstance(self._term, BoundaryTerm) and self._term.is_dirichlet
        return 1.0 if is_by_vertex else super().patch(boundary, points, cells)

    def fix_density(self, boundary: Boundary, density: Field | None = None) -> None:
        self.require_dirichlet()
        if not density:
            return
        scheme, space = self._scheme, self.space
        cells = np.flatnonzero(scheme.owners == self.sink)
        values = self.at_points(density, boundary, [x[cells] for x in space.centres], cells, non_negative=True)
        if scheme.advected:
            self.add_source(cells, scheme.advection.inflow(scheme.velocity(self.sampled), self.sink) * values)
        else:
            self.fixed = np.zeros(space.size) if self.fixed is None else self.fixed
            self.fixed[cells] = values * space.volumes[cells] / self.unit

    def generator(self) -> Generator:
        whole = super().generator()
        return without_fixed_cells(whole, self._scheme.owners, self.fixed) if self._scheme.has_fixed_cells else whole
