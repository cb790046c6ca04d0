"""What a cut adds to each error, from two pilot runs on the same coarse cells, in the box and in a wider one."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.schema import SPACE, dimensions_of
from fpsolve.diagnostics.entropy.kl_history import gibbs_domain
from fpsolve.errors import SolverError
from fpsolve.levels.frames import Series
from fpsolve.problems.job import Block, Job
from fpsolve.problems.truncation.boxes import grown, open_sides, pilot, pilot_times
from fpsolve.results.record import domain_datasets
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream
from fpsolve.stationary.spectral_gap import spectral_gap

# The mass gets half as much room again. An error that falls only as 1/length then shows a third of itself.
_WIDENING, _ERROR_PER_CHANGE = 0.5, 3
_HEAVY = 0.003  # of the spread; where a widening moves a moment by more, a second shows how slowly it converges
_DIVERGENCES = ("kl_error", "l1_error", "fisher_error")
_MOST_EFFECT = 100  # in L1, over the mass beyond the cut. A larger change comes of the pilots' own steps or iterations.


@dataclass(frozen=True)
class CutErrors:
    """By the names of the errors that they add to. `series` are at the case's own frames."""

    datasets: Series
    series: Series
    of_pilot: Series  # the narrow pilot's datasets, and the greatest `error` of its later frames
    of_gap: float  # the spectral gap, which `check` finds from the stored cells
    mass: float  # the most that the narrow pilot holds

    def added_to(self, job: Job, first: int) -> Job:
        """The job's frames begin at `first`."""
        added = {name: job.datasets[name] + error for name, error in self.datasets.items() if name in job.datasets}
        return replace(job, datasets=job.datasets | added, frames=self._added(job.frames, first))

    def _added(self, blocks: Stream[Block], first: int) -> Stream[Block]:
        with closing(blocks):
            for block in blocks:
                series, rows = block.series, slice(first, first := first + block.frames)
                added = {name: series[name] + error[rows] for name, error in self.series.items() if name in series}
                yield block._replace(series=series | added)


def cut_errors(case: Case, box: Array, shape: Array, prepare: Callable[[Case], Job]) -> CutErrors:
    pilots, wide_box, wide_shape = _pilots(case, box, shape, prepare)
    datasets, series, grid_error = pilots.changes()
    factors: dict[str, Array] = {}
    if heavy := pilots.heavy_moments(first := datasets | series):
        farther = _pilots(case, wide_box, wide_shape, prepare)[0].changes()
        for name in heavy.keys() & (second := farther[0] | farther[1]).keys():
            # The changes of further widenings form a geometric series.
            ratio = np.where(heavy[name], second[name] / (first[name] + 1e-300), 0)
            total = np.maximum(1 / (1 - np.minimum(ratio, 0.99)), _ERROR_PER_CHANGE)
            factors[name] = np.where(ratio < 0.99, total, np.inf)
    datasets, series = (
        {name: factors.get(name, _ERROR_PER_CHANGE) * change for name, change in changes.items()}
        for changes in (datasets, series)
    )
    of_pilot = pilots.narrow.datasets | {"error": np.array(grid_error)}
    return CutErrors(datasets, series, of_pilot, _ERROR_PER_CHANGE * pilots.change_of_gap(), pilots.mass or case.mass)


def _pilots(case: Case, box: Array, shape: Array, prepare: Callable[[Case], Job]) -> tuple["Pilots", Array, Array]:
    """With the box and the shape of the wider one."""
    is_open, cells = open_sides(case), shape[:, None]
    added = np.ceil(_WIDENING * is_open * cells / np.maximum(is_open.sum(axis=1, keepdims=True), 1)).astype(int)
    times = np.zeros(0) if case.times is None else pilot_times(case)
    time, wider = {"at": times} if len(times) else None, (grown(box, added / cells), shape + added.sum(axis=1))
    narrow, wide = (prepare(pilot(case, *each, time=time)) for each in ((box, shape), wider))
    return Pilots(case, narrow, wide, added[:, 0], times), *wider


