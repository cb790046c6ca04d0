"""How long a step may be in each simplex of a mesh, so that it leaps over nothing."""

from collections.abc import Sequence

import numpy as np

from fpsolve.mesh.simplices import measures_of
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.ito_process import ItoProcess
from fpsolve.stochastic.mesh_walls import MeshWalls, shortest_paths
from fpsolve.stochastic.simplex_lookup import SimplexLookup

_REACH = 3.5  # standard deviations of a step
_ACROSS = 2.0  # of them from midway between two walls to either
_FACING = -0.6  # the greatest cosine between the normals of such walls


def longest_mesh_steps(process: ItoProcess, walls: MeshWalls, times: Sequence[float], tolerance: float) -> Array:
    """`tolerance` is the step that is wanted, times the rate at which the drift changes."""
    cells = process.cells
    assert isinstance(cells, SimplexLookup)
    mesh, (below, above, _) = cells.space, cells.space.edges
    gaps = np.linalg.norm(mesh.points[above] - mesh.points[below], axis=1)
    on_wall = np.isin(np.arange(mesh.size), walls.corners[walls.facets])
    is_beside, diagonal = on_wall[below] | on_wall[above], [process.diffusion[a, a] for a in range(mesh.ndim)]
    evaluate = process.evaluator([*process.drift, *diagonal, process.killing, *process.reactions])
    own, strongest = np.full(mesh.size, np.inf), 0.0
    for time in times:
        values = evaluate(mesh.places, time)
        drift, diffusion, (killing, *reactivities) = np.split(values, [mesh.ndim, 2 * mesh.ndim])
        roots = np.sqrt(2 * np.maximum(diffusion, 0))
        noise = roots.max(axis=0) ** 2 / 2
        strongest, between = max(strongest, noise.max()), (noise[below] + noise[above]) / 2
        rate = np.linalg.norm(drift[:, above] - drift[:, below], axis=0) / gaps
        # Where the drift jumps, it is enough that the noise outruns the jump.
        by_edge = np.fmax(2 * tolerance / rate, 8 * tolerance**2 * between / np.sum(np.ptp(drift, axis=1) ** 2))
        # A bridge takes the drift and the noise as constant, which leaves an error of first order beside a wall.
        negligible = (tolerance**2 * mesh.lengths.max() / 2) ** 2 / between
        by_edge = np.fmin(by_edge, np.where(is_beside, np.fmax(4 * tolerance**2 / rate, negligible), np.inf))
        way = np.fmin.reduce(gaps * (roots[:, above] + roots[:, below]) / 2 / np.abs(roots[:, above] - roots[:, below]))
        share = np.where(is_beside, tolerance / 2 if process.reactions else 1 / 8, 1)
        by_edge = np.fmin(by_edge, 2 * share * tolerance * way**2 / between)
        # The hazard of a step must vary little over its reach.
        allowed, speed = tolerance * gaps / np.abs(killing[above] - killing[below]), np.linalg.norm(drift, axis=0)
        by_reach = np.fmin((allowed / np.sqrt(2 * between)) ** (2 / 3), np.sqrt(allowed / speed[below]))
        by_edge = np.fmin(by_edge, np.fmax(by_reach, tolerance / np.ptp(killing)))
        for ends in (below, above):
            np.fmin.at(own, ends, by_edge)
        own = np.fmin(own, _lengths(cells, walls, reactivities, tolerance) ** 2 / (2 * noise))
    if strongest > 0:  # a step from afar must not reach a place where it is too long
        limited, links = np.flatnonzero(np.isfinite(own)), (np.append(below, above), np.append(above, below))
        spreads = np.sqrt(2 * strongest * own[limited])
        spreads = shortest_paths(mesh.size, (*links, np.tile(gaps, 2) / _REACH), limited, spreads)[0]
        own = spreads**2 / (2 * strongest)
    return own[mesh.simplices].min(axis=1)


def _lengths(cells: SimplexLookup, walls: MeshWalls, reactivities: Sequence[Array], tolerance: float) -> Array:
    """How far the noise may carry a path from each vertex, by the shape of the mesh and its walls."""
    mesh, layout, facets, corners = cells.space, walls.layout, walls.facets, walls.corners[walls.facets]
    corner = tolerance * mesh.lengths.max() / 4
    features = [*walls.normals[facets].T, layout.absorbs.ravel()[facets]]
    for number, reactivity in enumerate(reactivities):
        on_facets = reactivity[corners].mean(axis=1) * layout.reacts[..., number].ravel()[facets]
        features.append(on_facets / (on_facets.max() or 1))
    lengths = _by_bends(mesh, corners, np.transpose(features), 0.6 * tolerance, corner)
    if mesh.is_surface:  # by the projectors, which do not depend on the way that each triangle faces
        across = cells.planes.across
        projectors = (across[:, :, None] * across[:, None] / 2**0.5).reshape(len(across), -1)
        lengths = np.minimum(lengths, _by_bends(mesh, mesh.simplices, projectors, 2 * tolerance, corner))
    # A bridge looks towards one wall only, so a step must not reach two that face each other.
    (first, second, distances), nearest = walls.pairs, walls.nearest
    is_medial = (nearest[first] >= 0) & (
        np.vecdot(walls.normals[nearest[first]], walls.normals[nearest[second]]) < _FACING
    )
    medial = first[is_medial]
    middles = mesh.points[walls.corners[nearest[medial]]].mean(axis=1)
    rooms = np.maximum(np.linalg.norm(cells.planes.centroids[medial] - middles, axis=1), distances[is_medial])
    np.minimum.at(lengths, mesh.simplices[medial], rooms[:, None] / _ACROSS)
    return lengths


def _by_bends(mesh: Mesh, pieces: Array, features: Array, change: float, corner: float) -> Array:
    """For each vertex, the length over which the features (piece, feature) of the pieces round it `change` so much.

    At a corner that is none. The length is then that of the pieces, up to `corner`.
    """
    high, low = np.full((mesh.size, features.shape[1]), -np.inf), np.full((mesh.size, features.shape[1]), np.inf)
    np.maximum.at(high, pieces, features[:, None])
    np.minimum.at(low, pieces, features[:, None])
    counts, power = np.bincount(pieces.ravel(), minlength=mesh.size), 1 / (pieces.shape[1] - 1)
    sizes = mesh.to_vertices(measures_of(mesh.points, pieces) ** power, pieces) * pieces.shape[1] / counts
    lengths = np.maximum(change * sizes / np.linalg.norm(high - low, axis=1), np.minimum(sizes, corner))
    return np.where(counts, lengths, np.inf)
