"""Langevin steps of weak order two. One that is too long for a particle is halved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.geometry.space import Edge
from fpsolve.particles.halving import Trees
from fpsolve.particles.limits import longest_steps
from fpsolve.particles.motion import Motion
from fpsolve.particles.streams import branch, normals
from fpsolve.particles.walls import PASSED, Walls
from fpsolve.solvers.linear_level import LinearLevel


@dataclass
class Tally:
    """`strain` sums the squares of each base step times the rate at which the coefficients changed over it."""

    steps: int = 0
    moves: int = 0
    strain: float = 0.0
    strained: int = 0


class Langevin:
    """Steps with a bias below the sampling error of `count` particles."""

    def __init__(self, motion: Motion, level: LinearLevel, absorbing: Sequence[Edge], end: float, count: int) -> None:
        self.motion, landscape, lattice = motion, level.landscape, level.lattice
        self.absorbs = bool(absorbing)
        # The scheme's error in a well's variance is a quarter of this squared, and the sampling error √(2/count).
        self.fineness = min(1.2 * count**-0.25, 0.15)
        self._walls_at = lru_cache(4)(lambda time: Walls(landscape, absorbing, motion, time))
        timed = any(field.is_driven for field in (motion.potential, *motion.tensor.values()))
        moments = [(time, self._walls_at(time * timed)) for time in level.timetable.samples]
        self._walls_change = timed and any(walls.leaks.any() for _, walls in moments)
        self._longest = longest_steps(motion, landscape, moments, end, self.fineness)
        self._shortest = self._longest.min()
        self._per_cell = np.array([line.cells / line.length for line in lattice.lines])
        self._periods = np.array([line.length if line.periodic else np.inf for line in lattice.lines])

    def usual_step(self, x: Array) -> float:
        """The longest that suits most of these particles."""
        return float(np.quantile(self._longest_at(x), 0.5, method="lower")) if x.size else math.inf

    def advance(
        self, x: Array, ids: Array, time: float, step: float, key: int, tally: Tally, *, halve: bool = False
    ) -> Array:
        """The places a step later; NaN where absorbed. With `halve`, no particle takes the step whole."""
        walls = self._walls_at(time + step / 2 if self._walls_change else 0.0)
        noise, most = normals(key, ids, len(x)), (5 * self.fineness) ** 2
        split = np.full(len(ids), halve) if halve or step <= self._shortest else self._longest_at(x) < step
        if not split.any():
            ends, strain = self._step(walls, x, ids, noise, time, step, key, tally)
            split = strain > most
        else:
            ends, strain = np.empty(x.shape), np.zeros(0)
            if len(rest := np.flatnonzero(~split)):
                whole = x.take(rest, 1), ids[rest], noise.take(rest, 1)
                ends[:, rest], strain = self._step(walls, *whole, time, step, key, tally)
                split[rest] = strain > most
        tally.strain, tally.strained = tally.strain + np.minimum(strain, most).sum(), tally.strained + len(strain)
        if not len(chosen := np.flatnonzero(split)):
            return ends
        trees = Trees(x.take(chosen, 1), ids[chosen], noise.take(chosen, 1), branch(key, "halves"))
        while len(tried := trees.active):
            x = trees.x.take(tried, 1)
            tags, noise, starts, lengths = trees.next_halves(self._longest_at(x) / step)
            if self.motion.shares_time:  # the earliest go first, and of those the longest, which may yet be halved
                first = np.flatnonzero(starts == starts.min())
                first = first[lengths[first] == lengths[first].max()]
                tried, x, tags, noise = tried[first], x.take(first, 1), tags[first], noise.take(first, 1)
                starts, lengths = starts[first[0]], lengths[first[0]]
            moved, strain = self._step(walls, x, tags, noise, time + step * starts, step * lengths, key, tally)
            trees.settle(tried, moved, strain > most)
        ends[:, chosen] = trees.x
        return ends

    def _longest_at(self, x: Array) -> Array:
        return self._longest[self.motion.cells.of(x)]

    def _step(
        self, walls: Walls, x: Array, ids: Array, noise: Array, time: Any, step: Any, key: int, tally: Tally
    ) -> tuple[Array, Array]:
        """Heun's rule for the drift, and Platen's for the noise. Also each step's strain.

        The time and the step are numbers, or else one for each particle.
        """
        tally.steps, tally.moves = tally.steps + 1, tally.moves + len(ids)
        motion, here = self.motion, walls.proxies(x)
        soon, late = time + 1e-9 * step, time + (1 - 1e-9) * step  # a coefficient may jump at either end
        drift, diffusion = motion.drift(here, soon), motion.diffusion(here, time + step / 2)
        root, covariance = motion.root(diffusion) * np.sqrt(step), 2 * step * diffusion
        kick, shift, strain = _times(root, noise), drift * step, np.zeros(len(ids))
        guess, events = walls.displace(x, shift, kick, covariance, ids, key + 1, absorb=False)
        later = motion.drift(walls.proxies(guess), late)
        _correct(shift, later, x, guess, covariance, events, np.atleast_1d(step), self._per_cell, self._periods, strain)
        if not motion.is_additive:
            kick += self._bend(walls, here, ids, noise, root, shift, time + step / 2, step, key)
        return walls.displace(x, shift, kick, covariance, ids, key + 1)[0], strain

    def _bend(
        self, walls: Walls, x: Array, ids: Array, noise: Array, root: Array, shift: Array,
        time: Any, step: Any, key: int,
    ) -> Array:  # fmt: skip
        """What the noise's change along the step adds to the kick."""
        motion, ndim, total = self.motion, len(x), np.zeros(x.shape)
        signs = np.sign(normals(key + 2, ids, ndim * (ndim - 1) // 2))  # these stand in for Lévy's areas
        smooth = np.ones(len(ids), bool)
        for r in range(ndim):
            sides = []
            for way in (1, -1):
                probe, events = walls.slide(x, shift / ndim + way * root[:, r], absorb=False)
                sides.append(motion.root(motion.diffusion(walls.proxies(probe), time)) * np.sqrt(step))
                smooth &= events == 0
            pairs = noise * noise[r]
            for j in range(ndim):
                pairs[j] += -1 if j == r else np.sign(j - r) * signs[max(j, r) * (max(j, r) - 1) // 2 + min(j, r)]
            total += _times(sides[0] + sides[1] - 2 * root, noise) + _times(sides[0] - sides[1], pairs)
        return total * (smooth / 4)


def _times(matrix: Array, vectors: Array) -> Array:
    return matrix[:, :, 0] @ vectors if matrix.shape[2] == 1 else np.einsum("ijn,jn->in", matrix, vectors)


@kernel
def _correct(
    shift: Array, later: Array, x: Array, guess: Array, covariance: Array, events: Array,
    steps: Array, per_cell: Array, periods: Array, strain: Array,
) -> None:  # fmt: skip
    """Makes `shift` the mean of the two ends'. Lengths count in cells, since axes may differ in their units."""
    varies, travel = int(covariance.shape[2] > 1), np.full(len(strain), 1e-4)
    differs = int(len(steps) > 1)
    for axis in range(len(x)):
        scale, period = per_cell[axis] ** 2, periods[axis]
        for i in range(len(strain)):
            change, way = later[axis, i] * steps[i * differs] - shift[axis, i], abs(guess[axis, i] - x[axis, i])
            shift[axis, i] += change / 2
            strain[i] += scale * change * change * (events[i] < PASSED)
            travel[i] += scale * max(min(way, period - way) ** 2, covariance[axis, axis, i * varies] / 2)
    for i in range(len(strain)):
        strain[i] /= travel[i]
