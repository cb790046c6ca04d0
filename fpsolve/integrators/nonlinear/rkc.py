"""Stabilised explicit steps of a nonlinear flow, by Sommeijer, Shampine and Verwer's Runge–Kutta–Chebyshev method RKC.

It is of second order. With s stages it is stable for real rates up to 0.65 s²/step, and needs no matrix.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Protocol

import numpy as np

from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.passes import elementwise, over_cells

_MOST_STAGES = 250
_STABILITY_BOUND = 0.65  # along the negative axis, per squared stage


class Moving(Protocol):
    """Masses, and their rate of change."""

    @property
    def masses(self) -> Array: ...

    @property
    def change(self) -> Array: ...


def stages_for(step: float, spectral_radius: float) -> int:
    return 1 + int(math.sqrt(1 + min(step * spectral_radius, 1e12) / _STABILITY_BOUND))


def longest_step(spectral_radius: float) -> float:
    return _STABILITY_BOUND * (_MOST_STAGES**2 - 1) / spectral_radius


def rkc_step(state: Moving, change: Callable[[Array, float], Array], step: float, stages: int) -> Array:
    """The shift of the masses. `change` gives the rate of some masses at a share of the step."""
    first, rows = _coefficients(stages)
    shift, earlier = elementwise(np.multiply, state.change, first * step), np.zeros(len(state.masses))
    masses = elementwise(np.add, state.masses, shift)
    for share, a, b, c, d in rows:
        terms = a, shift, b, earlier, c * step, change(masses, share), d * step, state.change, state.masses, masses
        over_cells(_recur, len(masses), *terms)
        shift, earlier = earlier, shift
    return shift


def rkc_error(before: Array, after: Array, shift: Array, step: float) -> Array:
    """From the rates of change at the step's two ends."""
    return elementwise(partial(_error, step), before, after, shift)


@kernel
def _error(step: float, before: Array, after: Array, shift: Array) -> Array:
    return 0.8 * shift - 0.4 * step * (before + after)


@cache
def _coefficients(stages: int) -> tuple[float, list[tuple[float, ...]]]:
    x = 1 + 2 / 13 / stages**2  # damped, so that a little drift leaves it stable
    value, derivative, curvature = [1.0, x], [0.0, 1.0], [0.0, 0.0]  # of the Chebyshev polynomials at x
    for _ in range(stages - 1):
        curvature.append(4 * derivative[-1] + 2 * x * curvature[-1] - curvature[-2])
        derivative.append(2 * value[-1] + 2 * x * derivative[-1] - derivative[-2])
        value.append(2 * x * value[-1] - value[-2])
    scale, b = (
        derivative[-1] / curvature[-1],
        [curvature[max(j, 2)] / derivative[max(j, 2)] ** 2 for j in range(stages + 1)],
    )
    rows: list[tuple[float, ...]] = []
    for j in range(2, stages + 1):
        weight = 2 * scale * b[j] / b[j - 1]
        share = scale * b[j - 1] * derivative[j - 1]
        rows.append((share, weight * x / scale, -b[j] / b[j - 2], weight, -weight * (1 - b[j - 1] * value[j - 1])))
    return b[1] * scale, rows


@kernel
def _recur(
    a: float,
    shift: Array,
    b: float,
    out: Array,
    c: float,
    now: Array,
    d: float,
    first: Array,
    start: Array,
    masses: Array,
    begin: int,
    end: int,
) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        out[i] = a * shift[i] + b * out[i] + c * now[i] + d * first[i]
        masses[i] = start[i] + out[i]
