"""Each mesh format's points, cells by kind, and named facets."""

import io
import logging
import mmap
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError
from fpsolve.geometry.simplices import checked, dimension, split
from fpsolve.io.files import read_text

MAX_BYTES = 4_000_000_000
MAX_NODE_TAG = 200_000_000  # since meshio makes a table that long

Parts = tuple[Array, dict[str, Array], dict[str, Array]]

_FACE_COUNTS = {".ply": rb"element face (\d+)", ".off": rb"OFF(?:\s|#.*)*\d+\s+(\d+)"}
_HEADER = 10_000  # bytes
_POLYDATA = re.compile(rb'DATASET\s+POLYDATA|"PolyData"')
_BEYOND_MESHIO = re.compile(_POLYDATA.pattern + rb"|vtkLZ4|by Gmsh.*\nBINARY")


def repeats_points(path: Path) -> bool:
    """Formats for graphics do so at creases and at a texture's seams, and VTK's between the pieces of one dataset."""
    if (suffix := path.suffix.lower()) not in (".vtk", ".vtu"):
        return suffix != ".msh"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return bool(_POLYDATA.search(data[:_HEADER])) or _has_pieces(data)


def _has_pieces(data: mmap.mmap) -> bool:
    return data.find(b"<Piece") != data.rfind(b"<Piece")


def read_gmsh(path: Path) -> Parts:
    """meshio refuses a 4.1 file in which only some entities have a group, and keeps just one group of each."""
    from meshio import gmsh

    entities: list[Any] = []

    def check_tags(nodes: Any) -> None:
        if np.max(nodes[1], initial=0) > MAX_NODE_TAG:
            raise InputError(f"a node's tag is past the limit of {MAX_NODE_TAG:,}; renumber the nodes")

    with ExitStack() as hooks:
        hooks.enter_context(
            patch.object(gmsh._gmsh41, "Mesh", lambda p, c, **rest: SimpleNamespace(points=p, cells=c, **rest))
        )
        hooks.enter_context(_listening(gmsh._gmsh41, "_read_entities", lambda found: entities.append(found[0])))
        for version in (gmsh._gmsh22, gmsh._gmsh41):
            hooks.enter_context(_listening(version, "_read_nodes", check_tags))
        found = gmsh.read(str(path))
    cells = _by_kind((block.type, block.data) for block in found.cells)
    rank = max((dimension(kind) for kind, rows in cells.items() if len(rows)), default=0) - 1
    if rank < 1:
        raise InputError("it has only lines or points; Gmsh saves only what is in a physical group, so add the surface")
    names, groups = (
        {int(tag): name for name, (tag, size) in found.field_data.items() if size == rank},
        defaultdict(list),
    )
    for number, block in enumerate(found.cells):
        if dimension(block.type) != rank or not len(block.data):
            continue
        if entities:
            members = dict.fromkeys(entities[0][rank][found.cell_data["gmsh:geometrical"][number][0]], block.data)
        else:
            tags = found.cell_data.get("gmsh:physical", {number: np.zeros(0)})[number]
            members = {tag: block.data[tags == tag] for tag in np.unique(tags[tags != 0])}
        for tag, rows in members.items():
            name = names.get(abs(int(tag)), str(abs(int(tag))))
            groups[name].append(
                split(found.points, block.type, checked(rows, len(found.points), f"the facets of '{name}'"))
            )
    return found.points, cells, {name: np.vstack(parts) for name, parts in groups.items()}


def _listening(module: Any, name: str, listen: Callable[[Any], None]) -> Any:
    original = getattr(module, name)

    def wrapper(*arguments: Any) -> Any:
        listen(found := original(*arguments))
        return found

    return patch.object(module, name, wrapper)


def read_vtk(path: Path) -> Parts:
    import meshio

    is_legacy = path.suffix.lower() == ".vtk"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        needs_vtk = _BEYOND_MESHIO.search(data[:_HEADER]) or (is_legacy and data.find(b"\nNORMALS ") >= 0)
        needs_vtk = needs_vtk or _has_pieces(data)  # of which meshio keeps only the last
    if needs_vtk:
        return _by_vtk(path, is_legacy)
    found = (meshio.vtk if is_legacy else meshio.vtu).read(str(path))
    return found.points, _by_kind((block.type, block.data) for block in found.cells), {}


