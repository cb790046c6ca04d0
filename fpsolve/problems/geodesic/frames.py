"""The datasets of a geodesic's ends and frames, in balanced and unbalanced transport alike."""

from collections.abc import Sequence

import numpy as np

from fpsolve.integrators.state import SolverState
from fpsolve.mesh.space import Space
from fpsolve.problems.geodesic.ends import End
from fpsolve.problems.job import Block
from fpsolve.runtime.arrays import Array

SERIES = ("density", "error", "velocity", "mass", "mean", "covariance", "mass_error", "mean_error", "covariance_error")


def end_datasets(space: Space, initial: Array, target: Array) -> dict[str, Array]:
    """From the masses of the cells."""
    ends = {"ends/initial": initial, "ends/target": target}
    return {name: (masses / space.volumes).reshape(space.shape) for name, masses in ends.items()}


def end_moments(ends: Sequence[End], *, has_staircase: bool) -> tuple[Array, Array]:
    """Those of each end, and their errors."""
    errors = [end.moments_error(has_staircase=has_staircase) for end in ends]
    return np.array([end.moments for end in ends]), np.array(errors)


def frame_block(
    space: Space,
    unit: float,
    masses: Array,
    moments: tuple[Array, Array],
    l1_error: float | Array,
    mass_error: float,
    **fields: Array,
) -> Block:
    """The masses and their two errors are in this `unit`. The `moments` come with their errors."""
    series = {
        "density": (unit * masses / space.volumes).reshape(space.shape),
        "error": unit * l1_error,
        "mass": unit * masses.sum(),
        "mass_error": unit * mass_error,
    }
    for suffix, values in zip(("", "_error"), moments, strict=True):
        series |= {f"mean{suffix}": values[0], f"covariance{suffix}": values[1:]}
    series |= {name: values.reshape(*space.shape, *values.shape[1:]) for name, values in fields.items()}
    # A frame follows from the solution alone, so there is no state to keep.
    return Block({name: np.asarray(values)[None] for name, values in series.items()}, SolverState())
