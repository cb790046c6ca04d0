"""What a path meets within a step: the box's ends, walls, thin barriers, and jumps in the potential or the noise.

A step is a Brownian bridge, and its farthest point is drawn from its exact law. So a path that touches a face and
comes back is not missed, which would leave a bias like the root of the step.
"""

import math
from collections.abc import Sequence

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.discrete.landscape import Landscape
from fpsolve.geometry.space import Edge
from fpsolve.particles.motion import Motion
from fpsolve.particles.streams import scramble, uniform
from fpsolve.particles.tables import Cells, interval

TOUCHED, PASSED = 1, 2
_REFLECTS, _JOINS, _ABSORBS = 0, 1, 2
# What is known of each cell's upper face. A resistance is a length; it is NaN at a plain face, and inf at a wall.
_RESISTANCE, _LOG_ODDS, _STRETCH = 0, 1, 2
_END, _NOTHING = -1, -2
_UNLIKELY = 11.0  # a touch with a chance below exp(−2 × this) is not looked for


class Walls:
    """With a `motion`, its jumps at this time count as well. Like walls, they stand on the nearest faces."""

    def __init__(
        self, landscape: Landscape, absorbing: Sequence[Edge], motion: Motion | None = None, time: float = 0.0
    ) -> None:
        lattice, self._cells = landscape.lattice, Cells(landscape.lattice)
        self._rules = np.array([[_JOINS if joined else _REFLECTS] * 2 for joined in lattice.periodic])
        for edge in absorbing:
            self._rules[edge.axis, edge.layer] = _ABSORBS
        faces = np.stack([_faces(landscape, axis, motion, time) for axis in range(lattice.ndim)])
        self.stops = ~np.isnan(faces[:, _RESISTANCE])  # (axis, space)
        self.leaks = np.isfinite(faces[:, _RESISTANCE])
        self._faces = faces.reshape(lattice.ndim, 3, -1)[:, :, : lattice.size * int(self.stops.any())].copy()
        self._strides = np.array(lattice.strides)
        beside = [leaks | np.roll(leaks, 1, axis) for axis, leaks in enumerate(self.leaks)]
        self._beside_leak = np.any(beside, axis=0).ravel() if self.leaks.any() else None

    def proxies(self, x: Array) -> Array:
        """Where to take the coefficients. Beside a jump that is the cell's centre, which is on the right side of it."""
        if self._beside_leak is None:
            return x
        cells, proxies = self._cells.of(x), x.copy()
        near = np.flatnonzero(self._beside_leak[cells])
        proxies[:, near] = self._cells.centres(cells[near])
        return proxies

    def displace(
        self, x: Array, shift: Array, kick: Array, covariance: Array, ids: Array, key: int, *, absorb: bool = True
    ) -> tuple[Array, Array]:
        """The ends of steps with a drift's `shift` and a random `kick`; and whether each TOUCHED or PASSED a face."""
        ends, events = np.empty(x.shape), np.zeros(len(ids), np.int64)
        rules = self._rules if absorb else self._rules % _ABSORBS
        cells, (x, shift, kick) = self._cells, map(np.ascontiguousarray, (x, shift, kick))
        _displace(
            x, shift, kick, covariance, ids, key, cells.edges, cells.counts, self._strides, rules, self._faces, ends, events
        )  # fmt: skip
        return ends, events

    def slide(self, x: Array, shift: Array, *, absorb: bool = True) -> tuple[Array, Array]:
        """The same without noise."""
        still, ids = np.zeros((len(x), len(x), 1)), np.zeros(x.shape[1], np.int64)
        return self.displace(x, shift, np.zeros(x.shape), still, ids, 0, absorb=absorb)


def _faces(landscape: Landscape, axis: int, motion: Motion | None, time: float) -> Array:
    lattice, line = landscape.lattice, landscape.lattice.lines[axis]
    inside, gaps = landscape.inside.reshape(lattice.shape), lattice.along(axis, line.gaps)
    opening, faces = landscape.openness[axis], np.full((3, *lattice.shape), np.nan)

    def ahead(values: Array) -> Array:
        return np.roll(values, -1, axis)

    if motion:
        entry = motion.tensor.get((axis, axis))
        jumps = motion.potential.jumps(axis, time) | (entry.jumps(axis, time) if entry else False) | (opening < 1)
        if (jumps := jumps & (opening > 0)).any():
            noise = motion.scale * (
                entry.on_cells(time) if entry else np.full(lattice.shape, motion.terms.tensor is None)
            )
            noise = np.maximum(noise, 1e-30 * np.nanmax(noise) + 1e-300)
            potential, slope = motion.potential.on_cells(time), np.nan_to_num(motion.gradient[axis].on_cells(time))
            rise = ahead(potential) - potential - gaps * (slope + ahead(slope)) / 2  # what the force leaves out
            stretch = np.sqrt(ahead(noise) / noise)
            # The odds of the two sides are those of √D times the density at rest.
            if motion.terms.is_ito:
                mean = np.where(np.abs(stretch - 1) > 1e-6, (ahead(noise) - noise) / (2 * np.log(stretch)), noise)
                odds = -rise / mean - np.log(stretch)
            else:
                odds = -rise / motion.scale + np.log(stretch)
            faces[:, jumps] = np.array([gaps * (1 / opening - 1), odds, stretch])[:, jumps]
    faces[_RESISTANCE][(opening == 0) & (inside | ahead(inside))] = np.inf
    if not line.periodic or line.cells == 1:
        faces[_RESISTANCE].swapaxes(0, axis)[-1] = np.nan
    return faces


