"""The L1 error of a marginal, from the same marginal on the other grids of a hierarchy."""

from collections.abc import Sequence

import numpy as np

from fpsolve.error.convergence import l1_distance
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.generators.domain import Domain
from fpsolve.levels.level import AnyLevel, Level
from fpsolve.levels.mass_transfer import MassTransfer
from fpsolve.levels.transfer import Transfer
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array


def marginal_error(hierarchy: GridHierarchy[AnyLevel], masses: Sequence[Array], axes: Sequence[int]) -> Array:
    """For each frame, given every level's masses. It lacks the error that all the levels share."""
    levels = hierarchy.levels
    marginals = [
        np.ascontiguousarray(level.lattice.marginal(each, axes)).reshape(len(each), -1)
        for level, each in zip(levels, masses, strict=True)
    ]
    return hierarchy.error(
        lambda a, b: l1_distance(_transfer(levels[a], levels[b], axes)(marginals[a]), marginals[b]), erratic=True
    )


def _transfer(source: Level, target: Level, axes: Sequence[int]) -> Transfer | MassTransfer:
    first, second = (_flat_domain(level.lattice, axes) for level in (source, target))
    if source.has_atoms:
        return MassTransfer(first, second)
    vanishes = source.vanishes or source.domain.has_walls or not source.lattice.is_plain
    return Transfer(first, None, second, vanishes=vanishes)


def _flat_domain(lattice: Lattice, axes: Sequence[int]) -> Domain:
    kept = lattice.of_axes(axes)
    return Domain(kept, np.zeros(kept.size), 1.0)
