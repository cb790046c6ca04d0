"""The substeps of exp(tA), for the solver and for its adjoint.

A method's error is a share of the mass with which its substep starts. Where the sinks take nearly all of that, the
driver retakes the substep shorter, so that the surviving mass keeps its relative accuracy.
"""

import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Protocol

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.passes import over_cells
from fpsolve.runtime.progress import OnTime, ignore

DRAINED = 1e-40  # the share of the first mass that counts as none
_MOST_FAILURES = 60  # substeps in a row that got nowhere

States = Iterator[tuple[float, Array]]  # each with its time since the start of the substep


class Precision(NamedTuple):
    """Of one substep."""

    tolerance: float  # in L1
    most_growth: float  # of a series' weighted terms, since round-off grows with them
    least_survival: float  # the share of its mass that must stay in the cells
    negligible: float  # a share that may be dropped, if it is left after a quarter of the way to the next frame


SOLVER_PRECISION = Precision(2e-11, 3e4, 1e-7, 1e-10)


class Method(Protocol):
    def advance(self, state: Array, spans: Array, on_span: OnTime, /) -> States:
        """One substep: the state at some first few `spans`, or at one before them, or nothing if it must be shorter."""


class Driver:
    """A copy goes on just as the original would, so it can serve as a checkpoint."""

    def __init__(
        self, generator: Generator, method: Method, precision: Precision = SOLVER_PRECISION, mass: float = 1.0
    ) -> None:
        self._generator, self.method, self._precision, self._drained = generator, method, precision, DRAINED * mass
        self._may_drain = generator.sinks > 0 and not generator.can_empty
        self._negligible = 0.0 if generator.supplies_cells else precision.negligible
        self._longest, self._failures = math.inf, 0

    def copy(self) -> "Driver":
        twin = copy(self)
        twin.method = copy(self.method)
        return twin

    def advance(self, state: Array, spans: Array, on_span: OnTime = ignore) -> States:
        """As `Method.advance`. In the states that it yields, the sinks hold only the losses of this substep."""
        precision = self._precision
        self._failures += 1
        if self._failures > _MOST_FAILURES:
            raise SolverError(f"the solver did not converge over a time of {spans[0]:g}")
        state = self._without_losses(state)
        mass = self._norm(state) if self._may_drain else 0.0
        substep = self.method.advance(state, within_reach(spans, self._longest), on_span)
        del state  # which a lean series has done with before its first frame
        for span, reached in substep:
            self._failures = 0
            survival = self._norm(reached) / mass if mass > self._drained else 1.0
            if survival < self._negligible and 4 * span <= spans[0]:  # at this rate it is drained by the frame
                reached = self._emptied(reached)
            elif survival < precision.least_survival or self._longest < math.inf:
                self._longest = self._safe_span(span, survival)
                if survival < precision.least_survival:
                    return
            yield span, reached
            if survival < 100 * precision.least_survival:
                return

    def _norm(self, state: Array) -> float:
        return l1_norm(state, self._generator.space.size)

    def _without_losses(self, state: Array) -> Array:
        sinks = self._generator.sinks
        return np.append(state[: self._generator.space.size], np.zeros(sinks)) if sinks else state

    def _emptied(self, state: Array) -> Array:
        state[: self._generator.space.size] = 0
        return state

    def _safe_span(self, span: float, survival: float) -> float:
        """If the mass decays exponentially."""
        if survival < 10 * self._precision.tolerance:  # mere error, which says nothing of the rate
            return span / 4
        return span * math.log(10 * self._precision.least_survival, survival) if survival < 0.5 else math.inf


def within_reach(spans: Array, reach: float) -> Array:
    """The spans that are no longer than `reach`, or else one even step towards the first."""
    if spans[0] <= reach:
        return spans[spans <= reach]
    return spans[:1] / math.ceil(spans[0] / reach) if spans[0] < 100 * reach else np.array([reach])


def l1_norm(state: Array, cells: int) -> float:
    """Over the cells. On a small grid, NumPy's would be much of a frame's cost."""
    return float(over_cells(_l1_norm, cells, state))


@kernel
def _l1_norm(values: Array, begin: int, end: int) -> float:
    total = 0.0
    for i in range(unsigned(begin), unsigned(end)):
        total += abs(values[i])
    return total