@kernel
def _next_stop(
    x: float, side: int, reach: float, axis: int, row: int, stride: int, edges: Array, count: int, rule: int, faces: Array
) -> tuple[float, int]:  # fmt: skip
    """The distance to the first stop within reach, and its face. `row` is the first cell in line along the axis."""
    low, high = edges[axis, 0], edges[axis, count - 1]
    if not faces.shape[2]:
        return (math.inf, _NOTHING) if rule == _JOINS else (high - x if side > 0 else x - low, _END)
    cell = interval(edges, axis, count, x)
    for _ in range(count):
        gap = side * (edges[axis, cell + (side > 0)] - x)
        if gap > reach:
            break
        beyond = cell + side
        if beyond < 0 or beyond > count - 2:
            if rule != _JOINS:
                return gap, _END
            beyond, x = beyond - side * (count - 1), x - side * (high - low)
        face = row + stride * (cell if side > 0 else beyond)
        if not math.isnan(faces[axis, _RESISTANCE, face]):
            return gap, face
        cell = beyond
    return math.inf, _NOTHING


@kernel
def _displace(
    x: Array, shift: Array, kick: Array, covariance: Array, ids: Array, key: int,
    edges: Array, counts: Array, strides: Array, rules: Array, faces: Array, ends: Array, events: Array,
) -> None:  # fmt: skip
    ndim, varies, has_faces = len(x), int(covariance.shape[2] > 1), faces.shape[2] > 0
    for axis in range(ndim):  # most steps end far from anything
        low, high = edges[axis, 0], edges[axis, counts[axis] - 1]
        margin = _UNLIKELY * (rules[axis, 0] != _JOINS)
        for i in range(len(ids)):
            here, near = x[axis, i], margin * covariance[axis, axis, i * varies]
            ends[axis, i] = end = here + shift[axis, i] + kick[axis, i]
            events[i] |= has_faces | ((here - low) * (end - low) <= near) | ((high - here) * (high - end) <= near)
    left = np.empty(ndim)
    for i in range(len(ids)):
        if not events[i]:
            continue
        events[i], state = 0, scramble(key, ids[i])
        for axis in range(ndim):
            ends[axis, i], left[axis] = x[axis, i], shift[axis, i] + kick[axis, i]
        backwards = state & 1  # so that no axis always goes first
        for turn in range(4 * ndim):  # later rounds are for the sideways push of a slanted reflection
            axis = ndim - 1 - turn % ndim if backwards else turn % ndim
            move, variance = left[axis], max(covariance[axis, axis, i * varies], 0.0) * (turn < ndim)
            if move == 0 and variance == 0:
                continue
            left[axis], here, count, row = 0.0, ends[axis, i], counts[axis], 0
            low, length = edges[axis, 0], edges[axis, count - 1] - edges[axis, 0]
            for other in range(ndim * has_faces):
                row += (other != axis) * strides[other] * interval(edges, other, counts[other], ends[other, i])
            reach, clearance = abs(move) + 5 * math.sqrt(variance), 1e-12 * length + 1e-15 * abs(low)
            push, side, gap, face, room = 0.0, 0, 0.0, _NOTHING, math.inf
            for way in (-1, 1):
                rule = rules[axis, int(way > 0)]
                distance, stop = _next_stop(here, way, reach, axis, row, strides[axis], edges, count, rule, faces)
                room = distance if way < 0 else room + distance
                if stop != _NOTHING and distance * (distance - way * move) <= _UNLIKELY * variance + clearance**2:
                    bulge = -2 * variance * math.log(uniform(state, 4 * turn + way + 2))
                    past = (way * move + math.sqrt(move * move + bulge)) / 2 - distance + clearance
                    if past > push:
                        push, side, gap, face = past, way, distance, stop
            end = here + move
            if side:
                events[i] |= TOUCHED
                if face == _END and rules[axis, int(side > 0)] == _ABSORBS:
                    for other in range(ndim):
                        ends[other, i] = math.nan
                    break
                depth, wall, way = max(gap - side * move + push, clearance), here + side * gap, -side
                resistance = faces[axis, _RESISTANCE, face] if face >= 0 else math.inf
                if variance > 0 and resistance < math.inf:
                    stretch = faces[axis, _STRETCH, face] ** side
                    tilt = shift[axis, i] * depth / variance * (1 + 1 / stretch)  # Girsanov's weight on the far side
                    chance = 1 / (1 + math.exp(-side * (faces[axis, _LOG_ODDS, face] + tilt)))
                    if resistance > 0:
                        level = math.exp(-0.5 * side * faces[axis, _LOG_ODDS, face])
                        chance *= -math.expm1(-push / resistance * (level + 1 / level))
                    if uniform(state, 4 * turn + 2) < chance:
                        events[i] |= PASSED
                        depth, way, rule = max(depth * stretch, clearance), side, rules[axis, int(side > 0)]
                        start = low + (wall + side * clearance - low) % length
                        room = _next_stop(start, side, depth, axis, row, strides[axis], edges, count, rule, faces)[0]
                if depth > room - clearance:  # it reaches the opposite stop too
                    depth = min(max(room - abs(depth % (2 * room) - room), clearance), room - clearance)
                end = wall + way * depth
                for other in range(ndim * (covariance[axis, axis, i * varies] > 0)):
                    lean = covariance[other, axis, i * varies] / covariance[axis, axis, i * varies]
                    left[other] += (other != axis) * lean * (end - here - move)
            ends[axis, i] = end if low <= end < low + length or rules[axis, 0] != _JOINS else low + (end - low) % length
