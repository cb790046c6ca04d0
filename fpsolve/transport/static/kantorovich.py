"""The Kantorovich problem on a box: its dual objective, which is below the cost, and a feasible plan, which is above.

For a Kantorovich potential v on the target, the c-transform is vᶜ(x) = min |x − y|²/2 + v(y) over y, and
W₂²/2 ≥ ∫vᶜ dμ − ∫v dν. The squared distance is a sum over the axes, so the minimum is taken along one axis at a time,
and mass moves to its place in one stage per axis. Each stage is a set of problems on lines.

The problem is semi-discrete: the source's cells are blocks and the target's are points. That makes the dual smooth, and
its gradient a push-forward with no aliasing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import assign, in_ranges, over_cells
from fpsolve.transport.static.one_dimensional import c_transform, masses_between, monotone_rearrangement

_MISPLACED = 1e-4  # of the cost; a potential that has converged misplaces less, unless the support has a gap
_WIDTH = 4  # of `in_ranges`, for each cell of a line


@dataclass(frozen=True, eq=False)
class Dual:
    """Any Kantorovich potential on the target's cells bounds W₂² from below, by `value`."""

    potential: Array
    value: float
    preimages: list[Array]  # per axis
    pushed: Array  # the push-forward of the source; less the target, it is half the gradient


@dataclass(frozen=True, eq=False)
class TransportPlan:
    """Of a feasible plan: `value` is its cost to the target's centres, and `cost` that to its whole cells."""

    value: float
    cost: float
    preimages: list[Array]  # of the potential that it follows


@dataclass(frozen=True, eq=False)
class KantorovichProblem:
    """Masses that sum to 1, on two boxes cut from one lattice."""

    source: Array
    source_cells: Lattice
    target: Array
    target_cells: Lattice

    def dual(self, potential: Array) -> Dual:
        transform, preimages = self.c_transform(potential, self.source_cells)
        pushed = self.source
        for axis, preimage in enumerate(preimages):
            pushed, _ = _masses_between(_to_back(pushed), self.source_cells.lines[axis], preimage)
        value = float(np.vdot(transform, self.source)) - float(np.vdot(potential, self.target))
        return Dual(potential, 2 * value, preimages, pushed)

    def c_transform(self, potential: Array, cells: Lattice) -> tuple[Array, list[Array]]:
        """Its mean over each of these `cells`, and each axis's preimages. Empty cells of the target do not count."""
        potential, preimages = np.where(self.target > 0, potential, np.inf), []
        for x, y in zip(cells.lines[::-1], self.target_cells.lines[::-1], strict=True):
            transform, preimage = _c_transform(_contiguous(potential).reshape(-1, y.cells), x, y)
            potential = transform.T.reshape(-1, *potential.shape[:-1])
            preimages.append(preimage)
        return _contiguous(potential), preimages[::-1]

    def double_c_transform(self, potential: Array) -> Array:
        """For each target cell, about the lowest potential at which its Laguerre cell would not grow."""
        transform, _ = self.c_transform(potential, self.source_cells)
        reverse = KantorovichProblem(self.target, self.target_cells, self.source, self.source_cells)
        lowest = -reverse.c_transform(-transform, self.target_cells)[0]
        return lowest + sum(line.widths.mean() ** 2 for line in self.target_cells.lines) / 24  # what averaging adds

    def plan(self, dual: Dual) -> TransportPlan:
        to_centres, to_cells, _ = zip(*self._rearrangements(dual.preimages, repaired=True, listed=False), strict=True)
        return TransportPlan(sum(to_centres), sum(to_cells), dual.preimages)

    def pieces(self, dual: Dual, plan: TransportPlan) -> list[Array]:
        """Per stage, as `monotone_rearrangement` lists them.

        The potential alone gives the smoother map. But one that is all but right can send any mass across a gap, or
        none, and then the feasible plan is taken.
        """
        repaired = self._misplaced(dual) > _MISPLACED * plan.cost
        preimages = plan.preimages if repaired else dual.preimages
        return [pieces for _, _, pieces in self._rearrangements(preimages, repaired, listed=True)]

    def _misplaced(self, dual: Dual) -> float:
        """About the cost of taking the mass that arrives to the target, or less.

        The marginals show a gap that runs right across. Any other shows in what the misplaced mass is worth under this
        potential. That is of first order in its error, so it counts for less.
        """
        cells, cost = self.target_cells, 0.0
        for axis, line in enumerate(cells.lines):
            pushed, wanted = (cells.marginal(masses, [axis]) for masses in (dual.pushed, self.target))
            before = _seam_flux(pushed, wanted) if line.periodic else np.zeros(1)
            cost += _rearrange(pushed, line, wanted, line, before)[1]
        return max(cost, 0.1 * abs(float(np.vdot(dual.potential, self.target - dual.pushed))))

    def _rearrangements(
        self, preimages: list[Array], repaired: bool, listed: bool
    ) -> Iterator[tuple[float, float, Array]]:
        """Follow the potential. After each stage, a repair gives the axes done the target's marginal.

        Matching each line afresh makes the loss second order in the potential's error, also across gaps in the target.
        """
        here = self.source
        for axis, (x, y) in enumerate(zip(self.source_cells.lines, self.target_cells.lines, strict=True)):
            here = _to_back(here)
            pushed, before = _masses_between(here, x, preimages[axis])
            there = self._repaired(pushed, axis) if repaired else pushed
            if repaired and x.periodic:
                before += _seam_flux(pushed.reshape(-1, y.cells), there.reshape(-1, y.cells))
            yield _rearrange(here, x, there, y, before, listed=listed)
            here = there

    def _repaired(self, pushed: Array, axis: int) -> Array:
        if axis == self.target.ndim - 1:
            return self.target
        line = self.target_cells.lines[axis]
        wanted = self.target.reshape(-1, line.cells, self.target_cells.strides[axis]).sum(axis=2)
        return _with_marginal(pushed, wanted, line.periodic)

    def hessian_weights(self, dual: Dual) -> list[Array]:
        """Per axis and target cell, the mass that a unit step in the potential sends across.

        The dual's Hessian is nearly the Laplacian with these weights: the linearised Monge–Ampère operator.
        """
        here, weights = self.source, list[Array]()
        for x, y, preimage in zip(self.source_cells.lines, self.target_cells.lines, dual.preimages, strict=True):
            here, *weights = (_masses_between(_to_back(values), x, preimage)[0] for values in (here, *weights))
            reach = preimage if x.periodic else np.clip(preimage, x.edges[0], x.edges[-1])
            weights.append(here / (np.maximum(np.diff(reach), 1e-3 * x.widths.min()).reshape(here.shape) * y.widths))
        return weights


