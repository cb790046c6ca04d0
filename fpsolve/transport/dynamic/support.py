"""The part of a graph that the mass passes through. A coarser level finds it, and the solver then works there alone.

A path within the support is a path on the whole graph, so its action is still an upper bound. The ends' faint tails are
moved to the nearest vertex of the support while it is solved, and afterwards fade from one into the other.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse.csgraph import dijkstra

from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.paths import FeasiblePath, Iterate

_TAILS = 1e-4  # of the cost: what the mass left outside would cost if it crossed the whole domain
_MARGIN = 3  # edges
_WORTHWHILE = 0.8  # the largest share of the vertices
_CROWDED = 1e-3  # of the mass, at the rim


@dataclass(frozen=True, eq=False)
class Support:
    whole: TransportGraph
    graph: TransportGraph
    vertices: Array  # their numbers in the whole graph
    edges: Array
    nearest: Array  # for each vertex of the whole graph, the nearest of the support
    rim: Array  # the vertices of the support that have a neighbour outside it

    @classmethod
    def of(cls, whole: TransportGraph, peaks: Array, cost: float) -> Self | None:
        """For each vertex's greatest density in time. There is none if it would save little, or part the mass."""
        is_kept = ~whole.is_in_tails(peaks, _TAILS * min(1, cost / whole.diameter**2))
        options = {"directed": False, "unweighted": True, "min_only": True, "return_predecessors": True}
        hops, _, origins = dijkstra(whole.neighbours, indices=np.flatnonzero(is_kept), **options)
        is_kept = hops <= _MARGIN
        if is_kept.mean() > _WORTHWHILE:
            return None
        vertices = np.flatnonzero(is_kept)
        graph, edges = whole.restricted(is_kept)
        if not whole.growth and graph.regions.max() + 1 > len(np.unique(whole.regions[vertices])):
            return None
        # A region with no mass has no nearest vertex, and any will do.
        nearest = np.where(is_kept, np.arange(len(peaks)), np.where(origins < 0, vertices[0], origins))
        return cls(whole, graph, vertices, edges, (np.cumsum(is_kept) - 1)[nearest], hops[vertices] == _MARGIN)

    def restrict(self, guess: Iterate) -> Iterate:
        density = guess.density[self.vertices]
        for end in (0, -1):
            density[:, end] = np.bincount(self.nearest, guess.density[:, end] * self.whole.volumes) / self.graph.volumes
        return Iterate(density, guess.potential[self.vertices])

    def is_crowded(self, iterate: Iterate) -> bool:
        """Whether the mass presses against the rim, so that a better path may lie outside."""
        return bool(np.max(self.graph.volumes[self.rim] @ iterate.density[self.rim]) > _CROWDED)

    def extend(self, iterate: Iterate, outside: Array, ends: Array) -> Iterate:
        """Beyond the support φ is the guess `outside`, shifted so that it joins on."""
        potential = (iterate.potential - outside[self.vertices])[self.nearest]
        potential += outside
        density = np.zeros((len(ends), iterate.density.shape[1]))
        density[self.vertices] = iterate.density
        density[:, [0, -1]] = ends / self.whole.volumes[:, None]
        return Iterate(density, potential)

    def extend_path(self, path: FeasiblePath, ends: Array) -> FeasiblePath:
        tails, times = ends.copy(), np.linspace(0, 1, path.masses.shape[1])
        tails[self.vertices] = 0
        masses = tails @ np.array([1 - times, times])
        for layer, inside in zip(masses.T, path.masses.T, strict=True):
            outside = self.graph.region_totals(np.bincount(self.nearest, layer))
            layer[self.vertices] = inside * np.maximum(1 - outside / (self.graph.region_totals(inside) + 1e-300), 0)
        masses[:, [0, -1]] = ends
        return replace(path, masses=masses, edges=self.edges)
