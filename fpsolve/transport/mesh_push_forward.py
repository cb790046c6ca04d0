"""The push-forward of a density on a mesh, by a map that is linear in each simplex.

Each simplex is cut into equal pieces, whose masses go where their centres do. There they are shared among the vertices
by their barycentric weights, which keeps the mass and the mean.
"""

import math

import numpy as np

from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array, batches

_MOST_PIECES = 1_000_000  # in all, unless each simplex has only its fewest
_PIECES_PER_CELL = 3  # along each axis of the goal, so that no pattern shows
_BATCH = 50_000  # pieces


def push_onto_mesh(mesh: Mesh, masses: Array, images: Array, goal: Mesh) -> tuple[Array, float]:
    """The masses on the `goal`, and how much of them fell outside it. `images` (vertex, axis) are the vertices'."""
    simplices = np.flatnonzero(masses[mesh.simplices].any(axis=1))
    reach = np.ptp(images[mesh.simplices[simplices]], axis=1).max() / goal.cell_size
    affordable = math.log2(_MOST_PIECES / len(simplices)) / mesh.dimension
    weights = _centres(mesh.dimension, int(max(1, min(math.log2(_PIECES_PER_CELL * reach + 1), affordable))))
    pushed, outside, density = np.zeros(goal.size), 0.0, masses / mesh.volumes
    for batch in batches(simplices, max(1, _BATCH // len(weights))):
        corners = mesh.simplices[batch]
        parts = (density[corners] @ weights.T * mesh.measures[batch, None] / len(weights)).ravel()
        vertices, shares, distances = goal.find((weights @ images[corners]).reshape(-1, goal.ndim))
        pushed += np.bincount(vertices.ravel(), (shares * parts[:, None]).ravel(), goal.size)
        outside += parts[goal.is_far(vertices, distances)].sum()
    return pushed, outside


def _centres(dimension: int, halvings: int) -> Array:
    """The barycentric coordinates (piece, corner) of the centres of a simplex's pieces."""
    simplex = Mesh.of_clean(np.eye(dimension + 1)[:, 1:], np.arange(dimension + 1)[None], {})
    for _ in range(halvings):
        simplex = simplex.refined
    centres = simplex.points[simplex.simplices].mean(axis=1)
    return np.column_stack([1 - centres.sum(axis=1), centres])
