"""The gradient in the potential's value at every cell.

Each rate depends on one difference of two values. So a nudge that differs between any two such cells gives the
slopes of all the rates at once.
"""

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.fields import instant
from fpsolve.discrete.mesh_dynamics import MeshDynamics
from fpsolve.discrete.operator import Operator
from fpsolve.errors import InputError


def require_two_point_rates(dynamics: Dynamics) -> None:
    terms = dynamics.terms
    beyond = {
        "an equation with no noise": not terms.has_noise,
        "a diffusion that is a full matrix, or 0 along an axis": terms.is_ito
        and (terms.is_coupled or dynamics.carried),
        "a full mobility matrix with an absorbing boundary": terms.is_coupled and dynamics.edges,
    }
    for name in (name for name, is_asked in beyond.items() if is_asked):
        raise InputError(f"an array of values cannot be varied in {name}; name its parameters instead", "potential")


def energy_unit(dynamics: Dynamics) -> float:
    """The difference of the potential that changes a rate by about its own size."""
    terms = dynamics.terms
    return float(np.mean(dynamics.fields(instant(0)).noise(0))) or 1.0 if terms.is_ito else terms.temperature


def nudge(dynamics: Dynamics) -> Array:
    """Small numbers that differ across every link."""
    space = dynamics.space
    if isinstance(dynamics, MeshDynamics):
        below, above, _ = dynamics.links
        colours, random = np.zeros(space.size), np.random.default_rng(0)
        while len(clashes := below[colours[below] == colours[above]]):
            colours[clashes] = random.integers(32, size=len(clashes))
        return colours
    colours = np.zeros(space.shape)
    for axis, count in enumerate(space.shape):  # no link spans an even number of cells along every axis
        steps = np.arange(count) % 2
        if count % 2 and space.periodic[axis]:
            steps[-8:] = 2 + np.arange(count)[-8:] % 8
        colours += dynamics.landscape.lattice.along(axis, steps) * (1, 2, 3, 5)[axis] ** 0.5
    return colours.ravel()


def by_cell(dynamics: Dynamics, operator: Operator, changes: Array, nudged: Array) -> Array:
    """∂loss/∂φ, from the change in the loss that each face makes when φ moves by `nudged`."""
    size, (below, above) = dynamics.space.size, (ends.copy() for ends in operator.faces)
    if isinstance(dynamics, MeshDynamics):
        above[len(above) - len(dynamics.links[1]) :] = dynamics.links[1]
    else:
        for sink, edge in enumerate(dynamics.edges):  # an exit goes by the slope from the cell before it
            exits = above == size + sink
            above[exits] = below[exits] - edge.side * dynamics.space.strides[edge.axis] * (
                dynamics.space.shape[edge.axis] > 1
            )
    gaps = nudged[above] - nudged[below]
    slopes = np.divide(changes, gaps, out=np.zeros(len(gaps)), where=gaps != 0)
    return np.bincount(above, slopes, size) - np.bincount(below, slopes, size)
