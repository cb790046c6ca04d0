"""What is asked of an equation beside its frames."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator
from pydantic import Field as option

from fpsolve.config.densities import Density, Gaussian
from fpsolve.config.options import Count, Flag, Numbers, Options, Spatial
from fpsolve.errors import InputError

MAX_EIGENVALUES = 200
MAX_POINTS = 100_000  # of a correlation function or a spectrum


class Correlation(Options):
    """C(τ) = ⟨δg(τ) δg(0)⟩ in the steady state, where δg = g − ⟨g⟩."""

    of: Spatial = option(description="The function g.")
    lags: Numbers = option(description="The lags τ.")


class Spectrum(Options):
    """S(ω) = ∫ C(τ) exp(−iωτ) dτ, over all τ."""

    of: Spatial = option(description="The function g.")
    omegas: Numbers = option(description="The angular frequencies ω.")


def _as_density(value: Any) -> Any:
    is_bare = isinstance(value, Gaussian | str) or callable(value) or hasattr(value, "__array__")
    return Density.of(value) if is_bare else value


class Analysis(Options):
    """What is asked of an equation beside its frames: rates, passage times, thermodynamics, spectra and the like.

    For the generator A, a decay rate λ and its mode m solve A m = −λ m. The mean first-passage time τ solves
    Aᵀτ = −1, with τ = 0 on the target. The committor c solves Aᵀc = 0, with c = 0 on the source and 1 on the target.

    Parameters
    ----------
    {options}

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid. Its `key` names the keyword.

    Examples
    --------
    >>> grid, well = fp.Grid(x=fp.Axis(-6, 6, cells=200)), fp.Equation(potential="x^2/2", beta=1)
    >>> fp.steady_state(grid, well, analysis=fp.Analysis(eigenvalues=3)).eigenvalues.round(2)
    array([0., 1., 2.])
    """

    eigenvalues: Count | None = option(
        default=None, description="That many of the slowest decay rates, with their modes."
    )
    target: Spatial | None = option(default=None, description="The set where this is not 0. It gives passage times.")
    source: Spatial | None = option(default=None, description="With `target`, it gives the committor and the rate.")
    steady_state: Flag | None = option(
        default=None,
        description="Whether a run in time finds the steady state and KL. If absent it does, unless that is "
        "[too costly](../methods/stationary.md#the-steady-state-of-a-run-in-time).",
    )
    best_rate: Flag | None = option(
        default=None,
        description="The [largest α](../guides/bounds.md#the-best-rate) with KL(t) ≤ exp(−αt) KL(0) from every start.",
    )
    thermodynamics: Flag | None = option(
        default=None,
        description="[Work, heat, entropy](../guides/measurements.md#thermodynamics), its production, and ∫ J.",
    )
    correlation: Correlation | None = option(default=None, description="A correlation function in the steady state.")
    spectrum: Spectrum | None = option(default=None, description="A power spectrum in the steady state.")
    reference: Annotated[Density | None, BeforeValidator(_as_density)] = option(
        default=None, description="`kl`, `l1` and `fisher` are taken against it. A `density` may use `t`."
    )
    score: Flag | None = option(default=None, description="Stores ∇ log P for each frame.")

    @property
    def of_steady_state(self) -> list[str]:
        """The keys that were given, and that need a linear equation which keeps its mass and settles."""
        return [name for name in ("best_rate", "correlation", "spectrum") if getattr(self, name)]

    @property
    def asks_for_rates(self) -> bool:
        return self.eigenvalues is not None or self.target is not None or bool(self.of_steady_state)

    def without_rates(self) -> Self:
        return self.model_copy(update=dict.fromkeys(["eigenvalues", "target", "source", *self.of_steady_state]))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.eigenvalues or 0) > MAX_EIGENVALUES:
            raise InputError(f"must be at most {MAX_EIGENVALUES}", "eigenvalues")
        if self.source is not None and self.target is None:
            raise InputError("this is required beside a source", "target")
        listed = {"correlation.lags": self.correlation and self.correlation.lags}
        for key, points in (listed | {"spectrum.omegas": self.spectrum and self.spectrum.omegas}).items():
            if isinstance(points, tuple) and not (0 < len(points) <= MAX_POINTS and max(map(abs, points)) < 1e100):
                raise InputError(f"must be 1 to {MAX_POINTS:,} numbers, each less than 1e100 in size", key)
        if self.reference and self.reference.is_atomic:
            key = "reference.point" if self.reference.point else "reference.samples"
            raise InputError("has no density, so every divergence from it is infinite", key)
        return self