class Pilots:
    """Two runs with frames at these `times`. Along each axis, the wide one has `offsets` cells before the other's."""

    def __init__(self, case: Case, narrow: Job, wide: Job, offsets: Array, times: Array) -> None:
        self._frames, self._times, self.narrow, self._wide = case.times, times, narrow, wide
        self._marginals, shape = list(case.marginal_axes), narrow.domain.space.shape
        self._common = tuple(slice(first, first + count) for first, count in zip(offsets, shape, strict=True))
        self._volumes = wide.domain.volumes.reshape(wide.domain.space.shape)
        self.mass = float(narrow.datasets.get("steady_mass", case.initial_mass))
        self._covariances = {"steady_": narrow.datasets.get("steady_covariance", np.ones((1, 1)))}

    def changes(self) -> tuple[Series, Series, float]:
        """Of the datasets, and of the series at the case's frames; and the narrow pilot's error in its later frames."""
        datasets = self.dataset_changes()
        if self._frames is None or not (rows := list(self._frame_changes())):
            return datasets, {}, np.inf
        changes = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        grid_error = changes.pop("grid_error")[len(rows) // 2 :].max()
        share = min(1, _MOST_EFFECT * changes.pop("beyond").max() / max(changes["error"].max(), 1e-300))
        # A reference is scaled to the mass 1 within the box, so its own tails count, however little mass they meet.
        of_reference = _MOST_EFFECT * changes.pop("reference_beyond").max()
        shares = {
            name: min(1, share + of_reference / max(changes["l1_error"].max(), 1e-300))
            for name in _DIVERGENCES
            if of_reference
        }
        datasets |= {name: share * change for name, change in datasets.items() if name.startswith(("w2", "cost"))}
        # Each frame takes the larger change of the pilots' two nearest.
        nearest = np.searchsorted(self._times, self._frames, "right") - 1, np.searchsorted(self._times, self._frames)
        series = {
            name: shares.get(name, share) * np.max([change.take(k, 0, mode="clip") for k in nearest], 0)
            for name, change in changes.items()
        }
        series |= {f"{name}_error": series["error"] for name in self._marginals}
        self._covariances[""] = series.pop("covariance") / (share or 1)
        return datasets, series, grid_error

    def heavy_moments(self, changes: Series) -> Series:
        """Which entries the widening moves by much of the density's spread, for each moment that has any."""
        found = {}
        for prefix, covariance in self._covariances.items():
            spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
            for name, scale in (("mean", spread), ("covariance", spread[..., None] * spread[..., None, :])):
                if (key := f"{prefix}{name}_error") in changes and (is_heavy := changes[key] > _HEAVY * scale).any():
                    found[key] = is_heavy
        return found

    def change_of_gap(self) -> float:
        """0 where there is no detailed balance, and so no gap but that of the stored decay rates."""
        gaps = []
        for job in (self.narrow, self._wide):
            if job.attributes.get("equation") not in ("gradient", "reversible"):
                return 0.0
            names = {"axes": job.domain.space.names, "periodic": job.domain.space.periodic}
            result = Result(domain_datasets(job.domain) | job.datasets, job.attributes | names)
            gaps.append(spectral_gap(gibbs_domain(result)) or 0.0)
        return abs(gaps[0] - gaps[1])

    def dataset_changes(self) -> Series:
        """Of a density in L1, and of any other field on average."""
        changes, weights = Series(), self._volumes[self._common]
        for name in _with_errors(self.narrow.datasets, self._wide.datasets):
            a, b = self.narrow.datasets[name], self._wide.datasets[name]
            if name in ("equilibrium", "steady_density"):
                change = self._distance(a, b)[0]
                changes |= {f"steady_{marginal}_error": change for marginal in self._marginals}
            elif name == "steady_score":
                change = self._change_of_score(a, b, self.narrow.datasets["equilibrium"])
            elif SPACE in dimensions_of(name):
                in_cells = _change(a, b[self._common]).reshape(*weights.shape, -1).sum(axis=-1)
                change = np.average(in_cells, weights=weights)
            else:
                change = _change(a, b)
            changes[f"{name}_error"] = change
        return changes

    def _frame_changes(self) -> Iterator[Series]:
        """With the mass `beyond` the cut, and the narrow pilot's own `covariance` and `grid_error`."""
        with suppress(SolverError):  # as at a blow-up, which the run itself reports
            for blocks in zip(self.narrow.single_frames(), self._wide.single_frames(), strict=False):
                a, b = ({name: values[0] for name, values in block.series.items()} for block in blocks)
                change, beyond = self._distance(a["density"], b["density"])
                found = {"error": change, "beyond": beyond, "grid_error": a.get("error", np.array(np.inf))}
                found["covariance"], self.mass = a["covariance"], max(self.mass, float(a["mass"]))
                wide = b.get("moving_reference", self._wide.datasets.get("reference"))
                found["reference_beyond"] = np.zeros(()) if wide is None else self._distance(a["density"], wide)[1]
                if "score" in a:
                    found["score_error"] = self._change_of_score(a.pop("score"), b["score"], a["density"])
                if "control_error" in a:  # which is a root mean square under the density
                    moves = np.sum((a.pop("control") - b["control"][self._common]) ** 2, axis=-1)
                    found["control_error"] = np.sqrt(np.average(moves, weights=a["density"]))
                yield found | {f"{name}_error": _change(a[name], b[name]) for name in _with_errors(a, b)}

    def _change_of_score(self, narrow: Array, wide: Array, density: Array) -> Array:
        """On average under the narrow run's `density`."""
        masses = density * self._volumes[self._common]
        return np.sum(masses * np.linalg.norm(_change(narrow, wide[self._common]), axis=-1)) / (masses.sum() or 1)

    def _distance(self, narrow: Array, wide: Array) -> tuple[Array, Array]:
        """In L1, and the mass beyond the cut."""
        masses = wide * self._volumes
        within = np.abs(narrow * self._volumes[self._common] - masses[self._common]).sum()
        masses[self._common] = 0
        return within + masses.sum(), masses.sum()


def _with_errors(one: Series, other: Series) -> list[str]:
    return [name for name in one if f"{name}_error" in one and name in other]


def _change(a: Array, b: Array) -> Array:
    """0 where both are infinite, or either is undefined."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(a - b), posinf=np.inf)
