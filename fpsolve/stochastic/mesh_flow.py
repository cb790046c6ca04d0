"""The velocity of the probability flow at the vertices of a mesh. It is linear in each simplex."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.simplices import measures_of
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.coefficients import ZERO
from fpsolve.stochastic.ito_process import ItoProcess
from fpsolve.stochastic.mesh_walls import MeshWalls
from fpsolve.stochastic.probability_flow import EXIT, FAINTEST, ProbabilityFlow, Snapshot
from fpsolve.stochastic.simplex_lookup import SimplexLookup, unit


class MeshFlow(ProbabilityFlow):
    def __init__(self, level: LinearLevel, process: ItoProcess, walls: MeshWalls) -> None:
        super().__init__(level, process)
        assert isinstance(process.cells, SimplexLookup)
        self._cells, self._mesh, axes = process.cells, process.cells.space, range(level.space.ndim)
        mesh, corners = self._mesh, walls.corners[walls.facets]
        drift = [process.drift[i] + -sum((process.diffusion[i, j].derivative(j) for j in axes), ZERO) for i in axes]
        self._coefficients = process.evaluator([*drift, *process.reactions, *process.diffusion.values()])
        self._is_fixed, areas = ~level.scheme.free, measures_of(mesh.points, corners)
        self._is_near = mesh.to_vertices(self._is_fixed[mesh.simplices].sum(axis=1)) > 0

        def on_vertices(values: Array) -> Array:
            """From values (facet, row) on the walls."""
            return np.reshape([mesh.to_vertices(areas * each, corners) for each in values.T], (-1, mesh.size))

        self._normals = unit(on_vertices(walls.normals[walls.facets]).T).T * ~self._is_fixed
        reacts = walls.layout.reacts.reshape(len(walls.corners), -1)[walls.facets]
        self._robin_shares = on_vertices(reacts) / np.maximum(mesh.to_vertices(areas, corners), 1e-300)

    def interpolant(self, snapshot: Snapshot) -> Callable[[Array], Array]:
        return partial(self._cells.interpolate, np.array(snapshot.velocities))

    def log_density(self, density: Array, x: Array) -> Array:
        return np.log(np.maximum(self._cells.interpolate(density, x), 1e-300))

    def _by_cell(self, values: Array, axis: int) -> Array:
        return values

    def _velocities(self, masses: Array, time: float) -> list[Array]:
        mesh, values, ndim = self._mesh, self._coefficients(self._mesh.places, time), self._mesh.ndim
        drift, reactivities, diffusion = np.split(values, [ndim, len(values) - ndim**2])
        density = masses / mesh.volumes
        floored = np.maximum(density, FAINTEST * density.max() + 1e-300)
        # P is 0 on an absorbing wall, so beside one the score is ∇P/P, and on it a share of the next P stands in.
        is_free, (below, above, _) = ~self._is_fixed, mesh.edges
        first, second = np.append(below, above), np.append(above, below)
        sums, counts = (np.bincount(first, each[second], mesh.size) for each in (floored * is_free, 1.0 * is_free))
        divisors = np.where(self._is_fixed & (counts > 0), sums / np.maximum(counts, 1) / EXIT, floored)
        score = np.where(self._is_near, mesh.gradient(density).T / divisors, mesh.gradient(np.log(floored)).T)
        velocity = drift - np.einsum("abv,bv->av", diffusion.reshape(ndim, ndim, -1), score)
        outwards = np.sum(self._robin_shares * reactivities, axis=0)  # κ at a Robin wall, and 0 at one that reflects
        return list(velocity + self._normals * (outwards - np.sum(velocity * self._normals, axis=0)))
