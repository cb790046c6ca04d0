"""Where the mass of a case goes, from a pilot run, which also sees what happens between the frames."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import InputError, SolverError
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.lattice import Lattice
from fpsolve.problems.truncation.boxes import pilot_times
from fpsolve.runtime.arrays import Array

_FEWEST, _MOST = (24, 12, 8, 7, 6), (64, 24, 14, 10, 8)  # cells along an axis, in 2 to 6 dimensions
_MOST_STEPS = 5000


class PilotRun:
    def __init__(self, case: Case, lattice: Lattice) -> None:
        self.case, self.lattice, self.level = case, lattice, LinearLevel(case, lattice)
        self.times = np.zeros(0) if case.times is None else pilot_times(case)

    @classmethod
    def coarse(cls, case: Case, lattice: Lattice) -> "PilotRun":
        """On under half these cells, unless a narrow start or passage then falls between the centres."""
        shape, fewest, most = np.array(lattice.shape), _FEWEST[lattice.ndim - 2], _MOST[lattice.ndim - 2]
        with suppress(InputError):
            return cls(case, lattice.with_shape(np.minimum(np.clip(shape // 5 * 2, fewest, most), shape)))
        return cls(case, lattice)

    def frames(self) -> Iterator[Array]:
        """The masses at its `times`. Coarse cells may never let it leave off explicit steps, so it may end early."""
        level, steps = self.level, count()

        def on_time(time: float) -> None:
            if next(steps) > _MOST_STEPS:
                raise SolverError("the pilot run takes too many steps")

        if len(self.times):
            with suppress(SolverError):
                for block in level.follow(self.times, 1, level.plan_steps(level, level, self.times), on_time=on_time):
                    yield from block.masses

    @cached_property
    def slowest_mode(self) -> Array | None:
        """Where mass only drains, the shape that it keeps in the end."""
        from fpsolve.stationary.decay_rates import slowest_modes

        with suppress(InputError, SolverError):
            masses = np.abs(slowest_modes(self.level.scheme, 1)[1][0])
            return masses / masses.sum()
        return None
