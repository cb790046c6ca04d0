"""The faces between the Voronoi cells of a triangle mesh's vertices, flat or curved.

They are the cotangent weights of the intrinsic Delaunay triangulation, which edge flips reach without moving the
surface. Flipping cannot cure a boundary edge, so every triangle gets a back side, and the two sheets are glued at the
boundary. That clips the cells there, and serves fins and either orientation as well. It is the tufted cover of Sharp
and Crane. All weights are ≥ 0.

Triangle t has the directed sides 3t, 3t + 1 and 3t + 2. For each side, `origins` has the vertex that it leaves, and
`twins` the side that runs the other way along the same edge. Flips change only these and the `lengths`.
"""

import math

import numpy as np

from fpsolve.mesh.graph import distinct_pairs
from fpsolve.runtime.arrays import Array, kernel

_FLATTEST, _MOST_SHORTENINGS = 1e-6, 20
_SLACK = 1e-10  # of a mean edge, by which every triangle inequality is made to hold (intrinsic mollification)


def triangle_faces(points: Array, triangles: Array, metrics: Array | None = None) -> tuple[Array, Array, Array]:
    """Pairs of vertices, some more than once, each with a share of its face's length over its distance.

    `metrics` (vertex, axis, axis) measure the lengths, if those are not Euclid's.
    """
    origins = np.vstack([triangles, triangles[:, ::-1]]).ravel().astype(np.int32)
    goals = np.roll(origins.reshape(-1, 3), -1, axis=1).ravel()
    lengths = np.sqrt(sum((x[goals] - x[origins]) ** 2 for x in points.T))
    if metrics is not None:
        lengths = _lengths_in(metrics, points, origins, goals)
    sides = lengths.reshape(-1, 3)
    lengths += max(0.0, _SLACK * lengths.mean() - float((sides.sum(axis=1) - 2 * sides.max(axis=1)).min()))
    twins = _glue(origins, goals, len(points))
    _flip(origins, twins, lengths)
    once = np.flatnonzero(np.arange(len(twins)) < twins)
    return origins[once], origins[twins[once]], _weights(twins, lengths, once)


def _lengths_in(metrics: Array, points: Array, origins: Array, goals: Array) -> Array:
    """Where the metric changes too fast for a thin triangle, its longest side is shortened until it closes."""
    steps = points[goals] - points[origins]
    lengths = np.sqrt(np.einsum("ea,eab,eb->e", steps, metrics[origins] + metrics[goals], steps) / 2)
    edges = distinct_pairs(origins, goals, len(points))[2]
    for _ in range(_MOST_SHORTENINGS):
        sides = lengths.reshape(-1, 3)
        room = ((1 - _FLATTEST) * (sides.sum(axis=1, keepdims=True) - sides)).ravel()
        if (lengths <= room * (1 + _FLATTEST / 2)).all():
            break
        shortest = np.full(edges.max() + 1, np.inf)
        np.minimum.at(shortest, edges, np.minimum(lengths, room))
        lengths = shortest[edges]
    return lengths


def _glue(origins: Array, goals: Array, count: int) -> Array:
    """The twins. Round each edge, one triangle's side going up meets the next triangle's side going down.

    Up is towards the vertex of higher number. A triangle alone on an edge thus meets its own back.
    """
    half, sides = len(origins) // 2, np.arange(len(origins) // 2)
    backs = half + sides - sides % 3 + (1 - sides) % 3
    rises = origins[:half] < goals[:half]
    up, down = np.where(rises, sides, backs), np.where(rises, backs, sides)
    keys = origins[up].astype(np.int64) * count + goals[up]
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    following = sides + 1
    following[np.append(firsts[1:], half) - 1] = firsts
    twins = np.empty(2 * half, np.int64)
    twins[up[order]], twins[down[order[following]]] = down[order[following]], up[order]
    return twins


@kernel
def _next(side: int) -> int:
    """Round its triangle."""
    return side - side % 3 + (side + 1) % 3


@kernel
def _half_tangent(opposite: float, a: float, b: float) -> float:
    """Of the angle between the sides a and b."""
    return math.sqrt(
        max((opposite - a + b) * (opposite + a - b), 1e-300) / max((opposite + a + b) * (a + b - opposite), 1e-300)
    )


@kernel
def _cotangents(lengths: Array, side: int, twin: int) -> float:
    """The sum for the two angles that face an edge."""
    total = 0.0
    for each in (side, twin):
        tangent = _half_tangent(lengths[each], lengths[_next(each)], lengths[_next(_next(each))])
        total += (1 / tangent - tangent) / 2
    return total


@kernel
def _weights(twins: Array, lengths: Array, sides: Array) -> Array:
    """Half the cotangents, and half again since there are two sheets."""
    weights = np.empty(len(sides))
    for k, side in enumerate(sides):
        weights[k] = max(_cotangents(lengths, side, twins[side]), 0.0) / 4
    return weights


@kernel
def _flip(origins: Array, twins: Array, lengths: Array) -> None:
    """The triangles abc and bad become dca and cdb, until no edge has a negative weight."""
    pending, budget = [side for side in range(len(twins)) if side < twins[side]], 1000 * len(twins)
    while len(pending) and budget:
        ab = pending.pop()
        ba = twins[ab]
        if ab // 3 == ba // 3 or _cotangents(lengths, ab, ba) > -1e-9:
            continue
        bc, ad = _next(ab), _next(ba)
        ca, db = _next(bc), _next(ad)
        angle = math.atan(_half_tangent(lengths[bc], lengths[ab], lengths[ca]))
        angle += math.atan(_half_tangent(lengths[db], lengths[ab], lengths[ad]))
        across = math.sqrt((lengths[ca] - lengths[ad]) ** 2 + 4 * lengths[ca] * lengths[ad] * math.sin(angle) ** 2)
        old, new = (ca, ad, db, bc), (bc, ca, ad, db)
        starts = origins[ca], origins[ad], origins[db], origins[bc]
        sizes, others = (
            (lengths[ca], lengths[ad], lengths[db], lengths[bc]),
            (twins[ca], twins[ad], twins[db], twins[bc]),
        )
        for k in range(4):
            other = others[k]
            for moved in range(4):  # its twin may be one of these four, and so move too
                other = new[moved] if others[k] == old[moved] else other
            origins[new[k]], lengths[new[k]], twins[new[k]], twins[other] = starts[k], sizes[k], other, new[k]
            pending.append(new[k])
        origins[ab], origins[ba], lengths[ab], lengths[ba] = starts[2], starts[0], across, across
        budget -= 1
