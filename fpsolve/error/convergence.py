"""From the gaps between solutions on successive grids to an error, by Richardson's estimate at the observed order."""

from functools import lru_cache

import numpy as np

from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.runtime.passes import sum_ranges
from fpsolve.runtime.remote import RemoteMasses

GREATEST_L1 = 2.0  # the L1 distance of densities with no overlap


def l1_distance(a: Array, b: Array) -> Array:
    """The L1 distance of masses (frame, cell)."""
    if isinstance(a, RemoteMasses):
        return a.distance(b)
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    return sum_ranges(lambda cells: _distances(a, b, cells.start, cells.stop), a.shape[1])


@kernel
def _distances(a: Array, b: Array, begin: int, end: int) -> Array:
    sums = np.empty(len(a))
    for frame in range(len(a)):
        total = 0.0
        for i in range(unsigned(begin), unsigned(end)):
            total += abs(a[frame, i] - b[frame, i])
        sums[frame] = total
    return sums


def corrected_for_saturation(error: Array) -> Array:
    """Densities that hardly overlap have gaps that stop growing, so a large L1 estimate understates."""
    return np.minimum(error * (1 + 4 * error**2), GREATEST_L1)


def richardson_error(
    gap: Array, coarser_gap: Array, ratios: tuple[float, float], orders: tuple[float, float], *, erratic: bool
) -> Array:
    """The error of the finest of three approximations, from the gaps between them and their `ratios` of cell size.

    Errors are taken to keep falling at the observed order, held between the two `orders`.
    Where they are `erratic` the finer gap may be small by luck, and the coarser one bounds it from below.
    """
    (fine, expected), xp = _convergence(ratios, orders), namespace_of(gap)
    shrink = xp.interp(coarser_gap / xp.maximum(gap, 1e-300 + 1e-100 * coarser_gap), expected, fine)
    if erratic:
        gap = xp.maximum(gap, coarser_gap / expected[-1])
    return gap / (shrink - 1)


@lru_cache(64)
def _convergence(ratios: tuple[float, float], orders: tuple[float, float]) -> tuple[Array, Array]:
    """For a range of orders: the factor by which the finest error is smaller, and coarser_gap / gap."""
    fine, coarse = np.power.outer(ratios, np.linspace(*orders, 16))
    return fine, fine * (coarse - 1) / (fine - 1)
