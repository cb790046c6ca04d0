"""How the density moves."""

from typing import Self

from pydantic import Field, model_validator

from fpsolve.errors import InputError
from fpsolve.formula import Formula
from fpsolve.model.options import Options, Positive, Spatial


class Equation(Options):
    """∂tP = ∇·(P∇φ) + β²ΔP. β² is the temperature; β is not the inverse temperature."""

    alternatives = (("beta",), ("temperature",))

    potential: Spatial = Field(
        default=Formula("0"), description='φ, or a table: `{ file = "fes.dat" }`. `inf` is a wall.'
    )
    beta: Positive | None = Field(default=None, description="The noise amplitude β. It is not the inverse temperature.")
    temperature: Positive | None = Field(default=None, description="β², in the potential's units, in place of `beta`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way()
        if not 1e-150 < self.noise < 1e150:
            raise InputError("is beyond double precision; choose other units", "beta" if self.beta else "temperature")
        return self

    @property
    def noise(self) -> float:
        """β², however it was given."""
        return self.temperature or (self.beta or 0.0) * (self.beta or 0.0)
