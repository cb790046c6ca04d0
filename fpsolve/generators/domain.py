"""A potential on cells: its walls, its separate regions, its generator and its equilibria."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.generators.generator import Generator
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.elementary import exp_in_place
from fpsolve.runtime.passes import elementwise, in_slabs, reduced, scale


class WallPieces(NamedTuple):
    """Flat pieces of a wall within a grid, each with the cell whose mass it meets. All measures are true ones."""

    cells: Array
    areas: Array
    normals: Array  # (piece, axis), outwards
    distances: Array  # from the cell's centre, along the normal. They are negative where that lies outside
    is_within_cell: Array  # whether it cuts its cell, and is no face of it

    def feet(self, lattice: Lattice) -> list[Array]:
        """The points of their planes that are nearest to the centres."""
        offsets = self.normals * self.distances[:, None] / lattice.true_widths(self.cells)
        return [x[:, 0] for x in lattice.wrap_coordinates(lattice.points_within(self.cells, offsets[:, None]))]


@dataclass(frozen=True, eq=False)
class Domain:
    """The discrete potential: its value in each cell, which is inf outside the domain.

    A barrier thinner than a cell scales the transmissibility of the `barrier_faces` by their `multipliers`; a wall's
    is 0. `places` are the shares of the way between the centres at which they stand. `between_centres` is the
    potential at any points, where that is known and has such walls. `mobility_generator` is the generator, where a
    mobility changes that. `wall` is the edge of `grid.inside`, where a condition holds on it.
    """

    space: Space
    potential: Array
    temperature: float
    barrier_faces: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    multipliers: Array = field(default_factory=lambda: np.zeros(0))
    places: Array = field(default_factory=lambda: np.zeros(0))
    between_centres: Callable[[Sequence[Array]], Array] | None = None
    mobility_generator: Generator | None = None
    wall: WallPieces | None = None

    @property
    def lattice(self) -> Lattice:
        """For what only a grid can do."""
        assert isinstance(self.space, Lattice)
        return self.space

    def flat(self) -> "Domain":
        """With the same cells outside, and no potential inside."""
        return Domain(self.space, np.where(self.inside, 0.0, np.inf), 1.0)

    @property
    def closed(self) -> Array:
        return self.barrier_faces[self.multipliers == 0]

    def is_hidden(self, points: Array, cells: Array) -> Array:
        """For each of the points (point, axis), whether a thin wall stands between it and the centre of its cell."""
        if not (self.between_centres and len(self.closed)):
            return np.zeros(len(cells), bool)
        space = self.space
        centres = np.column_stack([np.broadcast_to(x, space.shape).flat[cells] for x in space.centres])
        steps = space.nearest_image(centres - points)
        segments = space.wrap(points[:, None] + steps[:, None] * np.linspace(0.01, 1, 100)[:, None])
        return (self.between_centres(list(np.moveaxis(segments, -1, 0))) == np.inf).any(axis=1)

    @cached_property
    def inside(self) -> Array:
        inside = np.empty(self.potential.shape, bool)
        in_slabs(np.isfinite, self.potential, inside)
        return inside

    @cached_property
    def floor(self) -> float:
        """The least of the potential."""
        return float(reduced(np.minimum, self.potential))

    @cached_property
    def ceiling(self) -> float:
        """The greatest of the potential inside."""
        if not self.has_walls:
            return float(reduced(np.maximum, self.potential))
        return max(in_slabs(lambda values, at: values.max(where=at, initial=-np.inf), self.potential, self.inside))

    @cached_property
    def has_walls(self) -> bool:
        return len(self.closed) > 0 or not self.inside.all()

    @property
    def may_be_disconnected(self) -> bool:
        return self.has_walls or self.mobility_generator is not None or not self.space.is_connected

    @cached_property
    def transmissibility(self) -> Array:
        """(axis, space): the share of its rates that each cell's upper face keeps. On a mesh, (1, link)."""
        return self.space.open_shares(self.inside, self.barrier_faces, self.multipliers)

    @cached_property
    def volumes(self) -> Array:
        return self.space.volumes * self.inside if self.has_walls else self.space.volumes

    @property
    def is_cut(self) -> bool:
        return isinstance(self.space, CutLattice)

    def stored_volumes(self) -> Array:
        return self.volumes.reshape(self.space.shape)

    def named_barriers(self) -> tuple[Array, Array]:
        """The `barrier_faces` by their names, and the `multipliers`."""
        names = self.space.face_names[self.barrier_faces] if len(self.barrier_faces) else self.barrier_faces
        return names, self.multipliers

    @cached_property
    def generator(self) -> Generator:
        return self.mobility_generator or self.generator_of(self.potential, self.temperature)

    def generator_of(self, potential: Array, temperature: float) -> Generator:
        """For any potential within these walls."""
        walled = np.where(self.inside, potential, np.inf) if self.has_walls else potential
        generator = Generator.of_potential(self.space, walled, temperature)
        generator.forward[self.barrier_faces] *= self.multipliers
        generator.backward[self.barrier_faces] *= self.multipliers
        return generator

    @cached_property
    def thin_barriers(self) -> Array:
        """The `barrier_faces`, but for those that are narrowed by the edge of the domain."""
        if not isinstance(space := self.space, CutLattice):
            return self.barrier_faces
        from scipy.ndimage import binary_erosion

        is_deep = binary_erosion(self.inside.reshape(space.shape), np.ones([3] * space.ndim), border_value=1).ravel()
        is_deep &= np.isclose(space.shares, 1, 1e-9, 0)
        below, above = (cells[self.barrier_faces] for cells in space.faces)
        return self.barrier_faces[is_deep[below] & is_deep[above]]

    @cached_property
    def regions(self) -> Array:
        """For each cell, the number of its connected region. Cells outside count as part of region 0."""
        regions = np.zeros(self.space.size, np.int32)
        if self.may_be_disconnected:
            # Where walls are whole cells they tell by themselves, which spares a large grid its generator.
            has_closed_faces = self.mobility_generator or len(self.closed)
            labels = self.generator.components() if has_closed_faces else self.space.components(self.inside)
            regions[self.inside] = np.unique(labels[self.inside], return_inverse=True)[1]
        return regions

    @cached_property
    def _is_disconnected(self) -> bool:
        return self.may_be_disconnected and bool(self.regions.any())

    def region_totals(self, values: Array) -> Array:
        """For each cell, the sum over its region; the plain sum where there is one region."""
        return (
            np.bincount(self.regions, values)[self.regions]
            if self._is_disconnected
            else reduced(np.add, values.reshape(1, -1))
        )

    def region_means(self, values: Array, masses: Array) -> Array:
        """For each cell, the mean of the values under the masses in its region; 0 if that has none."""
        return self.region_totals(masses * values) / np.maximum(self.region_totals(masses), 1e-300)

    def equilibrium(self, start: Array | None = None) -> "Equilibrium":
        """The limit of the masses `start`, in which each region keeps its own; or else the Gibbs state."""
        floor = np.array([self.floor])
        if start is not None and self._is_disconnected:
            floor = np.full(self.regions.max() + 1, np.inf)
            np.minimum.at(floor, self.regions, self.potential)
            floor = floor[self.regions]
        with np.errstate(divide="ignore", over="ignore"):
            weights = elementwise(self._boltzmann_weights, floor, self.potential, self.space.volumes)
            if start is None:
                peak = 1 / reduced(np.add, weights[None])
            else:
                peak = self.region_totals(start) / self.region_totals(weights)
            return Equilibrium(scale(weights, peak), self, floor, np.log(peak))

    def _boltzmann_weights(self, floor: Array, potential: Array, volumes: Array) -> Array:
        return exp_in_place((floor - potential) / self.temperature) * volumes


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """The density peaks at exp(`log_peak`), where the potential has its `floor`. Both are constant in each region."""

    masses: Array
    domain: Domain
    floor: Array
    log_peak: Array

    @property
    def log_density(self) -> Array:
        """It comes from the potential, so it holds where the density itself underflows."""
        with np.errstate(over="ignore"):
            arrays, temperature = (self.floor, self.domain.potential, self.log_peak), self.domain.temperature
            return elementwise(lambda floor, potential, peak: (floor - potential) / temperature + peak, *arrays)

    @property
    def chemical_potential(self) -> Array:
        """log q + φ/β², in units of β². It is constant in each region."""
        with np.errstate(over="ignore"):
            return self.log_peak + self.floor / self.domain.temperature

    @property
    def mean_chemical_potential(self) -> float:
        """Over the regions, by their masses. It is the free energy over β²."""
        values = self.chemical_potential
        return float(np.sum(self.masses * np.nan_to_num(values)) if len(values) > 1 else values[0])
