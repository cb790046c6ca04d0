"""Jumps, of which derivatives know nothing. A jump is a change that survives any halving of a step across it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Array


class Jumps(NamedTuple):
    """For each point, whether it has one, and the nearest places on its two sides."""

    found: Array
    low: Array
    high: Array


def jumps(
    function: Callable[[Array], Array], low: Array, high: Array, least: float, blur: Array | None = None
) -> Jumps:
    """Where the function jumps by more than `least` between `low` and `high`.

    A function made of differences spreads a jump over `blur` along each axis, so the halving ends there.
    """
    halvings = 50
    if blur is not None:
        middle, lengths = (low + high) / 2, np.abs((high - low) / blur).max(axis=1, keepdims=True)
        halvings = int(np.log2(max(lengths.max(), 64)))
        half = np.nan_to_num((high - middle) / lengths) * 2.0 ** (halvings - 1)
        low, high = middle - half, middle + half
    below, above = function(low), function(high)
    bar = np.maximum(_distance(below, above) / 4, max(least, 1e-4 * np.abs(below).max()))
    for _ in range(halvings):
        if not (_distance(below, above) > bar).any():
            break
        between = function(middle := (low + high) / 2)
        is_lower = (_distance(below, between) > _distance(between, above))[:, None]
        low, below = np.where(is_lower, low, middle), np.where(is_lower, below, between)
        high, above = np.where(is_lower, middle, high), np.where(is_lower, between, above)
    return Jumps(_distance(below, above) > bar, low, high)


def _distance(first: Array, second: Array) -> Array:
    return np.abs(first - second).max(axis=1)
