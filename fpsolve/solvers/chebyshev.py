"""exp(tA) as a Chebyshev series in the stencil: about √(50 Λt) products, where Λ is the fastest exit rate.

M = 1 + A/Λ is a Markov matrix, and exp(tA) = Σ cₖ(Λt) Tₖ(M) with Bessel coefficients. One run of the recurrence serves
many frames. Where drift dominates, A is far from normal and the terms grow; the series then takes shorter passes.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from fpsolve.arrays import Array, kernel, unsigned
from fpsolve.discrete.operator import Operator, add_irregular_flow, add_regular_flow
from fpsolve.machine import CORES, in_parallel, stop_if_abandoned

_TOLERANCE = 2e-11
_MOST_GROWTH = 1e4  # of a weighted term, since round-off grows with it
_LONGEST = 4e5  # Λt of one pass, which is some 4,500 terms
_RING = 4  # terms added to the frames at once
_TILE = 512  # cells that stay in the first cache across the axes
_CELLS_PER_THREAD = 100_000


class Chebyshev:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._size = operator, operator.lattice.size
        self._rate = float(operator.exit_rates.max()) or 1.0
        self._frames = int(np.clip(8e6 // self._size, 2, 24))
        cuts = np.linspace(0, self._size, int(np.clip(self._size // _CELLS_PER_THREAD, 1, CORES)) + 1, dtype=int)
        self._parts = list(pairwise(cuts.tolist()))
        self._term_cost = 1e-7 + self._size * (0.3 + 0.25 * operator.lattice.ndim) * 1e-9
        self.reach = _LONGEST / self._rate

    def cost(self, times: Array) -> float:
        """Rough seconds to deliver these frames."""
        span = float(times[-1])
        passes = max(len(times) / self._frames, span / self.reach, 1)
        return passes * (2e-4 + self._term_cost * (10 + math.sqrt(50 * self._rate * min(span / passes, self.reach))))

    def span_for(self, cost: float) -> float:
        """How far one pass gets in about that many seconds."""
        return min(self.reach, max(cost / self._term_cost, 10) ** 2 / (50 * self._rate))

    def advance(self, state: Array, times: Array) -> Iterator[tuple[float, Array]]:
        """The state at some first few `times`, or at a time before them, or nothing if the pass must be shorter."""
        times = times[: self._frames]
        times = times[times <= self.reach] if times[0] <= self.reach else times[:1] / math.ceil(times[0] / self.reach)
        weights, tails = _coefficients(self._rate * times)
        ring, frames = np.zeros((_RING, self._size)), np.zeros((len(times), self._size))
        ring[0] = state
        size, done, peak = np.abs(state).sum(), 0, 2.0
        stride = _RING * int(np.clip(50_000 // self._size, 2, 8))
        for last in range(stride, weights.shape[1], stride):
            stop_if_abandoned()
            growth = self._add_terms(ring, range(max(1, last - stride), last), weights[done:], frames[done:]) / size
            peak = max(peak, growth * tails[-1, last - _RING])
            if not peak < _MOST_GROWTH:
                break
            while done < len(times) and tails[done, last] * growth < _TOLERANCE:
                yield float(times[done]), frames[done]
                done += 1
            if done == len(times):
                # The logarithm of the peak goes about as the span.
                allowed = times[-1] * min(3, max(1, math.log(_MOST_GROWTH / 10) / math.log(peak)))
                self.reach = min(max(self.reach, allowed), _LONGEST / self._rate)
                return
        self.reach = times[-1] / 4

    def _add_terms(self, ring: Array, terms: range, weights: Array, frames: Array) -> float:
        """Run the recurrence through `terms`, and return the L1 norm of the last."""

        def run(first: int, last: int, part: tuple[int, int]) -> float:
            return _recur(self._operator.stencil, self._rate, ring, first, last, weights, frames, *part)

        if len(self._parts) == 1:
            return run(terms.start, terms.stop, self._parts[0])
        norms = [in_parallel(partial(run, k, k + 1), self._parts) for k in terms]
        return float(sum(norms[-1]))


def _coefficients(spans: Array) -> tuple[Array, Array]:
    """cₖ = (2 − δₖ₀) exp(−z) Iₖ(z) for each z, and the sums from each k on."""
    weights = np.empty((len(spans), int(math.sqrt(120 * spans[-1])) + 80))
    _bessel(spans, weights)
    return weights, np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]


@kernel
def _bessel(spans: Array, weights: Array) -> None:
    """Miller's recurrence for the ratios Iₖ/Iₖ₋₁, scaled so that the series keeps mass."""
    for row, z in enumerate(spans):
        ratio = 0.0
        for k in range(weights.shape[1] - 1, 0, -1):
            weights[row, k] = ratio = z / (2 * k + z * ratio)
        weights[row, 0] = total = 1.0
        for k in range(1, weights.shape[1]):
            weights[row, k] *= weights[row, k - 1] * (2 if k == 1 else 1)
            total += weights[row, k]
        for k in range(weights.shape[1]):
            weights[row, k] /= total


@kernel
def _recur(
    stencil: tuple[Array, ...],
    rate: float,
    ring: Array,
    first: int,
    last: int,
    weights: Array,
    frames: Array,
    begin: int,
    end: int,
) -> float:
    """Tₖ = 2M Tₖ₋₁ − Tₖ₋₂ on the cells [begin, end). Each time the ring is full, it is added to the frames."""
    norm = 0.0
    for k in range(first, last):
        term, previous, older = ring[k % _RING], ring[(k - 1) % _RING], ring[(k - 2) % _RING]
        factor = 2.0 if k > 1 else 1.0  # T₁ = M T₀, and the ring holds zeros for T₋₁
        for low in range(begin, end, _TILE):
            high = min(low + _TILE, end)
            for i in range(unsigned(low), unsigned(high)):
                term[i] = factor * previous[i] - older[i]
            add_regular_flow(stencil, previous, factor / rate, term, low, high)
        add_irregular_flow(stencil, previous, factor / rate, term, begin, end)
        if k % _RING == _RING - 1:
            norm = 0.0
            for low in range(begin, end, _TILE):
                cells = range(unsigned(low), unsigned(min(low + _TILE, end)))
                for frame in range(len(frames)):
                    a, b, c, d = weights[frame, k - 3], weights[frame, k - 2], weights[frame, k - 1], weights[frame, k]
                    for i in cells:
                        frames[frame, i] += a * ring[0, i] + b * ring[1, i] + c * ring[2, i] + d * ring[3, i]
                for i in cells:
                    norm += abs(term[i])
    return norm
