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
from fpsolve.discrete.balanced import Balanced, Bonds, Chain, combine_bonds
from fpsolve.discrete.operator import combine
from fpsolve.machine import CORES, in_parallel, stop_if_abandoned
from fpsolve.solvers.calming import capped, lowest_cap

_TOLERANCE = 2e-11
_MOST_GROWTH = 3e4  # of a weighted term, since round-off grows with it
_LONGEST = 4e5  # Λt of one pass, which is some 4,500 terms
_RING = 8  # terms added to the frames at once
_TILE = 256  # cells of the ring that stay in the first cache meanwhile
_BAND = 8192  # cells of a layer that one term takes at a time
_CELLS_PER_THREAD = 25_000


class Chebyshev:
    """With an `equilibrium`, states are deviations from it, and cells that they cannot reach are slowed.

    A `lean` series holds only the terms that the recurrence needs, and nothing between its passes.
    """

    def __init__(self, operator: Chain, equilibrium: Array | None, *, lean: bool = False) -> None:
        space = operator.space
        self._lean, self._rows = lean, _RING if not lean else 2 if isinstance(operator, Balanced) else 3
        self._kept: tuple[float, Bonds] | None = None
        self._kept_exits: Array | None = None
        self._operator, self._equilibrium = operator, equilibrium
        self._size, self._pad = operator.size, space.strides[0]
        self._frames = 2 if lean else 2 * int(np.clip(1.1e7 // self._size, 1, 12))
        links = len(operator.links[0]) if operator.links else 0  # which may join any two slabs
        most = 1 if operator.links else CORES
        self._threads = int(np.clip(min(self._size // _CELLS_PER_THREAD, space.shape[0] // 4), 1, most))
        self._term_cost = 3e-7 + 2e-9 * links + self._size * (0.6 + 0.3 * len(space.shape)) * 1e-9 / self._threads**0.7
        # Λ: of the operator, for the coming pass, and at best, once the mass has slid down the slopes.
        self._top_rate = self._rate = self._best_rate = float(self._exit_rates().max()) or 1.0
        self._steady_reach = math.inf  # how far a pass gets before its terms grow too much
        self._retry_after = 0  # terms; then a long pass is tried again
        self._passes = 0

    def plan(self, state: Array, times: Array) -> None:
        """Fit Λ to the cells that this state can reach, where that can repay the search."""
        self._rate = self._best_rate = self._top_rate
        span = float(times[-1])
        if self._equilibrium is not None and self._size > 2000 and 200 < self._top_rate * span < math.inf:
            rates = self._exit_rates()
            self._rate = lowest_cap(rates, self._equilibrium, state, span)
            self._best_rate = min(self._rate, lowest_cap(rates, self._equilibrium, np.zeros(len(state)), span))

    def _exit_rates(self) -> Array:
        rates = self._operator.exit_rates if self._kept_exits is None else self._kept_exits
        self._kept_exits = None if self._lean else rates
        return rates

    def _bonds(self) -> Bonds:
        """The operator for the coming pass. One that is not symmetric has no roots."""
        if self._kept and self._kept[0] == self._rate:
            return self._kept[1]
        operator, self._kept = self._operator, None
        if isinstance(operator, Balanced):
            bonds = operator.bonds(self._rate)
        else:
            slowed = capped(operator, self._rate) if self._rate < self._top_rate else operator
            bonds = Bonds(slowed.stencil, np.zeros(0), operator.exit_rates > self._rate)
        self._kept = None if self._lean else (self._rate, bonds)
        return bonds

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
        frames = self._pass(state, times)
        if not self._lean:
            return frames
        # The pass ends and frees its arrays before anyone works on a frame, and each frame is freed by itself.
        waiting = [(time, frame.copy()) for time, frame in list(frames)]
        return (waiting.pop(0) for _ in range(len(waiting)))

    def _pass(self, state: Array, times: Array) -> Iterator[tuple[float, Array]]:
        times = times[: self._frames]
        times = within_reach(times, self.reach(times[-1]))
        size, bonds = np.abs(state).sum(), self._bonds()
        weights, tails = coefficients(self._rate * np.append(times, times[-1:][: len(times) % 2]))
        ring, frames = (
            aligned_rows(self._rows, self._size + 2 * self._pad, self._pad),
            aligned_rows(len(weights), self._size, 0),
        )
        roots, done, peak = bonds.roots if len(bonds.roots) else 1.0, 0, 2.0
        np.divide(state, roots, out=ring[0, self._pad : self._pad + self._size])
        allowed = min(_MOST_GROWTH, 3e6 / (1 + self._rate * times[-1]) ** 0.75)
        stride = _RING * min(1 + weights.shape[1] // 200, 4)  # terms between looks at the growth
        for last in range(stride, weights.shape[1], stride):
            stop_if_abandoned()
            pairs = slice(done - done % 2, None)
            growth = self._add_terms(bonds, ring, max(1, last - stride), last, weights[pairs], frames[pairs]) / size
            peak = max(peak, growth * tails[-1, last - _RING] if math.isfinite(growth) else math.inf)
            while done < len(times) and tails[done, last] * growth < _TOLERANCE and peak < allowed:
                frame = frames[done, : self._size]
                frame *= roots
                # Round-off builds up most in the slowest modes, and the mass is a sample of it.
                if peak * last**1.5 > 1e5 and abs(frame.sum() - state.sum()) > _TOLERANCE:
                    peak = allowed
                    break
                frame[bonds.slowed] = 0  # only error is there, and at such energies it would swamp KL
                yield float(times[done]), frame
                weights[done] = 0  # its partner may still take terms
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

    def _add_terms(self, bonds: Bonds, ring: Array, first: int, last: int, weights: Array, frames: Array) -> float:
        """Run the recurrence through these terms, and return the L1 size of the last.

        Each thread takes a slab that loses a layer at both ends with every term, and so needs nothing from the others.
        The wedges between the slabs are filled in afterwards.
        """
        size, layer = self._size, self._pad
        run = partial(
            _recur,
            bonds.stencil,
            bonds.roots,
            self._operator.space.size,
            _tiling(self._operator),
            self._rate,
            ring,
            weights,
            frames,
        )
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


def _tiling(operator: Chain) -> tuple[int, int, int]:
    """The cells that a front moves on by; those of a band within it; and by how many a band lags with each term.

    With no seams or links, a term needs only the layers next door. The terms then sweep the cells together, each a
    layer behind the last, and so find them in cache. Layers too large for that are cut into bands in the same way.
    """
    space = operator.space
    if operator.links or operator.sinks or any(space.periodic):
        return 1 << 40, 1 << 40, 0
    if len(space.strides) < 3 or space.strides[0] < max(2 * _BAND, 4 * _TILE):
        return max(space.strides[0], 4 * _TILE), 1 << 40, 0
    layer, line = space.strides[:2]
    return layer, max(1, _BAND // line) * line, line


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
    roots: Array,
    size: int,
    tiling: tuple[int, int, int],
    rate: float,
    ring: Array,
    weights: Array,
    frames: Array,
    first: int,
    last: int,
    spans: Array,
) -> float:
    """Tₖ = 2M Tₖ₋₁ − Tₖ₋₂ on `spans` of cells: rows of (begin, its move per term, end, its move per term)."""
    (width, band, line), layer, rows, norm = tiling, stencil[-1][0], len(ring), 0.0
    for left in range(0, layer + (last - first) * line, band):
        for front in range(0, size + (last - first) * layer, width):
            for k in range(first, last):
                term, previous, older = ring[k % rows], ring[(k - 1) % rows], ring[(k - 2) % rows]
                factor = 2.0 if k > 1 else 1.0  # T₁ = M T₀, and the ring holds zeros for T₋₁
                lag = k - first
                low = front - lag * layer + max(left - lag * line, 0)
                high = front - lag * layer + min(left - lag * line + band, width)
                for span in spans:
                    begin, end = max(span[0] + lag * span[1], low), min(span[2] + lag * span[3], high)
                    if begin >= end:
                        continue
                    if not len(roots):
                        combine(stencil, size, factor / rate, previous, factor, older, -1.0, term, begin, end)
                    elif rows == 2:
                        combine_bonds(stencil, factor / rate, previous, factor, None, term, begin, end)
                    else:
                        combine_bonds(stencil, factor / rate, previous, factor, older, term, begin, end)
                    if rows < _RING and k % 2:
                        _add_pair(previous[layer:], term[layer:], weights, k - 1, frames, begin, end)
                    elif k % _RING == _RING - 1:
                        _add_ring(ring, layer, weights, k + 1 - _RING, frames, begin, end)
                    if k == last - 1:
                        norm += _size(term[layer:], previous[layer:], roots, begin, end)
    return norm


@kernel
def _size(term: Array, previous: Array, roots: Array, begin: int, end: int) -> float:
    """In L1, of the larger of two terms, since one can vanish."""
    norm = 0.0
    for i in range(unsigned(begin), unsigned(end)):
        norm += max(abs(term[i]), abs(previous[i])) * (roots[i] if len(roots) else 1.0)
    return norm


@kernel
def _add_pair(even: Array, odd: Array, weights: Array, k: int, frames: Array, begin: int, end: int) -> None:
    (a, b), (c, d) = to_fixed_tuple(weights[0, k:], 2), to_fixed_tuple(weights[1, k:], 2)
    for i in range(unsigned(begin), unsigned(end)):
        frames[0, i] += a * even[i] + b * odd[i]
        frames[1, i] += c * even[i] + d * odd[i]


@kernel
def _add_ring(ring: Array, pad: int, weights: Array, k: int, frames: Array, begin: int, end: int) -> None:
    """Add the full ring to the frames, two at a time."""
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
