"""A case on one lattice, and what every way of solving it delivers."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Equilibrium, Landscape
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import sample_landscape
from fpsolve.errors import located
from fpsolve.geometry.lattice import Lattice
from fpsolve.machine import CORES, ahead
from fpsolve.model.case import Case
from fpsolve.solvers.relaxation import relax

_BLOCK = 1 << 17  # numbers in a block of frames
_AHEAD = 1 << 20  # numbers that a level may get ahead of its reader
_WORTH_A_THREAD = 4000  # cells


@dataclass(frozen=True, eq=False)
class Level:
    landscape: Landscape
    start: Array
    equilibrium: Equilibrium

    @classmethod
    def of(cls, case: Case, lattice: Lattice, *, smooth_point: bool = False) -> "Level":
        landscape = sample_landscape(case, lattice)
        if case.initial is None:
            gibbs = landscape.equilibrium()
            return cls(landscape, gibbs.masses, gibbs)
        with located("initial"):
            start = sample_masses(case.initial, case.start_density, landscape, smooth_point=smooth_point)
        return cls(landscape, start, landscape.equilibrium(start))

    @property
    def lattice(self) -> Lattice:
        return self.landscape.lattice

    def sharpness(self, masses: Array) -> Array:
        """Per axis, about a cell's width over that of the density's peaks."""
        lattice = self.lattice
        marginals = (lattice.marginal(masses, [axis])[0] / line.widths for axis, line in enumerate(lattice.lines))
        return np.sqrt([np.abs(np.diff(density, 2)).sum() / density.sum() for density in marginals])

    def peclet(self) -> Array:
        """Per axis, the mean step of φ/β² from cell to cell under the start. The domain must have no walls."""
        start, potential = (values.reshape(self.lattice.shape) for values in (self.start, self.landscape.potential))
        steps = (np.abs(np.diff(potential, axis=axis)) * np.delete(start, -1, axis) for axis in range(start.ndim))
        return np.array([step.sum() for step in steps]) / self.landscape.temperature


@dataclass(frozen=True, eq=False)
class Solution:
    """For a density of mass 1. `blocks` yields masses (frame, cell) with each frame's estimated L1 error."""

    method: str
    landscape: Landscape
    start: Array
    equilibrium: Equilibrium
    blocks: Callable[[], Generator[tuple[Array, Array], None, None]]


class Relaxations(ExitStack):
    """Levels of at most `cells` cells, cut into the same blocks of frames. Large ones run side by side."""

    def __init__(self, times: Array, cells: int) -> None:
        super().__init__()
        self._times, self._cells, self._block = times, cells, max(1, _BLOCK // cells)

    def start(self, level: Level) -> Iterator[Array]:
        blocks = relax(level.landscape, level.start, level.equilibrium.masses, self._times, self._block)
        if CORES == 1 or self._cells < _WORTH_A_THREAD:
            return blocks
        return self.enter_context(closing(ahead(blocks, max(1, _AHEAD // (self._block * self._cells)))))
