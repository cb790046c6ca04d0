"""A reactive wall: the Robin, or radiation, condition J·n = κP."""

from dataclasses import dataclass

from fpsolve.fields.field import Field
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.sde import SDE
from fpsolve.terms.term import BoundaryTerm


@dataclass(frozen=True, eq=False)
class Robin(BoundaryTerm):
    reactivity: Field

    kind = "robin"
    is_homogeneous = True

    def assemble(self, assembly: Assembly) -> None:
        assembly.react(self.boundary, self.reactivity)

    def add_to_sde(self, sde: SDE) -> None:
        sde.reactivities[self.boundary] = self.reactivity
