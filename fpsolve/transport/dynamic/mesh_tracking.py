"""The transport map on a mesh: each vertex follows the velocity by the midpoint rule, from simplex to simplex."""

from collections.abc import Callable

import numpy as np

from fpsolve.mesh.simplices import neighbours
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array, kernel

_LONGEST_WALK = 500  # simplices


def track_vertices(mesh: Mesh, velocity: Callable[[float], Array], steps: int) -> Array:
    """The displacement (vertex, axis) from t = 0 to 1. `velocity` gives the field (vertex, axis) at a time."""
    geometry = mesh.points, mesh.simplices, neighbours(mesh.simplices), mesh.basis_gradients
    places, points, speeds = np.zeros(mesh.size, np.int64), mesh.points.copy(), velocity(0)
    places[mesh.simplices] = np.arange(len(mesh.simplices))[:, None]
    for step in range(steps):
        middles = points + speeds / (2 * steps)
        points += _walk(geometry, places, middles, velocity((step + 0.5) / steps)) / steps
        speeds = _walk(geometry, places, points, velocity((step + 1) / steps))
    return points - mesh.points


@kernel
def _walk(geometry: tuple[Array, ...], places: Array, points: Array, field: Array) -> Array:
    """Move each of the `places` to its point's simplex, put the point on the mesh, and interpolate the field there."""
    vertices, simplices, beyond, gradients = geometry
    corners, axes = simplices.shape[1], points.shape[1]
    weights, values = np.empty(corners), np.zeros_like(points)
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
                values[p, a] += weights[c] / total * field[simplices[here, c], a]
    return values
