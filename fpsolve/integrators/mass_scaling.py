"""Selective mass scaling: fast cells that hold next to no mass are slowed, so that they do not set an explicit step.

A cell whose own stable frequency f is above a cap takes the factor s = cap / f, and the equation dm/dt = F(m) becomes
dm/dt = F(s m). That is a change of time along each path, so it keeps the mass, its sign, every path's course and, in
s m, every steady state. Paths are only delayed, and the mass that is held back, Σ (1 − s) m, measures by how much.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of

_LEVELS_PER_OCTAVE = 4
_MOST_OCTAVES = 200  # below the fastest cell
MOST_LEVELS = _LEVELS_PER_OCTAVE * _MOST_OCTAVES + 2
_LEAST_GAIN = 2  # in the step, for which a cap is worth having
_HEADROOM = 8  # by which a new cap undercuts its tolerance
_BULK, _AMPLE = 1e-3, 3  # the `pace` is so many times the cap that holds back such a share of the mass


class Cap(NamedTuple):
    frequency: float  # inf if no cell is slowed
    tolerance: float = 0.0  # the share of the mass that it may hold back


def slowing(frequencies: Array, cap: float) -> Array:
    return cap / namespace_of(frequencies).maximum(frequencies, cap)


def held_back(factors: Array, masses: Array) -> float:
    return float((1 - factors) @ masses)


class Histogram(NamedTuple):
    """Of the cells by the level of their frequency f, from the `highest` down, in quarters of an octave.

    The `sums` are those of m, m/f, and then the same for the flows m·min(f, the current cap).
    """

    top: Any
    highest: Any
    levels: Any
    sums: Any

    @classmethod
    def of(cls, frequencies: Array, masses: Array, current: float, add_up: Callable[..., Array] = np.bincount) -> Self:
        xp, top = namespace_of(frequencies), frequencies.max()
        frequencies = frequencies.clip(xp.minimum(top, 1e300) * 2.0**-_MOST_OCTAVES + 1e-290, 1e300)
        levels = xp.ceil(_LEVELS_PER_OCTAVE * xp.log2(frequencies)).astype(int)
        highest, flows = levels.max(), masses * xp.minimum(frequencies, current)
        levels = highest - levels
        sums = [add_up(levels, weights) for weights in (masses, masses / frequencies, flows, flows / frequencies)]
        return cls(top, highest, levels.max() + 1, xp.stack(sums))


class CapChoice:
    """What each cap would hold back of some masses.

    Slowed cells fill up if mass keeps flowing through them. Given the current cap, that is foreseen, or the cap would
    go down and up for ever in a steady state.
    """

    def __init__(self, cells: Histogram) -> None:
        masses, waiting, flows, passing = np.cumsum(cells.sums[:, : cells.levels], axis=1)
        self._top, self._mass = float(cells.top), float(masses[-1])
        self._caps = self._held = np.zeros(0)
        if 0 < self._top < math.inf:
            self._caps = 2 ** ((cells.highest - 1 - np.arange(cells.levels)) / _LEVELS_PER_OCTAVE)
            self._held = np.maximum(masses - self._caps * waiting, flows / self._caps - passing)

    def lowest(self, share: float) -> float:
        """The cap that holds back less than this share of the mass, or inf if that gains little."""
        caps = self._caps[np.logical_and.accumulate(self._held < share * self._mass)]
        return float(caps[-1]) if len(caps) and caps[-1] * _LEAST_GAIN <= self._top else math.inf

    @property
    def pace(self) -> float:
        """A frequency that leaves ample room for the bulk of the mass."""
        return _AMPLE * self.lowest(_BULK)

    def best(self, extent: int) -> Cap:
        """Its tolerance shrinks with the cells as fast as the steps' own error does.

        A tail far up a steep wall would still need steps much shorter than the bulk's. Then it shrinks at second order.
        """
        strict, loose = min(10 / extent**4, 1e-6), min(8 / extent**2, 1e-3)
        return min(
            Cap(self.lowest(strict / _HEADROOM), strict), Cap(max(self.lowest(loose / _HEADROOM), self.pace), loose)
        )
