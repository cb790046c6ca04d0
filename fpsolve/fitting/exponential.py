"""exp(tA) m in passes, each by the method that costs less, and the way back through them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.elimination import Factors
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.resolvent import Eliminator
from fpsolve.errors import SolverError
from fpsolve.fitting.passes import SHIFT, CalmPass, ExplicitPass, ImplicitPass, Pass
from fpsolve.fitting.trail import Trail
from fpsolve.solvers.calming import lowest_cap

_LONGEST = 4e5  # Λt of an explicit pass
_LONGEST_SAFE = 1e3  # the same, so that no term can overflow, even in cells that the mass never reaches
_MOST_DRIFT = 1e-8
_MOST_HOPES = 12
_MOST_TRIES = 20_000
_HOPELESS = 1e5  # seconds by the cost model
_SOLVES = 48  # in a usual implicit pass


class _Place(NamedTuple):
    masses: Array
    left: float
    reaches: tuple[float, float]  # of an explicit pass and an implicit one
    tries: int


class _Stepper:
    def __init__(self, operator: Operator, equilibrium: Array | None, *, is_safe: bool) -> None:
        self._operator, self._equilibrium, exits = operator, equilibrium, operator.exit_rates
        is_markov = min(operator.forward.min(), operator.backward.min()) >= 0
        if not is_markov:
            exits = replace(operator, forward=abs(operator.forward), backward=abs(operator.backward)).exit_rates
        self._rate = float(exits.max()) or 1e-100
        self._longest = _LONGEST_SAFE if is_safe else _LONGEST
        links = len(operator.links[0]) if operator.links else 0
        self._term_cost = 1e-6 + 2.5e-9 * links + operator.size * (0.8 + 0.4 * len(operator.space.shape)) * 1e-9
        self._eliminator = Eliminator(operator) if is_markov else None
        self._factors: tuple[float, Factors] | None = None

    def __call__(self, place: _Place) -> tuple[_Place, Pass] | None:
        masses, left, reaches, tries = place
        while left > 0:
            rate, hoped = self._rates(masses, left)
            reach = min(reaches[0], self._longest / rate)
            spans = [left / max(1, math.ceil(left / each)) for each in (reach, reaches[1])]
            explicit = self._explicit_cost(rate, left, spans[0])
            if hoped < 0.3 * rate and tries < _MOST_HOPES:  # a short pass lets the mass slide down the slopes
                spans[0] = min(spans[0], left * hoped / rate * 2.0 ** (tries - 2))
                explicit = min(explicit, (2 + tries / 4) * self._explicit_cost(hoped, left, self._longest / hoped))
            implicit = self._implicit_cost(left / spans[1], explicit)
            if (tries := tries + 1) > _MOST_TRIES or min(explicit, implicit) > _HOPELESS:
                raise SolverError("the density moves too fast for so long a time; use fewer cells or an earlier end")
            span = spans[is_implicit := implicit < explicit]
            with np.errstate(over="ignore", invalid="ignore"):
                taken = self._implicit(masses, span) if is_implicit else self._explicit(masses, span, rate)
            reach = max(reaches[is_implicit], span * (2 if taken.peak < 30 else 1.001))
            reach = span / (2 + is_implicit) if taken.end is None else reach
            reaches = (reaches[0], reach) if is_implicit else (reach, reaches[1])
            if taken.end is not None:
                return _Place(taken.end, left - span, reaches, tries), taken
        return None

    def _rates(self, masses: Array, span: float) -> tuple[float, float]:
        """The fastest that the masses can meet; and the same, once none is left on steep slopes."""
        operator, equilibrium = self._operator, self._equilibrium
        if equilibrium is None or operator.size < 2000 or self._rate * span < 200:
            return self._rate, self._rate
        rate = lowest_cap(operator.exit_rates, equilibrium, masses / masses.sum() - equilibrium, span)
        return rate, min(rate, lowest_cap(operator.exit_rates, equilibrium, 0 * masses, span))

    def _explicit_cost(self, rate: float, left: float, span: float) -> float:
        return max(left / span, 1) * (2e-4 + self._term_cost * (10 + math.sqrt(60 * rate * min(span, left))))

    def _implicit_cost(self, passes: float, rival: float) -> float:
        if not (eliminator := self._eliminator):
            return math.inf
        solve = 1.5e-5 + 9e-10 * eliminator.storage + 2e-8 * self._operator.size
        cost = (1 + math.log2(passes)) * (eliminator.seconds + _SOLVES * solve) * passes**0.5
        return cost if cost < rival and eliminator.fits(3 * _SOLVES) else math.inf

    def _explicit(self, masses: Array, span: float, rate: float) -> Pass:
        return (CalmPass if rate < self._rate else ExplicitPass)(self._operator, rate, masses, span)

    def _implicit(self, masses: Array, span: float) -> Pass:
        assert self._eliminator
        if not (self._factors and math.isclose(self._factors[0], span, rel_tol=1e-14)):
            self._factors = span, self._eliminator.resolvent(SHIFT / span).factors
        return ImplicitPass(self._operator, self._factors[1], masses, self._factors[0])


class Exponential:
    """`end` is exp(span · operator) start, in the cells. What the sinks hold is not kept.

    With an `equilibrium` of mass 1, cells that this start cannot reach may be slowed.
    """

    def __init__(
        self, operator: Operator, start: Array, span: float, equilibrium: Array | None = None, *, is_safe: bool = False
    ) -> None:
        self.operator, self._start, self._span, self._is_safe = operator, start, span, is_safe
        self._trail = Trail(
            _Stepper(operator, equilibrium, is_safe=is_safe), _Place(start, span, (math.inf, math.inf), 0)
        )
        self.end = self._trail.end.masses
        self.nbytes = self._trail.nbytes + 3 * operator.forward.nbytes

    def pull_back(self, adjoint: Array, links: Operator, *, is_final: bool) -> tuple[Array, Array]:
        """∂loss/∂start, and ∂loss/∂rate as (forward or backward, face of `links`), from ∂loss/∂end."""
        slopes, earlier = np.zeros((2, len(links.forward))), adjoint
        with np.errstate(over="ignore", invalid="ignore"):
            for done, taken in enumerate(reversed(self._trail), 1):
                earlier = taken.pull_back(earlier, links, slopes, is_final=is_final and done == self._trail.count)
            drift = abs(earlier @ self._start - adjoint @ self.end)  # of λ·m, which an exact adjoint keeps
            if np.isfinite(slopes.sum()) and drift <= _MOST_DRIFT * np.abs(adjoint).max() * np.abs(self._start).sum():
                return earlier, slopes
        if self._is_safe:
            raise SolverError("the adjoint is unstable; use more cells or an earlier end")
        safe = Exponential(self.operator, self._start, self._span, is_safe=True)
        return safe.pull_back(adjoint, links, is_final=False)
