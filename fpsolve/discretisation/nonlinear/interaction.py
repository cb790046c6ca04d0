"""The convolution W∗P on a grid, by zero-padded FFT. It is the midpoint rule, of second order, and is symmetric."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import scipy.fft
from numpy.polynomial.legendre import leggauss

from fpsolve.errors import InputError
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.splines import spline_weights
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory
from fpsolve.runtime.passes import in_ranges, is_large
from fpsolve.terms.nonlinear import Law

_FINEST = 4  # even cells per cell of an uneven axis
_NEAR_POINTS = 1 << 20  # that are spent on the means over cells near a singularity


class Interaction:
    """`kernel` holds W for each offset of whole uniform cells. Along a periodic axis the nearest image counts."""

    def __init__(self, lattice: Lattice, kernel: Array) -> None:
        self._shape, self.kernel, lines = lattice.shape, kernel, _uniform(lattice).lines
        self._counts = [line.cells for line in lines]
        self._sizes = [n.cells if n.periodic else scipy.fft.next_fast_len(2 * n.cells - 1, real=True) for n in lines]
        require_memory(40.0 * math.prod(self._sizes), "the interaction's transforms", "grid")
        pairs = enumerate(zip(lattice.lines, lines, strict=True))
        self._spreads = {axis: _spread(line, goal) for axis, (line, goal) in pairs if not line.is_even}
        offsets = (np.minimum(np.arange(size), size - np.arange(size)) for size in self._sizes)
        whole = kernel[np.ix_(*(np.minimum(o, n - 1) for o, n in zip(offsets, kernel.shape, strict=True)))]
        self._spectrum = scipy.fft.rfftn(whole).real.copy()

    @classmethod
    def of(cls, law: Law, lattice: Lattice) -> "Interaction":
        return cls(lattice, _kernel(law, _uniform(lattice)))

    def __call__(self, masses: Array) -> Array:
        """One axis is transformed at a time, so that no row of padding is."""
        values, last, count = masses.reshape(self._shape), self._sizes[-1], self._counts[-1]
        for axis, spread in self._spreads.items():
            values = _along(spread, values, axis)
        if is_large(self._spectrum.size):
            values = self._in_pieces(values)
        else:
            values = scipy.fft.irfft(self._across_rows(scipy.fft.rfft(values, last), self._spectrum), last)[..., :count]
        for axis, spread in self._spreads.items():
            values = _along(spread.T, values, axis)
        return values.ravel()

    def _across_rows(self, waves: Array, spectrum: Array) -> Array:
        """The convolution along the other axes, of some of the last one's waves."""
        for axis, size in enumerate(self._sizes[:-1]):
            waves = scipy.fft.fft(waves, size, axis, overwrite_x=True)
        waves *= spectrum
        for axis, count in enumerate(self._counts[:-1]):
            waves = scipy.fft.ifft(waves, axis=axis, overwrite_x=True)[(slice(None),) * axis + (slice(count),)]
        return waves

    def _in_pieces(self, values: Array) -> Array:
        """Rows at a time, then waves at a time, then rows again."""
        (*sizes, last), count = self._sizes, self._counts[-1]
        rows = values.reshape(-1, count)
        halfway, result = np.empty((len(rows), last // 2 + 1), complex), np.empty(rows.shape)
        waves, spectrum = halfway.reshape(*self._counts[:-1], -1), self._spectrum

        def across_rows(some: slice) -> None:
            waves[..., some] = self._across_rows(waves[..., some], spectrum[..., some])

        in_ranges(lambda at: np.copyto(halfway[at], scipy.fft.rfft(rows[at], last)), len(rows), 2 * last)
        in_ranges(across_rows, waves.shape[-1], 4 * math.prod(sizes))
        in_ranges(lambda at: np.copyto(result[at], scipy.fft.irfft(halfway[at], last)[:, :count]), len(rows), 2 * last)
        return result.reshape(self._counts)


def _uniform(lattice: Lattice) -> Lattice:
    """An uneven axis gets even cells, and at each wall two more for its masses to spread over."""

    def uniform(line: Line) -> Line:
        count = min(math.ceil(line.length / line.widths.min()), _FINEST * line.cells)
        more = 0 if line.periodic else 2
        return replace(line, edges=line.edges[0] + line.length / count * np.arange(-more, count + more + 1))

    return Lattice(tuple(line if line.is_even else uniform(line) for line in lattice.lines))


def _spread(line: Line, goal: Line) -> Any:
    """Cubic B-splines share out each cell. They keep its mean and add a fixed variance, so forces stay smooth."""
    from scipy.sparse import csr_array

    places = line.centres[:, None] + line.widths[:, None] * (np.arange(_FINEST) + 0.5 - _FINEST / 2) / _FINEST
    nodes, weights = spline_weights((places - goal.centres[0]) / goal.widths[0])
    cells = np.repeat(np.arange(line.cells), 4 * _FINEST)
    return csr_array((weights.ravel() / _FINEST, (nodes.ravel() % goal.cells, cells)), (goal.cells, line.cells))


def _along(matrix: Any, values: Array, axis: int) -> Array:
    front = values.swapaxes(0, axis)
    return (matrix @ front.reshape(len(front), -1)).reshape(-1, *front.shape[1:]).swapaxes(0, axis)


def _kernel(law: Law, lattice: Lattice) -> Array:
    """Values at the centres; but means over the cells that a jump cuts, and over those at and near a singularity."""
    counts = (line.cells // 2 + 1 if line.periodic else line.cells for line in lattice.lines)
    widths = np.array([line.widths[0] for line in lattice.lines])
    offsets = Lattice(tuple(Line("", (np.arange(n + 1) - 0.5) * h) for n, h in zip(counts, widths, strict=True)))

    def at(points: Any, _: Any = None) -> Array:
        return law(np.sqrt(sum(x * x for x in points)))

    values = at([offsets.along(axis, np.arange(n) * widths[axis]) for axis, n in enumerate(offsets.shape)])
    is_singular = not np.isfinite(values.flat[0])
    if is_singular:
        reach = int(_NEAR_POINTS ** (1 / lattice.ndim) / 4)
        nodes, weights = leggauss(4)
        near = [(line.centres[:reach, None] + line.widths[0] * nodes / 2).ravel() for line in offsets.lines]
        means = at([offsets.along(axis, x) for axis, x in enumerate(near)])
        for _ in near:
            means = np.moveaxis(means.reshape(*means.shape[:-1], -1, 4) @ weights / 2, -1, 0)
        values[(slice(reach),) * lattice.ndim] = means
    if law.may_jump and len(cut := offsets.cut_cells(at)):
        values.flat[cut] = offsets.cell_means(at, cut)
    if is_singular:
        values.flat[0] = _mean_at_origin(law, widths)
    if not np.isfinite(values).all():
        cell = np.unravel_index(np.isfinite(values).argmin(), values.shape)
        raise InputError(f"is not a finite number near r = {np.linalg.norm(cell * widths):.6g}")
    return values


def _mean_at_origin(law: Law, widths: Array) -> float:
    """The cell is a pyramid on each face. Along each ray the integral goes in −log r, where it is smooth."""
    ndim, (nodes, weights) = len(widths), leggauss(12)
    panels = np.append(0, np.geomspace(0.5, 280 / ndim, 12))
    depths = (panels[:-1, None] + np.diff(panels)[:, None] * (nodes + 1) / 2).ravel()
    shares = (np.diff(panels)[:, None] * weights / 2).ravel() * np.exp(-ndim * depths)
    total, (nodes, weights) = 0.0, leggauss(12 if ndim <= 4 else 6)  # along each side of a face
    for axis in range(ndim):
        sides = [np.ones(1) if other == axis else (nodes + 1) / 2 for other in range(ndim)]
        lengths = np.sqrt(reduce(np.add.outer, [(x * h / 2) ** 2 for x, h in zip(sides, widths, strict=True)]))
        areas = reduce(np.multiply.outer, [weights / 2 if len(x) > 1 else x for x in sides])
        parts = areas.ravel() @ law(np.outer(lengths, np.exp(-depths))) * shares
        if not abs(parts[-12:].sum()) <= 1e-3 * np.abs(parts).sum() < math.inf:
            raise InputError(f"has no finite mean near r = 0; in {ndim}D it must be less singular than 1/r^{ndim}")
        total += parts.sum()
    return total
