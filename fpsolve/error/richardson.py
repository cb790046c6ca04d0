"""A case on several grids, combined on the stored one: by Richardson's extrapolation, where that is sound."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Generic, NamedTuple, cast

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import GREATEST_L1, l1_distance, richardson_error
from fpsolve.error.hierarchy import magnitudes, peak_sampling_error
from fpsolve.error.observable import (
    Observable,
    Observables,
    binding_error,
    grid_errors,
    measure,
    shared_error,
    with_errors,
)
from fpsolve.error.solution import Current, Observed, Solution
from fpsolve.error.tensor_hierarchy import grid_geometry_error
from fpsolve.integrators.state import AFRESH, Checkpoint, SolverState
from fpsolve.levels.concurrent import ConcurrentLevels
from fpsolve.levels.frames import Frames, Series
from fpsolve.levels.level import AnyLevel
from fpsolve.levels.transfer import Transfer
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.threads import Stream

# Cells per axis, as multiples of a base. The extrapolants of neighbouring smooth levels have errors in the ratio
# 1:4:16, as the rough levels do themselves.
SMOOTH, ROUGH = (8, 6, 4, 3), (4, 2, 1)


@dataclass(eq=False)
class ExtrapolationPlan(SolverState):
    """The levels have multiples of `base` cells per axis. The result has the `stored` shape."""

    base: Array
    stored: Array
    is_smooth: bool


class Combined(NamedTuple):
    frames: Frames  # on the stored grid, with the error of the levels
    sampling: Array  # the error of holding the mass in point values on the stored grid
    unresolved: Array  # the part of that which may be the levels' doing after all
    on_levels: Sequence[Frames]


class Extrapolation(Generic[AnyLevel]):
    """It extrapolates in a smooth case. In any other it takes the finest level.

    Levels that differ only `along` one axis show the error that comes of that axis. On the others they are coarsest.
    """

    def __init__(
        self,
        kind: type[AnyLevel],
        case: Case,
        times: Array,
        plan: ExtrapolationPlan,
        observables: Observables[AnyLevel],
        *,
        along: int | None = None,
    ) -> None:
        self._case, self._times, self._plan, self._extrapolates = case, times, plan, plan.is_smooth
        self._multiples = SMOOTH if plan.is_smooth else ROUGH
        is_refined = np.array([along in (None, axis) for axis in range(len(plan.base))])
        shapes = [np.where(is_refined, multiple, self._multiples[-1]) * plan.base for multiple in self._multiples]
        self.stored = kind(case, case.lattice.with_shape(np.where(is_refined, plan.stored, shapes[0])))
        lattices, finest = list(map(case.lattice.with_shape, shapes)), tuple((self._multiples[0] * plan.base).tolist())
        self._levels = [
            kind(case, each, leads=each is lattices[0], smooth_point=self._extrapolates, finest=finest)
            for each in lattices
        ]
        self._transfers = [level.transfer_to(self.stored) for level in self._levels]
        self._geometry_error = grid_geometry_error(case, self._levels[0]) if along is None else lambda masses: 0.0
        self._observables = cache(
            lambda level: observables(level, self.equilibrium if level is self.stored else level.equilibrium)
        )

    def solution(self) -> Solution[AnyLevel]:
        def blocks(since: Checkpoint) -> Stream[Observed]:
            yield from map(self.observed, self.blocks(since))

        return Solution("refined", self.stored, self.equilibrium, blocks, self.steady, self.current, self._plan)

    def blocks(self, since: Checkpoint = AFRESH) -> Stream[Combined]:
        times, steps = self._times, partial(self._levels[-1].plan_steps, self._levels[0], self.stored)
        cells = len(self.stored.parts) * max(self._levels[0].lattice.size, self.stored.lattice.size)
        with ConcurrentLevels(times, cells, steps, since, is_slow=self._levels[0].is_slow(times[-1])) as concurrent:
            earlier: Array | float = 0.0
            for frames, state in concurrent.together(self._levels):
                earlier = (block := self._combined(frames, state, earlier)).frames.absorbed[-1]
                yield block
                del block  # before the next is made

    def observed(self, block: Combined) -> Observed:
        scales = self.stored.mass_scales(block.on_levels)
        farthest = GREATEST_L1 if scales is None else GREATEST_L1 * scales
        whole = block.frames._replace(error=np.minimum(block.frames.error + block.sampling, farthest))
        return Observed(whole, self._series(block, [self._observables(each) for each in self._every]))

    def binding_error(self, block: Combined) -> Array | float:
        """Of the series that an accuracy bounds, which cost next to nothing to measure."""
        chosen = [[each for each in self._observables(level) if each.bound_by_accuracy] for level in self._every]
        return binding_error(chosen[0], self._series(block, chosen)) if chosen[0] else 0.0

    @cached_property
    def equilibrium(self) -> Array | None:
        """That of the late frames."""
        limit = self._at_rest.frames.masses[0] if not self._case.period and self._at_rest else None
        gibbs = self.stored.gibbs_of(limit if self._case.initial else None)
        return gibbs.masses if gibbs else limit

    def steady(self) -> Observed:
        assert self._at_rest
        best = self._at_rest.frames
        stored = best.masses if self.equilibrium is None else self.equilibrium[None]
        frames = best._replace(masses=stored, error=best.error + l1_distance(best.masses, stored))
        return self.observed(self._at_rest._replace(frames=frames))

    def current(self) -> Current:
        domain, seen = self.stored.domain, []
        lattice, volumes = domain.lattice, np.tile(domain.volumes, states := len(self.stored.parts))
        for level in self._levels[:3]:
            parts = np.where(np.tile(level.domain.inside, states), level.current().reshape(-1, lattice.ndim).T, np.nan)
            seen.append(np.nan_to_num(Interpolator(level.lattice, lattice, 0.003 * np.nanmax(np.abs(parts)))(parts)))
        best, second = self._extrapolated(seen[0], seen[1], 0), self._extrapolated(seen[1], seen[2], 1)
        misses, flux = np.linalg.norm(best - second, axis=0), (best * (volumes > 0)).T.reshape(*self.stored.shape, -1)
        sizes = magnitudes(flux).ravel()
        peak_error = misses[sizes >= 0.9 * sizes.max()].max() + peak_sampling_error(domain, flux)
        return Current(flux, float(misses @ volumes / volumes.sum() / 2), float(peak_error))

    @property
    def _every(self) -> list[AnyLevel]:
        return [self.stored, *self._levels]

    @cached_property
    def _at_rest(self) -> Combined | None:
        limits = [level.at_rest() for level in self._levels if level.has_limit]
        return self._combined(limits) if len(limits) == len(self._levels) else None

    def _combined(
        self, frames: Sequence[Frames], state: SolverState | None = None, earlier: Array | float = 0.0
    ) -> Combined:
        """`earlier` is what the sinks had absorbed in the frame before."""
        fine, coarse = frames[:2]
        absorbed = self._extrapolated(fine.absorbed, coarse.absorbed, 0)
        outflow = self._extrapolated(fine.outflow, coarse.outflow, 0)
        # What a far tail brings to a sink is so much more on coarse cells that its extrapolation can fall in time.
        rising = np.maximum.accumulate(np.maximum(absorbed, earlier))
        absorbed = np.where(self._case.terms.sink_signs, rising, absorbed)
        if (scales := self.stored.mass_scales(frames)) is None and self._case.terms.reinjections:
            left, units = fine.masses.sum(axis=1), np.ones(len(absorbed))  # such a case is not extrapolated
        elif scales is None:
            absorbed, outflow = np.maximum(absorbed, 0), np.maximum(outflow, 0)
            absorbed /= np.maximum(absorbed.sum(axis=1, keepdims=True), 1)
            left, units = 1 - absorbed.sum(axis=1), np.ones(len(absorbed))
        else:
            left, units = self._extrapolated(fine.masses.sum(axis=1), coarse.masses.sum(axis=1), 0) / scales, scales
        approximations = self._approximations([each.divided_by(scales).masses for each in frames])
        totals = [np.maximum(each.sum(axis=1), 1e-300) for each in approximations]
        # Scaling hides the error in a mass that is the same on every level, but not in one that drains.
        wanted = [left, *(total / totals[0] * left if absorbed.size else left for total in totals[1:])]
        best, second, third = (
            each * (mass / total)[:, None] for each, mass, total in zip(approximations, wanted, totals, strict=True)
        )
        solving = self._richardson_error(l1_distance(best, second), l1_distance(second, third))
        solving = (solving + self._geometry_error(fine.divided_by(scales).masses)) * units + fine.error
        if scales is not None:
            best *= scales[:, None]
        # Extrapolated, the totals are what the true density's values at these centres sum to.
        drift = (totals[0] - totals[1]) / 3
        if fine.time[0] == 0 and self._case.time and not self._case.starts_periodic:
            best[0] = self.stored.start
        combined = Frames(fine.time, best, absorbed, outflow, solving, state, fine.step_errors)
        sampling = np.abs(totals[0] + drift - left) * units + self.stored.storage_error(best)
        return Combined(combined, sampling, np.abs(drift) * units, frames)

    def _series(self, block: Combined, observables: Sequence[Sequence[Observable]]) -> Series:
        """Measured on the stored frames. The levels' own values, extrapolated, tell how far off that is."""

        def error(numbers: list[Array]) -> Array:
            stored, *values = numbers
            if self._extrapolates:
                values = [self._extrapolated(*pair, place) for place, pair in enumerate(pairwise(values))]
            best, second, third = values
            return np.abs(stored - best) + self._richardson_error(np.abs(best - second), np.abs(second - third))

        on_stored = [each for each in observables[0] if not (each.looks_within_cells or block.on_levels[0].cycle)]
        every = [
            measure(*pair) for pair in zip([on_stored, *observables[1:]], [block.frames, *block.on_levels], strict=True)
        ]
        with np.errstate(invalid="ignore"):
            for name in [name for name in every[1] if name not in every[0] and name in every[2]]:
                best = self._extrapolated(fine := every[1][name], every[2][name], 0)
                every[0][name] = np.where(np.isfinite(best), best, fine)
        scales = self.stored.mass_scales(block.on_levels)
        finest, l1 = block.on_levels[0].divided_by(scales), block.frames.divided_by(scales).error
        shared = shared_error(self._levels[0], finest, self._geometry_error, l1)
        return with_errors(observables[0], block.frames, every[0], grid_errors(every[0], every, error), shared)

    def _richardson_error(self, gap: Array, coarser_gap: Array) -> Array:
        if self._extrapolates:
            return richardson_error(gap, coarser_gap, (2**0.5, 2**0.5), (1, 4), erratic=True)
        return richardson_error(gap, coarser_gap, (2, 2), (0.5, self._case.terms.order), erratic=True)

    def _extrapolated(self, fine: Array, coarse: Array, place: int) -> Array:
        ratio = self._multiples[place] / self._multiples[place + 1]
        return fine + (fine - coarse) / (ratio**2 - 1) if self._extrapolates else fine

    def _approximations(self, masses: Sequence[Array]) -> list[Array]:
        if not self._extrapolates:
            return [move(frames) for move, frames in zip(self._transfers, masses, strict=True)]
        # Richardson's rule in the logarithm; the bound acts only on noise in the far tails.
        moves = cast(list[Transfer], self._transfers)
        logs = [move.log_density(frames) for move, frames in zip(moves, masses, strict=True)]
        pairs = zip(pairwise(logs), pairwise(self._multiples), strict=True)
        return [moves[0].masses_of(_extrapolated_logs(a, b, (m / n) ** 2 - 1)) for (a, b), (m, n) in pairs]


@kernel
def _extrapolated_logs(fine: Array, coarse: Array, divisor: float) -> Array:
    logs = np.empty_like(fine)
    for frame in range(len(fine)):
        for i in range(fine.shape[1]):
            logs[frame, i] = fine[frame, i] + min(max((fine[frame, i] - coarse[frame, i]) / divisor, -1.0), 1.0)
    return logs
