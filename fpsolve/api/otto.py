"""Otto's metric from Python. Densities are given as for `evolve`, and scaled in the same way."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fpsolve.api.fields import on_a_grid, sampled_density, scalar_field, vector_field
from fpsolve.arrays import Array
from fpsolve.errors import InputError, located
from fpsolve.model.grid import Grid
from fpsolve.result import Result
from fpsolve.transport.otto import Metric


class Split(NamedTuple):
    """field = gradient + remainder, with gradient = ∇potential and ∇·(P remainder) = 0."""

    potential: Array
    gradient: Array
    remainder: Array


def helmholtz(grid: Grid, density: Any, field: Any) -> Split:
    """Splits a vector field into the part that moves the density and the part that does not.

    `field` is an array (space, axis), a list of one formula, function or array per axis, or a function that returns
    one array per axis.
    """
    landscape, density = sampled_density(grid, density)
    shape = landscape.lattice.shape
    with located("field"):
        field = vector_field(field, landscape.lattice, landscape.inside)
    potential, remainder = Metric(landscape).split(density, field)
    return Split(potential.reshape(shape), (field - remainder).reshape(*shape, -1), remainder.reshape(*shape, -1))


def otto_inner(grid: Grid, density: Any, first: Any, second: Any = None) -> float:
    """⟨h₁, h₂⟩ = ∫ ∇ψ₁·∇ψ₂ P, where −∇·(P∇ψ) = h and ∫h = 0. Without `second`, the squared norm of `first`."""
    landscape, density = sampled_density(grid, density)
    given = [first, first if second is None else second]
    changes = [scalar_field(value, landscape.lattice, landscape.inside) * landscape.volumes for value in given]
    return float(changes[0] @ Metric(landscape).potentials(density, *changes)[1])


def action(result: Result) -> float:
    """∫ ⟨∂tP, ∂tP⟩ dt along a result's frames, by the midpoint rule. Neighbouring frames must overlap well."""
    if result.frames_done < 2:
        raise InputError("an action needs two frames or more")
    metric, volumes, total = Metric(on_a_grid(result.landscape)), result.landscape.lattice.volumes, 0.0
    for step, (before, after) in zip(np.diff(result.time), pairwise(result.masses()), strict=True):
        total += (after - before) @ metric.potentials((before + after) / (2 * volumes), after - before)[0] / step
    return float(total)
