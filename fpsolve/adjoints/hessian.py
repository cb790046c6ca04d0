"""The loss's Hessian at the best values, by least squares on the secants that the optimiser has already paid for."""

import numpy as np

from fpsolve.adjoints.objective import Evaluation, Objective
from fpsolve.adjoints.optimiser import Minimisation
from fpsolve.adjoints.scaling import Scaling
from fpsolve.errors import FpsolveError
from fpsolve.runtime.arrays import Array

_NOISE, _NOISE_OF_LIMITERS, _NOISE_AT_A_JUMP = 1e-9, 1e-5, 3e-3  # of a gradient, in the units
_TOLERANCE = 2  # for the bound on the Newton step's relative error, which is several times too long
_TOUCHED = 0.03  # the share of a flat direction that leaves a parameter undetermined
_MOST_PROBES = 30


def inverse_hessian(objective: Objective, outcome: Minimisation, scaling: Scaling) -> tuple[Array, Array]:
    """In the units, along the directions in which the loss curves up; and which parameters those determine.

    A secant of length s is off by about s + noise/s. While the history has none that is good enough in some
    direction, one more gradient is taken in the worst.
    """
    best, least = outcome.best, _NOISE if objective.case.has_adjoint else _NOISE_OF_LIMITERS
    noise = _NOISE_AT_A_JUMP if objective.moves_jump else least
    step, rows = np.sqrt(noise), list(outcome.comparable)
    for _ in range(_MOST_PROBES + 1):
        hessian, directions, errors = _from_secants(rows, best, scaling, noise)
        curvatures, axes = np.linalg.eigh(hessian)
        effects = errors * np.linalg.norm(directions @ axes / np.maximum(curvatures, step), axis=1)
        if not len(unexplored := directions[(effects > _TOLERANCE) & (errors > 4 * step)]):
            break
        try:
            rows.append(objective.evaluate(best.values + step * scaling.scales * unexplored[-1]))
        except FpsolveError:  # at the edge of what is valid
            break
        if len(unexplored) > _MOST_PROBES:
            break
    if len(unexplored):
        return np.zeros_like(hessian), np.zeros(len(hessian), bool)
    is_curved = curvatures > min(step / 2, 1e-3) * max(curvatures[-1], 0)
    inverse = axes[:, is_curved] / curvatures[is_curved] @ axes[:, is_curved].T
    return inverse, np.linalg.norm(axes[:, ~is_curved], axis=1) < _TOUCHED


def _from_secants(
    rows: list[Evaluation], best: Evaluation, scaling: Scaling, noise: float
) -> tuple[Array, Array, Array]:
    """The Hessian; orthogonal directions (direction, parameter); and the error of its product with each."""
    steps = np.array([(row.values - best.values) / scaling.scales for row in rows])
    changes = np.array([(row.gradient - best.gradient) * scaling.scales / scaling.loss for row in rows])
    weights = 1 / (np.sum(steps**2, axis=1, keepdims=True) + noise)
    padding = np.zeros((len(best.values),) * 2)  # so that a short history too has every direction
    left, sizes, directions = np.linalg.svd(np.vstack([steps * weights, padding]), full_matrices=False)
    errors = 1 / np.maximum(sizes, 1e-3)
    products = (left[: len(rows)].T @ (changes * weights)) * errors[:, None] @ directions.T
    # Each entry off the diagonal is known from two directions, and the better one counts for more.
    trust = errors**2 / np.add.outer(errors**2, errors**2)
    return directions.T @ (trust * products + (trust * products).T) @ directions, directions, errors
