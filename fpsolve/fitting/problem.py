"""The loss of a case with a `[fit]` as a function of one vector, and its gradient by the adjoint."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.fields import instant
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.sampling import at_centres
from fpsolve.discrete.timetable import STEADY, Timetable, survey
from fpsolve.errors import InputError, SolverError
from fpsolve.fitting import heights
from fpsolve.fitting.exponential import Exponential
from fpsolve.fitting.losses import Loss, measure
from fpsolve.fitting.neighbours import FIRST_STEP, Gauge, Neighbours, find_neighbours
from fpsolve.fitting.passes import WORTH_THREADS
from fpsolve.fitting.trail import Trail
from fpsolve.fitting.trial import Stage, Trial
from fpsolve.geometry.table import Table
from fpsolve.machine import CORES, in_parallel
from fpsolve.model.case import Case
from fpsolve.model.fit import TUNED
from fpsolve.solvers.driven import magnus_moments

_FEW = 4  # named parameters
_MOST_STAGES = 1 << 15
_MOST_JUMPS = 1e11  # of a mean path; the adjoint's round-off grows with them
_MOST_NEGATIVE = 0.02  # of the mass, which the unlimited flux may make


class Forward(NamedTuple):
    trial: Trial
    trail: Trail[tuple[int, Array], Exponential]
    masses: Array
    loss: Loss


@dataclass(frozen=True, eq=False)
class Evaluation:
    values: Array
    loss: float
    gradient: Array


class Problem:
    """The vector holds the fit's parameters; and then, if the fit varies it, the potential in each cell inside."""

    def __init__(self, case: Case) -> None:
        assert case.fit
        assert case.times is not None
        self.case, self.fit, self.names, self._end = case, case.fit, case.fit.parameters, float(case.times[-1])
        self._parts = [[part for part in TUNED if case.depends(part, name)] for name in self.names]
        self._timetable = self._survey(case)
        self._first = Trial(case, case.space, self._timetable.samples)
        self.start = np.array([case.parameters[name] for name in self.names])
        self.steps = FIRST_STEP * np.where(self.start, np.abs(self.start), 1)
        self.is_rough = False
        if self.fit.potential:
            heights.require_two_point_rates(self._first.dynamics)
            self.start = np.append(self.start, at_centres(case.terms.potential, case.space)[self.inside])
        self._stages, self._splits = [Stage(instant(0), self._end)], 1
        self.plan(self.start)

    @property
    def inside(self) -> Array:
        return self._first.landscape.inside

    def case_at(self, values: Array) -> Case:
        potential: Any = self.on_cells(values, math.inf) if self.fit.potential else None
        if self.fit.potential and not (self.case.mesh or self.case.grid.axes):  # the cells are a table's
            potential = Table(self.case.lattice, potential)
        return self.case.at(dict(zip(self.names, values[: len(self.names)].tolist(), strict=True)), potential)

    def on_cells(self, vector: Array, outside: float) -> Array:
        """The potential's part of a vector, in the cells' shape."""
        cells = np.full(len(self.inside), outside)
        cells[self.inside] = vector[len(self.names) :]
        return cells.reshape(self._first.space.shape)

    def trial(self, values: Array) -> Trial:
        if np.array_equal(values, self.start):
            return self._first
        return Trial(self.case_at(values), self._first.space, self._timetable.samples)

    def _survey(self, case: Case) -> Timetable:
        return survey(case.terms, case.space, self._end) if case.terms.is_driven else STEADY

    def plan(self, values: Array) -> bool:
        """Make the steps in time short enough for these values, and say whether they changed.

        They stay fixed in between, so that the loss is smooth.
        """
        if not self.case.terms.is_driven:
            return False
        trial, earlier = self.trial(values), self._stages
        tolerance = float(np.clip(max(trial.space.extent) ** -2.0, 1e-5, 3e-4)) * trial.case.mass
        if len(earlier) > 1 and np.abs(self._gap(trial, self._timetable, self._splits)).sum() < 2 * tolerance:
            return False
        timetable, splits = self._survey(trial.case), 1
        while (gap := np.abs(self._gap(trial, timetable, splits)).sum()) > tolerance:
            splits = math.ceil(splits * min(max(1.1 * (gap / tolerance) ** 0.25, 1.5), 4))
        self._timetable, self._splits, self._stages = timetable, splits, _stages(timetable, splits)
        return True

    def _gap(self, trial: Trial, timetable: Timetable, splits: int) -> Array:
        rough, fine = (_follow(trial, _stages(timetable, count)).end[1] for count in (splits, 2 * splits))
        return (rough - fine)[: trial.space.size]

    def last_frame(self, trial: Trial) -> Array:
        return _follow(trial, self._stages).end[1][: trial.space.size]

    def forward(self, trial: Trial) -> Forward:
        target, trail = trial.target, _follow(trial, self._stages)
        masses = trail.end[1][: trial.space.size]
        if not -masses[masses < 0].sum() < _MOST_NEGATIVE * trial.case.mass:
            raise SolverError("along an axis with no noise, the density gets too sharp for the cells; add more", "fit")
        return Forward(trial, trail, masses, measure(self.fit.loss, masses, target, trial.landscape))

    def evaluate(self, values: Array) -> Evaluation:
        (trial, trail, masses, loss), (neighbours, nudged) = self._with_sides(self.trial(values), values)
        if (
            trial.operator(self._stages[-1].moment).exit_rates[: len(masses)] @ masses * self._end
            > _MOST_JUMPS * trial.case.mass
        ):
            return Evaluation(values.copy(), loss.value, self._by_differences(trial, values))
        gradient, count, sinks = np.zeros(len(values)), len(self.names), len(trial.start) - len(masses)
        # Where no mass leaves, a constant does nothing to the slopes but add round-off, which long times magnify.
        level = 0.0 if sinks else float(loss.by_masses @ masses / masses.sum())
        adjoint = np.append((loss.by_masses - level) * self.inside, np.zeros(sinks))
        for stage, exponential in zip(reversed(self._stages), reversed(trail), strict=True):
            operator, is_final = exponential.operator, stage is self._stages[0]
            earlier, slopes = exponential.pull_back(adjoint, operator, is_final=is_final)
            effect = partial(_effect, exponential, adjoint, slopes)
            for k, (below, above, step, *_) in enumerate(neighbours):
                change = 0.0
                if "equation" in above.changed:
                    change += effect(below.operator(stage.moment), above.operator(stage.moment))
                if is_final:
                    change += (earlier + level) @ (above.start - below.start)
                    change += loss.by_target @ (above.target - below.target)
                gradient[k] += change / (2 * step)
            if nudged:
                low, high = (each.operator(stage.moment) for each in nudged)
                changes = slopes[0] * (high.forward - low.forward) + slopes[1] * (high.backward - low.backward)
                gradient[count:] += heights.by_cell(trial.dynamics, operator, changes, 2 * self._nudge)[self.inside]
            adjoint = earlier
        return Evaluation(values.copy(), loss.value, gradient)

    def _with_sides(self, trial: Trial, values: Array) -> tuple[Forward, tuple[Iterable[Neighbours], list[Trial]]]:
        """The solve, and the trials beside it. A few are sampled meanwhile; many wait, to spare the memory."""
        moment, is_few = self._stages[0].moment, len(self.names) <= _FEW

        def sides() -> tuple[Iterable[Neighbours], list[Trial]]:
            nudged = [self._nudged(trial, values, way) for way in (-1, 1)] if self.fit.potential else []
            for each in nudged:
                each.operator(moment)
            neighbours = self.neighbours(trial, values)
            return list(neighbours) if is_few or len(self._stages) > 1 else neighbours, nudged

        if CORES == 1 or trial.space.size < WORTH_THREADS:
            return self.forward(trial), sides()
        _ = trial.operator(moment), trial.start, trial.target  # which both need
        tasks: list[Callable[[], object]] = [partial(self.forward, trial), sides]
        forward, beside = in_parallel(lambda task: task(), tasks)
        return forward, beside

    def _by_differences(self, centre: Trial, values: Array) -> Array:
        """For times so long that round-off swamps the adjoint's steps from cell to cell. The solve keeps its digits."""
        if self.fit.potential:
            cause = f"paths make over {_MOST_JUMPS:.0e} jumps between cells, and round-off would swamp the gradient"
            raise SolverError(f"{cause} in the potential's values; end earlier, or name its parameters", "time")
        sides = self.neighbours(centre, values)
        return np.array(
            [(self.forward(up).loss.value - self.forward(down).loss.value) / (2 * step) for down, up, step, *_ in sides]
        )

    def neighbours(self, centre: Trial, values: Array) -> Iterator[Neighbours]:
        gauge = Gauge(centre)
        for k, name in enumerate(self.names):
            try:
                found = find_neighbours(partial(self._moved, centre, values, k), gauge, float(self.steps[k]))
            except InputError as error:
                cause = f"'{name}' cannot be varied both ways from {values[k]:g}: {error}"
                raise InputError(cause, "fit.parameters") from None
            self.steps[k] = found.step if found.has_effect else self.steps[k]
            self.is_rough |= found.is_rough
            yield found

    def _moved(self, centre: Trial, values: Array, k: int, distance: float) -> Trial:
        moved = values.copy()
        moved[k] += distance
        return Trial(self.case_at(moved), centre.space, centre.times, centre, self._parts[k])

    @cached_property
    def _nudge(self) -> Array:
        return 3e-6 * heights.energy_unit(self._first.dynamics) * heights.nudge(self._first.dynamics)

    def _nudged(self, centre: Trial, values: Array, way: int) -> Trial:
        moved = values + way * np.append(np.zeros(len(self.names)), self._nudge[self.inside])
        return Trial(self.case_at(moved), centre.space, centre.times, centre, ["equation"])

    def require_smooth_effects(self, first: Evaluation) -> None:
        """Refuse parameters that move a switch in time, or that do nothing, even once the others have moved."""
        count = len(self.names)
        for k, name in enumerate(self.names if self.case.terms.is_driven else ()):
            cuts = self._survey(self._moved(self._first, self.start, k, self.steps[k]).case).cuts
            shifts = np.abs(cuts[:, None] - self._timetable.cuts).min(axis=1) / self._end
            if ((shifts > 1e-10) & (shifts < 1e-4)).any():
                raise InputError(f"'{name}' moves a jump in time; smooth that, as with tanh", "fit.parameters")
        if first.gradient[:count].all():
            return
        moved = self.start.copy()
        moved[:count] += 137 * self.steps
        here, there = (self.neighbours(self.trial(values), values) for values in (self.start, moved))
        for name, *found in zip(self.names, here, there, strict=True):
            if not any(each.has_effect for each in found):
                cause = "has no effect on the cells; if it moves a jump or a wall, smooth that, as with tanh"
                raise InputError(f"a small change of '{name}' {cause}", "fit.parameters")


