"""exp(tA) by Jensen's uniformisation, with a scale for each cell.

    exp(tA) = Σ Poisson(k; Λt) Pᵏ,    P = I + A/Λ ≥ 0.

Nothing is subtracted, so each cell keeps its relative accuracy however far it lies in a tail. A bridge needs that,
since its mass lies where ψ or ψ̂ is vanishingly small. Links that are much faster than the rest are taken implicitly,
as P = (I − A_fast/Λ)⁻¹ (I + A_slow/Λ), whose factors have no negative entries either.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import splu
from scipy.special import gammaln

from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.elementary import exp_in_place, log_in_place

_LONGEST = 1500  # jumps, on average, in one series
_MOST_GROWTH = 2.5  # of the number of jumps, in tails that need more than the average
_TOLERANCE = 1e-11  # of each cell's sum, for the last term
_ONE_SCALE = 300.0  # the range of logarithms for which one scale does
_SLACK = 2.0  # the logarithm of the greatest entry of the scaled matrix
_HUGE, _TINY = 1e150, 1e-300
_BATCH, _CHUNK = 8, 1024  # terms between tests; cells that stay in the cache


class Links(NamedTuple):
    """Pairs of cells, with the rate or the weight from the one `below` to the one `above`, and that back."""

    below: Array
    above: Array
    up: Array
    down: Array

    def where(self, chosen: Array) -> "Links":
        return Links(*(each[chosen] for each in self))

    def scaled(self, up: Array | float, down: Array | float) -> "Links":
        return self._replace(up=self.up * up, down=self.down * down)

    def exit_rates(self, size: int) -> Array:
        return np.bincount(self.below, self.up, size) + np.bincount(self.above, self.down, size)


class _Updates(NamedTuple):
    """x[row] += value · x[column], one after another. That is how substitution solves a triangular system."""

    rows: Array = np.zeros(0, np.int32)
    columns: Array = np.zeros(0, np.int32)
    values: Array = np.zeros(0)

    def transposed(self) -> "_Updates":
        return _Updates(*(np.ascontiguousarray(each[::-1]) for each in (self.columns, self.rows, self.values)))


class Uniformisation:
    """For the matrix A with these `links` and the diagonal −`exits`. Cells that are faster than `cap` are implicit."""

    def __init__(self, links: Links, exits: Array, inside: Array, cap: float) -> None:
        size, self._inside = len(exits), inside
        is_fast = (exits[links.below] > cap) | (exits[links.above] > cap)
        fast, slow = links.where(is_fast), links.where(~is_fast)
        exits = exits - fast.exit_rates(size)
        self.rate = max(exits.max(), slow.exit_rates(size).max(), cap if len(fast.up) else 0, _TINY)
        self._fast = fast.scaled(1 / self.rate, 1 / self.rate)
        self._solve, pivots = _factorised(self._fast, size)
        self._diagonal = (1 - exits / self.rate) / pivots
        self._slow = slow.scaled(1 / (self.rate * pivots[slow.above]), 1 / (self.rate * pivots[slow.below]))
        # Links that join cells at a common offset, as on a grid, form bands. Those are vectorised.
        offsets = np.maximum(slow.above - slow.below, 0)
        counts = np.bincount(offsets, minlength=1)
        self._offsets = 1 + np.flatnonzero(counts[1:] > size / 5)
        bands = np.full(len(counts), -1, np.int16)
        bands[self._offsets] = np.arange(len(self._offsets))
        self._bands = bands[offsets]

    @property
    def cost(self) -> float:
        """Of one step, in units of an explicit one in one cell of a grid."""
        return float(len(self._diagonal) + np.count_nonzero(self._bands < 0) + len(self._solve.rows))

    def __call__(self, logs: Array, span: float, *, transposed: bool) -> Array:
        """The logarithm of exp(span · A) exp(logs), or that with the transpose of A."""
        if span <= 0:
            return logs
        count = math.ceil(self.rate * span / _LONGEST) or 1
        mean = max(self.rate * span / count, _TINY)
        terms = np.arange(int(_MOST_GROWTH * mean + 8 * math.sqrt(mean)) + 24)
        weights = np.exp(terms * math.log(mean) - mean - gammaln(terms + 1))
        weights /= weights.sum()
        for _ in range(count):
            logs = self._series(logs, weights, int(mean), transposed)
        return logs

    def _series(self, logs: Array, weights: Array, least: int, transposed: bool) -> Array:
        sums, done = np.full(len(logs), -np.inf), 0
        solve = self._solve.transposed() if transposed else self._solve
        slow, fast = (x._replace(up=x.down, down=x.up) if transposed else x for x in (self._slow, self._fast))
        while done < len(weights):
            scales, is_common = self._scales(np.maximum(logs, sums), slow, fast)
            shifts = np.where(scales > -np.inf, scales, 0)
            links, updates = slow, solve
            if not is_common:
                steps = shifts[slow.above] - shifts[slow.below]
                links = slow._replace(up=_scaled(slow.up, -steps), down=_scaled(slow.down, steps))
                updates = solve._replace(values=_scaled(solve.values, shifts[solve.columns] - shifts[solve.rows]))
            term, total = np.exp(logs - shifts), np.exp(sums - shifts)
            before, after = (updates, _Updates()) if transposed else (_Updates(), updates)
            matrix = self._diagonal, self._offsets, *_banded(*links, self._bands, len(self._offsets), len(logs))
            done = _add_terms(*matrix, *before, *after, weights, done, least, term, total)
            logs, sums = (log_in_place(np.maximum(each, _TINY)) + scales for each in (term, total))
        return sums

    def _scales(self, logs: Array, slow: Links, fast: Links) -> tuple[Array, bool]:
        """Their least upper envelope under which no step can overflow, and whether that is one number."""
        if logs[self._inside].min() > (peak := logs.max()) - _ONE_SCALE:
            return np.where(self._inside, peak, -np.inf), True
        with np.errstate(divide="ignore"):
            # An implicit step reaches far: it falls by about 1/√weight from cell to cell.
            up, down = [
                np.append(_SLACK - np.log(a), 0.5 / np.sqrt(b)) for a, b in zip(slow[2:], fast[2:], strict=True)
            ]
        _raise_to_envelope(np.append(slow.below, fast.below), np.append(slow.above, fast.above), up, down, logs)
        return logs, False


def _scaled(values: Array, logs: Array) -> Array:
    return values * exp_in_place(np.clip(logs, -700, 700))


def _factorised(links: Links, size: int) -> tuple[_Updates, Array]:
    """(I − A)⁻¹ for the chain of these links, as a division by the pivots and then the updates."""
    pivots = np.ones(size)
    if not len(links.up):
        return _Updates(), pivots
    cells, places = np.unique([links.below, links.above], return_inverse=True)
    below, above = places.reshape(2, -1)
    jumps = sparse.coo_array((np.r_[links.up, links.down], (np.r_[above, below], np.r_[below, above])))
    matrix = sparse.csc_array(sparse.diags_array(1 + links.exit_rates(size)[cells]) - jumps)
    # An M-matrix needs no pivoting, and without it the factors keep their signs.
    factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    cells, diagonal = cells[np.argsort(factors.perm_c)].astype(np.int32), factors.U.diagonal()
    lower, upper = sparse.tril(factors.L, -1).tocsr().tocoo(), sparse.triu(factors.U, 1).tocsr().tocoo()
    rows, columns = np.r_[lower.row, upper.row[::-1]], np.r_[lower.col, upper.col[::-1]]
    values = -np.r_[lower.data * diagonal[lower.col], upper.data[::-1]] / diagonal[rows]
    pivots[cells] = diagonal
    return _Updates(cells[rows], cells[columns], values), pivots


@kernel
def _raise_to_envelope(below: Array, above: Array, up: Array, down: Array, logs: Array) -> None:
    """Until no cell lies farther under a neighbour than the drop from there. It sweeps the links both ways."""
    has_changed = True
    while has_changed:
        has_changed = False
        for turn in range(2 * len(below)):
            link = turn if turn < len(below) else 2 * len(below) - 1 - turn
            low, high = logs[below[link]], logs[above[link]]
            if high < low - max(up[link], 0.0) - 1e-6:
                logs[above[link]], has_changed = low - max(up[link], 0.0), True
            elif low < high - max(down[link], 0.0) - 1e-6:
                logs[below[link]], has_changed = high - max(down[link], 0.0), True


@kernel
def _banded(
    below: Array, above: Array, up: Array, down: Array, band_of: Array, count: int, size: int
) -> tuple[Array, Array, Array, Array, Array]:
    """(band, 2, cell): the weights from the cell before and from that after. The other links follow."""
    bands = np.zeros((count, 2, size))
    for link in range(len(below)):
        if band_of[link] >= 0:
            bands[band_of[link], 0, above[link]] += up[link]
            bands[band_of[link], 1, below[link]] += down[link]
    rest = band_of < 0
    return bands, below[rest].astype(np.uint32), above[rest].astype(np.uint32), up[rest], down[rest]


@kernel
def _update(rows: Array, columns: Array, values: Array, x: Array) -> None:
    for k in range(len(rows)):
        x[unsigned(rows[k])] += values[k] * x[unsigned(columns[k])]


@kernel
def _add_terms(
    diagonal: Array,
    offsets: Array,
    bands: Array,
    below: Array,
    above: Array,
    up: Array,
    down: Array,
    rows_before: Array,
    columns_before: Array,
    values_before: Array,
    rows_after: Array,
    columns_after: Array,
    values_after: Array,
    weights: Array,
    done: int,
    least: int,
    term: Array,
    total: Array,
) -> int:
    """Go on with the series from the term numbered `done`, until it ends or needs new scales. Returns the next."""
    size, pad = len(term), offsets.max() if len(offsets) else 0
    old, new = np.zeros(size + 2 * pad), np.zeros(size + 2 * pad)
    old[pad : pad + size] = term
    for k in range(done, len(weights)):
        x, y, weight = old[pad : pad + size], new[pad : pad + size], weights[k]
        if k % _BATCH == 0 and k > done:
            huge = unsettled = 0
            for i in range(size):
                huge += x[i] > _HUGE
                unsettled += weight * x[i] > _TOLERANCE * total[i] + _TINY
            if huge or (k > least and not unsettled):
                term[:] = x
                return k if huge else len(weights)
        for i in range(size):
            total[i] += weight * x[i]
        _update(rows_before, columns_before, values_before, x)
        for first in range(0, size, _CHUNK):
            begin, end = unsigned(first), unsigned(min(first + _CHUNK, size))
            for i in range(begin, end):
                y[i] = diagonal[i] * x[i]
            for band in range(len(offsets)):
                behind, ahead = old[pad - offsets[band] :], old[pad + offsets[band] :]
                from_behind, from_ahead = bands[band, 0], bands[band, 1]
                for i in range(begin, end):
                    y[i] += from_behind[i] * behind[i] + from_ahead[i] * ahead[i]
        for link in range(len(below)):
            y[above[link]] += up[link] * x[below[link]]
            y[below[link]] += down[link] * x[above[link]]
        _update(rows_after, columns_after, values_after, y)
        old, new = new, old
    return len(weights)
