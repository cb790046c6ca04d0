"""Anderson acceleration (Anderson mixing) of a fixed-point iteration x ← G(x)."""

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import assign, in_ranges, sum_ranges


class Anderson:
    """Looks back on `memory` iterations, of vectors of this `size`."""

    def __init__(self, size: int, memory: int) -> None:
        self._results, self._moves = np.zeros((2, memory + 1, size))
        self._overlaps = np.zeros((memory + 1, memory + 1))
        self._count = 0

    def __call__(self, result: Array, move: Array) -> Array:
        """From G(x) and G(x) − x, the next x: that mean of the recent results whose mean move is the shortest."""
        new, known = self._count % len(self._moves), min(self._count + 1, len(self._moves))
        assign(self._results[new], result)
        assign(self._moves[new], move)
        overlaps = sum_ranges(lambda part: self._moves[:known, part] @ move[part], len(move))
        self._overlaps[new, :known] = self._overlaps[:known, new] = overlaps
        self._count += 1
        weights = _shortest_mean(self._overlaps[:known, :known])
        return np.concatenate(in_ranges(lambda part: weights @ self._results[:known, part], len(move)))

    def forget(self) -> None:
        self._count = 0


def _shortest_mean(overlaps: Array) -> Array:
    """The weights of sum 1 that make the shortest sum of some vectors, given their inner products."""
    scale = 1 / np.sqrt(np.diag(overlaps))
    weights = scale * np.linalg.solve(overlaps * np.outer(scale, scale) + 1e-13 * np.eye(len(scale)), scale)
    return weights / weights.sum()
