"""FiPy's grids that are no plain meshes of polygons or tetrahedra, as our own."""

from typing import Any

import numpy as np

from fpsolve.config.grid import Axis, Grid
from fpsolve.mesh.coordinates import System

_JOINED = ("LeftRight", "TopBottom", "FrontBack")  # as the names of FiPy's classes say which axes are periodic


def grid_of(mesh: Any) -> Grid | None:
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
