"""σ(σ − A)⁻¹ by elimination: what that costs, and what it does to masses."""

from functools import cached_property

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.discrete.balanced import Chain, as_operator
from fpsolve.discrete.direct.dissection import Fronts, Links, dissect, forecast, links_of
from fpsolve.discrete.direct.elimination import Factors
from fpsolve.discrete.operator import Operator
from fpsolve.errors import SolverError
from fpsolve.machine import fits_in_memory


class Eliminator:
    """`like` is that of an operator which may have the same links, and so spare dissecting them again."""

    work: float
    storage: float

    def __init__(self, chain: Chain, like: "Eliminator | None" = None) -> None:
        self._chain, self.size = chain, chain.size
        self._earlier = like.dissection if like else None
        self.work, self.storage = (like.work, like.storage) if like else forecast(chain)
        self.seconds = 1e-4 + 1.5e-8 * self.storage + 6e-11 * self.work
        self.solve_seconds = 6e-10 * self.storage

    @property
    def operator(self) -> Operator:
        return as_operator(self._chain)

    def memory(self, vectors: int = 0) -> float:
        return 8 * (1.3 * self.storage + (vectors + 40) * self.size)

    def fits(self, vectors: int = 0) -> bool:
        return fits_in_memory(self.memory(vectors))

    def require_memory(self, what: str, key: str, vectors: int = 0) -> None:
        if not self.fits(vectors):
            size = self.memory(vectors)
            raise SolverError(f"{what} about {size / 1e9:.3g} GB of memory, which is not free; use fewer cells", key)

    @cached_property
    def dissection(self) -> tuple[Links, Fronts]:
        if self._earlier:
            (earlier, fronts), links = self._earlier, links_of(self.operator)
            if np.array_equal(links.starts, earlier.starts) and np.array_equal(links.neighbours, earlier.neighbours):
                return links, fronts
        return dissect(self.operator)

    @property
    def least_shift(self) -> float:
        """So far below every rate that the resolvent is the limit for long times, and yet clear of underflow."""
        return 1e-200 * float(np.clip(np.abs(self.operator.exit_rates).max(), 1e-90, 1e90))

    def resolvent(self, shift: float) -> "Resolvent":
        leaks = shift + self.operator.leaks() if self.operator.sinks else shift
        return Resolvent(self.operator, shift, Factors.of(*self.dissection, leaks))


class Resolvent:
    def __init__(self, operator: Operator, shift: float, factors: Factors) -> None:
        self._operator, self.shift, self.factors = operator, shift, factors

    def __call__(self, masses: Array) -> Array:
        """Where these masses are after a random time of mean 1/σ."""
        cells = self._operator.space.size
        left = self.factors.solve(masses[:cells], self.shift)
        if len(masses) == cells:
            return left
        return _with_sinks(left, masses, *self._operator.drains, 1 / self.shift)


@kernel
def _with_sinks(left: Array, before: Array, cells: Array, sinks: Array, rates: Array, time: float) -> Array:
    masses = before.copy()
    for cell in range(len(left)):
        masses[cell] = left[cell]
    for drain in range(len(rates)):
        masses[len(left) + sinks[drain]] += time * rates[drain] * left[cells[drain]]
    return masses
