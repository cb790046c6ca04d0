"""Steps that are halved along their Brownian paths, by a virtual Brownian tree (Lévy's midpoint construction).

Each half's random numbers come from a seed of its own, so a path is the same at any depth. Each particle walks through
its steps and halves at its own pace. So a block of steps takes as many rounds as its slowest particle needs, and not as
many as all their halves have between them.
"""

import math
from typing import NamedTuple

import numpy as np

from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.stochastic.random_numbers import normal, splitmix

MAX_DEPTH = 24  # halvings
_TICKS = 1 << MAX_DEPTH  # in a whole step
_FOR_NOISE = 4  # of a seed's first counters, or one per axis if that is more; then two for its halves, and its middle's


class StepBlock(NamedTuple):
    """A few equal steps."""

    begin: float
    step: float
    steps: int
    key: int


class Walk(NamedTuple):
    """Particles at `x`, each `ticks` into a block. A particle's next move halves its step at least `least` times.

    A particle's clock is the hazard that it can still survive. It is killed when that runs out.
    """

    block: StepBlock
    x: Array
    clocks: Array
    ids: Array
    ticks: Array
    least: Array
    usual_least: int

    @classmethod
    def through(cls, block: StepBlock, state: Array, ids: Array, halvings: int) -> "Walk":
        """The rows of the state are the axes, and then the clock."""
        ticks = np.where(np.isnan(state[0]), block.steps * _TICKS, 0)
        return cls(block, state[:-1], state[-1], ids, ticks, np.full(len(ids), halvings), halvings)

    def unfinished(self) -> Array:
        return np.flatnonzero(self.ticks < self.block.steps * _TICKS)


class Substeps(NamedTuple):
    """Some particles' next steps or halves. `noise` is the Brownian increment over its standard deviation."""

    x: Array
    seeds: Array
    noise: Array
    depths: Array
    steps: Array
    times: Array  # (2, particle): just within the two ends, at either of which a coefficient may jump


@kernel
def places_of(walk: Walk, chosen: Array) -> Array:
    x = np.empty((len(walk.x), len(chosen)))
    for axis in range(len(x)):
        row, out = walk.x[axis], x[axis]
        for k in range(len(chosen)):
            out[k] = row[unsigned(chosen[k])]
    return x


@kernel
def next_substeps(walk: Walk, chosen: Array, x: Array, longest: Array) -> Substeps:
    """The longest halves that begin where these particles are, at `x`, and are no longer than `longest`."""
    (ndim, count), (begin, step, _, key) = x.shape, walk.block
    seeds, ticks, least = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    depths, finer, noise = np.zeros(count, np.int64), np.empty(count, unsigned), np.empty((ndim, count))
    for k in range(count):
        i = unsigned(chosen[k])
        ticks[k], least[k], finer[k] = walk.ticks[i], walk.least[i], k
        seeds[k] = splitmix(splitmix(key, walk.ids[i]), ticks[k] >> MAX_DEPTH)
    for axis in range(ndim):
        for k in range(count):
            noise[axis, k] = normal(splitmix(seeds[k], axis))
    of_halves = max(ndim, _FOR_NOISE)
    for depth in range(MAX_DEPTH):  # one level for all, since a branch for each particle could not be predicted
        left, length, within = 0, step / (1 << depth), (_TICKS >> depth) - 1
        for k in finer:
            finer[left] = k
            left += (depth < least[k]) | (length > longest[k]) | (ticks[k] & within > 0)
        finer = finer[:left]
        if not left:
            break
        for k in finer:
            side = (ticks[k] >> (MAX_DEPTH - depth - 1)) & 1
            for axis in range(ndim):
                bridge = normal(splitmix(seeds[k], of_halves + 2 + axis))
                noise[axis, k] = (noise[axis, k] + (1 - 2 * side) * bridge) * 0.5**0.5
            seeds[k], depths[k] = splitmix(seeds[k], of_halves + side), depth + 1
    steps, times, tick = np.empty(count), np.empty((2, count)), step / _TICKS
    for k in range(count):
        start, steps[k] = begin + tick * ticks[k], tick * (_TICKS >> depths[k])
        times[0, k], times[1, k] = start + 1e-9 * steps[k], start + (1 - 1e-9) * steps[k]
    return Substeps(x, seeds, noise, depths, steps, times)


@kernel
def accept_or_halve(
    walk: Walk, chosen: Array, depths: Array, ends: Array, hazards: Array, stiffness: Array, most: float
) -> int:
    """Makes each move, or has it halved if its stiffness is too high. `hazards` may be empty.

    Moves the particles that have further to go to the front of `chosen`, and counts them.
    """
    x, clocks, ticks, least, last, left = walk.x, walk.clocks, walk.ticks, walk.least, walk.block.steps * _TICKS, 0
    for k in range(len(chosen)):
        i = unsigned(chosen[k])
        if stiffness[k] > most and depths[k] < MAX_DEPTH:
            least[i] = depths[k] + 1
        else:
            has_ended = math.isnan(ends[0, k])
            if len(hazards):
                clocks[i] -= hazards[k]
                has_ended |= clocks[i] < 0
            ticks[i], least[i] = last if has_ended else ticks[i] + (_TICKS >> depths[k]), walk.usual_least
            for axis in range(len(x)):
                x[axis, i] = math.nan if has_ended else ends[axis, k]
        chosen[unsigned(left)] = i
        left += ticks[i] < last
    return left
