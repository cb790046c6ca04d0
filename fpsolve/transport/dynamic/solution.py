"""What the Benamou–Brenier solutions on a grid and on a mesh have in common."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.c_transform import with_c_transform
from fpsolve.transport.dynamic.levels import OtherLevel, TransportLevel
from fpsolve.transport.dynamic.paths import FeasiblePath, velocity_potential
from fpsolve.transport.moments import MomentCurvature
from fpsolve.transport.solution import DiscreteCost, TransportSolution


@dataclass(frozen=True, eq=False)
class DynamicSolution(TransportSolution):
    """In unbalanced transport the ends' masses have the mean 1, and the cost includes that of growth."""

    level: TransportLevel
    path: FeasiblePath
    potentials: Array  # (vertex, step)
    cost: DiscreteCost
    comparison: OtherLevel | None
    method = "dynamic"

    @abstractmethod
    def on_cells(self, values: Array) -> Array:
        """From values on the vertices."""

    def potential_at(self, time: float) -> Array:
        return velocity_potential(self.level.graph, self.potentials, time)

    def growth(self, time: float) -> Array:
        """The rate g at which mass grows in each cell."""
        return self.on_cells(self.level.graph.growth * self.potential_at(time))

    def kantorovich_potential(self) -> Array:
        level = self.level
        return self.on_cells(with_c_transform(level.graph, level.ends, -2 * self.potential_at(0), level.cell))

    def frame_error(self, time: float) -> float:
        if time in (0, 1):
            return 0.0
        masses, steps = self.path.masses, len(self.path.fluxes)
        if steps == 1:  # the ends nearly coincide, and the geodesic strays less from their mixture than they differ
            return 4 * time * (1 - time) * float(np.abs(np.diff(masses)).sum())
        if self.comparison is None:
            return 2.0
        blur = 2 * math.sqrt(time * (1 - time)) * self._blur
        return min(_around(self.comparison.errors, time) + self._stepping_error(time, masses) + blur, 2)

    @cached_property
    def _blur(self) -> float:
        """What diffusion over a length √gap/2 does to the ends, in L1.

        To blur the middle frame so far costs no more than the duality gap. So the iteration may have left that much
        of a coarser level's blur in it, which the change between the levels does not show.
        """
        graph, squared_length = self.level.graph, self._moving_share * self.cost.duality_gap / 4
        conductances = graph.conductances(np.full(len(graph.volumes), squared_length + 1e-12 * self.level.cell**2))
        factors = graph.laplacians.factor(conductances, graph.volumes)
        return max(float(np.abs(factors.solve(end.copy()) * graph.volumes - end).sum()) for end in self.level.ends.T)

    @property
    def _moving_share(self) -> float:
        """Of the duality gap. Where growth is dear, the gap may hide all of the motion, however little that costs."""
        graph = self.level.graph
        return max(self.path.moving_action / (self.path.action or 1), max(graph.growth * graph.diameter**2, 1) ** -2)

    def mass_error(self, time: float) -> float:
        """Of the total mass of a frame, in unbalanced transport."""
        if time in (0, 1) or len(self.path.fluxes) == 1 or self.comparison is None:
            return self.frame_error(time)
        totals = self.path.masses.sum(axis=0)
        changes = np.abs(self.comparison.totals - np.interp(self.comparison.times, self.path.times, totals))
        # The total is quadratic in time, and lies cost/κ² · t(1 − t) below its chord.
        sag = (1 - self.path.times) * totals[0] + self.path.times * totals[-1] - totals
        misses = np.abs(sag - self.cost.value * self.level.graph.growth / 4 * self.path.times * (1 - self.path.times))
        return _around(changes, time) + _around(misses, time) + self._stepping_error(time, totals[None])

    def _stepping_error(self, time: float, masses: Array) -> float:
        """The second difference in time bounds the error of interpolation, and shows the ripples behind a sharp edge.

        Where mass grows from nothing, the midpoint rule also runs ahead.
        """
        steps = masses.shape[1] - 1
        middle = int(np.clip(round(time * steps), 1, steps - 1))
        bend = float(np.abs(np.diff(masses[:, middle - 1 : middle + 2], 2)).sum())
        return bend / 4 + self.path.growth_bias * self.level.graph.growth / 4

    def moments_error(self, time: float, excess: Array) -> Array:
        return self._curvature.error(time, excess)

    @cached_property
    def _curvature(self) -> MomentCurvature:
        others = [self.comparison.moments] if self.comparison else []
        unknown = self.cost.duality_gap if others else self.cost.value
        unknown = min(unknown * self._moving_share, self.level.graph.diameter**2)
        return MomentCurvature.of_steps(self.level.moments(self.path), others, unknown)


def _around(values: Array, time: float) -> float:
    """The greater of the values at the even steps before and after a time."""
    place = time * (len(values) - 1)
    return float(values[int(np.floor(place)) : int(np.ceil(place)) + 1].max())
