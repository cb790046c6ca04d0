"""Picks the Chebyshev series or an implicit method for each substep of exp(tA), by estimated cost.

Costs are modelled, not clocked, so a run repeats to the last digit.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.chebyshev import Chebyshev
from fpsolve.integrators.exponential.driver import States, within_reach
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.integrators.exponential.shift_invert import ShiftInvertArnoldi, basis_seconds
from fpsolve.linalg.multigrid import Multigrid, StalledError
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime

MOST_SECONDS = 1e6  # that the series may need


class ImplicitMethod(Protocol):
    """Its cost does not grow with the stiffness."""

    @property
    def memory(self) -> float: ...

    @property
    def fits(self) -> bool: ...

    def plan(self, spans: Array) -> tuple[Array, float]:
        """The first few spans, which one substep can serve, and the seconds that this takes."""

    def advance(self, state: Array, spans: Array, /) -> States: ...


@dataclass
class MethodChoice:
    """The first of the `implicit` methods is used until its linear solver stalls.

    The series may get a part of the implicit method's cost even where it looks dearer, for two reasons. It gets cheap
    once the mass has left the steep slopes. And the density may settle long before the next frame; that is given at
    most `settling_seconds`.
    """

    series: Chebyshev
    implicit: list[ImplicitMethod]
    settling_seconds: float = 60.0
    most_seconds: float = MOST_SECONDS
    spent_on_slopes: float = 0.0
    spent_on_settling: float = 0.0
    used_series: bool = True

    @classmethod
    def of(
        cls, generator: Generator, stationary: Stationary | None, rows: int | None = None, most_memory: float = math.inf
    ) -> "MethodChoice":
        """With shift-invert Arnoldi, whose solves go by multigrid where that is cheaper than GTH elimination.

        They do so too where an elimination needs more than is free, or than `most_memory` bytes.
        """
        direct = ShiftInvertArnoldi(generator, GTHSolver(generator, most_memory=most_memory))
        choice = cls(Chebyshev(generator, stationary, rows=rows), [direct])
        if sum(count > 1 for count in generator.space.shape) >= 3:
            weights = stationary.masses if stationary and stationary.is_subtracted else None
            iterative = ShiftInvertArnoldi(generator, Multigrid(generator, weights))
            if iterative.plan(np.ones(1))[1] < direct.plan(np.ones(1))[1] or not direct.fits:
                choice.implicit.insert(0, iterative)
        return replace(choice, settling_seconds=0) if generator.supplies_cells else choice

    def __copy__(self) -> "MethodChoice":
        return replace(self, series=copy(self.series), implicit=[copy(each) for each in self.implicit])

    @property
    def latest(self) -> Chebyshev | ImplicitMethod:
        """The method that took the latest substep."""
        return self.series if self.used_series else self.implicit[0]

    def advance(self, state: Array, spans: Array, on_span: OnTime) -> States:
        seconds = math.inf  # a series that beats even free solves is not worth the forecast of a factorisation
        if self.series.cost(spans) > basis_seconds(len(state), solve_seconds=0):
            spans, seconds = self.implicit[0].plan(spans)
        self.series.plan(state, spans)
        explicit = self._spans_for_series(spans, seconds)
        self.used_series = explicit is not None
        if explicit is not None:
            substep = self.series.advance(state, explicit, on_span)
            del state  # as in `Driver.advance`
            yield from substep
            return
        try:
            yield from self.implicit[0].advance(state, spans)
        except StalledError:
            del self.implicit[0]

    def _spans_for_series(self, spans: Array, implicit: float) -> Array | None:
        """None if the implicit method should go next, which takes `implicit` seconds."""
        series, explicit = self.series, self.series.cost(spans)
        if explicit > min(implicit, self.most_seconds) and not self.implicit[0].fits:
            implicit = math.inf
        if explicit <= min(implicit, self.most_seconds):
            return spans
        if max(series.cost(spans, at_best=True), self.spent_on_slopes) < min(implicit / 2, self.most_seconds):
            self.spent_on_slopes += series.cost(within_reach(spans, series.reach(spans[-1])))
            return spans
        budget = min(implicit / (4 if len(self.implicit) == 1 else 16), self.settling_seconds)
        if (explicit > 4 * implicit > 1 or math.isinf(implicit)) and self.spent_on_settling < budget:
            span = np.array([min(spans[0], series.span_for(self.spent_on_settling))])
            self.spent_on_settling += series.cost(span)
            return span
        if math.isinf(implicit):
            raise SolverError(
                f"so long a time with such slow rates needs about {self.implicit[0].memory / 1e9:.3g} GB of memory, "
                "which is not free; use fewer cells or an earlier end"
            )
        return None
