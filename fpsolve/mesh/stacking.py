"""The cells of several states as one space, in which each state has a copy of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array


def stacked(space: Space, states: Sequence[str]) -> Space:
    """It has the volumes and the places of the cells, but none of their seams or boundaries."""
    count = len(states)
    if isinstance(space, Mesh):
        simplices = np.vstack([space.simplices + k * space.size for k in range(count)])
        return Mesh.of_clean(np.tile(space.points, (count, 1)), simplices, {})
    assert isinstance(space, Lattice)
    lines = Line(" state", np.arange(count + 1.0)), *(replace(line, periodic=False) for line in space.lines)
    return _StackedLattice(
        lines, shares=np.tile(space.volumes / space.in_coordinates.volumes, count), one=space, states=states
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _StackedLattice(CutLattice):
    """The state is its first axis."""

    one: Lattice
    states: Sequence[str]

    def describe(self) -> str:
        return f"{len(self.states)} states on {self.one.describe()}"

    def describe_cell(self, cell: int) -> str:
        return f"{self.one.describe_cell(cell % self.one.size)} in the state {self.states[cell // self.one.size]}"

    def between(self, first: Array, second: Array, share: Array | float) -> list[Array]:
        return [first // self.one.size + 0.5, *self.one.between(first % self.one.size, second % self.one.size, share)]
