"""Faces on the boundary that belong to the Voronoi cells of inner vertices, as they do behind an obtuse angle."""

import numpy as np

from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array


def boundary_links(
    mesh: Mesh, links: tuple[Array, Array, Array], is_fixed: Array, stretch: float = 1.0
) -> tuple[Array, Array, Array]:
    """More `links`, from such inner vertices to the corners of a facet all of which are `is_fixed`.

    A cell's faces enclose it, so what its links' faces leave over is the area that it has on the boundary.
    Cells that are Voronoi's in another metric may be longer by the factor `stretch`.
    """
    (below, above, weights), (near, facets, normals) = links, _near_boundary(mesh, stretch)
    wanted = is_fixed[facets].all(axis=1)
    near, facets, normals = near[wanted], facets[wanted], normals[wanted]
    remainder = mesh.net_inflows(below, above, (mesh.points[above] - mesh.points[below]) * weights[:, None])
    extra = np.vecdot(remainder[near], normals) / np.maximum(np.vecdot(normals, normals), (1e-6 * mesh.cell_size) ** 2)
    kept, corners = extra > 1e-6 * np.median(weights), mesh.dimension
    return np.repeat(near[kept], corners), facets[kept].ravel(), np.repeat(extra[kept] / corners, corners)


def _near_boundary(mesh: Mesh, stretch: float) -> tuple[Array, Array, Array]:
    """The inner vertices whose cells may touch the boundary, each with the nearest facet and the normal to it.

    They are sought along the links, so that no other sheet of a surface is among them.
    """
    from scipy.sparse import csr_array

    corners, (below, above, _) = mesh.points[mesh.boundary_facets], mesh.links
    middles = corners.mean(axis=1)
    radii = stretch * mesh.dimension / 2 * np.linalg.norm(corners - middles[:, None], axis=2).max(axis=1)
    ends = np.concatenate([below, above, np.arange(mesh.size)]), np.concatenate([above, below, np.arange(mesh.size)])
    adjacency = csr_array((np.ones(len(ends[0])), ends))
    facets, near, count = np.repeat(np.arange(len(corners)), mesh.dimension), mesh.boundary_facets.ravel(), 0
    while len(near) > count:
        count = len(near)
        facets, near = (csr_array((np.ones(count), (facets, near)), (len(corners), mesh.size)) @ adjacency).nonzero()
        within = np.linalg.norm(mesh.points[near] - middles[facets], axis=1) <= 1.001 * radii[facets]
        facets, near = facets[within], near[within]
    inner = ~np.isin(near, mesh.boundary_facets)
    near, facets = near[inner], facets[inner]
    sides, offsets = corners[facets, 1:] - corners[facets, :1], mesh.points[near] - corners[facets, 0]
    barycentric = offsets[:, None] @ np.linalg.pinv(corners[:, 1:] - corners[:, :1])[facets]
    normals = (barycentric @ sides)[:, 0] - offsets
    barycentric = np.maximum(barycentric, 0)
    distances = (barycentric / np.maximum(barycentric.sum(axis=2, keepdims=True), 1) @ sides)[:, 0] - offsets
    order = np.argsort(np.vecdot(distances, distances))
    nearest = order[np.unique(near[order], return_index=True)[1]]
    return near[nearest], mesh.boundary_facets[facets[nearest]], normals[nearest]
