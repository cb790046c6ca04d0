"""The barycentric projection of a transport plan: the mean displacement of each cell's mass."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.passes import is_large
from fpsolve.runtime.threads import in_parallel
from fpsolve.transport.static.kantorovich import Dual, KantorovichProblem, TransportPlan

_APART = 3  # cells between two parts of one that is split


@dataclass(frozen=True, eq=False)
class BarycentricProjection:
    """At one end: each cell's mean displacement (cell…, axis), which is 0 where no mass passes.

    Where the plan splits a cell, as beside a gap that a little mass must cross, the mean describes neither part.
    `minor_share` is the lesser part's share of the cell, and `minor_moment` that share times its displacement.
    """

    mean: Array
    minor_share: Array
    minor_moment: Array
    passing: Array  # the mass that the plan takes from each cell, or brings to it


def barycentric_projections(
    problem: KantorovichProblem, dual: Dual, plan: TransportPlan
) -> tuple[BarycentricProjection, BarycentricProjection]:
    """Of the source's cells, and of the target's."""
    pieces = problem.pieces(dual, plan)
    of_end = partial(_projection, problem=problem, pieces=pieces)
    source, target = in_parallel(of_end, (0, 1)) if is_large(problem.source.size) else map(of_end, (0, 1))
    return source, target


def _projection(end: int, problem: KantorovichProblem, pieces: list[Array]) -> BarycentricProjection:
    """From the other end, one stage at a time. A stage numbers its cells with its own axis last."""
    here, there = (problem.target, problem.source) if end else (problem.source, problem.target)
    ndim, channels = here.ndim, 2 * here.ndim + 1
    values = np.zeros((*there.shape, channels))
    for axis in range(ndim) if end else reversed(range(ndim)):
        values = np.moveaxis(values, 0, -2) if end else values
        found = np.zeros((*values.shape[:-2], here.shape[axis], channels))
        apart = _APART * problem.source_cells.lines[axis].widths.max()
        passing = _average(values.reshape(-1, channels), pieces[axis], end, axis, apart, found.reshape(-1, channels))
        values = found if end else np.moveaxis(found, -2, 0)
    passing = passing.reshape(here.shape) if end else here
    return BarycentricProjection(values[..., :ndim], values[..., -1], values[..., ndim:-1], passing)


@kernel
def _average(values: Array, pieces: Array, end: int, axis: int, apart: float, found: Array) -> Array:
    """Takes `values` (cell, channel) over one stage's pieces to the cells at their `end`, and returns their mass.

    The channels are the displacement, the minor part's moment, and its share.
    """
    ndim = values.shape[1] // 2
    masses, variances = np.zeros(len(found)), np.zeros(len(found))
    for piece in range(pieces.shape[1]):
        masses[int(pieces[end, piece])] += pieces[2, piece]
    for piece in range(pieces.shape[1]):
        own = int(pieces[end, piece])
        found[own, axis] += pieces[2, piece] / masses[own] * pieces[3, piece]
    for piece in range(pieces.shape[1]):
        own = int(pieces[end, piece])
        variances[own] += pieces[2, piece] / masses[own] * (pieces[3, piece] - found[own, axis]) ** 2
    for piece in range(pieces.shape[1]):
        own, other, move = int(pieces[end, piece]), int(pieces[1 - end, piece]), pieces[3, piece]
        weight = pieces[2, piece] / masses[own]
        # Of two parts, it is the lesser that lies more than a standard deviation from their mean.
        is_minor = (move - found[own, axis]) ** 2 > max(variances[own], apart**2)
        share = 1.0 if is_minor else values[other, -1]
        found[own, -1] += weight * share
        found[own, ndim + axis] += weight * share * move
        for a in range(ndim):
            if a != axis:
                found[own, a] += weight * values[other, a]
                found[own, ndim + a] += weight * values[other, a if is_minor else ndim + a]
    return masses
