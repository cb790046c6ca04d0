"""From what a user states, checked against the cells, to fields."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fpsolve.errors import InputError, located, suggestion
from fpsolve.expressions.formula import Formula
from fpsolve.fields.algebra import extended, with_tables
from fpsolve.fields.field import Field, FormulaField, FunctionField, InterpolatedField, TableField
from fpsolve.fields.spline import LimitedSplineField
from fpsolve.fields.table import Table
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

SpatialValue = Formula | Table | Callable[..., Any] | Array


def as_field(
    value: SpatialValue,
    space: Space,
    key: str = "",
    *,
    has_cells: bool = True,
    timed: bool = False,
    end: float | None = None,
    tables: Mapping[str, Field] | None = None,
) -> Field:
    """An array needs a space that `has_cells` of a fixed number. Only a `timed` field may depend on t, until `end`."""
    with located(key):
        if isinstance(value, Formula):
            field = _from_formula(value, space, tables or {})
        else:
            field = _field(value, space, has_cells, end)
        if field.depends_on_time and not timed:
            raise InputError("cannot depend on the time t")
    field.key = key
    return field


def components(value: Any, space: Space) -> list[Any] | None:
    """The items of a list, of an array's axis beyond the grid's, or of what a function returns. None for a scalar."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, np.ndarray) and (value := space.on_cells(value)).shape != space.shape:
        beyond = len(space.shape) if value.shape[: len(space.shape)] == space.shape else 0
        return [part if part.ndim else Formula(repr(float(part))) for part in np.moveaxis(value, beyond, 0)]
    if isinstance(value, FunctionField) or (callable(value) and not isinstance(value, Formula | Field)):
        function = value if isinstance(value, FunctionField) else FunctionField(value, space.names)
        try:
            with np.errstate(all="ignore"):
                returned = function.returned([np.full(7, x.flat[0]) for x in space.centres])
        except (TypeError, ValueError):
            return None  # sampling it gives the message
        if isinstance(returned, list | tuple) or np.shape(returned) not in ((), (7,)):
            if isinstance(returned, np.ndarray) and len(returned) == 7:  # the parts come last
                rest = [slice(None)] * (returned.ndim - 2)
                return [function.part((..., index, *rest)) for index in range(returned.shape[1])]
            return [function.part(index) for index in range(len(returned))]
    return None


def named_table(table: Table, space: Space, key: str) -> Field:
    """A table as a name in formulas. It is constant along the axes that are not its own."""
    with located(key):
        names = table.along or space.names
        for name in names:
            if name not in space.names:
                raise InputError(f"'{name}' is not an axis; {suggestion(name, space.names)}", "along")
            if names.count(name) > 1:
                raise InputError(f"names '{name}' twice", "along")
        is_list = table.is_bare and table.values.ndim == 1 and space.kind == "mesh" and not table.along
        if is_list or (table.source and table.source.mesh):  # of values at vertices
            return _field(table, space, True, None)
        if table.values.ndim < len(names) and not table.along:
            raise InputError(f'has fewer axes than the {space.kind}; name its own, as in along = ["{names[0]}"]')
        axes = [space.names.index(name) for name in names]
        lines = space.lines if isinstance(space, Lattice) else [*map(Line, space.names, space.bounds)]
        spline = LimitedSplineField(table.covering(Lattice(tuple(lines[axis] for axis in axes))), key)
    return extended(spline, axes, space.names)


def _from_formula(formula: Formula, space: Space, tables: Mapping[str, Field]) -> Field:
    if "p" in formula.variables.difference(space.names, tables):
        raise InputError("the density p can stand only in internal_energy, a source, or a mobility that is one formula")
    formula.require_variables([*space.names, "t", *tables])
    if formula.variables.isdisjoint(tables):
        return FormulaField(formula, space.names)
    return with_tables(formula, space.names, tables)


def _field(value: Table | Callable[..., Any] | Array, space: Space, has_cells: bool, end: float | None) -> Field:
    if isinstance(value, np.ndarray):
        return _from_array(space.on_cells(value), space, has_cells)
    if not isinstance(value, Table):
        field = value if isinstance(value, Field) else FunctionField(value, space.names)
        return field.traced(space, end) if isinstance(field, FunctionField) and field.is_opaque else field
    if value.source and value.source.mesh:
        return _from_mesh(value.source.mesh, value, space)
    return TableField(value.covering(space)) if isinstance(space, Lattice) else _onto_mesh(value, space)


def _interpolant(space: Space, values: Array) -> Field:
    def at(points: Array) -> Array:
        found = space.interpolate(values, points)
        return np.where(np.isnan(found) & np.isinf(values).any(), np.inf, found)

    return InterpolatedField(at)


def _from_array(values: Array, space: Space, has_cells: bool) -> Field:
    if values.shape != space.shape or not has_cells:
        cells = space.describe() if has_cells else "no fixed number of cells"
        raise InputError(f"the array's shape is {values.shape}, but the {space.kind} has {cells}")
    return TableField(Table(space, values)) if isinstance(space, Lattice) else _interpolant(space, values)


def _onto_mesh(table: Table, mesh: Space) -> Field:
    """A bare list has a value for each vertex. Any other table must cover the box round the mesh."""
    if table.is_bare and table.values.ndim == 1:
        return as_field(table.values, mesh)
    box = Lattice(tuple(Line(*side) for side in zip(mesh.names, mesh.bounds, strict=True)))
    table = table.covering(box)
    return InterpolatedField(table.at, table.lattice.cell_size, table.values.size)


def _from_mesh(mesh: Mesh, table: Table, space: Space) -> Field:
    """An earlier result's values, on its own mesh or on any cells that lie within that."""
    if mesh.ndim != space.ndim:
        raise InputError(f"the result's axes are {', '.join(mesh.names)}; the case's are {', '.join(space.names)}")
    if not np.array_equal(mesh.points, space.points):
        distances = mesh.find(space.flat_points)[2]
        if distances.max() > mesh.cell_size / 2:
            raise InputError(f"the cell at {space.describe_cell(int(distances.argmax()))} lies past the result's mesh")
    return _interpolant(mesh, table.values)
