"""An equation's coefficients at one moment, as checked arrays that broadcast to the cells' shape."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.sampling import sample
from fpsolve.errors import InputError, located
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.table import Table
from fpsolve.model.coefficients import Coefficients
from fpsolve.model.placing import ZERO, Placed, constant_value, depends_on_time

# Times, each with its weight in the mean that stands for the coefficients.
Moment = tuple[tuple[float, float], ...]

GAUSS = 0.5 - 3**0.5 / 6
_ROUND_OFF = 1e-9


def instant(time: float) -> Moment:
    return ((time, 1.0),)


class Fields:
    def __init__(self, terms: Coefficients, landscape: Landscape, moment: Moment) -> None:
        self.terms, self.landscape, self.space, self._moment = terms, landscape, landscape.space, moment

    @property
    def lattice(self) -> Lattice:
        return self.landscape.lattice

    @cached_property
    def potential(self) -> Array:
        """0 outside the domain."""
        return self.at_centres(self.terms.potential, "potential")

    def drift(self, axis: int) -> Array:
        return self.at_centres(self.terms.drift[axis] if self.terms.drift else ZERO, "drift")

    def drift_to_next(self, axis: int) -> Any:
        """The mean from each centre to the next, by a rule that is right for a jump on the face as well."""
        if not self.terms.drift:
            return 0.0
        value, gaps = self.terms.drift[axis], self.lattice.lines[axis].gaps
        if constant_value(value) is not None:
            return self.drift(axis)
        ahead, behind = (self.near(value, "drift", axis, GAUSS * way) for way in (gaps, -np.roll(gaps, 1)))
        return (ahead + np.roll(behind, -1, axis)) / 2

    def work(self, below: Array, above: Array) -> Array | float:
        """∫ b·dx along links of a mesh. On a surface that leaves out the normal part of b."""
        mesh, total = self.space, 0.0
        for share in (GAUSS, 1 - GAUSS) if self.terms.drift else ():
            points = mesh.between(below, above, share)
            for axis, (value, x) in enumerate(zip(self.terms.drift, mesh.centres, strict=True)):
                values = self.at(value, "drift", points)
                if not np.isfinite(values).all():
                    ends = np.broadcast_to(self.drift(axis), mesh.size)
                    values = np.where(np.isfinite(values), values, (ends[below] + ends[above]) / 2)
                total = total + values * (x[above] - x[below]) / 2
        return total

    def slope(self, value: Placed, key: str, axis: int) -> Array:
        step = 1e-3 * self.lattice.lines[axis].widths
        rise = self.near(value, key, axis, step) - self.near(value, key, axis, -step)
        return rise / self.lattice.along(axis, 2 * step) if rise.any() else rise

    def entry(self, row: int, column: int) -> Placed:
        assert self.terms.tensor is not None
        return self.terms.tensor.get((row, column), ZERO)

    def noise(self, axis: int) -> Array:
        """The diagonal entry of the diffusion or the mobility."""
        if self.terms.tensor is None:
            return np.ones((1,) * len(self.space.shape))
        values = self.at_centres(self.entry(axis, axis), self.terms.tensor_key)
        if len(self._moment) == 1:
            self._refuse(values < -1e-14 * values.max(initial=0), self.terms.tensor_key, "is negative")
        return np.maximum(values, 0)

    @cached_property
    def matrix(self) -> Array:
        """The diffusion or the mobility as (space, axis, axis)."""
        axes, key = range(self.lattice.ndim), self.terms.tensor_key
        entries = [self.noise(i) if i == j else self.at_centres(self.entry(i, j), key) for i in axes for j in axes]
        stacked = np.stack(np.broadcast_arrays(*entries), axis=-1)
        matrix = stacked.reshape(*stacked.shape[:-1], len(axes), len(axes))
        if len(self._moment) == 1:
            scaled = correlations(matrix)
            skew = np.abs(scaled - scaled.mT).max(axis=(-1, -2))
            self._refuse(skew > _ROUND_OFF, key, "must be symmetric, but is not")
            lowest = np.linalg.eigvalsh(scaled)[..., 0]
            self._refuse(lowest < -_ROUND_OFF, key, "must be positive semi-definite, but has a negative eigenvalue")
        return matrix

    def at_centres(self, value: Placed, key: str) -> Array:
        if (constant := constant_value(value)) is not None and math.isfinite(constant):
            return np.full((1,) * len(self.space.shape), constant)
        values = self.at(value, key, self.space.centres)
        if (finite := np.isfinite(values)).all():
            return values
        moving_wall = "; walls cannot move" * (key == "potential")
        self._refuse(~finite, key, "is not a finite number", moving_wall)
        return np.where(finite, values, 0)

    def near(self, value: Placed, key: str, axis: int, offsets: Array) -> Array:
        """At the centres moved along an axis; or at the centre itself, where the value is not finite there."""
        if constant_value(value) is not None:
            return self.at_centres(value, key)
        lattice, line = self.lattice, self.lattice.lines[axis]
        if isinstance(value, Table):
            centre = np.where(self.landscape.inside, value.on(lattice), np.nan).reshape(lattice.shape)
            values = centre + lattice.along(axis, offsets) * lattice.slopes_along(centre, axis)
        else:
            points = lattice.centres
            points[axis] = lattice.along(axis, line.wrap(line.centres + offsets))
            values = self.at(value, key, points)
        return (
            values if (finite := np.isfinite(values)).all() else np.where(finite, values, self.at_centres(value, key))
        )

    def at(self, value: Placed, key: str, points: list[Array]) -> Array:
        if isinstance(value, Table):
            return value.on(self.lattice).reshape(self.lattice.shape)
        with located(f"equation.{key}"), np.errstate(invalid="ignore"):
            if len(self._moment) == 1 or not depends_on_time(value):
                return sample(value, self.space.names, points, self._moment[0][0])
            first, *others = (weight * sample(value, self.space.names, points, time) for time, weight in self._moment)
            return sum(others, first)

    def _refuse(self, wrong: Array, key: str, complaint: str, hint: str = "") -> None:
        if wrong.any() and (cells := np.broadcast_to(wrong, self.space.shape).ravel() & self.landscape.inside).any():
            when = f", t = {self._moment[0][0]:.6g}" * self.terms.is_driven
            place = self.space.describe_cell(int(cells.argmax()))
            raise InputError(f"{complaint} at {place}{when}{hint}", f"equation.{key}")


def correlations(matrix: Array) -> Array:
    """The matrix without the units of its axes: its diagonal is 1, or 0 where it was."""
    scale = np.sqrt(np.diagonal(matrix, axis1=-1, axis2=-2))
    with np.errstate(over="ignore"):
        return np.clip(matrix / np.maximum(scale[..., None] * scale[..., None, :], 1e-300), -1e9, 1e9)
