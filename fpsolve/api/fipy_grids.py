"""FiPy's grids and meshes, as our own."""

from typing import Any

import numpy as np

from fpsolve.config.grid import Axis, Grid
from fpsolve.errors import InputError
from fpsolve.mesh.coordinates import System
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array

_JOINED = ("LeftRight", "TopBottom", "FrontBack")  # as the names of FiPy's classes say which axes are periodic


def from_fipy(mesh: Any) -> Grid | Mesh:
    return _as_grid(mesh) or _as_mesh(mesh)


def _as_grid(mesh: Any) -> Grid | None:
    """For one that is periodic, cylindrical, spherical or a line. A radius is called r, and a height z."""
    kind, names = type(mesh).__name__, "xyz"
    system: System | None = None
    if "Cylindrical" in kind or "Spherical" in kind:
        names = "rz"
        system = "spherical" if "Spherical" in kind else "polar" if mesh.dim == 1 else "cylindrical"
    elif "Periodic" not in kind and mesh.dim > 1:
        return None
    is_named = any(word in kind for word in _JOINED)
    axes = {
        name: Axis(edges=np.unique(x), periodic="Periodic" in kind and (word in kind or not is_named))
        for name, word, x in zip(names, _JOINED, np.asarray(mesh.vertexCoords), strict=False)
    }
    return Grid(None, system, **axes)


def _as_mesh(mesh: Any) -> Mesh:
    """Its vertices become our cells, and the `physicalFaces` of a Gmsh mesh our boundaries."""
    points, facets = np.asarray(mesh.vertexCoords).T, np.ma.filled(mesh.faceVertexIDs, 0).T
    faces = np.ma.filled(mesh.cellFaceIDs, -1).T
    counts, rank = (faces >= 0).sum(axis=1), facets.shape[1]
    if rank not in (2, 3) or (rank == 3 and counts.max() > 4):
        raise InputError("a FiPy mesh must have polygons or tetrahedra; for bricks, use Grid")
    cells = {}
    for count in np.unique(counts).tolist():
        rows = faces[counts == count]
        sides = facets[rows[rows >= 0].reshape(-1, count)]
        if rank == 3:  # each corner is in three faces
            cells["tetra"] = np.sort(sides.reshape(len(sides), -1))[:, ::3]
        else:
            cells[f"polygon{count}"] = _polygon_corners(sides)
    named = {name: facets[np.asarray(mask, bool)] for name, mask in getattr(mesh, "physicalFaces", {}).items()}
    return Mesh(points, cells, named)


def _polygon_corners(sides: Array) -> Array:
    """Each polygon's corners in order, from its sides (polygon, side, end) in any."""
    ring, rows = [sides[:, 0, 0], sides[:, 0, 1]], np.arange(len(sides))
    while len(ring) < sides.shape[1]:
        leaves = (sides == ring[-1][:, None, None]).any(axis=2) & (sides != ring[-2][:, None, None]).all(axis=2)
        ring.append(sides[rows, leaves.argmax(axis=1)].sum(axis=1) - ring[-1])
    return np.column_stack(ring)
