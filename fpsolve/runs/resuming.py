"""Going on with a run: its checkpoints, and the test of its frames where its functions may have changed."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.errors import InputError
from fpsolve.integrators.state import AFRESH, Checkpoint, SolverState, as_tree, from_tree
from fpsolve.io.results import checkpoints
from fpsolve.io.results.hdf5 import FUNCTIONS
from fpsolve.problems.job import Block, Job
from fpsolve.results.result import Result
from fpsolve.runs.teamwork import ALONE, Team
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream
from fpsolve.version import VERSION

_LEAST_SECONDS = 0.25  # between saves, so that a short run makes none
_WORK_PER_SAVE = 30  # times as long as the last one took
_SECONDS_PER_CELL = 4e-8  # that the first is expected to take
_TOLERANCE = 1e-7  # of a dataset's largest value. Each frame is solved to about 1e-10
_ERROR_TOLERANCE = 1e-3  # for the estimates of errors, which are small differences
_PRIMARY = ("density", "error", "free_energy", "velocity", "control", "particles")  # the other series follow from these
_WITHOUT_FRAMES = ("mass", "covariance")  # which then stand in for the density, beside the marginals


class CheckpointFile:
    """Saves the state that it was last offered, as often as that costs next to nothing, or else `always`.

    An `owner` is a hash of the run. The processes of a `team` have a file each, and save when process 0 does.
    """

    def __init__(self, path: Path, *, always: bool = False, cells: int = 0, team: Team = ALONE) -> None:
        self._path = path.with_name(f"{path.name}.{team.rank}") if team.rank else path
        self._always, self._team = always, team
        self._due = time.monotonic() + max(_LEAST_SECONDS, _WORK_PER_SAVE * _SECONDS_PER_CELL * cells / team.size)
        self._unsaved: dict[str, str | SolverState] = {}

    def find(self, owner: str) -> SolverState | None:
        """None unless it is whole, this owner's, and this release's."""
        found = checkpoints.read(self._path)
        if (found.get("owner"), found.get("release")) == (owner, VERSION):
            with suppress(ValueError):
                return from_tree(found.get("state"))
        return None

    def offer(self, owner: str, state: SolverState) -> None:
        self._unsaved = {"owner": owner, "release": VERSION, "state": state}
        if self._team.gather([self._always or time.monotonic() >= self._due])[0, 0]:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            began = time.monotonic()
            with suppress(InputError):  # on a full disk the frames still have their room, and the last save stays
                checkpoints.write(self._path, as_tree(self._unsaved))
            now = time.monotonic()
            self._unsaved, self._due = {}, now + max(_LEAST_SECONDS, _WORK_PER_SAVE * (now - began))

    def discard(self) -> None:
        self._unsaved = {}
        checkpoints.remove(self._path)


def owner_of(result: Result) -> str:
    """The hash under which its checkpoints are kept."""
    return result[FUNCTIONS].tobytes().hex() if FUNCTIONS in result else result.attrs.get("fingerprint", "")


def checkpoint_of(earlier: Result, file: CheckpointFile) -> Checkpoint:
    """One that is ahead of the frames is of no use."""
    found = Checkpoint.expect(file.find(owner_of(earlier))) or AFRESH
    return found if found.frames <= earlier.frames_done else AFRESH


class MismatchError(Exception):
    """Its argument names the dataset that has come out otherwise."""


def solved_again(job: Job, earlier: Result) -> tuple[Job, Checkpoint]:
    """Follows a fresh job through the earlier result's frames. Returns the rest of it, if all the numbers agree."""
    for name, values in job.datasets.items():
        _compare(name, values, earlier, ...)
    first, done, straddling = 0, int(earlier.frames_done), []
    while first < done:
        block = next(job.frames)
        end = first + block.frames
        for name in _PRIMARY if "density" in earlier else (*_PRIMARY, *_WITHOUT_FRAMES, *earlier.marginals):
            if name in block.series:
                _compare(name, block.series[name][: done - first], earlier, slice(first, min(end, done)))
        if block.last_density is not None and end <= done:
            _compare("last_density", block.last_density, earlier, ...)
        if end > done:
            straddling.append(block)
            break
        first = end

    def rest() -> Stream[Block]:
        with closing(job.frames):
            yield from straddling
            yield from job.frames

    return replace(job, frames=rest()), Checkpoint(job.plan, first)


def _compare(name: str, values: Array, earlier: Result, part: Any) -> None:
    if name not in earlier:  # an earlier release stored less
        return
    stored = np.asarray(earlier.datasets[name][part])
    slack = _TOLERANCE * np.abs(stored[np.isfinite(stored)]).max(initial=0)
    if name == "error":
        slack = _TOLERANCE * earlier.attrs["initial_mass"]
    relative = _ERROR_TOLERANCE if name.endswith("error") else 0
    if stored.shape != np.shape(values) or not np.allclose(values, stored, relative, slack, equal_nan=True):
        raise MismatchError(name)
