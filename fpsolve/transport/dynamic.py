"""The geodesic on any domain, by the space-time solver, from coarse cells to fine."""

import math
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.machine import require_memory
from fpsolve.transport.corners import Elements
from fpsolve.transport.route import Bracket
from fpsolve.transport.spacetime import Flow, Path, SpaceTime, best_flow
from fpsolve.transport.tracing import trace

TOLERANCE = 2e-3  # the bracket's width as a share of the cost, unless the grid's error is much more
MOST_ITERATIONS = 6000
_CELLS_PER_STEP = 4.5  # how far the mass may go in one time step
_NEAR = 0.05  # cells
_MOST_STEPS = 128
_COARSEST = 300  # cells


@dataclass(frozen=True, eq=False)
class DynamicRoute:
    landscape: Landscape
    elements: Elements
    ends: tuple[Array, Array]  # per element
    flow: Flow
    velocity_potential: Array  # (vertex, step)
    bracket: Bracket
    method = "dynamic"

    def potential(self) -> None:
        return None

    def displacement(self) -> Array:
        return self._on_cells(trace(self.elements, self.flow.masses, self.flow.fluxes))

    def staircase_error(self, cut: Array) -> float:
        """Each cell that a wall cuts has too much or too little mass, by chance. φ is the price of that mass."""
        landscape, change = self.landscape, np.zeros(self.landscape.lattice.size)
        for sign, end, potential in zip((-1, 1), self.ends, self.velocity_potential.T[[0, -1]], strict=True):
            masses, prices = self._on_cells(end), self._on_cells(potential[self.elements.corners].mean(axis=1))
            mean = landscape.region_totals(masses * prices) / np.maximum(landscape.region_totals(masses), 1e-300)
            change += sign * masses * (prices - mean)
        return 2 * float(np.linalg.norm(change[cut]))

    def frame(self, time: float) -> tuple[Array, Array]:
        steps = self.velocity_potential.shape[1]
        potential = _at(self.velocity_potential, np.array([time * steps - 0.5]))
        # Within half a step of an end, ∂tφ = −|∇φ|²/2 takes it the rest of the way.
        potential -= (time - np.clip(time, 0.5 / steps, 1 - 0.5 / steps)) * self.elements.kinetic(potential)
        velocity = self.elements.gradient(potential[:, 0])
        masses = self.ends[int(time)] if time in (0, 1) else self._from_vertices(time)
        return self._on_cells(masses), self._on_cells(velocity)

    def _from_vertices(self, time: float) -> Array:
        """Each vertex shares its mass among its cells.

        As far as a cross-fade of the ends accounts for that mass, it goes back to the cells that it came from. So what
        does not move is not blurred.
        """
        elements = self.elements
        masses = _at(self.flow.masses, np.array([time * len(self.flow.fluxes)]))[:, 0]
        faded = (1 - time) * self.ends[0] + time * self.ends[1]
        expected = elements.to_vertices(faded)
        kept = np.minimum(masses, expected)
        returned = (kept / np.maximum(expected, 1e-300))[elements.corners].mean(axis=1) * faded
        return returned + ((masses - kept) / elements.vertex_volumes)[elements.corners].mean(axis=1) * elements.volumes

    def _on_cells(self, values: Array) -> Array:
        whole = np.zeros((self.landscape.lattice.size, *values.shape[1:]))
        whole[self.landscape.inside] = values
        return whole


def solve_dynamic(landscape: Landscape, source: Array, target: Array, at_least: float, frames: int) -> DynamicRoute:
    """`at_least` is the cost with no walls. Time steps fall on `frames` even frames, if those are not too many."""
    elements, ends = Elements.of(landscape), (source[landscape.inside], target[landscape.inside])
    _require_memory(elements, 16)
    if at_least < (_NEAR * elements.widths.min()) ** 2 and (near := _cross_fade(elements, ends)):
        coarse, parents, _ = elements.halved()
        coarser = _cross_fade(coarse, tuple(np.bincount(parents, masses) for masses in ends)) or near
        return DynamicRoute(landscape, elements, ends, near, near.potential, Bracket(near.action, 0, (coarser.action,)))
    path, flow, bracket = _solve(elements, ends, max(at_least, 1e-20 * elements.widths.min() ** 2), frames - 1, 0)
    return DynamicRoute(landscape, elements, ends, flow, path.potential, bracket)


