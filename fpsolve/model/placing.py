"""A formula, table, array or function that the user gives, as a value at places in a space."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError
from fpsolve.formula import Formula
from fpsolve.geometry.lattice import Lattice, Line
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space
from fpsolve.geometry.table import Table
from fpsolve.model.options import SpatialValue

ZERO = Formula("0")


class Function:
    """A user's function of the axes and perhaps of `t`; or the part `index` of what it returns."""

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], index: tuple[Any, ...] = (), *, may_jump: bool = True
    ) -> None:
        self.may_jump = may_jump
        self.function, self._names, self._index = function, names, index
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            parameters = {}  # type: ignore[assignment]
        required = [name for name, p in parameters.items() if p.default is p.empty or name == "t" or name in names]
        self.takes_time = "t" in parameters
        spatial = [name for name in required if name != "t"]
        # The axes go in order, unless the function's arguments are their very names in another.
        self._order = [names.index(name) for name in (spatial if sorted(spatial) == sorted(names) else names)]
        by_place = self.takes_time and parameters["t"].kind is not inspect.Parameter.KEYWORD_ONLY
        self._time_place = list(parameters).index("t") if by_place else None

    def __call__(self, points: Sequence[Array], time: float = 0.0) -> Any:
        arguments: list[Any] = [points[axis] for axis in self._order]
        if self._time_place is not None and self._time_place <= len(arguments):
            values = self.function(*arguments[: self._time_place], time, *arguments[self._time_place :])
        else:
            values = self.function(*arguments, **({"t": time} if self.takes_time else {}))
        for part in self._index:
            values = values[part]
        return values

    def part(self, index: Any) -> "Function":
        return Function(self.function, self._names, (*self._index, index))


Placed = Formula | Table | Function


def interpolant(space: Space, values: Array) -> Function:
    def at(points: Array) -> Array:
        found = space.interpolate(values, points)
        return np.where(np.isnan(found) & np.isinf(values).any(), np.inf, found)

    return _of_points(at, space)


def _of_points(function: Callable[[Array], Array], space: Space) -> Function:
    def at(*coordinates: Array) -> Array:
        return function(np.stack(coordinates, axis=-1).reshape(-1, space.ndim)).reshape(coordinates[0].shape)

    return Function(at, space.names, may_jump=False)


def place(value: SpatialValue | Function, space: Space, *, has_cells: bool = True, timed: bool = False) -> Placed:
    """A value checked against the cells. An array becomes a table on a grid, and a function on a mesh."""
    placed: Placed
    if isinstance(value, Formula):
        if "p" in value.variables.difference(space.names):
            raise InputError("the density p can stand only in internal_energy, or in a mobility that is one formula")
        value.require_variables([*space.names, "t"])
        placed = value
    elif isinstance(value, Table) and value.source and value.source.mesh:
        placed = _from_mesh(value.source.mesh, value, space)
    elif isinstance(value, np.ndarray):
        placed = _from_array(space.on_cells(value), space, has_cells)
    elif isinstance(value, Table):
        placed = value.covering(space) if isinstance(space, Lattice) else _onto_mesh(value, space)
    else:
        placed = value if isinstance(value, Function) else Function(value, space.names)
    if depends_on_time(placed) and not timed:
        raise InputError("cannot depend on the time t")
    return placed


def _from_array(values: Array, space: Space, has_cells: bool) -> Placed:
    if values.shape != space.shape or not has_cells:
        cells = space.describe() if has_cells else "no fixed number of cells"
        raise InputError(f"the array's shape is {values.shape}, but the {space.kind} has {cells}")
    return Table(space, values) if isinstance(space, Lattice) else interpolant(space, values)


def _onto_mesh(table: Table, mesh: Space) -> Placed:
    """A bare list has a value for each vertex. Any other table must cover the box round the mesh."""
    if table.is_bare and table.values.ndim == 1:
        return place(table.values, mesh)
    box = Lattice(tuple(Line(*side) for side in zip(mesh.names, mesh.bounds, strict=True)))
    return _of_points(table.covering(box).at, mesh)


def _from_mesh(mesh: Mesh, table: Table, space: Space) -> Function:
    """An earlier result's values, on its own mesh or on any cells that lie within that."""
    if mesh.ndim != space.ndim:
        raise InputError(f"the result's axes are {', '.join(mesh.names)}; the case's are {', '.join(space.names)}")
    if not np.array_equal(mesh.points, space.points):
        distances = mesh.find(space.flat_points)[2]
        if distances.max() > mesh.cell_size / 2:
            raise InputError(f"the cell at {space.describe_cell(int(distances.argmax()))} lies past the result's mesh")
    return interpolant(mesh, table.values)


def depends_on_time(value: Placed) -> bool:
    return "t" in value.variables if isinstance(value, Formula) else isinstance(value, Function) and value.takes_time


def constant_value(value: Placed) -> float | None:
    return value.constant if isinstance(value, Formula) else None
