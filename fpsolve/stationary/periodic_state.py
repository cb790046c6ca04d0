"""The periodic state of a driven equation: the fixed point of its map Φ over a period T.

It is found by Anderson acceleration, which for a linear map is the Krylov method GMRES, but takes only densities as its
trial states. The preconditioner is 1 − (TĀ)⁻¹, for the mean Ā of the generator over a period. For a constant generator
that is within 30% of (1 − Φ)⁻¹, so a preconditioned residual estimates the error.

The mean generator may be far wrong about the rate of crossing a barrier, so that rate is measured on Φ itself.
"""

from collections.abc import Callable

import numpy as np

from fpsolve.errors import InputError, SolverError
from fpsolve.generators.generator import Generator
from fpsolve.linalg.anderson import Anderson
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.markov_limit import markov_limit

_KEY = "time.period"
_SLOW = 0.1  # a decay in one period
_LEAST_SHIFT = 1e-13  # per period
_MEMORY, _MOST_ITERATIONS, _PATIENCE = 20, 200, 8
_MOST_ERROR = 0.03


class PeriodicState:
    """`start` says how much mass each closed region has.

    Attributes
    ----------
    guess
        The steady state of the `mean` generator.
    """

    def __init__(self, mean: Generator, period: float, start: Array) -> None:
        self._period, self._gth, self._regions = period, GTHSolver(mean), mean.components()
        self._gth.require_memory("a periodic state needs", _KEY, vectors=2 * _MEMORY)
        self._moves = np.abs(mean.exit_rates) + (np.bincount(self._regions) > 1)[self._regions] > 0
        self._is_closed = (np.bincount(self._regions, mean.loss_rates()) == 0)[self._regions] & self._moves
        trapped = mean.cell_source[self._is_closed] if mean.supplies_cells else np.zeros(1)
        if trapped.min(initial=0) >= 0 and trapped.any():
            raise InputError("mass is added and has no way out, so there is no periodic state; give an end", _KEY)
        supply = np.maximum(mean.cell_source, 0) * ~self._is_closed if mean.supplies_cells else 0
        self.guess = np.abs(markov_limit(mean, start, supply))
        self._shape = self.guess / np.maximum(self._totals(self.guess), 1e-300) * self._is_closed

    def solve(
        self, advance: Callable[[Array], Array], start: Array, tolerance: float, noise: float
    ) -> tuple[Array, float]:
        """With its error in L1. `advance` is Φ, whose own error per unit mass is the `noise`."""
        mode, assumed = self._slowest_mode()
        pairs, slowest = [(start, advance(start))], assumed
        if assumed < _SLOW:
            other = start + np.maximum(mode, 0) * start.sum()
            other *= np.where(self._is_closed, self._totals(start) / np.maximum(self._totals(other), 1e-300), 1)
            pairs.append((other, advance(other)))
            pairs += [(image, advance(image)) for _, image in pairs]
            slowest = self._measured_decay(mode, assumed, pairs[3][0] - pairs[2][0], pairs[3][1] - pairs[2][1])
            if slowest * _MOST_ERROR < noise:
                cause = f"the density takes over {_MOST_ERROR / noise:.0e} periods to settle, which round-off hides"
                raise SolverError(f"{cause}; give an end and a start", _KEY)
        shift = max(slowest - assumed, _LEAST_SHIFT) if assumed < _SLOW else 1e-3 * min(assumed, 1)
        factors, anderson = self._gth.factors(shift / self._period), Anderson(len(start), _MEMORY)
        best, least, found_at, trial = start, np.inf, 0, start
        for iteration in range(_MOST_ITERATIONS):
            state, image = pairs[iteration] if iteration < len(pairs) else (trial, advance(trial))
            move = image - state + self._without_mass(factors.solve(self._without_mass(image - state))) / self._period
            error = float(np.abs(move).sum() / (image.sum() or 1)) * max(assumed / slowest, 1)
            if error < least:
                best, least, found_at = image, error, iteration if error < 0.9 * least else found_at
            if least <= tolerance or iteration - found_at > _PATIENCE + len(pairs):
                break
            trial = np.maximum(anderson(state + move, move), 0)
            trial *= np.where(self._is_closed, self._totals(start) / np.maximum(self._totals(trial), 1e-300), 1)
        if not least <= _MOST_ERROR:
            raise SolverError("the periodic state did not converge; if mass is added, it needs a way out", _KEY)
        return best, (least + noise / min(slowest, 1)) * float(best.sum())

    def _totals(self, masses: Array) -> Array:
        return np.bincount(self._regions, masses)[self._regions]

    def _without_mass(self, masses: Array) -> Array:
        """In each closed region. A cell that stands alone, as one whose density is fixed, is no unknown."""
        return (masses - self._totals(masses) * self._shape) * self._moves

    def _slowest_mode(self) -> tuple[Array, float]:
        """Of the mean generator, by inverse iteration; and its decay in one period."""
        factors, size = self._gth.factors(_LEAST_SHIFT / self._period), 1.0
        mode = np.random.default_rng(0).standard_normal(len(self.guess)) * (self._gth.generator.exit_rates > 0)
        for _ in range(4):
            mode = self._without_mass(factors.solve(self._without_mass(mode / np.abs(mode).sum())))
            if not (size := float(np.abs(mode).sum())):
                return mode, np.inf
        return mode / np.copysign(size, mode.sum()), self._period / size

    def _measured_decay(self, mode: Array, assumed: float, before: Array, after: Array) -> float:
        """Of this `mode` in one period, from a difference of two states before and after it."""
        factors = self._gth.factors(assumed / self._period)
        amplitudes = []
        for part in (before, before - after):
            for _ in range(3):
                part = factors.solve(self._without_mass(part), assumed / self._period)
            amplitudes.append(float(np.sign(mode) @ part))
        return min(max(abs(amplitudes[1] / (amplitudes[0] or 1)), 1e-300), 1)
