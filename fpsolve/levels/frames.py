"""Frames of a solution on one level, as the solvers deliver them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fpsolve.integrators.state import SolverState
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import elementwise, reduced
from fpsolve.runtime.remote import RemoteMasses

Series = dict[str, Array]

_NO_SINKS = np.zeros(0)


class Frames(NamedTuple):
    """In the unit of the start's mass. Each array has the frame as its first axis."""

    time: Array
    masses: Array
    absorbed: Array  # per sink
    outflow: Array
    error: Array  # in L1; of a single level, only that in time and of boundary layers
    state: SolverState | None = None  # with which to go on from the last of them, if there is a way
    step_errors: Array | None = None  # those of any steps alone: in L1, then of each `absorbed`, then of each `outflow`
    work: Array | None = None  # done so far; its error in time; and what an error of 1 in L1 can do to it
    # If the one frame is the mean over a period, this yields the frames that it is the mean of, with their weights.
    cycle: Callable[[], Iterator[tuple["Frames", Array]]] | None = None

    @classmethod
    def at_rest(cls, masses: Array, outflow: Array = _NO_SINKS) -> "Frames":
        """The steady state, as one frame at an infinite time."""
        return cls(np.array([np.inf]), masses[None], 0 * outflow[None], outflow[None], np.zeros(1))

    def with_step_errors(self) -> "Frames":
        """With what was absorbed and the outflows moved by those."""
        assert self.step_errors is not None
        of_absorbed, of_outflow = np.hsplit(self.step_errors[:, 1:], 2)
        return self._replace(absorbed=self.absorbed + of_absorbed, outflow=self.outflow + of_outflow)

    def totals(self) -> Array:
        """The mass in the cells."""
        return self.masses.sum(axis=1) if isinstance(self.masses, RemoteMasses) else reduced(np.add, self.masses)

    def divided_by(self, scales: Array | None) -> "Frames":
        """With the masses and their error in another unit for each frame."""
        if scales is None:
            return self
        is_remote = isinstance(self.masses, RemoteMasses)
        masses = self.masses / scales if is_remote else elementwise(np.divide, self.masses, scales[:, None])
        return self._replace(masses=masses, error=self.error / scales, step_errors=None)


def regrouped(single: Iterator[Frames], block: int) -> Iterator[Frames]:
    """Frames that come one by one, in blocks."""

    def joined(parts: Sequence[Array | None]) -> Array | None:
        known = [part for part in parts if part is not None]
        return np.concatenate([0 * known[0] if part is None else part for part in parts]) if known else None

    while group := list(islice(single, block)):
        names = ("time", "masses", "absorbed", "outflow", "error", "step_errors", "work")
        yield group[-1]._replace(**{name: joined([getattr(each, name) for each in group]) for name in names})  # type: ignore[arg-type]
