"""Passes over large arrays, cut into pieces that fit the cache and are spread over the cores.

The cuts depend on the sizes alone, so a sum has the same digits on any number of threads. A small array is one piece,
and stays on the calling thread.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Any, TypeVar

import numpy as np

from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.threads import in_parallel

Answer = TypeVar("Answer")

PIECE = 1 << 17  # numbers. With fewer, threads would often wait for the GIL between their pieces
_MOST_PIECES = 256
_CHUNK = 1024  # cells, whose values stay in the first cache


def is_large(size: int) -> bool:
    """Whether so many numbers make more than one piece."""
    return size >= 2 * PIECE


@lru_cache(256)
def ranges(count: int, width: int = 1) -> Sequence[slice]:
    """Even parts of `count` items, each of which is as much work as `width` numbers."""
    if not is_large(count * width) or count == 1:
        return [slice(0, count)]
    parts = min(1 << int(math.log2(count * width / PIECE)), _MOST_PIECES, count)
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def in_ranges(work: Callable[[slice], Answer], count: int, width: int = 1) -> list[Answer]:
    """`work` on each of the `ranges`."""
    return in_parallel(work, ranges(count, width)) if is_large(count * width) else [work(slice(0, count))]


def sum_ranges(work: Callable[[slice], Any], count: int, width: int = 1) -> Any:
    """The sum of `work` over the `ranges`."""
    if not is_large(count * width):
        return work(slice(0, count))
    first, *others = in_ranges(work, count, width)
    return sum(others, first)


def over_cells(compute: Callable[..., Any], count: int, *arguments: Any, width: int = 1) -> Any:
    """Call a kernel whose last two arguments are the ends of a range, on each of the `ranges`. Sums what it returns."""
    if not is_large(count * width):
        return compute(*arguments, 0, count)
    first, *others = in_ranges(lambda cells: compute(*arguments, cells.start, cells.stop), count, width)
    return None if first is None else sum(others, first)


def in_slabs(work: Callable[..., Answer], *arrays: Any) -> list[Answer]:
    """`work` on each slab of arrays that broadcast together. It gets views, which it may write to."""
    shape = np.broadcast(*arrays).shape
    if not is_large(math.prod(shape)):
        return [work(*arrays)]
    arrays = tuple(np.asarray(each)[(None,) * (len(shape) - np.ndim(each))] for each in arrays)

    def on_slab(slab: tuple[slice, ...]) -> Answer:
        cuts = ([part if n > 1 else slice(None) for part, n in zip(slab, a.shape, strict=False)] for a in arrays)
        return work(*(each[*cut] for each, cut in zip(arrays, cuts, strict=True)))

    return in_parallel(on_slab, _slabs(shape))


@lru_cache(256)
def _slabs(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Runs of layers along the first axis; or if those are too large, along a later one within each layer."""
    most = max(2 * PIECE, math.prod(shape) // _MOST_PIECES)
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    layers = ([slice(i, i + 1) for i in range(count)] for count in shape[:axis])
    return list(product(*layers, ranges(shape[axis], math.prod(shape[axis + 1 :]))))


def elementwise(function: Callable[..., Array], *arrays: Any) -> Array:
    """`function(*arrays)`, which gives a float for each element, with no temporary arrays beyond a slab's."""
    if not is_large((whole := np.broadcast(*arrays)).size):
        return function(*arrays)
    values = np.empty(whole.shape)
    if isinstance(function, np.ufunc):
        in_slabs(lambda out, *slabs: function(*slabs, out=out), values, *arrays)
    else:
        in_slabs(lambda out, *slabs: np.copyto(out, function(*slabs)), values, *arrays)
    return values


def assign(target: Array, values: Array) -> Array:
    """`target[...] = values`. Returns the target."""
    if is_large(target.size):
        in_slabs(np.copyto, target, values)
    else:
        target[...] = values
    return target


def scale(target: Array, factors: Array | float) -> Array:
    """`target *= factors`. Returns the target."""
    if is_large(target.size):
        in_slabs(lambda own, factor: np.multiply(own, factor, out=own), target, np.asarray(factors))
    else:
        target *= factors
    return target


def reduced(operation: np.ufunc, values: Array) -> Array:
    """`operation.reduce` along the last axis, such as the sum or the maximum over each frame's cells."""
    if not is_large(count := values.shape[-1]):
        return operation.reduce(values, -1)
    return operation.reduce(in_ranges(lambda part: operation.reduce(values[..., part], -1), count))


def first_two_moments(table: Array, masses: Array) -> Array:
    """(row, 2, frame): Σ f m and Σ f² m, for each row f of the table."""
    table, masses = np.ascontiguousarray(table), np.ascontiguousarray(masses)
    return over_cells(_moments, masses.shape[1], table, masses)


@kernel
def _moments(table: Array, masses: Array, begin: int, end: int) -> Array:
    sums = np.zeros((len(table), 2, len(masses)))
    for first in range(begin, end, _CHUNK):
        for row in range(len(table)):
            for frame in range(len(masses)):
                once = twice = 0.0
                for i in range(unsigned(first), unsigned(min(first + _CHUNK, end))):
                    part = table[row, i] * masses[frame, i]
                    once += part
                    twice += part * table[row, i]
                sums[row, 0, frame] += once
                sums[row, 1, frame] += twice
    return sums
