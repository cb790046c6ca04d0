"""How far a substep of the Chebyshev series goes and how many terms it takes, on either engine."""

import math

from fpsolve.integrators.exponential.driver import Precision

LONGEST = 4e5  # Λt of one substep, which is some 4,500 terms
MOST_LOST = 2e-11  # of the mass, to round-off in one substep


class SeriesControl:
    """Where drift dominates the terms grow, and their round-off with them. The `peak` is that of the weighted terms."""

    def __init__(self, rate: float, precision: Precision, *, has_source: bool) -> None:
        self._rate, self._precision, self._has_source = rate, precision, has_source
        self._stable_span = math.inf  # how far a substep gets before its terms grow too much
        self._retry_after = 0  # terms; then a long substep is tried again
        self._substeps = 0

    def _allowed_peak(self, span: float) -> float:
        return min(self._precision.most_growth, 3e6 / (1 + self._rate * span) ** 0.75)

    def _has_converged(self, tail: float, growth: float, terms: int, span: float) -> bool:
        """Later terms are taken to be as large as the first, at least: on one slow mode, Tₖ passes slowly through 0.

        Under a source, Tₖ holds the supply of the time k²/Λ. `growth` does not see the sinks' part of that.
        """
        tolerance = self._precision.tolerance
        if self._has_source and tail * terms**2 > tolerance * self._rate * span:
            return False
        return tail * max(growth, 1) < tolerance

    def _lengthen(self, span: float, peak: float, terms: int) -> None:
        """Growth comes from mass high up a slope, and ends once that has come down. A failed try costs little."""
        self._retry_after -= terms
        stable = span * min(3, max(1, math.log(self._allowed_peak(span) / 10) / math.log(peak)))
        self._stable_span = math.inf if self._retry_after <= 0 else max(self._stable_span, stable)
        self._substeps += 1

    def _shorten(self, span: float, peak: float, terms: int) -> None:
        """Terms that grow as exp(gk) peak at exp(g²z/2) under weights that fall as exp(−k²/2z)."""
        per_term = math.log(min(peak, 1e300)) / terms
        self._stable_span = min(span / 2, math.log(self._precision.most_growth) / per_term**2 / self._rate)
        self._retry_after = 2 * terms
