"""A path in reverse order, from few stored states. It is never integrated backwards, which a contraction forbids."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from scipy.integrate import OdeSolution

from fpsolve.arrays import Array
from fpsolve.paths.stepping import Stepper, System

KEPT_STEPS, CHECKPOINTS = 32, 64


class Tape:
    """Integrates to `end`, which gives `last`. A short path is kept whole, and a long one as evenly spaced checkpoints.

    The stretch after a checkpoint is later taped in turn, so memory and work per step grow as the steps' logarithm.
    """

    def __init__(self, system: System, stepper: Stepper, now: float, state: Array, end: float) -> None:
        self._system, self._end, self.last = system, end, state
        self._checkpoints = [(copy(stepper), now, state)]
        self._times, self._pieces, stride = [now], list[Any](), KEPT_STEPS * 3 // 4
        for count, solver in enumerate(stepper.steps(system, now, state, end), 1):
            self.last = solver.y
            if count <= KEPT_STEPS:
                self._times.append(solver.t)
                self._pieces.append(solver.dense_output())
            else:
                self._pieces.clear()
            if count % stride == 0 and solver.t != end:
                self._checkpoints.append((copy(stepper), solver.t, solver.y))
                if len(self._checkpoints) > CHECKPOINTS:
                    self._checkpoints, stride = self._checkpoints[::2], 2 * stride

    def backwards(self) -> Iterator[tuple[float, float, Any]]:
        """Each stretch's later and earlier end along the path, with the state as a function of the time."""
        if self._pieces:
            yield self._end, self._times[0], OdeSolution(self._times, self._pieces)
            return
        end = self._end
        for stepper, now, state in reversed(self._checkpoints):
            if now != end:
                yield from Tape(self._system, stepper, now, state, end).backwards()
            end = now
