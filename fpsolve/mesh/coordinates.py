"""Orthogonal curvilinear coordinates: polar, cylindrical, spherical, and those on the unit sphere.

Their volume element is a product of one weight per axis, and a step along an axis is as long as its Lamé coefficient.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Literal

import numpy as np

from fpsolve.errors import InputError
from fpsolve.runtime.arrays import Array

System = Literal["polar", "cylindrical", "spherical", "sphere"]

RADIUS, POLAR, AZIMUTH, HEIGHT = "radius", "polar angle", "azimuth", "height"
# The roles that a system's axes may have.
_ROLES = {
    "polar": [(RADIUS,), (RADIUS, AZIMUTH)],
    "cylindrical": [(RADIUS, HEIGHT), (RADIUS, AZIMUTH, HEIGHT)],
    "spherical": [(RADIUS,), (RADIUS, POLAR), (RADIUS, POLAR, AZIMUTH)],
    "sphere": [(POLAR,), (POLAR, AZIMUTH)],
}
_SLACK = 1e-4  # of an angle's range, for ends typed with few digits, such as 3.1416


@dataclass(frozen=True)
class Coordinates:
    """A system, with the role of each axis. Nothing depends on an angle that is left out."""

    system: str
    roles: tuple[str, ...]

    @classmethod
    def of(cls, system: str, axes: int) -> "Coordinates":
        for roles in _ROLES[system]:
            if len(roles) == axes:
                return cls(system, roles)
        choices = "; or ".join(", ".join(roles) for roles in _ROLES[system])
        raise InputError(f'"{system}" cannot have {axes} axes; in order, they are the {choices}')

    def require_range(self, axis: int, low: float, high: float, periodic: bool) -> None:
        role = self.roles[axis]
        if periodic and role in (RADIUS, POLAR):
            raise InputError(f"is the {role}, which cannot be periodic")
        if role == RADIUS and low < 0:
            raise InputError(f"is the radius, which cannot be negative, but it starts at {low:g}")
        if role == POLAR and not 0 <= low < high <= math.pi * (1 + _SLACK):
            raise InputError(f"is the polar angle in radians, which lies within [0, pi], not [{low:g}, {high:g}]")
        if role == AZIMUTH and high - low > 2 * math.pi * (1 + _SLACK):
            raise InputError(f"is the azimuth in radians, which spans at most 2*pi, not {high - low:g}")

    @property
    def omitted(self) -> tuple[str, ...]:
        """The angles that are no axes."""
        return tuple(role for role in _ROLES[self.system][-1] if role not in self.roles)

    @property
    def omitted_measure(self) -> float:
        """The integral of the weights over those."""
        return math.prod(2.0 if role == POLAR else 2 * math.pi for role in self.omitted)

    def stretches(self, axis: int, other: int) -> bool:
        """Whether the Lamé coefficient of the `other` axis has this one's r or sin θ as a factor."""
        return (self.roles[axis], self.roles[other]) in ((RADIUS, POLAR), (RADIUS, AZIMUTH), (POLAR, AZIMUTH))

    def weight(self, axis: int, x: Array) -> Array:
        """The axis's factor in the volume element."""
        return self._lever(axis, x) ** self._power(axis)

    def measure(self, axis: int, edges: Array, across: int | None = None) -> Array:
        """The integral of the `weight` over each cell; or of the factor in the area of a face `across` another axis."""
        low, high = edges[:-1], edges[1:]
        power = self._power(axis) - (across is not None and self.stretches(axis, across))
        if power and self.roles[axis] == POLAR:
            return 2 * np.sin((low + high) / 2) * np.sin((high - low) / 2)
        return (high - low) * (1, (low + high) / 2, (low**2 + low * high + high**2) / 3)[power]

    def scale(self, axis: int, points: Sequence[Array]) -> Array | float:
        """The Lamé coefficient: the length of a step along the axis, over the change in its coordinate."""
        levers = [self._lever(other, x) for other, x in enumerate(points) if self.stretches(other, axis)]
        return math.prod(levers, start=1.0)

    def curvatures(self, names: Sequence[str]) -> Iterator[tuple[int, int, str]]:
        """Each axis with another, and as a formula how fast lengths along that other grow, per length along the first.

        An azimuth that is left out counts as the polar angle.
        """
        for axis, other in permutations(range(len(names)), 2):
            if self.stretches(axis, other) and self.roles[axis] == POLAR:
                yield axis, other, f"1/tan({names[axis]})" + (f"/{names[0]}" if self.roles[0] == RADIUS else "")
            elif self.stretches(axis, other):
                yield axis, other, f"{1 + (AZIMUTH in self.omitted)}/{names[axis]}"

    def in_space(self, points: Sequence[Array]) -> Array:
        """Points as Cartesian (…, 3). Where angles are left out, they lie in the plane y = 0 or on the x axis."""
        radius, polar, azimuth, height = self._all(points)
        ring = radius * np.sin(polar)
        return np.stack([ring * np.cos(azimuth), ring * np.sin(azimuth), radius * np.cos(polar) + height], axis=-1)

    def unit_vectors(self, points: Sequence[Array]) -> Array:
        """(…, axis, 3): those of the axes at these points, as Cartesian vectors."""
        _, polar, azimuth, _ = self._all(points)
        (sin, cos), (y, x), zero = (np.sin(polar), np.cos(polar)), (np.sin(azimuth), np.cos(azimuth)), 0 * polar
        vectors = {
            RADIUS: (sin * x, sin * y, cos),
            POLAR: (cos * x, cos * y, -sin),
            AZIMUTH: (-y, x, zero),
            HEIGHT: (zero, zero, zero + 1),
        }
        return np.moveaxis(np.array([vectors[role] for role in self.roles]), (0, 1), (-2, -1))

    def _all(self, points: Sequence[Array]) -> Sequence[Array]:
        given = {RADIUS: 1.0, POLAR: math.pi / 2, AZIMUTH: 0.0, HEIGHT: 0.0} | dict(
            zip(self.roles, points, strict=True)
        )
        return np.broadcast_arrays(*given.values())

    def _power(self, axis: int) -> int:
        return {RADIUS: 2 if self.system == "spherical" else 1, POLAR: 1}.get(self.roles[axis], 0)

    def _lever(self, axis: int, x: Array) -> Array:
        """The distance from the origin, or that from the polar axis on the unit sphere."""
        if self.roles[axis] != POLAR:
            return x
        return np.sin(x) * (x < math.pi * (1 - _SLACK))
