"""The Benamou–Brenier geodesic on triangles, flat or curved, or tetrahedra, with piecewise-linear (P1) elements."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array, eye_array, vstack

from fpsolve.mesh.simplices import MIDPOINTS
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.coarse_mesh import coarsen
from fpsolve.transport.dynamic.graph import TransportGraph
from fpsolve.transport.dynamic.levels import LevelTransfer, NestedIteration, TransportLevel
from fpsolve.transport.dynamic.memory import require_room
from fpsolve.transport.dynamic.mesh_tracking import track_vertices
from fpsolve.transport.dynamic.paths import FeasiblePath, one_step_path
from fpsolve.transport.dynamic.solution import DynamicSolution
from fpsolve.transport.moments import moment_distance, moments_of
from fpsolve.transport.solution import DiscreteCost, StoppingRule

_WITHOUT_CORNERS = 0.7  # the error over the change from a coarser mesh; it would be 1/3 at second order
_FEWEST = 100  # vertices of a coarser mesh that is to measure the error; with fewer, the refined mesh does


class MeshLevel(TransportLevel):
    def __init__(self, mesh: Mesh, ends: Array, growth: float) -> None:
        self.mesh, self.ends, self.graph, self.cell = mesh, ends, _graph_of(mesh, growth), mesh.cell_size

    @cached_property
    def coarser(self) -> tuple[TransportLevel, LevelTransfer] | None:
        if not (found := coarsen(self.mesh)) or found[0].size < _FEWEST:
            return None
        coarse, interpolation = found
        level = MeshLevel(coarse, interpolation.T @ self.ends, self.graph.growth)
        return level, LevelTransfer(interpolation, level.cell / self.cell)

    def refined(self) -> tuple[TransportLevel, LevelTransfer, LevelTransfer]:
        """With every edge halved; the way to it, and the way back."""
        mesh, fine = self.mesh, self.mesh.refined
        ends = mesh.on_refined(self.ends / mesh.volumes[:, None]) * fine.volumes[:, None]
        regions = mesh.on_refined(self.graph.regions).astype(int)
        for own, theirs in zip(self.ends.T, ends.T, strict=True):
            theirs *= (np.bincount(self.graph.regions, own) / (np.bincount(regions, theirs) + 1e-300))[regions]
        same = eye_array(mesh.size, format="csr")
        onto = csr_array(vstack([same, (same[mesh.edges[0]] + same[mesh.edges[1]]) / 2]))
        back = eye_array(mesh.size, fine.size, format="csr")
        return MeshLevel(fine, ends, self.graph.growth), LevelTransfer(onto, 2), LevelTransfer(back, 0.5)

    def cells_crossed(self, path: FeasiblePath) -> float:
        return math.sqrt(path.moving_action) / self.cell

    def moments(self, path: FeasiblePath) -> Array:
        return moments_of(self.mesh, (path.masses / path.masses.sum(axis=0)).T)


@dataclass(frozen=True, eq=False)
class MeshSolution(DynamicSolution):
    level: MeshLevel

    def on_cells(self, values: Array) -> Array:
        return values

    def frame(self, time: float) -> tuple[Array, Array]:
        masses = self.level.ends[:, int(time)] if time in (0, 1) else self.path.masses_at(time)
        return masses, self.level.mesh.gradient(self.potential_at(time))

    def displacement(self) -> Array:
        return track_vertices(self.level.mesh, self.path.masses, self.potentials)


def _graph_of(mesh: Mesh, growth: float) -> TransportGraph:
    """Each simplex gives an equal share of its ∫ |∇φ|²/2 to each of its corners."""
    below, above, edges = mesh.edges
    corners = mesh.dimension + 1
    first, second = np.transpose(MIDPOINTS[corners])
    weights = -np.vecdot(mesh.basis_gradients[:, first], mesh.basis_gradients[:, second])
    weights *= mesh.measures[:, None] / (2 * corners)
    # A sliver still joins its corners.
    weights[~mesh.basis_gradients.any(axis=(1, 2))] = 1e-6 * mesh.cell_size ** (mesh.dimension - 2)
    slots = np.repeat(mesh.simplices, len(first), axis=1).ravel(), np.tile(edges, corners).ravel()
    shares = coo_array((np.tile(weights, corners).ravel(), slots), (mesh.size, len(below))).tocsr()
    return TransportGraph(below, above, shares, mesh.volumes, mesh.places, float(mesh.lengths.max()), growth)


def _lumping_error(level: MeshLevel) -> float:
    """Beside a jump, each vertex's mass truly lies up to half a cell from it, by chance. No other level shows that."""
    graph, density = level.graph, level.ends / level.graph.volumes[:, None]
    jumps = density - graph.neighbours @ density / graph.neighbours.sum(axis=1)[:, None]
    return level.cell / 2 * float(np.linalg.norm(jumps * graph.volumes[:, None], axis=0).sum())


def solve_on_mesh(
    mesh: Mesh, source: Array, target: Array, frames: int, rule: StoppingRule, growth: float = 0
) -> tuple[MeshSolution, float]:
    """The solution, and the error in its cost that comes of the mesh and the steps. `growth` is 4/κ²."""
    most_steps = require_room(mesh, source, target, growth)
    level = MeshLevel(mesh, np.column_stack([source, target]), growth)
    at_least, cell = moment_distance(mesh, source, target, growth), level.cell
    if at_least < cell**2 and (near := one_step_path(level.graph, level.ends, cell)):
        other = (level.coarser or level.refined())[0]
        change = abs((one_step_path(other.graph, other.ends, 2 * cell) or near)[0].action - near[0].action)
        return MeshSolution(level, *near, DiscreteCost(near[0].action, 0), None), 2.5 * change
    nested = NestedIteration(max(at_least, 1e-4 * min(cell**2, 1 / (growth or 1e-300))), rule, frames - 1, most_steps)
    # Corners cost first order, so the error is the change from a coarser mesh, or over twice that to a finer one.
    if level.coarser:
        is_smooth = mesh.is_convex or not len(mesh.boundary_facets)
        (found, comparison), factor = nested.solve(level), _WITHOUT_CORNERS if is_smooth else 1
    else:
        fine, onto, back = level.refined()
        finer = nested.solve_from(nested.solve(level, 1)[0], fine, onto, 1)[0]
        (found, comparison), factor = nested.solve_from(finer, level, back, 0), 2.5
    error = factor * abs(found.cost.value - found.cost.coarser[0]) + found.path.stepping_error
    error += math.sqrt(found.path.moving_action) * _lumping_error(level)
    return MeshSolution(level, found.path, found.iterate.potential, found.cost, comparison), error
