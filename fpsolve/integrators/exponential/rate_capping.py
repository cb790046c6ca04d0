"""Rate capping: cells that the density will never visit are slowed, so that they do not set the series' cost.

The fastest cells are often far up a steep slope. Slowing or closing their faces keeps the stationary distribution q,
and changes only the paths that reach them. At any time, a path from cell i is in a set F with a probability of at most
q(F)/q(i), which bounds how many do. Losses only make those fewer. Under a source nothing is capped: it may put mass
straight into the fast cells.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from fpsolve.integrators.exponential.driver import l1_norm
from fpsolve.mesh.crop import Crop
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.passes import reduced, sum_ranges

_TOLERANCE = 2e-11  # the share of the mass whose paths may change
_STEP = 2**0.5  # between the caps that are tried
_WORTH_CROPPING = 0.7  # of the cells may be left


class Stationary(NamedTuple):
    """The stationary distribution of the jumps. If it `is_subtracted`, states are deviations from it."""

    masses: Array
    is_subtracted: bool

    def lowest_cap(self, rates: Array, state: Array | None, span: float) -> float:
        """On these exit rates, that does not change the state over `span`. None stands for q itself."""
        top, budget = float(reduced(np.maximum, rates)), self._budget(state)

        def is_felt(steps: int) -> bool:
            cap = top / _STEP**steps
            above = sum_ranges(lambda cells: _mass_above(rates[cells], cap, self.masses[cells]), len(rates))
            return self._visitors(state, above * (1 + cap * span)) > budget

        if is_felt(2):
            return top
        return top / _STEP ** (bisect_left(range(int(math.log(top * span + 2, _STEP)) + 3), True, 3, key=is_felt) - 1)

    def visited_box(self, lattice: Lattice, state: Array, jumps: float) -> Crop | None:
        """One that the mass does not leave within so many jumps, if it is small enough to be worth having."""
        budget = self._budget(state)
        decades = 4 * bisect_left(
            range(0, 280, 4), True, key=lambda decades: self._visitors(state, 10.0**-decades * (1 + jumps)) < budget
        )
        outside, bounds = 10.0**-decades / (2 * lattice.ndim), np.array([(0, count) for count in lattice.shape])
        for axis in (axis for axis, line in enumerate(lattice.lines) if not line.periodic):
            layers = lattice.marginal(self.masses, [axis])[0]
            # The box keeps a layer of the unvisited cells on each side, so no path meets its walls.
            low, high = (max(int(np.searchsorted(np.cumsum(way), outside)) - 1, 0) for way in (layers, layers[::-1]))
            bounds[axis] += low, -high
        is_worthwhile = decades < 280 and np.diff(bounds).prod() < _WORTH_CROPPING * lattice.size
        return Crop(lattice, bounds) if is_worthwhile else None

    def _budget(self, state: Array | None) -> float:
        return _TOLERANCE * (1 if state is None or self.is_subtracted else l1_norm(state, len(self.masses)))

    def _visitors(self, state: Array | None, exposure: float) -> float:
        masses, is_subtracted = (self.masses, False) if state is None else (state, self.is_subtracted)
        return float(
            sum_ranges(lambda at: _visitors(self.masses[at], masses[at], is_subtracted, exposure), len(self.masses))
        )


@kernel
def _mass_above(rates: Array, cap: float, stationary: Array) -> float:
    total = 0.0
    for i in range(len(rates)):
        total += stationary[i] if rates[i] > cap else 0.0
    return total


@kernel
def _visitors(stationary: Array, state: Array, is_subtracted: bool, exposure: float) -> float:
    """A bound on the mass that visits a set, whose `exposure` is its stationary mass times the jumps made."""
    total = 0.0
    for i in range(len(stationary)):
        chance = exposure / stationary[i] if exposure < stationary[i] else 1.0
        total += abs(state[i] + stationary[i] if is_subtracted else state[i]) * chance
    return total
