"""How the density moves."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fpsolve.errors import InputError
from fpsolve.formula import Formula
from fpsolve.model.options import Law, NotNegative, Options, Spatial, Tensor, Vector, table_as


class Equation(Options):
    """∂tP = ∇·(M (P∇φ + β²∇P)) − ∇·(bP). β² is the temperature; β is not the inverse temperature.

    With `diffusion`, it is ∂tP = −∇·((b − ∇φ) P) + Σ ∂i∂j (Dij P) instead. An `internal_energy` u and an
    `interaction` W add u′(P) + W∗P to φ.
    """

    alternatives = (("beta",), ("temperature",), ("diffusion",))

    potential: Annotated[Spatial, table_as("potential")] = Field(
        default=Formula("0"), description='φ, or a [table](tables.md): `{ file = "fes.dat" }`. `inf` is a wall.'
    )
    beta: NotNegative | None = Field(
        default=None, description="The noise amplitude β, or 0 for none. It is not the inverse temperature."
    )
    temperature: NotNegative | None = Field(
        default=None, description="β², in the potential's units, in place of `beta`."
    )
    drift: Vector | None = Field(default=None, description="The velocity b, with one formula per axis.")
    mobility: Tensor | None = Field(
        default=None,
        description="M, which scales the force and the noise alike. A single formula may use the density `p`.",
    )
    diffusion: Tensor | None = Field(
        default=None, description="D of the Itô equation dX = b dt + √(2D) dB, in place of `beta` and `mobility`."
    )
    internal_energy: Law | None = Field(default=None, description="u, as a formula in the density `p`.")
    interaction: Law | None = Field(
        default=None, description="W, as a formula in the distance `r`. It may be singular at r = 0."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way(optional=True)
        if self.diffusion is not None and self.mobility is not None:
            raise InputError("give diffusion or mobility, not both: a mobility goes with beta or temperature")
        movers = self.beta, self.temperature, self.diffusion, self.drift, self.internal_energy, self.interaction
        if all(given is None for given in movers):
            raise InputError("give one of beta, temperature or diffusion; beta = 0 means no noise")
        if (self.beta or self.temperature) and not 1e-150 < self.noise < 1e150:
            raise InputError("is beyond double precision; choose other units", "beta" if self.beta else "temperature")
        return self

    @property
    def noise(self) -> float:
        """β², however it was given; 0 if it was not."""
        return self.temperature or (self.beta or 0.0) * (self.beta or 0.0)
