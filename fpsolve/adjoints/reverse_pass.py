"""A forward solve with its loss, and the reverse pass, which gives the loss's gradient in all parameters at once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from fpsolve.adjoints.differences import CentralDifference
from fpsolve.adjoints.exponential import TapedExponential
from fpsolve.adjoints.forward_model import ForwardModel
from fpsolve.adjoints.losses import LossValue, evaluate_loss
from fpsolve.adjoints.potential_gradient import PotentialDifference
from fpsolve.adjoints.replayed_steps import ReplayedSteps
from fpsolve.adjoints.sensitivities import entries
from fpsolve.adjoints.time_grid import Stages, TimeGrid
from fpsolve.errors import EmptiedError, InputError, SolverError
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.action import MOST_NEGATIVE
from fpsolve.integrators.exponential.driver import DRAINED
from fpsolve.runtime.arrays import Array

_MOST_UNDERSHOOT = 0.02  # of the mass, which the unlimited flux may make negative

Steps = TimeGrid | ReplayedSteps


class ForwardSolve(NamedTuple):
    """Without an adjoint, its `stages` are the steps that it took."""

    model: ForwardModel
    time_grid: Steps
    stages: Stages | ReplayedSteps
    masses: Array  # of the last frame
    loss: LossValue

    @classmethod
    def of(cls, model: ForwardModel, time_grid: Steps, function: Callable[[Array], Any] | None = None) -> Self:
        """A `function` takes the place of the case's loss."""
        case, target = model.case, model.target
        assert case.fit
        stages, masses = time_grid.solve(model)
        negative, mass = -masses[masses < 0].sum(), model.mass_scale(masses)
        if model.scheme.has_advection:
            if not negative <= _MOST_UNDERSHOOT * mass:
                cause = "with little or no noise, the density gets too sharp for the cells; add more"
                raise SolverError(cause, "fit")
        elif case.terms.has_sources and negative > (MOST_NEGATIVE + time_grid.tolerance(model)) * mass:
            place = model.space.describe_cell(int(np.argmin(masses / model.space.volumes)))
            cause = f"takes more than there is: the cell at {place} is empty by the end"
            raise EmptiedError(cause, case.terms.source_key)
        if case.fit.loss == "likelihood" and masses.sum() <= DRAINED * mass:
            raise InputError("next to no mass is left in the last frame; start from values that keep more", "fit.loss")
        loss = evaluate_loss(function or case.fit.loss, masses, target, model.domain)
        return cls(model, time_grid, stages, masses, loss)

    def masses_of(self, other: ForwardModel) -> Array:
        """The last frame of a model beside its own, by the same steps."""
        return self.stages.replay(other) if isinstance(self.stages, ReplayedSteps) else self.time_grid.solve(other)[1]

    def difference_quotient(self, difference: CentralDifference) -> float:
        """The loss's derivative in one parameter, from two more solves."""
        below, above, step, *_ = difference
        by_masses = self.loss.by_masses @ (self.masses_of(above) - self.masses_of(below))
        return float(by_masses + self.loss.by_target @ (above.target - below.target)) / (2 * step)

    @property
    def jumps(self) -> float:
        """Roughly how many a mean path makes between cells."""
        assert isinstance(self.time_grid, TimeGrid)
        rates = self.model.generator(self.time_grid.stages[-1].average).exit_rates
        return float(rates @ self.masses) * self.time_grid.end / (self.model.mass_scale(self.masses) or 1)

    def gradient(self, differences: Iterable[CentralDifference], potential: PotentialDifference | None) -> Array:
        """In the parameters that have these `differences`, and then in the `potential` at each cell inside."""
        model, time_grid, stages, masses, loss = self
        assert isinstance(time_grid, TimeGrid) and not isinstance(stages, ReplayedSteps)
        differences = list(differences) if len(time_grid.stages) > 1 else differences  # each stage reads them
        # Where the mass is conserved, a constant adds only round-off to the gradient, which long times magnify.
        level = float(loss.by_masses @ masses / masses.sum()) if model.case.terms.conserves_mass else 0.0
        inside = model.domain.inside
        adjoint, total = (loss.by_masses - level) * inside, np.zeros(1)
        for stage, exponential in zip(reversed(time_grid.stages), reversed(stages), strict=True):
            earlier, sensitivities = exponential.reverse(adjoint, exponential.generator)
            named = []
            for below, above, step, *_ in differences:
                change = 0.0
                if "equation" in above.changed:
                    low, high = below.generator(stage.average), above.generator(stage.average)
                    change += _effect(exponential, adjoint, sensitivities, low, high)
                if stage is time_grid.stages[0]:
                    change += (earlier + level) @ (above.start - below.start)
                    change += loss.by_target @ (above.target - below.target)
                    change += np.sum(loss.by_masses * (above.fixed_masses - below.fixed_masses))
                named.append(change / (2 * step))
            by_cell = potential.gradient(stage.average, sensitivities)[inside] if potential else np.zeros(0)
            adjoint, total = earlier, total + np.append(named, by_cell)
        return total


def _effect(
    exponential: TapedExponential, adjoint: Array, sensitivities: Array, low: Generator, high: Generator
) -> float:
    """Of going from one generator to the other, on the loss. One with other links needs sensitivities of its own."""
    own = exponential.generator.links or ()
    if all(np.array_equal(own, each.links or ()) for each in (low, high)):
        return float(sensitivities @ (entries(high) - entries(low)))
    before, after = (exponential.reverse(adjoint, each)[1] @ entries(each) for each in (low, high))
    return float(after - before)
