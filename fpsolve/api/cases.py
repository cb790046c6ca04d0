"""From the objects that users give to a case."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from fpsolve.api.fipy_grids import from_fipy
from fpsolve.config.case import Case
from fpsolve.config.densities import Density, Gaussian
from fpsolve.config.grid import Grid
from fpsolve.config.samples import Samples
from fpsolve.errors import located
from fpsolve.fields.table import Table
from fpsolve.io.cases.reading import with_files_read
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array

PathLike = str | os.PathLike[str]
DensityLike = Gaussian | Density | Samples | str | Callable[..., Any] | Array | Table


class FiPyMesh(Protocol):
    vertexCoords: Any


GridOrMesh = Grid | Mesh | FiPyMesh | None  # None where the potential is a table


def geodesic_case(grid: GridOrMesh, initial: Any, target: Any, method: str | None = None, **options: Any) -> Case:
    with located("target"):
        end = Density.of(target)
    return case_of(grid, None, initial, kind="geodesic", target=end, solver={"method": method}, **options)


def case_of(grid: GridOrMesh, equation: Any, initial: Any, **options: Any) -> Case:
    with located("initial"):
        start = None if initial is None else Density.of(initial)
    stated = where_of(grid) | {"equation": equation, "initial": start} | options
    return Case(**with_files_read(stated, Path()))


def model_options(**given: Any) -> dict[str, Any]:
    """Those that are not None."""
    return {key: value for key, value in given.items() if value is not None}


def where_of(grid: GridOrMesh) -> dict[str, Any]:
    if hasattr(grid, "vertexCoords"):
        grid = from_fipy(grid)
    return {"mesh": {"file": grid}} if isinstance(grid, Mesh) else {"grid": grid or Grid()}
