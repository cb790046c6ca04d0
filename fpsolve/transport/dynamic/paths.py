"""Paths of densities on a graph, in even time steps, with their velocity potentials and fluxes."""

import math
from dataclasses import dataclass

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import in_parallel
from fpsolve.transport.dynamic.graph import TransportGraph

NEAR = 0.05  # cells; between ends this close, linear interpolation is the geodesic
_CELLS_PER_STEP = 4.5  # how far the mass may go in one time step
MOST_STEPS = 128


@dataclass(frozen=True, eq=False)
class Iterate:
    """The solver's unknowns, which need not keep the continuity equation."""

    density: Array  # (vertex, step + 1)
    potential: Array  # (vertex, step)

    @classmethod
    def uniform(cls, volumes: Array) -> "Iterate":
        """One step in which nothing moves, as a first guess."""
        return cls(np.full((len(volumes), 2), 1 / volumes.sum()), np.zeros((len(volumes), 1)))

    def with_steps(self, steps: int, graph: TransportGraph, ends: Array) -> "Iterate":
        """Interpolated in time, and with the masses `ends` (vertex, 2)."""
        before = self.potential.shape[1]
        density = _between_columns(self.density, np.linspace(0, before, steps + 1))
        density[:, [0, -1]] = ends / graph.volumes[:, None]
        return Iterate(density, _between_columns(self.potential, (np.arange(steps) + 0.5) * before / steps - 0.5))


@dataclass(frozen=True, eq=False)
class FeasiblePath:
    """A path that keeps the continuity equation, so that its action bounds W₂² from above."""

    masses: Array  # (vertex, step + 1)
    edges: Array  # the numbers of those that may carry a flux
    fluxes: Array  # (step, such edge): the mass that crosses in that step
    edge_actions: Array  # over all the steps
    action: float
    moving_action: float  # the part of it that is not growth
    growth_bias: float  # how much more its growth costs if √ρ is linear within each step, as in pure growth

    @property
    def times(self) -> Array:
        return np.linspace(0, 1, self.masses.shape[1])

    @property
    def stepping_error(self) -> float:
        """An end that is narrower than a step's travel adds up to one step's share to the action, on any cells."""
        left = np.abs(self.masses[:, [0, -1]] - self.masses[:, [1, -2]]).sum(axis=0) / 2
        left /= np.maximum(self.masses[:, [0, -1]].sum(axis=0), self.masses[:, [1, -2]].sum(axis=0))
        return self.moving_action * min(1.5 * float(left @ left), 1) / (self.masses.shape[1] - 1)

    def masses_at(self, time: float) -> Array:
        return _between_columns(self.masses, np.array([time * len(self.fluxes)]))[:, 0]


def _between_columns(values: Array, positions: Array) -> Array:
    """Linear interpolation at these fractional column numbers."""
    positions, columns = np.clip(positions, 0, values.shape[1] - 1), np.arange(values.shape[1])
    weights = np.maximum(1 - np.abs(columns[:, None] - positions), 0)
    used = slice(math.floor(positions.min()), math.ceil(positions.max()) + 1)
    return values[:, used] @ weights[used]


def least_action_path(graph: TransportGraph, masses: Array) -> tuple[FeasiblePath, Array]:
    """The flux and growth of least action that carry these masses (vertex, step + 1), and their potential."""
    steps = masses.shape[1] - 1
    fluxes, potentials = np.empty((steps, len(graph.below))), np.empty((len(masses), steps))

    def solve_step(step: int) -> tuple[float, float, float]:
        mean = np.maximum(masses[:, step] + masses[:, step + 1], 1e-200) / 2
        conductances = graph.conductances(mean / graph.volumes)
        change = masses[:, step + 1] - masses[:, step]
        potential = graph.laplacians.factor(conductances, graph.growth * mean if graph.growth else None).solve(change)
        differences = graph.laplacians.differences(potential)
        fluxes[step], potentials[:, step] = conductances * differences, steps * potential
        growing = graph.growth * mean * potential**2
        # The mean of the two masses, over the square of the mean of their roots, if growth alone parted them.
        ratio = 2 / (1 + np.sqrt(np.maximum(1 - (graph.growth * potential / 2) ** 2, 0)))
        return float(change @ potential), max(float(change @ potential - growing.sum()), 0), growing @ (ratio - 1)

    actions = steps * np.sum(in_parallel(solve_step, range(steps)), axis=0)
    on_edges = sum(flux * graph.laplacians.differences(each) for flux, each in zip(fluxes, potentials.T, strict=True))
    return FeasiblePath(masses, np.arange(len(graph.below)), fluxes, np.abs(on_edges), *actions.tolist()), potentials


def one_step_path(graph: TransportGraph, ends: Array, cell: float) -> tuple[FeasiblePath, Array] | None:
    """Between ends that nearly coincide, W₂ is their weighted H⁻¹ distance, which one time step gives outright."""
    floor = 1e-13 * graph.volumes / graph.volumes.sum()  # for round-off to cross empty cells
    path, potential = least_action_path(graph, ends + floor[:, None])
    is_near = 0 <= path.action < (NEAR * cell) ** 2 and path.action * graph.growth < NEAR**2
    return (path, potential) if is_near else None


def velocity_potential(graph: TransportGraph, potentials: Array, time: float) -> Array:
    steps = potentials.shape[1]
    potential = _between_columns(potentials, np.array([time * steps - 0.5]))
    # Within half a step of an end, the Hamilton–Jacobi equation ∂tφ = −|∇φ|²/2 takes it the rest of the way.
    return (potential - (time - np.clip(time, 0.5 / steps, 1 - 0.5 / steps)) * graph.kinetic(potential))[:, 0]


def step_count(cells: float, fewest: int) -> int:
    """For mass that crosses so many cells. The `fewest` holds only once that is more than a few."""
    return int(np.clip(cells / _CELLS_PER_STEP, np.clip(cells * fewest / 8, 2, fewest), MOST_STEPS))