def _period(line: Line) -> float:
    return line.length if line.periodic else 0.0


def _to_back(values: Array) -> Array:
    return _contiguous(values.transpose(*range(1, values.ndim), 0))


def _contiguous(values: Array) -> Array:
    return values if values.flags.c_contiguous else assign(np.empty(values.shape), values)


def _c_transform(rows: Array, x: Line, y: Line) -> tuple[Array, Array]:
    transform, preimages = np.empty((len(rows), x.cells)), np.empty((len(rows), y.cells + 1))

    def on_lines(some: slice) -> None:
        c_transform(rows[some], y.centres, x.edges, _period(x), transform[some], preimages[some])

    in_ranges(on_lines, len(rows), _WIDTH * y.cells)
    return transform, preimages


def _masses_between(masses: Array, line: Line, preimages: Array) -> tuple[Array, Array]:
    rows = masses.reshape(-1, line.cells)
    gathered, before = np.zeros((len(rows), preimages.shape[1] - 1)), np.zeros(len(rows))
    arguments = rows, line.edges, _period(line), preimages, gathered, before
    over_cells(masses_between, len(rows), *arguments, width=_WIDTH * line.cells)
    return gathered.reshape(*masses.shape[:-1], -1), before


def _rearrange(
    here: Array, x: Line, there: Array, y: Line, before: Array, *, listed: bool = False
) -> tuple[float, float, Array]:
    rows = here.reshape(-1, x.cells), x.edges, there.reshape(-1, y.cells), y.edges

    def on_lines(some: slice) -> tuple[float, float, Array]:
        pieces = np.empty((4, (some.stop - some.start) * (x.cells + y.cells + 1) if listed else 0))
        to_centres, to_cells, count = monotone_rearrangement(*rows, _period(x), before, pieces, some.start, some.stop)
        return to_centres, to_cells, pieces[:, :count]

    to_centres, to_cells, pieces = zip(*in_ranges(on_lines, len(rows[0]), _WIDTH * x.cells), strict=True)
    return sum(to_centres), sum(to_cells), np.hstack(pieces)


def _with_marginal(masses: Array, wanted: Array, periodic: bool) -> Array:
    """Shifted along the last axis, alike over the leading axes, so that the sum over those is `wanted`."""
    have, count = masses.reshape(-1, *wanted.shape).sum(axis=0), wanted.shape[1]
    goals, totals, turns = np.zeros((3, len(wanted), count + 1))
    goals[:, 1:], totals[:, 1:] = wanted.cumsum(axis=1), have.cumsum(axis=1)
    if periodic:
        turns, goals = np.divmod(goals + _seam_flux(have, wanted)[:, None], np.maximum(totals[:, -1:], 1e-300))
    numbers = Line("", np.arange(count + 1.0), periodic)
    preimages = np.array([np.interp(goal, total, numbers.edges) for goal, total in zip(goals, totals, strict=True)])
    preimages += count * np.clip(turns, -1, 2)
    if not periodic:
        preimages[:, 0] = 0
    preimages[:, -1] = preimages[:, 0] + count
    return _masses_between(masses, numbers, np.minimum(np.maximum.accumulate(preimages, axis=1), preimages[:, -1:]))[0]


def _seam_flux(have: Array, wanted: Array) -> Array:
    """Per ring, the mass to send back across the seam so that none has to cross the emptiest place."""
    emptiest = (wanted + np.roll(wanted, -1, axis=1)).argmin(axis=1)
    return np.cumsum(have - wanted, axis=1)[np.arange(len(have)), emptiest]
