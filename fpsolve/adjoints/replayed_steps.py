"""The steps of a case that has no adjoint, such as a nonlinear flow: Bock's internal numerical differentiation.

Adaptive steps make the loss jump wherever a step is gained or lost, which would swamp a difference quotient. So the
steps of one adaptive solve are recorded, and the solves at other values take them again.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from fpsolve.adjoints.forward_model import ForwardModel
from fpsolve.adjoints.time_grid import TimeGrid
from fpsolve.config.case import Case
from fpsolve.errors import SolverError
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.runtime.arrays import Array

if TYPE_CHECKING:
    from fpsolve.integrators.lines.integrator import LinesIntegrator, TakenStep

_STIFFER = 1.5  # by so much may an equation be, before the explicit steps of another are unstable for it
_SUITED, _USABLE = 1.5, 5.0  # mean error ratios
_MOST_STEPS = 100_000


@dataclass(frozen=True, eq=False)
class ReplayedSteps:
    """It serves as a `TimeGrid` does. With no steps `taken`, each solve finds its own."""

    breakpoints: Breakpoints
    end: float
    taken: tuple["TakenStep", ...] = ()

    @classmethod
    def of(cls, case: Case) -> "ReplayedSteps":
        grid = TimeGrid.of(case)
        return cls(grid.breakpoints, grid.end)

    def solve(self, model: ForwardModel) -> tuple["ReplayedSteps", Array]:
        """The steps that were used, which are new ones if these are far too long; and the masses of the last frame."""
        if (masses := self._within(model, _USABLE)) is not None:
            return self, masses
        steps = self._recorded(model)
        return steps, steps.replay(model)

    def replay(self, model: ForwardModel) -> Array:
        """The masses of the last frame, by these steps whatever their errors are."""
        if (masses := self._within(model, math.inf)) is None:
            raise SolverError("the steps in time fail for values that are next to those they were made for", "fit")
        return masses

    def tolerance(self, model: ForwardModel) -> float:
        """For negative masses, of which these steps leave none."""
        return 0.0

    def suited_to(self, model: ForwardModel) -> "ReplayedSteps":
        """These, unless they are too long for the model."""
        return self if self._within(model, _SUITED) is not None else ReplayedSteps.of(model.case)._recorded(model)

    def with_other_steps(self) -> "ReplayedSteps":
        """Other cells find their own, whose error follows theirs."""
        return replace(self, taken=())

    def _recorded(self, model: ForwardModel) -> "ReplayedSteps":
        taken = list(islice(self._integrator(model).taken_steps(self.end), _MOST_STEPS))
        if taken[-1].step.end < self.end:
            raise SolverError(f"the equation needs over {_MOST_STEPS:,} steps in time", "fit")
        return replace(self, taken=tuple(each._replace(radius=_STIFFER * each.radius) for each in taken))

    def _within(self, model: ForwardModel, mean_ratio: float) -> Array | None:
        """The last frame, if the steps keep their error ratios below this mean."""
        if not self.taken:
            return None
        integrator, allowed = self._integrator(model), mean_ratio * len(self.taken)
        with suppress(SolverError):
            for taken in self.taken:
                if not (allowed := allowed - integrator.retake(taken)) > 0:
                    return None
            return integrator.masses + model.fixed_masses
        return None

    def _integrator(self, model: ForwardModel) -> "LinesIntegrator":
        from fpsolve.integrators.lines.integrator import LinesIntegrator

        return LinesIntegrator(model.system, model.first_state, self.breakpoints, None)
