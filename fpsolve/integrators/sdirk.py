"""Hairer and Wanner's singly diagonally implicit Runge–Kutta method SDIRK4, for dm/dt = A(t) m + s(t).

It is of fourth order, L-stable and stiffly accurate: its last stage is the step. It need not keep P ≥ 0.
"""

import math
from collections.abc import Callable

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.generators.generator import Generator
from fpsolve.integrators.generator_in_time import MOST_CELLS, GeneratorInTime
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array

DIAGONAL = 1 / 4
BELOW_DIAGONAL = np.array(  # of the Butcher tableau
    [
        [0, 0, 0, 0, 0],
        [1 / 2, 0, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12, 0],
    ]
)
NODES = BELOW_DIAGONAL.sum(axis=1) + DIAGONAL


def sdirk_stages(state: Array, implicit_euler: Callable[[int, Array], Array]) -> tuple[list[Array], Array]:
    """The stages, and the step's length times the rate of change at its end.

    `implicit_euler` takes a state through the share `DIAGONAL` of the step, under the generator of a stage.
    """
    stages, changes = [], np.zeros((len(NODES), len(state)))
    for number, row in enumerate(BELOW_DIAGONAL / DIAGONAL):
        known = state + row @ changes
        stages.append(implicit_euler(number, known))
        np.subtract(stages[-1], known, out=changes[number])
    return stages, changes[-1] / DIAGONAL


def reversed_stages(adjoint: Array, transposed: Callable[[int, Array], Array]) -> tuple[Array, Array]:
    """From the adjoint of a step's result, to that of its start and those of what each stage's solve was given."""
    known, given = np.zeros((2, len(NODES), len(adjoint)))
    for number in reversed(range(len(NODES))):
        of_change = BELOW_DIAGONAL[:, number] / DIAGONAL @ known
        given[number] = transposed(number, adjoint if number == len(NODES) - 1 else of_change)
        np.subtract(given[number], of_change, out=known[number])
    return known.sum(axis=0), given


class SDIRK4:
    """`generators` are the scheme's."""

    def __init__(self, scheme: Scheme, breakpoints: Breakpoints, generators: GeneratorInTime) -> None:
        self.scheme, self.breakpoints, self.generators = scheme, breakpoints, generators
        self._gth: GTHSolver | None = None

    def step(self, state: Array, now: float, step: float) -> tuple[Array, Array]:
        """The new state, and its rate of change."""
        piece, resolvent = self.breakpoints.piece_at(now), None
        times = now + NODES * step
        times[-1] = self.breakpoints.clear_of_ends(now + step, *piece)
        span = self.generators.span_at(times[0])
        weights = span.weights(times) if span and times[-1] <= span.last else None

        def implicit_euler(number: int, known: Array) -> Array:
            nonlocal resolvent
            if span and weights is not None:
                return span.resolvent(weights[number], DIAGONAL * step, known)
            generator = self.generators(float(times[number]))
            if not (resolvent and self._gth and _have_one_matrix(generator, self._gth.generator)):
                resolvent, self._gth = None, GTHSolver(generator, like=self._gth)  # the old factors go first
                resolvent = self._gth.resolvent(1 / (DIAGONAL * step))
            return resolvent(known if generator.source is None else known + DIAGONAL * step * generator.source)

        stages, change = sdirk_stages(state, implicit_euler)
        return stages[-1], change / step


def step_seconds(generator: Generator) -> float:
    """Of a step of any length, by the cost model. Each stage may need a factorisation."""
    gth = GTHSolver(generator)
    spared = 1e-4 if generator.space.size <= MOST_CELLS else 0  # by interpolating the generator
    return len(NODES) * (gth.seconds - spared) if gth.fits() else math.inf


def _have_one_matrix(first: Generator, second: Generator) -> bool:
    """As where only a source depends on t."""
    rates = ((each.forward, each.backward, *(loss.rates for loss in each.losses)) for each in (first, second))
    return all(map(np.array_equal, *rates))
