"""A case on one lattice, and what every way of solving it delivers."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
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


@contextmanager
def relaxing(levels: Sequence[Level], times: Array, widest: int = 0) -> Iterator[Iterator[tuple[Array, ...]]]:
    """The same blocks of frames from every level. Large levels start at once, and run side by side."""
    largest = max(level.lattice.size for level in levels)
    block = max(1, _BLOCK // max(largest, widest))
    streams = [relax(level.landscape, level.start, level.equilibrium.masses, times, block) for level in levels]
    with ExitStack() as threads:
        if CORES > 1 and largest >= _WORTH_A_THREAD:
            depth = max(1, _AHEAD // (block * largest))
            streams = [threads.enter_context(closing(ahead(stream, depth))) for stream in streams]
        yield zip(*streams, strict=True)
