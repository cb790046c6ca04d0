"""The cells that hold scattered points. Points are (axis, point) throughout the package."""

import numpy as np

from fpsolve.mesh.interpolant import gaps_holding, padded
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, kernel


@kernel
def cells_holding(x: Array, edges: Array, counts: Array) -> Array:
    index = gaps_holding(x, edges, counts)
    cells = index[0]
    for axis in range(1, len(x)):
        along, count = index[axis], counts[axis] - 1
        for i in range(len(cells)):
            cells[i] = cells[i] * count + along[i]
    return cells


class CellLookup:
    """Finds the cells that hold points. A NaN counts as in the first along its axis.

    `finest` is the least width of a cell along each axis.
    """

    def __init__(self, lattice: Lattice) -> None:
        self.space = lattice
        self.edges, self.counts = padded([line.edges for line in lattice.lines])
        self.finest = np.array([line.widths.min() for line in lattice.lines])

    def of(self, x: Array) -> Array:
        return cells_holding(np.ascontiguousarray(x), self.edges, self.counts)

    def in_space(self, cells: Array) -> Array:
        """A cell of the space for each."""
        return cells

    def centres(self, cells: Array) -> Array:
        index = np.unravel_index(cells, self.space.shape)
        return np.array([line.centres[i] for line, i in zip(self.space.lines, index, strict=True)])
