"""Steps that are halved along their Brownian paths. Each particle walks its own tree of halves, at its own pace.

So a step takes as many rounds as its slowest particle needs, and not as many as all their trees have between them.
Each half has a tag of its own, so a path is the same at any depth.
"""

import math

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.particles.streams import WIDTHS, normal, scramble

DEEPEST = 24  # halvings


class Trees:
    """A half is number `place` of the 2^depth that make up the step. `active` particles have not reached its end."""

    def __init__(self, x: Array, ids: Array, noise: Array, key: int) -> None:
        self.x, self.active, self._ids, self._key = x, np.arange(len(ids)), ids, key
        self._depths, self._places = np.zeros((2, len(ids)), np.int64)
        self._least = np.ones(len(ids), np.int64)
        self._noises = np.empty((DEEPEST + 1, *noise.shape))  # of the half, and of all that hold it
        self._noises[0] = noise

    def next_halves(self, longest: Array) -> tuple[Array, Array, Array, Array]:
        """Tags, increments over their standard deviations, starts and lengths. Times are shares of the step."""
        count = len(self.active)
        tags, noise, times = np.empty(count, np.int64), np.empty((len(self.x), count)), np.empty((2, count))
        trees = self._depths, self._places, self._least, self._noises
        _descend(self._key, self._ids, self.active, longest, *trees, WIDTHS, tags, noise, times)
        return tags, noise, times[0], times[1]

    def settle(self, tried: Array, ends: Array, is_refused: Array) -> None:
        """These particles go on to their next halves, or halve the refused ones."""
        _settle(tried, ends, is_refused, self.x, self._depths, self._places, self._least, self._noises)
        self.active = self.active[self._depths[self.active] > 0]


@kernel
def _descend(
    key: int, ids: Array, active: Array, longest: Array, depths: Array, places: Array, least: Array, noises: Array,
    widths: Array, tags: Array, noise: Array, times: Array,
) -> None:  # fmt: skip
    for k, i in enumerate(active):
        depth, place, own = depths[i], places[i], scramble(key, ids[i])
        while depth < DEEPEST and (depth < least[i] or longest[k] * (1 << depth) < 1):
            tag = scramble(own, (1 << depth) + place)
            for axis in range(len(noise)):
                bridge = normal(scramble(tag, axis), widths)
                noises[depth + 1, axis, i] = (noises[depth, axis, i] + bridge) * 0.5**0.5
            depth, place = depth + 1, 2 * place
        depths[i], places[i], tags[k] = depth, place, scramble(own, (1 << depth) + place)
        times[0, k], times[1, k] = place / (1 << depth), 1 / (1 << depth)
        for axis in range(len(noise)):
            noise[axis, k] = noises[depth, axis, i]


@kernel
def _settle(
    tried: Array, ends: Array, is_refused: Array, x: Array, depths: Array, places: Array, least: Array, noises: Array
) -> None:
    for k, i in enumerate(tried):
        depth, place = depths[i], places[i]
        if is_refused[k] and depth < DEEPEST:
            least[i] = depth + 1
            continue
        while place % 2:  # a second half ends the one that holds it
            depth, place = depth - 1, place // 2
        depths[i], places[i], least[i] = 0 if math.isnan(ends[0, k]) else depth, place + 1, 0
        for axis in range(len(x)):
            x[axis, i] = ends[axis, k]
            if depth:
                noises[depth, axis, i] = 2**0.5 * noises[depth - 1, axis, i] - noises[depth, axis, i]
