"""A case's equation on a mesh."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.fields import Moment, instant
from fpsolve.discrete.jumps import flux_factors
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.mesh_carriage import MeshCarriage
from fpsolve.discrete.operator import Operator
from fpsolve.errors import InputError
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Edge
from fpsolve.model.coefficients import Coefficients


class MeshDynamics(Dynamics):
    """With noise, P = 0 at the vertices of an absorbing boundary, and the links to them lead into its sink."""

    def __init__(self, terms: Coefficients, landscape: Landscape, edges: Sequence[Edge]) -> None:
        super().__init__(terms, landscape, edges)
        assert isinstance(landscape.space, Mesh)
        self._mesh = mesh = landscape.space
        self.carried = [] if terms.has_noise else list(range(mesh.ndim))
        self._sinks = np.full(mesh.size, -1)
        for sink, edge in reversed(list(enumerate(edges))):
            if not len(facets := mesh.boundary(edge.name)):
                raise InputError("has no facets, so it would absorb nothing", f"boundary.{edge.name}")
            self._sinks[facets] = sink
        self._goals = np.where(self._sinks >= 0, mesh.size + self._sinks, np.arange(mesh.size))
        if not self.free.any():
            raise InputError("every vertex lies on an absorbing boundary; refine the mesh", "boundary")

    @cached_property
    def free(self) -> Array:
        return self.landscape.inside & ((self._sinks < 0) | (not self.terms.has_noise))

    def begin(self, masses: Array) -> Array:
        return (
            super().begin(masses) if self.carried else np.bincount(self._goals, masses, len(masses) + len(self.edges))
        )

    def operator_at(self, moment: Moment) -> Operator:
        mesh, fields = self._mesh, self.fields(moment)
        if self.carried:
            return Operator.without_faces(mesh).with_links([], len(self.edges))
        below, above, weights = self.links
        noise, potential = (np.broadcast_to(values, mesh.size) for values in (fields.noise(0), fields.potential))
        climb, work = potential[above] - potential[below], fields.work(below, above)
        there, back = flux_factors(self.terms, noise[below], noise[above], climb, work, 1.0)
        rates = weights * there / mesh.volumes[below], weights * back / mesh.volumes[above] * self.free[above]
        return Operator.without_faces(mesh).with_links([(below, self._goals[above], *rates)], len(self.edges))

    @cached_property
    def links(self) -> tuple[Array, Array, Array]:
        """The operator's, with their weights. One into a sink ends here at its vertex on the boundary."""
        links = *self._mesh.links[:2], self._mesh.links[2] * self.landscape.openness[0]
        below, above, weights = (np.append(*parts) for parts in zip(links, self._shortcuts, strict=True))
        turned = self._sinks[below] >= 0
        below, above = np.where(turned, above, below), np.where(turned, below, above)
        used = self.free[below] & self.landscape.inside[above] & (weights > 0)
        return below[used], above[used], weights[used]

    @cached_property
    def _shortcuts(self) -> tuple[Array, Array, Array]:
        """Links for inner cells that touch an absorbing boundary, as they do behind an obtuse angle.

        A cell's faces enclose it, so what its links' faces leave over is the area that it has on the boundary.
        """
        mesh = self._mesh
        if not self.edges:
            return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        (below, above, weights), (near, facets, down) = mesh.links, _near_rim(mesh)
        wanted = (self._sinks[facets] >= 0).all(axis=1)
        near, facets, down = near[wanted], facets[wanted], down[wanted]
        faces = ((mesh.points[above] - mesh.points[below]) * weights[:, None]).T
        left = np.column_stack(
            [np.bincount(above, part, mesh.size) - np.bincount(below, part, mesh.size) for part in faces]
        )
        extra = np.vecdot(left[near], down) / np.maximum(np.vecdot(down, down), (1e-6 * mesh.cell_size) ** 2)
        real = extra > 1e-6 * np.median(weights)
        return (
            np.repeat(near[real], mesh.dimension),
            facets[real].ravel(),
            np.repeat(extra[real] / mesh.dimension, mesh.dimension),
        )

    @cached_property
    def carriage(self) -> MeshCarriage:
        outlets = [np.flatnonzero(self._sinks == sink) for sink in range(len(self.edges))]
        return MeshCarriage(self._mesh, self.landscape.inside, outlets)

    def speeds(self, time: float) -> Array:
        if not self.carried:
            return np.zeros(0)
        mesh, fields = self._mesh, self.fields(instant(time))
        drift = np.column_stack([np.broadcast_to(fields.drift(axis), mesh.size) for axis in range(mesh.ndim)])
        force = mesh.slopes(np.broadcast_to(fields.potential, mesh.size)) * fields.noise(0)[:, None]
        beside_walls = mesh.to_vertices(np.sum(~self.landscape.inside[mesh.simplices], axis=1)) > 0
        return self.carriage.speeds(drift - force * ~beside_walls[:, None])

    def current(self, operator: Operator, flows: Array, traffic: Array) -> Array:
        """The vector at each vertex that best fits the flows through its faces."""
        mesh, (below, above, weights) = self._mesh, self._mesh.links

        def gathered(ends: Sequence[Array], values: Array) -> Array:
            columns = values.reshape(len(values), -1).T
            return np.column_stack([sum(np.bincount(end, column, mesh.size) for end in ends) for column in columns])

        ways, (first, second) = mesh.points[above] - mesh.points[below], operator.faces
        spreads = gathered((below, above), weights[:, None, None] * ways[:, None] * ways[..., None])
        sizes, axes = (
            part[..., -mesh.dimension :] for part in np.linalg.eigh(spreads.reshape(-1, mesh.ndim, mesh.ndim))
        )
        moved = gathered((first, second), flows[:, None] * (mesh.points[second] - mesh.points[first]))
        return np.einsum(
            "vak,vk->va", axes, np.einsum("vak,va->vk", axes, moved) / (sizes + 1e-12 * sizes[:, -1:] + 1e-300)
        )


