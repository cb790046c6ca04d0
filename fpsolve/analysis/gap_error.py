"""The error of a stored operator's spectral gap, from the leading terms of the scheme's truncation error.

A result holds one grid, and perhaps no formula from which to make another. The gap is a Rayleigh quotient, so errors in
the conductances count by the slowest mode's dissipation, and errors in the masses by its weight.
"""

from dataclasses import replace

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.rounding import missing_shares
from fpsolve.solvers.stationary.spectrum import RELATIVE_ERROR


def with_conductance_errors(landscape: Landscape) -> Landscape:
    """Each face's conductance is raised by its error. That is of second order, and of the first beside a wall."""
    operator, beside_wall = landscape.operator, _beside_walls(landscape)
    below, above = operator.faces
    factors = 1 + _squared_peclet(landscape) / 12 + (beside_wall[below] | beside_wall[above]) / 2
    return replace(
        landscape, mobile=replace(operator, forward=operator.forward * factors, backward=operator.backward * factors)
    )


def gap_error(landscape: Landscape, gap: float, raised: float | None) -> float:
    """`raised` is the gap `with_conductance_errors`."""
    operator, space, masses = landscape.operator, landscape.space, landscape.equilibrium().masses
    traffic = masses[operator.faces[0]] * operator.forward
    of_slopes = traffic @ _squared_peclet(landscape) / (24 * traffic.sum() or 1)
    of_shape = masses @ (missing_shares(space) if isinstance(space, Mesh) else _beside_walls(landscape) / 2)
    waits = np.divide(masses, operator.exit_rates, out=np.zeros(len(masses)), where=operator.exit_rates > 0)
    # That is γh²/12D. A mobility also steepens the mode where it is low.
    dispersion = gap * space.dimension * waits.sum() / (3 if landscape.mobile else 6)
    return abs((np.inf if raised is None else raised) - gap) + gap * (
        of_slopes + of_shape + dispersion + RELATIVE_ERROR
    )


def _squared_peclet(landscape: Landscape) -> Array:
    """The square of each face's step in log q, up to where the error is as large as the conductance."""
    operator, volumes = landscape.operator, landscape.space.volumes
    below, above = operator.faces
    with np.errstate(all="ignore"):
        steps = np.log(operator.forward * volumes[below] / (operator.backward * volumes[above]))
    return np.minimum(np.nan_to_num(steps, posinf=4, neginf=4) ** 2, 12)


def _beside_walls(landscape: Landscape) -> Array:
    cells = np.zeros(landscape.space.size, bool)
    if landscape.has_walls or len(landscape.hindered):
        below, above = landscape.operator_of(np.zeros(len(cells)), 1).faces
        walls = np.append(np.flatnonzero(landscape.inside[below] != landscape.inside[above]), landscape.hindered)
        cells[below[walls]] = cells[above[walls]] = True
    return cells
