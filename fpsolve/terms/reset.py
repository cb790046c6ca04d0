"""Stochastic resetting: ∂tP = −rP + δ(x − x₀) ∫ rP, after Evans and Majumdar, Phys. Rev. Lett. 106, 160601 (2011)."""

from dataclasses import dataclass

from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.sde import SDE
from fpsolve.terms.term import Term


@dataclass(frozen=True, eq=False)
class Reset(Term):
    rate: Field
    to: tuple[float, ...]

    is_linear = conserves_mass = is_homogeneous = takes_cell_means = True

    @property
    def is_autonomous(self) -> bool:
        return not self.rate.depends_on_time

    def assemble(self, assembly: Assembly) -> None:
        assembly.reset(self.rate, self.to)

    def add_to_sde(self, sde: SDE) -> None:
        raise InputError("makes paths jump, and particles follow only continuous ones")
