"""Drift and diffusion: the Fokker–Planck, or Smoluchowski, term −∇·J."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fpsolve.fields.field import ZERO, Field
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.term import Term


@dataclass(frozen=True, eq=False)
class DriftDiffusion(Term):
    """J = bP − M (P∇φ + β²∇P); or if `is_ito`, J = (b − ∇φ) P − ∇·(DP).

    They are one term, since the Scharfetter–Gummel flux is no sum of a part for each.

    Attributes
    ----------
    temperature
        β². If it follows an `annealing` schedule in t, this is its greatest value during the run.
    tensor
        The entries of M or D by (row, column), without those that are plainly 0. None is the identity.
    velocity_axes
        In phase space, the velocity axis of each position axis.
    inertia, position_potential
        The m and φ of Kramers' equation, where `potential` is its Hamiltonian φ + m|v|²/2.
    """

    potential: Field = ZERO
    temperature: float = 1.0
    annealing: Field | None = None
    drift: tuple[Field, ...] = ()
    tensor: dict[tuple[int, int], Field] | None = None
    is_ito: bool = False
    velocity_axes: Mapping[int, int] = field(default_factory=dict)
    inertia: float | None = None
    position_potential: Field = ZERO

    is_linear = conserves_mass = is_homogeneous = True

    def assemble(self, assembly: Assembly) -> None:
        assembly.add_flux()

    @cached_property
    def coefficients(self) -> list[Field]:
        schedule = [self.annealing] if self.annealing else []
        return [self.potential, *self.drift, *(self.tensor or {}).values(), *schedule]

    def describe(self) -> dict[str, Any]:
        """`tensor` has rows of (row, column, entry)."""
        tensor = None if self.tensor is None else [[*index, entry.describe()] for index, entry in self.tensor.items()]
        drift = [part.describe() for part in self.drift]
        own = {"temperature": self.temperature, "is_ito": self.is_ito, "drift": drift, "tensor": tensor}
        pairs = {"velocity_axes": [list(pair) for pair in self.velocity_axes.items()]} if self.velocity_axes else {}
        return {name: value for name, value in super().describe().items() if name != "position_potential"} | own | pairs

    @cached_property
    def is_autonomous(self) -> bool:
        return not any(each.depends_on_time for each in self.coefficients)

    @property
    def has_gibbs_state(self) -> bool:
        """Whether exp(−φ/β²) is one fixed density."""
        return self.temperature > 0 and not (self.potential.depends_on_time or self.annealing)

    @property
    def keeps_gibbs(self) -> bool:
        return self.has_gibbs_state and not self.drift

    @property
    def is_hamiltonian(self) -> bool:
        """Whether the drift is Hamilton's for the `potential`, and so runs along its level sets."""
        return False

    @property
    def tensor_key(self) -> str:
        return "diffusion" if self.is_ito else "mobility"

    @property
    def noise_scale(self) -> float:
        """The diffusion is `tensor` times this."""
        return 1.0 if self.is_ito else self.temperature

    @property
    def has_noise(self) -> bool:
        return self.is_ito or self.temperature > 0

    @property
    def is_isotropic(self) -> bool:
        """Whether `tensor` is plainly a multiple of the identity. On a mesh it lists the whole diagonal, 0 too."""
        if self.tensor is None or self.is_coupled:
            return self.tensor is None
        return len({each.expression.text if each.expression else id(each) for each in self.tensor.values()}) <= 1

    @property
    def is_coupled(self) -> bool:
        """Whether `tensor` has entries off its diagonal."""
        return any(row != column for row, column in self.tensor or ())
