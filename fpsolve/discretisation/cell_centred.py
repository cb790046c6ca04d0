"""The cell-centred finite-volume scheme, on a grid.

Axes with noise take the Scharfetter–Gummel flux, of second order. Along the others the drift is advected by MP5.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product

import numpy as np

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.open_walls import WallProfile
from fpsolve.discretisation.scheme import Regime, Scheme, Sources
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.fields.validation import finite_jump
from fpsolve.fluxes.anisotropic import coupled_flux, free_velocity
from fpsolve.fluxes.degenerate import degenerate_axes, is_hypoelliptic
from fpsolve.fluxes.mp5 import MP5Advection, SpecularWalls
from fpsolve.fluxes.scharfetter_gummel import (
    BoundaryLinks,
    axis_jumps,
    generator_of,
    half_cell_flux,
    half_cell_resistances,
    layer_shares,
)
from fpsolve.fluxes.stream_function import WellBalancedAdvection, gibbs_state, symplectic_matrix, well_balanced_jumps
from fpsolve.fluxes.weak_noise import BlendedAdvection, drift_speeds, face_rates, full_velocity
from fpsolve.generators.domain import Domain, WallPieces
from fpsolve.generators.generator import Generator
from fpsolve.generators.symmetrised import gradient_generator
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE, Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import faces_to_upscale
from fpsolve.terms.assembly import BoundaryFaces
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage, instant
from fpsolve.terms.term import BoundaryTerm
from fpsolve.terms.terms import Terms

# The jumps between cells, and those that end on each Dirichlet boundary.
Flux = tuple[Generator, dict[Boundary, list[BoundaryLinks]]]


class CellCentredScheme(Scheme):
    def __init__(self, terms: Terms, domain: Domain, times: Sequence[float], unit: float, regime: Regime) -> None:
        super().__init__(terms, domain, times, unit, regime)
        samples = [self.sample(instant(time)) for time in times[1:] or times]
        flux, degenerate = terms.flux, sorted({axis for sampled in samples for axis in degenerate_axes(sampled)})
        self.advected = [axis for axis in degenerate if not flux.is_autonomous or free_velocity(samples[0], axis).any()]
        self._refuse_jumps(times[:: max(1, len(times) // 4)])
        if regime.is_weak or (flux.velocity_axes and self.advected):
            self._allow_for_weak_noise(samples[0], sorted(set(range(self.lattice.ndim)) - set(degenerate)))
        noisy = [] if flux.is_coupled else sorted(set(range(self.lattice.ndim)) - {*degenerate, *self.advected})
        upscaled_cells = {axis: faces_to_upscale(samples[:: 1 + len(samples) // 6], axis) for axis in noisy}
        self._upscaled = {axis: cells for axis, cells in upscaled_cells.items() if len(cells)}
        self._sides = list(dict.fromkeys(side for side in self.dirichlet if side is not INSIDE))
        for term in terms.boundaries:
            if term.boundary is INSIDE:
                if not (domain.wall and len(domain.wall.cells)):
                    raise InputError("no cell meets the edge of grid.inside, so nothing would cross it", term.key)
            elif domain.has_walls and not domain.inside[self.lattice.cells_at(term.boundary)].any():
                raise InputError("lies wholly outside the domain, so nothing would cross it", term.key)

    @property
    def lattice(self) -> Lattice:
        return self.domain.lattice

    @property
    def circulation(self) -> Array | None:
        flux = self.terms.flux
        if flux.is_hamiltonian and flux.inertia and self.terms.is_thermal:
            return symplectic_matrix(flux.velocity_axes, self.lattice.ndim) / flux.inertia
        return self.regime.circulation

    def _allow_for_weak_noise(self, sampled: SampledCoefficients, noisy: Sequence[int]) -> None:
        """A drift that keeps a Gibbs state is split from the noise, and so is any beside a full matrix.

        The blend needs each axis's flux by itself, which such a matrix does not have.
        """
        flux = self.terms.flux

        def moves(velocity: Array) -> bool:
            return not flux.is_autonomous or bool(velocity.any())

        if flux.is_coupled or self.circulation is not None:
            self.advected = sorted(self.advected + [axis for axis in noisy if moves(free_velocity(sampled, axis))])
        if not flux.is_coupled:
            self.blended = [a for a in noisy if moves(full_velocity(sampled, a, is_advected=a in self.advected))]

    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly:
        return CellCentredAssembly(self, self.sample(average))

    def flux(self, sampled: SampledCoefficients) -> Flux:
        return self._constant_flux if self.terms.flux.is_autonomous else self._flux_at(sampled)

    @cached_property
    def _constant_flux(self) -> Flux:
        return self._flux_at(self.sample(instant(0)))

    def _flux_at(self, sampled: SampledCoefficients) -> Flux:
        flux, lattice = self.terms.flux, self.lattice
        if not flux.has_noise:
            return generator_of(lattice, {}), {side: [] for side in self._sides}
        if flux.is_coupled:
            jumps, links = coupled_flux(sampled, self.advected, self._sides)
            return generator_of(lattice, jumps), links
        if self.has_gradient_flux:
            generator = gradient_generator(self.domain)
        elif flux.tensor is None and not (flux.drift or self._upscaled):
            potential = np.broadcast_to(sampled.potential, lattice.shape).ravel()
            generator = self.domain.generator_of(potential, sampled.temperature)
        else:
            jumps = axis_jumps(sampled, self.advected, self._upscaled)
            if self.regime.circulation is not None and not self.advected:
                scaled = self.domain.temperature * self.regime.circulation
                jumps = well_balanced_jumps(sampled, scaled, jumps, *gibbs_state(self.domain))
            generator = generator_of(lattice, jumps)
        return generator, {side: [self._boundary_links(sampled, side)] for side in self._sides}

    def _boundary_links(self, sampled: SampledCoefficients, side: Boundary) -> BoundaryLinks:
        """The density is fixed on the side itself, half a cell from the last centres."""
        cells, areas = self.lattice.boundary_faces(side)
        outward, inward = half_cell_flux(sampled, side, is_advected=side.axis in self.advected)
        rates = outward * areas / self.lattice.volumes[cells]
        return BoundaryLinks(cells, self.lattice.boundary_points(side), rates, inward * areas)

    @property
    def upscaled_cells(self) -> Array:
        return np.concatenate([super().upscaled_cells, *self._upscaled.values()])

    @cached_property
    def advection(self) -> MP5Advection:
        layout = self.domain, self.advected, self.outlets, self.inlets, self.specular_walls()
        if (circulation := self.circulation) is not None:
            velocities = self.terms.flux.velocity_axes.values()
            return WellBalancedAdvection(*layout, self.blended, circulation, velocities, self.speeds(0))
        return BlendedAdvection(*layout, self.blended) if self.blended else MP5Advection(*layout)

    @property
    def outlets(self) -> list[Boundary]:
        """For each `dirichlet` term. Only a whole side is one. Elsewhere the generator takes the mass."""
        return [INSIDE if term.where else term.boundary for term in self.terms.dirichlet]

    @property
    def inlets(self) -> list[Boundary]:
        return [term.boundary for term in self.terms.boundaries if not term.is_dirichlet]

    def specular_walls(self) -> dict[int, SpecularWalls]:
        """A velocity can be reversed only on cells that are symmetric about 0."""
        sticky = [side for side in self.lattice.sides if side.name in self.terms.sticky]
        return {
            position: SpecularWalls(velocity, [side.side for side in sticky if side.axis == position])
            for position, velocity in self.terms.flux.velocity_axes.items()
            if self.lattice.lines[velocity].is_symmetric and position in self.advected
        }

    def speeds(self, time: float) -> Array:
        lattice, sampled = self.lattice, self.sample(instant(time))
        rows = drift_speeds(sampled, self.advected, self.blended)
        if self.blended:
            generator, names = self.flux(sampled)[0], lattice.face_names
            faces, jumps = np.flatnonzero(names >= 0), np.zeros((2, lattice.ndim, *lattice.shape))
            jumps.reshape(2, -1)[:, names[faces]] = generator.forward[faces], generator.backward[faces]
            for axis, own in zip(self.blended, rows[len(self.advected) :], strict=True):
                rows += face_rates(sampled, axis, own, list(jumps[:, axis]))
        speeds = np.empty((len(rows), lattice.size))
        for row, values in zip(speeds, rows, strict=True):
            row.reshape(lattice.shape)[...] = values
        return speeds * self.domain.inside if self.domain.has_walls else speeds

    @property
    def has_linear_form(self) -> bool:
        return True

    def current_of(self, generator: Generator, masses: Array, sources: Sources) -> Array:
        """Each link gives half of what it moves to each of its two ends, and so does each face on the boundary."""
        lattice, (below, above), (flows, gross) = self.lattice, generator.faces, generator.face_flows(masses)
        names, used = lattice.face_names, gross > 0
        if (
            lattice.ndim == 1
            and generator.links is None
            and used.any()
            and self.terms.conserves_mass
            and not self.terms.is_part
        ):
            # One flow goes all round a ring. Where the gross flow is large, round-off swamps it.
            is_ring = used.sum() == lattice.size
            flows = np.where(used & is_ring, flows[used][gross[used].argmin()], 0.0)
        fluxes = np.empty((*lattice.shape, lattice.ndim))
        for axis, line in enumerate(lattice.lines):
            moved = flows.copy()
            moved[: len(names)] *= names // lattice.size == axis
            if generator.links:
                steps = np.subtract(*(cells // lattice.strides[axis] % line.cells for cells in generator.links[::-1]))
                moved[len(names) :] *= steps - line.cells * np.round(steps / line.cells) if line.periodic else steps
            halves = (np.bincount(below, moved, lattice.size) + np.bincount(above, moved, lattice.size)) / 2
            fluxes[..., axis] = halves.reshape(lattice.shape) / self._cross_sections(axis)
        for sink, (term, (cells, rates)) in enumerate(zip(self.terms.sinks, generator.losses, strict=True)):
            if isinstance(term, BoundaryTerm) and term.boundary is not INSIDE:
                side, leaving = term.boundary, np.bincount(cells, rates * masses[cells], lattice.size)
                leaving = leaving - sum(np.bincount(*each[1:], lattice.size) for each in sources if each[0] == sink)
                fluxes[..., side.axis] += (
                    side.side / 2 * leaving.reshape(lattice.shape) / self._cross_sections(side.axis)
                )
        return fluxes

    def _cross_sections(self, axis: int) -> Array:
        """Of each cell, across an axis."""
        lattice = self.lattice
        whole = lattice.with_lines(lattice.lines).volumes.reshape(lattice.shape)
        areas = whole / (lattice.along(axis, lattice.lines[axis].widths) * lattice.scale(axis))
        if isinstance(lattice, CutLattice) and lattice.cuts:
            areas.flat[lattice.cuts.cells] *= np.maximum(lattice.cuts.face_shares[:, axis].mean(axis=1), 1e-9)
        return areas

    def _is_hypoelliptic(self) -> bool:
        return self.terms.flux.tensor is None or is_hypoelliptic(self.sample(instant(0)), self.advected)

    def _refuse_jumps(self, times: Sequence[float]) -> None:
        """Where a velocity comes from a derivative at the centres, a jump between them would go unseen."""
        flux = self.terms.flux
        differentiates_tensor = flux.is_ito and flux.is_coupled
        values = list((flux.tensor or {}).values()) if differentiates_tensor else []
        if differentiates_tensor or not flux.has_noise or (flux.is_ito and self.advected):
            values.append(flux.potential)
        need = "a diffusion without entries off the diagonal" if differentiates_tensor else "noise along every axis"
        for value, time in product(values, times):
            if value.may_jump and (place := finite_jump(partial(value.at_points, time=time), self.lattice)):
                raise InputError(f"jumps near {place}, which needs {need}; smooth it", value.key)


class CellCentredAssembly(GeneratorAssembly):
    def __init__(self, scheme: CellCentredScheme, sampled: SampledCoefficients) -> None:
        super().__init__(sampled, scheme.means, scheme.unit)
        self._scheme = scheme

    def add_flux(self) -> None:
        self.flux, self._links = self._scheme.flux(self.sampled)

    def _half_cells(self, boundary: Boundary, count: int) -> tuple[Array, Array]:
        return half_cell_resistances(*half_cell_flux(self.sampled, boundary))

    def _layer_shares(self, boundary: Boundary, ratios: Array, resistances: Array) -> Array:
        sampled, lattice = self.sampled, self.sampled.lattice
        noise = sampled.noise_scale * boundary.outermost(np.broadcast_to(sampled.noise(boundary.axis), lattice.shape))
        shares = layer_shares(np.abs(ratios - 1) / resistances * lattice.widths_at(boundary), noise.ravel())
        return 0 * shares if boundary in self._scheme.edges else shares

    def fix_density(self, boundary: Boundary, density: Field | None = None) -> None:
        self.require_dirichlet()
        if boundary is INSIDE:
            faces = self.faces(boundary)
            self._open_wall(faces, 0 * faces.areas, density)
            return
        for cells, points, rates, inward in self._links[boundary]:
            shares = self.patch(boundary, points, cells)
            self.add_loss(cells, shares * rates)
            if density:
                self.add_source(
                    cells, shares * inward * self.at_points(density, boundary, points, cells, non_negative=True)
                )
        is_patch = isinstance(self._term, BoundaryTerm) and self._term.where
        if (density or is_patch) and boundary.axis in self._scheme.advected:
            faces, velocity = self.faces(boundary), free_velocity(self.sampled, boundary.axis)
            outward = boundary.side * np.broadcast_to(velocity, self.space.shape).ravel()[faces.cells] * faces.areas
            if is_patch:
                self.add_loss(faces.cells, np.maximum(outward, 0) / self.space.volumes[faces.cells])
            if density:
                self.add_source(faces.cells, np.maximum(-outward, 0) * self.at_faces(density, faces, non_negative=True))

    def react(self, boundary: Boundary, reactivity: Field) -> None:
        if boundary is not INSIDE:
            super().react(boundary, reactivity)
            return
        faces = self.faces(boundary)
        self._open_wall(faces, 1 / np.maximum(self.at_faces(reactivity, faces, non_negative=True), 1e-200), None)

    def faces(self, boundary: Boundary) -> BoundaryFaces:
        if not (boundary is INSIDE and (pieces := self.sampled.domain.wall)):
            return super().faces(boundary)
        points = pieces.feet(self.sampled.lattice)
        areas, profile = pieces.areas * self.patch(boundary, points, pieces.cells), self._profile.at(pieces.distances)
        return BoundaryFaces(pieces.cells, areas, points, *profile, boundary, 0 * areas)

    @cached_property
    def _profile(self) -> WallProfile:
        assert self.sampled.domain.wall
        return WallProfile(self.sampled, self.sampled.domain.wall)

    def _open_wall(self, faces: BoundaryFaces, resistances: Array, density: Field | None) -> None:
        def behind(pieces: WallPieces) -> Array:
            if not density:
                return np.zeros(len(pieces.cells))
            return self.at_points(density, INSIDE, pieces.feet(self.sampled.lattice), pieces.cells, non_negative=True)

        self.flux, cells, rates, supplies = self._profile.exchange(self.flux, faces.areas, resistances, behind)
        self.add_loss(cells, rates)
        if density:
            self.add_source(cells, supplies)
