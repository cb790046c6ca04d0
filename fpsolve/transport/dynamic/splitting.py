"""What both splittings share: the iterate on one space-time grid, and the bounds on the cost that it gives."""

from abc import ABC, abstractmethod

import numpy as np

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.paths import FeasiblePath, Iterate, least_action_path

RELAXATION = 1.9
_DENSITY_FLOOR = 2e-4  # its initial mass at t = ½, which is scaled by W₂² / diameter²
_DEAR_GROWTH = 1e-3  # 4 diameter² / κ²
_UNSEEN = 0.01  # of a vertex's peak: the density that may belong where the iterate has none


class Splitting(ABC):
    """`guess` holds the two ends, and is overwritten. `scale` is about the cost."""

    def __init__(self, graph: TransportGraph, guess: Iterate, scale: float) -> None:
        self._graph, self.iterate, self.scale = graph, guess, scale
        self._floor_mass = _DENSITY_FLOOR * min(1, scale / graph.diameter**2)
        # A slot is an edge in one vertex's energy. Slots are listed by vertex.
        shares = graph.shares
        below, above = graph.below[shares.indices], graph.above[shares.indices]
        self._slots = shares.indptr.astype(np.int64), below, above, shares.data, graph.volumes
        # Each vertex's density at its busiest moment, spread a little, and nowhere 0.
        peaks = graph.spread(guess.density.max(axis=1), 2)
        self._peaks = 0.8 * (peaks + 0.01 * float(np.mean(graph.volumes @ guess.density**2)))

    @abstractmethod
    def advance(self, count: int) -> None:
        """Iterate so many times."""

    def dual_bound(self) -> tuple[float, float]:
        """A lower bound on the cost, and the Lagrangian, which is a close estimate of it.

        The cost is at least the dual value, less the violations of the constraint weighted by the optimal density.
        That is taken to lie between half the present one and twice its greatest value nearby. Where mass is kept,
        weighting each step by its worst violation gives a second bound, which needs no such assumption.
        """
        masses, potential = self.iterate.density * self._graph.volumes[:, None], self.iterate.potential
        kinetic, violation = self._hamilton_jacobi(potential)
        value = masses[:, -1] @ (potential[:, -1] - kinetic[:, -1]) - masses[:, 0] @ (potential[:, 0] + kinetic[:, 0])
        graph, inner = self._graph, masses[:, 1:-1]
        most = 2 * graph.greatest_nearby(self.iterate.density)[:, 1:-1] + _UNSEEN * self._peaks[:, None]
        lowering = np.vdot(np.where(violation > 0, most * graph.volumes[:, None], inner / 2), violation)
        if not graph.growth:
            worst = [violation[graph.regions == region].max(axis=0).sum() for region in range(graph.regions.max() + 1)]
            lowering = min(lowering, np.bincount(graph.regions, masses[:, 0]) @ worst)
        return 2 * float(value - lowering), 2 * float(value - np.vdot(inner, violation))

    def squared_speed(self) -> float:
        """Its mean over the path's energy, rather than over its mass."""
        squares = 2 * self._graph.kinetic(self.iterate.potential)
        energies = squares * self._graph.volumes[:, None] * (self.iterate.density[:, 1:] + self.iterate.density[:, :-1])
        return float(np.vdot(energies, squares) / (energies.sum() or 1))

    def _hamilton_jacobi(self, potential: Array) -> tuple[Array, Array]:
        """|∇φ|²/2 over each half step, and ∂tφ + |∇φ|²/2 across each inner layer."""
        kinetic = self._graph.kinetic(potential) / (2 * potential.shape[1])
        return kinetic, np.diff(potential) + kinetic[:, 1:] + kinetic[:, :-1]

    def feasible_path(self) -> FeasiblePath:
        """The present densities, under the flux of least action that carries them.

        A faint density floor gives every flux something to move through. It grows gradually, since to spread it in one
        step would cost in proportion to the steps. Too much of it keeps the duality gap open, as does too little, so
        each call moves its mass the way that lowers the action.
        """
        graph, volumes = self._graph, self._graph.volumes
        masses = self.iterate.density * volumes[:, None]
        floor = self._floor_mass * volumes * self._peaks / (volumes @ self._peaks)
        times = np.linspace(0, 1, masses.shape[1])[1:-1]
        shares = 4 * times * (1 - times)
        masses[:, 1:-1] += floor[:, None] * shares
        moved = floor[:, None]
        # The floor takes its mass from the rest of its region. Where growth is dear, a slight error in a region's total
        # would cost much too; the root of that total is then linear in time.
        if graph.growth * graph.diameter**2 < _DEAR_GROWTH:
            totals, last = (graph.region_totals(end) for end in masses.T[[0, -1]])
            for time, layer in zip(times, masses.T[1:-1], strict=True):
                wanted = ((1 - time) * np.sqrt(totals) + time * np.sqrt(last)) ** 2 if graph.growth else totals
                layer *= wanted / graph.region_totals(layer)
            taken = graph.region_totals(floor) / np.maximum(totals, 1e-200)
            moved = moved * (totals > 0)[:, None] - taken[:, None] * masses[:, 1:-1]
        path, potential = least_action_path(graph, masses)
        # The action's slope in each mass is −2 × its violation.
        self._floor_mass *= 3 if np.vdot(moved * shares, self._hamilton_jacobi(potential)[1]) > 0 else 1 / 3
        return path


@kernel
def stretch_gradients(slots: tuple[Array, ...], potential: Array, stretch: Array, gradients: Array) -> None:
    """The change of φ along each slot's edge, times 1 + the `stretch` (vertex, step) of the slot's vertex."""
    starts, below, above, _, volumes = slots
    for v in range(len(volumes)):
        for slot in range(starts[v], starts[v + 1]):
            for k in range(potential.shape[1]):
                gradients[slot, k] = (potential[above[slot], k] - potential[below[slot], k]) * (1 + stretch[v, k])
