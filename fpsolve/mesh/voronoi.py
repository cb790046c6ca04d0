"""The faces between the Voronoi cells of a tetrahedral mesh's vertices, clipped to the domain.

Each tetrahedron is shared out among the vertices that are nearest to some part of it. They must be in sight of it,
so nothing reaches across a gap. In barycentric coordinates a vertex's squared distance is, but for a common
term, linear; so a face is a plane section of the tetrahedron, clipped by the other vertices' planes.

Those vertices are the tetrahedron's `sites`, and `heights` (site, corner) are their squared distances from its corners.
A polygon's rows are its vertices, in barycentric coordinates.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.simplices import neighbours
from fpsolve.runtime.arrays import Array, inlined, kernel
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import in_parallel

_MOST_SITES = 400  # near one tetrahedron
_BATCH = 20_000


class _Adjacency(NamedTuple):
    jitter: Array  # added to each vertex's squared distances
    starts: Array  # where each vertex's neighbours begin in `adjacent`
    adjacent: Array
    tetrahedra: Array
    beyond: Array  # as `neighbours` gives


def tetrahedron_faces(
    points: Array, tetrahedra: Array, edges: tuple[Array, Array], metrics: Array | None = None
) -> tuple[Array, Array, Array]:
    """Pairs of vertices, some more than once, each with a share of its face's area over its distance.

    Given `metrics` (vertex, axis, axis), each tetrahedron is shared out in the mean of those at its corners.
    """
    roots = None if metrics is None else np.linalg.cholesky(metrics[tetrahedra].mean(axis=1))
    ends, others = np.append(*edges), np.append(*edges[::-1])
    order, starts = np.argsort(ends), np.append(0, np.cumsum(np.bincount(ends)))
    squares = np.sum((points[ends] - points[others]) ** 2, axis=1)[order]
    # Slight weights break the ties of a regular mesh, in which a face could be counted twice or not at all.
    jitter = 1e-9 * np.random.default_rng(0).random(len(points)) * np.minimum.reduceat(squares, starts[:-1])
    section = partial(
        _sections, points, roots, _Adjacency(jitter, starts, others[order], tetrahedra, neighbours(tetrahedra))
    )
    batches = np.array_split(np.arange(len(tetrahedra)), max(CORES, len(tetrahedra) // _BATCH))
    below, above, weights = map(np.concatenate, zip(*in_parallel(section, batches), strict=True))
    if np.isnan(weights).any():
        raise InputError(f"a tetrahedron is so long and thin that it passes over {_MOST_SITES} other vertices", "mesh")
    return below, above, weights


@kernel
def _sections(points: Array, roots: Array | None, graph: _Adjacency, numbers: Array) -> tuple[Array, Array, Array]:
    """The parts of faces that lie in these tetrahedra. One with too many sites gives NaN."""
    queue = np.empty(len(points), np.int64)
    below, above, weights = [0][:0], [0][:0], [0.0][:0]  # empty, with a type that Numba can tell
    seen, sites, heights = np.full(len(points), -1), np.empty(_MOST_SITES + 1, np.int64), np.empty((_MOST_SITES + 1, 4))
    polygons, levels = np.empty((2, _MOST_SITES + 8, 4)), np.empty(_MOST_SITES + 8)
    for number in numbers:
        corners = graph.tetrahedra[number]
        count = _find_sites(points, roots, graph, corners, number, seen, queue, sites, heights)
        for i in range(count):
            for j in range(i):
                size, side = _cross_section(heights, i, j, polygons[0]), 0
                for other in range(count):
                    if size > 2 and other != i and other != j:
                        size, side = _clip(polygons, side, size, heights, i, other, levels)
                if size > 2:
                    below.append(sites[i])
                    above.append(sites[j])
                    area = (
                        _area(points, corners, polygons[side], size, roots, number) if count < _MOST_SITES else math.nan
                    )
                    weights.append(area / math.sqrt(_in_metric(points[sites[i]], points[sites[j]], roots, number)))
    return np.array(below), np.array(above), np.array(weights)


@inlined
def _squared_distance(a: Array, b: Array) -> float:
    return (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2


@inlined
def _mapped(x: float, y: float, z: float, roots: Array | None, number: int) -> tuple[float, float, float]:
    """A vector in coordinates in which a tetrahedron's metric is Euclid's."""
    if roots is None:
        return x, y, z
    r = roots[number]
    return r[0, 0] * x + r[1, 0] * y + r[2, 0] * z, r[1, 1] * y + r[2, 1] * z, r[2, 2] * z


@inlined
def _in_metric(a: Array, b: Array, roots: Array | None, number: int) -> float:
    """The squared distance."""
    x, y, z = _mapped(a[0] - b[0], a[1] - b[1], a[2] - b[2], roots, number)
    return x * x + y * y + z * z


@kernel
def _is_dominated(heights: Array, site: int, count: int) -> bool:
    """Whether another site is nearer at all four corners, and so everywhere."""
    a, b, c, d = heights[site, 0], heights[site, 1], heights[site, 2], heights[site, 3]
    for other in range(count):
        if heights[other, 0] < a and heights[other, 1] < b and heights[other, 2] < c and heights[other, 3] < d:
            return True
    return False


@inlined
def _triple_product(a: Array, b: Array, c: Array, d: Array) -> float:
    """Six times the signed volume."""
    bx, by, bz, cx, cy, cz = b[0] - a[0], b[1] - a[1], b[2] - a[2], c[0] - a[0], c[1] - a[1], c[2] - a[2]
    return (
        (by * cz - bz * cy) * (d[0] - a[0]) + (bz * cx - bx * cz) * (d[1] - a[1]) + (bx * cy - by * cx) * (d[2] - a[2])
    )


@kernel
def _is_visible(points: Array, tetrahedra: Array, beyond: Array, here: int, site: int) -> bool:
    """Whether the straight way to it from within this tetrahedron stays in the mesh."""
    eye = np.zeros(3)
    for k, share in enumerate((0.2467, 0.2511, 0.2543, 0.2479)):  # off the middle, whose ways graze edges
        for axis in range(3):
            eye[axis] += share * points[tetrahedra[here, k], axis]
    touching = 1e-12 * _squared_distance(eye, points[site])
    for _ in range(_MOST_SITES):
        first, leaving = math.inf, -1
        for k in range(4):
            if _squared_distance(points[tetrahedra[here, k]], points[site]) <= touching:
                return bool(tetrahedra[here, k] == site)  # or else its twin, on this side of a slit
            a, b, c = (
                points[tetrahedra[here, (k + 1) % 4]],
                points[tetrahedra[here, (k + 2) % 4]],
                points[tetrahedra[here, (k + 3) % 4]],
            )
            inward = _triple_product(a, b, c, points[tetrahedra[here, k]])
            start, end = _triple_product(a, b, c, eye) / inward, _triple_product(a, b, c, points[site]) / inward
            if end < min(start, -1e-9) and start / (start - end) < first:
                first, leaving = start / (start - end), k
        if leaving < 0 or beyond[here, leaving] < 0:
            return leaving < 0
        here = beyond[here, leaving]
    return True


@kernel
def _find_sites(
    points: Array,
    roots: Array | None,
    graph: _Adjacency,
    corners: Array,
    number: int,
    seen: Array,
    queue: Array,
    sites: Array,
    heights: Array,
) -> int:
    """The vertices that may own a part, with their squared distances from the four corners.

    No point in it is farther from every corner than its radius, so they lie within twice that of its middle.
    The search spreads along edges from its corners; `seen` has the last tetrahedron that met each vertex.
    """
    jitter, starts, adjacent, tetrahedra, beyond = graph
    middle = (points[corners[0]] + points[corners[1]] + points[corners[2]] + points[corners[3]]) / 4
    reach, count, queued, done = 0.0, 0, 0, 0
    for corner in corners:
        reach = max(reach, 4 * _in_metric(points[corner], middle, roots, number))
    candidates = corners
    while True:
        for site in candidates:
            if (
                seen[site] != number
                and _in_metric(points[site], middle, roots, number) <= reach
                and count < _MOST_SITES
            ):
                queue[queued], sites[count] = site, site
                for k in range(4):
                    heights[count, k] = _in_metric(points[site], points[corners[k]], roots, number) + jitter[site]
                queued += 1
                if not _is_dominated(heights, count, count):
                    count += _is_visible(points, tetrahedra, beyond, number, site)
            seen[site] = number
        if done == queued:
            break
        candidates = adjacent[starts[queue[done]] : starts[queue[done] + 1]]
        done += 1
    for site in range(count - 1, 3, -1):  # some are dominated by later ones
        if count < _MOST_SITES and _is_dominated(heights, site, count):
            count -= 1
            sites[site], heights[site] = sites[count], heights[count]
    return count


@kernel
def _cross_section(heights: Array, i: int, j: int, polygon: Array) -> int:
    """Where the two sites are equally near: a triangle, a quadrilateral or nothing."""
    size = 0
    for a in range(4):
        low = heights[i, a] - heights[j, a]
        for b in range(4):
            high = heights[i, b] - heights[j, b]
            if low < 0 <= high:
                row = (0, 1, 3, 2)[size]  # the order that goes round a quadrilateral
                for k in range(4):
                    polygon[row, k] = high / (high - low) if k == a else low / (low - high) if k == b else 0.0
                size += 1
    if size == 3:
        for k in range(4):
            polygon[2, k] = polygon[3, k]
    return size


@kernel
def _clip(
    polygons: Array, side: int, size: int, heights: Array, site: int, other: int, levels: Array
) -> tuple[int, int]:
    """Keep what is nearer to `site` than to `other`. Returns the new size, and which of the two polygons holds it."""
    outside = 0
    for vertex in range(size):
        level = 0.0
        for k in range(4):
            level += polygons[side, vertex, k] * (heights[site, k] - heights[other, k])
        levels[vertex] = level
        outside += level > 0
    if outside == 0 or outside == size:
        return size - outside, side
    kept, last = 0, size - 1
    for vertex in range(size):
        if (levels[last] > 0) != (levels[vertex] > 0) and kept < len(levels) - 1:
            share = levels[last] / (levels[last] - levels[vertex])
            for k in range(4):
                polygons[1 - side, kept, k] = (1 - share) * polygons[side, last, k] + share * polygons[side, vertex, k]
            kept += 1
        if levels[vertex] <= 0 and kept < len(levels):
            for k in range(4):
                polygons[1 - side, kept, k] = polygons[side, vertex, k]
            kept += 1
        last = vertex
    return kept, 1 - side


@kernel
def _area(points: Array, corners: Array, polygon: Array, size: int, roots: Array | None, number: int) -> float:
    nx = ny = nz = px = py = pz = 0.0
    for vertex in range(1, size):
        x = y = z = 0.0
        for k in range(1, 4):
            share = polygon[vertex, k] - polygon[0, k]
            x += share * (points[corners[k], 0] - points[corners[0], 0])
            y += share * (points[corners[k], 1] - points[corners[0], 1])
            z += share * (points[corners[k], 2] - points[corners[0], 2])
        x, y, z = _mapped(x, y, z, roots, number)
        nx, ny, nz = nx + py * z - pz * y, ny + pz * x - px * z, nz + px * y - py * x
        px, py, pz = x, y, z
    return math.sqrt(nx * nx + ny * ny + nz * nz) / 2
