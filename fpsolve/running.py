"""From a case to a result: solve, measure each frame, and store it in memory or in a file."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import tomli_w

from fpsolve.analysis.observables import Observer
from fpsolve.arrays import Array
from fpsolve.geometry.table import Table
from fpsolve.machine import require_memory, serial_blas
from fpsolve.model.case import Case
from fpsolve.result import SERIES, Result, landscape_datasets, load
from fpsolve.solvers.accurate import solve_to_accuracy
from fpsolve.solvers.estimated import solve_on_grid
from fpsolve.solvers.level import Solution
from fpsolve.version import FORMAT_VERSION, VERSION


def run_in_memory(case: Case) -> Result:
    with serial_blas():
        solution, result = _prepare(case)
        if case.time:
            size = result.datasets["density"].nbytes
            require_memory(size, "kept in memory rather than written to an output file, the frames", "time")
            result.datasets |= {name: np.empty(result.datasets[name].shape) for name in SERIES}
        for first, series in _series(case, solution):
            for name, values in series.items():
                result.datasets[name][first : first + len(values)] = values
    result.datasets["frames_done"] = np.array(len(result.datasets.get("time", ())))[()]
    result.attrs["status"] = "complete"
    return result


def run_to_file(
    case: Case,
    path: Path,
    on_move: Callable[[Path], object] = lambda moved: None,
    on_progress: Callable[[int], object] = lambda frames_done: None,
) -> Result:
    """Frames go to disk as they are made. `on_move` hears where an earlier, different file was put."""
    with serial_blas():
        solution, blank = _prepare(case)
        writer, status = blank.open_writer(path, "running"), "failed"
        try:
            if writer.moved:
                on_move(writer.moved)
            for first, series in _series(case, solution):
                writer.append(first, series)
                on_progress(first + len(series["density"]))
            status = "complete"
        finally:
            writer.close(status)
    return load(path)


def _prepare(case: Case) -> tuple[Solution, Result]:
    """The solution, not yet stepped, and its result with NaN for every frame."""
    times = case.time.times() if case.time else np.zeros(1)
    solution = (solve_to_accuracy if case.solver.accuracy else solve_on_grid)(case, times)
    lattice = solution.landscape.lattice
    datasets = landscape_datasets(solution.landscape)
    datasets["equilibrium"] = (case.mass * solution.equilibrium.masses / lattice.volumes).reshape(lattice.shape)
    datasets["current"] = np.zeros((*lattice.shape, lattice.ndim))  # detailed balance
    datasets["frames_done"] = np.array(0, np.int64)
    text = tomli_w.dumps(case.as_table())
    attributes = {
        "format_version": FORMAT_VERSION,
        "fpsolve_version": VERSION,
        "status": "running",
        "method": solution.method,
        "title": case.title,
        "case": text,
        "fingerprint": _fingerprint(case, text, solution),
        "axes": list(lattice.names),
        "periodic": [int(line.periodic) for line in lattice.lines],
        "temperature": case.equation.noise,
        "initial_mass": case.mass,
    }
    if case.claimed_rate is not None:
        attributes["claimed_rate"] = case.claimed_rate
    result = Result(datasets, attributes)
    if case.time:
        datasets["time"] = times
        for name in SERIES:
            datasets[name] = np.broadcast_to(math.nan, [len(datasets[size]) for size in result.dimensions(name)])
    return solution, result


def _fingerprint(case: Case, text: str, solution: Solution) -> str:
    """Differs whenever the case or its inputs do. Functions and arrays show only in the values that they gave."""
    digest = hashlib.sha256(text.encode())
    if "<function>" in text or "<array>" in text:
        for values in (solution.landscape.potential, solution.landscape.closed, solution.start):
            digest.update(values.data)
    if isinstance(table := case.equation.potential, Table):
        for values in (table.values, *(np.append(line.edges, line.periodic) for line in table.lattice.lines)):
            digest.update(values.tobytes())
    return digest.hexdigest()


def _series(case: Case, solution: Solution) -> Iterator[tuple[int, dict[str, Array]]]:
    """Blocks of every dataset that runs in time, each with the number of its first frame."""
    if not case.time:
        return
    lattice, first = solution.landscape.lattice, 0
    to_density = case.mass / lattice.volumes
    observe = Observer(solution.landscape, solution.equilibrium)
    with closing(solution.blocks()) as blocks:
        for masses, error in blocks:
            series = observe(masses, case.mass)
            series["density"] = (masses * to_density).reshape(-1, *lattice.shape)
            yield first, series | {"mass": case.mass * masses.sum(axis=1), "error": case.mass * error}
            first += len(masses)
