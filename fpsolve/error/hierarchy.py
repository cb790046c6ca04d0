"""Other cells beside a level's own, from whose answers its error follows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import GREATEST_L1
from fpsolve.error.solution import Current
from fpsolve.generators.domain import Domain
from fpsolve.levels.level import AnyLevel
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import in_parallel

Answer = TypeVar("Answer")

_WORTH_THREADS = 20_000  # cells


class GridHierarchy(ABC, Generic[AnyLevel]):
    def __init__(self, case: Case, own: AnyLevel) -> None:
        self._case, self.own = case, own

    @cached_property
    @abstractmethod
    def levels(self) -> list[AnyLevel]:
        """From fine to coarse; `own` alone where no other cells can hold the case."""

    @property
    @abstractmethod
    def most_cells(self) -> int: ...

    @abstractmethod
    def error(self, gap: Callable[[int, int], Array], *, erratic: bool = False) -> Array:
        """Of an answer on the own level, from the `gap` between the answers on any two."""

    @cached_property
    @abstractmethod
    def geometry_error(self) -> Callable[[Array], Array | float]:
        """From the own level's masses (frame, cell) to the error of the domain's shape, which all levels may share."""

    @abstractmethod
    def interpolated(self, values: Array, source: int, target: int) -> Array:
        """One level's field at the centres of another."""

    @abstractmethod
    def distances(self) -> Callable[[Sequence[Array]], Array]:
        """A function from every level's frames to the L1 error of the own level's."""

    def each(self, solve: Callable[[AnyLevel], Answer]) -> list[Answer]:
        """The answer on every level, side by side where that pays."""
        work = self.most_cells * (16 if self.own.is_stepped else 1)  # a high-order flux has a wide stencil
        return in_parallel(solve, self.levels) if work > _WORTH_THREADS else list(map(solve, self.levels))

    def equilibrium(self) -> Array | None:
        if not self.own.gibbs and self.own.has_steady_state:
            self.each(lambda level: level.equilibrium)
        return self.own.equilibrium

    def error_of_numbers(self, numbers: Sequence[Array]) -> Array:
        """Of each of the own level's, given every level's."""
        return self.error(lambda a, b: np.abs(numbers[a] - numbers[b]), erratic=True)

    def steady_error(self, limits: Sequence[Array]) -> Array:
        """In L1, from every level's steady masses as one frame."""
        return np.array([self._gibbs_error()]) if self.own.gibbs else self.distances()(limits)

    def _gibbs_error(self) -> float:
        """A Gibbs density is exact but for its scale, a quadrature. Its mean shows how wells share the mass."""
        states = [level.gibbs for level in self.levels]
        assert self.own.gibbs
        if not all(states):
            return GREATEST_L1
        scales, means, spreads = [], [], []
        for state in filter(None, states):
            (mean,), (covariance,) = state.domain.space.moments(state.masses[None])
            scales.append(state.mean_chemical_potential)
            means.append(mean)
            spreads.append(np.sqrt(covariance.diagonal()))
        spread = np.max(spreads, axis=0) + 1e-6 * self.own.space.cell_size

        def gap(a: int, b: int) -> Array:
            return np.fmin(np.maximum(abs(scales[a] - scales[b]), np.max(np.abs(means[a] - means[b]) / spread)), 1e3)

        return min(float(self.error(gap) + np.sum(self.geometry_error(self.own.gibbs.masses[None]))), GREATEST_L1)

    def mean_error(self, fields: Sequence[Array]) -> float:
        """Of the own level's field over the domain, given every level's."""
        fields = [np.where(np.isfinite(field), field, np.nan) for field in fields]

        def gap(a: int, b: int) -> Array:
            misses = np.abs(self.interpolated(fields[a], a, b) - fields[b])
            volumes = np.resize(self.levels[b].domain.volumes, len(misses)) * np.isfinite(misses)
            return np.array(np.nan_to_num(misses) @ volumes / (volumes.sum() or 1))

        return float(self.error(gap, erratic=True))

    def current(self) -> Current:
        currents = [level.current() for level in self.levels]
        errors = [
            self.mean_error([each[..., axis].ravel() for each in currents]) for axis in range(self.own.space.ndim)
        ]
        mine, sizes = currents[self.levels.index(self.own)], [magnitudes(each) for each in currents]
        peak_error = self.error_of_numbers([each.max() for each in sizes])
        return Current(mine, math.hypot(*errors), float(peak_error) + peak_sampling_error(self.own.domain, mine))


def magnitudes(vectors: Array) -> Array:
    """Their lengths along the last axis, with no square that could overflow."""
    return np.hypot.reduce(np.abs(vectors), axis=-1)


def peak_sampling_error(domain: Domain, flux: Array) -> float:
    """How much stronger than at any centre the flux may be within the cell where it is strongest."""
    space, sizes = domain.space, magnitudes(flux).reshape(-1, *domain.space.shape).max(axis=0)
    cell = int(sizes.argmax())
    steepness = magnitudes(space.gradient(sizes).reshape(space.size, -1)[cell])
    return float(steepness * space.volumes[cell] ** (1 / space.dimension) / 2)
