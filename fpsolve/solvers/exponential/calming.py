"""Slowing the cells that the density will never visit, so that they do not set an explicit method's pace.

The fastest cells are often far up a steep slope. Slowing both directions of their faces keeps the equilibrium, and
changes only the paths that reach them. A path from cell i is in a set F with a chance of at
most q(F)/q(i), which bounds how many do.
"""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.discrete.operator import Operator

_TOLERANCE = 2e-11  # the mass whose paths may change
_STEP = 2**0.5  # between the caps that are tried


def lowest_cap(rates: Array, equilibrium: Array, deviation: Array, span: float) -> float:
    """The lowest cap on these exit rates that leaves the masses as they would be over `span`."""
    top = float(rates.max())

    def is_felt(steps: int) -> bool:
        cap = top / _STEP**steps
        return _visitors(rates, equilibrium, deviation, cap, cap * span) > _TOLERANCE

    if is_felt(2):
        return top
    return top / _STEP ** (bisect_left(range(int(math.log(top * span + 2, _STEP)) + 3), True, 3, key=is_felt) - 1)


def slowdown(operator: Operator, cap: float) -> Array:
    """The factor on each face's rates."""
    below, above = operator.faces
    slowing = cap / np.maximum(operator.exit_rates, cap)
    factors = slowing.take(below)
    return np.minimum(factors, slowing.take(above), out=factors)


def capped(operator: Operator, cap: float) -> Operator:
    factors = slowdown(operator, cap)
    forward = operator.forward * factors
    return replace(operator, forward=forward, backward=np.multiply(operator.backward, factors, out=factors))


@kernel
def _visitors(rates: Array, equilibrium: Array, deviation: Array, cap: float, jumps: float) -> float:
    """A bound on the mass that visits a cell faster than `cap` within so many jumps."""
    exposure = total = 0.0
    for i in range(len(rates)):
        exposure += equilibrium[i] if rates[i] > cap else 0.0
    exposure *= 1 + jumps
    for i in range(len(rates)):
        chance = exposure / equilibrium[i] if exposure < equilibrium[i] else 1.0
        total += abs(deviation[i] + equilibrium[i]) * chance
    return total
