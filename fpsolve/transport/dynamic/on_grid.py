"""The Benamou–Brenier geodesic on any domain of a grid, from coarse cells to fine."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.generators.domain import Domain
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.benamou_brenier import solve_benamou_brenier
from fpsolve.transport.dynamic.elements import Elements
from fpsolve.transport.dynamic.paths import NEAR, FeasiblePath, Iterate, one_step_path, step_count, velocity_potential
from fpsolve.transport.dynamic.pollock import track_particles
from fpsolve.transport.moments import MomentCurvature, moments_of
from fpsolve.transport.solution import DiscreteCost, StoppingRule, TransportSolution

_COARSEST = 300  # cells
Ends = tuple[Array, Array]  # the source's and the target's masses, per element


@dataclass(frozen=True, eq=False)
class GridSolution(TransportSolution):
    domain: Domain
    elements: Elements
    ends: Ends
    path: FeasiblePath
    potentials: Array  # (vertex, step)
    cost: DiscreteCost
    coarser: list[Array]  # the moments after each step on cells half as fine, if those were solved
    method = "dynamic"

    def displacement(self) -> Array:
        return self._on_cells(track_particles(self.elements, self.path.masses, self.path.fluxes))

    def frame_error(self, time: float) -> float:
        return 0.0 if time in (0, 1) else 2.0

    def kantorovich_potential(self) -> Array:
        potential = velocity_potential(self.elements.graph, self.potentials, 0)
        return self._on_cells(-2 * potential[self.elements.corners].mean(axis=1))

    def staircase_error(self, cut: Array) -> float:
        """Each cell that a wall cuts has too much or too little mass, by chance. φ is the cost's derivative in it."""
        domain, change = self.domain, np.zeros(self.domain.lattice.size)
        for sign, end, potential in zip((-1, 1), self.ends, self.potentials.T[[0, -1]], strict=True):
            masses, values = self._on_cells(end), self._on_cells(potential[self.elements.corners].mean(axis=1))
            mean = domain.region_totals(masses * values) / np.maximum(domain.region_totals(masses), 1e-300)
            change += sign * masses * (values - mean)
        return 2 * float(np.linalg.norm(change[cut]))

    def frame(self, time: float) -> tuple[Array, Array]:
        velocity = self.elements.gradient(velocity_potential(self.elements.graph, self.potentials, time))
        masses = self.ends[int(time)] if time in (0, 1) else self._from_vertices(time)
        return self._on_cells(masses), self._on_cells(velocity)

    @cached_property
    def _curvature(self) -> MomentCurvature:
        unknown = self.cost.duality_gap if self.coarser else self.cost.value
        return MomentCurvature.of_steps(_moments(self.elements, self.path), self.coarser, unknown)

    def moments_error(self, time: float, excess: Array) -> Array:
        return self._curvature.error(time, excess)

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
    domain: Domain, source: Array, target: Array, at_least: float, frames: int, rule: StoppingRule
) -> GridSolution:
    """`at_least` is the cost with no walls. Time steps fall on `frames` even frames, if those are not too many."""
    elements, ends = Elements.of(domain), (source[domain.inside], target[domain.inside])
    elements.graph.require_memory(16)
    if at_least < (NEAR * elements.widths.min()) ** 2 and (near := _one_step_path(elements, ends)):
        coarse, parents, _ = elements.halved()
        coarser = _one_step_path(coarse, _on_parents(parents, ends)) or near
        cost = DiscreteCost(near.action, 0, (coarser.action,))
        return GridSolution(domain, elements, ends, near, near.potential, cost, [])
    scale = max(at_least, 1e-20 * elements.widths.min() ** 2)
    iterate, path, cost, moments = _solve(elements, ends, scale, rule, frames - 1, 0)
    return GridSolution(domain, elements, ends, path, iterate.potential, cost, moments)


def _moments(elements: Elements, path: FeasiblePath) -> Array:
    """After each step, with each vertex's mass shared among its cells."""
    lattice = elements.lattice
    cells = np.ravel_multi_index(tuple(elements.places), lattice.shape)
    frames = (np.bincount(cells, elements.from_vertices(masses), lattice.size) for masses in path.masses.T)
    return np.array([moments_of(lattice, frame[None])[0] for frame in frames])


def _one_step_path(elements: Elements, ends: Ends) -> FeasiblePath | None:
    return one_step_path(elements.graph, _on_vertices(elements, ends), elements.widths.min())


def _on_vertices(elements: Elements, ends: Ends) -> Array:
    return np.column_stack([elements.to_vertices(end) for end in ends])


def _on_parents(parents: Array, ends: Ends) -> Ends:
    return np.bincount(parents, ends[0]), np.bincount(parents, ends[1])


def _solve(
    elements: Elements, ends: Ends, scale: float, rule: StoppingRule, intervals: int, depth: int
) -> tuple[Iterate, FeasiblePath, DiscreteCost, list[Array]]:
    """From the solution on cells half as fine, whose moments the finest grid returns too.

    `scale` is about the cost, and `depth` counts the finer grids above.
    """
    guess, coarser, moments = Iterate.uniform(elements.vertex_volumes), tuple[float, ...](), []
    cells = math.sqrt(scale) / elements.widths.mean(axis=1).min()  # that the mass may cross
    if max(elements.lattice.shape) > 3 and (elements.count > _COARSEST or depth == 0):
        coarse, parents, refine = elements.halved()
        iterate, path, found, _ = _solve(coarse, _on_parents(parents, ends), scale, rule, 1, depth + 1)
        guess, coarser = Iterate(refine @ iterate.density, refine @ iterate.potential), (found.value,)
        scale, cells = max(found.value, scale / 2), 2 * _cells_crossed(coarse, path)
        moments = [] if depth else [_moments(coarse, path)]
    steps = step_count(cells, intervals, 8 if depth else 16)
    guess = guess.with_steps(steps, elements.graph, _on_vertices(elements, ends))
    return *solve_benamou_brenier(elements.graph, guess, scale, rule, coarser, depth), moments


def _cells_crossed(elements: Elements, path: FeasiblePath) -> float:
    """The root of the action, with each edge as the unit of its own length: cells may be oblong or uneven."""
    actions = np.vecdot(path.fluxes.T, elements.graph.laplacians.differences(path.potential))
    return math.sqrt(np.abs(actions) @ elements.edges.lengths**-2)
