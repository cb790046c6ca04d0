"""The facets of a mesh that reflect a path, absorb it or react with it; and the nearest of them to each simplex."""

from functools import cached_property

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.simplices import facets_of
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.billiard import FacetArrays, trace
from fpsolve.stochastic.brownian_bridge import Axes
from fpsolve.stochastic.ito_process import ItoProcess
from fpsolve.stochastic.simplex_lookup import SimplexLookup, unit
from fpsolve.stochastic.walls import Displaced, Walls


class MeshWalls(Walls):
    """A facet's number is its place in an array (simplex, facet).

    Attributes
    ----------
    facets
        The numbers of all that are walls.
    corners
        (facet, corner): the vertices of every facet.
    nearest
        For each simplex, the number of the wall that is nearest along the mesh; or −1 if it can reach none.
    """

    def __init__(self, process: ItoProcess) -> None:
        assert isinstance(process.cells, SimplexLookup)
        self._cells, self._mesh, beyond = process.cells, process.cells.space, process.cells.beyond
        mesh, sde = self._mesh, process.sde
        self.axes = Axes(np.full(mesh.ndim, 1 / mesh.cell_size), np.full(mesh.ndim, np.inf), np.full(mesh.ndim, -1))
        self.corners = np.sort(facets_of(mesh.simplices).reshape(-1, mesh.dimension), axis=1)
        absorbs, reacts = np.zeros(beyond.size, bool), np.zeros((beyond.size, len(sde.reactivities)), bool)
        for wall in sde.absorbing:
            absorbs |= self._among(mesh.boundary(wall.name))
        for row, wall in zip(reacts.T, sde.reactivities, strict=True):
            row[:] = self._among(mesh.boundary(wall.name))
        _require_simple(process, beyond.ravel(), reacts)
        is_wall, takes = (beyond.ravel() < 0) | absorbs, absorbs | reacts.any(axis=1)
        self.facets = np.flatnonzero(is_wall)
        places = mesh.points[self.corners]
        self._middles = places.mean(axis=1)
        radii = np.linalg.norm(places - self._middles[:, None], axis=2).max(axis=1)
        self.nearest = self._nearest_of(self.facets)
        aimed = np.column_stack([self._nearest_of(np.flatnonzero(each)) for each in (is_wall & ~takes, takes)])
        across, aims = self._cells.planes.across[:, None], self.normals[aimed]
        self.layout = FacetArrays(
            beyond=beyond,
            absorbs=absorbs.reshape(beyond.shape),
            reacts=reacts.reshape(*beyond.shape, -1),
            aims=unit(aims - np.vecdot(aims, across)[..., None] * across),
            middles=self._middles[aimed],
            radii=np.where(aimed >= 0, radii[aimed], -np.inf),
            clearances=np.zeros(len(beyond)) if mesh.is_surface else self._clearances(radii[self.facets].max()),
        )

    @property
    def normals(self) -> Array:
        """(facet, axis)."""
        return self._cells.planes.normals.reshape(-1, self._mesh.ndim)

    def displace(
        self, x: Array, shift: Array, increment: Array, diffusion: Array, steps: Array, seeds: Array, *, absorb: bool
    ) -> Displaced:
        cells, moves, frames = self._cells, shift + increment, np.empty((3 * self._mesh.is_surface, *x.shape))
        found = trace(cells.planes, self.layout, absorb, cells.of(x), x, moves, diffusion, steps, seeds, frames)
        return Displaced(*found, frames if len(frames) else None)

    def contact_points(self, x: Array) -> Array:
        cells = self._cells.of(x)
        aims, middles = self.layout.aims[cells, 1].T, self.layout.middles[cells, 1].T
        return x + aims * np.sum(aims * (middles - x), axis=0)

    def _among(self, facets: Array) -> Array:
        """Whether each facet is one of these."""
        near = np.flatnonzero(np.isin(self.corners, facets).all(axis=1))
        names = np.unique(np.vstack([self.corners[near], np.sort(facets)]), axis=0, return_inverse=True)[1].ravel()
        found = np.zeros(len(self.corners), bool)
        found[near] = np.isin(names[: len(near)], names[len(near) :])
        return found

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """The simplices that share a facet, and the distance between their centroids."""
        beyond, centroids = self._cells.beyond, self._cells.planes.centroids
        first, second = np.nonzero(beyond >= 0)[0], beyond[beyond >= 0] // beyond.shape[1]
        return first, second, np.linalg.norm(centroids[first] - centroids[second], axis=1)

    def _nearest_of(self, facets: Array) -> Array:
        """For each simplex. The way leads through the mesh, so a wall behind another is not taken for near."""
        centroids, corners = self._cells.planes.centroids, self._cells.beyond.shape[1]
        gaps = np.vecdot(self.normals[facets], self._middles[facets] - centroids[facets // corners])
        origins = shortest_paths(len(centroids), self.pairs, facets // corners, np.abs(gaps))[1]
        return np.append(facets, -1)[origins]

    def _clearances(self, radius: float) -> Array:
        """`radius` is that of the largest wall."""
        from scipy.spatial import KDTree

        centroids, corners = self._cells.planes.centroids, self._mesh.points[self._mesh.simplices]
        own = np.linalg.norm(corners - centroids[:, None], axis=2).max(axis=1)
        distances = KDTree(self._middles[self.facets]).query(centroids, eps=0.2)[0] / 1.2
        return np.maximum(distances - radius - own, 0)


def shortest_paths(
    count: int, links: tuple[Array, Array, Array], sources: Array, head_starts: Array
) -> tuple[Array, Array]:
    """For each node: the least of a source's head start plus the way from it, and which source that is, or −1."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    outer, size = count + np.arange(len(sources)), count + len(sources)
    if not len(outer):
        return np.full(count, np.inf), np.full(count, -1)
    first, second, lengths = map(np.append, links, (outer, sources, head_starts))
    graph = csr_array((lengths + 1e-300, (first, second)), (size, size))
    distances, _, origins = dijkstra(graph, indices=outer, return_predecessors=True, min_only=True)
    return distances[:count], np.maximum(origins[:count] - count, -1)


def _require_simple(process: ItoProcess, beyond: Array, reacts: Array) -> None:
    """A path on a mesh knows no interface, at which it would pass with some chance."""
    flux, mesh, joined = process.terms.flux, process.space, np.flatnonzero(beyond >= 0)
    if (beyond[beyond[joined]] != joined).any():
        raise InputError("cannot choose their way where three or more sheets of a surface meet", "particles")
    if reacts[joined].any():
        raise InputError("react only at the boundary, but a Robin wall lies within the mesh", "particles")
    if process.domain.has_walls or len(process.domain.barrier_faces):
        cause = "on a mesh follow no wall or thin barrier in the potential; leave it out of the mesh, or resolve it"
        raise InputError(cause, "particles")
    for field in (flux.potential, *(flux.tensor or {}).values()):
        if field.may_jump and len(cut := mesh.cut_cells(field.at_points)):
            cause = f"jumps near {mesh.describe_cell(int(cut[0]))}, which particles cannot cross on a mesh; smooth it"
            raise InputError(cause, field.key)
