"""What has left by the reinjecting boundaries so far, which says what comes back after their delays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fpsolve.integrators.state import SolverState
from fpsolve.runtime.arrays import Array


@dataclass(eq=False)
class History(SolverState):
    """At the ends of the latest steps, each sink's `totals` and `flows`. Between them it is Hermite's cubic."""

    times: Array
    totals: Array
    flows: Array

    def after(self, time: float, totals: Array, flows: Array, memory: float) -> Self:
        """With one more step, and without those that lie more than `memory` before it begins."""
        first = max(int(np.searchsorted(self.times, self.times[-1] - memory)) - 1, 0)
        rows = (np.vstack([old[first:], new]) for old, new in ((self.totals, totals), (self.flows, flows)))
        return type(self)(np.append(self.times[first:], time), *rows)

    def at(self, sink: int, time: float) -> tuple[float, float]:
        """The total and the flow. Both are 0 before the start."""
        if time < 0 or len(self.times) == 1:
            return (0.0, 0.0) if time < 0 else (self.totals[0, sink], self.flows[0, sink])
        step = min(max(int(self.times.searchsorted(time)), 1), len(self.times) - 1)
        (begin, end), (before, after) = (
            self.times[step - 1 : step + 1].tolist(),
            self.totals[step - 1 : step + 1, sink].tolist(),
        )
        share, mean = (time - begin) / (end - begin), max(after - before, 0) / (end - begin)
        # Fritsch and Carlson's limit on the slopes keeps the flow from turning negative.
        first, last = (min(max(flow, 0), 3 * mean) - mean for flow in self.flows[step - 1 : step + 1, sink].tolist())
        total = before + (time - begin) * (mean + (1 - share) * ((1 - share) * first - share * last))
        return total, mean + (1 - share) * (1 - 3 * share) * first + share * (3 * share - 2) * last
