"""Nested iteration: each level of cells starts from the solution on coarser ones, which also measures its error."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.benamou_brenier import solve_benamou_brenier
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.paths import MOST_STEPS, FeasiblePath, Iterate, step_count
from fpsolve.transport.dynamic.support import Support
from fpsolve.transport.solution import DiscreteCost, StoppingRule

_COARSEST = 350  # vertices
_ROUGH_STEPS, _ROUGH_DEPTH = 4, 9  # of the first solve, which only has to find the cost's size
# A frame's error over its change to a coarser or a finer level. Sharp edges converge below first order.
_PER_COARSER, _PER_FINER = 1.5, 3
_ON_A_LINE = 3  # times as many steps, since there they cost little
_GROWTH_BIAS = 0.02  # of the cost: what the midpoint rule may miss where mass grows from nothing
_GROWTH_STEPS = 8, 64  # the fewest and the most for that


class TransportLevel(ABC):
    """A graph, and the masses of the two `ends` on it as (vertex, 2)."""

    graph: TransportGraph
    ends: Array
    cell: float  # a typical width

    @property
    @abstractmethod
    def coarser(self) -> "tuple[TransportLevel, LevelTransfer] | None":
        """A level with cells about twice as wide, if there is one, and the way back from it."""

    @abstractmethod
    def cells_crossed(self, path: FeasiblePath) -> float:
        """The root mean square of how far the mass goes, in cells."""

    @abstractmethod
    def moments(self, path: FeasiblePath) -> Array:
        """After each step, per unit mass."""


class LevelTransfer(NamedTuple):
    """From another level to this one."""

    interpolation: csr_array  # of values on the vertices
    ratio: float  # of the other's cell width to this one's


@dataclass(frozen=True, eq=False)
class LevelSolution:
    level: TransportLevel
    iterate: Iterate
    path: FeasiblePath
    cost: DiscreteCost


class OtherLevel(NamedTuple):
    """What is kept of the other level's solution, after each of its steps."""

    times: Array
    totals: Array  # of the mass
    moments: Array
    errors: Array  # in L1, from the distance between the two levels' densities


@dataclass(frozen=True)
class NestedIteration:
    """`at_least` is a lower bound on the cost, and above 0. A `depth` counts the levels up to the finest."""

    at_least: float
    rule: StoppingRule
    intervals: int  # between even frames, on which the finest level's steps fall if they are not too many
    most_steps: int

    def solve(self, level: TransportLevel, depth: int = 0) -> tuple[LevelSolution, OtherLevel | None]:
        """Only the finest level is compared with a coarser one, and only if it has one."""
        if (depth == 0 or len(level.ends) > _COARSEST) and (coarser := level.coarser):
            return self.solve_from(self.solve(coarser[0], depth + 1)[0], level, coarser[1], depth)
        guess = Iterate.uniform(level.graph.volumes).with_steps(_ROUGH_STEPS, level.graph, level.ends)
        found = solve_benamou_brenier(level.graph, guess, self.at_least, self.rule, (), _ROUGH_DEPTH)
        same = LevelTransfer(eye_array(len(level.ends), format="csr"), 1)
        return self._refined(LevelSolution(level, *found), level, same, (), depth), None

    def solve_from(
        self, other: LevelSolution, level: TransportLevel, transfer: LevelTransfer, depth: int
    ) -> tuple[LevelSolution, OtherLevel | None]:
        solution = self._refined(other, level, transfer, (other.cost.value,), depth)
        if depth:
            return solution, None
        changes, volumes = [], level.graph.volumes
        for time, masses in zip(other.path.times, other.path.masses.T, strict=True):
            theirs = transfer.interpolation @ (masses / other.level.graph.volumes)
            changes.append(np.abs(solution.path.masses_at(time) - theirs * volumes).sum())
        path, errors = other.path, np.array(changes) * (_PER_COARSER if transfer.ratio > 1 else _PER_FINER)
        return solution, OtherLevel(path.times, path.masses.sum(axis=0), other.level.moments(path), errors)

    def _refined(
        self,
        other: LevelSolution,
        level: TransportLevel,
        transfer: LevelTransfer,
        coarser: tuple[float, ...],
        depth: int,
    ) -> LevelSolution:
        graph, scale = level.graph, max(other.cost.value, self.at_least / 2)
        guess = Iterate(*(transfer.interpolation @ each for each in (other.iterate.density, other.iterate.potential)))
        guess = guess.with_steps(self._steps(other, transfer.ratio, depth), graph, level.ends)
        if coarser and (support := Support.of(graph, guess.density.max(axis=1), scale)):
            within, outside = support.restrict(guess), guess.potential
            del guess  # whose densities are as large as all that the support needs
            iterate, path, cost = solve_benamou_brenier(support.graph, within, scale, self.rule, coarser, depth)
            guess = support.extend(iterate, outside, level.ends)
            if not support.is_crowded(iterate):
                return LevelSolution(level, guess, support.extend_path(path, level.ends), cost)
        return LevelSolution(level, *solve_benamou_brenier(graph, guess, scale, self.rule, coarser, depth))

    def _steps(self, other: LevelSolution, ratio: float, depth: int) -> int:
        """Coarser levels get fewer than the finest, so that the change from them shows the steps' error too."""
        graph, path, share = other.level.graph, other.path, 2 if depth else 1
        cells = ratio * other.level.cells_crossed(path) * (_ON_A_LINE if len(graph.places) == 1 else 1)
        steps = min(step_count(cells, 16 // share), MOST_STEPS // share)
        if graph.growth:  # the bias falls at least as fast as the step
            wanted = len(path.fluxes) * path.growth_bias / (_GROWTH_BIAS * max(path.action, self.at_least))
            steps = max(steps, int(np.clip(wanted, *_GROWTH_STEPS)) // share)
        if not depth and 1 <= self.intervals <= 2 * steps:
            steps = math.ceil(steps / self.intervals) * self.intervals
        return min(steps, self.most_steps // share)