def _cross_fade(elements: Elements, ends: tuple[Array, ...]) -> Flow | None:
    """Between ends that nearly coincide, one time step is enough, and its best flux solves the problem outright."""
    masses = np.column_stack([elements.to_vertices(end) for end in ends])
    haze = 1e-13 * elements.vertex_volumes / elements.vertex_volumes.sum()  # for round-off to cross empty cells
    flow = best_flow(elements, masses + haze[:, None])
    return flow if flow.action < (_NEAR * elements.widths.min()) ** 2 else None


def _solve(
    elements: Elements, ends: tuple[Array, ...], scale: float, intervals: int, depth: int
) -> tuple[Path, Flow, Bracket]:
    volumes, coarser = elements.vertex_volumes, tuple[float, ...]()
    guess = Path(np.full((len(volumes), 2), 1 / volumes.sum()), np.zeros((len(volumes), 1)))
    cells = math.sqrt(scale) / elements.widths.mean(axis=1).min()  # that the mass may cross
    if max(elements.lattice.shape) > 3 and (elements.count > _COARSEST or depth == 0):
        coarse, parents, spread = elements.halved()
        path, flow, found = _solve(coarse, tuple(np.bincount(parents, masses) for masses in ends), scale, 1, depth + 1)
        guess, coarser = Path(spread @ path.density, spread @ path.potential), (found.value,)
        scale, cells = max(found.value, scale / 2), 2 * _cells_crossed(coarse, flow)
    steps = _steps(cells, intervals, 8 if depth else 16)
    _require_memory(elements, steps)
    before = guess.potential.shape[1]
    density = _at(guess.density, np.linspace(0, before, steps + 1))
    density[:, 0], density[:, -1] = (elements.to_vertices(masses) / volumes for masses in ends)
    guess = Path(density, _at(guess.potential, (np.arange(steps) + 0.5) * before / steps - 0.5))

    solver, done = SpaceTime(elements, guess, scale), 0
    while True:
        solver.iterate(count := max(30, done // 5))
        done += count
        lower, estimate = solver.dual()
        grid_error = abs(estimate - coarser[0]) if coarser else estimate
        allowed = max(min(2 * grid_error / 3, 5 * TOLERANCE * estimate), TOLERANCE * estimate) * (1 + depth)
        last = done >= MOST_ITERATIONS / (1 + 3 * depth)
        if estimate - lower < allowed or last:  # only then is the upper end worth its cost
            flow = solver.feasible()
            if flow.action - lower <= allowed or last:
                value = float(np.clip(estimate, max(lower, 0), flow.action))
                return solver.path, flow, Bracket(value, max(flow.action - value, value - lower), coarser)
        if estimate > 4 * solver.scale:  # walls have made the way much longer
            path, scale = solver.path, min(estimate, 100 * solver.scale)
            del solver  # free its factors first
            solver = SpaceTime(elements, path, scale)


def _cells_crossed(elements: Elements, flow: Flow) -> float:
    """The root of the action, with each edge as the unit of its own length: cells may be oblong or uneven."""
    actions = np.vecdot(flow.fluxes.T, elements.laplacians.rises(flow.potential))
    return math.sqrt(np.abs(actions) @ elements.edges.lengths**-2)


def _steps(cells: float, intervals: int, fewest: int) -> int:
    steps = int(np.clip(cells / _CELLS_PER_STEP, np.clip(cells * fewest / 8, 2, fewest), _MOST_STEPS))
    return math.ceil(steps / intervals) * intervals if 1 <= intervals <= 2 * steps else steps


def _require_memory(elements: Elements, steps: int) -> None:
    each = elements.laplacians.bytes_each + (100 + 120 * elements.lattice.ndim) * len(elements.vertex_volumes)
    require_memory((steps + 4) * each, f"{elements.count:,} cells over {steps} steps of the space-time solver", "grid")


def _at(values: Array, positions: Array) -> Array:
    """Linear interpolation between the columns."""
    positions = np.clip(positions, 0, values.shape[1] - 1)
    low = positions.astype(int)
    share = positions - low
    return np.ascontiguousarray(values[:, low] * (1 - share) + values[:, low + (share > 0)] * share)
