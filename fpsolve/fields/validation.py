"""Checks of a field's values that name the place at fault."""

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import PointFunction, Space
from fpsolve.runtime.arrays import Array

PROBE_CELLS = (32749, 181, 31, 13, 11, 7)  # by dimension: primes, so that a jump at a round number cuts a cell


def refuse_where(wrong: Array, space: Space, complaint: str) -> None:
    if wrong.any():
        raise InputError(f"{complaint} at {space.describe_cell(int(wrong.argmax()))}")


def finite_jump(function: PointFunction, lattice: Lattice) -> str | None:
    """A place where the function jumps, on a face or not. Walls do not count."""
    probe = lattice.with_shape([PROBE_CELLS[lattice.ndim - 1]] * lattice.ndim)
    cells = probe.cut_cells(function)
    cells = cells[np.isfinite(function(probe.points_within(cells, probe.corner_offsets))).all(axis=1)]
    return probe.describe_cell(int(cells[0])) if len(cells) else None
