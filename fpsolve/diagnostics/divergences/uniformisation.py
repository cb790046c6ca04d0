"""Frames found again with every tail right to its own size, where the solver's are right only against the whole mass.

This is uniformisation, or Jensen's method: exp(tA) = Σ Poisson(k; Λt) (1 + A/Λ)ᵏ, in which no term is negative. It is
exact in time and stable, but takes Λt products where the solver takes their root. So only the frames that need it
get it.
"""

import math
from typing import Any

import numpy as np

from fpsolve.generators.generator import Generator, combine
from fpsolve.runtime.arrays import Array, kernel

_MOST_WORK = 1e9  # links times products, which is about a second
_TINY = 1e-300


class UniformisedFrames:
    """Follows `start`, which is exact at t = 0, to rising times."""

    def __init__(self, generator: Generator, start: Array) -> None:
        self._generator, self._pad = generator, generator.space.strides[0]
        self._state, self._now, self._work = np.pad(start, self._pad), 0.0, 0.0
        self._jump_rate = 1.1 * float(generator.exit_rates.max()) or 1.0

    def at(self, time: float) -> Array | None:
        """None if that would take too long."""
        from scipy.special import gammaln, xlogy

        generator, jumps = self._generator, self._jump_rate * (time - self._now)
        count = jumps + 37 * math.sqrt(jumps) + 200  # where Poisson's weights underflow
        self._work += count * (len(generator.forward) + 100)
        if self._work > _MOST_WORK:
            return None
        k = np.arange(int(count))
        weights = np.exp(xlogy(k, jumps) - jumps - gammaln(k + 1))
        self._state = _poisson_sum(generator.stencil, generator.size, 1 / self._jump_rate, weights, self._state)
        self._now = time
        return self._state[self._pad : -self._pad] / self._state.sum()


@kernel
def _poisson_sum(stencil: tuple[Any, ...], size: int, step: float, weights: Array, state: Array) -> Array:
    total, following = np.zeros_like(state), np.zeros_like(state)
    for weight in weights:
        least = _TINY / weight  # subnormal numbers are slow
        for i in range(len(state)):
            state[i] = state[i] if state[i] > _TINY else 0.0
            total[i] += weight * (state[i] if state[i] > least else 0.0)
        combine(stencil, size, step, state, 1.0, state, 0.0, following, 0, size)
        state, following = following, state
    return total
