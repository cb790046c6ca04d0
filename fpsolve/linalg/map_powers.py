"""Many turns of an affine map x ← Φx, from a few, by Arnoldi's method.

The changes dₙ = xₙ₊₁ − xₙ obey dₙ₊₁ = L dₙ, for the linear part L of Φ. In a Krylov space of L their sums are powers of
a small matrix. If L contracts in L1, as a Markov chain does, the sum of the residuals bounds the error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.linalg.arnoldi import orthogonal_part
from fpsolve.runtime.arrays import Array

_CONVERGED = 1e-14  # a residual, in L1


class Advance(NamedTuple):
    """What so many turns add to the state, and to the tallies beyond what each would add from the first state."""

    change: Array
    tallies: Array
    error: float


class MapPowers:
    """`linear` gives L v, and what v adds to some tallies in a turn. It is off by its `noise`, relatively.

    Attributes
    ----------
    reach
        The turns, up to those `wanted`, that it can take within the `tolerance`, with at most `room` vectors.
    """

    def __init__(
        self,
        linear: Callable[[Array], tuple[Array, Array]],
        first_change: Array,
        wanted: int,
        tolerance: float,
        noise: float,
        room: int,
    ) -> None:
        self._matrix: Array
        self._tallies: Array
        self._size, self._noise = float(np.linalg.norm(first_change)), noise
        self._vectors, tallies, hessenberg = first_change[None] / (self._size or 1), [], np.zeros((room + 1, room))
        for k in range(room):
            scale = float(np.abs(self._vectors[k]).sum()) or 1.0
            image, tally = (each * scale for each in linear(self._vectors[k] / scale))
            hessenberg[: k + 1, k] = self._vectors @ image
            rest = orthogonal_part(self._vectors, orthogonal_part(self._vectors, image))
            hessenberg[k + 1, k] = np.linalg.norm(rest)
            tallies.append(tally)
            self._matrix, self._tallies, self._rest = (
                hessenberg[: k + 1, : k + 1],
                np.array(tallies),
                np.abs(rest).sum(),
            )
            self._turns, self._errors = self._error_bounds(wanted)
            if self._errors[-1] <= tolerance or not hessenberg[k + 1, k] or k == room - 1:
                break
            self._vectors = np.vstack([self._vectors, rest / hessenberg[k + 1, k]])
        self.reach = int(self._turns[self._errors <= tolerance].max(initial=1))

    def __call__(self, turns: int) -> Advance:
        count = len(self._matrix)
        zero, one = np.zeros((count, count)), np.eye(count)
        whole = np.block([[self._matrix, zero, zero], [one, one, zero], [zero, one, one]])
        _, once, twice = np.split(self._size * np.linalg.matrix_power(whole, turns)[:, 0], 3)
        change, error = once @ self._vectors, float(self._errors[np.searchsorted(self._turns, turns)])
        return Advance(
            change, twice @ self._tallies, error + self._noise * min(turns, self._memory) * np.abs(change).sum()
        )

    @property
    def _memory(self) -> float:
        """The turns in which the slowest mode that it has found dies down."""
        return 3 / max(1 - float(np.abs(np.linalg.eigvals(self._matrix)).max()), 1e-300)

    @np.errstate(over="ignore", invalid="ignore")
    def _error_bounds(self, wanted: int) -> tuple[Array, Array]:
        """At 1, 2, 4, … turns, and at those `wanted`."""
        turns = np.minimum(2 ** np.arange(wanted.bit_length() + 1), wanted)
        power, total, residuals = self._matrix, self._size * np.eye(len(self._matrix))[0], []
        for _ in turns:
            residuals.append(abs(total[-1]) * self._rest)
            power, total = power @ power, total + power @ total
        worst = np.maximum.accumulate(np.nan_to_num(residuals, nan=np.inf))
        return turns, worst * np.where(worst < _CONVERGED, np.minimum(turns, self._memory), turns)
