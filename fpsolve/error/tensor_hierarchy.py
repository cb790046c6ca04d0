"""The grid hierarchy of a tensor grid: two more grids, whose answers give a Richardson estimate of its error."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import GREATEST_L1, corrected_for_saturation, l1_distance, richardson_error
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.errors import InputError
from fpsolve.fields.cell_values import cells_cut_by_jumps
from fpsolve.fields.field import Field
from fpsolve.levels.level import AnyLevel, Level
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import staircase_error, sticking_error

_CHEAP = 20_000  # cells, up to which a grid twice as fine is solved as well
_CHEAP_FOR_WALLED_TABLES = 300_000  # which lose their narrow passages when coarsened
_CHEAP_FOR_STEPS = 4200
_MOST_GAIN = 10  # of a cut cell, over its mass; noise that vanishes would make it infinite
_STEEP = 8  # the ratio of neighbouring masses that marks a front
_FEW_FOR_RATES = 90  # cells on an axis, below which much coarser ones give a high-order flux meaningless slow rates
_FEW = 15  # cells on an axis, below which it is refined rather than coarsened
# Doubling five axes or more would cost 32 times the run or more, so their grids lie closer together.
_MANY_AXES, _FEW_OF_MANY, _CLOSE_STEP = 5, 10, 0.8


class TensorHierarchy(GridHierarchy[AnyLevel]):
    @cached_property
    def levels(self) -> list[AnyLevel]:
        return _levels(self._case, self.own, self._rough) or [self.own]

    @cached_property
    def _rough(self) -> bool:
        return (
            self.own.domain.has_walls
            or bool(self.own.edges)
            or self.own.has_rough_start
            or any(value.may_jump for value in self._case.terms.coefficients if not value.key.endswith(".potential"))
        )

    @property
    def _has_fronts(self) -> bool:
        return self._case.terms.nonlinear is not None and not self._case.terms.flux.has_noise

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return [(0, 1), (1, 2), (3, 1)][: len(self.levels) - 1]

    @property
    def most_cells(self) -> int:
        shape, has_finer = self.own.lattice.shape, _has_finer_level(self._case, self.own)
        return len(self.own.parts) * math.prod(_refined(n, len(shape)) if has_finer else n for n in shape)

    def error(self, gap: Callable[[int, int], Array], *, erratic: bool = False) -> Array:
        if len(self.levels) == 1:
            return np.array(np.inf)
        place, gaps = self.levels.index(self.own), [gap(a, b) for a, b in self._pairs]
        ratios, best = (_ratio(*self.levels[:2]), _ratio(*self.levels[1:3])), self.own.order
        erratic = erratic or self._has_fronts
        error = richardson_error(gaps[0], gaps[1], ratios, (0.5, best), erratic=(self._rough or erratic) and place == 0)
        if self.own.space.ndim >= _MANY_AXES and (span := math.prod(ratios)) < 3:
            # Close grids tell their order poorly, and magnify noise. The first order over their whole span is enough.
            error = np.minimum(error, (gaps[0] + gaps[1]) / (span - 1))
        error = error + sum(gaps[:place])
        if erratic and place == 1:  # the finer level may agree by luck
            error = np.maximum(error, gaps[1] / (ratios[1] ** best - 1))
        if len(gaps) > 2:  # of the axes with few cells: an eighth more than the second order implies
            error = error + 1.125 * gaps[2] / (1 - _ratio(self.levels[3], self.levels[1]) ** -2)
        return error

    @cached_property
    def geometry_error(self) -> Callable[[Array], Array | float]:
        own: Any = self.own
        return own.geometry_error() if own.pilot else grid_geometry_error(self._case, own)

    def interpolated(self, values: Array, source: int, target: int) -> Array:
        allowance = 0.003 * float(np.nanmax(np.abs(values), initial=0))
        return Interpolator(self.levels[source].lattice, self.levels[target].lattice, allowance)(values[None])[0]

    def distances(self) -> Callable[[Sequence[Array]], Array]:
        transfers = {(a, b): self.levels[a].transfer_to(self.levels[b]) for a, b in self._pairs}
        geometry_error, place = self.geometry_error, self.levels.index(self.own)

        def measure(masses: Sequence[Array]) -> Array:
            error = self.error(lambda a, b: l1_distance(transfers[a, b](masses[a]), masses[b]))
            if self._has_fronts:
                error = np.maximum(error, _front_error(self.own.lattice, self.own.summed(masses[place])))
            error = (
                corrected_for_saturation(error) if place else error
            )  # from coarser grids alone, it overstates by then
            return np.minimum(error + geometry_error(masses[place]) + np.zeros(len(masses[place])), GREATEST_L1)

        return measure


def grid_geometry_error(case: Case, level: Level) -> Callable[[Array], Array | float]:
    """The `staircase_error` of walls, and that of jumps in an Itô diffusion D, across which D·P is continuous.

    The `sticking_error` and the level's `subgrid_error` count too.
    """
    lattice, of_walls, cuts = level.lattice, [staircase_error(*part) for part in level.parts], []
    of_sticking = sticking_error(*level.parts[0])
    for value in case.terms.coefficients:
        if value.key.endswith(".diffusion") and len(cells := cells_cut_by_jumps(value, lattice)):

            def inverse(points: Sequence[Array], _: object = None, value: Field = value) -> Array:
                return 1 / np.maximum(value.at_points(points), 1e-300)

            gains = lattice.cell_means(inverse, cells) / inverse(lattice.centres).ravel()[cells] - 1
            cuts.append((cells, np.minimum(gains, _MOST_GAIN)))

    def measure(masses: Array) -> Array | float:
        masses = level.summed(masses)
        changes = (masses[:, cells] * gains for cells, gains in cuts)
        errors = [np.maximum(np.abs(each.sum(axis=1)), np.linalg.norm(each, axis=1)) for each in changes]
        return (
            reduce(np.maximum, (each(masses) for each in of_walls))
            + np.max(errors, axis=0, initial=0)
            + of_sticking(masses)
            + level.subgrid_error(masses)
        )

    return measure


def _front_error(lattice: Lattice, masses: Array) -> Array:
    """A front that is steeper than a ramp may lie anywhere in its cell, and grids can agree on it by luck."""
    total = np.zeros(len(masses))
    for axis in range(lattice.ndim):
        shares = lattice.marginal(masses, [axis])
        for way in (shares, shares[:, ::-1]):
            ahead, front, behind, further = way[:, :-3], way[:, 1:-2], way[:, 2:-1], way[:, 3:]
            total += np.sum(np.clip(2 * behind - front - further, 0, front) * (front > _STEEP * ahead), axis=1)
    return total


def _has_finer_level(case: Case, own: Level) -> bool:
    cheap = _CHEAP_FOR_WALLED_TABLES if own.domain.has_walls and case.terms.flux.potential.table else _CHEAP
    cheap = _CHEAP_FOR_STEPS if own.is_stepped else cheap
    return own.lattice.size * (1 << own.lattice.ndim) <= cheap or max(own.lattice.shape) < _few(own.lattice.ndim)


def _few(ndim: int) -> int:
    return _FEW if ndim < _MANY_AXES else _FEW_OF_MANY


def _refined(cells: int, ndim: int) -> int:
    return 2 * cells if ndim < _MANY_AXES else min(2 * cells, cells + 2 * max(cells // 8, 1))


def _levels(case: Case, own: AnyLevel, rough: bool) -> list[AnyLevel] | None:
    """Three levels from fine to coarse, `own` among them. A narrow start or a singularity can make a grid unusable.

    A finer grid tells most, but is affordable only for small cases. Axes with few cells cannot be coarsened either, so
    a fourth level refines those on the second.
    """
    lattice, walled = own.lattice, own.domain.has_walls
    candidates, few = [], _few(ndim := lattice.ndim)
    if _has_finer_level(case, own) and ndim < _MANY_AXES:
        candidates += [
            [[_scaled(n, scale, walled) for n in lattice.shape] for scale in (top, top / 2, top / 4)] for top in (2, 4)
        ]
    elif _has_finer_level(case, own):
        finer = [_refined(n, ndim) for n in lattice.shape]
        coarser = [max(2 * n - fine, (n + 1) // 2) for n, fine in zip(lattice.shape, finer, strict=True)]
        candidates += [
            [finer, list(lattice.shape), coarser],
            [[_refined(n, ndim) for n in finer], finer, list(lattice.shape)],
        ]
    if max(lattice.shape) >= few:
        is_close = any(few <= n < _FEW for n in lattice.shape)
        for step in (_CLOSE_STEP if is_close else _step(case, own, rough), 0.7, 0.85):
            shapes = [[n if n < few else _scaled(n, step**k, walled) for n in lattice.shape] for k in range(3)]
            mixed = [_refined(n, ndim) if n < few else each for n, each in zip(lattice.shape, shapes[1], strict=True)]
            candidates.append([*shapes, mixed] if min(lattice.shape) < few else shapes)
    for shapes in candidates:
        with suppress(InputError):
            first = shapes.index(list(lattice.shape))
            return [own if i == first else own.on(lattice.with_shape(s)) for i, s in enumerate(shapes)]
    return None


def _step(case: Case, own: Level, rough: bool) -> float:
    """Halving keeps walls and jumps on faces. A barely resolved smooth case needs smaller steps to stay meaningful."""
    if own.order > 2:
        is_delicate = case.terms.flux.has_noise and (not case.time or max(own.lattice.shape) < _FEW_FOR_RATES)
        return 0.8 if is_delicate else 2 / 3
    if rough or not (own.gibbs or case.time):
        return 1 / 2
    many = np.array(own.lattice.shape) >= _FEW
    limit = own.gibbs.masses if own.gibbs else own.start
    coarseness = np.array([sharpness(own.lattice, own.start), sharpness(own.lattice, limit), own.mean_peclet()])[
        :, many
    ].max()
    return float(np.clip(math.sqrt(max(coarseness / 1.7, 10 / np.array(own.lattice.shape)[many].min())), 1 / 2, 3 / 4))


def sharpness(lattice: Lattice, masses: Array) -> Array:
    """Per axis, about a cell's width over that of the density's peaks."""
    marginals = (lattice.marginal(masses, [axis]).sum(axis=0) / line.widths for axis, line in enumerate(lattice.lines))
    return np.sqrt([np.abs(np.diff(density, 2)).sum() / (density.sum() or 1) for density in marginals])


def _ratio(fine: Level, coarse: Level) -> float:
    """Of the cell sizes, over the axes that differ. Between close grids, the least is the safe one."""
    ratios = [a / b for a, b in zip(fine.lattice.shape, coarse.lattice.shape, strict=True) if a > b] or [2]
    return float(math.prod(ratios) ** (1 / len(ratios)) if fine.lattice.ndim < _MANY_AXES else min(ratios))


def _scaled(cells: int, scale: float, walled: bool) -> int:
    if scale >= 1 or walled or cells % 2 or cells * scale < 8:
        return max(1, int(cells * scale))
    return 2 * round(cells * scale / 2)  # an even count keeps centres off the middle, where singularities sit
