"""A stated density as masses on a mesh's vertices."""

from itertools import permutations

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.sampling import at_centres, at_points, may_jump
from fpsolve.errors import InputError
from fpsolve.geometry.mesh import Mesh
from fpsolve.model.densities import Gaussian
from fpsolve.model.placing import Placed

_BISECTIONS = 20
_SAMPLES = 96  # in each corner of a simplex


def gaussian_values(gaussian: Gaussian, mesh: Mesh) -> Array:
    """With distances through space, on a surface too."""
    with np.errstate(over="ignore"):
        return np.exp(-0.5 * np.sum(((mesh.points - gaussian.mean) @ np.linalg.inv(gaussian.root()).T) ** 2, axis=1))


def point_masses(point: Array, mesh: Mesh) -> Array:
    (corners,), (weights,), (distance,) = mesh.find(point[None])
    if distance > 0.3 * np.ptp(mesh.points[corners], axis=0).max():
        raise InputError(f"lies {distance:.3g} away from the mesh")
    return np.bincount(corners, weights, mesh.size)


def cell_values(value: Placed, mesh: Mesh) -> Array:
    """At the vertices; but beside a jump, the mean over the cell."""
    values = at_centres(value, mesh)
    cut = beside_jumps(value, mesh)
    simplices, corners = np.nonzero(cut[mesh.simplices])
    if not len(simplices):
        return values
    orders = [(0, *order) for order in permutations(range(1, mesh.dimension + 1))]
    seeds = -np.sort(-np.random.default_rng(0).dirichlet(np.ones(mesh.dimension + 1), _SAMPLES // len(orders)))
    shares, sums = seeds[:, orders].reshape(-1, mesh.dimension + 1), np.zeros(mesh.size)
    for batch in np.array_split(np.arange(len(simplices)), 1 + len(simplices) // 4000):
        turned = mesh.simplices[
            simplices[batch, None], (corners[batch, None] + np.arange(mesh.dimension + 1)) % (mesh.dimension + 1)
        ]
        means = at_points(value, mesh.names, [x[turned] @ shares.T for x in mesh.centres]).mean(axis=1)
        sums += np.bincount(turned[:, 0], means * mesh.measures[simplices[batch]] / (mesh.dimension + 1), mesh.size)
    return np.where(cut & np.isfinite(sums), sums / mesh.volumes, values)


def beside_jumps(value: Placed | None, mesh: Mesh) -> Array:
    """The corners of simplices along whose edges the value jumps. A smooth difference halves with the way."""
    found = np.zeros(mesh.size, bool)
    if value is None or not may_jump(value):
        return found
    below, above, numbers = mesh.edges
    values = np.nan_to_num(at_centres(value, mesh), posinf=1e290, neginf=-1e290)
    edges, start, near, far = np.arange(len(below)), np.zeros(len(below)), values[below], values[above]
    alive = np.abs(far - near) > 1e-9 * np.abs(near)
    for turn in range(1, _BISECTIONS):
        edges, start, near, far = edges[alive], start[alive], near[alive], far[alive]
        if not len(edges):
            return found
        middle = at_points(value, mesh.names, mesh.between(below[edges], above[edges], start + 0.5**turn))
        middle, gap = np.nan_to_num(middle, posinf=1e290, neginf=-1e290), np.abs(far - near)
        beyond = np.abs(far - middle) > np.abs(middle - near)
        near, far, start = np.where(beyond, middle, near), np.where(beyond, far, middle), start + beyond * 0.5**turn
        alive = np.abs(far - near) > 0.6 * gap
    found[mesh.simplices[np.isin(numbers, edges[alive]).any(axis=1)]] = True
    return found
