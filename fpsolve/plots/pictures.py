"""A field as a picture in a plane. This is the one place where figures tell a grid from a mesh."""

from functools import lru_cache

from fpsolve.generators.domain import Domain
from fpsolve.mesh.simplicial import Mesh
from fpsolve.plots.choices import chosen
from fpsolve.plots.grid_pictures import GridPicture, grid_picture
from fpsolve.plots.mesh_pictures import MeshPicture

_mesh_picture = lru_cache(maxsize=2)(MeshPicture)  # since each frame of a movie needs it


def picture(domain: Domain, view: tuple[int, ...]) -> GridPicture | MeshPicture:
    if isinstance(domain.space, Mesh):
        return _mesh_picture(domain.space, view, chosen().view)
    return grid_picture(domain, view)
