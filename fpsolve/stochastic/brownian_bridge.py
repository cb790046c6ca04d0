"""Where a step ends, given the walls and the interfaces that it may touch.

A step is a Brownian bridge, and its farthest point is drawn from its exact law. So a path that touches a face and
comes back is not missed, which would leave a bias like the root of the step. The same draw gives the local time of
Skorokhod's reflection, as in Lépingle's scheme. At an interface, where the potential or the noise jumps, the path is a
skew Brownian motion, and at a thin barrier a snapping-out one. All of this is exact for constant coefficients.

In phase space a wall across a position reflects specularly: the path ends at its mirror image, with the velocity
reversed.
"""

import math
from typing import NamedTuple

import numpy as np

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.stochastic.random_numbers import splitmix, uniform

TOUCHED, PASSED, MIRRORED = 1, 2, 4  # the last is shifted left by each axis that a specular wall has reversed
REFLECTS, STICKS, JOINS, ABSORBS, REACTS = range(5)  # Robin wall number n has the rule REACTS + n
# What is known of each cell's upper face. A resistance is a length; it is NaN at a plain face, and inf at a wall.
RESISTANCE, LOG_ODDS, STRETCH = 0, 1, 2
END = -1  # in place of a face
_UNLIKELY = 11.0  # a touch with a chance below exp(−2 × this) is not looked for


class Axes(NamedTuple):
    """What a step must know of each axis, on a grid or a mesh."""

    per_cell: Array  # cells in a unit of length
    periods: Array
    velocities: Array  # the axis that its walls reverse, or −1


class WallArrays(NamedTuple):
    """A grid and its walls, for kernels. The first index of each array is the axis."""

    axes: Axes
    edges: Array
    counts: Array  # of edges
    rules: Array  # at the two ends
    reflecting_rules: Array  # for trial points, which no wall takes
    places: Array  # of the first wall or interface below and above each cell
    obstacles: Array  # their faces
    faces: Array  # empty if all are plain


