"""Densities and fields that users give beside a grid, as values on its cells."""

from typing import Any

import numpy as np

from fpsolve.api.cases import geodesic_case
from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.sampling import at_centres, refuse_where
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import sample_landscape
from fpsolve.errors import InputError
from fpsolve.formula import Formula
from fpsolve.geometry.lattice import Lattice
from fpsolve.model.grid import Grid
from fpsolve.model.placing import Function


def sampled_density(grid: Grid, density: Any) -> tuple[Landscape, Array]:
    case = geodesic_case(grid, density, density)
    assert case.initial
    landscape = on_a_grid(sample_landscape(case, case.space))
    return landscape, case.mass * sample_masses(case.initial, case.start_density, landscape) / case.lattice.volumes


def scalar_field(value: Any, lattice: Lattice, needed: Array) -> Array:
    if isinstance(value, str) or callable(value):
        values = at_centres(Formula(value) if isinstance(value, str) else Function(value, lattice.names), lattice)
    elif np.shape(value) in ((), lattice.shape):
        values = np.broadcast_to(np.asarray(value, float), lattice.shape).ravel()
    else:
        raise InputError(f"an array must have the grid's shape {lattice.shape}, not {np.shape(value)}")
    refuse_where(needed & ~np.isfinite(values), lattice, "is not a finite number")
    return np.where(needed, values, 0)


def vector_field(value: Any, lattice: Lattice, needed: Array) -> Array:
    if callable(value):
        value = Function(value, lattice.names)(list(np.moveaxis(lattice.points, -1, 0)))
    if isinstance(value, np.ndarray) and value.shape == (*lattice.shape, lattice.ndim):
        value = np.moveaxis(value, -1, 0)
    elif isinstance(value, str) or (isinstance(value, np.ndarray) and value.shape == lattice.shape):
        value = [value]
    if not np.iterable(value) or len(value := list(value)) != lattice.ndim:
        raise InputError(f"must have one component for each of the grid's {lattice.ndim} axes")
    return np.column_stack([scalar_field(component, lattice, needed) for component in value])


def on_a_grid(landscape: Landscape) -> Landscape:
    if not isinstance(landscape.space, Lattice):
        raise InputError("this needs a grid, and not a mesh")
    return landscape
