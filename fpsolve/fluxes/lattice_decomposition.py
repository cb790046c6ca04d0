"""A diffusion matrix as jumps along lattice vectors: D = Σ λₖ eₖ eₖᵀ with λₖ ≥ 0, which keeps P ≥ 0.

Of all such sums we take the one with the least truncation error, Σ λₖ |eₖ|⁴. That is a small linear programme, and
unlike Selling's algorithm it serves more than three dimensions and singular matrices too. Where no short vectors will
do, slack variables add the least artificial diffusion that helps, at a cost that rises as the grid is refined.
"""

from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.runtime.arrays import Array

Offset = tuple[int, ...]

_LONGEST = (1, 12, 5, 3, 2, 2)  # steps along an axis, by dimension
_TOLERANCE = 1e-12
_MOST_PIVOTS = 100_000


def decompose(matrices: Array, shape: tuple[int, ...]) -> dict[Offset, Array]:
    """λ (matrix) for each vector in use, from matrices (matrix, axis, axis) that count lengths in cells."""
    ndim = len(shape)
    offsets, columns, costs, first = _linear_programme(tuple(min(_LONGEST[ndim - 1], max(1, n // 6)) for n in shape))
    costs, basis = np.append(costs, [max(4 * ndim**2, max(shape) ** 2 / 8)] * ndim), list(first)
    scale = np.trace(matrices, axis1=1, axis2=2)
    remaining = np.flatnonzero(scale > 0)
    entries = matrices[remaining][:, *np.triu_indices(ndim)] / scale[remaining, None]
    weights: dict[Offset, Array] = defaultdict(lambda: np.zeros(len(matrices)))
    while len(remaining):  # a dual feasible basis is optimal for every matrix for which it is feasible
        amounts = entries @ _dual_simplex(columns, costs, basis, entries[0]).T
        is_feasible = amounts.min(axis=1) >= -2 * _TOLERANCE
        solved = remaining[is_feasible]
        for column, amount in zip(basis, amounts[is_feasible].T, strict=True):
            if column < len(offsets) and amount.max() > 2 * _TOLERANCE:
                weights[offsets[column]][solved] = np.where(amount > 2 * _TOLERANCE, amount, 0) * scale[solved]
        remaining, entries = remaining[~is_feasible], entries[~is_feasible]
    return dict(sorted(weights.items()))


@cache
def _linear_programme(reach: tuple[int, ...]) -> tuple[list[Offset], Array, Array, tuple[int, ...]]:
    """The vectors; the entries of each e eᵀ, then of the extra diffusion; the costs; and a basis to start from."""
    ndim = len(reach)
    offsets = [e for e in product(*(range(-n, n + 1) for n in reach)) if e > (0,) * ndim and np.gcd.reduce(e) == 1]
    vectors, (rows, columns) = np.array(offsets, float), np.triu_indices(ndim)
    squares = vectors[:, rows] * vectors[:, columns]
    extra = -np.eye(ndim)[:, rows] * np.eye(ndim)[:, columns]
    basis = tuple(k for k, e in enumerate(offsets) if min(e) >= 0 and max(e) == 1 and sum(e) <= 2)
    return offsets, np.vstack([squares, extra]).T, (vectors**2).sum(axis=1) ** 2, basis


def _dual_simplex(columns: Array, costs: Array, basis: list[int], entries: Array) -> Array:
    """Change `basis` in place until it is feasible for `entries`, by Bland's rule, and return its inverse."""
    for _ in range(_MOST_PIVOTS):
        inverse = np.linalg.inv(columns[:, basis])
        negative = np.flatnonzero(inverse @ entries < -_TOLERANCE)
        if not len(negative):
            return inverse
        leaving = min(negative, key=basis.__getitem__)
        row, reduced_costs = inverse[leaving] @ columns, costs - costs[basis] @ inverse @ columns
        ratios = np.where(row < -1e-9, reduced_costs / np.maximum(-row, 1e-9), np.inf)
        basis[leaving] = int(np.argmax(ratios <= ratios.min() + 1e-9))
    raise SolverError("the matrix could not be split into jumps between cells")
