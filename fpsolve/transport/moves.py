"""Where the mass of each cell goes under a plan, gathered from the pieces of every stage."""

import math
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Array
from fpsolve.transport.staged import Dual, Plan, Stages

_APART = 3  # cells


@dataclass(frozen=True, eq=False)
class Moves:
    """At one end: each cell's mean displacement (axis, cell…), which is 0 where no mass passes.

    Where the plan tears a cell, as beside a gap that a little mass must cross, the mean describes neither part. The
    lesser part strays: `stray_share` is its share of the cell, and `stray_moment` that share times its displacement.
    """

    mean: Array
    stray_share: Array
    stray_moment: Array
    passing: Array  # the mass that the plan takes from each cell, or brings to it


def moves_at_ends(stages: Stages, dual: Dual, plan: Plan) -> tuple[Moves, Moves]:
    """Of the source's cells, and of the target's."""
    pieces = stages.pieces(dual, plan)
    return _moves_at(0, stages, pieces), _moves_at(1, stages, pieces)


def _moves_at(end: int, stages: Stages, pieces: list[Array]) -> Moves:
    """From the other end, one stage at a time. Each stage has its own axis last."""
    here, there = (stages.target, stages.source) if end else (stages.source, stages.target)
    ndim = here.ndim
    values = np.zeros((2 * ndim + 1, *there.shape))
    for axis in range(ndim) if end else reversed(range(ndim)):
        values = np.moveaxis(values, 1, -1) if end else values
        apart = _APART * stages.source_cells.lines[axis].widths.max()
        values = _across(values, pieces[axis], end, axis, here.shape[axis], apart)
        values = values if end else np.moveaxis(values, -1, 1)
    passing = np.bincount(pieces[-1][1].astype(np.int64), pieces[-1][2], here.size).reshape(here.shape) if end else here
    return Moves(values[:ndim], values[-1], values[ndim:-1], passing)


def _across(values: Array, pieces: Array, end: int, axis: int, cells: int, apart: float) -> Array:
    """Averages `values` (channel, …, line) over one stage's pieces, onto the `cells` at their `end`, with their move.

    The channels are the displacement, the strays' moment, and their share.
    """
    own, other, mass, move = pieces[end].astype(np.int64), pieces[1 - end].astype(np.int64), pieces[2], pieces[3]
    ndim, shape = values.ndim - 1, (*values.shape[1:-1], cells)
    size, values = math.prod(shape), values.reshape(len(values), -1)
    weights = mass / np.bincount(own, mass)[own]
    found = np.zeros((len(values), size))
    for each in range(ndim):
        found[each] = np.bincount(own, weights * (move if each == axis else values[each][other]), size)

    # Of two parts, it is the lesser that lies more than a standard deviation from their mean.
    squares = (move - found[axis][own]) ** 2
    strays = squares > np.maximum(np.bincount(own, weights * squares), apart**2)[own]
    few = np.flatnonzero(strays | (values[-1] > 0)[other])
    carried, strays = values[:, other[few]], strays[few]
    carried[-1, strays], carried[ndim:-1, strays] = 1, carried[:ndim, strays]
    carried[ndim + axis] = carried[-1] * move[few]
    np.add.at(found[ndim:].T, own[few], (weights[few] * carried[ndim:]).T)
    return found.reshape(-1, *shape)
