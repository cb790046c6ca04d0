"""States: several densities, each with an equation of its own, between which mass switches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.term import Term


@dataclass(frozen=True, eq=False)
class Switching(Term):
    """Mass goes from the state `origin` to the state `goal`, and stays in its place."""

    rate: Field
    origin: str
    goal: str

    is_linear = conserves_mass = is_homogeneous = takes_cell_means = True

    @property
    def is_autonomous(self) -> bool:
        return not self.rate.depends_on_time

    def assemble(self, assembly: Assembly) -> None:
        raise InputError("joins two states, so it belongs to the generator of neither")


@dataclass(frozen=True, eq=False)
class StateFluxes(DriftDiffusion):
    """Stands for the drift and diffusion of all the states, which have no Gibbs density in common."""

    parts: Mapping[str, DriftDiffusion] = field(default_factory=dict)

    @cached_property
    def coefficients(self) -> list[Field]:
        return [each for part in self.parts.values() for each in part.coefficients]

    @property
    def has_gibbs_state(self) -> bool:
        return False

    @property
    def has_noise(self) -> bool:
        return any(part.has_noise for part in self.parts.values())

    def describe(self) -> dict[str, Any]:
        whole = {name: value for name, value in Term.describe(self).items() if name in ("term", "key", "name")}
        declared = ["is_linear", "conserves_mass", "is_homogeneous", *(["is_autonomous"] if self.is_autonomous else [])]
        return whole | {"declares": declared, "states": {name: part.describe() for name, part in self.parts.items()}}
