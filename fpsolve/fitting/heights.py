"""The gradient in the potential's value at every cell.

Each rate depends on one difference of two values. So a nudge that differs between any two such cells gives the
slopes of all the rates at once.
"""

from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.fields import Moment, instant
from fpsolve.discrete.mesh_dynamics import MeshDynamics
from fpsolve.discrete.operator import Operator
from fpsolve.errors import InputError
from fpsolve.fitting.trial import Trial

_NUDGE = 3e-6  # energy units


def require_two_point_rates(dynamics: Dynamics) -> None:
    terms = dynamics.terms
    beyond = {
        "an equation with no noise": not terms.has_noise,
        "a diffusion that is a full matrix, or 0 along an axis": terms.is_ito
        and (terms.is_coupled or dynamics.carried),
        "a full mobility matrix with an absorbing boundary": terms.is_coupled and dynamics.edges,
    }
    for name, is_asked in beyond.items():
        if is_asked:
            raise InputError(f"an array of values cannot be varied in {name}; name its parameters instead", "potential")


def energy_unit(dynamics: Dynamics) -> float:
    """The difference of the potential that changes a rate by about its own size."""
    if not dynamics.terms.is_ito:
        return dynamics.terms.temperature
    return float(np.mean(dynamics.fields(instant(0)).noise(0))) or 1.0


def nudge(dynamics: Dynamics) -> Array:
    return _NUDGE * energy_unit(dynamics) * _colours(dynamics)


def _colours(dynamics: Dynamics) -> Array:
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


class Nudged(NamedTuple):
    """Trials whose potentials lie `nudge` below and above the centre's."""

    below: Trial
    above: Trial
    nudge: Array

    def by_cell(self, moment: Moment, slopes: Array) -> Array:
        """∂loss/∂φ, from ∂loss/∂rate at this moment."""
        low, high, size = self.below.operator(moment), self.above.operator(moment), len(self.nudge)
        changes = slopes[0] * (high.forward - low.forward) + slopes[1] * (high.backward - low.backward)
        first, second = _ends(self.above.dynamics, high)
        gaps = 2 * (self.nudge[second] - self.nudge[first])
        by_rise = np.divide(changes, gaps, out=np.zeros(len(gaps)), where=gaps != 0)
        return np.bincount(second, by_rise, size) - np.bincount(first, by_rise, size)


def _ends(dynamics: Dynamics, operator: Operator) -> tuple[Array, Array]:
    """For each face, the two cells whose potentials set its rates."""
    space, below, above = dynamics.space, operator.faces[0], operator.faces[1].copy()
    if isinstance(dynamics, MeshDynamics):
        above[len(above) - len(dynamics.links[1]) :] = dynamics.links[1]
        return below, above
    for sink, edge in enumerate(dynamics.edges):  # an exit goes by the slope from the cell before it
        exits = above == space.size + sink
        above[exits] = below[exits] - edge.side * space.strides[edge.axis] * (space.shape[edge.axis] > 1)
    return below, above
