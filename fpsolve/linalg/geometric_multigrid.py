"""Geometric multigrid for a weighted Laplacian on a tensor grid, as a preconditioner.

One V-cycle, with damped Jacobi smoothing, semi-coarsening and linear prolongation. Unlike `multigrid`, it builds no
graph, so it is cheap enough to remake every few iterations; but it knows nothing of walls, barriers or drift.
"""

import numpy as np

from fpsolve.generators.generator import Generator, combine
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.passes import in_ranges, over_cells

_DIRECT = 80  # cells
_DAMPING = (0.58, 1.2)  # of two Jacobi sweeps, which together take out the upper part of the spectrum


class VCycle:
    """`conductances` holds, per axis, that of each cell's upper face; all are positive."""

    def __init__(self, lattice: Lattice, conductances: list[Array]) -> None:
        self._lattice = lattice
        rates = lattice.on_faces(conductances)
        self._generator = Generator(lattice, rates, rates)
        if lattice.size <= _DIRECT:
            matrix = np.diag(self._generator.exit_rates)
            np.subtract.at(matrix, lattice.faces, rates)
            np.subtract.at(matrix, lattice.faces[::-1], rates)
            self._inverse = np.linalg.inv(matrix + (matrix.max() or 1) / lattice.size)
            return
        self._scale = np.pad(1 / self._generator.exit_rates, lattice.strides[0])
        # Only the stiff axes are smoothed, so only they are coarsened.
        strengths = np.array([each.sum() * (each.shape[axis] > 1) for axis, each in enumerate(conductances)])
        self._axes = np.flatnonzero(strengths > strengths.max() / 3).tolist()
        coarse = lattice.coarsened(self._axes)
        for axis in self._axes:
            last = np.minimum(np.arange(1, lattice.shape[axis] + 1, 2), lattice.shape[axis] - 1)
            conductances = [
                each.take(last, axis) / 2 if other == axis else pair_sums(each, axis)
                for other, each in enumerate(conductances)
            ]
        self._coarser = VCycle(coarse, conductances)

    def __call__(self, sources: Array) -> Array:
        lattice = self._lattice
        if lattice.size <= _DIRECT:
            return (self._inverse @ sources.ravel()).reshape(lattice.shape)
        pad = lattice.strides[0]
        right_side, solution, residual = np.zeros((3, lattice.size + 2 * pad))
        right_side[pad:-pad] = sources.ravel()
        arguments = self._generator.stencil, self._scale, right_side, solution, residual
        _smooth(*arguments, True)
        coarse = residual[pad:-pad].reshape(lattice.shape)
        for axis in self._axes:
            coarse = pair_sums(coarse, axis)
        correction = self._coarser(coarse)
        for axis in self._axes[::-1]:
            correction = _prolong(correction, axis, lattice.shape[axis], lattice.lines[axis].periodic)
        solution[pad:-pad] += correction.ravel()
        _smooth(*arguments, False)
        return solution[pad:-pad].reshape(lattice.shape)


def pair_sums(values: Array, axis: int) -> Array:
    """Sums of neighbouring pairs along an axis; an odd one out stands alone."""
    before = (slice(None),) * axis
    sums = values[(*before, slice(0, None, 2))].copy()
    sums[(*before, slice(values.shape[axis] // 2))] += values[(*before, slice(1, None, 2))]
    return sums


def _prolong(values: Array, axis: int, cells: int, periodic: bool) -> Array:
    rows = values.reshape(int(np.prod(values.shape[:axis])), values.shape[axis], -1)
    fine = np.empty((len(rows), cells, rows.shape[2]))
    in_ranges(lambda some: _interpolate_pairs(rows[some], periodic, fine[some]), len(rows), fine[0].size)
    return fine.reshape(*values.shape[:axis], cells, *values.shape[axis + 1 :])


@kernel
def _interpolate_pairs(coarse: Array, periodic: bool, fine: Array) -> None:
    count = coarse.shape[1]
    for row in range(len(fine)):
        for i in range(fine.shape[1]):
            other = i // 2 + (1 if i & 1 else -1)
            if not 0 <= other < count:
                other = other % count if periodic else i // 2
            for j in range(fine.shape[2]):
                fine[row, i, j] = 0.75 * coarse[row, unsigned(i // 2), j] + 0.25 * coarse[row, unsigned(other), j]


def _smooth(
    stencil: tuple[Array, ...], scale: Array, right_side: Array, solution: Array, residual: Array, first: bool
) -> None:
    """Two sweeps. The `first` pair starts from zero, and leaves its residual."""
    size = len(right_side) - 2 * int(stencil[-1][0])
    of_residual = stencil, size, 1.0, solution, 0.0, right_side, 1.0, residual
    for sweep, damping in enumerate(_DAMPING):
        if sweep or not first:
            over_cells(combine, size, *of_residual)
        over_cells(_relax, len(solution), damping, scale, right_side if first and not sweep else residual, solution)
    if first:
        over_cells(combine, size, *of_residual)


@kernel
def _relax(damping: float, scale: Array, remaining: Array, solution: Array, begin: int, end: int) -> None:
    for i in range(unsigned(begin), unsigned(end)):
        solution[i] += damping * scale[i] * remaining[i]
