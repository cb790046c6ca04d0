"""Mesh files, through meshio and trimesh; and FiPy's meshes."""

import io
import logging
import os
import re
import threading
import warnings
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import FpsolveError, InputError, located
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.simplices import checked, dimension, split
from fpsolve.io.files import read_text
from fpsolve.machine import require_memory

MAX_BYTES = 4_000_000_000
_BY_MESHIO, _BY_TRIMESH = {".msh": "gmsh", ".vtk": "vtk", ".vtu": "vtu"}, (".obj", ".off", ".ply", ".stl")
_FACE_COUNTS = {".ply": rb"element face (\d+)", ".off": rb"OFF(?:\s|#.*)*\d+\s+(\d+)"}
_reading = threading.Lock()


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """Gmsh's physical groups of lines, or in a solid of triangles, become the named boundaries."""
    path, suffix = Path(path), Path(path).suffix.lower()
    with located(file=path):
        if suffix not in (*_BY_MESHIO, *_BY_TRIMESH):
            raise InputError(
                f"cannot read a mesh from '{suffix}'; choose from {', '.join([*_BY_MESHIO, *_BY_TRIMESH])}"
            )
        try:
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the mesh: {getattr(error, 'strerror', error)}") from None
        if size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES / 1e9:.0f} GB")
        require_memory(15 * size, "its cells", "")
        try:
            with (
                _reading,
                warnings.catch_warnings(action="ignore"),
                redirect_stdout(io.StringIO()),
                redirect_stderr(io.StringIO()),
            ):
                parts = _by_meshio(path, _BY_MESHIO[suffix]) if suffix in _BY_MESHIO else _by_trimesh(path, suffix)
        except FpsolveError:
            raise
        except (Exception, SystemExit) as error:  # on a broken file the readers fail in every way
            detail = f" ({str(error)[:100]})" * (len(str(error)) > 0 and str(error).isprintable())
            raise InputError(f"it is not a {suffix} mesh, or it is damaged{detail}") from None
        return Mesh(*parts, file=str(path))


def _by_trimesh(path: Path, suffix: str) -> tuple[Array, dict[str, Array], None]:
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.CRITICAL)
    data = path.read_bytes() if suffix in (".ply", ".stl") else read_text(path, MAX_BYTES).encode("ascii", "replace")
    mesh = trimesh.load_mesh(io.BytesIO(data), suffix[1:], process=False, skip_materials=True, maintain_order=True)
    promised = re.search(_FACE_COUNTS[suffix], data[:10_000]) if suffix in _FACE_COUNTS else None
    if promised and len(mesh.faces) < int(promised[1]):  # trimesh reads what is there
        raise InputError(f"it is cut short: its header counts {int(promised[1]):,} faces")
    return np.asarray(mesh.vertices).reshape(-1, 3), {"triangle": np.asarray(mesh.faces).reshape(-1, 3)}, None


def _by_meshio(path: Path, kind: str) -> tuple[Array, dict[str, Array], dict[str, Array]]:
    import meshio
    from meshio.gmsh import _gmsh41

    # meshio's own class refuses a Gmsh 4.1 file in which only some entities have a physical group.
    _gmsh41.Mesh = lambda points, cells, **parts: SimpleNamespace(points=points, cells=cells, **parts)
    try:
        found = getattr(meshio, kind).read(str(path))
    finally:
        _gmsh41.Mesh = meshio.Mesh
    blocks = defaultdict(list)
    for block in found.cells:
        blocks[block.type + str(block.data.shape[1]) * (block.type == "polygon")].append(block.data)
    cells = {name: np.vstack(parts) for name, parts in blocks.items()}
    top = max((dimension(name) for name, rows in cells.items() if len(rows)), default=0)
    return found.points, cells, _named_facets(found, top - 1) if kind == "gmsh" and top > 1 else {}


def _named_facets(found: Any, rank: int) -> dict[str, Array]:
    """A group with no name goes by its number."""
    names = {int(tag): name for name, (tag, size) in found.field_data.items() if size == rank}
    tags, groups = found.cell_data.get("gmsh:physical", []), defaultdict(list)
    for number, block in enumerate(found.cells):
        if dimension(block.type) != rank:
            continue
        members = {name: found.cell_sets[name][number] for name in names.values() if name in found.cell_sets}
        for tag in set(tags[number].tolist()) - {0} if len(tags) == len(found.cells) else ():
            members.setdefault(names.get(tag, str(tag)), np.flatnonzero(tags[number] == tag))
        for name, rows in members.items():
            facets = checked(block.data[rows.astype(int)], len(found.points), f"the facets of '{name}'")
            groups[name].append(split(found.points, block.type, facets))
    return {name: np.vstack(parts) for name, parts in groups.items()}


def from_fipy(mesh: Any) -> Mesh:
    """Its vertices become our cells, and the `physicalFaces` of a Gmsh mesh our boundaries."""
    points, facets = np.asarray(mesh.vertexCoords).T, np.ma.filled(mesh.faceVertexIDs, 0).T
    faces = np.ma.filled(mesh.cellFaceIDs, -1).T
    counts, rank = (faces >= 0).sum(axis=1), facets.shape[1]
    if rank not in (2, 3) or (rank == 3 and counts.max() > 4):
        raise InputError("a FiPy mesh must have polygons or tetrahedra; for lines and bricks, use Grid")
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
