"""Polynomial interpolation in time at the Chebyshev points of a span, both ends included."""

from functools import cache

import numpy as np

from fpsolve.runtime.arrays import Array


def chebyshev_points(first: float, last: float, degree: int) -> Array:
    return first + (last - first) * (1 - np.cos(np.pi * np.arange(degree + 1) / degree)) / 2


@cache
def to_coefficients(degree: int) -> Array:
    """The matrix that gives the Chebyshev coefficients from the values at the points."""
    return np.linalg.inv(np.cos(np.pi * np.outer(np.arange(degree + 1), np.arange(degree + 1)) / (degree or 1)))


def interpolation_weights(first: float, last: float, degree: int, times: Array) -> Array:
    """(time, point)."""
    cosines = np.minimum(np.maximum(1 - 2 * (times - first) / (last - first or 1), -1), 1)
    return np.cos(np.arccos(cosines)[:, None] * np.arange(degree + 1)) @ to_coefficients(degree)
