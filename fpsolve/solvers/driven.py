"""Steps in time, for noisy equations whose coefficients change.

Two solutions run side by side, one with half the steps of the other. Their gap is the error so far, with all that the
equation has since forgotten taken off, and it sets the steps.
"""

import math
from collections.abc import Iterator

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.fields import instant
from fpsolve.discrete.resolvent import Eliminator
from fpsolve.discrete.timetable import Timetable
from fpsolve.errors import SolverError
from fpsolve.solvers.chebyshev import Chebyshev
from fpsolve.solvers.relaxation import TIME_TOLERANCE, relax

_GAP_PER_ERROR = 6  # 15 at fourth order, and less where stiffness lowers that
_MOST_REJECTIONS = 60  # in a row
# Blanes and Moan's commutator-free Magnus method: two exponentials, each of a mean over the Gauss points.
_NODES, _WEIGHTS = (0.5 - 3**0.5 / 6, 0.5 + 3**0.5 / 6), (0.5 + 3**-0.5, 0.5 - 3**-0.5)
# Hairer and Wanner's L-stable SDIRK4, whose last stage is the step.
_DIAGONAL = 1 / 4
_STAGES = (
    (),
    (1 / 2,),
    (17 / 50, -1 / 25),
    (371 / 1360, -137 / 2720, 15 / 544),
    (25 / 24, -49 / 48, 125 / 16, -85 / 12),
)


def drive(
    dynamics: Dynamics, start: Array, times: Array, timetable: Timetable, tolerance: float
) -> Iterator[tuple[Array, Array, float]]:
    """Each frame's masses, its outflow, and its error in time, which stays under about `tolerance`."""
    stepper, allowed = _Stepper(dynamics, timetable), tolerance * _GAP_PER_ERROR / 3
    fine = rough = start
    now, gap, wish, rejections = 0.0, 0.0, math.inf, 0
    for time in times.tolist():
        while now < time:
            first, last = timetable.piece_at(now)
            stop, wish = min(time, last), min(wish, last - first)
            count = max(1, math.ceil((stop - now) / wish - 0.05))
            step = (stop - now) / count
            halved, whole = stepper.both(fine, rough, now, step)
            new_gap = float(np.abs(halved - whole).sum())
            # A step passes if the gap is small, or else if it grows no faster than the run can afford.
            growth = (new_gap - gap - 3 * TIME_TOLERANCE) / (allowed * step / times[-1])
            strain = min(2 * new_gap / allowed, max(growth, 0.25))
            proposal = step * float(np.clip(0.9 * max(strain, 1e-9) ** -0.25, 0.2, 3))
            if strain <= 2:
                fine, rough, gap, now, rejections = halved, whole, new_gap, stop if count == 1 else now + step, 0
                wish = max(wish, proposal) if proposal > step else proposal
            elif (rejections := rejections + 1) < _MOST_REJECTIONS and now + proposal > now:
                wish = proposal
            else:
                raise SolverError(f"the steps in time did not converge after t = {now:g}")
        outflow = dynamics.operator_at(instant(time)).outflow(fine) if dynamics.edges else np.zeros(0)
        yield fine, outflow, gap / _GAP_PER_ERROR


class _Stepper:
    """Exponentials keep P ≥ 0 and are cheap on a large grid. Implicit steps stay long where the density lags little."""

    def __init__(self, dynamics: Dynamics, timetable: Timetable) -> None:
        self._dynamics, self._timetable = dynamics, timetable
        self._eliminator, self._series = Eliminator(dynamics.operator), Chebyshev(dynamics.operator, None)
        self._can_factor = self._eliminator.fits()

    def both(self, fine: Array, rough: Array, now: float, step: float) -> tuple[Array, Array]:
        """`fine` after two half steps, and `rough` after a whole one."""
        explicit = 2 * self._series.cost(np.array([step / 4]))
        if self._can_factor and len(_STAGES) * self._eliminator.seconds < 2 * explicit:
            halved = self._implicit(self._implicit(fine, now, step / 2), now + step / 2, step / 2)
            if -halved[halved < 0].sum() < TIME_TOLERANCE / 10:
                return np.maximum(halved, 0) / np.maximum(halved, 0).sum(), self._implicit(rough, now, step)
        halved = self._exponential(self._exponential(fine, now, step / 2), now + step / 2, step / 2)
        return halved, self._exponential(np.maximum(rough, 0) / np.maximum(rough, 0).sum(), now, step)

    def _exponential(self, state: Array, now: float, step: float) -> Array:
        times = [now + node * step for node in _NODES]
        for weights in (_WEIGHTS, _WEIGHTS[::-1]):
            operator = self._dynamics.operator_at(tuple(zip(times, weights, strict=True)))
            state = next(relax(operator, state, None, np.array([step / 2]), block=1))[0]
        self._series = Chebyshev(operator, None)
        return state

    def _implicit(self, state: Array, now: float, step: float) -> Array:
        changes: list[Array] = []
        for row in _STAGES:
            time = self._timetable.clear_of_ends(now + (sum(row) + _DIAGONAL) * step, *self._timetable.piece_at(now))
            self._eliminator = Eliminator(self._dynamics.operator_at(instant(time)), like=self._eliminator)
            known = sum((weight * change for weight, change in zip(row, changes, strict=True)), state)
            stage = self._eliminator.resolvent(1 / (_DIAGONAL * step))(known)
            changes.append((stage - known) / _DIAGONAL)
        return stage