def _near_rim(mesh: Mesh) -> tuple[Array, Array, Array]:
    """The inner vertices whose cells may touch the boundary, each with the nearest facet and the way straight to it.

    They are sought along the links, so that no other sheet of a surface is among them.
    """
    from scipy.sparse import csr_array

    corners, (below, above, _) = mesh.points[mesh.rim], mesh.links
    middles = corners.mean(axis=1)
    radii = mesh.dimension / 2 * np.linalg.norm(corners - middles[:, None], axis=2).max(axis=1)
    ends = np.concatenate([below, above, np.arange(mesh.size)]), np.concatenate([above, below, np.arange(mesh.size)])
    steps = csr_array((np.ones(len(ends[0])), ends))
    facets, near, count = np.repeat(np.arange(len(corners)), mesh.dimension), mesh.rim.ravel(), 0
    while len(near) > count:
        count = len(near)
        facets, near = (csr_array((np.ones(count), (facets, near)), (len(corners), mesh.size)) @ steps).nonzero()
        within = np.linalg.norm(mesh.points[near] - middles[facets], axis=1) <= 1.001 * radii[facets]
        facets, near = facets[within], near[within]
    inner = ~np.isin(near, mesh.rim)
    near, facets = near[inner], facets[inner]
    arms, offsets = corners[facets, 1:] - corners[facets, :1], mesh.points[near] - corners[facets, 0]
    shares = offsets[:, None] @ np.linalg.pinv(corners[:, 1:] - corners[:, :1])[facets]
    down = (shares @ arms)[:, 0] - offsets
    shares = np.maximum(shares, 0)
    misses = (shares / np.maximum(shares.sum(axis=2, keepdims=True), 1) @ arms)[:, 0] - offsets
    order = np.argsort(np.vecdot(misses, misses))
    nearest = order[np.unique(near[order], return_index=True)[1]]
    return near[nearest], mesh.rim[facets[nearest]], down[nearest]
