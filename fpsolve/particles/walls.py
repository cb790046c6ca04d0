"""What a path meets within a step: the box's ends, walls, thin barriers, and jumps in the potential or the noise.

A step is a Brownian bridge, and its farthest point is drawn from its exact law. So a path that touches a face and
comes back is not missed, which would leave a bias like the root of the step.
"""

import math
from collections.abc import Sequence

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.discrete.landscape import Landscape
from fpsolve.geometry.lattice import Line
from fpsolve.geometry.space import Edge
from fpsolve.particles.motion import Motion
from fpsolve.particles.streams import scramble, uniform
from fpsolve.particles.tables import Cells

TOUCHED, PASSED = 1, 2
_REFLECTS, _JOINS, _ABSORBS = 0, 1, 2
# What is known of each cell's upper face. A resistance is a length; it is NaN at a plain face, and inf at a wall.
_RESISTANCE, _LOG_ODDS, _STRETCH = 0, 1, 2
_END = -1  # in place of a face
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
        places, stops = zip(*map(_next_stops, self.stops, lattice.lines, range(lattice.ndim)), strict=True)
        self.rooms = [above - below for below, above in places]
        self._places, self._stops = (np.reshape(each, (lattice.ndim, 2, -1)) for each in (places, stops))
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
        layout = cells.edges, cells.counts, rules, self._places, self._stops, self._faces
        _displace(x, shift, kick, covariance, ids, key, *layout, ends, events)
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


def _next_stops(stops: Array, line: Line, axis: int) -> tuple[Array, Array]:
    """(way, space): the place of the first stop below and above each cell, and its face. A ring may have none."""
    turns = np.arange(-1, 2) if line.periodic else np.zeros(1, int)
    marks = np.tile(np.moveaxis(stops, axis, -1), len(turns))
    count, own = marks.shape[-1], slice(line.cells * line.periodic, line.cells * (1 + line.periodic))
    below = np.maximum.accumulate(np.where(marks, np.arange(count), -1), axis=-1)
    below = np.insert(below, 0, -1, axis=-1)[..., own]
    above = np.minimum.accumulate(np.where(marks, np.arange(count), count)[..., ::-1], axis=-1)[..., ::-1][..., own]
    found = np.moveaxis(np.array([below, above]), -1, axis + 1)
    ends = (-np.inf, np.inf) if line.periodic else line.edges[[0, -1]]
    places = np.concatenate([[ends[0]], (line.edges[1:] + line.length * turns[:, None]).ravel(), [ends[1]]])
    rows = np.arange(stops.size).reshape(stops.shape).take([0], axis)
    faces = rows + found % line.cells * math.prod(stops.shape[axis + 1 :])
    return places[found + 1], np.where((found < 0) | (found == count), _END, faces)


