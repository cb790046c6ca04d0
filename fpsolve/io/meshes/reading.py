"""From a mesh file to a `Mesh`."""

import io
import os
import threading
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

from fpsolve.errors import FpsolveError, InputError, located
from fpsolve.io.files.reading import require_file
from fpsolve.io.meshes.formats import format_of
from fpsolve.io.meshes.mesh_data import MAX_BYTES, MeshData
from fpsolve.mesh.cleaning import Seams
from fpsolve.mesh.simplices import by_kind, dimension
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.machine import require_memory

_reading = threading.Lock()
_PROGRAM_ERRORS = (ArithmeticError, AttributeError, LookupError, NameError, TypeError)  # which speak of code, not files


def read_mesh(path: str | os.PathLike[str], *, seams: Seams | None = None) -> Mesh:
    """Read a mesh from a file, in the format that its suffix names.

    Parameters
    ----------
    path : path
        The file. Its named or numbered groups of lines, or in a solid of faces, become the mesh's boundaries.
    seams : {"join", "wall"}, optional
        As for `Mesh`. It is "join" by default in formats that repeat points for reasons of their own. With "wall",
        sides that the file declares periodic become walls.

    Returns
    -------
    Mesh
        Its cells of the highest dimension, cut into triangles or tetrahedra.

    Raises
    ------
    InputError
        If the format is unknown, the file is damaged or periodic, or it has cells that cannot be read.

    Examples
    --------
    >>> with open("square.obj", "w") as file:
    ...     print("v 0 0 0", "v 1 0 0", "v 1 1 0", "v 0 1 0", "f 1 2 3 4", sep="\\n", file=file)
    >>> fp.read_mesh("square.obj")
    <Mesh: 4 vertices of 2 triangles>
    """
    path = Path(path)
    with located(file=path):
        require_memory(15 * require_file(path, MAX_BYTES), "its cells", "")
        data = _read_data(path)
        if data.is_periodic and seams != "wall":
            raise InputError(
                'it has periodic sides, which cannot be joined on a mesh. Use a periodic grid, or give seams = "wall" '
                "to make walls of them: under [mesh], or to read_mesh"
            )
        cells = by_kind(data.cells)
        boundaries = data.boundaries(max(map(dimension, cells), default=0) - 1)
        seams = "join" if seams is None and data.repeats_points else seams
        return Mesh(data.points, cells, boundaries, seams=seams, file=str(path))


def _read_data(path: Path) -> MeshData:
    form = format_of(path)
    if not path.stat().st_size:
        raise InputError("it is empty")
    try:
        with (
            _reading,
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            return form.read(path)
    except FpsolveError:
        raise
    except (Exception, SystemExit) as error:  # on a broken file the readers fail in every way
        detail = "it is cut short" if isinstance(error, EOFError) else str(error)
        is_informative = " " in detail and detail.isprintable() and not isinstance(error, _PROGRAM_ERRORS)
        detail = f" ({detail[:100]})" if is_informative else ""
        raise InputError(
            f"it is not a mesh in the {form.name} format, or it is damaged{detail}{form.demands}"
        ) from None
