"""Mesh files, through meshio and trimesh; and FiPy's meshes."""

import io
import os
import threading
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import FpsolveError, InputError, located
from fpsolve.geometry.cleaning import Seams
from fpsolve.geometry.mesh import Mesh
from fpsolve.io.files import require_file
from fpsolve.io.mesh_formats import MAX_BYTES, READERS, repeats_points
from fpsolve.machine import require_memory

_reading = threading.Lock()


def read_mesh(path: str | os.PathLike[str], *, seams: Seams | None = None) -> Mesh:
    """Gmsh's physical groups of lines, or in a solid of triangles, become the named boundaries.

    `seams` is as for `Mesh`. It is "join" by default in formats that repeat points for reasons of their own.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    with located(file=path):
        if suffix not in READERS:
            raise InputError(f"cannot read a mesh from '{suffix}'; choose from {', '.join(READERS)}")
        require_memory(15 * require_file(path, MAX_BYTES), "its cells", "")
        try:
            with (
                _reading,
                warnings.catch_warnings(action="ignore"),
                redirect_stdout(io.StringIO()),
                redirect_stderr(io.StringIO()),
            ):
                parts = READERS[suffix](path)
        except FpsolveError:
            raise
        except (Exception, SystemExit) as error:  # on a broken file the readers fail in every way
            detail = f" ({str(error)[:100]})" * (" " in str(error) and str(error).isprintable())
            forms = "; Gmsh files must be of version 2.2 or 4.1, whole and not parametric" * (suffix == ".msh")
            raise InputError(f"it is not a {suffix} mesh that can be read, or it is damaged{detail}{forms}") from None
        return Mesh(*parts, seams="join" if seams is None and repeats_points(path) else seams, file=str(path))


def from_fipy(mesh: Any) -> Mesh:
    """Its vertices become our cells, and the `physicalFaces` of a Gmsh mesh our boundaries."""
    if mesh.dim == 1 or any(word in type(mesh).__name__ for word in ("Periodic", "Cylindrical", "Spherical")):
        raise InputError(f"FiPy's {type(mesh).__name__} is not a plain mesh of polygons or tetrahedra; use Grid")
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
            cells[f"polygon{count}"] = _rings(sides)
    named = {name: facets[np.asarray(mask, bool)] for name, mask in getattr(mesh, "physicalFaces", {}).items()}
    return Mesh(points, cells, named)


def _rings(sides: Array) -> Array:
    """Each polygon's corners in order, from its sides (polygon, side, end) in any."""
    ring, rows = [sides[:, 0, 0], sides[:, 0, 1]], np.arange(len(sides))
    while len(ring) < sides.shape[1]:
        leaves = (sides == ring[-1][:, None, None]).any(axis=2) & (sides != ring[-2][:, None, None]).all(axis=2)
        ring.append(sides[rows, leaves.argmax(axis=1)].sum(axis=1) - ring[-1])
    return np.column_stack(ring)
