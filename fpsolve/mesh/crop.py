"""A box of a grid's cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Crop:
    """`bounds` are (axis, 2), and count the cells of the `whole`."""

    whole: Lattice
    bounds: Array

    @cached_property
    def lattice(self) -> Lattice:
        lines = zip(self.whole.lines, self.bounds, strict=True)
        return self.whole.with_lines([replace(line, edges=line.edges[low : high + 1]) for line, (low, high) in lines])

    def cut(self, values: Array) -> Array:
        return values.reshape(self.whole.shape)[self._slices].ravel()

    def expand(self, values: Array) -> Array:
        """With zeros around them."""
        whole = np.zeros(self.whole.shape)
        whole[self._slices] = values.reshape(self.lattice.shape)
        return whole.ravel()

    @cached_property
    def _slices(self) -> tuple[slice, ...]:
        return tuple(slice(*ends) for ends in self.bounds)
