"""SciPy's L-BFGS on a problem, in units that suit each parameter, and started afresh where it stalls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import FpsolveError
from fpsolve.fitting.heights import energy_unit
from fpsolve.fitting.problem import Evaluation, Problem

_LEASH = 4.0  # units that a named parameter may move before its unit is measured again
_REACH = 0.3  # by how much one unit of a parameter moves the last frame, in L1
# Lengths of the gradient, in those units and the loss's:
_AIM, _FLAT, _FLAT_AT_A_STALL = 1e-8, 1e-6, 1e-4
_FLAT_FOR_ARRAYS, _FLAT_WHEN_ROUGH = 3e-4, 3e-3
_FAINT = 1e-6  # a share of the mass that guides no fit

Status = Literal["converged", "evaluated", "out of iterations", "stalled"]


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `history` holds only the named parameters. `obstacle` is why the last invalid trial was so.

    `blindness` is why a flat loss says nothing of the best values.
    """

    history: list[Evaluation]
    best: Evaluation
    status: Status
    obstacle: str
    blindness: str


def minimise(problem: Problem, on_progress: Callable[[int, float], object]) -> Outcome:
    search = _Search(problem, on_progress)
    status = search.run()
    return Outcome(search.history, search.best, status, search.obstacle, search.blindness)


class _Search:
    def __init__(self, problem: Problem, on_progress: Callable[[int, float], object]) -> None:
        self._problem, self._on_progress, self.obstacle, self.blindness = problem, on_progress, "", ""
        self.history: list[Evaluation] = []
        self._accept(problem.evaluate(problem.start))
        problem.require_smooth_effects(self.best)

    def _accept(self, evaluation: Evaluation) -> None:
        self.best, count = evaluation, len(self._problem.names)
        values, gradient = evaluation.values[:count].copy(), evaluation.gradient[:count].copy()
        self.history.append(Evaluation(values, evaluation.loss, gradient))
        self._on_progress(len(self.history), evaluation.loss)

    def run(self) -> Status:
        problem, is_first, has_stalled = self._problem, True, False
        if problem.fit.iterations == 1:
            return "evaluated"
        aim, flat = (_FLAT_FOR_ARRAYS / 2, _FLAT_FOR_ARRAYS) if problem.fit.potential else (_AIM, _FLAT)
        while True:
            scales, unit = self._units()
            slope = np.linalg.norm(self.best.gradient * scales) / unit
            enough = _FLAT_WHEN_ROUGH if problem.is_rough else _FLAT_AT_A_STALL
            if slope <= (flat if len(self.history) > 1 else aim) or (has_stalled and slope <= enough):
                return "stalled" if self.blindness else "converged"
            if has_stalled or len(self.history) >= problem.fit.iterations:
                return "stalled" if has_stalled else "out of iterations"
            before = self.best.loss
            if is_first:  # one that does little yet, such as a flat well's centre, must not run off
                values = np.abs(self.history[0].values)
                scales[: len(values)] = np.minimum(scales[: len(values)], np.maximum(values, 1))
            self._descend(scales, unit, aim)
            has_stalled = not is_first and before - self.best.loss <= 1e-13 * unit
            has_stalled &= len(self.history) < problem.fit.iterations
            is_first = False
            if problem.plan(self.best.values):
                self.history.pop()
                self._accept(problem.evaluate(self.best.values))
                has_stalled = False

    def _units(self) -> tuple[Array, float]:
        """Of each parameter, from what a small step does to the last frame and the target; and of the loss."""
        problem, values = self._problem, self.best.values
        trial, _, masses, loss = problem.forward(problem.trial(values))
        wanted = np.exp if problem.fit.loss == "kl" else np.asarray
        scales, total, sway = [], np.abs(masses).sum() or 1, 0.0
        for value, (_, above, step, _, is_rough) in zip(values, problem.neighbours(trial, values), strict=False):
            moved = np.abs(problem.last_frame(above) - masses).sum() / total
            moved += np.abs(wanted(above.target) - wanted(trial.target)).sum() / (wanted(trial.target).sum() or 1)
            most = 3 * max(abs(value), step * (1e2 if is_rough else 1e5))
            scales.append(min(_REACH * step / moved, most) if moved > 1e-12 else most / 10)
            sway = max(sway, moved * most / step)
        self.blindness = self._why_blind(masses, wanted(trial.target), sway, loss.unit)
        if not problem.fit.potential:
            return np.array(scales), loss.unit
        shares = [np.abs(each[: len(masses)]) for each in (trial.start, masses, wanted(trial.target))]
        visits = np.mean([each / (each.sum() or 1) for each in shares], axis=0)[problem.inside]
        return np.append(scales, energy_unit(trial.dynamics) / np.sqrt(visits + 0.1 / len(visits))), loss.unit

    def _why_blind(self, masses: Array, target: Array, sway: float, unit: float) -> str:
        """`sway` is how far a large change of any parameter would move the two, in L1."""
        fit = self._problem.fit
        if fit.loss in ("kl", "l2") and masses.sum() < _FAINT * target.sum():
            return "next to no mass is left in the last frame; start from values that keep more"
        if fit.loss == "l2" and np.minimum(masses / masses.sum(), target / target.sum()).sum() < _FAINT:
            return 'the last frame misses the target, so "l2" cannot tell how far off it is; start nearer, or use "kl"'
        if sway < _FAINT and not fit.potential and self.history[0].loss - self.best.loss < _FAINT * unit:
            return "the last frame does not respond to the parameters; start elsewhere, or end earlier"
        return ""

    def _descend(self, scales: Array, unit: float, aim: float) -> None:
        from scipy.optimize import Bounds, minimize

        origin = lowest = self.best
        leashes = np.where(np.arange(len(scales)) < len(self._problem.names), _LEASH, np.inf)

        def objective(moves: Array) -> tuple[float, Array]:
            nonlocal lowest
            values = origin.values + scales * moves
            try:
                latest = self._problem.evaluate(values) if moves.any() else origin
            except FpsolveError as error:  # a parabola in its place sends the line search three quarters back
                self.obstacle, best = str(error), self.best
                return (
                    best.loss + abs(best.gradient @ (values - best.values))
                ) / unit, -3 * best.gradient * scales / unit
            lowest = min(lowest, latest, key=lambda each: each.loss)  # even a failed line search may find one
            return latest.loss / unit, latest.gradient * scales / unit

        def record(moves: Array) -> None:
            if lowest.loss < self.best.loss:
                self._accept(lowest)
            is_flat = np.linalg.norm(self.best.gradient * scales) <= aim * unit
            if is_flat or (np.abs(moves) >= leashes).any() or len(self.history) >= self._problem.fit.iterations:
                raise StopIteration

        options = {"maxiter": self._problem.fit.iterations, "ftol": 1e-14, "gtol": 0, "maxcor": 20, "maxls": 15}
        minimize(
            objective,
            np.zeros(len(scales)),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(-leashes, leashes),
            callback=record,
            options=options,
        )
        if lowest.loss < self.best.loss and len(self.history) < self._problem.fit.iterations:
            self._accept(lowest)
