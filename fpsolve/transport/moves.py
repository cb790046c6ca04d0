"""Where the mass of each cell goes under given prices, gathered from the pieces of every stage."""

import math
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Array
from fpsolve.transport.staged import Dual, Stages

_APART = 3  # cells
_NOTICED = 0.003  # the share of the cost from which strays get a layer of their own


@dataclass(frozen=True, eq=False)
class Moves:
    """At one end: each cell's mean displacement (cell…, axis), which is NaN where no mass passes.

    Where a little mass must cross a gap, it is a small part of the cells at both its ends, and their means would lose
    it. `stray_share` is that part of each cell, and `stray_moment` that share times its displacement.
    """

    mean: Array
    stray_share: Array | None = None
    stray_moment: Array | None = None


def moves_at_ends(stages: Stages, dual: Dual) -> tuple[Moves, Moves]:
    """Of the source's cells, and of the target's."""
    pieces = stages.pieces(dual)
    strays = [_strays(each, line.widths.max()) for each, line in zip(pieces, stages.source_cells.lines, strict=True)]
    energies = [each[2] * each[3] ** 2 for each in pieces]
    noticed = sum(e[s].sum() for e, s in zip(energies, strays, strict=True)) > _NOTICED * sum(map(np.sum, energies))
    ndim, ends = len(pieces), []
    for side, (origin, goal) in ((1, (stages.target, stages.source)), (0, (stages.source, stages.target))):
        # Channels: the displacement; and if wanted the strays' moment, and then their share.
        values = np.zeros((2 * ndim + 1 if noticed else ndim, *origin.shape))
        for axis in reversed(range(ndim)) if side else range(ndim):
            values = values if side else np.moveaxis(values, 1, -1)
            values = _across(values, pieces[axis], strays[axis], axis, side, goal.shape[axis])
            values = np.moveaxis(values, -1, 1) if side else values
        values = np.moveaxis(values, 0, -1)
        ends.append(Moves(values[..., :ndim], values[..., -1], values[..., ndim:-1]) if noticed else Moves(values))
    return ends[0], ends[1]


def _strays(pieces: Array, width: float) -> Array:
    """The pieces that go far from the rest of their cell, at both ends."""
    apart = np.ones(pieces.shape[1], bool)
    for cells in pieces[:2].astype(np.int64):
        mean = np.bincount(cells, pieces[2] * pieces[3])[cells] / np.bincount(cells, pieces[2])[cells]
        apart &= np.abs(pieces[3] - mean) > _APART * width
    return apart


def _across(values: Array, pieces: Array, strays: Array, axis: int, side: int, cells: int) -> Array:
    """Means of `values` (channel, …, line) over one stage's pieces, from their `side` to the other, with their move."""
    start, end, mass = pieces[side].astype(np.int64), pieces[1 - side].astype(np.int64), pieces[2]
    ndim, shape = values.ndim - 1, (*values.shape[1:-1], cells)
    carried = np.nan_to_num(values.reshape(len(values), -1), copy=False)[:, start]
    carried[axis] = pieces[3]
    if len(values) > ndim:
        carried[-1, strays], carried[ndim:-1, strays] = 1, carried[:ndim, strays]
        carried[ndim + axis] = carried[-1] * pieces[3]
    sums = np.array([np.bincount(end, mass * channel, math.prod(shape)) for channel in carried])
    with np.errstate(invalid="ignore"):
        return (sums / np.bincount(end, mass, math.prod(shape))).reshape(-1, *shape)
