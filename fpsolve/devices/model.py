"""What the devices compile in of a case: its terms, and the choices that its pilot has made."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fpsolve.config.case import Case
from fpsolve.devices.advection import Advected, advected_in
from fpsolve.devices.formulas import can_trace
from fpsolve.devices.layout import Static
from fpsolve.devices.suitability import is_smooth
from fpsolve.fields.field import Field
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import INSIDE
from fpsolve.terms.moving_wall import MovingWall
from fpsolve.terms.terms import Terms


@dataclass(frozen=True, eq=False)
class Model:
    """All the `terms`, and those of each state by its name. Masses are counted in multiples of `unit`.

    Attributes
    ----------
    case
        Without it, the host samples nothing, and every field must take JAX's arrays.
    times
        They sample the run.
    advected
        For each state; or none, if no pilot has chosen.
    """

    terms: Terms
    parts: dict[str, Terms]
    unit: float = 1.0
    case: Case | None = None
    times: Sequence[float] = (0.0,)
    advected: tuple[Advected, ...] = ()

    @classmethod
    def of(cls, case: Case, pilot: LinearLevel) -> Self:
        parts = {name: part.terms for name, part in case.parts.items()} or {"": case.terms}
        return cls(case.terms, parts, case.mass, case, pilot.breakpoints.samples, advected_in(pilot.scheme))

    @property
    def has_advection(self) -> bool:
        return any(each.axes or each.blended for each in self.advected)

    @property
    def cells(self) -> int:
        """The case's own, in all its states."""
        return len(self.parts) * (self.case.space.size if self.case else 0)

    @cached_property
    def fields(self) -> list[Field]:
        """Their places here name what the host samples of them, so that a second run finds its code compiled."""
        return list((self.case or self).terms.coefficients)

    @cached_property
    def detailed(self) -> list[Field]:
        """Those of the other terms than the flux that need their means over the case's cells or faces."""
        case, fields = self.case, (each for term in self.terms.others for each in term.coefficients)
        return [each for each in fields if case and not is_smooth(each, case.space, self.times)]

    @cached_property
    def needs_host(self) -> bool:
        """Whether the assembly may ask it for samples."""
        # Where the walls stand, and how fast they move, reaches the devices as numbers.
        fields = (each for term in self.terms if not isinstance(term, MovingWall) for each in term.coefficients)
        is_traced = all(each.expression and can_trace(each.expression) for each in fields)
        has_matrix = any(terms.flux.is_coupled for terms in self.parts.values())
        has_open_wall = any(term.boundary is INSIDE for term in self.terms.boundaries)
        return bool(self.detailed) or has_matrix or has_open_wall or not is_traced

    def compiled_in(self) -> Static["Model"]:
        programs = tuple(each.expression and each.expression.program for each in self.terms.coefficients)
        described = json.dumps([term.describe() for term in self.terms])
        detailed = tuple(map(self.fields.index, self.detailed))
        return Static((described, programs, self.unit, detailed, self.advected), self)
