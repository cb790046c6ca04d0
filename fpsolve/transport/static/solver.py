"""The optimal plan of the Monge–Kantorovich problem on a box, and its displacement interpolation.

The box may have periodic axes. The solver is multiscale: each Kantorovich potential starts from that on cells half as
fine. Time and memory are in proportion to the cells, and the cost is of second order in their width.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from fpsolve.linalg.geometric_multigrid import pair_sums
from fpsolve.mesh.crop import Crop
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.threads import in_parallel
from fpsolve.transport.moments import chord, moments_of
from fpsolve.transport.push_forward import push_masses
from fpsolve.transport.solution import DEFAULT_RULE, DiscreteCost, StoppingRule, TransportSolution
from fpsolve.transport.static.barycentric_projection import BarycentricProjection, barycentric_projections
from fpsolve.transport.static.dual_ascent import maximise_dual
from fpsolve.transport.static.kantorovich import Dual, KantorovichProblem, TransportPlan

if TYPE_CHECKING:
    from fpsolve.transport.static.monge_ampere import SmoothMap

_NEGLIGIBLE = 1e-14  # the mass that cutting a box to size may drop at each side
_FAINT = 1e-13  # a cell's mass, below which round-off blurs where it goes
_NOTICED = 1e-4  # the share of the cost that mean displacements may lack, before split cells move as two parts
_ERROR_PER_GAP = 2  # between the frames on two grids, which is about the error itself at first order
_COARSEST = 150  # cells
_PATIENCE = 50  # steps of the ascent
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class StaticSolution(TransportSolution):
    """The displacement interpolation ((1 − t) x + t T)♯μ. Each end is kept only within the box that holds its mass."""

    lattice: Lattice
    ends: tuple[Array, Array]
    boxes: tuple[Box, Box]
    problem: KantorovichProblem
    dual: Dual
    plan: TransportPlan
    cost: DiscreteCost
    coarse: "StaticSolution | None"  # on cells half as fine
    method = "static"

    @cached_property
    def _source_potential(self) -> Array:
        return self.problem.c_transform(self.dual.potential, self.lattice)[0]

    @cached_property
    def smooth_map(self) -> "SmoothMap | None":
        """Of second order, if both ends are smooth."""
        from fpsolve.transport.static.monge_ampere import refined_map

        return refined_map(self.lattice, *self.ends, -self._source_potential)

    def kantorovich_potential(self) -> Array:
        return 2 * self._source_potential.ravel()

    def target_potential(self) -> Array:
        """δW₂²/δρ₁, up to a constant. Where ρ₁ = 0 it is the c-transform."""
        problem, transform = self.problem, self._source_potential[self.boxes[0]]
        reverse = KantorovichProblem(problem.target, problem.target_cells, problem.source, problem.source_cells)
        potential = (
            reverse.c_transform(-transform, self.lattice)[0]
            - sum(line.widths.mean() ** 2 for line in self.lattice.lines) / 24
        )
        np.copyto(potential[self.boxes[1]], -self.dual.potential, where=problem.target > 0)
        return 2 * potential.ravel()

    def brenier_potential(self) -> Array | None:
        """ψ = |x|²/2 − vᶜ, which does not exist on a periodic axis."""
        if any(self.lattice.periodic):
            return None
        squares = (line.centres**2 + line.widths**2 / 12 for line in self.lattice.lines)  # the cells' means of x²
        return sum(self.lattice.along(axis, each / 2) for axis, each in enumerate(squares)) - self._source_potential

    @cached_property
    def _projections(self) -> tuple[BarycentricProjection, BarycentricProjection]:
        return barycentric_projections(self.problem, self.dual, self.plan)

    @cached_property
    def displacements(self) -> list[Array]:
        """(cell, axis) at each end. Where no mass shows the way, the potential's gradient does."""
        moves = -self.lattice.gradient(self._source_potential), np.zeros((*self.lattice.shape, self.lattice.ndim))
        if not self._projections[1].passing.all():
            potential = self.problem.double_c_transform(self.dual.potential)
            moves[1][self.boxes[1]] = -self.problem.target_cells.gradient(potential)
        for move, box, projection in zip(moves, self.boxes, self._projections, strict=True):
            np.copyto(move[box], projection.mean, where=(projection.passing > _FAINT)[..., None])
        return [move.reshape(-1, self.lattice.ndim) for move in moves]

    @cached_property
    def _parts(self) -> list[list[tuple[Array, Array]]]:
        """For each end, the masses and displacements of its bulk, and of split cells' minor parts if they count."""
        parts = []
        for end, projection in enumerate(self._projections):
            masses, mean = self.ends[end], self.displacements[end]
            split = np.nonzero((projection.minor_share > 0) & (projection.minor_share < 1 - 1e-9))
            index = [i + part.start for i, part in zip(split, self.boxes[end], strict=True)]
            cells = np.ravel_multi_index(index, self.lattice.shape)
            share = projection.minor_share[split][:, None]
            apart = projection.minor_moment[split] / share - mean[cells]
            lacking = masses[cells] @ np.sum(share / (1 - share) * apart**2, axis=1)  # energy that the means miss
            if lacking <= _NOTICED * self.cost.value:
                parts.append([(masses, mean)])
                continue
            minor, minor_move, bulk_move = np.zeros_like(masses), np.zeros_like(mean), mean.copy()
            minor[cells], minor_move[cells] = masses[cells] * share[:, 0], mean[cells] + apart
            bulk_move[cells] -= apart * share / (1 - share)
            parts.append([(masses - minor, bulk_move), (minor, minor_move)])
        return parts

    @cached_property
    def _end_weights(self) -> Array:
        """An end whose cells are split is poorly described by their mean displacements, which then lack energy."""
        energies = np.array([sum(m @ np.vecdot(move, move) for m, move in parts) for parts in self._parts])
        return 1 / (1 + ((energies.max() - energies) / (2 * self.lattice.cell_size**2)) ** 2)

    def displacement(self) -> Array:
        return self.displacements[0]

    def frame(self, time: float) -> tuple[Array, Array]:
        return (self.ends[int(time)], self.displacements[int(time)]) if time in (0, 1) else self._frames(time)[:2]

    def frame_error(self, time: float) -> float:
        return 0.0 if time in (0, 1) else self._frames(time)[2]

    @cached_property
    def _frames(self) -> Callable[[float], tuple[Array, Array, float]]:
        return cached_method(self._frame_with_error, 1)

    def _frame_with_error(self, time: float) -> tuple[Array, Array, float]:
        masses, velocity, disagreement = self._remapped(time)
        if self.smooth_map and (smooth := self.smooth_map.pushed(time, masses, velocity))[2] < disagreement:
            return smooth
        if not (coarse := self._comparison):
            return masses, velocity, 2.0
        gap = np.abs(halved_masses(self.lattice, masses) - coarse._remapped(time)[0]).sum()
        # Both grids and both ends may smear a straight edge alike.
        smeared = min(roughness(self.lattice, masses) / 2, float(np.abs(masses - self.ends[round(time)]).sum()))
        return masses, velocity, min(max(_ERROR_PER_GAP * float(gap) + disagreement, smeared), 2.0)

    def _remapped(self, time: float) -> tuple[Array, Array, float]:
        """Both ends are pushed forward to this time and blended, so that the path meets each of them smoothly.

        With the masses and the velocity comes the L1 distance between the two.
        """
        shares = np.array([1 - time, time]) * self._end_weights
        shares /= shares.sum()
        parcels = [(shares[end] * masses, move, time - end) for end in (0, 1) for masses, move in self._parts[end]]
        pushed = in_parallel(lambda parcel: push_masses(self.lattice, *parcel, self.lattice), parcels)
        masses, momentum = (reduce(np.add, parts) for parts in zip(*pushed, strict=True))
        count = len(self._parts[0])
        early, late = (reduce(np.add, (each for each, _ in part)) for part in (pushed[:count], pushed[count:]))
        disagreement = float(np.abs(early / max(early.sum(), 1e-300) - late / max(late.sum(), 1e-300)).sum())
        return masses / masses.sum(), momentum / np.maximum(masses, 1e-300)[:, None], disagreement

    @cached_property
    def _comparison(self) -> "StaticSolution | None":
        return self.coarse or _coarser(self.lattice, *self.ends)

    @property
    def coarser_costs(self) -> tuple[float, ...]:
        """Those on coarser grids, also of a problem so small that it needed none to start from."""
        return self.cost.coarser or ((self._comparison.cost.value,) if self._comparison else ())

    def moments_error(self, time: float, excess: Array) -> Array:
        """From the frame on cells half as fine. Mass that crosses a seam moves the moments by a whole period."""
        if not (coarse := self._comparison):
            return np.full_like(excess, np.inf)
        masses = coarse._remapped(time)[0]
        moments = moments_of(coarse.lattice, np.array([coarse.ends[0], masses, coarse.ends[1]]))
        crossing = np.zeros(self.lattice.ndim)  # the two grids may agree on it by luck
        for axis, line in enumerate(coarse.lattice.lines):
            if line.periodic:
                beside = coarse.lattice.marginal(masses, [axis])[0].take([-2, -1, 0, 1], mode="wrap")
                crossing[axis] = line.length * np.abs(np.diff(beside)).mean() / 24
        reach = np.outer(crossing, np.sqrt(moments[1, 1:].diagonal()))
        blur = np.diag([line.widths.mean() ** 2 / 12 for line in self.lattice.lines])
        return np.abs(moments[1] - chord(moments, time) - excess) + np.vstack([crossing, reach + reach.T + blur])


