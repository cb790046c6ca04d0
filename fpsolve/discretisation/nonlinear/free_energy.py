"""A free energy on cells: F = ∫ φP + β² ∫ P log P + ∫ u(P) + ½ ∫ P W∗P."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.nonlinear.interaction import Interaction
from fpsolve.errors import located
from fpsolve.generators.domain import Domain
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.elementary import log_in_place
from fpsolve.runtime.passes import elementwise, in_ranges
from fpsolve.terms.nonlinear import Law
from fpsolve.terms.terms import Terms


class EnergyValue(NamedTuple):
    total: float
    scale: float  # the sum of its parts' sizes, which sets its round-off


@dataclass(frozen=True, eq=False)
class EnergyFunctional:
    """Of densities with this `mass`. Below a `floor` far under the mean density, u goes on in a straight line."""

    domain: Domain
    mass: float
    temperature: float
    internal: Law | None = None
    interaction: Interaction | None = None

    @classmethod
    def of(cls, terms: Terms, domain: Domain, mass: float) -> "EnergyFunctional":
        if not (laws := terms.nonlinear):
            return cls(domain, mass, terms.flux.temperature)
        with located("equation.interaction"):
            interaction = Interaction.of(laws.interaction, domain.lattice) if laws.interaction else None
        return cls(domain, mass, terms.flux.temperature, laws.internal_energy, interaction)

    @cached_property
    def floor(self) -> float:
        return 1e-14 * self.mass / float(self.domain.volumes.sum())

    @cached_property
    def _is_finite_when_empty(self) -> bool:
        """Whether u and u′ have limits at 0, and take them there. A guard such as `max(p, 1e-300)` gives no limit."""
        if self.internal is None:
            return True
        densities = np.array([0, self.floor, self.mass / self.domain.volumes.sum()])
        empty, at_floor, at_mean = self.internal.derivative(densities).tolist()
        is_finite = math.isfinite(empty) and bool(np.isfinite(self.internal(densities)[0]))
        return is_finite and abs(at_floor - empty) <= 1e-3 * abs(at_mean - at_floor)

    @cached_property
    def dilute_diffusivity(self) -> float:
        """The limit of P u″ as P → 0, where that is finite and positive; and else 0."""
        densities = self.floor * np.array([1, 1e3])
        least, next_least = (densities * self.internal_curvature(densities)).tolist()
        return least if 0 < least < math.inf and math.isclose(least, next_least, rel_tol=1e-6) else 0.0

    def floored(self, density: Array) -> Array:
        return np.maximum(density, self.floor)

    def internal_derivative(self, density: Array) -> Array:
        assert self.internal
        return self.internal.derivative(density if self._is_finite_when_empty else self.floored(density))

    def internal_curvature(self, density: Array) -> Array:
        """u″."""
        return self.internal.derivative.derivative(self.floored(density)) if self.internal else np.zeros(len(density))

    def convolution(self, density: Array) -> Array | None:
        """W∗P."""
        return self.interaction(elementwise(np.multiply, density, self.domain.volumes)) if self.interaction else None

    def __call__(self, density: Array, potential: Array | None, convolution: Array | None = None) -> EnergyValue:
        """A `convolution` that is given spares working out W∗P again."""
        convolution = self.convolution(density) if convolution is None else convolution
        pieces = in_ranges(partial(self._integrals, density, potential, convolution), len(density))
        integrals = [each for piece in pieces for each in piece]
        scale = self.temperature * self.mass + sum(size for _, size in integrals)
        if self.interaction:
            scale += 0.01 * self.mass**2 * self._strongest
        return EnergyValue(math.fsum(total for total, _ in integrals) if math.isfinite(scale) else math.nan, scale)

    def _integrals(
        self, density: Array, potential: Array | None, convolution: Array | None, cells: slice
    ) -> list[tuple[float, float]]:
        """Over some cells, of each part of F and of its size."""
        density, parts = density[cells], []
        if potential is not None:
            parts.append(density * potential[cells])
        if self.temperature:
            parts.append(self.temperature * density * log_in_place(np.maximum(density, 1e-300)))
        if self.internal and self._is_finite_when_empty:
            parts.append(self.internal(density))
        elif self.internal:
            floored = self.floored(density)
            parts.append(self.internal(floored) + self.internal.derivative(floored) * (density - floored))
        if convolution is not None:
            parts.append(density * convolution[cells] / 2)
        volumes = np.ascontiguousarray(self.domain.volumes[cells])
        return [_integral(part, volumes) for part in parts]

    @cached_property
    def _strongest(self) -> float:
        return float(np.abs(self.interaction.kernel).max()) if self.interaction else 0.0

    def variation(self, density: Array, potential: Array | None) -> Array:
        """δF/δP. With entropy it is −inf in empty cells."""
        total = np.zeros_like(density) if potential is None else potential.copy()
        if self.temperature:
            with np.errstate(divide="ignore"):
                total += self.temperature * (np.log(density) + 1)
        if self.internal:
            total += self.internal_derivative(density)
        return total if (convolution := self.convolution(density)) is None else total + convolution


@kernel
def _integral(values: Array, volumes: Array) -> tuple[float, float]:
    """And that of their size. Sums of short runs keep the round-off far under the energy's fall in a step."""
    total = size = 0.0
    for first in range(0, len(values), 256):
        part = 0.0
        for i in range(unsigned(first), unsigned(min(first + 256, len(values)))):
            part += values[i] * volumes[i]
            size += abs(values[i] * volumes[i])
        total += part
    return total, size
