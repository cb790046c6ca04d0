"""An equation in FiPy's terms, and one implicit Euler step of it.

On a grid FiPy gets the user's coefficients, and discretises them on its own mesh. That checks our flux as well as our
integrators. FiPy has no Voronoi cells and no fourth axis, so there it gets our faces, and checks only the integrators.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.scheme import Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.fields.field import Field
from fpsolve.generators.generator import Generator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.sampled import SampledCoefficients, instant

with warnings.catch_warnings(action="ignore"):
    import fipy
    from fipy.meshes.mesh1D import Mesh1D

_PERIODIC_SIDES = ("LeftRight", "TopBottom", "FrontBack")  # as FiPy's classes name them


class _Coefficients(NamedTuple):
    """On FiPy's faces; and the losses and sources in its cells."""

    diffusion: Array
    velocity: Array  # (axis, face)
    exchange: Generator


class FiPyStep:
    """Call it with a state, a time and a step. It returns the state after that step."""

    def __init__(self, scheme: Scheme, breakpoints: Breakpoints) -> None:
        self._breakpoints, self._scheme = breakpoints, scheme
        self._cells = _Grid(scheme) if _Grid.can_hold(scheme) else _Graph(scheme)
        self._density = fipy.CellVariable(self._cells.mesh, value=0.0)
        # With its default tolerance FiPy skips any step that changes little. This one is never met at the start.
        self._solver = fipy.LinearLUSolver(tolerance=1e-300, iterations=1)
        self._equation_at = cached_method(self._new_equation, 2)

    def __call__(self, state: Array, now: float, step: float) -> Array:
        volumes = self._scheme.space.volumes
        time = self._breakpoints.clear_of_ends(now + step, *self._breakpoints.piece_at(now))
        equation, exchange = self._equation_at(0.0 if self._scheme.terms.is_autonomous else time)
        self._density.value = state[: len(volumes)] / volumes
        with warnings.catch_warnings(action="ignore"):
            equation.solve(self._density, self._solver, dt=step)
        masses = self._density.value * volumes
        return np.append(masses, state[len(volumes) :] + step * exchange.outflow(masses))

    def _new_equation(self, time: float) -> tuple[Any, Generator]:
        """A new one for each time, since a term keeps the Péclet numbers that it first saw."""
        mesh, volumes = self._cells.mesh, self._scheme.space.volumes
        diffusion, velocity, exchange = self._cells.coefficients(time)
        source = 0.0 if exchange.source is None else exchange.source[: len(volumes)] / volumes
        convection = fipy.ExponentialConvectionTerm(fipy.FaceVariable(mesh, value=velocity, rank=1))
        loss = fipy.ImplicitSourceTerm(fipy.CellVariable(mesh, value=exchange.loss_rates()))
        gain = fipy.DiffusionTerm(fipy.FaceVariable(mesh, value=diffusion)) + fipy.CellVariable(mesh, value=source)
        return fipy.TransientTerm() + convection + loss == gain, exchange


