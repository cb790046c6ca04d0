"""From a case to a result: solve, measure each frame, and store it in memory or in a file."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from fpsolve.config.case import Case, working_memory
from fpsolve.errors import FpsolveError, InputError, SolverError
from fpsolve.integrators.state import AFRESH, Checkpoint
from fpsolve.io.files.outputs import refuse_input
from fpsolve.io.files.writing import sole_writer
from fpsolve.io.results import checkpoints
from fpsolve.io.results.hdf5 import FUNCTIONS, Writer, move_aside, move_result
from fpsolve.problems.job import Block, Job
from fpsolve.problems.loading import load
from fpsolve.problems.progress import OnIteration, ignore_iteration
from fpsolve.results.record import domain_datasets
from fpsolve.results.result import Result, check_result_path
from fpsolve.runs.identity import Identity, input_files
from fpsolve.runs.preparing import FitLog, prepare_job
from fpsolve.runs.resuming import CheckpointFile, MismatchError, checkpoint_of, owner_of, solved_again
from fpsolve.runs.teamwork import (
    Order,
    Sender,
    agreed,
    devices_of,
    order,
    require_one_case,
    team_of,
    telling_of_refusal,
)
from fpsolve.runtime.machine import CORES, fits_in_memory, require_memory
from fpsolve.runtime.passes import assign, is_large
from fpsolve.runtime.remote import RemoteArray
from fpsolve.runtime.threads import prefetch, serial_blas
from fpsolve.version import FORMAT_VERSION, VERSION


def run_in_memory(case: Case, on_fit: OnIteration = ignore_iteration) -> Result:
    if case.particles and case.times is not None:
        numbers = (case.space.ndim + (case.particles.dynamics == "flow")) * (len(case.times) + 2.0)
        what = f"kept in memory rather than written to an output file, {case.particles.count:,} paths"
        require_memory(8 * numbers * case.particles.count, what, "particles.count")
    identity = Identity.of(case)
    require_one_case(team_of(case), identity.digest)
    with serial_blas():
        job, result = _prepare(case, identity, AFRESH, None, (None, lambda log: None, on_fit))
        remote = {name: each for name, each in result.datasets.items() if isinstance(each, RemoteArray)}
        blanks = {name: result.datasets[name] for name in job.series if name in result}
        size = sum(blank.nbytes for blank in (blanks | remote).values())
        require_memory(size, "kept in memory rather than written to an output file, the frames", "time")
        result.datasets |= {name: np.empty(blank.shape) for name, blank in blanks.items()}
        result.datasets |= {name: np.array(each) for name, each in remote.items()}
        del remote
        job.datasets.clear()
        try:
            for first, block in _numbered(case, job, 0):
                for name, values in block.series.items():
                    assign(result.datasets[name][first : first + len(values)], np.asarray(values))
                if block.last_density is not None:
                    result.datasets["last_density"] = np.array(block.last_density)
                result.datasets["frames_done"] = np.array(first + block.frames)[()]
        except SolverError as error:
            error.result, result.attrs["status"] = result, "failed"
            raise
    result.attrs["status"] = "complete"
    return result


def run_to_file(
    case: Case,
    path: Path,
    on_move: Callable[[Path], object] = lambda moved: None,
    on_progress: Callable[[int], object] = lambda frames_done: None,
    *,
    resume: bool = False,
    on_resume: Callable[[Result, int], object] = lambda earlier, first: None,
    on_fit: OnIteration = ignore_iteration,
    checkpoint_interval: int | None = None,
) -> Result:
    """Frames go to disk as they are made. `on_move` hears where an earlier file was put, if it was worth keeping.

    With `resume`, an earlier result of this case is completed. `on_resume` hears of it, and of the first frame that
    must be solved; that is an earlier one than the first to be written, if the checkpoint lags or is lost.

    A checkpoint is saved when that costs next to nothing; or else at least once in `checkpoint_interval` frames.
    """
    if team_of(case).rank:
        assist(case, path, checkpoint_interval)
        return load(path)  # which process 0 has closed by now
    lock = ExitStack()
    with telling_of_refusal(team_of(case)):
        check_result_path(path)
        refuse_input(path, input_files(case))
        lock.enter_context(sole_writer(path))
    with lock, serial_blas(), _FileRun(case, path, on_progress, on_fit, checkpoint_interval) as run:
        if resume and path.exists():
            run.resume(on_resume, on_move)
        else:
            run.start(on_move)
        return load(path)


def assist(case: Case, path: Path, checkpoint_interval: int | None = None) -> None:
    """Take part in the `run_to_file` of process 0."""
    with serial_blas():
        _FileRun(case, path, lambda frames_done: None, ignore_iteration, checkpoint_interval).assist()


class _FileRun:
    def __init__(
        self, case: Case, path: Path, on_progress: Callable[[int], object], on_fit: OnIteration, interval: int | None
    ) -> None:
        self._case, self._path, self._identity = case, path, Identity.of(case)
        self._on_progress, self._on_fit, self._interval = on_progress, on_fit, interval
        self._team = team = team_of(case)
        require_one_case(team, self._identity.digest)
        self._checkpoint = CheckpointFile(
            checkpoints.beside(path), always=bool(interval), cells=case.space.size, team=team
        )
        self._fit_checkpoint = CheckpointFile(checkpoints.of_fit(path))
        self._threads = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._threads.close()
        for file in (self._checkpoint, self._fit_checkpoint):
            if error is None:
                file.discard()
            elif not isinstance(error, FpsolveError) and self._team.size == 1:  # which would only come again
                file.save()
        if error is None:
            order(self._team, Order.FINISH)

    def assist(self) -> None:
        owner, none = self._identity.digest, (None, lambda log: None, ignore_iteration)
        while (given := order(self._team))[0] != Order.FINISH:
            if given[0] == Order.PREPARE:
                since = agreed(self._team, (given[1] and Checkpoint.expect(self._checkpoint.find(owner))) or AFRESH)
                job, blank = _prepare(self._case, self._identity, replace(since, interval=self._interval), None, none)
            elif given[0] == Order.CREATE:
                Sender().append(0, blank.datasets)
            else:
                job.datasets.clear()
                blank.datasets = {"time": blank.datasets["time"], "frames_done": np.array(given[1])}
                self._frames_to(Sender(), job, blank, since, owner)
        self._checkpoint.discard()

    def start(self, on_move: Callable[[Path], object]) -> None:
        job, blank = self._prepare(self._ordered(AFRESH), None)
        job = self._solving_ahead(job)
        order(self._team, Order.CREATE)
        writer = blank.open_writer(self._path, "running")
        try:
            with writer:
                if writer.moved:
                    on_move(writer.moved)
                for name in (*job.datasets, "volume"):  # the file has them now
                    del blank.datasets[name]
                job.datasets.clear()
                self._write(job, blank, AFRESH, writer, owner_of(blank))
        except InputError as error:  # a coefficient may prove invalid on a finer grid, or at a later time
            if writer.moved:
                error.cause += self._put_back(writer.moved)
            raise

    def _solving_ahead(self, job: Job) -> Job:
        """A file takes one writer at a time, so large frames are written while the next are being made."""
        case = self._case
        has_frames = case.kind == "evolution" and case.times is not None and case.output.keeps_frames
        space = job.domain.space
        is_worthwhile = CORES > 1 and has_frames and not case.particles and is_large(space.size)
        is_worthwhile &= "engine" not in job.attributes  # whose processes must work in one order
        if not (is_worthwhile and fits_in_memory(working_memory(space.shape))):
            return job
        return replace(job, frames=self._threads.enter_context(closing(prefetch(job.frames, 1))))

    def _put_back(self, earlier: Path) -> str:
        """Returns the end of the message. This run's file is kept only if it has a frame after the first."""
        self._checkpoint.discard()
        notice = f"; the earlier {self._path} is back in its place"
        if load(self._path).frames_done > 1:
            notice += f", and this run's frames are in {move_aside(self._path)}"
        move_result(earlier, self._path)
        return notice

    def resume(self, on_resume: Callable[[Result, int], object], on_move: Callable[[Path], object]) -> None:
        earlier = load(self._path)
        if changes := self._identity.changes_since(Identity.stored(earlier.attrs)):
            raise self._refusal(changes)
        is_complete, is_same_code = earlier.attrs["status"] == "complete", self._identity.has_code_of(earlier.datasets)
        if self._case.terms.flux.velocity_axes and not (is_complete or earlier.velocity_axes):
            self._start_again(on_move)  # since that release's walls were sticky
            return
        since = checkpoint_of(earlier, self._checkpoint) if is_same_code else AFRESH
        if is_complete and not self._identity.functions:
            on_resume(earlier, since.frames)
            return
        since = self._ordered(since)
        job, blank = self._prepare(since, earlier if is_same_code and self._team.size == 1 else None)
        if since.frames and since.devices != devices_of(job.attributes, self._team):
            job, blank = self._prepare(since := self._ordered(AFRESH), None)
        on_resume(earlier, since.frames)
        if not is_complete and blank.attrs.get("flux") != earlier.attrs.get("flux"):  # which an earlier release lacked
            job.frames.close()
            self._start_again(on_move)
            return
        if self._identity.functions and owner_of(blank) != owner_of(earlier):
            if self._team.size > 1:  # which cannot look through the earlier frames
                raise self._refusal(self._other_values)
            is_this_release = FUNCTIONS in earlier and earlier.attrs["fpsolve_version"] == VERSION
            if is_same_code:  # but its values differ, if only in the last digit, as on another processor
                job, blank = self._prepare(AFRESH, None)
            elif is_this_release and blank.attrs["fingerprint"] != earlier.attrs["fingerprint"]:
                raise self._refusal(self._other_values)
            try:
                job, since = solved_again(job, earlier)
            except MismatchError as mismatch:
                job.frames.close()
                if is_this_release:
                    raise self._refusal(f"{self._other_values}, as '{mismatch}' shows") from None
                # Another release may solve the same functions otherwise, so nothing tells whether they have changed.
                self._start_again(on_move)
                return
        if not is_complete:
            names = (*job.series, "last_density", "frames_done", FUNCTIONS)
            series = {name: blank.datasets[name] for name in names if name in blank and name in earlier}
            with Writer.reopen(self._path, series) as writer:
                writer.set_status("running")
                writer.set_functions(blank.datasets.get(FUNCTIONS))
                self._on_progress(int(earlier.frames_done))
                self._write(job, earlier, since, writer, owner_of(blank if self._identity.functions else earlier))

    def _start_again(self, on_move: Callable[[Path], object]) -> None:
        self._checkpoint.discard()
        on_move(move_aside(self._path))
        self.start(on_move)

    @property
    def _other_values(self) -> str:
        return f"a Python function gives other values (in {' or '.join(self._identity.functions)})"

    def _ordered(self, since: Checkpoint) -> Checkpoint:
        """The checkpoint from which all the processes now prepare."""
        order(self._team, Order.PREPARE, bool(since.frames or since.plan))
        return agreed(self._team, since)

    def _prepare(self, since: Checkpoint, earlier: Result | None) -> tuple[Job, Result]:
        digest, file = self._identity.digest + self._identity.code, self._fit_checkpoint
        fit_log = file.find(digest), partial(file.offer, digest), self._on_fit
        return _prepare(self._case, self._identity, replace(since, interval=self._interval), earlier, fit_log)

    def _write(self, job: Job, stored: Result, since: Checkpoint, writer: Writer, owner: str) -> None:
        """The frames that are not `stored` yet."""
        order(self._team, Order.WRITE, int(stored.frames_done))
        self._frames_to(writer, job, stored, since, owner)

    def _frames_to(self, writer: Writer | Sender, job: Job, stored: Result, since: Checkpoint, owner: str) -> None:
        done, keep = int(stored.frames_done), partial(self._checkpoint.offer, owner)
        if job.plan and not since.frames:
            keep(Checkpoint(job.plan))
        for first, block in _numbered(self._case, job, since.frames):
            if (end := first + block.frames) > done:
                new = slice(max(done - first, 0), None)
                writer.append(max(first, done), {n: rows[new] for n, rows in block.series.items()}, block.last_density)
            if block.state and end < len(stored.datasets["time"]):
                keep(Checkpoint(job.plan, end, block.state, devices=devices_of(job.attributes, self._team)))
            self._on_progress(max(end, done))
            del block  # before the next frame is made

    def _refusal(self, changes: str) -> InputError:
        cause = f"cannot resume, since the case has changed: {changes}. A run that does not resume starts afresh"
        return InputError(f"{cause}, and keeps this file under another name", file=str(self._path))


