"""The paths of optimal transport round obstacles and on surfaces.

Mass takes the shortest way to where the map sends it. So a path is Dijkstra's through the cells, pulled taut, and is
as good in a result of three frames as in one of a hundred.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array

_POINTS, _SWEEPS, _OVER_RELAXATION = 33, 30, 1.7  # of a path on a mesh
_POINTS_ON_RINGS = 400  # so that a path which is broken at the end of a periodic axis still reaches that end


def shortest_paths(domain: Domain, cells: Array, goals: Array) -> list[Array]:
    """Each (point, axis), from the centre of one of the `cells` to its goal. One that cannot get there is left out.

    A path that goes round a periodic axis runs on beyond its range.
    """
    space = domain.space
    centres = np.column_stack([np.broadcast_to(x, space.shape).ravel() for x in space.centres])
    links = _links(domain)
    first, second = links.nonzero()

    def distances(starts: Array, ends: Array) -> Array:
        return np.linalg.norm(space.nearest_image(ends - starts), axis=1)

    lengths = sparse.csr_array((distances(centres[first], centres[second]), (first, second)), links.shape)
    paths = []
    for cell, goal in zip(cells, goals, strict=True):
        before = dijkstra(lengths, indices=cell, return_predecessors=True)[1]
        chain = [int(np.where(domain.inside, distances(centres, goal), np.inf).argmin())]
        while before[chain[-1]] >= 0:
            chain.append(before[chain[-1]])
        if chain[-1] == cell:
            steps = space.nearest_image(np.diff(np.vstack([centres[cell], centres[chain[-2:0:-1]], goal]), axis=0))
            paths.append(np.cumsum(np.vstack([centres[cell], steps]), axis=0))
    if isinstance(space, Mesh):
        return list(_relaxed(space, np.array([_resampled(path, _POINTS) for path in paths]))) if paths else []
    is_clear = partial(_is_clear, domain.lattice, links)
    # The first pull bends a path somewhat past each corner, and one from the other end takes that out.
    taut = [_pulled(_resampled(_pulled(path, is_clear), 4 * len(path))[::-1], is_clear)[::-1] for path in paths]
    return [_resampled(path, _POINTS_ON_RINGS) for path in taut] if any(space.periodic) else taut


def _links(domain: Domain) -> Any:
    """Which cells are at most two steps apart. Single steps would favour some directions too much."""
    space = domain.space
    below, above = space.edges[:2] if isinstance(space, Mesh) else space.faces
    is_open = domain.inside[below] & domain.inside[above]
    if isinstance(space, Lattice):
        is_open[domain.closed] = False
    links = sparse.csr_array((np.ones(is_open.sum()), (below[is_open], above[is_open])), (space.size, space.size))
    links += links.T
    return links + links @ links


def _resampled(path: Array, count: int) -> Array:
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1)))
    return np.column_stack([np.interp(np.linspace(0, along[-1], count), along, x) for x in path.T])


def _is_clear(lattice: Lattice, links: Any, start: Array, end: Array) -> bool:
    steps = max(abs(move) / line.widths.min() for move, line in zip(end - start, lattice.lines, strict=True))
    cells = np.ravel_multi_index(lattice.index_of(np.linspace(start, end, 2 + int(4 * steps))), lattice.shape)
    return bool(links[cells[:-1], cells[1:]].all())


def _pulled(path: Array, is_clear: Callable[[Array, Array], bool]) -> Array:
    """From each corner, straight to the last point that is in sight, which bisection finds."""
    corners = [0]
    while corners[-1] < len(path) - 1:
        seen, hidden = corners[-1] + 1, len(path)
        while hidden - seen > 1:
            middle = (seen + hidden) // 2
            seen, hidden = (middle, hidden) if is_clear(path[corners[-1]], path[middle]) else (seen, middle)
        corners.append(seen)
    return path[corners]


def _relaxed(mesh: Mesh, paths: Array) -> Array:
    """Every other point in turn moves to the middle of its neighbours, and then back onto the mesh."""
    for sweep in range(2 * _SWEEPS):
        moved = np.arange(1 + sweep % 2, _POINTS - 1, 2)
        pulls = (paths[:, moved - 1] + paths[:, moved + 1]) / 2 - paths[:, moved]
        points = paths[:, moved] + (_OVER_RELAXATION if sweep < 2 * _SWEEPS - 6 else 1) * pulls
        corners, weights, _ = mesh.locate(points.reshape(-1, mesh.ndim))
        paths[:, moved] = np.einsum("pc,pca->pa", weights, mesh.points[corners]).reshape(points.shape)
    return paths
