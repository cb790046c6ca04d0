"""How the density moves."""

from typing import Annotated, Self

from pydantic import Field as option
from pydantic import model_validator

from fpsolve.config.introspection import Kind
from fpsolve.config.options import (
    AxisPairs,
    Law,
    Numbers,
    Options,
    OwnTerms,
    Positive,
    Schedule,
    Spatial,
    Tensor,
    Vector,
    table_as,
)
from fpsolve.errors import InputError
from fpsolve.expressions.formula import Formula


class Resetting(Options):
    """Mass jumps to one point."""

    rate: Spatial = option(description="How often it does, per unit time.")
    to: Numbers = option(description="The point, with one number per axis.")


class Equation(Options):
    """A Fokker–Planck, continuity or gradient-flow equation.

    With a potential φ, a drift b, a mobility M, a killing rate k and a source s, it is::

        ∂tP = ∇·(M (P∇φ + β²∇P)) − ∇·(bP) − kP + s

    β² is the temperature; β is not the inverse temperature. With a `diffusion` D it is Itô's form instead::

        ∂tP = −∇·((b − ∇φ) P) + Σ ∂i∂j (Dij P) − kP + s

    With `velocities`, a `friction` γ and an `inertia` m it is Kramers' equation, in which the drift is a force f::

        dx = v dt,    m dv = (−∇φ + f − γv) dt + √(2γβ²) dB

    An `internal_energy` u and an `interaction` W add u′(P) + W∗P to φ. A coefficient may be a number, a formula in
    the axes and t, a function of one array per axis, an array of the grid's shape, or a table.

    Parameters
    ----------
    {options}

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid. Its `key` names the keyword.

    Examples
    --------
    The steady state of a harmonic well has the variance β².

    >>> well = fp.Equation(potential="x^2/2", temperature=0.25)
    >>> result = fp.steady_state(fp.Grid(x=fp.Axis(-4, 4, cells=80)), well)
    >>> print(f"{result.steady_covariance[0, 0]:.4f}")
    0.2500
    """

    alternatives = (("beta",), ("temperature",), ("diffusion",))

    potential: Annotated[Spatial, table_as("potential")] = option(
        default=Formula("0"),
        description="φ, which may be a [table](../guides/surfaces.md) from a file. `inf` is a wall.",
    )
    beta: Schedule | None = option(
        default=None, description="The noise amplitude β, or 0 for none. It is not the inverse temperature."
    )
    temperature: Schedule | None = option(
        default=None, description="β², in the potential's units, in place of `beta`. Either may use `t`, for annealing."
    )
    drift: Vector | None = option(
        default=None,
        description="The velocity b, with one formula per axis; or with `velocities`, a force per position.",
    )
    mobility: Tensor | None = option(
        default=None,
        description="M, which scales the force and the noise alike. A single formula may use the density `p`.",
    )
    diffusion: Tensor | None = option(
        default=None, description="D of the Itô equation dX = b dt + √(2D) dB, in place of `beta` and `mobility`."
    )
    velocities: AxisPairs | None = option(
        default=None,
        description='Position = velocity, as in `{ x = "v" }`, for [phase space](../guides/phase-space.md).',
    )
    friction: Spatial | None = option(default=None, description="γ ≥ 0, which `velocities` needs.")
    inertia: Positive | None = option(default=None, description="The mass m, with `velocities`. It is 1 if absent.")
    internal_energy: Law | None = option(default=None, description="u, as a formula in the density `p`.")
    interaction: Law | None = option(
        default=None, description="W, as a formula in the distance `r`. It may be singular at r = 0."
    )
    killing: Spatial | None = option(
        default=None, description="The rate k ≥ 0 at which mass is [removed](../guides/boundaries.md)."
    )
    source: Spatial | None = option(
        default=None,
        description="The mass that is added per volume and time. In `p`, it is a "
        "[reaction](../guides/states.md#reactions).",
    )
    reset: Annotated[Resetting, Kind("table", "Mapping")] | None = option(
        default=None,
        description="Mass [jumps](../guides/first-passage.md#stochastic-resetting) at the `rate` to the point `to`.",
    )
    terms: OwnTerms | None = option(
        default=None, description="In Python only: [terms of your own](../architecture.md#adding-a-term)."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way(optional=True)
        self._check_phase_space()
        if self.diffusion is not None and self.mobility is not None:
            raise InputError("give diffusion or mobility, not both: a mobility goes with beta or temperature")
        self._require_motion()
        for name, power in (("beta", 2), ("temperature", 1)):
            given = getattr(self, name)
            if given and not callable(given) and not 1e-150 ** (1 / power) < given < 1e150 ** (1 / power):
                raise InputError("is beyond double precision; choose other units", name)
        return self

    def _require_motion(self) -> None:
        movers = self.beta, self.temperature, self.diffusion, self.drift, self.internal_energy, self.interaction
        if all(given is None for given in movers):
            raise InputError("give one of beta, temperature or diffusion; beta = 0 means no noise")

    def _check_phase_space(self) -> None:
        given = {name for name, value in self if value is not None}
        if self.velocities is None:
            for name in sorted(given & {"friction", "inertia"}):
                raise InputError('needs velocities, such as { x = "v" }; without them, give a mobility', name)
            return
        for name in sorted(given & {"diffusion", "mobility"}):
            raise InputError("cannot stand beside velocities, where friction and temperature set the noise", name)
        for name in sorted(given & {"internal_energy", "interaction"}):
            raise InputError("makes a gradient flow, which has no inertia; it cannot stand beside velocities", name)
        if self.friction is None:
            raise InputError("this is required beside velocities; 0 means none", "friction")
        if self.beta is None and self.temperature is None:
            raise InputError("this or beta is required beside velocities; 0 means no noise", "temperature")
