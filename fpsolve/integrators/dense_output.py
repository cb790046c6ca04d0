"""Dense output: frames between the ends of steps, by the polynomial through the last few of those.

It takes the rates of change too where they are sound, as after a stiffly accurate step. Interpolation is linear, so it
keeps the mass balance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fpsolve.integrators.state import SolverState
from fpsolve.runtime.arrays import Array, batches

MOST_CELLS = 2_000_000  # on more, the states that it keeps cost too much memory
_ROUND_OFF = 1e-14
_MOST_RATIO = 100  # of the lengths of two steps
_BATCH = 1 << 17  # numbers


@dataclass(eq=False)
class Window(SolverState):
    """At each of the `times` it has a state, or if `is_rate` its rate of change. The last is a state."""

    times: Array
    is_rate: Array
    rows: dict[str, Array]

    @classmethod
    def at(cls, time: float, state: Array) -> Self:
        return cls(np.array([time]), np.array([False]), {"0": state})

    @property
    def now(self) -> float:
        return float(self.times[-1])

    @property
    def state(self) -> Array:
        return self.rows[str(len(self.times) - 1)]

    def after(self, time: float, state: Array, rate: Array | None = None, most: int = 6) -> Self:
        """With one more step, and at most so many conditions. Far longer or shorter steps would make them singular."""
        added = [(time, False, state)] if rate is None else [(time, True, rate), (time, False, state)]
        conditions = [(*each, self.rows[str(k)]) for k, each in enumerate(zip(self.times, self.is_rate, strict=True))]
        ends = np.unique(self.times)
        is_unlike = np.abs(np.log(np.diff(ends) / (time - self.now or 1))) > np.log(_MOST_RATIO)
        earliest = ends[1:][is_unlike].max(initial=ends[0])
        conditions = [each for each in conditions if each[0] >= earliest]
        times, is_rate, rows = zip(*(conditions + added)[-most:], strict=True)
        return type(self)(np.array(times), np.array(is_rate), {str(k): row for k, row in enumerate(rows)})

    def restarted(self) -> Self:
        """Without what lies before a breakpoint."""
        return self.at(self.now, self.state)

    def weights(self, times: Array) -> tuple[Array, Array]:
        """(time, condition), for the state and for its rate of change."""
        span, powers = self.now - self.times[0] or 1.0, np.arange(len(self.times))

        def basis(times: Array) -> tuple[Array, Array]:
            shares = (times[:, None] - self.now) / span
            return shares**powers, powers * shares ** np.maximum(powers - 1, 0)

        values, slopes = basis(self.times)
        inverse = np.linalg.inv(np.where(self.is_rate[:, None] != 0, slopes, values)) * np.where(self.is_rate, span, 1)
        values, slopes = basis(times)
        return values @ inverse, slopes @ inverse / span

    @property
    def table(self) -> Array:
        return np.array([self.rows[str(k)] for k in range(len(self.times))])

    def frames(self, times: Array, cells: int, signs: Array) -> Iterator[tuple[Array, Array]]:
        """In batches, the states at times within the last step, and the flows into their sinks.

        A sink whose sign is 1 only gains. What it takes to keep that, and P ≥ 0, is within the interpolation's error.
        """
        (weights, slopes), table = self.weights(times), self.table
        before, after = table[np.flatnonzero(self.is_rate == 0)[-2:], cells:]
        found, flows = weights @ table[:, cells:], slopes @ table[:, cells:]
        sinks = np.where(signs > 0, np.maximum.accumulate(np.clip(found, before, np.maximum(before, after))), found)
        flows, defects = np.where(signs > 0, np.maximum(flows, 0), flows), (found - sinks).sum(axis=1)
        for rows in batches(np.arange(len(times)), 1 + _BATCH // cells):
            states = weights[rows] @ table
            masses, states[:, cells:] = states[:, :cells], sinks[rows]
            totals = masses.sum(axis=1) + defects[rows] * (np.abs(defects[rows]) > _ROUND_OFF)
            np.maximum(masses, 0, out=masses)
            masses *= (np.maximum(totals, 0) / (masses.sum(axis=1) + 1e-300))[:, None]
            if len(signs):
                states[:, cells + np.abs(after - before).argmax()] += np.minimum(totals, 0)
            yield states, flows[rows]
