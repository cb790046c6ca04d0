"""A case at one set of parameter values, as what its last frame and its loss are made from."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.balanced import Balanced, Chain
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.fields import Moment, instant
from fpsolve.discrete.grid_dynamics import GridDynamics
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.mesh_dynamics import MeshDynamics
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import sample_landscape
from fpsolve.errors import InputError, located
from fpsolve.fitting.losses import target_of
from fpsolve.geometry.space import Space
from fpsolve.model.case import Case
from fpsolve.model.fit import TUNED


class Trial:
    """`times` sample the run. A trial beside a `centre` shares with it all but the `changed` parts."""

    def __init__(
        self,
        case: Case,
        space: Space,
        times: Sequence[float],
        centre: "Trial | None" = None,
        changed: Collection[str] = TUNED,
    ) -> None:
        self.case, self.space, self.times, self.changed = case, space, times, changed
        self._centre = centre

    def beside(self, case: Case, changed: Collection[str]) -> "Trial":
        return Trial(case, self.space, self.times, self, changed)

    def _sharer(self, part: str) -> "Trial | None":
        return None if part in self.changed else self._centre

    @cached_property
    def dynamics(self) -> Dynamics:
        if centre := self._sharer("equation"):
            return centre.dynamics
        case, landscape = self.case, sample_landscape(self.case, self.space, self.times)
        if self._centre and not np.array_equal(landscape.inside, self._centre.landscape.inside):
            raise InputError("moves a wall, which goes from cell to cell in jumps; use a steep potential instead")
        if not case.mesh:
            return GridDynamics(case.terms, landscape, case.absorbing, self.times)
        if not case.terms.has_noise:
            raise InputError("needs noise on a mesh, whose flux has no linear form without it", "fit")
        return MeshDynamics(case.terms, landscape, case.absorbing)

    @property
    def landscape(self) -> Landscape:
        return self.dynamics.landscape

    @cached_property
    def start(self) -> Array:
        """The masses of the cells and then the sinks."""
        if centre := self._sharer("initial"):
            return centre.start
        assert self.case.initial
        with located("initial"):
            masses = sample_masses(self.case.initial, self.case.start_density, self.landscape)
        return self.dynamics.begin(self.case.mass * masses)

    @cached_property
    def target(self) -> Array:
        return centre.target if (centre := self._sharer("target")) else target_of(self.case, self.landscape)

    @property
    def target_masses(self) -> Array:
        """`target` holds their logarithms if the loss is KL."""
        assert self.case.fit
        return np.exp(self.target) * self.landscape.inside if self.case.fit.loss == "kl" else self.target

    @cached_property
    def equilibrium(self) -> Array | None:
        """Where it can bound which cells matter. A start that is tuned may put mass into any."""
        case = self.case
        assert case.fit
        if not self._is_landscape:
            return None
        is_tuned = any(case.depends("initial", name) for name in case.fit.parameters)
        return None if is_tuned else self.landscape.equilibrium(self.start / case.mass).masses

    @property
    def _is_landscape(self) -> bool:
        """Whether the landscape alone gives the operator."""
        return self.dynamics.keeps_gibbs and self.case.terms.tensor is None

    def chain(self, moment: Moment) -> Chain:
        """The operator, in its quicker symmetric form where it has one."""
        return (self._is_landscape and Balanced.of(self.landscape)) or self.operator(moment)

    def operator(self, moment: Moment) -> Operator:
        """With the unlimited flux along axes that have no noise."""
        return self._operator_at(moment) if self.case.terms.is_driven else self._steady

    @cached_property
    def _steady(self) -> Operator:
        return self.landscape.operator if self._is_landscape else self._operator_at(instant(0))

    def _operator_at(self, moment: Moment) -> Operator:
        dynamics = self.dynamics
        operator = dynamics.operator_at(moment)
        if not (isinstance(dynamics, GridDynamics) and dynamics.carried):
            return operator
        speeds = np.sum([weight * dynamics.speeds(time) for time, weight in moment], axis=0)
        return operator.with_rates(*dynamics.carriage.links(speeds, np.zeros(self.space.size, bool), smooth=True))
