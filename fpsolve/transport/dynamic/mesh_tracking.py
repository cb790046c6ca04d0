"""The transport map on a mesh: each vertex follows the mass by the midpoint rule, from simplex to simplex.

In a time step the momentum ρ∇φ is constant and the density is linear. Their ratio is the velocity that carries the
masses. ∇φ alone would let the tail of the mass fall behind, into empty cells where φ means nothing.
"""

import numpy as np

from fpsolve.mesh.simplices import neighbours
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array, kernel

_LONGEST_WALK = 500  # simplices
_SUBSTEPS = 3  # of a time step, in which the mass crosses several cells


def track_vertices(mesh: Mesh, masses: Array, potentials: Array) -> Array:
    """The displacement (vertex, axis), for `masses` (vertex, step + 1) and velocity `potentials` (vertex, step)."""
    geometry = mesh.points, mesh.simplices, neighbours(mesh.simplices), mesh.basis_gradients
    places, points, steps = np.zeros(mesh.size, np.int64), mesh.points.copy(), potentials.shape[1]
    places[mesh.simplices] = np.arange(len(mesh.simplices))[:, None]

    def move(start: Array, flow: Array) -> Array:
        """In one substep. `flow` has the momentum and then the density."""
        found = _walk(geometry, places, start, flow)
        return found[:, :-1] / found[:, -1:] / (steps * _SUBSTEPS)

    for step, potential in enumerate(potentials.T):
        densities = np.maximum(masses[:, step : step + 2], 1e-200) / mesh.volumes[:, None]
        momentum = densities.mean(axis=1, keepdims=True) * mesh.gradient(potential)
        for middle in (np.arange(_SUBSTEPS) + 0.5) / _SUBSTEPS:
            flow = np.column_stack([momentum, densities @ [1 - middle, middle]])
            points += move(points + move(points, flow) / 2, flow)
    _walk(geometry, places, points, flow)  # which puts the last points on the mesh
    return points - mesh.points


@kernel
def _walk(geometry: tuple[Array, ...], places: Array, points: Array, field: Array) -> Array:
    """Move each of the `places` to its point's simplex, put the point on the mesh, and interpolate the field there."""
    vertices, simplices, beyond, gradients = geometry
    corners, axes = simplices.shape[1], points.shape[1]
    weights, values = np.empty(corners), np.zeros((len(points), field.shape[1]))
    for p in range(len(points)):
        here, before = places[p], -1
        for left in range(_LONGEST_WALK, -1, -1):
            onward, least = -1, 0.0
            for c in range(corners):
                weights[c] = c == 0
                for a in range(axes):
                    weights[c] += gradients[here, c, a] * (points[p, a] - vertices[simplices[here, 0], a])
                if weights[c] < least and beyond[here, c] not in (-1, before):
                    onward, least = beyond[here, c], weights[c]
            if onward < 0 or not left:
                break
            here, before = onward, here
        places[p], total = here, 0.0
        for c in range(corners):
            weights[c] = max(weights[c], 0.0)
            total += weights[c]
        points[p] = 0
        for c in range(corners):
            for a in range(axes):
                points[p, a] += weights[c] / total * vertices[simplices[here, c], a]
            for a in range(field.shape[1]):
                values[p, a] += weights[c] / total * field[simplices[here, c], a]
    return values
