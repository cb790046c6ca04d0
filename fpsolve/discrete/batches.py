"""Faces in batches, each with the four densities in a row that an upwind flux reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from fpsolve.arrays import Array, kernel
from fpsolve.discrete.operator import Operator
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.mesh import Mesh

_WORTH_STREAMING = 1000  # cells


@dataclass(frozen=True, eq=False)
class Batch:
    """`slots` are the faces' places in an operator. A slice of them streams through the cells, `stride` apart.

    Any others have a matrix `outer` for the densities behind and beyond, as if the cells were evenly spaced.
    """

    slots: Any
    below: Any
    above: Any
    stride: int = 0
    outer: Any = None

    def ends(self, values: Array) -> tuple[Array, Array]:
        return values[self.below], values[self.above]

    def row(self, density: Array) -> tuple[Array, Array, Array, Array]:
        if self.stride:
            first, last, step = self.below.start, self.below.stop, self.stride
            behind, beyond = density[first - step : last - step], density[first + 2 * step : last + 2 * step]
        else:
            behind, beyond = outer = np.empty((2, len(self.slots)))
            _extrapolate(self.outer.indptr, self.outer.indices, self.outer.data, density, outer.ravel())
        return behind, *self.ends(density), beyond


@kernel
def _extrapolate(starts: Array, cells: Array, weights: Array, density: Array, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += weights[entry] * density[cells[entry]]
        out[row] = max(total, 0.0)


def batches(operator: Operator) -> list[Batch]:
    """They cover the open faces. A later batch overwrites what an earlier one gave."""
    if isinstance(operator.space, Mesh):
        return [_on_mesh(operator, operator.space)]
    assert isinstance(operator.space, Lattice)
    return _on_lattice(operator, operator.space)


def _on_lattice(operator: Operator, lattice: Lattice) -> list[Batch]:
    size, pad, streams, rows, slots = lattice.size, lattice.strides[0], [], [], []
    seam = pad + lattice.ndim * size
    for axis, (line, step) in enumerate(zip(lattice.lines, lattice.strides, strict=True)):
        first = pad + axis * size
        numbers = np.arange(first, first + size).reshape(-1, line.cells, step)  # of each cell's upper face
        if line.periodic and line.cells > 1:
            numbers[:, -1] = np.arange(seam, seam := seam + size // line.cells).reshape(-1, step)
        is_open = operator.forward[numbers] > 0
        before, after = np.roll(is_open, 1, axis=1), np.roll(is_open, -1, axis=1)
        if line.is_even and size >= _WORTH_STREAMING and line.cells > 3:
            cells = slice(step, size - 2 * step), slice(2 * step, size - step)
            streams.append(Batch(slice(first + step, first + size - 2 * step), *cells, step))
            is_open[:, 1:-2] &= ~(before & after)[:, 1:-2]
        below = np.flatnonzero(is_open)
        place = below // step % line.cells
        row = [below + ((place + shift) % line.cells - place) * step for shift in (-1, 0, 1, 2)]
        ratios = (line.gaps[place] / line.gaps[(place + shift) % line.cells] for shift in (-1, 1))
        # With no cell further on, the density goes on as it does across this face.
        for is_on, ratio, far, near, other in zip(
            (before, after), ratios, row[::3], row[1:3], row[2:0:-1], strict=True
        ):
            rows.append((near, np.where(is_on.flat[below], far, other), np.where(is_on.flat[below], ratio, -1.0)))
        slots.append(numbers.flat[below])
    near, far, ratio = (np.concatenate(part) for part in zip(*rows[::2], *rows[1::2], strict=True))
    weights, cells_read = np.column_stack([1 - ratio, ratio]).ravel(), np.column_stack([near, far]).ravel()
    outer = csr_array((weights, cells_read, np.arange(0, len(weights) + 1, 2)), (len(near), size))
    below, above = near.reshape(2, -1)
    return [*streams, Batch(np.concatenate(slots), below, above, outer=outer)]


def _on_mesh(operator: Operator, mesh: Mesh) -> Batch:
    """The density behind a vertex is that ahead of it, less twice the rise that its gradient gives."""
    slots, corners = operator.open_faces, mesh.dimension + 1
    below, above = (ends[slots] for ends in operator.faces)
    pairs = np.repeat(mesh.simplices, corners, axis=1).ravel(), np.tile(mesh.simplices, corners).ravel()
    picks, ways = diags_array(np.ones(mesh.size)).tocsr(), mesh.points[above] - mesh.points[below]
    behind, beyond = picks[above], picks[below]
    for axis in range(mesh.ndim):
        shares = np.tile(mesh.gradients[..., axis] * mesh.measures[:, None] / corners, corners).ravel()
        slope = csr_array((shares / mesh.volumes[pairs[0]], pairs), (mesh.size, mesh.size))
        behind = behind - diags_array(2 * ways[:, axis]) @ slope[below]
        beyond = beyond + diags_array(2 * ways[:, axis]) @ slope[above]
    return Batch(slots, below, above, outer=vstack([behind, beyond], "csr"))
