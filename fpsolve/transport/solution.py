"""What the static and the dynamic solver both take and deliver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from fpsolve.runtime.arrays import Array


@dataclass(frozen=True)
class StoppingRule:
    """Each solver stops at a duality gap of about its tolerance times the cost, or after its most iterations."""

    static_tolerance: float = 1e-4
    static_iterations: int = 600
    dynamic_tolerance: float = 2e-3
    dynamic_iterations: int = 6000


DEFAULT_RULE = StoppingRule()


@dataclass(frozen=True)
class DiscreteCost:
    """W₂² on one grid is within the `duality_gap` of `value`. `coarser` has its values on ever coarser grids."""

    value: float
    duality_gap: float
    coarser: tuple[float, ...] = ()


class TransportSolution(ABC):
    """The Wasserstein geodesic between two densities of mass 1: McCann's displacement interpolation."""

    method: ClassVar[str]
    cost: DiscreteCost

    @abstractmethod
    def frame(self, time: float) -> tuple[Array, Array]:
        """The masses (cell) and the velocity (cell, axis)."""

    @abstractmethod
    def moments_error(self, time: float, excess: Array) -> Array:
        """Where paths are not straight: the error of a frame whose moments lie `excess` above their `chord`."""

    @abstractmethod
    def frame_error(self, time: float) -> float:
        """A bound on the L1 error of those masses, for ends that are exact."""

    @abstractmethod
    def kantorovich_potential(self) -> Array:
        """δW₂²/δρ₀ in each cell, up to a constant in each region. Where ρ₀ = 0 it is the c-transform."""

    @abstractmethod
    def displacement(self) -> Array:
        """T(x) − x, as (cell, axis)."""

    def brenier_potential(self) -> Array | None:
        """The convex ψ with T = ∇ψ, where there is one."""
        return None
