"""The loss of a case with a `[fit]`, and its gradient, as functions of one vector."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fpsolve.adjoints.differences import FIRST_STEP, CentralDifference, RelativeChange, adaptive_difference
from fpsolve.adjoints.forward_model import ForwardModel, parts_using
from fpsolve.adjoints.potential_gradient import PotentialDifference, coloured_steps, require_two_point_rates
from fpsolve.adjoints.replayed_steps import ReplayedSteps
from fpsolve.adjoints.reverse_pass import ForwardSolve, Steps
from fpsolve.adjoints.time_grid import TimeGrid
from fpsolve.config.case import Case
from fpsolve.discretisation.scheme import Regime
from fpsolve.errors import FpsolveError, InputError, SolverError
from fpsolve.fields.table import Table
from fpsolve.levels.pilot import regime_of
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import prefetch
from fpsolve.terms.sampled import instant

_MOST_JUMPS = 1e11  # of a mean path; the adjoint's round-off grows with them
_WORTH_A_THREAD = 20_000  # cells
_SLIGHT_UNDERSHOOT = 5e-3  # of the mass
_MOST_FLUX_CHANGES = 3  # since the best values under each flux may call for the other
_FEW = 4  # parameters whose differences are sampled during the solve; more wait, to spare the memory


@dataclass(frozen=True, eq=False)
class Evaluation:
    values: Array
    loss: float
    gradient: Array


class Objective:
    """The vector holds the fit's parameters; and then, if the fit varies it, the potential in each cell inside.

    It learns as it goes: each parameter's difference `steps`, and whether any `moves_jump`.
    """

    def __init__(self, case: Case) -> None:
        assert case.fit
        self.case, self.fit, self.names = case, case.fit, case.fit.parameters
        self.time_grid: Steps = (TimeGrid if case.has_adjoint else ReplayedSteps).of(case)
        self._parts = [parts_using(case, name) for name in self.names]
        self._first = ForwardModel(case, case.space, self.time_grid.breakpoints)
        self.start = np.array([case.parameters[name] for name in self.names])
        self.steps = FIRST_STEP * np.where(self.start, np.abs(self.start), 1)
        self.moves_jump, self._flux_changes = False, 0
        if self.fit.potential:
            require_two_point_rates(self._first.scheme)
            self._cell_steps = coloured_steps(self._first.scheme)
            self.start = np.append(self.start, case.terms.flux.potential.at_centres(case.space)[self.inside])
            # An array, unlike a formula, is extrapolated to the boundary.
            self._first = ForwardModel(self.case_at(self.start), case.space, self._first.breakpoints)
        self.plan(self.start)

    @property
    def inside(self) -> Array:
        return self._first.domain.inside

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

    def model(self, values: Array) -> ForwardModel:
        if np.array_equal(values, self.start):
            return self._first
        return ForwardModel(self.case_at(values), self._first.space, self.time_grid.breakpoints, self._first.regime)

    def is_valid(self, values: Array) -> bool:
        """As far as can be told without a solve."""
        try:
            model = self.model(values)
            _ = model.start, model.target
            for time in model.times:
                _ = (
                    model.generator(instant(time))
                    if self.case.has_adjoint
                    else model.system.stiffness(model.first_state, time)
                )
        except FpsolveError:
            return False
        return True

    def plan(self, values: Array) -> bool:
        """Suit the steps in time and the flux to these values, and say whether either changed."""
        model = self.model(values)
        earlier, self.time_grid = self.time_grid, self.time_grid.suited_to(model)
        has_other_steps = self.time_grid is not earlier  # and so perhaps other breakpoints, at which a model is sampled
        return self._change_flux(self.model(values) if has_other_steps else model) or has_other_steps

    def _change_flux(self, model: ForwardModel) -> bool:
        """To the high-order one where the noise is weak and the density needs no limiter, and back where it is not."""
        case, space, times, first = model.case, model.space, model.times, self._first
        if self.fit.potential or case.terms.nonlinear or self._flux_changes == _MOST_FLUX_CHANGES:
            return False
        is_weak = regime_of(case, times, model.domain, lambda: model.start / (case.mass or 1)).is_weak
        if is_weak == model.regime.is_weak:
            return False
        model = ForwardModel(case, space, model.breakpoints, Regime(is_weak))
        time_grid = self.time_grid.suited_to(model)
        masses = time_grid.solve(model)[1]
        if not -masses[masses < 0].sum() <= _SLIGHT_UNDERSHOOT * model.mass_scale(masses):
            return False
        self._first, self.time_grid = ForwardModel(first.case, space, first.breakpoints, model.regime), time_grid
        self._flux_changes += 1
        return True

    def forward(self, model: ForwardModel) -> ForwardSolve:
        return ForwardSolve.of(model, self.time_grid)

    def evaluate(self, values: Array) -> Evaluation:
        model = self.model(values)
        differences = self.differences(model, values)
        with ExitStack() as threads:
            if self.names and CORES > 1 and model.space.size > _WORTH_A_THREAD and isinstance(self.time_grid, TimeGrid):
                # Both threads need these, so they are cached first.
                _ = model.generator(self.time_grid.stages[0].average), model.start, model.target
                differences = threads.enter_context(closing(prefetch(differences, _FEW)))
            forward = self.forward(model)
            gradient = self._gradient(forward, differences, self._potential_difference(model, values))
        return Evaluation(values.copy(), forward.loss.value, gradient)

    def named_gradient(self, forward: ForwardSolve, values: Array) -> Array:
        """In the named parameters alone, of a solve at these values on any cells. It teaches the objective nothing."""
        if not self.names:
            return np.zeros(0)
        learner = copy(self)
        learner.steps = self.steps.copy()
        return self._gradient(forward, learner.differences(forward.model, values), None)

    def _gradient(
        self, forward: ForwardSolve, differences: Iterator[CentralDifference], potential: PotentialDifference | None
    ) -> Array:
        """Over very long times round-off swamps the adjoint's steps from cell to cell. The solve keeps its digits."""
        if self.case.has_adjoint and forward.jumps <= _MOST_JUMPS:
            return forward.gradient(differences, potential)
        if self.fit.potential:
            cause = f"paths make over {_MOST_JUMPS:.0e} jumps between cells, and round-off would swamp the gradient"
            raise SolverError(f"{cause} in the potential's values; end earlier, or name its parameters", "time")
        return np.array([forward.difference_quotient(each) for each in differences])

    def differences(self, centre: ForwardModel, values: Array) -> Iterator[CentralDifference]:
        measure = RelativeChange(centre)
        for k, name in enumerate(self.names):
            try:
                found = adaptive_difference(partial(self.moved, centre, values, k), measure, float(self.steps[k]))
            except InputError as error:
                cause = f"'{name}' cannot be varied both ways from {values[k]:g}: {error}"
                raise InputError(cause, "fit.parameters") from None
            self.steps[k] = found.step if found.has_effect else self.steps[k]
            self.moves_jump |= found.moves_jump
            yield found

    def moved(self, centre: ForwardModel, values: Array, k: int, distance: float) -> ForwardModel:
        """Beside the `centre`, which has these `values`, along parameter `k`."""
        moved = values.copy()
        moved[k] += distance
        return centre.beside(self.case_at(moved), self._parts[k])

    def _potential_difference(self, centre: ForwardModel, values: Array) -> PotentialDifference | None:
        if not self.fit.potential:
            return None
        move = np.append(np.zeros(len(self.names)), self._cell_steps[self.inside])
        below, above = (centre.beside(self.case_at(values + way * move), ["equation"]) for way in (-1, 1))
        return PotentialDifference(below, above, self._cell_steps)
