"""A mesh with cells about twice as wide, by vertex clustering.

The vertices kept are a maximal independent set, and each other vertex collapses into the nearest of them. A simplex
survives if its corners stay apart. The result may have slivers, but linear functions keep their exact gradients on it.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from fpsolve.mesh.graph import components
from fpsolve.mesh.simplices import measures_of, unique_rows
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array, kernel


def coarsen(mesh: Mesh) -> tuple[Mesh, csr_array] | None:
    """The coarser mesh, and linear interpolation from it. There is none if it would lose or cut a part."""
    below, above, _ = mesh.edges
    lengths = np.linalg.norm(mesh.points[above] - mesh.points[below], axis=1) + 1e-12 * mesh.cell_size
    ends = np.append(below, above).astype(np.int32), np.append(above, below).astype(np.int32)
    graph = csr_array((np.tile(lengths, 2), ends), (mesh.size, mesh.size))
    seeds = _independent_set(graph.indptr, graph.indices, np.argsort(-_sharpness(mesh), kind="stable"))
    while len(seeds):
        parents = dijkstra(graph, indices=seeds, min_only=True, return_predecessors=True)[2]
        simplices = np.sort(parents[mesh.simplices])
        simplices = simplices[np.diff(simplices).all(axis=1)]
        if len(used := np.unique(simplices)) == len(seeds):
            break
        seeds = used  # the others lie where the mesh is too thin for a coarse simplex
    if not len(seeds) or parents.min() < 0:
        return None
    seeds, parents = used, np.searchsorted(used, parents)
    coarse = Mesh.of_clean(mesh.points[seeds], np.searchsorted(seeds, simplices[unique_rows(simplices)]), {})
    if components(*coarse.edges[:2], coarse.size).max() != components(below, above, mesh.size).max():
        return None
    corners, weights, _ = coarse.locate(mesh.points, tries=4 * (mesh.dimension - 1))
    is_astray = (corners != parents[:, None]).all(axis=1)  # as across a slit
    corners[is_astray] = parents[is_astray, None]
    weights /= weights.sum(axis=1, keepdims=True)
    rows = np.repeat(np.arange(mesh.size), mesh.dimension + 1)
    return coarse, csr_array((weights.ravel(), (rows, corners.ravel())), (mesh.size, coarse.size))


def _sharpness(mesh: Mesh) -> Array:
    """0 inside, 1 on a flat boundary, and more at its corners, which are kept first so that the shape stays."""
    if not len(facets := mesh.boundary_facets):
        return np.zeros(mesh.size)
    on_boundary = np.bincount(facets.ravel(), minlength=mesh.size) > 0
    # The integral of a hat function's gradient is that of the outward normal, which is short at a corner.
    moments = mesh.basis_gradients * mesh.measures[:, None, None]
    normals = np.column_stack([np.bincount(mesh.simplices.ravel(), x.ravel()) for x in np.moveaxis(moments, 2, 0)])
    areas = mesh.to_vertices(measures_of(mesh.points, facets), facets)
    return on_boundary * np.round(2 - np.minimum(np.linalg.norm(normals, axis=1) / np.maximum(areas, 1e-300), 1), 1)


@kernel
def _independent_set(starts: Array, neighbours: Array, order: Array) -> Array:
    is_free, is_chosen = np.ones(len(order), np.bool_), np.zeros(len(order), np.bool_)
    for v in order:
        if is_free[v]:
            is_chosen[v] = True
            is_free[neighbours[starts[v] : starts[v + 1]]] = False
    return np.flatnonzero(is_chosen)
