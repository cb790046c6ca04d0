"""exp(tA) m in passes, each by the method that costs less, and the way back through them."""

import math
from typing import NamedTuple

import numpy as np

from fpsolve.adjoint.passes import SHIFT, ExplicitPass, ImplicitPass, Pass
from fpsolve.adjoint.trail import Trail
from fpsolve.arrays import Array
from fpsolve.discrete.elimination import Factors
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.resolvent import Eliminator
from fpsolve.errors import SolverError

_LONGEST = 4e5  # Λt of an explicit pass
_LONGEST_SAFE = 1e3  # the same, so that no term can overflow, even in cells that the mass never reaches
_MOST_TRIES = 20_000
_HOPELESS = 1e5  # seconds by the cost model
_SOLVES = 48  # in a usual implicit pass


class _Place(NamedTuple):
    masses: Array
    left: float
    reaches: tuple[float, float]  # of an explicit pass and an implicit one
    tries: int


class _Stepper:
    def __init__(self, operator: Operator, *, is_safe: bool) -> None:
        self._operator, exits = operator, operator.exit_rates
        is_markov = min(operator.forward.min(), operator.backward.min()) >= 0
        if not is_markov:
            exits = Operator(operator.space, *np.abs(operator.stencil[:2]), operator.links, operator.sinks).exit_rates
        self._rate = float(exits.max()) or 1e-100
        self._longest = (_LONGEST_SAFE if is_safe else _LONGEST) / self._rate
        links = len(operator.links[0]) if operator.links else 0
        self._term_cost = 1e-6 + 2.5e-9 * links + operator.size * (0.8 + 0.4 * len(operator.space.shape)) * 1e-9
        self._eliminator = Eliminator(operator) if is_markov else None
        self._factors: tuple[float, Factors] | None = None

    def __call__(self, place: _Place) -> tuple[_Place, Pass] | None:
        masses, left, reaches, tries = place
        while left > 0:
            spans = [left / max(1, math.ceil(left / reach)) for reach in (min(reaches[0], self._longest), reaches[1])]
            explicit = left / spans[0] * (2e-4 + self._term_cost * (10 + math.sqrt(60 * self._rate * spans[0])))
            implicit = self._implicit_cost(left / spans[1], explicit)
            if (tries := tries + 1) > _MOST_TRIES or min(explicit, implicit) > _HOPELESS:
                raise SolverError("the density moves too fast for so long a time; use fewer cells or an earlier end")
            span = spans[is_implicit := implicit < explicit]
            with np.errstate(over="ignore", invalid="ignore"):
                taken = self._take(masses, span, is_implicit)
            reach = span / (2 + is_implicit) if taken.end is None else span * (2 if taken.peak < 30 else 1.001)
            reaches = (reaches[0], reach) if is_implicit else (reach, reaches[1])
            if taken.end is not None:
                return _Place(taken.end, left - span, reaches, tries), taken
        return None

    def _implicit_cost(self, passes: float, rival: float) -> float:
        if not (eliminator := self._eliminator):
            return math.inf
        solve = 1.5e-5 + 6e-10 * eliminator.storage + 1.5e-8 * self._operator.size
        cost = (1 + math.log2(passes)) * (eliminator.seconds / 2 + _SOLVES * solve) * passes**0.5
        return cost if cost < rival and eliminator.fits(3 * _SOLVES) else math.inf

    def _take(self, masses: Array, span: float, is_implicit: bool) -> Pass:
        if not (is_implicit and self._eliminator):
            return ExplicitPass(self._operator, self._rate, masses, span)
        if not (self._factors and math.isclose(self._factors[0], span, rel_tol=1e-14)):
            self._factors = span, self._eliminator.resolvent(SHIFT / span).factors
        return ImplicitPass(self._operator, self._factors[1], masses, self._factors[0])


class Exponential:
    """`end` is exp(span · operator) start, in the cells. What the sinks hold is not kept."""

    def __init__(self, operator: Operator, start: Array, span: float, *, is_safe: bool = False) -> None:
        self.operator, self._start, self._span, self._is_safe = operator, start, span, is_safe
        self._trail = Trail(_Stepper(operator, is_safe=is_safe), _Place(start, span, (math.inf, math.inf), 0))
        self.end = self._trail.end.masses
        self.nbytes = self._trail.nbytes + 3 * operator.forward.nbytes

    def pull_back(self, adjoint: Array, links: Operator) -> tuple[Array, Array]:
        """∂loss/∂start, and ∂loss/∂rate as (forward or backward, face of `links`), from ∂loss/∂end."""
        slopes, earlier = np.zeros((2, len(links.forward))), adjoint
        with np.errstate(over="ignore", invalid="ignore"):
            for taken in reversed(self._trail):
                earlier = taken.pull_back(earlier, links, slopes)
            if np.isfinite(slopes.sum() + earlier.sum()):
                return earlier, slopes
        if self._is_safe:
            raise SolverError("the adjoint overflowed")
        return Exponential(self.operator, self._start, self._span, is_safe=True).pull_back(adjoint, links)