def _by_vtk(path: Path, is_legacy: bool) -> Parts:
    try:
        from vtkmodules import vtkCommonCore, vtkFiltersGeneral, vtkIOLegacy, vtkIOXML
        from vtkmodules.util.numpy_support import vtk_to_numpy
    except ImportError:
        raise InputError(
            "polydata, pieces, normals, LZ4 and the binary files of Gmsh need VTK's own reader: pip install vtk"
        ) from None
    modules: Any = vtkCommonCore, vtkIOLegacy, vtkIOXML, vtkFiltersGeneral, vtk_to_numpy
    core, legacy, xml, filters, to_array = modules
    reader = legacy.vtkGenericDataObjectReader() if is_legacy else xml.vtkXMLGenericDataObjectReader()
    window, complaints = core.vtkOutputWindow.GetInstance(), core.vtkStringOutputWindow()
    core.vtkOutputWindow.SetInstance(complaints)
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    try:
        reader.SetFileName(str(path))
        reader.Update()
    finally:
        core.vtkOutputWindow.SetInstance(window)
    if complaints.GetOutput():
        raise ValueError(complaints.GetOutput().strip().rpartition(": ")[2])
    simplices = filters.vtkDataSetTriangleFilter()
    simplices.SetInputData(reader.GetOutputDataObject(0))
    simplices.Update()
    cells = simplices.GetOutput().GetCells()
    starts, corners = to_array(cells.GetOffsetsArray()), to_array(cells.GetConnectivityArray())
    kinds = {
        kind: corners[starts[:-1][np.diff(starts) == n, None] + np.arange(n)]
        for kind, n in (("triangle", 3), ("tetra", 4))
    }
    return np.array(to_array(simplices.GetOutput().GetPoints().GetData())), kinds, {}


def read_obj(path: Path) -> Parts:
    """trimesh misplaces relative indices and folds concave faces, and meshio fails on textures."""
    points: list[list[str]] = []
    faces = []
    for line in re.findall(r"^[ \t]*([vf][ \t][^#\n]*)", read_text(path, MAX_BYTES).replace("\\\n", " "), re.MULTILINE):
        kind, *words = line.split()
        if kind == "v":
            points.append(words[:3])
        else:
            numbers = [int(word.partition("/")[0]) for word in words]
            faces.append([len(points) + n if n < 0 else n - 1 for n in numbers])
    return np.array(points, float).reshape(-1, 3), _polygons(faces), {}


def read_surface(path: Path) -> Parts:
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.CRITICAL)
    suffix = path.suffix.lower()
    data = read_text(path, MAX_BYTES).encode("ascii", "replace") if suffix == ".off" else path.read_bytes()
    try:
        mesh = trimesh.load_mesh(io.BytesIO(data), suffix[1:], process=False, skip_materials=True, fix_texture=False)
        points, cells = np.asarray(mesh.vertices).reshape(-1, 3), {"triangle": np.asarray(mesh.faces).reshape(-1, 3)}
    except ValueError:  # trimesh takes every face of a binary PLY to have as many corners as the first
        if suffix != ".ply" or b"format binary" not in data[:100]:
            raise
        import meshio

        found = meshio.ply.read(str(path))
        points, cells = found.points, _by_kind((block.type, block.data) for block in found.cells)
    promised = re.search(_FACE_COUNTS[suffix], data[:_HEADER]) if suffix in _FACE_COUNTS else None
    if promised and sum(map(len, cells.values())) < int(promised[1]):  # trimesh reads what is there
        raise InputError(f"it is cut short: its header counts {int(promised[1]):,} faces")
    return points, cells, {}


def _polygons(faces: Iterable[Sequence[int]]) -> dict[str, Array]:
    by_size = defaultdict(list)
    for face in faces:
        by_size[len(face)].append(face)
    return {f"polygon{size}": np.array(rows) for size, rows in by_size.items() if size > 2}


def _by_kind(blocks: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    kinds = defaultdict(list)
    for kind, rows in blocks:
        kinds[kind + str(rows.shape[1]) * (kind == "polygon")].append(rows)
    return {kind: np.vstack(parts) for kind, parts in kinds.items()}


READERS: dict[str, Callable[[Path], Parts]] = {
    ".msh": read_gmsh,
    **dict.fromkeys((".vtk", ".vtu", ".vtp"), read_vtk),
    ".obj": read_obj,
    **dict.fromkeys((".ply", ".off", ".stl"), read_surface),
}
