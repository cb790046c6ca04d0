"""The exact transition kernel of constant diffusion in a box, by the method of images.

It is a product of one Gaussian for each axis, so it is applied axis by axis, and no lattice biases it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.elementary import exp, exp_in_place, log_in_place

_MOST_PARTS = 15  # into which a cell is cut for a kernel that is narrower than it
_NARROWEST = 0.9  # cells; the midpoint rule then misses 2 exp(−2π² · 0.9²) = 2e-7 of a Gaussian
_FLUSHED, _TRUSTED = -345.0, 1e-135  # so that no product underflows, and what was dropped is round-off
_NEGLIGIBLE = 40.0  # below the greatest logarithm in a sum
_FEW_LINES = 4  # for which a matrix does not pay


@dataclass(eq=False)
class HeatKernel:
    """`Transitions` for the `diffusion` along each axis of an even lattice."""

    lattice: Lattice
    diffusion: Array
    end: float
    _whole: dict[int, "_Gaussian"] = field(default_factory=dict, init=False)

    @property
    def coarseness(self) -> float:
        """A cell's width over that of the kernel."""
        return float(np.max(self.lattice.widest_cells / np.sqrt(2 * self.diffusion * self.end)))

    def work(self, factor: float) -> float:
        """As `ChainKernel.work`. A step is a row of a matrix."""
        return self.lattice.size * sum(self.lattice.shape) * factor ** (self.lattice.ndim + 1)

    def forward(self, masses: Array, times: Array) -> Iterator[Array]:
        return (self._spread(masses, time) for time in times.tolist())

    def backward(self, values: Array, times: Array) -> Iterator[Array]:
        return (self._spread(values, self.end - time) for time in times.tolist())

    def _spread(self, logs: Array, span: float) -> Array:
        for axis, line in enumerate(self.lattice.lines if span > 0 else ()):
            width = math.sqrt(2 * self.diffusion[axis] * span)
            if span == self.end:  # which must be linear and symmetric, and is used again and again
                gaussian = self._whole[axis] = self._whole.get(axis) or _Gaussian(line, 1, width)
            else:
                parts = min(math.ceil(_NARROWEST * line.widths[0] / width) | 1, _MOST_PARTS)
                gaussian = _Gaussian(line, parts, width)
            lines = logs.reshape(line.cells, -1).T  # each axis is in front for its turn, and then goes to the back
            logs = gaussian(np.ascontiguousarray(lines))
        return logs.ravel()


class _Gaussian:
    """The convolution along a line, with each cell cut into an odd number of `parts`."""

    def __init__(self, line: Line, parts: int, width: float) -> None:
        self._line, self._fine = line, line.with_cells(parts * line.cells)
        # Beyond three lengths the kernel is flat to round-off.
        width, count = min(width, 3 * line.length), self._fine.cells
        self._steepness = min((self._fine.widths[0] / width) ** 2 / 2, 1e100)
        images = 1 + int(9 * width / line.length)
        places = np.arange(-images * count, (images + 1) * count)
        is_mirrored = (places // count % 2 == 1) & (not line.periodic)
        self._sources = np.where(is_mirrored, count - 1 - places % count, places % count)
        self._centres = images * count + parts * np.arange(line.cells) + parts // 2
        self._profile = -self._steepness * np.arange(-len(places), len(places)) ** 2.0
        self._profile -= np.log(np.exp(self._profile).sum())
        self._matrix: Array | None = None

    def __call__(self, logs: Array) -> Array:
        """Of logarithms (line, cell). A product of matrices does for all but the far tails."""
        logs = self._subdivided(logs) if self._fine.cells > self._line.cells else logs
        peaks = logs.max(axis=1, keepdims=True)
        if len(logs) > _FEW_LINES:
            shifts = np.where(peaks > -np.inf, peaks, 0)
            sums = _flushed_exp(logs - shifts) @ self._weights()
            is_doubtful = sums < _TRUSTED
            result = log_in_place(np.maximum(sums, _TRUSTED, out=sums)) + peaks
        else:
            result = np.full((len(logs), self._line.cells), -np.inf)
            is_doubtful = np.ones(result.shape, bool)
        _log_sum_exp(logs, self._sources, self._centres, self._profile, is_doubtful & (peaks > -np.inf), result)
        return result

    def _subdivided(self, logs: Array) -> Array:
        is_empty = logs == -np.inf
        finer = Interpolator(Lattice((self._line,)), Lattice((self._fine,)))(np.where(is_empty, np.nan, logs))
        return np.where(np.repeat(is_empty, self._fine.cells // self._line.cells, axis=1), -np.inf, finer)

    def _weights(self) -> Array:
        if self._matrix is None:
            self._matrix = np.zeros((self._fine.cells, self._line.cells))
            _fold(self._sources, self._centres, _flushed_exp(self._profile), self._matrix)
        return self._matrix


def _flushed_exp(logs: Array) -> Array:
    return exp_in_place(np.maximum(logs, _FLUSHED)) * (logs > _FLUSHED)


@kernel
def _fold(sources: Array, centres: Array, profile: Array, matrix: Array) -> None:
    for image in range(len(sources)):
        for i in range(len(centres)):
            matrix[sources[image], i] += profile[len(sources) + image - centres[i]]


@kernel
def _log_sum_exp(logs: Array, sources: Array, centres: Array, profile: Array, wanted: Array, out: Array) -> None:
    """Only the images near the greatest term count. They move on with the cell, since the profile is concave."""
    count = len(sources)
    images = np.empty(count)
    for line in range(len(logs)):
        if not wanted[line].any():
            continue
        for k in range(count):
            images[k] = max(logs[line, sources[k]], -1e300)
        # The last image that counts for a cell is no later than the last for the next one.
        lasts, last = np.empty(len(centres), np.int64), count
        for i in range(len(centres) - 1, -1, -1):
            if wanted[line, i] and (i % 16 == 15 or last == count):
                last = _window(images, profile[count - centres[i] :], 0, last)[2]
            lasts[i] = last
        first = 0
        for i in range(len(centres)):
            if wanted[line, i]:
                shifted = profile[count - centres[i] :]
                peak, first, last = _window(images, shifted, first, lasts[i])
                total = 0.0
                for k in range(unsigned(first), unsigned(last)):
                    total += exp(max(images[k] + shifted[k] - peak, -_NEGLIGIBLE))
                out[line, i] = peak + math.log(total)


@kernel
def _window(images: Array, profile: Array, first: int, last: int) -> tuple[float, int, int]:
    """The greatest sum of the two in this range, and the narrower range outside which the sums are negligible."""
    peak = -np.inf
    for k in range(unsigned(first), unsigned(last)):
        peak = max(peak, images[k] + profile[k])
    while images[first] + profile[first] < peak - _NEGLIGIBLE:
        first += 1
    while images[last - 1] + profile[last - 1] < peak - _NEGLIGIBLE:
        last -= 1
    return peak, first, last
