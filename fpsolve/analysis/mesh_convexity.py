"""How convex a potential and its domain are, on a mesh."""

import math
from itertools import combinations_with_replacement

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import ConvexHull, KDTree

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.geometry.mesh import Mesh

_BATCH = 20_000


def why_not_convex(mesh: Mesh, landscape: Landscape) -> str | None:
    if mesh.is_surface:
        return "it needs a flat domain"
    is_convex = not landscape.has_walls and ConvexHull(mesh.points).volume < (1 + 1e-6) * mesh.volumes.sum()
    return None if is_convex else "the domain is not convex"


def least_curvature(mesh: Mesh, potential: Array) -> float | None:
    """λ with ∇²φ ⪰ λ, from quadratic fits round each vertex, less its change over twice as many neighbours."""
    count = 14 if mesh.ndim == 2 else 36
    if mesh.size < 2 * count:
        return None
    tree, least = KDTree(mesh.points), np.full(2, math.inf)
    for batch in np.array_split(np.arange(mesh.size), 1 + mesh.size // _BATCH):
        near = tree.query(mesh.points[batch], 2 * count)[1]
        least = np.minimum(least, [_least_eigenvalue(mesh, potential, near[:, :size]) for size in (count, 2 * count)])
    found = least[0] - abs(least[0] - least[1]) - 1e-9 * abs(least[0])
    return float(found) if math.isfinite(found) else None


def _least_eigenvalue(mesh: Mesh, potential: Array, near: Array) -> float:
    ways = mesh.points[near] - mesh.points[near[:, :1]]
    reach = np.abs(ways).max(axis=(1, 2))
    ways /= reach[:, None, None]
    rows, columns = np.transpose(list(combinations_with_replacement(range(mesh.ndim), 2)))
    terms = np.concatenate([ways[..., rows] * ways[..., columns], ways], axis=2)
    normal = terms.mT @ terms + 1e-13 * np.eye(terms.shape[2])
    fitted = np.linalg.solve(normal, terms.mT @ (potential[near] - potential[near[:, :1]])[..., None])[
        :, : len(rows), 0
    ]
    hessians = np.zeros((len(near), mesh.ndim, mesh.ndim))
    hessians[:, rows, columns] = fitted
    return float((np.linalg.eigvalsh(hessians + hessians.mT)[:, 0] / reach**2).min())


def best_convex_split(mesh: Mesh, landscape: Landscape, curvature: float) -> tuple[float, float]:
    """λ and osc ψ in φ = (λ-convex) + ψ, with a round bowl about the equilibrium's mean as the convex part."""
    temperature, mean = landscape.temperature, landscape.equilibrium().masses @ mesh.points
    bowl = np.sum((mesh.points - mean) ** 2, axis=1) / 2
    weakest = 0.01 * temperature / bowl.max()
    best = minimize_scalar(
        lambda log: np.ptp(landscape.potential - weakest * math.exp(log) * bowl) / temperature - log, bounds=(0, 25)
    )
    strength, excess = weakest * math.exp(best.x), max(0.0, (best.fun + best.x) * temperature)
    return (strength, excess) if strength * math.exp(-excess / temperature) > curvature else (curvature, 0.0)
