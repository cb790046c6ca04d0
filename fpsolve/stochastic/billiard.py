"""Where a step ends on a mesh. It is traced from simplex to simplex, so it passes through no wall, however thin.

Near a wall it goes by way of its Brownian bridge's farthest point towards that wall, as in Lépingle's scheme. On the
way there it slides along the wall, which is Skorokhod's reflection and gives the local time. Any other wall mirrors
it. Both push along D·n. On a surface the step is a geodesic, since it is unfolded about each edge that it crosses.
"""

import math
from typing import NamedTuple

import numpy as np

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.stochastic.brownian_bridge import TOUCHED
from fpsolve.stochastic.random_numbers import splitmix, uniform
from fpsolve.stochastic.simplex_lookup import Planes

_MARGIN = 1.5  # on the bridge's reach, since a curved wall may be nearer than the facet that stands for it
_SAME_WALL = 0.7  # the least cosine between the normals of its facets
_LIFT = 1e-9  # keeps a path strictly inside, so that it is on one side of a slit
_MAX_CROSSINGS = 100_000
_MAX_BOUNCES = 200  # which only a path that is wedged into a corner reaches


class FacetArrays(NamedTuple):
    """A mesh's walls, for kernels. The first index of each array is the simplex.

    Each simplex has two walls to aim at: the nearest that only reflects, and the nearest that takes paths.
    """

    beyond: Array  # (simplex, facet), as in `SimplexLookup`
    absorbs: Array  # (simplex, facet)
    reacts: Array  # (simplex, facet, Robin wall)
    aims: Array  # (simplex, 2, axis): the normals of those two walls
    middles: Array  # of their facets
    radii: Array  # of those; −inf where there is no such wall
    clearances: Array  # the longest step that cannot leave a flat or solid mesh


@kernel
def trace(
    planes: Planes, walls: FacetArrays, absorb: bool, cells: Array,
    x: Array, moves: Array, diffusion: Array, steps: Array, seeds: Array, frames: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Gives the ends, if each TOUCHED a wall, and the local times over Dₙₙ as (Robin wall, particle).

    On a surface it fills `frames` (axis, axis, particle) with each axis's tangential part, carried to the end.
    """
    normals, offsets, across, _, centroids = planes
    beyond, absorbs, reacts, aims, middles, radii, clearances = walls
    (ndim, count), corners, varies = x.shape, offsets.shape[1], int(diffusion.shape[2] > 1)
    ends, events, local_times = np.empty((ndim, count)), np.zeros(count, np.int64), np.zeros((reacts.shape[2], count))
    carried, push = np.empty((2 + len(frames), ndim)), np.empty(ndim)  # the two legs of the step, and the frame
    for i in range(count):
        cell, own, height, aim, is_noisy = cells[i], i * varies, 0.0, -1, steps[i] > 0
        for a in range(ndim):
            height += across[cell, a] * moves[a, i]
        for a in range(ndim):
            ends[a, i], carried[0, a], carried[1, a] = x[a, i], moves[a, i] - height * across[cell, a], 0.0
            for row in range(len(frames)):
                carried[2 + row, a] = (a == row) - across[cell, row] * across[cell, a]
        for kind in range(1, -1, -1):
            along, gap, distance, noise = 0.0, 0.0, 0.0, 0.0
            for a in range(ndim):
                push[a], offset = 0.0, middles[cell, kind, a] - x[a, i]
                for b in range(ndim):
                    push[a] += diffusion[a, b, own] * aims[cell, kind, b]
                along, noise = along + aims[cell, kind, a] * carried[0, a], noise + aims[cell, kind, a] * push[a]
                gap, distance = gap + aims[cell, kind, a] * offset, distance + offset * offset
            bulge = -4 * noise * steps[i] * math.log(uniform(splitmix(1, seeds[i]), kind))
            farthest = (along + math.sqrt(along * along + bulge)) / 2
            if bulge > 0 and _MARGIN * farthest > max(gap, math.sqrt(distance) - radii[cell, kind]):
                aim, share = kind, farthest / (2 * farthest - along)
                for a in range(ndim):
                    there = share * carried[0, a] + (farthest - share * along) * push[a] / noise
                    carried[0, a], carried[1, a] = there, carried[0, a] - there
                break
        length, leg, entry, bounces = 0.0, 0, -1, 0
        for a in range(ndim):
            length += carried[0, a] ** 2
        is_free = aim < 0 and length < clearances[cell] ** 2
        for _ in range(_MAX_CROSSINGS):
            share, facet = 1.0, -1
            for each in range(0 if is_free else corners):
                rate, gap = 0.0, offsets[cell, each]
                for a in range(ndim):
                    rate, gap = (
                        rate + normals[cell, each, a] * carried[leg, a],
                        gap - normals[cell, each, a] * ends[a, i],
                    )
                if each != entry and rate > 0 and gap < share * rate:
                    share, facet = gap / rate, each
            for a in range(ndim):
                ends[a, i] += max(share, 0.0) * carried[leg, a]
                carried[leg, a] *= 1 - max(share, 0.0)
            if facet < 0 or bounces > _MAX_BOUNCES:
                if leg or aim < 0:
                    break
                leg, entry, bounces = 1, -1, 0
                continue
            here, last, strength, rate = cell, len(carried), 1.0, 0.0
            if beyond[cell, facet] >= 0 and not absorbs[cell, facet]:
                cell, entry = beyond[here, facet] // corners, beyond[here, facet] % corners
                if not len(frames):
                    continue
                for a in range(ndim):
                    push[a] = normals[here, facet, a] + normals[cell, entry, a]
            elif absorb and absorbs[cell, facet]:
                for a in range(ndim):
                    ends[a, i] = math.nan
                break
            else:
                events[i], entry, bounces, noise, cosine = TOUCHED, facet, bounces + 1, 0.0, 0.0
                for a in range(ndim):
                    push[a], normal = 0.0, normals[cell, facet, a]
                    for b in range(ndim):
                        push[a] += diffusion[a, b, own] * normals[cell, facet, b]
                    noise, rate = noise + normal * push[a], rate + normal * carried[leg, a]
                    cosine += normal * aims[cells[i], max(aim, 0), a]
                slides = not (is_noisy and noise > 0) or (leg == 0 and aim >= 0 and cosine > _SAME_WALL)
                last, strength = (leg + 1, 1 + _LIFT) if slides else (2, 2.0)
                for a in range(ndim):
                    push[a] = push[a] / noise if noise > 0 else normals[cell, facet, a]
                for wall in range(len(local_times)):
                    local_times[wall, i] += reacts[cell, facet, wall] * strength * rate / max(noise, 1e-100)
            for row in range(leg, last):  # to unfold, to slide and to mirror are each such a map
                rate = 0.0
                for a in range(ndim):
                    rate += normals[here, facet, a] * carried[row, a]
                for a in range(ndim):
                    carried[row, a] -= strength * rate * push[a]
        for a in range(ndim):
            ends[a, i] += _LIFT * events[i] * (centroids[cell, a] - ends[a, i])
            for row in range(len(frames)):
                frames[row, a, i] = carried[2 + row, a]
    return ends, events, local_times
