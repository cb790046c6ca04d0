"""Reinjection: what leaves by a boundary comes back at a point after a delay, as an integrate-and-fire neuron does."""

from dataclasses import dataclass
from functools import cached_property

from fpsolve.errors import InputError
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.sde import SDE
from fpsolve.terms.term import BoundaryTerm, LocalTerm


@dataclass(frozen=True, eq=False)
class Reinjection(LocalTerm):
    """∂tP = δ(x − `point`) times the outflow of the `outlet` at t − `delay`.

    Its sink counts what has come back, with a minus sign. So that and the outlet's add up to the mass that waits.
    """

    outlet: BoundaryTerm
    point: tuple[float, ...]
    delay: float

    is_homogeneous = True

    @cached_property
    def name(self) -> str:
        return self.outlet.name

    def assemble(self, assembly: Assembly) -> None:
        """It depends on the past, so it is no part of the generator."""

    def add_to_sde(self, sde: SDE) -> None:
        raise InputError("makes paths jump, and particles follow only continuous ones")
