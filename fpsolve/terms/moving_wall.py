"""A side of a grid that stands at a stated place, which may move. The cells stretch so that they fill the space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.sde import SDE
from fpsolve.terms.term import LocalTerm


@dataclass(frozen=True, eq=False)
class MovingWall(LocalTerm):
    """Its `position` and `velocity` depend on t alone. It is just short of the opposite side at the time `meeting`."""

    side: Boundary
    position: Field
    velocity: Field
    meeting: float | None = None

    conserves_mass = is_homogeneous = True

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in super().describe().items() if name != "velocity"}

    def assemble(self, assembly: Assembly) -> None:
        """It changes the cells, and not the generator on them."""

    def add_to_sde(self, sde: SDE) -> None:
        if not self.is_autonomous:
            raise InputError("moves, and particles need walls that stand still")


def in_time(field: Field, ndim: int, times: Array) -> Array:
    """The values of a field of t alone."""
    if field.expression:
        return field.expression({"t": times}) + np.zeros(times.shape)
    return np.array([field([np.zeros(1)] * ndim, time).item() for time in times.tolist()])


def bounds_in_time(lattice: Lattice, walls: Sequence[MovingWall], axis: int, times: Array) -> Array:
    """(time, 2): where the two sides of an axis stand."""
    bounds = np.empty((len(times), 2))
    bounds[:] = lattice.lines[axis].edges[[0, -1]]
    for wall in (wall for wall in walls if wall.side.axis == axis):
        bounds[:, wall.side.layer] = in_time(wall.position, lattice.ndim, times)
    return bounds


def stretched(lattice: Lattice, walls: Sequence[MovingWall], time: float) -> Lattice:
    """The lattice with its sides where the walls stand at this time."""
    lines = list(lattice.lines)
    for axis in {wall.side.axis for wall in walls}:
        line, bounds = lines[axis], bounds_in_time(lattice, walls, axis, np.array([time]))[0]
        lines[axis] = replace(line, edges=np.interp(line.edges, line.edges[[0, -1]], bounds))
    return lattice.with_lines(lines)
