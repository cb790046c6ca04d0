"""The Benamou–Brenier geodesic on a triangle mesh, flat or curved, with piecewise-linear (P1) finite elements."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from fpsolve.mesh.simplices import MIDPOINTS
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.benamou_brenier import BenamouBrenier, solve_benamou_brenier
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.paths import FeasiblePath, Iterate, one_step_path, step_count, velocity_potential
from fpsolve.transport.moments import MomentCurvature, moments_of
from fpsolve.transport.solution import DiscreteCost, StoppingRule, TransportSolution

_CHECKING_ITERATIONS = 20  # on the refined mesh, from this one's solution


@dataclass(frozen=True, eq=False)
class MeshSolution(TransportSolution):
    mesh: Mesh
    graph: TransportGraph
    ends: tuple[Array, Array]
    path: FeasiblePath
    potentials: Array  # (vertex, step)
    cost: DiscreteCost
    curvature: MomentCurvature
    method = "dynamic"

    def frame(self, time: float) -> tuple[Array, Array]:
        return self.ends[int(time)] if time in (0, 1) else self.path.masses_at(time), self._velocity(time)

    def frame_error(self, time: float) -> float:
        return 0.0 if time in (0, 1) else 2.0

    def kantorovich_potential(self) -> Array:
        return -2 * velocity_potential(self.graph, self.potentials, 0)

    def moments_error(self, time: float, excess: Array) -> Array:
        return self.curvature.error(time, excess)

    def _velocity(self, time: float) -> Array:
        return self.mesh.gradient(velocity_potential(self.graph, self.potentials, time))

    def displacement(self) -> Array:
        """Each vertex follows the velocity by the midpoint rule, and is kept on the mesh."""
        mesh, steps = self.mesh, max(2, self.potentials.shape[1] // 2)

        def placed(points: Array, field: Array) -> tuple[Array, Array]:
            corners, weights, _ = mesh.locate(points, tries=4)
            place, value = (np.einsum("pc,pca->pa", weights, each[corners]) for each in (mesh.points, field))
            return place, value

        points, velocity = mesh.points, self._velocity(0)
        for step in range(steps):
            middle = placed(points + velocity / (2 * steps), self._velocity((step + 0.5) / steps))[1]
            points, velocity = placed(points + middle / steps, self._velocity((step + 1) / steps))
        return points - mesh.points


def _graph_of(mesh: Mesh) -> TransportGraph:
    """Each triangle gives a third of its ∫ |∇φ|²/2 to each of its corners."""
    below, above, edges = mesh.edges
    first, second = np.transpose(MIDPOINTS[3])
    weights = -np.vecdot(mesh.basis_gradients[:, first], mesh.basis_gradients[:, second]) * mesh.measures[:, None] / 6
    weights[~mesh.basis_gradients.any(axis=(1, 2))] = 1e-6  # a sliver still joins its corners
    rows, columns = np.repeat(mesh.simplices, 3, axis=1), np.tile(edges, 3)
    shares = coo_array((np.tile(weights, 3).ravel(), (rows.ravel(), columns.ravel())), (mesh.size, len(below))).tocsr()
    return TransportGraph(below, above, shares, mesh.volumes, mesh.places, float(mesh.lengths.max()))


def solve_on_mesh(
    mesh: Mesh, source: Array, target: Array, frames: int, rule: StoppingRule
) -> tuple[MeshSolution, float]:
    """The solution, and the error in its cost that comes of the mesh and the steps."""
    graph, ends = _graph_of(mesh), np.column_stack([source, target])
    graph.require_memory(16)
    fine = _graph_of(mesh.refined)
    fine_ends = mesh.on_refined(ends / mesh.volumes[:, None]) * fine.volumes[:, None]
    totals = np.column_stack([np.bincount(graph.regions, end) for end in ends.T])
    fine_regions = mesh.on_refined(graph.regions).astype(int)
    fine_totals = np.column_stack([np.bincount(fine_regions, end) + 1e-300 for end in fine_ends.T])
    fine_ends *= (totals / fine_totals)[fine_regions]
    (means, covariances), cell = mesh.moments(ends.T), mesh.cell_size
    at_least = float(np.sum(np.diff(means, axis=0) ** 2) + np.diff(np.sqrt(np.trace(covariances.T)))[0] ** 2)
    if at_least < cell**2 and (near := one_step_path(graph, ends, cell)):
        finer = one_step_path(fine, fine_ends, 2 * cell) or near
        curvature = MomentCurvature.of_steps(moments_of(mesh, ends.T), [], near.action)
        cost, error = DiscreteCost(near.action, 0), 2 * abs(finer.action - near.action)
        return MeshSolution(mesh, graph, (source, target), near, near.potential, cost, curvature), error

    def solve(
        guess: Iterate, steps: int, scale: float, coarser: tuple[float, ...], depth: int
    ) -> tuple[Iterate, FeasiblePath, DiscreteCost]:
        return solve_benamou_brenier(graph, guess.with_steps(steps, graph, ends), scale, rule, coarser, depth)

    iterate, _, rough = solve(Iterate.uniform(mesh.volumes), 4, max(at_least, cell**2 / 100), (), 9)
    steps = step_count(math.sqrt(rough.value) / cell, frames - 1, 12)
    iterate, halved, half = solve(iterate, max(2, steps // 2), max(rough.value, cell**2 / 1e4), (), 1)
    scale = max(half.value, cell**2 / 1e4)
    iterate, path, cost = solve(iterate, steps, scale, (half.value,), 0)
    refined = Iterate(mesh.on_refined(iterate.density), mesh.on_refined(iterate.potential))
    checker = BenamouBrenier(fine, refined.with_steps(max(2, steps // 2), fine, fine_ends), scale)
    checker.advance(_CHECKING_ITERATIONS)
    # Corners cost first order, so the mesh's error is up to twice its change. The steps' is of second order.
    stepping = max(abs(cost.value - half.value) / 3, path.stepping_error)
    error = 2 * abs(checker.dual_bound()[1] - half.value) + stepping + half.duality_gap / 2
    finer_masses = checker.iterate.density.T * fine.volumes
    finer_masses /= finer_masses.sum(axis=1)[:, None]
    others = [moments_of(mesh, halved.masses.T), moments_of(mesh.refined, finer_masses)]
    # The checker's path has had no time to move, but its cost shows by how much the way round a corner is off.
    curvature = MomentCurvature.of_steps(moments_of(mesh, path.masses.T), others, error, error / math.sqrt(scale))
    return MeshSolution(mesh, graph, (source, target), path, iterate.potential, cost, curvature), error
