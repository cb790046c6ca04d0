"""exp(tA) as a Chebyshev series in the stencil: about √(50 Λt) products, where Λ is the fastest exit rate.

M = 1 + A/Λ is a Markov matrix, and exp(tA) = Σ cₖ(Λt) Tₖ(M) with Bessel coefficients. One run of the recurrence serves
many frames. Where drift dominates, A is far from normal and the terms grow; the series then takes shorter passes.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from fpsolve.arrays import Array, kernel, unsigned
from fpsolve.discrete.operator import Operator, combine
from fpsolve.machine import CORES, in_parallel, stop_if_abandoned
from fpsolve.solvers.calming import capped, lowest_cap

_TOLERANCE = 2e-11
_MOST_GROWTH = 3e4  # of a weighted term, since round-off grows with it
_LONGEST = 4e5  # Λt of one pass, which is some 4,500 terms
_RING = 8  # terms added to the frames at once
_TILE = 256  # cells of the ring that stay in the first cache meanwhile
_CELLS_PER_THREAD = 25_000


class Chebyshev:
    """With an `equilibrium`, states are deviations from it, and cells that they cannot reach are slowed."""

    def __init__(self, operator: Operator, equilibrium: Array | None) -> None:
        space = operator.space
        self._operator, self._equilibrium = operator, equilibrium
        self._size, self._pad = operator.size, space.strides[0]
        self._frames = 2 * int(np.clip(4e6 // self._size, 1, 12))
        links = len(operator.links[0]) if operator.links else 0  # which may join any two slabs
        most = 1 if operator.links else CORES
        self._threads = int(np.clip(min(self._size // _CELLS_PER_THREAD, space.shape[0] // 4), 1, most))
        self._term_cost = 3e-7 + 2e-9 * links + self._size * (0.6 + 0.3 * len(space.shape)) * 1e-9 / self._threads**0.7
        # Λ: of the operator, for the coming pass, and at best, once the mass has slid down the slopes.
        self._top_rate = self._rate = self._best_rate = float(operator.exit_rates.max()) or 1.0
        self._steady_reach = math.inf  # how far a pass gets before its terms grow too much
        self._retry_after = 0  # terms; then a long pass is tried again
        self._passes = 0

    def plan(self, state: Array, times: Array) -> None:
        """Fit Λ to the cells that this state can reach, where that can repay the search."""
        self._rate = self._best_rate = self._top_rate
        span = float(times[-1])
        if self._equilibrium is not None and self._size > 2000 and 200 < self._top_rate * span < math.inf:
            self._rate = lowest_cap(self._operator, self._equilibrium, state, span)
            self._best_rate = min(self._rate, lowest_cap(self._operator, self._equilibrium, 0 * state, span))

    def reach(self, span: float) -> float:
        """How far the coming pass goes. While Λ may yet fall by much, that is a part of the span."""
        share = self._best_rate / self._rate
        patient = span * share * 2.0 ** min(self._passes - 2, 99) if share < 0.3 else math.inf
        return min(self._steady_reach, _LONGEST / self._rate, patient)

    def cost(self, times: Array, *, hopeful: bool = False) -> float:
        """Rough seconds to deliver these frames; if `hopeful`, with no mass left on steep slopes."""
        span, rate = float(times[-1]), self._best_rate if hopeful else self._rate
        reach = min(_LONGEST / rate, math.inf if hopeful else self._steady_reach)
        passes = max(len(times) / self._frames, span / reach, 1)
        return passes * (5e-4 + self._term_cost * (10 + math.sqrt(50 * rate * min(span / passes, reach))))

    def span_for(self, cost: float) -> float:
        """How far one pass gets in about that many seconds."""
        return min(self.reach(math.inf), max(cost / self._term_cost, 100) ** 2 / (50 * self._rate))

    def advance(self, state: Array, times: Array) -> Iterator[tuple[float, Array]]:
        """The state at some first few `times`, or at a time before them, or nothing if the pass must be shorter."""
        times = times[: self._frames]
        times = within_reach(times, self.reach(times[-1]))
        operator = capped(self._operator, self._rate) if self._rate < self._top_rate else self._operator
        unvisited = np.flatnonzero(self._operator.exit_rates > self._rate)
        weights, tails = coefficients(self._rate * np.append(times, times[-1:][: len(times) % 2]))
        ring, frames = (
            aligned_rows(_RING, self._size + 2 * self._pad, self._pad),
            aligned_rows(len(weights), self._size, 0),
        )
        ring[0, self._pad : self._pad + self._size] = state
        size, done, peak = np.abs(state).sum(), 0, 2.0
        allowed = min(_MOST_GROWTH, 3e6 / (1 + self._rate * times[-1]) ** 0.75)
        stride = _RING * min(1 + weights.shape[1] // 200, 4)  # terms between looks at the growth
        for last in range(stride, weights.shape[1], stride):
            stop_if_abandoned()
            pairs = slice(done - done % 2, None)
            growth = self._add_terms(operator, ring, max(1, last - stride), last, weights[pairs], frames[pairs]) / size
            peak = max(peak, growth * tails[-1, last - _RING] if math.isfinite(growth) else math.inf)
            while done < len(times) and tails[done, last] * growth < _TOLERANCE and peak < allowed:
                # Round-off builds up most in the slowest modes, and the mass is a sample of it.
                if peak * last**1.5 > 1e5 and abs(frames[done].sum() - state.sum()) > _TOLERANCE:
                    peak = allowed
                    break
                frames[done, unvisited] = 0  # only error is there, and at such energies it would swamp KL
                yield float(times[done]), frames[done, : self._size]
                done += 1
            if peak >= allowed:
                break
            if done == len(times):
                self._lengthen(times[-1], math.log(allowed / 10) / math.log(peak), last)
                return
        # Terms that grow as exp(gk) peak at exp(g²z/2) under weights that fall as exp(−k²/2z).
        per_term = math.log(min(peak, 1e300)) / last
        self._steady_reach = min(times[-1] / 2, math.log(_MOST_GROWTH) / per_term**2 / self._rate)
        self._retry_after = 2 * last

    def _lengthen(self, span: float, headroom: float, terms: int) -> None:
        """Growth comes from mass high up a slope, and ends once that has slid down. A failed try costs little."""
        self._retry_after -= terms
        steady = span * min(3, max(1, headroom))
        self._steady_reach = math.inf if self._retry_after <= 0 else max(self._steady_reach, steady)
        self._passes += 1

    def _add_terms(
        self, operator: Operator, ring: Array, first: int, last: int, weights: Array, frames: Array
    ) -> float:
        """Run the recurrence through these terms, and return the L1 size of the last.

        Each thread takes a slab that loses a layer at both ends with every term, and so needs nothing from the others.
        The wedges between the slabs are filled in afterwards.
        """
        size, layer = self._size, self._pad
        run = partial(_recur, operator.stencil, operator.space.size, self._rate, ring, weights, frames)
        if self._threads == 1:
            return run(first, last, np.array([[0, 0, size, 0]]))
        cuts = np.arange(self._threads + 1) * (size // layer) // self._threads * layer
        moves = layer * ((cuts % size > 0) | self._operator.space.periodic[0])
        slabs = np.column_stack([cuts[:-1], moves[:-1], cuts[1:], -moves[1:]])[:, None].copy()
        wedges = np.column_stack([cuts, -moves * (cuts > 0), cuts, moves * (cuts < size)])
        depth = max(2, int(cuts[1] // layer // 3))
        for begin in range(first, last, depth):
            end = min(begin + depth, last)
            norm = sum(in_parallel(partial(run, begin, end), list(slabs))) + run(begin, end, wedges)
        return float(norm)


def within_reach(times: Array, reach: float) -> Array:
    """The times within reach, or else one even step towards the first."""
    if times[0] <= reach:
        return times[times <= reach]
    return times[:1] / math.ceil(times[0] / reach) if times[0] < 100 * reach else np.array([reach])


def aligned_rows(count: int, length: int, first: int) -> Array:
    """Zeros, with entry `first` of each row on a cache line's start, and rows that do not compete for cache sets."""
    width = (length + 511) // 512 * 512 + 72
    memory = np.zeros(count * width + 8)
    skip = (-memory.ctypes.data // 8 - first) % 8
    return memory[skip : skip + count * width].reshape(count, width)


def coefficients(spans: Array) -> tuple[Array, Array]:
    """cₖ = (2 − δₖ₀) exp(−z) Iₖ(z) for each z, and the sums from each k on."""
    weights, tails = np.zeros((2, len(spans), int(math.sqrt(120 * spans[-1])) + 80))
    _bessel(spans, weights, tails)
    return weights, tails


@kernel
def _bessel(spans: Array, weights: Array, tails: Array) -> None:
    """Miller's recurrence for the ratios Iₖ/Iₖ₋₁, scaled so that the series keeps mass."""
    for row, z in enumerate(spans):
        count, ratio, tail = int(math.sqrt(120 * z)) + 80, 0.0, 0.0
        for k in range(count - 1, 0, -1):
            weights[row, k] = ratio = z / (2 * k + z * ratio)
        weights[row, 0] = total = 1.0
        for k in range(1, count):
            weights[row, k] *= weights[row, k - 1] * (2 if k == 1 else 1)
            total += weights[row, k]
        for k in range(count - 1, -1, -1):
            weights[row, k] /= total
            tails[row, k] = tail = tail + weights[row, k]


@kernel
def _recur(
    stencil: tuple[Any, ...],
    size: int,
    rate: float,
    ring: Array,
    weights: Array,
    frames: Array,
    first: int,
    last: int,
    spans: Array,
) -> float:
    """Tₖ = 2M Tₖ₋₁ − Tₖ₋₂ on `spans` of cells: rows of (begin, its move per term, end, its move per term)."""
    layer, norm = stencil[-1][0], 0.0
    # With no seams, a term needs only the layers next door. The terms then sweep the cells together, in cache.
    has_seams = len(stencil[0]) > layer + len(stencil[-1]) * size or spans[0, 2] > size
    width = 1 << 40 if has_seams else max(layer, 4 * _TILE)
    for front in range(0, size + (last - first) * layer, width):
        for k in range(first, last):
            term, previous, older = ring[k % _RING], ring[(k - 1) % _RING], ring[(k - 2) % _RING]
            factor = 2.0 if k > 1 else 1.0  # T₁ = M T₀, and the ring holds zeros for T₋₁
            for span in spans:
                begin = max(span[0] + (k - first) * span[1], front - (k - first) * layer)
                end = min(span[2] + (k - first) * span[3], front - (k - first) * layer + width)
                if begin < end:
                    combine(stencil, size, factor / rate, previous, factor, older, -1.0, term, begin, end)
                    if k % _RING == _RING - 1:
                        norm += _accumulate(ring, layer, weights, k + 1 - _RING, frames, begin, end) * (k == last - 1)
    return norm


@kernel
def _accumulate(ring: Array, pad: int, weights: Array, k: int, frames: Array, begin: int, end: int) -> float:
    """Add the full ring to the frames, two at a time. Returns the size of its last two terms, since one can vanish."""
    norm = 0.0
    for low in range(begin, end, _TILE):
        cells = range(unsigned(low), unsigned(min(low + _TILE, end)))
        for frame in range(0, len(frames), 2):
            a, b = to_fixed_tuple(weights[frame, k:], _RING), to_fixed_tuple(weights[frame + 1, k:], _RING)
            for i in cells:
                one, other = frames[frame, i], frames[frame + 1, i]
                for j in range(_RING):
                    one += a[j] * ring[j, i + unsigned(pad)]
                    other += b[j] * ring[j, i + unsigned(pad)]
                frames[frame, i], frames[frame + 1, i] = one, other
        for i in cells:
            norm += max(abs(ring[_RING - 1, i + unsigned(pad)]), abs(ring[_RING - 2, i + unsigned(pad)]))
    return norm
