"""From a case to a result: solve, measure each frame, and store it in memory or in a file."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import import_module
from pathlib import Path

import numpy as np
import tomli_w

from fpsolve.errors import SolverError
from fpsolve.geometry.table import Table
from fpsolve.jobs.job import Job, Series
from fpsolve.machine import require_memory, serial_blas
from fpsolve.model.case import Case
from fpsolve.result import Result, check_result_path, landscape_datasets, load
from fpsolve.version import FORMAT_VERSION, VERSION


def run_in_memory(case: Case) -> Result:
    if case.particles and case.times is not None:
        numbers = (case.space.ndim + (case.particles.dynamics == "flow")) * (len(case.times) + 2.0)
        what = f"kept in memory rather than written to an output file, {case.particles.count:,} paths"
        require_memory(8 * numbers * case.particles.count, what, "particles.count")
    with serial_blas():
        job, result = _prepare(case)
        blanks = {name: result.datasets[name] for name in job.series if name in result}
        size = sum(blank.nbytes for blank in blanks.values())
        require_memory(size, "kept in memory rather than written to an output file, the frames", "time")
        result.datasets |= {name: np.empty(blank.shape) for name, blank in blanks.items()}
        try:
            for first, series in _numbered(case, job):
                for name, values in series.items():
                    result.datasets[name][first : first + len(values)] = values
                result.datasets["frames_done"] = np.array(first + len(series["density"]))[()]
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
) -> Result:
    """Frames go to disk as they are made. `on_move` hears where an earlier, different file was put."""
    check_result_path(path)
    with serial_blas():
        job, blank = _prepare(case)
        writer, status = blank.open_writer(path, "running"), "failed"
        try:
            if writer.moved:
                on_move(writer.moved)
            for first, series in _numbered(case, job):
                writer.append(first, series)
                on_progress(first + len(series["density"]))
            status = "complete"
        finally:
            writer.close(status)
    return load(path)


def _prepare(case: Case) -> tuple[Job, Result]:
    """The job, before its first frame, and its result with NaN for every frame."""
    tuned = import_module("fpsolve.jobs.fit").tune(case) if case.fit else None
    case = tuned.case if tuned else case
    kind = "flow" if case.terms.nonlinear else case.kind
    job: Job = import_module(f"fpsolve.jobs.{kind}").prepare(case)  # a run loads only its own solvers
    job = tuned.added_to(job) if tuned else job
    space, text = job.landscape.space, tomli_w.dumps(case.as_table())
    attributes = {
        "format_version": FORMAT_VERSION,
        "fpsolve_version": VERSION,
        "status": "running",
        "kind": case.kind,
        "title": case.title,
        "case": text,
        "fingerprint": _fingerprint(case, text, job),
        "axes": list(space.names),
        "periodic": [int(joined) for joined in space.periodic],
        "initial_mass": case.mass,
    }
    datasets = landscape_datasets(job.landscape) | job.datasets | {"frames_done": np.array(0, np.int64)[()]}
    result = Result(datasets, attributes | job.attributes)
    if case.times is not None:
        datasets["time"] = case.times
        for name in job.series:
            datasets[name] = np.broadcast_to(math.nan, [len(datasets[size]) for size in result.dimensions(name)])
    return job, result


def _fingerprint(case: Case, text: str, job: Job) -> str:
    """Differs whenever the case or its inputs do. Functions and arrays show only in the values that they gave."""
    digest = hashlib.sha256(text.encode())
    if "<function>" in text or "<array>" in text:
        for values in (job.landscape.potential, job.landscape.hindered, job.landscape.openings, *job.inputs):
            digest.update(values.tobytes())
    if isinstance(table := case.terms.potential, Table):
        for values in (table.values, *(np.append(line.edges, line.periodic) for line in table.lattice.lines)):
            digest.update(values.tobytes())
    if case.mesh:  # the potential too, since on a mesh a table has become a function
        mesh = case.mesh.file
        for values in (mesh.points, mesh.simplices, *mesh.boundaries.values(), job.landscape.potential):
            digest.update(values.tobytes())
    return digest.hexdigest()


def _numbered(case: Case, job: Job) -> Iterator[tuple[int, Series]]:
    """Each block of frames, with the number of its first."""
    first = 0
    with closing(job.frames) as frames:
        for series in frames if case.times is not None else ():
            yield first, series
            first += len(series["density"])
