"""The spectral gap of a generator in detailed balance: its slowest decay rate but 0 (the Poincaré inequality).

It is found by the Lanczos method on the symmetrised generator, with the equilibrium deflated. Where the gap is small,
that acts on the GTH factors of a shifted inverse.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.linalg.gth import GTHFactors
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array

RELATIVE_ERROR = 1e-5
_MOST_STEPS = 20_000
_STEPS_PER_SHIFT = 100  # Lanczos steps before the shift moves
_CLEAR = 1e-9  # a gap below this share of the exit rates is lost in the round-off of a subtraction


def spectral_gap(domain: Domain, most_memory: float = math.inf) -> float | None:
    """It keeps its relative accuracy behind high barriers. None if no cells connect, or if memory does not reach.

    A factorisation may take what is free, up to `most_memory` bytes.
    """
    generator = domain.generator
    if not len(generator.open_faces):
        return None
    null = np.sqrt(domain.equilibrium(1.0 * domain.inside).masses)
    null /= np.sqrt(np.maximum(domain.region_totals(null**2), 1e-300))

    def deflate(x: Array) -> Array:
        return (x - null * domain.region_totals(null * x)) * domain.inside

    gth = GTHSolver(generator, most_memory=most_memory)
    if not (fits := gth.fits()) or gth.seconds > 0.3:
        steps = min(_MOST_STEPS, gth.seconds / (1e-8 * len(null))) if fits else _MOST_STEPS
        if (gap := _without_shift(generator, deflate, int(steps))) is not None or not fits:
            return gap
    # A shift far below the gap is harmless, but one far above it hides it. So go down until the gap shows.
    rate = float(generator.exit_rates @ null**2)
    # Where one cell traps the mass of each region, that mean is so far below the gap that round-off would hide this.
    exits = generator.exit_rates[domain.inside]
    traps = min(int(domain.regions.max()) + 1, len(exits) - 1)
    shift = 1e-10 * max(rate, np.partition(exits, traps)[traps]) / max(domain.space.extent) ** 2
    while shift > 1e-280:
        factors = gth.factors(shift)
        factors.symmetrise()
        ritz_values = _lanczos(partial(factors.solve, scale=shift), deflate, len(null))
        for step, (eigenvalue, residual) in enumerate(ritz_values):
            if residual <= 1e-8 * eigenvalue:
                break
            if step == _MOST_STEPS:
                return None
            if step == _STEPS_PER_SHIFT and (guess := shift * (1 / eigenvalue - 1)) > _CLEAR * rate:
                return _in_a_cluster(gth, deflate, guess)
        if eigenvalue < 0.99:
            return eigenvalue and shift * (1 / eigenvalue - 1)
        shift *= 1e-12
    return 0.0


def _in_a_cluster(gth: GTHSolver, deflate: Callable[[Array], Array], gap: float) -> float:
    """A long slope packs the rates densely, far from 0. So the shift closes in on the estimated `gap` from below."""
    (links, fronts), exit_rates, shift = gth.dissection, gth.generator.exit_rates, 0.0
    rates = np.sqrt(links.outward) * np.sqrt(links.inward)
    symmetric = links._replace(outward=rates, inward=rates)
    while True:
        shift += 0.97 * (gap - shift)
        factors = GTHFactors.of(symmetric, fronts, exit_rates - shift, subtracting=True)
        ritz_values = _lanczos(partial(factors.solve, scale=shift), deflate, len(exit_rates))
        for value, residual in islice(ritz_values, _STEPS_PER_SHIFT):
            gap = shift * (1 + 1 / value)
            if residual * (gap - shift) <= 1e-8 * value * gap:
                return gap


def _without_shift(generator: Generator, deflate: Callable[[Array], Array], steps: int) -> float | None:
    """Without elimination, which serves if the gap stands clear of the round-off in the fastest rate."""
    rates = np.sqrt(generator.forward) * np.sqrt(generator.backward)
    symmetric = generator.with_face_rates(rates, rates)
    diagonal = symmetric.exit_rates - generator.exit_rates
    for value, residual in islice(_lanczos(lambda x: symmetric @ x + diagonal * x, deflate, len(diagonal)), steps):
        if -value < _CLEAR * generator.exit_rates.max():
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
    previous, diagonal, off_diagonal, ritz = vector, [], [0.0], (0.0, math.inf)
    while True:
        new = deflate(apply(vector)) - off_diagonal[-1] * previous
        diagonal.append(float(new @ vector))
        new = deflate(new - diagonal[-1] * vector)
        off_diagonal.append(float(np.linalg.norm(new)))
        if (count := len(diagonal)) % (1 + count // 32) == 0 or not off_diagonal[-1]:
            unit = abs(diagonal[0]) or 1.0
            matrix = np.array(diagonal) / unit, np.array(off_diagonal[1:-1]) / unit
            values, vectors = eigh_tridiagonal(*matrix, select="i", select_range=(count - 1, count - 1))
            ritz = float(unit * values[0]), float(abs(off_diagonal[-1] * vectors[-1, 0]))
        yield ritz
        previous, vector = vector, new / off_diagonal[-1]
