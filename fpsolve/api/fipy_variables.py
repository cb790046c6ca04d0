"""A result's fields as FiPy variables."""

from typing import Any

import numpy as np

from fpsolve.errors import InputError, suggestion
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplices import facets_of
from fpsolve.mesh.simplicial import Mesh
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array


def to_fipy(result: Result, values: Array | str = "equilibrium", mesh: Any = None) -> Any:
    """Give one of a result's fields as a FiPy variable.

    Each FiPy cell gets the value at its centre, by linear interpolation.

    Parameters
    ----------
    result : Result
    values : str or ndarray
        A dataset's name, or values on the result's cells, such as ``result.density[-1]``.
    mesh : FiPy mesh, optional
        The default is the result's own grid or simplices.

    Returns
    -------
    fipy.CellVariable

    Raises
    ------
    InputError
        If the values are not one field on the result's cells, or the axes are not those of the mesh or more than three.

    Examples
    --------
    >>> result = fp.steady_state(fp.Grid(x=fp.Axis(0, 2, cells=4)), fp.Equation(beta=1))
    >>> print(fp.to_fipy(result).value)
    [0.5 0.5 0.5 0.5]
    """
    import fipy

    space, name = result.sampled_domain.space, values if isinstance(values, str) else "density"
    if isinstance(values, str) and values not in result:
        raise InputError(f"the result has no '{values}'; {suggestion(values, result.names())}")
    field = np.asarray(result[values] if isinstance(values, str) else values, float)
    if field.shape != space.shape:
        raise InputError(f"the values must have the shape {space.shape}, not {field.shape}; pick one frame or part")
    if mesh is None:
        mesh = _of_simplices(space) if isinstance(space, Mesh) else _of_lattice(result.sampled_domain.lattice)
    if mesh.dim != space.ndim:
        raise InputError(f"the FiPy mesh has {mesh.dim} axes, and the result {space.ndim}")
    return fipy.CellVariable(mesh, name=name, value=space.interpolate(field, np.asarray(mesh.cellCenters).T))


def _of_lattice(lattice: Lattice) -> Any:
    import fipy

    if lattice.ndim > 3:
        raise InputError("FiPy has three axes at most")
    if metric := lattice.coordinates:
        kinds = {("polar", 1): "Cylindrical", ("cylindrical", 2): "Cylindrical", ("spherical", 1): "Spherical"}
        if not (kind := kinds.get((metric.system, lattice.ndim))):
            raise InputError("FiPy has no grid with an angle for an axis")
        steps = {f"d{axis}": line.widths for axis, line in zip("rz", lattice.lines, strict=False)}
        origin = lattice.bounds[:, :1] if lattice.ndim > 1 else lattice.bounds[0, :1]
        return getattr(fipy, f"{kind}Grid{lattice.ndim}D")(**steps, origin=origin)
    widths = {f"d{axis}": line.widths for axis, line in zip("xyz", lattice.lines, strict=False)}
    return [fipy.Grid1D, fipy.Grid2D, fipy.Grid3D][lattice.ndim - 1](**widths) + lattice.bounds[:, :1]


def _of_simplices(mesh: Mesh) -> Any:
    from fipy.meshes.mesh import Mesh as Solid
    from fipy.meshes.mesh2D import Mesh2D

    facets = np.sort(facets_of(mesh.simplices), axis=2)
    faces, numbers = np.unique(facets.reshape(-1, mesh.dimension), axis=0, return_inverse=True)
    kind = Mesh2D if mesh.dimension == 2 else Solid
    return kind(mesh.points.T.copy(), faces.T, numbers.reshape(-1, mesh.dimension + 1).T)
