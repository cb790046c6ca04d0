"""Densities, fields and points that users give beside a grid or a mesh, checked against its cells."""

from typing import Any

import numpy as np

from fpsolve.api.cases import GridOrMesh, geodesic_case
from fpsolve.characteristics.arguments import finite, real
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.discretisation.initial import sample_masses
from fpsolve.discretisation.potential import sample_domain
from fpsolve.errors import InputError
from fpsolve.expressions.formula import Formula
from fpsolve.fields.field import FunctionField
from fpsolve.fields.stated import as_field
from fpsolve.fields.validation import refuse_where
from fpsolve.generators.domain import Domain
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array


def sampled_density(grid: GridOrMesh, density: Any, *, cut: bool = False) -> tuple[Domain, Array]:
    case = geodesic_case(grid, density, density)
    assert case.initial
    domain = sample_domain(case, case.space, cut=cut and can_cut(case))
    return domain, case.mass * sample_masses(case.initial, case.start_density, domain) / domain.space.volumes


def scalar_field(value: Any, space: Space, needed: Array) -> Array:
    if isinstance(value, str) or callable(value):
        values = as_field(Formula(value) if isinstance(value, str) else value, space, timed=True).at_centres(space)
    elif (values := space.on_cells(given) if (given := real(value)).ndim else given).shape in ((), space.shape):
        values = np.broadcast_to(values, space.shape).ravel()
    else:
        raise InputError(f"an array must have the {space.kind}'s shape {space.shape}, not {values.shape}")
    refuse_where(needed & ~np.isfinite(values), space, "is not a finite number")
    return np.where(needed, values, 0)


def vector_field(value: Any, space: Space, needed: Array) -> Array:
    if callable(value):
        try:
            value = FunctionField(value, space.names).returned(list(np.moveaxis(space.points, -1, 0)))
        except TypeError as error:
            raise InputError(f"the function must take the arrays ({', '.join(space.names)}), but: {error}") from error
    if isinstance(value, np.ndarray) and value.shape[1:] == (space.ndim,):
        value = space.on_cells(value)
    if isinstance(value, np.ndarray) and value.shape == (*space.shape, space.ndim):
        value = np.moveaxis(value, -1, 0)
    elif isinstance(value, str) or (isinstance(value, np.ndarray) and value.shape == space.shape):
        value = [value]
    if not np.iterable(value) or len(value := list(value)) != space.ndim:
        raise InputError(f"must have one component for each of the {space.kind}'s {space.ndim} axes")
    return np.column_stack([scalar_field(component, space, needed) for component in value])


def points_within(space: Space, points: Any) -> Array:
    """As (…, axis). They may lie a little off a mesh, whose flat pieces may stand for a curved shape."""
    x = space.as_points(finite(points))
    rows = x.reshape(-1, space.ndim)
    if len(rows) and (outside := space.histogram(rows)[1]).any():
        raise InputError(f"{outside.sum():,} lie outside the domain, such as {rows[outside][0].tolist()}")
    return x
