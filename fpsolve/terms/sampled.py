"""An equation's coefficients at one time or averaged over a few, as checked arrays that broadcast to the cells."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from fpsolve.errors import InputError, located
from fpsolve.fields.field import ZERO, Field
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.terms.terms import Terms

# Times, each with its weight in the mean that stands for the coefficients.
TimeAverage = tuple[tuple[float, float], ...]

GAUSS = 0.5 - 3**0.5 / 6  # the first node of the two-point Gauss–Legendre rule on [0, 1]
_ROUND_OFF = 1e-9


def instant(time: float) -> TimeAverage:
    return ((time, 1.0),)


class SampledCoefficients:
    """`xp` is the array API namespace of its arrays, in which the flux is then worked out."""

    xp: Any = np

    def __init__(self, terms: Terms, domain: Domain, average: TimeAverage) -> None:
        self.terms, self.domain, self.space, self.average = terms, domain, domain.space, average

    @property
    def lattice(self) -> Lattice:
        return self.domain.lattice

    @property
    def centres(self) -> list[Array]:
        """Where the cells are sampled."""
        return self.space.centres

    @property
    def inside(self) -> Array:
        return self.domain.inside.reshape(self.space.shape)

    @property
    def volumes(self) -> Array:
        return self.space.volumes.reshape(self.space.shape)

    def by_layer(self, axis: int, values: Array) -> Array:
        """Values for each layer of a grid, in `xp`."""
        return self.lattice.along(axis, values)

    def widths(self, axis: int) -> Array:
        """Of a grid's cells. Even ones are one number."""
        line = self.lattice.lines[axis]
        return self.by_layer(axis, line.widths[:1] if line.is_even else line.widths)

    @cached_property
    def potential(self) -> Array:
        """0 outside the domain."""
        return self.at_centres(self.terms.flux.potential)

    def potential_step(self, axis: int) -> Array:
        """From each centre to the next."""
        return self.xp.roll(self.potential, -1, axis) - self.potential

    def transmissibility(self, axis: int) -> Array:
        """The share of its rates that each cell's upper face keeps."""
        return self.domain.transmissibility[axis]

    @cached_property
    def temperature(self) -> float:
        """β², which stays above 0 under annealing, so that the flux passes smoothly into upwinding."""
        flux = self.terms.flux
        if not flux.annealing:
            return flux.temperature
        value = float(self.at(flux.annealing, [np.zeros(1)] * self.space.ndim).flat[0])
        return max(value, 1e-60 * flux.temperature)

    @property
    def noise_scale(self) -> float:
        """The diffusion is `noise` or `matrix` times this."""
        return 1.0 if self.terms.flux.is_ito else self.temperature

    def drift(self, axis: int) -> Array:
        return self.at_centres(self.terms.flux.drift[axis] if self.terms.flux.drift else ZERO)

    def drift_to_next(self, axis: int) -> Any:
        """The mean from each centre to the next, by a rule that is right for a jump on the face as well."""
        if not self.terms.flux.drift:
            return 0.0
        value, gaps = self.terms.flux.drift[axis], self.lattice.lines[axis].gaps
        if value.constant is not None:
            return self.drift(axis)
        ahead, behind = (self.near(value, axis, GAUSS * step) for step in (gaps, -namespace_of(gaps).roll(gaps, 1)))
        return (ahead + self.xp.roll(behind, -1, axis)) / 2

    def work(self, below: Array, above: Array) -> Array | float:
        """∫ b·dx along links of a mesh. On a surface that leaves out the normal part of b."""
        if not self.terms.flux.drift:
            return 0.0
        mesh, total = self.space, 0.0
        for share in (GAUSS, 1 - GAUSS):
            points = mesh.between(below, above, share)
            for axis, (value, x) in enumerate(zip(self.terms.flux.drift, mesh.centres, strict=True)):
                values = self.at(value, points)
                if not np.isfinite(values).all():
                    ends = np.broadcast_to(self.drift(axis), mesh.size)
                    values = np.where(np.isfinite(values), values, (ends[below] + ends[above]) / 2)
                total = total + values * (x[above] - x[below]) / 2
        return total

    def partial_derivative(self, value: Field, axis: int) -> Array:
        step = 1e-3 * self.lattice.lines[axis].widths
        difference = self.near(value, axis, step) - self.near(value, axis, -step)
        if self.xp is np and not difference.any():  # it may then stay small
            return difference
        return difference / (self.lattice.along(axis, 2 * step) * self.lattice.scale(axis))

    def entry(self, row: int, column: int) -> Field:
        assert self.terms.flux.tensor is not None
        return self.terms.flux.tensor.get((row, column), ZERO)

    def noise(self, axis: int) -> Array:
        """The diagonal entry of the diffusion or the mobility."""
        if self.terms.flux.tensor is None:
            return np.ones((1,) * len(self.space.shape))
        values = self.at_centres(self.entry(axis, axis))
        if len(self.average) == 1:
            self._refuse(values < -1e-14 * values.max(initial=0), self.entry(axis, axis).key, "is negative")
        return self.xp.maximum(values, 0)

    @property
    def tensor_key(self) -> str:
        return max(entry.key for entry in (self.terms.flux.tensor or {(0, 0): ZERO}).values())

    @cached_property
    def matrix(self) -> Array:
        """The diffusion or the mobility as (space, axis, axis)."""
        axes = range(self.space.ndim)
        entries = [self.noise(i) if i == j else self.at_centres(self.entry(i, j)) for i in axes for j in axes]
        stacked = self.xp.stack(self.xp.broadcast_arrays(*entries), axis=-1)
        matrix = stacked.reshape(*stacked.shape[:-1], len(axes), len(axes))
        if len(self.average) == 1:
            self._require_semi_definite(matrix)
        return matrix

    def _require_semi_definite(self, matrix: Array) -> None:
        scaled, key = correlations(matrix), self.tensor_key
        skew = np.abs(scaled - scaled.mT).max(axis=(-1, -2))
        self._refuse(skew > _ROUND_OFF, key, "must be symmetric, but is not")
        lowest = np.linalg.eigvalsh(scaled)[..., 0]
        self._refuse(lowest < -_ROUND_OFF, key, "must be positive semi-definite, but has a negative eigenvalue")

    def at_centres(self, value: Field) -> Array:
        if (constant := value.constant) is not None and math.isfinite(constant):
            return np.full((1,) * len(self.space.shape), constant)
        values = self.at(value, self.centres)
        values = values if value.table else self.space.taken_inside(values, partial(self.at, value))
        if (finite := np.isfinite(values)).all():
            return values
        hint = "; walls cannot move" if value is self.terms.flux.potential else ""
        self._refuse(~finite, value.key, "is not a finite number", hint)
        return np.where(finite, values, 0)

    def near(self, value: Field, axis: int, offsets: Array) -> Array:
        """At the centres moved along an axis; or at the centre itself, where the value is not finite there."""
        if value.constant is not None:
            return self.at_centres(value)
        lattice, line = self.lattice, self.lattice.lines[axis]
        if value.table:
            centre = self.xp.where(self.inside, self.at(value, self.centres), np.nan)
            values = centre + lattice.along(axis, offsets) * lattice.partial_derivative(centre, axis)
        else:
            points = self.centres
            points[axis] = lattice.along(axis, line.wrap(line.centres + offsets))
            values = self.at(value, points)
        return self._or_at_centres(values, value)

    def _or_at_centres(self, values: Array, value: Field) -> Array:
        return values if (finite := np.isfinite(values)).all() else np.where(finite, values, self.at_centres(value))

    def at(self, value: Field, points: Sequence[Array]) -> Array:
        if value.table:
            return value.at_centres(self.space).reshape(self.lattice.shape)
        with located(value.key), np.errstate(invalid="ignore"):
            if len(self.average) == 1 or not value.depends_on_time:
                return value(points, self.average[0][0])
            first, *others = (weight * value(points, time) for time, weight in self.average)
            return sum(others, first)

    def _refuse(self, wrong: Array, key: str, complaint: str, hint: str = "") -> None:
        if wrong.any() and (cells := np.broadcast_to(wrong, self.space.shape).ravel() & self.domain.inside).any():
            when = "" if self.terms.is_autonomous else f", t = {self.average[0][0]:.6g}"
            place = self.space.describe_cell(int(cells.argmax()))
            raise InputError(f"{complaint} at {place}{when}{hint}", key)


def correlations(matrix: Array) -> Array:
    """The matrix without the units of its axes: its diagonal is 1, or 0 where it was."""
    scale = np.sqrt(np.diagonal(matrix, axis1=-1, axis2=-2))
    with np.errstate(over="ignore"):
        return np.clip(matrix / np.maximum(scale[..., None] * scale[..., None, :], 1e-300), -1e9, 1e9)
