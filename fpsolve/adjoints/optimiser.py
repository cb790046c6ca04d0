"""L-BFGS-B from SciPy, on scaled variables within a trust region. It restarts where it stalls or leaves that.

A parameter that cannot change its sign, such as a rate, gets a bound once a trial point has shown that.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fpsolve.adjoints.differentiability import require_differentiable
from fpsolve.adjoints.objective import Evaluation, Objective
from fpsolve.adjoints.scaling import Scaling, scaling_at
from fpsolve.errors import FpsolveError
from fpsolve.runtime.arrays import Array

_TRUST_RADIUS = 4.0  # units that a named parameter may move before its unit is measured again
_NEAREST = 1e-3  # the share of its value to which a bounded parameter may fall in one descent
# Lengths of the gradient, in the units:
_AIM, _FLAT, _FLAT_AT_A_STALL = 1e-8, 1e-6, 1e-4
_FLAT_FOR_ARRAYS, _FLAT_AT_A_JUMP = 3e-4, 3e-3
_FLAT_WITH_LIMITERS = 2e-5  # which leave slight kinks in the loss of a case with no adjoint

Status = Literal["converged", "evaluated", "out of iterations", "stalled"]


@dataclass(frozen=True, eq=False)
class Minimisation:
    """The `history` holds only the named parameters. `obstacle` is why the last invalid trial point was so.

    `plateau` is why a flat loss says nothing of the best values. `scaling` is that at the best values, if a fit was
    tried. The `comparable` rows of the history had the same steps in time as the best.
    """

    history: list[Evaluation]
    best: Evaluation
    status: Status
    obstacle: str
    plateau: str
    scaling: Scaling | None
    comparable: list[Evaluation]


def minimise(objective: Objective, on_progress: Callable[[int, float], object]) -> Minimisation:
    search = _Minimiser(objective, on_progress)
    status = search.run()
    comparable = search.history[search.planned_at :]
    return Minimisation(
        search.history, search.best, status, search.obstacle, search.plateau, search.scaling, comparable
    )


class _NewBoundError(Exception):
    """Ends a descent, so that the next can keep within the bound."""


class _Minimiser:
    def __init__(self, objective: Objective, on_progress: Callable[[int, float], object]) -> None:
        self._objective, self._on_progress, self.obstacle, self.plateau = objective, on_progress, "", ""
        self.history: list[Evaluation] = []
        self.scaling: Scaling | None = None
        self.planned_at = 0  # the first row with the present steps in time
        self._is_bounded = np.zeros(len(objective.start), bool)
        self._accept(objective.evaluate(objective.start))
        require_differentiable(objective, self.best)

    def _accept(self, evaluation: Evaluation) -> None:
        self.best, count = evaluation, len(self._objective.names)
        values, gradient = evaluation.values[:count].copy(), evaluation.gradient[:count].copy()
        self.history.append(Evaluation(values, evaluation.loss, gradient))
        self._on_progress(len(self.history), evaluation.loss)

    @property
    def _is_spent(self) -> bool:
        return len(self.history) >= self._objective.fit.iterations

    def _steepness(self, scaling: Scaling) -> float:
        """The length of the projected gradient, in the units."""
        values, gradient = self.best.values, self.best.gradient
        room = np.where(self._is_bounded & (values * gradient > 0), np.abs(values), np.inf)
        return float(np.linalg.norm(gradient * np.minimum(scaling.scales, room))) / scaling.loss

    def _find_bounds(self, invalid: Array) -> bool:
        """Whether some parameter's change of sign is enough to make these values invalid."""
        best, known, count = self.best.values, self._is_bounded.sum(), len(self._objective.names)
        for k in np.flatnonzero((best * invalid < 0)[:count]):
            flipped = np.where(np.arange(len(best)) == k, 1e-3 * invalid, best)
            self._is_bounded[k] = not self._objective.is_valid(flipped)
        return bool(self._is_bounded.sum() > known)

    def run(self) -> Status:
        """Descents, each in units that are measured where the last one ended."""
        objective, is_first, has_stalled = self._objective, True, False
        if objective.fit.iterations == 1:
            return "evaluated"
        aim, flat = (_FLAT_FOR_ARRAYS / 2, _FLAT_FOR_ARRAYS) if objective.fit.potential else (_AIM, _FLAT)
        if not objective.case.has_adjoint:
            aim, flat = _FLAT_WITH_LIMITERS / 4, _FLAT_WITH_LIMITERS
        while True:
            self.scaling = scaling = scaling_at(objective, self.best.values, self.history[0].loss - self.best.loss)
            steepness, self.plateau = self._steepness(scaling), scaling.plateau
            enough = _FLAT_AT_A_JUMP if objective.moves_jump else _FLAT_AT_A_STALL
            if steepness <= (flat if len(self.history) > 1 else aim) or (has_stalled and steepness <= enough):
                return "stalled" if self.plateau else "converged"
            if has_stalled or self._is_spent:
                return "stalled" if has_stalled else "out of iterations"
            if is_first:  # one that does little yet, such as a flat well's centre, must not run off
                named = scaling.scales[: len(objective.names)]
                np.minimum(named, np.maximum(np.abs(self.history[0].values), 1), out=named)
            before = self.best.loss
            self._descend(scaling, aim)
            has_stalled = not (is_first or self._is_spent) and before - self.best.loss <= 1e-13 * scaling.loss
            is_first = False
            if objective.plan(self.best.values):
                self.history.pop()
                self.planned_at = len(self.history)
                self._accept(objective.evaluate(self.best.values))
                has_stalled = False

    def _descend(self, scaling: Scaling, aim: float) -> None:
        from scipy.optimize import Bounds, minimize

        origin = lowest = self.best
        scales, unit = scaling.scales, scaling.loss
        radii = np.where(np.arange(len(scales)) < len(self._objective.names), _TRUST_RADIUS, np.inf)
        inwards = np.where(self._is_bounded, np.minimum((1 - _NEAREST) * np.abs(origin.values) / scales, radii), radii)
        lower, upper = np.where(origin.values > 0, [-inwards, radii], [-radii, inwards])

        def scaled(moves: Array) -> tuple[float, Array]:
            nonlocal lowest
            values = origin.values + scales * moves
            try:
                latest = self._objective.evaluate(values) if moves.any() else origin
            except FpsolveError as error:  # a parabola in its place sends the line search three quarters back
                if self._find_bounds(values):
                    raise _NewBoundError from None
                self.obstacle, best = str(error), self.best
                increase = abs(best.gradient @ (values - best.values))
                return (best.loss + increase) / unit, -3 * best.gradient * scales / unit
            lowest = min(lowest, latest, key=lambda each: each.loss)  # even a failed line search may find one
            return latest.loss / unit, latest.gradient * scales / unit

        def record(moves: Array) -> None:
            if lowest.loss < self.best.loss:
                self._accept(lowest)
            if self._steepness(scaling) <= aim or (np.abs(moves) >= radii).any() or self._is_spent:
                raise StopIteration

        options = {"maxiter": self._objective.fit.iterations, "ftol": 1e-14, "gtol": 0, "maxcor": 20, "maxls": 15}
        bounds, known = Bounds(lower, upper), self._is_bounded.sum()
        with suppress(_NewBoundError):
            minimize(scaled, 0 * scales, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options)
        if lowest.loss < self.best.loss and not self._is_spent:
            self._accept(lowest)
        if self._is_bounded.sum() > known and not self._is_spent:
            self._descend(scaling, aim)
