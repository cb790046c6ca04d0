"""A finite range of velocities is a cut. What it costs comes from two pilot runs, in that range and in a wider one.

They are made only if so much mass lies beside the cut that it could matter beside the error of the cells.
"""

import operator
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import GREATEST_L1
from fpsolve.errors import InputError, SolverError
from fpsolve.fields.field import ZERO
from fpsolve.levels.frames import Series
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.problems.job import Block, Job
from fpsolve.problems.linear.solver import prepare_pilot
from fpsolve.problems.phase_space.pilot import PilotRun
from fpsolve.problems.truncation.boxes import widened
from fpsolve.problems.truncation.errors import Pilots
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.runtime.remote import RemoteArray
from fpsolve.runtime.threads import Stream

_NEGLIGIBLE = 0.02  # the mass beside the cut, over the error of the cells
_ERROR_PER_CHANGE = 1.5
_SOME, _MUCH = 1e-5, 3e-3  # of the mass beside the cut, from which the range is doubled for a rate, or tripled
_FEW_CELLS = 4096  # up to which a coarser grid may be too coarse to show the cut in a steady state
_SHARE_OF_ACCURACY = 0.2


class VelocityCut:
    """`counted` are the sides of infinite ranges, whose cuts are in the job's errors already."""

    def __init__(self, case: Case, job: Job, counted: Collection[str]) -> None:
        self._sides = [side for side in case.space.sides if side.name not in counted and is_velocity_cut(case, side)]
        self._case, self._job, self._lattice = case, job, Lattice(job.domain.lattice.lines)

    def counted_in_job(self, first: int) -> Job:
        """The job's frames begin at `first`."""
        job = self._job
        if not self._sides:
            return job
        changes = self._dataset_changes()
        added = {name: job.datasets[name] + change for name, change in changes.items() if name in job.datasets}
        if self._case.solver.accuracy and not self._case.time:
            self._require_accuracy(added.get("equilibrium_error", 0), changes.get("equilibrium_error", 0))
        return replace(job, datasets=job.datasets | added, frames=self._frames(first))

    @cached_property
    def _pilot(self) -> PilotRun:
        return PilotRun.coarse(self._case, self._lattice)

    def _beside(self, lattice: Lattice, masses: Array) -> float:
        """The mass in the cells at the cut."""
        return sum(float(masses[lattice.cells_at(side)].sum()) for side in self._sides)

    def _beside_and_all(self, densities: Array) -> Array:
        """The same of one frame, which may lie on devices, and its whole mass."""
        factors = enumerate(self._lattice.volume_factors())
        masses = reduce(operator.mul, (self._lattice.along(axis, each) for axis, each in factors), densities[0])
        return namespace_of(masses).stack([sum(side.outermost(masses).sum() for side in self._sides), masses.sum()])

    def _dataset_changes(self) -> Series:
        datasets, case, steady = self._job.datasets, self._case, self._job.datasets.get("equilibrium")
        if isinstance(steady, RemoteArray):
            beside, total = steady.reduced(self._beside_and_all)
        else:
            beside, total = (0.0, 0.0) if steady is None else self._beside_and_all(steady[None])
        share = beside / (total or 1)
        if datasets.keys() & {"eigenvalues", "passage_time"}:
            if steady is None and (mode := self._pilot.slowest_mode) is not None:
                share = self._beside(self._pilot.lattice, mode)
            if (steady is None and self._pilot.slowest_mode is None) or self._moves_rates(share):
                return self._changes(case, np.zeros(1), max(_widening(share), 0.5 * (share > _SOME)))[0]
        if steady is None or beside <= _NEGLIGIBLE * datasets["equilibrium_error"]:
            return {}
        if case.analysis.of_steady_state:
            return self._changes(case, np.zeros(1), _widening(share))[0]
        without_rates = (
            case.with_options(analysis=case.analysis.without_rates().model_copy(update={"steady_state": True}))
            if case.analysis.asks_for_rates
            else case
        )
        return self._changes(without_rates, np.zeros(1), _widening(share))[0]

    def _moves_rates(self, share: float) -> bool:
        """Even a tiny share of the mass matters to a slow rate, if its paths reach the cut as often as they escape."""
        datasets, generator = self._job.datasets, self._pilot.level.scheme.first_order
        errors = [datasets[f"{name}_error"][datasets[name] > 0] for name in ("eigenvalues", "rate") if name in datasets]
        if 0 < (time := datasets.get("longest_passage_time", 0)) < np.inf:
            errors.append(datasets["longest_passage_time_error"] / time**2)
        at_cut = np.concatenate([self._pilot.lattice.cells_at(side) for side in self._sides])
        least = np.concatenate([[np.inf], *errors], axis=None).min()
        return bool(share * np.median(generator.exit_rates[at_cut]) > _NEGLIGIBLE * least)

    def _frames(self, first: int) -> Stream[Block]:
        with closing(self._job.frames) as blocks:
            for block in blocks:
                series, rows = block.series, slice(first, first := first + block.frames)
                assert self._case.times is not None
                beside = self._most_beside.take(np.searchsorted(self._pilot.times, self._case.times[rows]), mode="clip")
                if (matters := self._case.mass * beside > _NEGLIGIBLE * series["error"]).any():
                    before = series["error"]
                    for name in series.keys() & self._series_changes.keys():
                        series[name] = series[name].copy()
                        series[name][matters] += self._series_changes[name][rows][matters]
                    self._require_accuracy(series["error"], series["error"] - before)
                    if not self._case.terms.has_sources:
                        series["error"] = np.minimum(series["error"], GREATEST_L1 * self._case.mass)
                yield block
                del block, series  # before the next frame is made

    @cached_property
    def _most_beside(self) -> Array:
        """The most mass that has lain at the cut by each time that the pilot reaches."""
        return np.maximum.accumulate([self._beside(self._pilot.lattice, masses) for masses in self._pilot.frames()])

    @cached_property
    def _series_changes(self) -> Series:
        case = self._case
        if case.analysis.asks_for_rates:
            case = case.with_options(analysis=case.analysis.without_rates())
        return self._changes(case, self._pilot.times[: len(self._most_beside)], _widening(self._most_beside[-1]))[1]

    def _changes(self, case: Case, times: Array, widening: float) -> tuple[Series, Series]:
        """What to add to the errors of the datasets, and of the series if there are several `times`."""
        is_cheap = len(times) == 1 and self._lattice.size <= _FEW_CELLS
        for lattice in [self._lattice] if is_cheap else [self._pilot.lattice, self._lattice]:
            wider, offsets = widened(lattice, self._sides, widening)
            try:
                narrow, wide = (prepare_pilot(case, each, times) for each in (lattice, wider))
                pilots = Pilots(case, narrow, wide, offsets, times)
                datasets, series = pilots.changes()[:2] if len(times) > 1 else (pilots.dataset_changes(), {})
            except InputError:  # a set may fall between coarse centres, or a coefficient end with the range
                continue
            except SolverError:
                if lattice is self._lattice:
                    raise
                continue
            return _as_errors(datasets), _as_errors(series)
        return {}, {}

    def _require_accuracy(self, error: Array | float, of_cut: Array | float) -> None:
        if (goal := self._case.solver.accuracy) and np.any((error > goal) & (of_cut > _SHARE_OF_ACCURACY * goal)):
            name = self._lattice.names[self._sides[0].axis]
            cause = f"cannot be met, since the cut in {name} costs {np.max(of_cut):.1e} by itself"
            raise SolverError(f'{cause}; widen its range, or make that ["-inf", "inf"]', "solver.accuracy")


def is_velocity_cut(case: Case, side: Boundary) -> bool:
    """Where a drift states the equation, a velocity may really end: at a stated wall, or where its noise does."""
    flux, stated = case.terms.flux, case.kinds_at(side)
    if side.axis not in flux.velocity_axes.values() or (stated and not (flux.inertia and stated == {"reflecting"})):
        return False
    noise = (flux.tensor or {}).get((side.axis, side.axis), ZERO)
    if flux.inertia or noise.table or noise.depends_on_time:
        return True
    return bool(np.any(noise.at_points(case.lattice.boundary_points(side)) > 0))


def _widening(share: float) -> float:
    """Of a range's length, on each side, for this share of the mass beside the cut."""
    return 1.0 if share > _MUCH else 0.25


def _as_errors(changes: Series) -> Series:
    return {name: _ERROR_PER_CHANGE * change for name, change in changes.items()}