class _Grid:
    """One of FiPy's grids. Its axes are ours in reverse, which numbers the cells alike."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, lattice = scheme, scheme.domain.lattice
        lines = lattice.lines[::-1]
        joined = [sides for sides, line in zip(_PERIODIC_SIDES, lines, strict=False) if line.periodic]
        suffix = "".join(joined) if len(joined) < len(lines) else ""
        kind = getattr(fipy, f"{'Periodic' if joined else ''}Grid{len(lines)}D{suffix}")
        self.mesh = kind(**{f"d{name}": line.widths for name, line in zip("xyz", lines, strict=False)})
        normals = np.asarray(self.mesh.faceNormals)[::-1]
        self.axes, self.signs = np.abs(normals).argmax(axis=0), np.sign(normals.sum(axis=0))
        places = zip(lattice.lines, np.asarray(self.mesh.faceCenters)[::-1], strict=True)
        self.points = [line.edges[0] + x for line, x in places]
        first, second = self.mesh.faceCellIDs
        self.is_outer, self.first = np.ma.getmaskarray(second), np.ma.getdata(first)
        self.second = np.where(self.is_outer, self.first, np.ma.getdata(second))

    @staticmethod
    def can_hold(scheme: Scheme) -> bool:
        space = scheme.space
        is_grid = isinstance(space, Lattice) and space.ndim <= 3
        return is_grid and all(cells > 2 for cells, joined in zip(space.shape, space.periodic, strict=True) if joined)

    def coefficients(self, time: float) -> _Coefficients:
        assembly = _GridAssembly(self, self.scheme.sample(instant(time)))
        for term in self.scheme.terms:
            assembly.add(term)
        lower = np.where(self.signs > 0, self.first, self.second)
        shares = self.scheme.domain.transmissibility.reshape(-1, self.scheme.space.size)[self.axes, lower]
        shares = shares * ~self.is_outer
        along = np.arange(self.mesh.dim)[::-1, None] == self.axes
        return _Coefficients(assembly.diffusion * shares, along * assembly.velocity * shares, assembly.generator())


class _GridAssembly(GeneratorAssembly):
    """The flux is v P − D ∂P along each face's axis. The conditions on the outer faces become FiPy's source terms."""

    def __init__(self, grid: _Grid, sampled: SampledCoefficients) -> None:
        super().__init__(sampled, grid.scheme.means, grid.scheme.unit)
        self._grid, self.flux = grid, Generator.without_faces(sampled.space)

    def add_flux(self) -> None:
        grid, sampled, flux = self._grid, self.sampled, self.sampled.terms.flux
        self.diffusion, self.velocity = np.zeros((2, len(grid.axes)))
        force = -self._gradient(flux.potential, sampled.potential)
        for axis in range(self.space.ndim):
            faces, noise = grid.axes == axis, np.broadcast_to(sampled.noise(axis), self.space.shape).ravel()
            drift = self._on_faces(flux.drift[axis], sampled.drift(axis)) if flux.drift else 0.0
            here, there = noise[grid.first], noise[grid.second]
            with np.errstate(divide="ignore", invalid="ignore"):
                if flux.is_ito:  # with the logarithmic mean, D P is continuous across a jump
                    there = np.where(grid.is_outer, self._on_faces(sampled.entry(axis, axis), noise).clip(0), there)
                    mean = np.nan_to_num(here * exprel(np.log(there / here)), posinf=0)
                    velocity = drift + force - self._gradient(sampled.entry(axis, axis), noise)
                else:
                    mean = 2 / (1 / here + 1 / there)
                    velocity = drift + mean * force
            self.diffusion[faces], self.velocity[faces] = sampled.noise_scale * mean[faces], velocity[faces]

    def _on_faces(self, field: Field, at_centres: Array) -> Array:
        """Its own values; or where those are not finite, the mean of the two cells'."""
        grid, cells = self._grid, self._flat(at_centres)
        values = field.at_points(grid.points, self.sampled.average[0][0])
        return np.where(np.isfinite(values), values, (cells[grid.first] + cells[grid.second]) / 2)

    def _gradient(self, field: Field, at_centres: Array) -> Array:
        """Along each face's axis."""
        grid = self._grid
        variable = fipy.CellVariable(grid.mesh, value=self._flat(at_centres))
        on_faces = fipy.FaceVariable(grid.mesh, value=self._on_faces(field, at_centres))
        variable.constrain(on_faces, grid.mesh.exteriorFaces)
        return np.asarray(variable.faceGrad)[::-1][grid.axes, np.arange(len(grid.axes))]

    def _flat(self, values: Array) -> Array:
        return values if values.shape == (self.space.size,) else np.broadcast_to(values, self.space.shape).flatten()

    def _half_cell_flux(self, boundary: Boundary) -> tuple[Array, Array]:
        """The outward flux is the first times P in the cell, less the second times P on the face."""
        grid = self._grid
        faces = np.flatnonzero(grid.is_outer & (grid.axes == boundary.axis) & (grid.signs == boundary.side))
        faces = faces[np.argsort(grid.first[faces])]
        velocity = boundary.side * self.velocity[faces]
        gap = self.sampled.lattice.lines[boundary.axis].widths[boundary.layer] / 2
        conductance = np.maximum(self.diffusion[faces] / gap, np.abs(velocity) / 200 + 1e-200)
        return conductance / exprel(-velocity / conductance), conductance / exprel(velocity / conductance)

    def _half_cells(self, boundary: Boundary, count: int) -> tuple[Array, Array]:
        outward, inward = self._half_cell_flux(boundary)
        return outward / inward, 1 / inward

    def fix_density(self, boundary: Boundary, density: Field | None = None) -> None:
        faces, (outward, inward) = self.faces(boundary), self._half_cell_flux(boundary)
        self.add_loss(faces.cells, outward * faces.areas / self.space.volumes[faces.cells])
        if density:
            self.add_source(faces.cells, inward * faces.areas * self.at_faces(density, faces, non_negative=True))


class _Graph:
    """Our own cells and faces, as a FiPy mesh whose faces have unit area and distance."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, (below, above) = scheme, scheme.generator.faces
        self._links = np.flatnonzero(below != above)
        self.mesh = graph_mesh(below[self._links], above[self._links], scheme.space.volumes)
        self._signs = np.where(self.mesh.faceCellIDs[0, : len(self._links)] == below[self._links], 1, -1)

    def coefficients(self, time: float) -> _Coefficients:
        """Each face's diffusion and velocity follow from its two rates."""
        generator, space = self._scheme.generator_when(time), self._scheme.space
        there, back = (
            rates[self._links] * space.volumes[ends[self._links]]
            for rates, ends in zip((generator.forward, generator.backward), generator.faces, strict=True)
        )
        peclet, walls = np.log(there + 1e-300) - np.log(back + 1e-300), np.zeros(space.size)
        diffusion = np.divide(there - back, peclet, out=(there + back) / 2, where=np.abs(peclet) > 1e-6)
        velocity = self._signs * (there - back)
        return _Coefficients(np.append(diffusion, walls), np.append(velocity, walls)[None], generator)


def graph_mesh(below: Array, above: Array, volumes: Array) -> Any:
    """Each cell also has one wall, so none is bare."""
    count, size = len(below) + len(volumes), len(volumes)
    owners, faces = np.concatenate([below, above, np.arange(size)]), np.append(np.arange(len(below)), np.arange(count))
    order, degrees = np.argsort(owners, kind="stable"), np.bincount(owners)
    table = np.full((degrees.max(), size), -1)
    table[np.arange(len(order)) - np.repeat(np.cumsum(degrees) - degrees, degrees), owners[order]] = faces[order]
    ones, halves = np.ones((1, count)), np.ma.array(np.full((2, count), 0.5))
    geometry = {
        "_calcCellVolumes": lambda _: volumes,
        "_calcCellDistAndVec": lambda _: (ones[0], ones),
        "_calcFaceToCellDistAndVec": lambda _: (halves, halves[None]),
        "_calcFaceNormals": lambda _: ones,
        "_calcFaceCellToCellNormals": lambda _: ones,
    }
    return type("GraphMesh", (Mesh1D,), geometry)(np.arange(float(count))[None], np.arange(count)[None], table)
