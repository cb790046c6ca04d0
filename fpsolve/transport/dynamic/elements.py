"""A grid's cells as multilinear (Q1) finite elements with lumped masses, whose corners carry the unknowns.

Then paths can run along the walls themselves, rather than half a cell inside them. Two cells share a corner only if
open faces lead round it from one to the other, so nothing slips through a thin wall or between cells that just touch.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from fpsolve.generators.domain import Domain
from fpsolve.mesh.graph import components
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.graph import TransportGraph


@dataclass(frozen=True, eq=False)
class Edges:
    below: Array
    above: Array
    axes: Array
    lengths: Array
    conductances: Array  # the volume that an edge serves, over its length squared


@dataclass(frozen=True, eq=False)
class Elements:
    """Several elements may lie in one cell of a coarsened lattice, if walls part them there."""

    lattice: Lattice
    places: Array  # (axis, element): the cell's index
    joins: list[Array]  # per axis, (2, face): the elements below and above each open face
    volumes: Array  # a cut cell has that of its part in the domain, though paths may cross all of it

    @classmethod
    def of(cls, domain: Domain) -> "Elements":
        lattice, faces = domain.lattice, domain.generator.open_faces
        numbers = np.cumsum(domain.inside) - 1
        axes = lattice.face_axes[faces]
        pairs = numbers[np.array([cells[faces] for cells in lattice.faces])]
        places = np.array(np.unravel_index(np.flatnonzero(domain.inside), lattice.shape))
        joins = [pairs[:, axes == axis] for axis in range(lattice.ndim)]
        return cls(lattice, places, joins, lattice.volumes[domain.inside])

    @property
    def count(self) -> int:
        return self.places.shape[1]

    @cached_property
    def widths(self) -> Array:
        return np.array([line.widths[i] for line, i in zip(self.lattice.lines, self.places, strict=True)])

    @cached_property
    def sides(self) -> Array:
        """(corner, axis): whether that corner lies on the upper side."""
        return np.array(list(product((0, 1), repeat=self.lattice.ndim)))

    def _across(self, axis: int) -> tuple[Array, Array]:
        """The corners on the lower side of an axis, and those opposite them."""
        return np.flatnonzero(self.sides[:, axis] == 0), np.flatnonzero(self.sides[:, axis])

    @cached_property
    def corners(self) -> Array:
        """(element, corner): the vertex."""
        own = np.arange(self.count * len(self.sides)).reshape(self.count, -1)
        glued = []
        for axis, (below, above) in enumerate(self.joins):
            lower, upper = self._across(axis)
            glued.append([own[below][:, upper].ravel(), own[above][:, lower].ravel()])
        first, second = np.hstack(glued)
        return components(first, second, own.size).reshape(own.shape)

    @cached_property
    def vertex_volumes(self) -> Array:
        return self.to_vertices(self.volumes)

    def to_vertices(self, masses: Array) -> Array:
        return np.bincount(self.corners.ravel(), np.repeat(masses / len(self.sides), len(self.sides)))

    @cached_property
    def edges(self) -> Edges:
        parts, shares = [], len(self.sides) // 2
        for axis, widths in enumerate(self.widths):
            lower, upper = (self.corners[:, side].ravel() for side in self._across(axis))
            _, first, same = np.unique(lower * self.corners.size + upper, return_index=True, return_inverse=True)
            conductances = np.bincount(same, np.repeat(self.volumes / widths**2 / shares, shares))
            parts.append((lower[first], upper[first], np.full(len(first), axis), widths[first // shares], conductances))
        return Edges(*map(np.concatenate, zip(*parts, strict=True)))

    def graph(self, growth: float) -> TransportGraph:
        edges, count = self.edges, len(self.vertex_volumes)
        places = np.empty((self.lattice.ndim, count), np.int32)
        places[:, self.corners] = self.places[:, :, None] + self.sides.T[:, None]
        slots = np.append(edges.below, edges.above), np.tile(np.arange(len(edges.below)), 2)
        shares, diameter = csr_array((np.tile(edges.conductances / 4, 2), slots)), self.lattice.lengths.max()
        return TransportGraph(edges.below, edges.above, shares, self.vertex_volumes, places, diameter, growth)

    def from_vertices(self, masses: Array) -> Array:
        """Each vertex shares its mass among its elements, by their volumes.

        Mass runs along a wall in a sheet, so a small cut cell pools its share with a larger neighbour's.
        """
        shared, hosts = (masses / self.vertex_volumes)[self.corners].mean(axis=1) * self.volumes, self._hosts
        return np.bincount(hosts, shared)[hosts] / np.bincount(hosts, self.volumes)[hosts] * self.volumes

    @cached_property
    def _hosts(self) -> Array:
        """Each element itself, or a larger one near it if it has under half of its cell."""
        hosts, shares = np.arange(self.count), self.volumes / self.widths.prod(axis=0)
        pairs = np.hstack([*self.joins, *(each[::-1] for each in self.joins)])
        small, other = pairs[:, (shares[pairs[0]] < 0.5) & (shares[pairs[1]] > shares[pairs[0]])]
        order = np.argsort(shares[other])
        hosts[small[order]] = other[order]  # the last, and so the largest, stays
        return hosts[hosts[hosts]]

    def gradient(self, potential: Array) -> Array:
        """(element, axis), at the centre."""
        return potential[self.corners] @ (2 * self.sides - 1) * 2 / len(self.sides) / self.widths.T

    def halved(self) -> tuple["Elements", Array, csr_array]:
        """Coarser elements that keep every wall; each element's parent; and the interpolation of vertex values."""
        axes = [axis for axis, count in enumerate(self.lattice.shape) if count > 3]
        lattice, places = self.lattice.coarsened(axes), self.places.copy()
        places[axes] //= 2
        within = [places[axis, below] == places[axis, above] for axis, (below, above) in enumerate(self.joins)]
        first, second = np.hstack([pairs[:, same] for pairs, same in zip(self.joins, within, strict=True)])
        parents = components(first, second, self.count)
        joins = [np.unique(parents[pairs[:, ~same]], axis=1) for pairs, same in zip(self.joins, within, strict=True)]
        places_of_parents = places[:, np.unique(parents, return_index=True)[1]]
        volumes = lattice.volumes[np.ravel_multi_index(tuple(places_of_parents), lattice.shape)]
        coarse = Elements(lattice, places_of_parents, joins, volumes)

        element, corner = np.divmod(np.unique(self.corners, return_index=True)[1], len(self.sides))
        weights = np.ones((len(element), len(self.sides)))
        for axis, (fine, wide) in enumerate(zip(self.lattice.lines, lattice.lines, strict=True)):
            x, cell = fine.edges[self.places[axis, element] + self.sides[corner, axis]], places[axis, element]
            share = ((x - wide.edges[cell]) / wide.widths[cell])[:, None]
            weights *= np.where(self.sides[:, axis], share, 1 - share)
        rows = np.repeat(np.arange(len(element)), len(self.sides))
        shape = len(element), len(coarse.vertex_volumes)
        return coarse, parents, csr_array((weights.ravel(), (rows, coarse.corners[parents[element]].ravel())), shape)
