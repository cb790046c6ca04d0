"""The simplices that hold scattered points, by spatial hashing."""

from typing import NamedTuple

import numpy as np

from fpsolve.mesh.simplices import facets_of, opposite_facets
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array, kernel

_PRIMES = np.array([73856093, 19349663, 83492791])
_ROUND_OFF = 1e-7  # of a simplex's size


class Planes(NamedTuple):
    """Each simplex as the points x with normals·x ≤ offsets. On a surface, also with across·x = heights."""

    normals: Array  # (simplex, facet, axis): of length 1, outwards, and along a surface
    offsets: Array
    across: Array  # (simplex, axis), or 0 if the mesh is no surface
    heights: Array
    centroids: Array


class _Buckets(NamedTuple):
    origin: Array
    side: float
    starts: Array  # of each bucket in `members`
    members: Array


class SimplexLookup:
    """As `CellLookup`, where the cells are the simplices. A point off the mesh gets one that is near, or the first.

    Attributes
    ----------
    beyond
        (simplex, facet): the number of the same facet as the next simplex has it, or −1 on the boundary.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.space, self.beyond = mesh, opposite_facets(mesh.simplices)
        corners, is_flat = mesh.points[mesh.simplices], np.count_nonzero(mesh.basis_gradients, axis=(1, 2)) == 0
        self.planes = _planes(_thickened(corners, is_flat, self.beyond))
        self._buckets = _buckets(corners[~is_flat], np.flatnonzero(~is_flat))
        self.finest = np.full(mesh.ndim, mesh.volumes.min() ** (1 / mesh.dimension))

    def of(self, x: Array) -> Array:
        return _nearest(np.ascontiguousarray(x), self.planes, self._buckets)

    def centres(self, cells: Array) -> Array:
        return self.planes.centroids[cells].T

    def in_space(self, cells: Array) -> Array:
        return self.space.simplices[cells, 0]

    def interpolate(self, values: Array, x: Array) -> Array:
        """Values (…, vertex), linearly within each simplex."""
        cells, mesh = self.of(x), self.space
        weights = np.einsum("pca,ap->pc", mesh.basis_gradients[cells], x - self.centres(cells))
        return np.vecdot(values[..., mesh.simplices[cells]], weights + 1 / (mesh.dimension + 1))


def _planes(corners: Array) -> Planes:
    """Of simplices (simplex, corner, axis)."""
    count, ndim = corners.shape[1:]
    facets, centroids = corners[:, facets_of(np.arange(count)[None])[0]], corners.mean(axis=1)
    edges, across = facets[:, :, 1] - facets[:, :, 0], np.zeros_like(centroids)
    if count == ndim:
        across = unit(np.cross(edges[:, 0], edges[:, 1]))
        normals = np.cross(edges, across[:, None])
    else:
        normals = np.cross(edges, facets[:, :, 2] - facets[:, :, 0]) if ndim == 3 else edges[..., ::-1] * [1, -1]
    normals = unit(normals) * np.sign(np.vecdot(normals, facets[:, :, 0] - corners))[..., None]
    return Planes(normals, np.vecdot(normals, facets[:, :, 0]), across, np.vecdot(across, centroids), centroids)


def _thickened(corners: Array, is_flat: Array, beyond: Array) -> Array:
    """A flat sliver has no inside. It gets one, away from a neighbour that has, so that a path can pass through it."""
    corners, is_flat, count = corners.copy(), is_flat.copy(), beyond.shape[1]
    while len(pairs := np.argwhere(is_flat[:, None] & (beyond >= 0) & ~is_flat[beyond // count])):
        slivers, apexes = pairs[np.unique(pairs[:, 0], return_index=True)[1]].T
        neighbours, facets = np.divmod(beyond[slivers, apexes], count)
        away = _planes(corners[neighbours]).normals[np.arange(len(slivers)), facets]
        corners[slivers, apexes] += _ROUND_OFF * np.ptp(corners[slivers], axis=1).max(axis=1, keepdims=True) * away
        is_flat[slivers] = False
    return corners


def unit(vectors: Array) -> Array:
    """Vectors (…, axis) scaled to the length 1, unless they are 0."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def _buckets(corners: Array, numbers: Array) -> _Buckets:
    """Each simplex is entered in every cube that its box meets. Their side leaves a few entries for each."""
    low, high, ndim = corners.min(axis=1), corners.max(axis=1), corners.shape[2]
    origin, side = low.min(axis=0), float(np.mean((high - low).max(axis=1) ** ndim) ** (1 / ndim)) / 1.7
    first, last = (((x - origin) / side + way * _ROUND_OFF).astype(int) for x, way in ((low, -1), (high, 1)))
    counts = (spans := last - first + 1).prod(axis=1)
    members = np.repeat(np.arange(len(corners)), counts)
    rest, keys = np.arange(len(members)) - np.repeat(counts.cumsum() - counts, counts), np.zeros(len(members), int)
    for axis in range(ndim):
        rest, offsets = np.divmod(rest, spans[members, axis])
        keys += (first[members, axis] + offsets) * _PRIMES[axis]
    keys %= len(members)
    starts = np.append(0, np.bincount(keys, minlength=len(members)).cumsum())
    return _Buckets(origin, side, starts, numbers[members[np.argsort(keys, kind="stable")]])


@kernel
def _nearest(x: Array, planes: Planes, buckets: _Buckets) -> Array:
    """The simplex in each point's bucket that it lies least far outside of."""
    (normals, offsets, across, heights, _), (origin, side, starts, members) = planes, buckets
    cells = np.empty(x.shape[1], np.int64)
    for i in range(len(cells)):
        key, cells[i], least = 0, 0, np.inf
        for axis in range(len(x)):
            place = (x[axis, i] - origin[axis]) / side
            key += int(place) * _PRIMES[axis] if 0 < place < 1e9 else 0
        key %= len(members)
        for entry in range(starts[key], starts[key + 1]):
            cell = members[entry]
            height = -heights[cell]
            for axis in range(len(x)):
                height += across[cell, axis] * x[axis, i]
            outside = abs(height) - _ROUND_OFF * side
            for facet in range(offsets.shape[1]):
                past = -offsets[cell, facet]
                for axis in range(len(x)):
                    past += normals[cell, facet, axis] * x[axis, i]
                outside = max(outside, past)
            if outside < least:
                cells[i], least = cell, outside
                if outside <= 0:
                    break
    return cells
