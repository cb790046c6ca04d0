"""Scaling of the variables and the loss, so that all parameters matter alike.

A parameter's unit comes from what a small step of it does to the last frame and the target.
"""

from typing import NamedTuple

import numpy as np

from fpsolve.adjoints.objective import Objective
from fpsolve.adjoints.potential_gradient import energy_unit
from fpsolve.runtime.arrays import Array

UNIT_CHANGE = 0.3  # by how much one unit of a parameter moves the last frame, in L1
_NEGLIGIBLE = 1e-6  # a share of the mass that guides no fit


class Scaling(NamedTuple):
    """The unit of each entry of the vector, and of the loss. `plateau` is why a flat loss would say nothing."""

    scales: Array
    loss: float
    plateau: str


def scaling_at(objective: Objective, values: Array, gain: float) -> Scaling:
    """`gain` is by how much the loss has fallen on the way to these values."""
    model, *_, masses, loss = forward = objective.forward(objective.model(values))
    target, scales = model.target_masses, []
    mass = np.abs(masses).sum() or target.sum() or 1.0
    largest_effect = 0.0  # how far a large change of any parameter would move the last frame and the target
    sizes = np.maximum(np.abs(values), np.abs(objective.start))
    for size, (_, above, step, _, moves_jump) in zip(sizes, objective.differences(model, values), strict=False):
        moved = np.abs(forward.masses_of(above) - masses).sum() / mass
        moved += np.abs(above.target_masses - target).sum() / (target.sum() or 1)
        most = 3 * max(size, step * (1e2 if moves_jump else 1e5))
        scales.append(min(UNIT_CHANGE * step / moved, most) if moved > 1e-12 else most / 10)
        largest_effect = max(largest_effect, moved * most / step)
    if objective.fit.potential:
        shares = [np.abs(each) for each in (model.start, masses, target)]
        visits = np.mean([each / (each.sum() or 1) for each in shares], axis=0)[objective.inside]
        scales += list(energy_unit(model.scheme) / np.sqrt(visits + 0.1 / len(visits)))
    is_inert = largest_effect < _NEGLIGIBLE and not objective.fit.potential and gain < _NEGLIGIBLE * loss.unit
    # W₂ sees how far off a density is, so one unit goes that share of the whole way, and not of the density's width.
    reach = max(loss.value / loss.unit, 1) ** 0.5 if objective.fit.loss == "w2" else 1
    return Scaling(
        reach * np.array(scales), reach**2 * loss.unit, _plateau(objective.fit.loss, masses, target, is_inert=is_inert)
    )


def _plateau(loss: object, masses: Array, target: Array, *, is_inert: bool) -> str:
    if loss in ("kl", "l2") and masses.sum() < _NEGLIGIBLE * target.sum():
        return "next to no mass is left in the last frame; start from values that keep more"
    if loss == "l2" and np.minimum(masses / masses.sum(), target / target.sum()).sum() < _NEGLIGIBLE:
        return 'the last frame misses the target, so "l2" cannot tell how far off it is; start nearer, or use "kl"'
    return "the last frame does not respond to the parameters; start elsewhere, or end earlier" if is_inert else ""
