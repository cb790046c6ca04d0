"""Densities that a run starts from."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field as option
from pydantic import model_validator

from fpsolve.config.introspection import Kind
from fpsolve.config.options import Matrix, NotNegative, Numbers, Options, Positive, Spatial, table_as
from fpsolve.config.samples import Samples
from fpsolve.errors import InputError
from fpsolve.runtime.arrays import Array


class Gaussian(Options):
    """A normal density, P ∝ exp(−(x − mean)ᵀ covariance⁻¹ (x − mean) / 2), wrapped round periodic axes.

    Parameters
    ----------
    {options}

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid. Its `key` names the keyword.

    Examples
    --------
    Under the heat equation the variance grows by 2β²t.

    >>> start = fp.Gaussian(mean=0, std=0.5)
    >>> result = fp.evolve(fp.Grid(x=fp.Axis(-8, 8, cells=160)), fp.Equation(beta=1), start, at=[0, 0.5])
    >>> result.covariance.ravel().round(3)
    array([0.25, 1.25])
    """

    alternatives = (("std",), ("covariance",))

    mean: Numbers = option(description="One number per axis.")
    std: Numbers | None = option(default=None, description="The standard deviation: one number, or one per axis.")
    covariance: Matrix | None = option(
        default=None, description="A symmetric positive definite matrix, in place of `std`."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way()
        size = len(self.mean)
        if self.std is not None and (len(self.std) not in (1, size) or min(self.std, default=0) <= 0):
            raise InputError(f"must be one positive number, or one for each of the mean's {size}", "std")
        for key, lengths in (("mean", self.mean), ("std", self.std or ())):
            if max(map(abs, lengths), default=0) > 1e150:  # whose square overflows
                raise InputError("is beyond double precision; choose other units", key)
        if self.covariance is not None:
            if [len(row) for row in self.covariance] != [size] * size or not size:
                raise InputError(f"must be {size} rows of {size} numbers, to match the mean", "covariance")
            matrix = np.array(self.covariance)
            scale = np.sqrt(np.abs(matrix.diagonal()))
            if (np.abs(matrix - matrix.T) > 1e-9 * np.outer(scale, scale)).any():
                raise InputError("must be symmetric", "covariance")
            try:
                self.root()
            except np.linalg.LinAlgError:
                raise InputError("must be positive definite", "covariance") from None
        return self

    def root(self) -> Array:
        """The lower triangular L with covariance L Lᵀ."""
        if self.std is not None:
            return np.diag(np.broadcast_to(self.std, len(self.mean)))
        return np.linalg.cholesky(np.array(self.covariance))


class Density(Options):
    """A start or a target: one of `gaussian`, `density`, `point` or `samples`, scaled so that ∫ P = `mass`.

    Parameters
    ----------
    {options}

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid. Its `key` names the keyword.

    Examples
    --------
    >>> start = fp.Density(density="x < 0.5", mass=2)
    >>> fp.evolve(fp.Grid(x=fp.Axis(0, 1, cells=4)), fp.Equation(beta=1), start, at=[0]).density
    array([[4., 4., 0., 0.]])
    """

    alternatives = (("gaussian",), ("density",), ("point",), ("samples",))

    gaussian: Gaussian | None = option(default=None, description="A normal density.")
    density: Annotated[Spatial, table_as("density")] | None = option(
        default=None,
        description="Any non-negative formula, or a [table](../guides/surfaces.md) from a file. Its scale is free.",
    )
    point: Numbers | None = option(
        default=None, description="All the mass at one point, shared by the cells around it."
    )
    samples: Annotated[Samples, Kind("file of points", "Samples")] | None = option(
        default=None,
        description='[Points](../guides/barycentres.md#samples), as in `{ file = "points.csv", weights = "count" }`.',
    )
    mass: Positive = option(default=1.0, description="The total mass.")
    shares: Annotated[dict[str, Spatial], Kind("table of formulas", "Mapping")] | None = option(
        default=None, description="With [states](../guides/states.md), how they share a start. Equally, if absent."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way()
        return self

    @classmethod
    def of(cls, value: Any) -> Density:
        """The density that a Gaussian, samples, a formula, a function, an array or a table stands for."""
        if isinstance(value, Density):
            return value
        return cls(**{{Gaussian: "gaussian", Samples: "samples"}.get(type(value), "density"): value})

    @property
    def is_atomic(self) -> bool:
        """Whether its mass lies at points, which no cells resolve."""
        return self.point is not None or self.samples is not None


class WeightedDensity(Density):
    """One of the densities of a barycentre."""

    weight: NotNegative = option(default=1.0, description="The weights are scaled to sum to 1.")


def Point(*coordinates: float | str | ArrayLike, mass: float = 1.0) -> Density:
    """All the mass at one point: P = mass · δ(x − x₀). The cells around it share it, so that its mean is x₀.

    Parameters
    ----------
    *coordinates : float or sequence of float
        x₀, as in ``Point(-1, 0)`` or ``Point([-1, 0])``.
    mass : float, default 1
        The total mass.

    Returns
    -------
    Density
        For use as a start or a target.

    Raises
    ------
    InputError
        If a coordinate is not a finite number, or the mass is not positive.

    Examples
    --------
    >>> result = fp.evolve(fp.Grid(x=fp.Axis(0, 1, cells=10)), fp.Equation(beta=1), fp.Point(0.42), at=[0])
    >>> print(f"{result.mean[0, 0]:.3f}")
    0.420
    """
    point: Any = coordinates[0] if len(coordinates) == 1 else coordinates
    return Density(point=point, mass=mass)
