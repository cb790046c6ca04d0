"""The maximum of the likelihood, with its statistical and its numerical errors.

Far from it the steps are those of Berndt, Hall, Hall and Hausman, who take the covariance of the trials' scores for the
Hessian. Near it, BFGS updates correct that. The standard errors come from the observed information.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fpsolve.adjoints.exit_times.likelihood import MOST_DENSITY, Likelihood, Scored
from fpsolve.adjoints.objective import Evaluation
from fpsolve.adjoints.optimiser import Minimisation, Status
from fpsolve.adjoints.uncertainty import PER_WIDENING, FitErrors, WiderCells
from fpsolve.config.case import Case
from fpsolve.errors import FpsolveError
from fpsolve.runtime.arrays import Array

# Newton decrements g·H⁻¹g. Their roots are distances in the standard deviations that a single trial would leave.
_FAR, _NEAR, _CONVERGED, _AT_A_STALL = 0.02, 2e-4, 2e-8, 1e-5
_LONGEST = 2.0  # step, in those units
_NOISE = 2e-6  # of the loss, since the steps in time move with the delay
_MOST_BACKTRACKS = 25
_PROBE = 3e-3  # the difference for the Hessian, in those units
_FLAT = 1e-7  # the least eigenvalue of the Hessian in its own units, for a direction that the trials determine
_DEPENDENT = 2e-6  # likewise of the scores' covariance, in which an exact symmetry stands clear of the noise


class Estimate(NamedTuple):
    outcome: Minimisation
    errors: FitErrors
    standard_errors: Array


def estimate(case: Case, wider: WiderCells | None, on_progress: Callable[[int, float], object]) -> Estimate:
    assert case.fit and case.fit.data
    search, count = _Search(Likelihood(case, case.space), case.fit.iterations, on_progress), case.fit.data.count
    search.run(_FAR)  # long steps in time are good enough for that
    search.go_on_with(search.likelihood.with_density(2 * search.likelihood.density))
    while True:
        status, best = search.run(_CONVERGED), search.best
        finer = search.likelihood.with_density(2 * search.likelihood.density)
        of_steps = _change(finer, best, 16 / 15)
        shift = float(of_steps.gradient @ _inverse(search.hessian)[0] @ of_steps.gradient)
        if status != "converged" or finer.density > MOST_DENSITY or shift <= min(1e-7, 1e-3 / count):
            break
        search.go_on_with(finer)
    changes = [of_steps, _of_cells(search.likelihood, best)]
    if wider:
        changes.append(_change(replace(search.likelihood, space=wider.lattice), best, PER_WIDENING))
    outcome = Minimisation(search.history, best, status, search.obstacle, "", None, search.history)
    gradient, unknown = np.abs([each.gradient for each in changes]).sum(axis=0), np.full(len(best.values), np.inf)
    errors = FitErrors(unknown, sum(abs(each.loss) for each in changes), gradient)
    if status != "converged" or not np.isfinite(gradient).all():
        return Estimate(outcome, errors, unknown)
    inverse, is_known = _inverse(_observed_hessian(search.likelihood, best, search.hessian))
    is_known &= _inverse(search.information, _DEPENDENT)[1]
    shifts = sum(np.abs(inverse @ each.gradient) for each in (best, *changes))
    spreads = np.sqrt(inverse.diagonal())
    # One parameter's shift may vanish by luck.
    shifts = np.maximum(shifts, 0.1 * spreads * np.max(shifts / (spreads + 1e-300)))
    errors = errors._replace(parameters=np.where(is_known, shifts, np.inf))
    return Estimate(outcome, errors, np.where(is_known, spreads / np.sqrt(count), np.inf))


class _Search:
    def __init__(self, likelihood: Likelihood, iterations: int, on_progress: Callable[[int, float], object]) -> None:
        self.likelihood, self._iterations, self._on_progress = likelihood, iterations, on_progress
        self.history, self.obstacle = list[Evaluation](), ""
        self._accept(likelihood(likelihood.start, with_scores=True))
        likelihood.require_differentiable()

    def _accept(self, found: Scored) -> None:
        if found.scores is not None:
            centred = found.scores - found.gradient * (len(found.scores) > 4 * len(found.values))
            self.hessian = self.information = centred.T @ centred / len(centred)
        elif (
            curvature := (step := found.values - self.best.values) @ (change := found.gradient - self.best.gradient)
        ) > 0:
            product = self.hessian @ step
            self.hessian = (
                self.hessian + np.outer(change, change) / curvature - np.outer(product, product) / (step @ product)
            )
        self.best: Scored = found
        self.history.append(Evaluation(found.values, found.loss, found.gradient))
        self._on_progress(len(self.history), found.loss)

    def go_on_with(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.history.pop()
        self._accept(likelihood(self.best.values, with_scores=self.best.scores is not None))

    def run(self, enough: float) -> Status:
        while self._iterations > 1:
            direction = -_inverse(self.hessian)[0] @ self.best.gradient
            if (decrement := -float(direction @ self.best.gradient)) <= enough:
                return "converged"
            if len(self.history) >= self._iterations:
                return "out of iterations"
            if not (found := self._line_search(direction, decrement)):
                return "converged" if decrement <= _AT_A_STALL else "stalled"
            self._accept(found)
        return "evaluated"

    def _valid_share(self, direction: Array, longest: float) -> float:
        """It keeps well clear of invalid values, since beside them a single trial outweighs all the others."""
        for halvings in range(_MOST_BACKTRACKS):
            try:
                self.likelihood.require_valid(self.best.values + longest / 2**halvings * direction)
            except FpsolveError as error:
                self.obstacle = str(error)
            else:
                break
        return longest / 2**halvings * (0.6 if halvings else 1)

    def _line_search(self, direction: Array, decrement: float) -> Scored | None:
        """Armijo's, which also backs away from values that are invalid."""
        share = self._valid_share(direction, min(1.0, _LONGEST / decrement**0.5)) if decrement > _FAR else 1.0
        for _ in range(_MOST_BACKTRACKS):
            if share**2 * decrement < _CONVERGED / 10:
                break
            try:
                found = self.likelihood(self.best.values + share * direction, with_scores=decrement > _NEAR)
            except FpsolveError as error:
                self.obstacle, share = str(error), share / 2
                continue
            rise = found.loss - self.best.loss
            is_flatter = abs(found.gradient @ direction) < 0.9 * decrement
            if rise <= -1e-4 * share * decrement or (rise <= _NOISE and is_flatter):
                return found
            share *= float(np.clip(share * decrement / 2 / (rise + share * decrement), 0.1, 0.5))
        return None


