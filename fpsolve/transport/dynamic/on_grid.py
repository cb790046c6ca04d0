"""The Benamou–Brenier geodesic on any domain of a grid, from coarse cells to fine."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.generators.domain import Domain
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.elements import Elements
from fpsolve.transport.dynamic.levels import LevelTransfer, NestedIteration, TransportLevel
from fpsolve.transport.dynamic.memory import require_room
from fpsolve.transport.dynamic.paths import NEAR, FeasiblePath, one_step_path
from fpsolve.transport.dynamic.pollock import track_particles
from fpsolve.transport.dynamic.solution import DynamicSolution
from fpsolve.transport.moments import moments_of
from fpsolve.transport.solution import DiscreteCost, StoppingRule

Ends = tuple[Array, Array]  # the source's and the target's masses, per element


class GridLevel(TransportLevel):
    def __init__(self, elements: Elements, ends: Ends, growth: float) -> None:
        self.elements, self.element_ends, self.graph = elements, ends, elements.graph(growth)
        self.ends, self.cell = np.column_stack([elements.to_vertices(end) for end in ends]), elements.lattice.cell_size

    @cached_property
    def coarser(self) -> tuple[TransportLevel, LevelTransfer] | None:
        if max(self.elements.lattice.shape) <= 3:
            return None
        coarse, parents, interpolation = self.elements.halved()
        source, target = (np.bincount(parents, end) for end in self.element_ends)
        return GridLevel(coarse, (source, target), self.graph.growth), LevelTransfer(interpolation, 2)

    def cells_crossed(self, path: FeasiblePath) -> float:
        """Each edge is the unit of its own length, since cells may be oblong or uneven."""
        return math.sqrt(path.edge_actions @ self.elements.edges.lengths[path.edges] ** -2)

    def moments(self, path: FeasiblePath) -> Array:
        """With each vertex's mass shared among its cells."""
        elements, lattice = self.elements, self.elements.lattice
        cells = np.ravel_multi_index(tuple(elements.places), lattice.shape)
        frames = (np.bincount(cells, elements.from_vertices(masses), lattice.size) for masses in path.masses.T)
        return np.array([moments_of(lattice, frame[None] / frame.sum())[0] for frame in frames])


@dataclass(frozen=True, eq=False)
class GridSolution(DynamicSolution):
    level: GridLevel
    domain: Domain

    @property
    def elements(self) -> Elements:
        return self.level.elements

    @property
    def ends(self) -> Ends:
        return self.level.element_ends

    def on_cells(self, values: Array) -> Array:
        return self._on_cells(values[self.elements.corners].mean(axis=1))

    def displacement(self) -> Array:
        return self._on_cells(track_particles(self.elements, self.path))

    @property
    def change(self) -> float:
        """The cost's error from the cells and the steps. Corners cost first order, so it is the whole change."""
        cost = self.cost
        return max(abs(cost.value - cost.coarser[0]) if cost.coarser else cost.value / 2, self.path.stepping_error)

    def detour_error(self, detour: float) -> float:
        """Of walls that add this much to the cost. The tip of one that is thinner than a cell moves to a corner."""
        return max(detour, 0) ** 0.5 * self.domain.space.cell_size * (2 if len(self.domain.thin_barriers) else 0.5)

    def staircase_error(self, cut: Array) -> float:
        """Each cell that a wall cuts has too much or too little mass, by chance. φ is the cost's derivative in it."""
        domain, change = self.domain, np.zeros(self.domain.lattice.size)
        for sign, end, potential in zip((-1, 1), self.ends, self.potentials.T[[0, -1]], strict=True):
            masses, values = self._on_cells(end), self.on_cells(potential)
            mean = domain.region_means(values, masses)
            change += sign * masses * (values if self.level.graph.growth else values - mean)
        return 2 * float(np.linalg.norm(change[cut]))

    def frame(self, time: float) -> tuple[Array, Array]:
        velocity = self.elements.gradient(self.potential_at(time))
        masses = self.ends[int(time)] if time in (0, 1) else self._from_vertices(time)
        return self._on_cells(masses), self._on_cells(velocity)

    def _from_vertices(self, time: float) -> Array:
        """Each vertex shares its mass among its cells.

        As far as linear interpolation of the ends accounts for that mass, it goes back to the cells that it came from.
        So what does not move is not blurred.
        """
        elements = self.elements
        masses = self.path.masses_at(time)
        mixture = (1 - time) * self.ends[0] + time * self.ends[1]
        expected = elements.to_vertices(mixture)
        kept = np.minimum(masses, expected)
        returned = (kept / np.maximum(expected, 1e-300))[elements.corners].mean(axis=1) * mixture
        return returned + elements.from_vertices(masses - kept)

    def _on_cells(self, values: Array) -> Array:
        whole = np.zeros((self.domain.lattice.size, *values.shape[1:]))
        whole[self.domain.inside] = values
        return whole


def solve_on_grid(
    domain: Domain, source: Array, target: Array, at_least: float, frames: int, rule: StoppingRule, growth: float = 0
) -> GridSolution:
    """`at_least` is the cost with no walls. Time steps fall on `frames` even frames, if those are not too many.

    `growth` is 4/κ², for unbalanced transport.
    """
    most_steps = require_room(domain.space, source, target, growth, int(domain.inside.sum()))
    level = GridLevel(Elements.of(domain), (source[domain.inside], target[domain.inside]), growth)
    cell = level.elements.widths.min()
    if at_least < (NEAR * cell) ** 2 and (near := one_step_path(level.graph, level.ends, cell)):
        coarse = level.coarser[0] if level.coarser else level
        coarser = one_step_path(coarse.graph, coarse.ends, 2 * cell) or near
        return GridSolution(level, *near, DiscreteCost(near[0].action, 0, (coarser[0].action,)), None, domain)
    found, comparison = NestedIteration(max(at_least, 1e-20 * cell**2), rule, frames - 1, most_steps).solve(level)
    return GridSolution(level, found.path, found.iterate.potential, found.cost, comparison, domain)