@kernel
def _displace(
    x: Array, shift: Array, kick: Array, covariance: Array, ids: Array, key: int, edges: Array, counts: Array,
    rules: Array, places: Array, stops: Array, faces: Array, ends: Array, events: Array,
) -> None:  # fmt: skip
    ndim, varies, has_faces = len(x), int(covariance.shape[2] > 1), faces.shape[2] > 0
    for axis in range(ndim):  # most steps end far from anything
        low, high = edges[axis, 0], edges[axis, counts[axis] - 1]
        margin = _UNLIKELY * (rules[axis, 0] != _JOINS)
        for i in range(len(ids)):
            here, near = x[axis, i], margin * covariance[axis, axis, i * varies]
            ends[axis, i] = end = here + shift[axis, i] + kick[axis, i]
            events[i] |= has_faces | ((here - low) * (end - low) <= near) | ((high - here) * (high - end) <= near)
    left, strides, scales = np.empty(ndim), np.ones(ndim, np.int64), np.empty(ndim)
    for axis in range(ndim - 1, -1, -1):
        scales[axis] = (counts[axis] - 1) / (edges[axis, counts[axis] - 1] - edges[axis, 0])
        strides[axis] = has_faces if axis == ndim - 1 else strides[axis + 1] * (counts[axis + 1] - 1)
    for i in range(len(ids)):
        if not events[i]:
            continue
        events[i], state = 0, scramble(key, ids[i])
        for axis in range(ndim):
            ends[axis, i], left[axis] = x[axis, i], shift[axis, i] + kick[axis, i]
        axis, turn, turns = (state & 0xFFFF) * ndim >> 16, -1, ndim  # no axis always goes first
        while turn + 1 < turns:
            turn, axis = turn + 1, axis + 1 if axis < ndim - 1 else 0
            move, variance = left[axis], max(covariance[axis, axis, i * varies], 0.0) * (turn < ndim)
            left[axis], here, cell = 0.0, ends[axis, i], 0
            for other in range(ndim * has_faces):
                k = int(min(max((ends[other, i] - edges[other, 0]) * scales[other], 0), counts[other] - 2))
                while k > 0 and ends[other, i] < edges[other, k]:
                    k -= 1
                while k < counts[other] - 2 and ends[other, i] >= edges[other, k + 1]:
                    k += 1
                cell += k * strides[other]
            low, length = edges[axis, 0], edges[axis, counts[axis] - 1] - edges[axis, 0]
            clearance, push, side = 1e-12 * length + 1e-15 * abs(low), 0.0, 0
            for upper in range(2):
                way = 2 * upper - 1
                gap = way * (places[axis, upper, cell] - here)
                if gap * (gap - way * move) <= _UNLIKELY * variance + clearance**2:
                    bulge = -2 * variance * math.log(uniform(state, 3 * turn + upper))
                    past = (way * move + math.sqrt(move * move + bulge)) / 2 - gap + clearance
                    if past > push:
                        push, side = past, way
            end = here + move
            if side:
                events[i] |= TOUCHED
                upper, way, room = (side + 1) // 2, -side, places[axis, 1, cell] - places[axis, 0, cell]
                wall, face = places[axis, upper, cell], stops[axis, upper, cell]
                if face == _END and rules[axis, upper] == _ABSORBS:
                    for other in range(ndim):
                        ends[other, i] = math.nan
                    break
                depth = side * (wall - end) + push
                resistance = faces[axis, _RESISTANCE, face] if face != _END else math.inf
                if variance > 0 and resistance < math.inf:
                    stretch = faces[axis, _STRETCH, face] if upper else 1 / faces[axis, _STRETCH, face]
                    tilt = shift[axis, i] * depth / variance * (1 + 1 / stretch)  # Girsanov's weight on the far side
                    chance = 1 / (1 + math.exp(-side * (faces[axis, _LOG_ODDS, face] + tilt)))
                    if resistance > 0:
                        chance *= -math.expm1(-2 * push / resistance * math.cosh(faces[axis, _LOG_ODDS, face] / 2))
                    if uniform(state, 3 * turn + 2) < chance:
                        events[i] |= PASSED
                        # The face is the upper one of its own cell, and the next cell may be round the ring.
                        wraps = face // strides[axis] % (counts[axis] - 1) == counts[axis] - 2
                        cell = face + upper * strides[axis] * (1 - wraps * (counts[axis] - 1))
                        depth, way, room = depth * stretch, side, places[axis, 1, cell] - places[axis, 0, cell]
                if depth > room:  # it reaches the opposite stop too
                    depth = room - abs(depth % (2 * room) - room)
                end = wall + way * min(max(depth, clearance), room - clearance)
                for other in range(ndim):
                    if other != axis and covariance[other, axis, i * varies] != 0:
                        # A slanted reflection also pushes sideways, which takes further turns.
                        lean = covariance[other, axis, i * varies] / max(covariance[axis, axis, i * varies], 1e-300)
                        left[other] += lean * (end - here - move)
                        turns = min(turn + ndim, 8 * ndim)
            if rules[axis, 0] == _JOINS and not low <= end < low + length:
                end = low + (end - low) % length
            ends[axis, i] = end