def _prepare(
    case: Case, identity: Identity, since: Checkpoint, earlier: Result | None, fit_log: FitLog
) -> tuple[Job, Result]:
    """The job, before the first frame that follows the checkpoint, and its result with NaN for every frame."""
    job, case = prepare_job(case, since, earlier, fit_log)
    space = job.domain.space
    attributes = {
        "format_version": FORMAT_VERSION,
        "fpsolve_version": VERSION,
        "status": "running",
        "kind": case.kind,
        "title": case.title,
        **identity.attributes(case, job),
        "axes": list(space.names),
        "periodic": [int(joined) for joined in space.periodic],
        "initial_mass": case.initial_mass,
        "engine": case.other_engine or "numba",
        "device": "cpu",
        "devices": 1,
    }
    if case.grid.coordinates:
        attributes["coordinates"] = case.grid.coordinates
    if job.domain.is_cut:
        attributes["cut_cells"] = 1
    datasets = domain_datasets(job.domain) | job.datasets | {"frames_done": np.array(0, np.int64)[()]}
    datasets |= identity.datasets(attributes)
    result = Result(datasets, attributes | job.attributes)
    if case.times is not None:
        datasets["time"] = case.times
        for name in [*job.series, "last_density"] if case.output.density == "last" else job.series:
            datasets[name] = np.broadcast_to(math.nan, [len(datasets[size]) for size in result.dimensions(name)])
    if case.check.claims:
        from fpsolve.diagnostics.claims.testing import require_testable

        require_testable(result)
    return job, result


def _numbered(case: Case, job: Job, first: int) -> Iterator[tuple[int, Block]]:
    """Each block of frames, with the number of its first."""
    with closing(job.frames) as frames:
        for block in frames if case.times is not None else ():
            yield first, block
            first += block.frames
            del block  # before the next is made