def solve_static(lattice: Lattice, source: Array, target: Array, rule: StoppingRule = DEFAULT_RULE) -> StaticSolution:
    """Between masses that each sum to 1. The caller judges the duality gap."""
    ends = source.reshape(lattice.shape), target.reshape(lattice.shape)
    boxes = _support(lattice, ends[0]), _support(lattice, ends[1])
    problem = KantorovichProblem(*_cropped(lattice, ends[0], boxes[0]), *_cropped(lattice, ends[1], boxes[1]))
    coarse = _coarser(lattice, *ends, rule) if max(problem.source.size, problem.target.size) > _COARSEST else None
    if lattice.ndim == 1 and not lattice.lines[0].periodic:
        potential = _quantile_potential(problem)
    else:
        potential = _prolonged_potential(coarse, problem) if coarse else _affine_potential(problem)
    area = sum(line.widths.mean() ** 2 for line in lattice.lines)

    def allowed_gap(plan: TransportPlan, step: int) -> float:
        """A gap is about the squared error of the map, and a twentieth of a cell is more than the grid knows."""
        share = rule.static_tolerance * min(0.2 + step / 12, 1)  # a smaller gap is taken if it comes quickly
        unseen = min(0.003 * area, 10 * rule.static_tolerance * plan.cost)
        if coarse:  # where the ascent is slow, a gap well within the grid's own error will do
            of_cells = min((step / _PATIENCE) ** 2, 1) * abs(plan.cost - coarse.cost.value) / 5
            unseen = max(unseen, min(of_cells, 20 * rule.static_tolerance * plan.cost))
        return max(share * plan.cost, unseen, 1e-13 * area)

    dual, plan = maximise_dual(problem, potential, allowed_gap, rule.static_iterations)
    gap = max(plan.value - dual.value, 0)
    # The dual is mostly the nearer side: the plan also pays for what rounding does to faint cells.
    value = max(plan.cost - 0.75 * gap, 0)
    cost = DiscreteCost(value, gap, (coarse.cost.value, *coarse.cost.coarser[:1]) if coarse else ())
    return StaticSolution(lattice, (source.ravel(), target.ravel()), boxes, problem, dual, plan, cost, coarse)