@kernel
def displace(
    layout: WallArrays,
    rules: Array,
    x: Array,
    shift: Array,
    increment: Array,
    diffusion: Array,
    steps: Array,
    seeds: Array,
) -> tuple[Array, Array, Array]:
    """For steps with a drift's `shift` and a random `increment`.

    Gives their ends, if each TOUCHED or PASSED a face or was MIRRORED, and local times (Robin wall, particle).
    """
    (per_cell, _, velocities), edges, counts, _, _, places, obstacles, faces = layout
    (ndim, count), varies, has_faces = x.shape, int(diffusion.shape[2] > 1), faces.shape[2] > 0
    ends, events = np.empty((ndim, count)), np.zeros(count, np.int64)
    local_times = np.zeros((max(rules.max() + 1 - REACTS, 0), count))
    for axis in range(ndim):  # most steps end far from anything
        low, high, strongest = edges[axis, 0], edges[axis, counts[axis] - 1], 0.0
        for i in range(diffusion.shape[2]):
            strongest = max(strongest, diffusion[axis, axis, i])
        margin = 2 * strongest * _UNLIKELY * (rules[axis, 0] != JOINS)
        for i in range(count):
            here, near = x[axis, i], margin * steps[i]
            ends[axis, i] = end = here + shift[axis, i] + increment[axis, i]
            events[i] |= has_faces | ((here - low) * (end - low) <= near) | ((high - here) * (high - end) <= near)
    left, strides = np.empty(ndim), np.empty(ndim, np.int64)
    for axis in range(ndim - 1, -1, -1):
        strides[axis] = has_faces if axis == ndim - 1 else strides[axis + 1] * (counts[axis + 1] - 1)
    for i in range(count):
        if not events[i]:
            continue
        events[i], state = 0, splitmix(1, seeds[i])
        for axis in range(ndim):
            ends[axis, i], left[axis] = x[axis, i], shift[axis, i] + increment[axis, i]
        axis, turn, turns = (state & 0xFFFF) * ndim >> 16, -1, ndim  # no axis always goes first
        while turn + 1 < turns:
            turn, axis = turn + 1, axis + 1 if axis < ndim - 1 else 0
            move, variance = left[axis], max(2 * diffusion[axis, axis, i * varies] * steps[i], 0.0) * (turn < ndim)
            left[axis], here, cell = 0.0, ends[axis, i], 0
            for other in range(ndim * has_faces):
                k = int(min(max((ends[other, i] - edges[other, 0]) * per_cell[other], 0), counts[other] - 2))
                while k > 0 and ends[other, i] < edges[other, k]:
                    k -= 1
                while k < counts[other] - 2 and ends[other, i] >= edges[other, k + 1]:
                    k += 1
                cell += k * strides[other]
            low, length = edges[axis, 0], edges[axis, counts[axis] - 1] - edges[axis, 0]
            clearance, push, rebound, side = 1e-12 * length + 1e-15 * abs(low), 0.0, 0.0, 0
            for upper in range(2):
                way = 2 * upper - 1
                gap = way * (places[axis, upper, cell] - here)
                if gap * (gap - way * move) <= _UNLIKELY * variance + clearance**2:
                    bulge = -2 * variance * math.log(uniform(state, 3 * turn + upper))
                    # How far the bridge goes beyond both its ends, in a form that no long move can swamp.
                    beyond = bulge / (2 * (math.sqrt(move * move + bulge) + abs(move)) + 1e-300) + clearance
                    past = max(way * move, 0.0) + beyond - gap
                    if past > push:
                        push, rebound, side = past, max(-way * move, 0.0) + beyond, way
            end = here + move
            if side:
                events[i] |= TOUCHED
                upper, way, room = (side + 1) // 2, -side, places[axis, 1, cell] - places[axis, 0, cell]
                wall, face, depth = places[axis, upper, cell], obstacles[axis, upper, cell], rebound
                if face == END and rules[axis, upper] == ABSORBS:
                    for other in range(ndim):
                        ends[other, i] = math.nan
                    break
                if face == END and rules[axis, upper] >= REACTS:
                    local_times[rules[axis, upper] - REACTS, i] += push
                resistance = faces[axis, RESISTANCE, face] if face != END else math.inf
                if variance > 0 and resistance < math.inf:
                    stretch = faces[axis, STRETCH, face] if upper else 1 / faces[axis, STRETCH, face]
                    tilt = shift[axis, i] * depth / variance * (1 + 1 / stretch)  # Girsanov's weight on the far side
                    chance = 1 / (1 + math.exp(-side * (faces[axis, LOG_ODDS, face] + tilt)))
                    if resistance > 0:
                        chance *= -math.expm1(-2 * push / resistance * math.cosh(faces[axis, LOG_ODDS, face] / 2))
                    if uniform(state, 3 * turn + 2) < chance:
                        events[i] |= PASSED
                        # The face is the upper one of its own cell, and the next cell may be round the ring.
                        wraps = face // strides[axis] % (counts[axis] - 1) == counts[axis] - 2
                        cell = face + upper * strides[axis] * (1 - wraps * (counts[axis] - 1))
                        depth, way, room = depth * stretch, side, places[axis, 1, cell] - places[axis, 0, cell]
                if velocities[axis] >= 0 and (face != END or rules[axis, upper] == REFLECTS):
                    depth = push
                    if depth % (2 * room) <= room:  # an odd number of bounces
                        events[i] |= (MIRRORED << axis) | (MIRRORED << velocities[axis])
                if depth > room:  # it reaches the opposite obstacle too
                    depth = room - abs(depth % (2 * room) - room)
                end = wall + way * min(max(depth, clearance), room - clearance)
                for other in range(ndim):
                    if other != axis and diffusion[other, axis, i * varies] != 0:
                        # A slanted reflection also pushes sideways, which takes further turns.
                        lean = diffusion[other, axis, i * varies] / max(diffusion[axis, axis, i * varies], 1e-300)
                        left[other] += lean * (end - here - move)
                        turns = min(turn + ndim, 8 * ndim)
            if rules[axis, 0] == JOINS and not low <= end < low + length:
                end = low + (end - low) % length
            ends[axis, i] = end
        for axis in range(ndim):
            if velocities[axis] >= 0 and events[i] & (MIRRORED << axis):
                ends[velocities[axis], i] *= -1
    return ends, events, local_times
