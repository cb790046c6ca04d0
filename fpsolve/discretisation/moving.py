"""A scheme between walls that move. Its cells stretch with them: the arbitrary Lagrangian–Eulerian method.

The unknowns are the masses of the moving cells, so only the flux through the moving faces is needed: (J − wP)·n, for
a face of the velocity w. No cell is ever cut or uncovered, and the outflow is of second order like all else.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.scheme import Advection, Regime, Scheme
from fpsolve.fields.field import ZERO, Field
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.moving_wall import MovingWall, in_time, stretched
from fpsolve.terms.sampled import TimeAverage, instant
from fpsolve.terms.terms import Terms

Build = Callable[[Terms, Domain, Sequence[float], float, Regime], Scheme]

_FIRST_INSTANT = 1e-12  # of the run; a wall at √t has no speed before that


class MovingScheme(Scheme):
    """The `domain` is that at t = 0. `build` makes the scheme for walls that stand still."""

    def __init__(
        self, terms: Terms, domain: Domain, times: Sequence[float], unit: float, regime: Regime, build: Build
    ) -> None:
        super().__init__(terms, domain, times, unit, regime)
        drift = list(terms.flux.drift or [ZERO] * domain.space.ndim)
        for axis in {wall.side.axis for wall in terms.walls if not wall.is_autonomous}:
            walls = [wall for wall in terms.walls if wall.side.axis == axis]
            drift[axis] = _RelativeDrift(drift[axis], walls, domain.lattice, _FIRST_INSTANT * max(times))
        relative = Terms(replace(terms.flux, drift=tuple(drift)), *terms.others, sticky=terms.sticky)
        self._first = build(relative, domain, times[:: 1 + len(times) // 4], unit, regime)
        self.advected, self.blended, self._at = self._first.advected, self._first.blended, cached_method(self._move, 4)

    def at(self, time: float) -> Scheme:
        return self._at(min(time, self.terms.meeting))

    def _move(self, time: float) -> Scheme:
        domain = replace(self.domain, space=stretched(self.domain.lattice, self.terms.walls, time))
        vars(domain)["transmissibility"] = self.domain.transmissibility
        return self._first.on(domain)

    def generator_at(self, average: TimeAverage) -> Generator:
        generators = [self.at(time).generator_at(instant(time)) for time, _ in average]
        return generators[0] if len(average) == 1 else TabulatedGenerators(generators).at(np.array(average)[:, 1])

    def assembled(self, average: TimeAverage) -> GeneratorAssembly:
        return self.at(average[0][0]).assembled(average)

    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly:
        return self.at(average[0][0]).new_assembly(average)

    @property
    def advection(self) -> Advection:
        return self._first.advection

    def speeds(self, time: float) -> Array:
        return self.at(time).speeds(time)

    @property
    def has_linear_form(self) -> bool:
        return True

    def nodes(self, time: float) -> list[Array]:
        return stretched(self.domain.lattice, self.terms.walls, min(time, self.terms.meeting)).centres


class _RelativeDrift(Field):
    """Along one axis: the drift less the velocity of the cells, which is linear between the two sides."""

    depends_on_time = True
    is_opaque = False

    def __init__(self, drift: Field, walls: Sequence[MovingWall], lattice: Lattice, earliest: float) -> None:
        self._drift, self._axis, self.key, self.may_jump = (
            drift,
            walls[0].side.axis,
            drift.key or walls[0].key,
            drift.may_jump,
        )

        @lru_cache(4)
        def sides(time: float) -> tuple[Array, Array]:
            places, speeds = lattice.bounds[self._axis], np.zeros(2)
            for wall in walls:
                places[wall.side.layer] = in_time(wall.position, lattice.ndim, np.array([time])).item()
                speeds[wall.side.layer] = in_time(wall.velocity, lattice.ndim, np.array([max(time, earliest)])).item()
            return places, speeds

        self._sides = sides

    def is_sharp(self, space: Any) -> bool:
        return self._drift.is_sharp(space)

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        (low, high), (first, last) = self._sides(time)
        return self._drift(points, time) - (first + (last - first) / (high - low) * (points[self._axis] - low))
