"""Marginal densities. They read a frame only through `Lattice.marginal`, so the frame itself is never copied."""

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.schema import SIDES
from fpsolve.levels.frames import Series
from fpsolve.mesh.lattice import Lattice
from fpsolve.results.remarks import side_shares
from fpsolve.runtime.arrays import Array


def marginal_series(case: Case, lattice: Lattice, masses: Array, error: Array, estimates: Series) -> Series:
    """Those of `output.marginals`, as mass per unit of their coordinates, each with its L1 error.

    That is the `error` of the frames, unless the `estimates` have a tighter one. Both are in the unit of the `masses`.
    """
    series, states = {}, [len(case.states)] if case.states else []
    for name, axes in case.marginal_axes.items():
        kept = lattice.of_axes(axes)
        density = lattice.marginal(masses, axes) * (case.mass / kept.volumes).reshape(kept.shape)
        series[name] = density.reshape(len(masses), *states, *kept.shape)
        series[f"{name}_error"] = case.mass * np.fmin(error, estimates.get(f"{name}_error", np.inf))
    return series


def marginal_sides(lattice: Lattice, masses: Array) -> Series:
    """The `side_shares` of the marginal along each axis, which stand in for those of a frame that is not stored."""
    shares = []
    for axis, line in enumerate(lattice.lines):
        measures = lattice.coordinates.measure(axis, line.edges) if lattice.coordinates else line.widths
        marginal = lattice.marginal(masses, [axis]).reshape(len(masses), -1, line.cells).sum(axis=1)
        shares.append(side_shares(marginal / measures))
    return dict(zip(SIDES, np.concatenate(shares, axis=2), strict=True))