def _inverse(hessian: Array, flat: float = _FLAT) -> tuple[Array, Array]:
    """Along the directions in which the loss curves up; and which parameters those determine."""
    scales = np.sqrt(np.abs(hessian.diagonal())) + 1e-300
    curvatures, axes = np.linalg.eigh(hessian / scales / scales[:, None])
    is_curved = curvatures > flat
    kept = axes[:, is_curved] / np.where(scales > 1e-150, scales, np.inf)[:, None]
    return kept / curvatures[is_curved] @ kept.T, np.linalg.norm(axes[:, ~is_curved], axis=1) < 0.03


def _observed_hessian(likelihood: Likelihood, best: Scored, rough: Array) -> Array:
    """By differences of the gradient along directions that the `rough` one makes conjugate.

    Where that is flat, or no step is valid, it stands as it is.
    """
    scales = np.sqrt(rough.diagonal()) + 1e-300
    curvatures, axes = np.linalg.eigh(rough / scales / scales[:, None])
    steps = (
        (axes[:, curvatures > _FLAT] * _PROBE / np.sqrt(curvatures[curvatures > _FLAT])).T * (scales > 1e-150) / scales
    )
    changes = steps @ rough
    for step, change in zip(steps, changes, strict=True):
        for way in (1, -1):
            with suppress(FpsolveError):
                change[:] = way * (likelihood(best.values + way * step).gradient - best.gradient)
                break
    within, duals = changes @ steps.T, steps @ rough / _PROBE**2
    return duals.T @ ((within + within.T) / 2) @ duals


def _change(other: Likelihood, best: Scored, factor: float) -> Evaluation:
    """The exact loss and gradient less those found, from what another discretisation gives. Unknown, they are inf."""
    try:
        found = other(best.values)
    except FpsolveError:
        return Evaluation(best.values, np.inf, np.full(len(best.values), np.inf))
    return Evaluation(best.values, factor * (found.loss - best.loss), factor * (found.gradient - best.gradient))


def _of_cells(likelihood: Likelihood, best: Scored) -> Evaluation:
    """Half as much again as Richardson's rule gives at second order. A grid is coarsened if it can be."""
    case, space = likelihood.case, likelihood.space
    if case.mesh or min(space.shape) < 24:
        return _change(replace(likelihood, space=space.subdivide(space.volumes, 2)[0]), best, 2.0)
    return _change(
        replace(likelihood, space=case.lattice.with_shape([(count + 1) // 2 for count in space.shape])), best, -0.5
    )
