"""Vertices and edges with a kinetic energy: all that the Benamou–Brenier solver needs of a grid or a mesh."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from fpsolve.linalg.laplacian import Laplacians
from fpsolve.mesh.graph import components
from fpsolve.runtime.arrays import Array, kernel


@dataclass(frozen=True, eq=False)
class TransportGraph:
    """The energy round a vertex is Σ share · (change of φ along the edge)², over its row of `shares` (vertex, edge).

    A share may be negative, as behind an obtuse angle, but no such sum is. In unbalanced transport the energy
    also has `growth` · φ²/2 in each unit of volume.
    """

    below: Array
    above: Array
    shares: csr_array
    volumes: Array
    places: Array  # (axis, vertex), which guide the nested dissection
    diameter: float  # about the domain's diameter
    growth: float = 0.0  # 4/κ², by which φ gives the rate of growth g

    def conductances(self, density: Array) -> Array:
        return 2 * (density @ self.shares)

    def kinetic(self, potential: Array) -> Array:
        """(|∇φ|² + growth · φ²)/2 around each vertex, for each column of `potential`."""
        energy = np.empty_like(potential)
        shares = self.shares.indptr, self.shares.indices, self.shares.data
        _kinetic(shares, self.below, self.above, self.volumes, self.growth, np.ascontiguousarray(potential), energy)
        return energy

    @cached_property
    def neighbours(self) -> csr_array:
        ends = np.append(self.below, self.above).astype(np.int32), np.append(self.above, self.below).astype(np.int32)
        return csr_array((np.ones(len(ends[0])), ends), (len(self.volumes),) * 2)

    def greatest_nearby(self, values: Array) -> Array:
        """Over each vertex and its neighbours, in each column."""
        columns = values.reshape(len(values), -1)
        greatest = columns.copy()
        _raise_to_neighbours(self.below, self.above, columns, greatest)
        return greatest.reshape(values.shape)

    def spread(self, values: Array, edges: int) -> Array:
        """Raised towards those of the neighbours, so that a peak reaches over so many edges."""
        for _ in range(edges):
            values = (values + self.greatest_nearby(values)) / 2
        return values

    def is_in_tails(self, density: Array, mass: float) -> Array:
        """The vertices of least density that together hold no more than this mass."""
        order, found = np.argsort(density), np.empty(len(density), bool)
        found[order] = np.cumsum((density * self.volumes)[order]) <= mass
        return found

    @cached_property
    def regions(self) -> Array:
        """Per vertex, its connected part."""
        return components(self.below, self.above, len(self.volumes))

    def region_totals(self, values: Array) -> Array:
        """Per vertex, the sum over its region."""
        return np.bincount(self.regions, values)[self.regions]

    @cached_property
    def laplacians(self) -> Laplacians:
        return Laplacians(self.below, self.above, self.places, self.regions)

    def restricted(self, is_kept: Array) -> tuple["TransportGraph", Array]:
        """The graph on some vertices, and the numbers of its edges."""
        edges, numbers = np.flatnonzero(is_kept[self.below] & is_kept[self.above]), np.cumsum(is_kept) - 1
        rows = self.shares[np.flatnonzero(is_kept)]
        shares = rows[:, edges]
        # Where a vertex loses edges, the negative shares that remain could make its energy negative.
        counts = np.diff(shares.indptr)
        shares.data = np.where(np.repeat(counts < np.diff(rows.indptr), counts), np.abs(shares.data), shares.data)
        below, above, places = numbers[self.below[edges]], numbers[self.above[edges]], self.places[:, is_kept]
        return replace(
            self, below=below, above=above, shares=shares, volumes=self.volumes[is_kept], places=places
        ), edges


@kernel
def _raise_to_neighbours(below: Array, above: Array, values: Array, out: Array) -> None:
    for edge in range(len(below)):
        low, high = below[edge], above[edge]
        for k in range(values.shape[1]):
            out[low, k], out[high, k] = max(out[low, k], values[high, k]), max(out[high, k], values[low, k])


@kernel
def _kinetic(
    shares: tuple[Array, ...], below: Array, above: Array, volumes: Array, growth: float, potential: Array, out: Array
) -> None:
    starts, edges, weights = shares
    for v in range(len(volumes)):
        for k in range(potential.shape[1]):
            out[v, k] = growth * potential[v, k] ** 2 / 2
        for slot in range(starts[v], starts[v + 1]):
            low, high, weight = below[edges[slot]], above[edges[slot]], weights[slot] / volumes[v]
            for k in range(potential.shape[1]):
                out[v, k] += weight * (potential[high, k] - potential[low, k]) ** 2
