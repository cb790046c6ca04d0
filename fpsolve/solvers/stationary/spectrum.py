"""The spectral gap: the slowest non-zero decay rate of a reversible operator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fpsolve.arrays import Array
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.operator import Operator

RELATIVE_ERROR = 1e-5
_MOST_STEPS = 20_000


def spectral_gap(landscape: Landscape) -> float | None:
    """It keeps its relative accuracy behind high barriers. None if no cells connect, or if memory does not reach."""
    operator = landscape.operator
    if not len(operator.open_faces):
        return None
    null = np.sqrt(landscape.equilibrium(1.0 * landscape.inside).masses)
    null /= np.sqrt(np.maximum(landscape.region_totals(null**2), 1e-300))

    def deflate(x: Array) -> Array:
        return (x - null * landscape.region_totals(null * x)) * landscape.inside

    eliminator = Eliminator(operator)
    if not (fits := eliminator.fits()) or eliminator.seconds > 0.3:
        steps = min(_MOST_STEPS, eliminator.seconds / (1e-8 * len(null))) if fits else _MOST_STEPS
        if (gap := _by_stencil(operator, deflate, int(steps))) is not None or not fits:
            return gap
    # A shift far below the gap is harmless, but one far above it hides it. So go down until the gap shows.
    shift = 1e-10 * float(operator.exit_rates @ null**2) / max(landscape.space.extent) ** 2
    while shift > 1e-280:
        factors = eliminator.resolvent(shift).factors
        factors.symmetrise()
        ritz = islice(_lanczos(partial(factors.solve, scale=shift), deflate, len(null)), _MOST_STEPS)
        kept = next((value for value, residual in ritz if residual <= 1e-8 * value), None)
        if kept is None or kept < 0.99:
            return kept and shift * (1 / kept - 1)
        shift *= 1e-12
    return 0.0


def _by_stencil(operator: Operator, deflate: Callable[[Array], Array], steps: int) -> float | None:
    """Without elimination, which serves if the gap stands clear of the round-off in the fastest rate."""
    rates = np.sqrt(operator.forward) * np.sqrt(operator.backward)
    symmetric = replace(operator, forward=rates, backward=rates)
    diagonal = symmetric.exit_rates - operator.exit_rates
    for value, residual in islice(_lanczos(lambda x: symmetric @ x + diagonal * x, deflate, len(diagonal)), steps):
        if -value < 1e-9 * operator.exit_rates.max():
            break
        if residual < RELATIVE_ERROR * -value:
            return -value
    return None


def _lanczos(
    apply: Callable[[Array], Array], deflate: Callable[[Array], Array], size: int
) -> Iterator[tuple[float, float]]:
    """The largest Ritz value and its residual, step by step. That one needs no reorthogonalisation."""
    vector = deflate(np.random.default_rng(0).standard_normal(size))
    vector /= np.linalg.norm(vector)
    previous, diagonal, beside, ritz = vector, [], [0.0], (0.0, math.inf)
    while True:
        new = deflate(apply(vector)) - beside[-1] * previous
        diagonal.append(float(new @ vector))
        new = deflate(new - diagonal[-1] * vector)
        beside.append(float(np.linalg.norm(new)))
        if (count := len(diagonal)) % (1 + count // 32) == 0 or not beside[-1]:
            unit = abs(diagonal[0]) or 1.0
            matrix = np.array(diagonal) / unit, np.array(beside[1:-1]) / unit
            values, vectors = eigh_tridiagonal(*matrix, select="i", select_range=(count - 1, count - 1))
            ritz = float(unit * values[0]), float(abs(beside[-1] * vectors[-1, 0]))
        yield ritz
        previous, vector = vector, new / beside[-1]
