"""ALG2, Benamou and Brenier's augmented Lagrangian method (ADMM), as relaxed Douglas–Rachford splitting.

Each iteration solves a Poisson equation in space-time for φ, and then projects (∂tφ, ∇φ) onto the Hamilton–Jacobi
constraint, vertex by vertex. It converges for any penalty.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.passes import in_ranges, ranges
from fpsolve.runtime.threads import in_parallel
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.paths import Iterate
from fpsolve.transport.dynamic.splitting import RELAXATION, Splitting, stretch_gradients
from fpsolve.transport.dynamic.stacked_factors import StackedFactors


class ALG2(Splitting):
    """The penalty should match the density. It must not vary in time, so it takes each vertex's peak."""

    def __init__(self, graph: TransportGraph, guess: Iterate, scale: float) -> None:
        super().__init__(graph, guess, scale)
        steps, self._time_factor = guess.potential.shape[1], 1 / scale

        # The state whose projection is the guess; see `_project`.
        relative = guess.density / self._peaks[:, None]
        self._derivatives = np.zeros_like(guess.density)
        self._derivatives[:, 1:-1] = np.diff(guess.potential) * steps + relative[:, 1:-1] / self._time_factor
        self._gradients = np.empty((graph.shares.nnz, 2, steps), np.float32)
        for side, stretch in enumerate((relative[:, :-1], relative[:, 1:])):
            stretch_gradients(self._slots, guess.potential, stretch, self._gradients[:, side])

        # A cosine transform in time decouples the Poisson equation into one problem in space for each mode.
        self._cosines = scipy.fft.dct(np.eye(steps), norm="ortho", axis=0)
        stiffness = self._time_factor * (2 * steps * np.sin(np.pi * np.arange(steps) / (2 * steps))) ** 2
        conductances, masses = graph.conductances(self._peaks), self._peaks * graph.volumes
        self._pieces = _pieces(self._slots, steps)
        self._modes = StackedFactors(
            graph.laplacians, lambda mode: (conductances, stiffness[mode] * masses if mode else None), steps
        )

    def advance(self, count: int) -> None:
        density, potential = self.iterate.density, self.iterate.potential
        modes, state = np.empty_like(potential), (self._derivatives, self._gradients)
        pieces = self._pieces

        def project(piece: _Piece) -> None:
            given = self._slots, self._peaks, self._time_factor, potential, state, density
            _project(*given, piece.sources, piece.first, piece.vertices.start, piece.vertices.stop)

        def gather(piece: _Piece) -> None:
            begin, end = piece.vertices.start, piece.vertices.stop
            own = piece.sources[begin - piece.first : end - piece.first]
            for other in pieces:
                low, high = max(begin, other.first), min(end, other.first + len(other.sources))
                if other is not piece and low < high:
                    own[low - begin : high - begin] += other.sources[low - other.first : high - other.first]
            np.matmul(own, self._cosines.T, out=modes[piece.vertices])

        for _ in range(count):
            in_parallel(project, pieces)
            in_parallel(gather, pieces)
            self._modes.solve(modes)
            in_ranges(lambda at: np.matmul(modes[at], self._cosines, out=potential[at]), *modes.shape)


class _Piece(NamedTuple):
    """Some vertices, with their own room for the `sources` of all that they reach, from the vertex `first` on."""

    vertices: slice
    first: int
    sources: Array


def _pieces(slots: tuple[Array, ...], steps: int) -> list[_Piece]:
    """As many as do not overlap by much. A mesh whose vertices are in no order has few."""
    starts, below, above, _, volumes = slots
    width = 4 * steps
    while True:
        parts = ranges(len(volumes), width)
        edges = (slice(starts[at.start], starts[at.stop]) for at in parts)
        reached = [np.r_[at.start, at.stop - 1, below[own], above[own]] for at, own in zip(parts, edges, strict=True)]
        if sum(np.ptp(each) + 1 for each in reached) <= 2 * len(volumes):
            return [
                _Piece(at, int(each.min()), np.empty((np.ptp(each) + 1, steps)))
                for at, each in zip(parts, reached, strict=True)
            ]
        width //= 2


@kernel
def _project(
    slots: tuple[Array, ...],
    penalty: Array,
    time_factor: float,
    potential: Array,
    state: tuple[Array, Array],
    density: Array,
    sources: Array,
    first: int,
    begin: int,
    end: int,
) -> None:
    """Move the splitting's state towards φ, project it, and gather the next Poisson equation's sources.

    The state is `derivatives` for ∂tφ, and `gradients` (slot, side, step) for ∇φ as the layers before and after a step
    see it. Its projection is (derivative − ρ/in_time, gradient / (1 + ρ/in_space)), so ρ alone records that. The
    penalty is `in_space` on ∇φ, and `in_time` on ∂tφ.
    """
    starts, below, above, weights, volumes = slots
    derivatives, gradients = state
    steps = potential.shape[1]
    shrink, energy, time_flux = np.empty(steps + 1), np.empty(steps + 1), np.empty(steps + 1)
    sources[:] = 0
    for v in range(begin, end):
        in_space, in_time = penalty[v], penalty[v] * time_factor
        for k in range(steps + 1):
            shrink[k], energy[k] = in_space / (in_space + density[v, k]), 0.0
        for slot in range(starts[v], starts[v + 1]):
            low, high, weight = below[slot], above[slot], weights[slot] / (2 * volumes[v])
            for side in range(2):
                for k in range(steps):
                    old = gradients[slot, side, k]
                    gradient = old + RELAXATION * (potential[high, k] - potential[low, k] - old * shrink[k + side])
                    gradients[slot, side, k] = gradient
                    energy[k + side] += weight * gradient * gradient
        for k in range(1, steps):
            rho = density[v, k]
            slope = (potential[v, k] - potential[v, k - 1]) * steps
            derivative = derivatives[v, k] + RELAXATION * (slope - derivatives[v, k] + rho / in_time)
            for _ in range(3):  # Newton's method, from the last root
                s = in_space / (in_space + rho)
                residual = derivative - rho / in_time + energy[k] * s * s
                rho += residual / (1 / in_time + 2 * energy[k] * s * s * s / in_space)
                rho = rho if rho > 0 else 0.0
            derivatives[v, k], density[v, k], shrink[k] = derivative, rho, in_space / (in_space + rho)
            time_flux[k] = in_time * derivative - 2 * rho
        time_flux[0], time_flux[steps] = -density[v, 0], -density[v, steps]
        for k in range(steps):
            sources[v - first, k] += steps * volumes[v] * (time_flux[k] - time_flux[k + 1])
        for slot in range(starts[v], starts[v + 1]):
            low, high, weight = below[slot], above[slot], in_space * weights[slot]
            for k in range(steps):
                early, late = gradients[slot, 0, k], gradients[slot, 1, k]
                flow = weight * (early * (2 * shrink[k] - 1) + late * (2 * shrink[k + 1] - 1))
                sources[high - first, k] += flow
                sources[low - first, k] -= flow
