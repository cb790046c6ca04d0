"""What is asked of an equation without following it in time."""

from typing import Self

from pydantic import Field, model_validator

from fpsolve.errors import InputError
from fpsolve.model.options import Count, Options, Spatial

MAX_EIGENVALUES = 200


class Analysis(Options):
    """Decay rates, passage times, committors and transition rates."""

    eigenvalues: Count | None = Field(
        default=None, description="That many of the slowest decay rates, with their modes."
    )
    target: Spatial | None = Field(default=None, description="The set where this is not 0. It gives passage times.")
    source: Spatial | None = Field(default=None, description="With `target`, it gives the committor and the rate.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.eigenvalues or 0) > MAX_EIGENVALUES:
            raise InputError(f"must be at most {MAX_EIGENVALUES}", "eigenvalues")
        if self.source is not None and self.target is None:
            raise InputError("this is required beside a source", "target")
        return self
