"""A parameter's effect on the generator, the start and the target, by central differences with an adaptive step.

The step is chosen from formulas at the cells, with no solve, so it can be one that leaves some nine digits.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.adjoints.forward_model import ForwardModel
from fpsolve.adjoints.sensitivities import exchange
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import instant

FIRST_STEP = 1e-5  # of the value
_LEAST_CHANGE = 5e-9  # in what changes most, for round-off's sake
_MOST_CURVATURE = 3e-4  # the second difference over the first, whose square is the error
_CHANGE_AT_A_JUMP = 0.1  # where one moves, since a cell's mean follows it in small stairs
_MOST_TRIES = 8


class CentralDifference(NamedTuple):
    below: ForwardModel
    above: ForwardModel
    step: float
    has_effect: bool
    moves_jump: bool


class RelativeChange:
    """Measures how models differ from a centre, cell by cell and whatever links their generators have."""

    def __init__(self, centre: ForwardModel) -> None:
        self._centre, self._known = centre, dict[str, tuple[Array, Array]]()

    @cached_property
    def _probe(self) -> Array:
        return np.random.default_rng(0).random(self._centre.space.size)

    def __call__(self, model: ForwardModel) -> Array:
        changes = []
        for part in model.changed:
            if part not in self._known:
                centre = self._samples(self._centre, part)
                self._known[part] = centre, self._sizes(centre, part)
            centre, sizes = self._known[part]
            changes.append(((self._samples(model, part) - centre) / sizes).ravel())
        return np.concatenate(changes)

    def _samples(self, model: ForwardModel, part: str) -> Array:
        """Numbers that any change of the part would move. Jumps, losses and sources each have a row."""
        if part != "equation":
            return model.start if part == "initial" else model.target
        if not model.case.has_adjoint:
            return self._changes(model)
        generators = _generators(model)
        rows = [[each.with_exchange(()) @ self._probe for each in generators]]
        if generators[0].sinks:
            rows += map(list, zip(*map(exchange, generators), strict=True))
        return np.block(rows)

    def _changes(self, model: ForwardModel) -> Array:
        """The rates of change of a state that is like the start, but rough and nowhere empty."""
        centre, state = self._centre, self._centre.first_state.copy()
        volumes = centre.domain.volumes * centre.scheme.free
        state[: len(volumes)] = (
            (centre.start + 0.1 * centre.case.mass * volumes / volumes.sum()) * (1 + self._probe) / 2
        )
        return np.array([model.system.change(state, time, None, self._euler_step) for time in model.times[::3]])

    @cached_property
    def _euler_step(self) -> float:
        """One for which an advection is limited."""
        system = self._centre.system
        return (
            1 / system.courant_rate(0.0, system.stiffness(self._centre.first_state, 0.0))
            if system.scheme.has_advection
            else 0.0
        )

    def _sizes(self, samples: Array, part: str) -> Array:
        """Each has a floor, so that one near 0 does not count for too much."""
        sizes = np.abs(samples)
        if part != "equation" or not self._centre.case.has_adjoint:
            are_logarithms = part == "target" and samples.min() < 0
            return sizes + (1.0 if are_logarithms else sizes.max() or 1.0)
        jumps = sizes[0] + np.abs(np.concatenate([each.exit_rates for each in _generators(self._centre)]))
        floor = np.median(jumps[:: 1 + len(jumps) // 500]) or jumps.max() or 1.0
        return np.array([jumps + floor, *(row + (row.max() or 1.0) for row in sizes[1:])])


def _generators(model: ForwardModel) -> list[Generator]:
    return [model.generator(instant(time)) for time in model.times[::3]]


def adaptive_difference(
    moved: Callable[[float], ForwardModel], measure: RelativeChange, step: float
) -> CentralDifference:
    """`moved` gives the model at a distance from the centre, and `step` is a first guess."""
    found, least, has_shrunk, moves_jump = None, _LEAST_CHANGE, False, False
    for tries_left in reversed(range(_MOST_TRIES)):
        try:
            below, above = moved(-step), moved(step)
            down, up = measure(below), measure(above)
        except InputError:
            if found:
                break
            if not tries_left:
                raise
            step, has_shrunk = step / 30, True
            continue
        change, curvature = max(np.abs(down).max(), np.abs(up).max()), np.abs(down + up).max()
        moves_jump = moves_jump or (_averages_a_jump(above) and (change == 0 or curvature > 0.01 * change))
        found = CentralDifference(below, above, step, change > 0, moves_jump)
        if moves_jump:
            if _CHANGE_AT_A_JUMP / 3 < change < 3 * _CHANGE_AT_A_JUMP:
                break
            step *= min(_CHANGE_AT_A_JUMP / (change or 1e-9), 10)
        elif change < _LEAST_CHANGE and not has_shrunk and (change or step < FIRST_STEP):
            step = step * min(100 * _LEAST_CHANGE / change, 1e4) if change else FIRST_STEP
            least = _LEAST_CHANGE / 100  # a faint effect may curve before it is any larger
        elif curvature > _MOST_CURVATURE * change and change > 10 * least:
            step, has_shrunk = step * max(_MOST_CURVATURE / 5 * change / curvature, 3 * least / change), True
        else:
            break
    assert found
    return found


def _averages_a_jump(model: ForwardModel) -> bool:
    """Whether a changed part has a field that may jump, and of which the cells then take their means."""
    case = model.case
    others: list[Field | None] = [field for term in case.terms.others for field in term.coefficients]
    fields = {"equation": others, "initial": [case.start_density], "target": [case.target_density]}
    return any(field and field.may_jump for part in model.changed for field in fields[part])