def _stages(timetable: Timetable, splits: int) -> list[Stage]:
    if 2 * splits * (len(timetable.cuts) - 1) > _MOST_STAGES:
        raise SolverError(f"the coefficients change too fast for {_MOST_STAGES // 2:,} steps in time", "fit")
    steps = (step for piece in pairwise(timetable.cuts) for step in pairwise(np.linspace(*piece, splits + 1).tolist()))
    return [Stage(moment, (end - now) / 2) for now, end in steps for moment in magnus_moments(now, end - now)]


def _follow(trial: Trial, stages: list[Stage]) -> Trail[tuple[int, Array], Exponential]:
    def step(state: tuple[int, Array]) -> tuple[tuple[int, Array], Exponential]:
        done, masses = state
        exponential = Exponential(trial.operator(stages[done].moment), masses, stages[done].span, trial.equilibrium)
        return (done + 1, exponential.end), exponential

    return Trail(step, (0, trial.start), len(stages))


def _effect(exponential: Exponential, adjoint: Array, slopes: Array, below: Operator, above: Operator) -> float:
    """Of going from one operator to the other, on the loss. One with links of its own needs slopes of its own."""
    own = exponential.operator.links or ()
    are_alike = [
        len(own) == len(each.links or ()) and all(map(np.array_equal, own, each.links or ())) for each in (below, above)
    ]
    if all(are_alike):
        return float(slopes[0] @ (above.forward - below.forward) + slopes[1] @ (above.backward - below.backward))
    low, high = (
        np.sum(exponential.pull_back(adjoint, each, is_final=False)[1] * each.stencil[:2]) for each in (below, above)
    )
    return float(high - low)
