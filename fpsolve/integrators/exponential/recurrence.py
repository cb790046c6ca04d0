"""Chebyshev's recurrence xₖ = 2M xₖ₋₁ − xₖ₋₂ in M = 1 + A/Λ, and Clenshaw's for its adjoint.

Several terms sweep the cells together, as a wavefront that stays in cache (temporal blocking), and threads take
trapezoids of cells and terms.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from fpsolve.generators.generator import Generator, combine
from fpsolve.generators.symmetrised import combine_symmetric
from fpsolve.integrators.exponential.exchange import Runs, add_exchange, exchange_runs
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array, aligned_rows, kernel, unsigned
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.passes import in_slabs
from fpsolve.runtime.threads import in_parallel

RING = 8  # terms added to the frames at once
_TILE = 256  # cells of the ring that stay in the first cache meanwhile
_SWEPT = 32  # terms that cross the cells together, where nothing need be looked at in between
_FEWEST_LINES = 6  # of a band, which moves by one with each term and must mostly overlap itself
_CELLS_PER_THREAD = 25_000

# What Clenshaw's recurrence adds: a vector; for each term its weight, the source's weight, and its row in the sums or
# −1; the sums, and their scale; and whether M is transposed.
_Clenshaw = tuple[Array, Array, Array, Array, Array, Array, bool]


class Layout(NamedTuple):
    """How a sweep is cut up. It changes no result."""

    threads: int
    band: int = 8192  # cells of a layer that one term takes at a time

    @classmethod
    def of(cls, generator: Generator) -> "Layout":
        if generator.links:  # which may join any two slabs
            return cls(1)
        return cls(max(1, min(generator.space.size // _CELLS_PER_THREAD, CORES)))


class Recurrence:
    """With Λ = `rate`. If `is_capped`, some cells are faster than that, and are slowed to it.

    It runs on the cells' masses over `roots`, which make A symmetric where it can be and are 1 elsewhere. A source is
    a state of constant value 1, on which every Tₖ is 1.
    """

    def __init__(self, generator: Generator, rate: float, layout: Layout, *, is_capped: bool) -> None:
        self.rate, self.is_capped, self.generator, self._pad = rate, is_capped, generator, generator.space.strides[0]
        arrays, roots, self.slowing = stencil = generator.fastest_stencil(rate if is_capped else np.inf)
        self.roots, self._fewest_rows = roots if len(roots) else 1.0, 2 if len(roots) else 3
        self.slowed = np.flatnonzero(self.slowing < 1)
        runs = exchange_runs(generator, stencil) if generator.sinks else None
        self._sweep = partial(_sweep, arrays, roots, runs, generator.space.size, _tiling(generator, layout.band), rate)
        self.threads = layout.threads

    def begin(self, masses: Array, *, lean: bool) -> Array:
        """A ring for the latest terms, which holds T₀. A `lean` one has room only for those that make the next."""
        ring = padded_rows(self._fewest_rows if lean else RING, self.generator.space, len(masses))
        in_slabs(np.divide, masses, np.asarray(self.roots), ring[0, self._pad : self._pad + len(masses)])
        return ring

    def add_terms(self, ring: Array, first: int, last: int, weights: Array, frames: Array) -> tuple[float, Array]:
        """Add these terms to the frames, by `weights` (frame, term).

        Returns the L1 size of the last; and as (term, sink), the rate of loss from the term before each.
        """
        sums = self._spread(partial(self._sweep, ring, (weights, frames), None), first, last)
        return float(sums[-1, -1]), sums[:, :-1]

    def partial_sums(self, vector: Array, weights: Array, kept: Array, *, transposed: bool) -> tuple[Array, Array]:
        """Clenshaw's bₖ = Σⱼ weightsₖ₊ⱼ Uⱼ(M) vector for each k that is `kept`, as padded rows of the cells.

        Also returns their values in the source's constant state, on which Uⱼ is j + 1. If `transposed`, Mᵀ stands
        for M, and no source acts.
        """
        space, count = self.generator.space, len(weights)
        ring, sums = (padded_rows(rows, space, space.size) for rows in (self._fewest_rows, len(kept)))
        rows = np.full(count, -1)
        rows[kept] = np.arange(len(kept))
        scales = np.broadcast_to(1 / self.roots if transposed else self.roots, space.size).copy()
        # The sweep counts upwards from 2, since its term 1 is special.
        weights, rows = np.append([0, 0], weights[::-1]), np.append([-1, -1], rows[::-1])
        constants = np.zeros(len(weights)) if transposed else weights.cumsum().cumsum()
        clenshaw = vector[: space.size] / scales, weights, np.roll(constants, 1), rows, sums, scales, transposed
        for first in range(2, count + 2, _SWEPT):
            self._spread(partial(self._sweep, ring, None, clenshaw), first, min(first + _SWEPT, count + 2))
        return sums, constants[::-1][kept]

    def _spread(self, sweep: Callable[[int, int, int, Array], Array], first: int, last: int) -> Array:
        """Each thread takes a slab that loses a layer at both ends with every term, and so needs nothing from the
        others. Then each fills in one of the wedges between the slabs. One slab is the two ends of the grid.
        """
        size, layer, sinks = self.generator.space.size, self._pad, self.generator.sinks
        if self.threads == 1:
            return sweep(sinks, first, last, np.array([[0, 0, size, 0]]))
        cuts = (2 * np.arange(self.threads) + 1) * size // (2 * self.threads) // 8 * 8
        slabs = [np.array([[low, layer, high, -layer]]) for low, high in pairwise(cuts)]
        slabs.append(np.array([[0, 0, cuts[0], -layer], [cuts[-1], layer, size, 0]]))
        wedges = [np.array([[cut, -layer, cut, layer]]) for cut in cuts]
        rounds = math.ceil((last - first) / (1 + max(int(cuts[0]) - 8, 0) // layer))  # so that no two wedges meet
        sums = []
        for begin, end in pairwise(first + (last - first) * part // rounds for part in range(rounds + 1)):
            terms = partial(sweep, sinks, begin, end)
            sums.append(sum(in_parallel(terms, slabs)) + sum(in_parallel(terms, wedges if end - begin > 1 else [])))
        return np.vstack(sums)


def _tiling(generator: Generator, band: int) -> tuple[int, int, int]:
    """The cells that a front moves on by; those of a band within it; and by how many a band lags with each term.

    With no seams or links, a term needs only the layers next door. The terms then sweep the cells together, each a
    layer behind the last, and so find them in cache. Layers too large for that are cut into bands in the same way.
    """
    space = generator.space
    if generator.links or any(space.periodic):
        return 1 << 40, 1 << 40, 0
    if len(space.strides) < 3 or space.strides[0] < max(2 * band, 4 * _TILE):
        return max(space.strides[0], 4 * _TILE), 1 << 40, 0
    layer, line = space.strides[:2]
    return layer, max(_FEWEST_LINES, band // line) * line, line


def padded_rows(count: int, space: Space, length: int) -> Array:
    """For vectors with a layer of zeros before and after, as the stencils take them."""
    return aligned_rows(count, length + 2 * space.strides[0], space.strides[0])


@kernel
def _sweep(
    stencil: tuple[Any, ...],
    roots: Array,
    runs: Runs | None,
    size: int,
    tiling: tuple[int, int, int],
    rate: float,
    ring: Array,
    series: tuple[Array, Array] | None,
    clenshaw: _Clenshaw | None,
    sinks: int,
    first: int,
    last: int,
    spans: Array,
) -> Array:
    """The terms from `first` to `last` on `spans` of cells: rows of (begin, its move per term, end, its move per term).

    Either they are added to the frames of a `series`, or they are those of `clenshaw`. Each is compiled by itself.
    Returns a row for each term, with the losses from the one before; the last row ends with the last term's size.
    """
    (width, band, line), layer, rows = tiling, stencil[-1][0], len(ring)
    sums = np.zeros((last - first, sinks + 1))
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
                    if len(roots) and rows == 2:
                        combine_symmetric(stencil, factor / rate, previous, factor, None, term, begin, end)
                    elif len(roots):
                        combine_symmetric(stencil, factor / rate, previous, factor, older, term, begin, end)
                    elif clenshaw is not None and clenshaw[-1]:
                        _combine_transposed(stencil, size, factor / rate, previous, older, term, begin, end)
                    else:
                        combine(stencil, size, factor / rate, previous, factor, older, -1.0, term, begin, end)
                    if runs is not None:
                        x, out = previous[layer:], term[layer:]
                        constant = 1.0 if clenshaw is None else clenshaw[2][k]
                        add_exchange(runs, roots, factor / rate, x, constant, out, begin, end, sums[lag])
                    if clenshaw is not None:
                        _add_clenshaw(term, layer, clenshaw, k, begin, end)
                    if series is not None:
                        weights, frames = series
                        if rows < RING and k % 2:
                            _add_pair(previous[layer:], term[layer:], weights, k - 1, frames, begin, end)
                        elif k % RING == RING - 1:
                            _add_ring(ring, layer, weights, k + 1 - RING, frames, begin, end)
                        if k == last - 1:
                            sums[lag, sinks] += _size(term[layer:], previous[layer:], roots, begin, end)
    return sums


@kernel
def _combine_transposed(
    stencil: tuple[Any, ...], size: int, a: float, x: Array, y: Array, out: Array, begin: int, end: int
) -> None:
    """out = a·Aᵀx + 2x − y, as `generator.combine`."""
    forward, backward, below, above, _, strides = stencil
    pad = strides[0]
    for i in range(unsigned(begin + pad), unsigned(end + pad)):
        here, gain = x[i], 0.0
        for axis in range(len(strides)):
            step, upper = unsigned(strides[axis]), unsigned(axis * size) + i
            gain += forward[upper] * (x[i + step] - here) + backward[upper - step] * (x[i - step] - here)
        out[i] = a * gain + 2 * here - y[i]
    for face in range(unsigned(pad + len(strides) * size), unsigned(len(below))):
        low, high = unsigned(below[face] + pad), unsigned(above[face] + pad)
        gain = a * (x[high] - x[low])
        if begin <= below[face] < end:
            out[low] += forward[face] * gain
        if begin <= above[face] < end:
            out[high] -= backward[face] * gain


@kernel
def _add_clenshaw(term: Array, pad: int, clenshaw: _Clenshaw, k: int, begin: int, end: int) -> None:
    """Add its share of the vector to the term, and keep that if it has a row in the sums."""
    vector, weights, _, rows, sums, scales, _ = clenshaw
    weight, row = weights[k], rows[k]
    for i in range(unsigned(begin), unsigned(end)):
        term[i + unsigned(pad)] += weight * vector[i]
    if row >= 0:
        for i in range(unsigned(begin), unsigned(end)):
            sums[row, i + unsigned(pad)] = scales[i] * term[i + unsigned(pad)]


@kernel
def _size(term: Array, previous: Array, roots: Array, begin: int, end: int) -> float:
    """In L1, of the larger of two terms, since one can vanish."""
    norm = 0.0
    for i in range(unsigned(begin), unsigned(end)):
        norm += max(abs(term[i]), abs(previous[i])) * (roots[i] if len(roots) else 1.0)
    return norm


@kernel
def _add_pair(even: Array, odd: Array, weights: Array, k: int, frames: Array, begin: int, end: int) -> None:
    for low in range(begin, end, _TILE):
        for frame in range(len(frames)):
            a, b = weights[frame, k], weights[frame, k + 1]
            for i in range(unsigned(low), unsigned(min(low + _TILE, end))):
                frames[frame, i] += a * even[i] + b * odd[i]


@kernel
def _add_ring(ring: Array, pad: int, weights: Array, k: int, frames: Array, begin: int, end: int) -> None:
    """Add the full ring to the frames, two at a time."""
    for low in range(begin, end, _TILE):
        cells = range(unsigned(low), unsigned(min(low + _TILE, end)))
        for frame in range(0, len(frames), 2):
            a, b = to_fixed_tuple(weights[frame, k:], RING), to_fixed_tuple(weights[frame + 1, k:], RING)
            for i in cells:
                one, other = frames[frame, i], frames[frame + 1, i]
                for j in range(RING):
                    one += a[j] * ring[j, i + unsigned(pad)]
                    other += b[j] * ring[j, i + unsigned(pad)]
                frames[frame, i], frames[frame + 1, i] = one, other
