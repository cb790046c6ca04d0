"""Sides of a grid at which an Itô diffusion vanishes, and Feller's classification of them.

At the distance x from such an edge, with the drift b away from it, the scale density is s′ = exp(−∫ b/D) and the speed
density is μ = 1/(D s′). Both go as powers of x, or faster, and the powers say what paths do there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpsolve.errors import located
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.terms.drift_diffusion import DriftDiffusion

PROBES = 4.0 ** np.arange(3)  # the distances at which `classify` looks, as multiples of the least

_NEAR, _FAR = 1e-10, 1e-4  # shares of the axis
_FALL = 0.6  # the most that D keeps between these two distances from an edge
_ACROSS = (np.arange(7) + 0.382) / 7  # shares of the other axes


class Exponents(NamedTuple):
    """The powers of x in three integrals from the edge to x. An integral is infinite unless its power is positive."""

    speed: Array  # ∫ μ. If that is infinite, mass collects on the edge
    scale: Array  # S = ∫ s′
    time: Array  # ∫ μ S. If that is finite, paths reach the edge

    @property
    def traps(self) -> Array:
        return self.speed <= 0

    @property
    def is_accessible(self) -> Array:
        return (self.scale > 0) & (self.time > 0)


def vanishing_edges(flux: DriftDiffusion, lattice: Lattice, times: Sequence[float]) -> list[Boundary]:
    """The sides somewhere on which the noise across them dies away, at one of these times. No cell has a say."""
    if not (flux.is_ito and flux.tensor) or lattice.coordinates:
        return []
    edges, across = [], [low + (high - low) * _ACROSS for low, high in lattice.bounds]
    for side in lattice.sides:
        noise, line = flux.tensor.get((side.axis, side.axis)), lattice.lines[side.axis]
        if noise is None or noise.constant is not None or noise.table or line.periodic or line.cells < 4:
            continue
        places = line.edges[side.layer] - side.side * line.length * np.array([_NEAR, _FAR])
        points = [lattice.along(axis, places if axis == side.axis else x) for axis, x in enumerate(across)]
        with located(noise.key):
            values = [noise.at_points(points, time) for time in (times if noise.depends_on_time else times[:1])]
        near, far = np.moveaxis(np.array(values), side.axis + 1, 0)
        if ((near < _FALL * far) & (near > -_NEAR * far)).any():
            edges.append(side)
    return edges


def classify(distances: Array, velocity: Array, noise: Array) -> Exponents:
    """From the drift away from the edge and the diffusion, at the `PROBES` along the first axis."""
    peclet, step = velocity * distances / noise, np.log(PROBES[1])
    power = np.round(np.log(noise[1] / noise[0]) / step, 4)
    near, far = peclet[0] - peclet[1], peclet[1] - peclet[2]
    is_settled, converges = np.abs(near) <= 1e-5 * np.abs(peclet[0]), np.abs(near) < np.abs(far)
    with np.errstate(all="ignore"):  # Aitken's extrapolation to the edge
        limit = peclet[0] + np.where(converges & ~is_settled, near * (near / (far - near)), 0)
        times = distances**2 / noise / np.maximum(1 - peclet, 1e-100)
        time = np.round(np.log(times[1] / times[0]) / step, 3)

    def less(whole: Array | float) -> Array:
        """The limit less this. What is 0 within the precision is exactly 0, or mass would leak from a trap."""
        return np.where(np.abs(limit - whole) <= 1e-2 * np.abs(near) + 1e-6 * np.abs(whole), 0, limit - whole)

    diverges = ~(converges | is_settled)
    speed = np.where(diverges, limit, less(power - 1))
    return Exponents(speed, np.where(diverges, -limit, np.where(less(0) == 0, 1, -less(1))), time)