def halved(lattice: Lattice, source: Array, target: Array) -> tuple[Lattice, Array, Array]:
    """The same problem on cells joined in pairs, along every axis that has more than two."""
    return halved_cells(lattice), halved_masses(lattice, source), halved_masses(lattice, target)


def halved_cells(lattice: Lattice) -> Lattice:
    return lattice.coarsened(_long_axes(lattice))


def halved_masses(lattice: Lattice, masses: Array) -> Array:
    return reduce(pair_sums, _long_axes(lattice), masses.reshape(lattice.shape)).ravel()


def _long_axes(lattice: Lattice) -> list[int]:
    return [axis for axis, count in enumerate(lattice.shape) if count > 2]


def roughness(lattice: Lattice, masses: Array) -> float:
    """In L1, what the masses have from cell to cell that coarser cells would not show."""
    density = (masses / lattice.volumes).reshape(lattice.shape)
    fourth = (np.abs(np.diff(density, 4, axis)).sum() for axis in range(lattice.ndim) if lattice.shape[axis] > 4)
    return float(sum(fourth) / (6 * density.sum()))


def _coarser(
    lattice: Lattice, source: Array, target: Array, rule: StoppingRule = DEFAULT_RULE
) -> StaticSolution | None:
    """It is only a start and a measure of the error, so it gets fewer steps."""
    rule = replace(rule, static_iterations=max(rule.static_iterations // 5, min(rule.static_iterations, _PATIENCE)))
    return solve_static(*halved(lattice, source, target), rule) if max(lattice.shape) > 2 else None


def _support(lattice: Lattice, masses: Array) -> Box:
    box = []
    for axis, line in enumerate(lattice.lines):
        marginal = lattice.marginal(masses, [axis])[0]
        low, high = (int(np.searchsorted(np.cumsum(side), _NEGLIGIBLE)) for side in (marginal, marginal[::-1]))
        box.append(slice(0, line.cells) if line.periodic else slice(low, line.cells - high))
    return tuple(box)


def _cropped(lattice: Lattice, masses: Array, box: Box) -> tuple[Array, Lattice]:
    crop = Crop(lattice, np.array([(part.start, part.stop) for part in box]))
    return masses[box] / masses[box].sum(), crop.lattice


def _quantile_potential(problem: KantorovichProblem) -> Array:
    """On a line the optimal preimages are the quantiles, and each fixes the potential's step across its face."""
    (x,), (y,) = problem.source_cells.lines, problem.target_cells.lines
    preimages = np.interp(np.cumsum(problem.target[:-1]), np.append(0, np.cumsum(problem.source)), x.edges)
    potential = np.append(0, np.cumsum((preimages - (y.centres[1:] + y.centres[:-1]) / 2) * np.diff(y.centres)))
    return potential - potential @ problem.target


def _affine_potential(problem: KantorovichProblem) -> Array:
    """That of the Gaussian (Bures) map, which matches means and covariances, on the axes that have walls."""
    walled = [axis for axis, line in enumerate(problem.target_cells.lines) if not line.periodic]
    if not walled:
        return np.zeros(problem.target.shape)
    moments = []
    for masses, cells in ((problem.source, problem.source_cells), (problem.target, problem.target_cells)):
        (mean,), (covariance,) = cells.moments(masses.reshape(1, -1))
        covariance += np.diag([line.widths.mean() ** 2 / 12 for line in cells.lines])
        moments.append((mean[walled], covariance[np.ix_(walled, walled)]))
    (x_mean, x_spread), (y_mean, y_spread) = moments
    root = _square_root(y_spread)
    back = np.linalg.inv(root) @ _square_root(root @ x_spread @ root) @ np.linalg.inv(root)
    y = problem.target_cells.points[..., walled] - y_mean
    return y @ (x_mean - y_mean) + np.vecdot(y @ (back - np.eye(len(back))), y) / 2


def _square_root(matrix: Array) -> Array:
    values, vectors = scipy.linalg.eigh(matrix)
    return vectors * np.sqrt(np.abs(values)) @ vectors.T


def _prolonged_potential(coarse: StaticSolution, fine: KantorovichProblem) -> Array:
    problem, potential = coarse.problem, coarse.dual.potential
    if not problem.target.all():
        potential = np.where(problem.target > 0, potential, problem.double_c_transform(potential))
    return Interpolator(problem.target_cells, fine.target_cells)(potential.reshape(1, -1)).reshape(fine.target.shape)
