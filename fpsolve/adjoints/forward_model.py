"""The forward model: a case at one set of parameter values, discretised on given cells."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.adjoints.losses import target_of
from fpsolve.config.case import Case
from fpsolve.discretisation.scheme import PLAIN, Regime, Scheme
from fpsolve.discretisation.schemes import scheme_of
from fpsolve.errors import InputError, located
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.fluxes.feller import vanishing_edges
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.integrators.generator_in_time import GeneratorInTime
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import TimeAverage, instant

if TYPE_CHECKING:
    from fpsolve.integrators.lines.system import System

_IN_TIME = 1e-6  # the tolerance of a generator's interpolation

# The parts of a model, each with the tables of the case that state it.
PARTS = {"equation": ("equation", "boundary"), "initial": ("initial",), "target": ("target",)}


def parts_using(case: Case, parameter: str) -> list[str]:
    parts = [part for part, keys in PARTS.items() if any(case.depends(key, parameter) for key in keys)]
    if case.start_point and not case.mesh and vanishing_edges(case.terms.flux, case.lattice, [0.0]):
        # The nodes that share the point follow the equation, and the first of them may follow the point.
        return list(PARTS) if {"equation", "initial"} & set(parts) else parts
    return parts


class ForwardModel:
    """`times` sample the run. A model beside a `centre` shares with it all but the `changed` parts."""

    def __init__(
        self,
        case: Case,
        space: Space,
        breakpoints: Breakpoints,
        regime: Regime = PLAIN,
        centre: "ForwardModel | None" = None,
        changed: Collection[str] = PARTS,
    ) -> None:
        self.case, self._cells, self._centre, self.changed = case, space, centre, changed
        self.breakpoints, self.times, self.regime = breakpoints, breakpoints.samples, regime

    def beside(self, case: Case, changed: Collection[str]) -> "ForwardModel":
        return ForwardModel(case, self._cells, self.breakpoints, self.regime, self, changed)

    def _shared(self, part: str) -> "ForwardModel | None":
        return None if part in self.changed else self._centre

    @cached_property
    def scheme(self) -> Scheme:
        if centre := self._shared("equation"):
            return centre.scheme
        scheme = scheme_of(self.case, self._cells, self.times, self.regime)
        if self._centre and not np.array_equal(scheme.domain.inside, self._centre.domain.inside):
            raise InputError("moves a wall, which goes from cell to cell in jumps; use a steep potential instead")
        return scheme

    @property
    def space(self) -> Space:
        """The given cells, perhaps cut by a wall."""
        return self._cells if self.case.inside is None else self.scheme.space

    @property
    def domain(self) -> Domain:
        return self.scheme.domain

    @cached_property
    def first_state(self) -> Array:
        """The masses of the cells that are unknowns, and then what the sinks take at once."""
        if centre := self._shared("initial"):
            return centre.first_state
        if not self.case.initial:
            return self.scheme.initial_state(np.zeros(self.space.size))
        with located("initial"):
            masses = self.scheme.masses_of(self.case.initial, self.case.start_density)
        return self.scheme.initial_state(self.case.mass * masses)

    @property
    def start(self) -> Array:
        return self.first_state[: self.space.size]

    @cached_property
    def fixed_masses(self) -> Array | float:
        """Those of the other cells, in the last frame."""
        assert self.case.times is not None
        fixed = self.scheme.fixed_masses(float(self.case.times[-1]))
        return 0.0 if fixed is None else fixed[: self.space.size]

    def mass_scale(self, masses: Array) -> float:
        """Against which the errors of a last frame with these masses are measured."""
        return float(np.abs(masses).sum()) + self.case.initial_mass if self.case.terms.has_sources else self.case.mass

    @cached_property
    def target(self) -> Array:
        return centre.target if (centre := self._shared("target")) else target_of(self.case, self.scheme)

    @property
    def target_masses(self) -> Array:
        """`target` holds their logarithms if the loss is KL."""
        assert self.case.fit
        return np.exp(self.target) * self.domain.inside if self.case.fit.loss == "kl" else self.target

    @cached_property
    def stationary(self) -> Stationary | None:
        """Where it can bound which cells matter. A source, or a start that is tuned, may put mass into any."""
        case, scheme = self.case, self.scheme
        assert case.fit
        is_gibbs = case.terms.flux.has_noise and scheme.has_gradient_jumps and scheme.free is self.domain.inside
        if not is_gibbs or case.terms.has_sources or any(case.depends("initial", name) for name in case.fit.parameters):
            return None
        return Stationary(self.domain.equilibrium(self.start / case.mass).masses, is_subtracted=False)

    @cached_property
    def system(self) -> "System":
        """For the method of lines, where the case has no adjoint."""
        from fpsolve.integrators.lines.system import System

        if centre := self._shared("equation"):
            return centre.system
        scheme, breakpoints = self.scheme, self.breakpoints
        return System(scheme, GeneratorInTime(scheme.generator_when, scheme, breakpoints, _IN_TIME), breakpoints)

    def generator(self, average: TimeAverage) -> Generator:
        """With the unlimited high-order flux, where the scheme has one."""
        return self._autonomous if self.case.terms.is_autonomous else self._generator_at(average)

    @cached_property
    def _autonomous(self) -> Generator:
        return self._generator_at(instant(0))

    def _generator_at(self, average: TimeAverage) -> Generator:
        scheme = self.scheme
        generator = scheme.generator_at(average)
        if not scheme.has_advection:
            return generator
        speeds = np.sum([weight * scheme.speeds(time) for time, weight in average], axis=0)
        return generator.with_jumps(*scheme.advection.links(speeds, np.zeros(self.space.size, bool), smooth=True))
