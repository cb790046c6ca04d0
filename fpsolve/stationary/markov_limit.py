"""The limit for long times of dm/dt = A m + s, for any Markov chain: its stationary distribution, if it is closed.

That is (σ − A)⁻¹ (σ m₀ + s) as σ → 0. A shift σ far below every rate makes the system regular, and leaves each closed
class the mass that flows into it from m₀. No step assumes detailed balance.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal

import numpy as np

from fpsolve.generators.generator import Generator
from fpsolve.linalg.multigrid import Multigrid, StalledError
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.extended_range import limit_in_extended_range

LinearSolver = Literal["direct", "iterative"] | None

_SECONDS_PER_PLANE_CELL = 2e-4  # far more than a factorisation takes in a plane, unless jumps reach right across it
_IMPASSABLE = 1e-150  # the share of the mass in a cell on a barrier that the least shift might notice


def is_direct(gth: GTHSolver, method: LinearSolver, seconds: float = 0.3) -> bool:
    """Whether to factorise. Unless the `method` says, that is done in a plane, or if it takes so many `seconds`."""
    if method:
        return method == "direct"
    if sum(count > 1 for count in gth.generator.space.extent) <= 2:
        seconds += _SECONDS_PER_PLANE_CELL * gth.size
    return gth.seconds < seconds and gth.fits()


def markov_limit(generator: Generator, start: Array, source: Array | float = 0, method: LinearSolver = None) -> Array:
    """From the masses `start` of the cells, with this `source` in place of the generator's own.

    Where mass has no way out, the answer is about the source over the least shift, or is not finite.
    """
    gth = GTHSolver(generator)
    solve, shift = _solver(gth, method), gth.least_shift
    masses = solve(shift * start + source)
    sizes = np.abs(masses)
    if sizes[generator.exit_rates != 0].min(initial=np.inf) >= _IMPASSABLE * sizes.sum():
        return masses
    # Behind a very high barrier the shift is not small. Another start with the same mass in each region shows that.
    parts, other = generator.components(), np.random.default_rng(0).random(len(masses))
    is_open = np.bincount(parts, np.abs(generator.loss_rates())) > 0
    totals = np.where(is_open, np.bincount(parts, sizes), np.bincount(parts, start))
    other *= (totals / np.bincount(parts, other))[parts]
    if np.abs(solve(shift * other + source) - masses).sum() <= 1e-8 * sizes.sum():
        return masses
    return limit_in_extended_range(gth, start, source)


def _solver(gth: GTHSolver, method: LinearSolver) -> Callable[[Array], Array]:
    """(σ − A)⁻¹ for the least shift: by GTH factorisation, or where that is dear by multigrid, unless it stalls."""
    generator, multigrid = gth.generator, Multigrid(gth.generator)
    iterates = not is_direct(gth, method) and multigrid.fits()

    @cache
    def factorised() -> Callable[[Array], Array]:
        gth.require_memory("the steady state needs", generator.space.kind)
        return gth.limit_factors().solve

    def solve(sources: Array) -> Array:
        if iterates:
            with suppress(StalledError):
                return multigrid.solve(gth.least_shift, sources)
        return factorised()(sources)

    return solve
