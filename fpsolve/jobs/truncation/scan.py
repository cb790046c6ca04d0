"""Where a function on an infinite domain peaks, and whether it dies away: a search over 24 orders of magnitude."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from fpsolve.arrays import Array
from fpsolve.discrete.sampling import PointFunction

_NEAREST, _FARTHEST = 1e-12, 1e12
_SAMPLES, _MOST_PER_AXIS = 400_000, 40_000
_MOST_PEAKS, _CLIMBS = 32, 100
_LOWEST_PEAK, _PLATEAU = 12, 2  # below the top, in the logarithm


class Scan(NamedTuple):
    summits: Array  # (point, axis): the peaks that matter, and the corners of the box round the highest ground
    is_integrable: bool


def scan(log_weight: PointFunction, box: Array) -> Scan:
    """`box` has infinite ends. NaN counts as no weight."""

    def heights(points: Sequence[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(log_weight(points), nan=-np.inf, posinf=1e300, neginf=-np.inf)

    lines = [_samples(low, high, min(int(_SAMPLES ** (1 / len(box))), _MOST_PER_AXIS)) for low, high in box]
    steps = [np.gradient(line) for line in lines]
    values = heights(list(np.meshgrid(*lines, indexing="ij", sparse=True)))
    if values.max() == -np.inf:
        return Scan(np.zeros((0, len(box))), False)
    peaks = np.flatnonzero((values == maximum_filter(values, 3)) & (values > -np.inf))
    index = np.unravel_index(peaks[np.argsort(-values.flat[peaks], kind="stable")[:_MOST_PEAKS]], values.shape)
    points, tops = _climb(heights, _at(lines, index), _at(steps, index), box)
    high = _at(lines, np.nonzero(values >= tops.max() - _PLATEAU))
    summits = np.vstack([points[tops >= tops.max() - _LOWEST_PEAK], *([high.min(0), high.max(0)] if len(high) else [])])
    masses = values + sum(np.meshgrid(*map(np.log, steps), indexing="ij", sparse=True))
    fades = all(_fades(masses, axis, -side) for axis, side in np.argwhere(np.isinf(box)).tolist())
    return Scan(summits, fades and bool(np.abs(summits).max() < _FARTHEST / 10))


def _samples(low: float, high: float, count: int) -> Array:
    if np.isfinite([low, high]).all():
        return np.linspace(low, high, 2 * count + 1)[1::2]
    if np.isinf([low, high]).all():
        away = np.geomspace(_NEAREST, _FARTHEST, count // 2)
        return np.concatenate([-away[::-1], away])
    end, way = (low, 1) if np.isfinite(low) else (high, -1)
    return np.sort(end + way * np.geomspace(max(_NEAREST, 1e-9 * abs(end)), _FARTHEST, count))


def _at(lines: list[Array], index: tuple[Array, ...]) -> Array:
    return np.column_stack([line[i] for line, i in zip(lines, index, strict=True)])


def _climb(heights: PointFunction, points: Array, steps: Array, box: Array) -> tuple[Array, Array]:
    """A pattern search from each point: to the best neighbour, and with half the step where there is none."""
    moves, rows = np.array(list(product((0, -1, 1), repeat=len(box)))), np.arange(len(points))
    for _ in range(_CLIMBS):
        tried = points[:, None] + steps[:, None] * moves
        values = heights(list(np.moveaxis(tried, -1, 0)))
        values = np.where(((box[:, 0] < tried) & (tried < box[:, 1])).all(axis=-1), values, -np.inf)
        best = values.argmax(axis=1)
        points, steps = tried[rows, best], steps * np.where(best, 1.5, 0.5)[:, None]
    return points, values[rows, best]


def _fades(log_masses: Array, axis: int, layer: int) -> bool:
    """Whether the outermost layer holds less than one a little way in, and next to nothing."""
    layers = np.moveaxis(log_masses, axis, 0).reshape(log_masses.shape[axis], -1).max(axis=1)
    inward = 2 + len(layers) // 16
    outer, inner = layers[layer], layers[-1 - inward if layer else inward]
    return bool(outer == -np.inf or outer < min(inner - 0.1, layers.max() - 3))
