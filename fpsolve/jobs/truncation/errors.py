"""What a cut adds to each error, from two pilot runs on the same coarse cells, in the box and in a wider one."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import SolverError
from fpsolve.jobs.job import Block, Job, Series
from fpsolve.jobs.truncation.boxes import grown, open_sides, pilot, pilot_times
from fpsolve.model.case import Case
from fpsolve.schema import SPACE, dimensions_of

# The mass gets half as much room again. An error that falls only as 1/length then shows a third of itself.
_WIDENING, _ERROR_PER_GAP = 0.5, 3
_MOST_EFFECT = 100  # in L1, over the mass beyond the cut. A larger gap comes of the pilots' own steps or iterations.


@dataclass(frozen=True)
class CutErrors:
    """By the names of the errors that they add to. `series` are at the case's own frames."""

    datasets: Series
    series: Series
    of_pilot: Series  # the narrow pilot's datasets, and the greatest `error` of its later frames

    def added_to(self, job: Job, first: int) -> Job:
        """The job's frames begin at `first`."""
        added = {name: job.datasets[name] + error for name, error in self.datasets.items() if name in job.datasets}
        return replace(job, datasets=job.datasets | added, frames=self._added(job.frames, first))

    def _added(self, blocks: Generator[Block, None, None], first: int) -> Generator[Block, None, None]:
        with closing(blocks):
            for series, memory in blocks:
                rows = slice(first, first := first + len(series["density"]))
                added = {name: series[name] + error[rows] for name, error in self.series.items() if name in series}
                yield Block(series | added, memory)


def cut_errors(case: Case, box: Array, shape: list[int], prepare: Callable[[Case], Job]) -> CutErrors:
    pilots = _Pilots(case, box, shape, prepare)
    datasets, series, grid_error = pilots.dataset_gaps(), {}, np.inf
    if case.times is not None and (rows := list(pilots.frame_gaps())):
        gaps = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        grid_error = gaps.pop("grid_error")[len(rows) // 2 :].max()
        credit = min(1, _MOST_EFFECT * gaps.pop("beyond").max() / max(gaps["error"].max(), 1e-300))
        datasets |= {name: credit * gap for name, gap in datasets.items() if name.startswith("w2")}
        # Each frame takes the larger gap of the pilots' two nearest.
        nearest = np.searchsorted(pilots.times, case.times, "right") - 1, np.searchsorted(pilots.times, case.times)
        for name, gap in gaps.items():
            series[name] = _ERROR_PER_GAP * credit * np.max([gap.take(k, 0, mode="clip") for k in nearest], axis=0)
    datasets = {name: _ERROR_PER_GAP * gap for name, gap in datasets.items()}
    return CutErrors(datasets, series, pilots.narrow.datasets | {"error": np.array(grid_error)})


class _Pilots:
    def __init__(self, case: Case, box: Array, shape: list[int], prepare: Callable[[Case], Job]) -> None:
        is_open, cells = open_sides(case), np.c_[shape]
        added = np.ceil(_WIDENING * is_open * cells / np.maximum(is_open.sum(axis=1, keepdims=True), 1)).astype(int)
        self.times = np.zeros(0) if case.times is None else pilot_times(case)
        time = {"at": self.times} if len(self.times) else None
        self.narrow = prepare(pilot(case, box, shape, time=time))
        self._wide = prepare(pilot(case, grown(box, added / cells), (shape + added.sum(axis=1)).tolist(), time=time))
        self._common = tuple(slice(first, first + count) for first, count in zip(added[:, 0], shape, strict=True))
        self._volumes = self._wide.landscape.volumes.reshape(self._wide.landscape.space.shape)

    def dataset_gaps(self) -> Series:
        """Of a density in L1, and of any other field on average."""
        gaps, weights = {}, self._volumes[self._common]
        for name in _with_errors(self.narrow.datasets, self._wide.datasets):
            a, b = self.narrow.datasets[name], self._wide.datasets[name]
            if name == "equilibrium":
                gap = self._distance(a, b)[0]
            elif SPACE in dimensions_of(name):
                gap = np.average(_gap(a, b[self._common]).reshape(*weights.shape, -1).sum(axis=-1), weights=weights)
            else:
                gap = _gap(a, b)
            gaps[f"{name}_error"] = gap
        return gaps

    def frame_gaps(self) -> Iterator[Series]:
        """With the mass `beyond` the cut, and the narrow pilot's own `grid_error`."""
        with suppress(SolverError):  # as at a blow-up, which the run itself reports
            for a, b in zip(_singly(self.narrow), _singly(self._wide), strict=False):
                gap, beyond = self._distance(a["density"], b["density"])
                found = {"error": gap, "beyond": beyond, "grid_error": a.get("error", np.array(np.inf))}
                yield found | {f"{name}_error": _gap(a[name], b[name]) for name in _with_errors(a, b)}

    def _distance(self, narrow: Array, wide: Array) -> tuple[Array, Array]:
        """In L1, and the mass beyond the cut."""
        masses = wide * self._volumes
        within = np.abs(narrow * self._volumes[self._common] - masses[self._common]).sum()
        masses[self._common] = 0
        return within + masses.sum(), masses.sum()


def _with_errors(one: Series, other: Series) -> list[str]:
    return [name for name in one if f"{name}_error" in one and name in other]


def _gap(a: Array, b: Array) -> Array:
    """0 where both are infinite, or either is undefined."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(a - b), posinf=np.inf)


def _singly(job: Job) -> Iterator[Series]:
    with closing(job.frames) as blocks:
        for series, _ in blocks:
            for frame in range(len(series["density"])):
                yield {name: values[frame] for name, values in series.items()}
