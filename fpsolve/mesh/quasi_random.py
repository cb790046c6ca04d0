"""Quasi-random points, which fill the unit cube more evenly than random ones and lie on no grid."""

from functools import cache
from itertools import permutations, product

import numpy as np

from fpsolve.runtime.arrays import Array

_PRIMES = (2, 3, 5, 7, 11, 13, 17)  # for each axis, and the time


def scattered(count: int, ndim: int) -> Array:
    """(point, axis): a Kronecker sequence."""
    return (np.arange(count)[:, None] + 0.5) * np.sqrt(_PRIMES[:ndim]) % 1


@cache
def symmetric_pattern(ndim: int, count: int, *, permuted: bool = True) -> Array:
    """About `count` points in the unit cell, evenly spread along every axis, with all its reflections.

    A tensor grid of as many points would place a jump along an axis far less finely. If `permuted`, the axes may
    be exchanged too: in any order, or beyond four axes only cyclically, since those have too many orders.
    """
    axes = tuple(range(ndim))
    orders = list(permutations(axes)) if ndim <= 4 else [axes[first:] + axes[:first] for first in axes]
    orders = orders if permuted else [axes]
    turns = [(list(order), signs) for order in orders for signs in product((-1, 1), repeat=ndim)]
    seeds = scattered(max(1, count // len(turns)), ndim)
    seeds = (seeds.argsort(axis=None).argsort().reshape(seeds.shape) + 0.5) / (2 * seeds.size)
    return np.vstack([seeds[:, order] * signs for order, signs in turns])
