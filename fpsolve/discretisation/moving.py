"""A scheme between walls that move. Its cells stretch with them: the arbitrary Lagrangian–Eulerian method.

The unknowns are the masses of the moving cells, so only the flux through the moving faces is needed: (J − wP)·n, for
a face of the velocity w. No cell is ever cut or uncovered, and the outflow is of second order like all else.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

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
from fpsolve.terms.moving_wall import in_time, stretched
from fpsolve.terms.sampled import TimeAverage, instant
from fpsolve.terms.terms import Terms

Build = Callable[[Terms, Domain, Sequence[float], float, Regime], Scheme]

_FIRST_INSTANT = 1e-12  # of the run; a wall at √t has no speed before that


class Sides(NamedTuple):
    """Of the low and the high side of an axis."""

    places: Array
    speeds: Array


class MovingScheme(Scheme):
    """The `domain` is that at t = 0. `build` makes the scheme for walls that stand still, such as the `first`."""

    def __init__(
        self, terms: Terms, domain: Domain, times: Sequence[float], unit: float, regime: Regime, build: Build
    ) -> None:
        super().__init__(terms, domain, times, unit, regime)
        sides = {
            axis: lru_cache(4)(partial(sides_at, terms, domain.lattice, axis, times)) for axis in moving_axes(terms)
        }
        relative = relative_terms(terms, domain.space.ndim, sides)
        self.first = build(relative, domain, times[:: 1 + len(times) // 4], unit, regime)
        self.advected, self.blended, self._at = self.first.advected, self.first.blended, cached_method(self._move, 4)

    def at(self, time: float) -> Scheme:
        return self._at(min(time, self.terms.meeting))

    def _move(self, time: float) -> Scheme:
        domain = replace(self.domain, space=stretched(self.domain.lattice, self.terms.walls, time))
        vars(domain)["transmissibility"] = self.domain.transmissibility
        return self.first.on(domain)

    def generator_at(self, average: TimeAverage) -> Generator:
        generators = [self.at(time).generator_at(instant(time)) for time, _ in average]
        return generators[0] if len(average) == 1 else TabulatedGenerators(generators).at(np.array(average)[:, 1])

    def assembled(self, average: TimeAverage) -> GeneratorAssembly:
        return self.at(average[0][0]).assembled(average)

    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly:
        return self.at(average[0][0]).new_assembly(average)

    @property
    def advection(self) -> Advection:
        return self.first.advection

    def speeds(self, time: float) -> Array:
        return self.at(time).speeds(time)

    @property
    def has_linear_form(self) -> bool:
        return True

    def nodes(self, time: float) -> list[Array]:
        return stretched(self.domain.lattice, self.terms.walls, min(time, self.terms.meeting)).centres


def moving_axes(terms: Terms) -> list[int]:
    return sorted({wall.side.axis for wall in terms.walls if not wall.is_autonomous})


def sides_at(terms: Terms, lattice: Lattice, axis: int, times: Sequence[float], time: float) -> Sides:
    """`times` sample the run."""
    places, speeds, earliest = lattice.bounds[axis], np.zeros(2), _FIRST_INSTANT * max(times)
    for wall in (wall for wall in terms.walls if wall.side.axis == axis):
        places[wall.side.layer] = in_time(wall.position, lattice.ndim, np.array([time])).item()
        speeds[wall.side.layer] = in_time(wall.velocity, lattice.ndim, np.array([max(time, earliest)])).item()
    return Sides(places, speeds)


def relative_terms(terms: Terms, ndim: int, sides: Mapping[int, Callable[[float], Sides]]) -> Terms:
    """As the cells see them. `sides` has a function of the time for each of the `moving_axes`."""
    drift = list(terms.flux.drift or [ZERO] * ndim)
    for axis, own in sides.items():
        key = next(wall.key for wall in terms.walls if wall.side.axis == axis)
        drift[axis] = RelativeDrift(drift[axis], axis, own, key)
    return Terms(replace(terms.flux, drift=tuple(drift)), *terms.others, sticky=terms.sticky)


class RelativeDrift(Field):
    """Along one axis: the `drift` less the velocity of the cells, which is linear between the two sides."""

    depends_on_time = True
    is_opaque = False

    def __init__(self, drift: Field, axis: int, sides: Callable[[float], Sides], key: str) -> None:
        self.drift, self._axis, self._sides = drift, axis, sides
        self.key, self.may_jump = drift.key or key, drift.may_jump

    def is_sharp(self, space: Any) -> bool:
        return self.drift.is_sharp(space)

    def cell_velocity(self, points: Sequence[Array], time: float) -> Array:
        (low, high), (first, last) = self._sides(time)
        return first + (last - first) / (high - low) * (points[self._axis] - low)

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return self.drift(points, time) - self.cell_velocity(points, time)
