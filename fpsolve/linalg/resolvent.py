"""The resolvent σ(σ − A)⁻¹ of a generator, and the direct solver for it with its cost."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.generators.generator import Generator
from fpsolve.linalg.dissection import Adjacency, EliminationCost, Fronts, adjacency, dissect, elimination_cost
from fpsolve.linalg.gth import GTHFactors
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import fits_in_memory

_MOST_KEPT = 1e7  # numbers
_LIMIT_FACTORS: WeakKeyDictionary[Generator, GTHFactors] = WeakKeyDictionary()


class GTHSolver:
    """GTH factorisations of one generator, and what they cost by the model.

    It shares the dissection of `like`, if that has the same links. It `fits` within the free memory and `most_memory`.
    """

    def __init__(self, generator: Generator, like: "GTHSolver | None" = None, most_memory: float = math.inf) -> None:
        self.generator, self.size, self._most_memory = generator, generator.size, most_memory
        self._earlier = like.dissection if like else None
        if like:
            self.cost = like.cost

    @cached_property
    def cost(self) -> EliminationCost:
        return elimination_cost(self.generator)

    @property
    def seconds(self) -> float:
        """Of a factorisation."""
        return 1e-4 + 1.5e-8 * self.cost.storage + 6e-11 * self.cost.work

    @property
    def solve_seconds(self) -> float:
        return 6e-10 * self.cost.storage

    def memory(self, vectors: int = 0) -> float:
        return 8 * (1.3 * self.cost.storage + (vectors + 40) * self.size)

    def fits(self, vectors: int = 0) -> bool:
        return self.memory(vectors) <= self._most_memory and fits_in_memory(self.memory(vectors))

    def require_memory(self, what: str, key: str, vectors: int = 0) -> None:
        if not self.fits(vectors):
            size = self.memory(vectors)
            raise SolverError(f"{what} about {size / 1e9:.3g} GB of memory, which is not free; use fewer cells", key)

    @cached_property
    def dissection(self) -> tuple[Adjacency, Fronts]:
        if self._earlier:
            (earlier, fronts), generator = self._earlier, self.generator
            links = adjacency(*generator.faces, generator.forward, generator.backward, generator.space.size)
            if np.array_equal(links.starts, earlier.starts) and np.array_equal(links.neighbours, earlier.neighbours):
                return links, fronts
        return dissect(self.generator)

    @property
    def least_shift(self) -> float:
        """So far below every rate that the resolvent is the limit for long times, and yet clear of underflow."""
        return 1e-200 * float(np.clip(np.abs(self.generator.exit_rates).max(), 1e-90, 1e90))

    def factors(self, shift: complex) -> GTHFactors:
        """Of σ − A, on the cells."""
        return GTHFactors.of(*self.dissection, shift + self.generator.loss_rates() if self.generator.sinks else shift)

    def limit_factors(self) -> GTHFactors:
        """For the least shift. With sinks, they give the steady state and the passage times, so small ones are kept."""
        found = _LIMIT_FACTORS.get(self.generator) or self.factors(self.least_shift)
        if self.generator.source is not None and self.cost.storage < _MOST_KEPT:
            _LIMIT_FACTORS[self.generator] = found
        return found

    def resolvent(self, shift: float) -> "Resolvent":
        return Resolvent(self.generator, shift, partial(self.factors(shift).solve, scale=shift))


class Resolvent:
    """σ(σ − A)⁻¹ on a whole state, given its action `on_cells`."""

    def __init__(self, generator: Generator, shift: float, on_cells: Callable[[Array], Array]) -> None:
        self._generator, self.shift, self._on_cells = generator, shift, on_cells

    def __call__(self, masses: Array) -> Array:
        """Where these masses are after a random time of mean 1/σ."""
        cells = self._generator.space.size
        left = self._on_cells(masses[:cells])
        if len(masses) == cells:
            return left
        result = masses.copy()
        self._generator.add_losses(left / self.shift, 1.0, result)  # for the sinks; `left` has had its losses
        result[:cells] = left
        return result
