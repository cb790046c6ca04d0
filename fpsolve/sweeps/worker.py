"""What runs on a worker. Each sweep has a folder there, for its input files and for results yet to be fetched.

The solvers are imported late, since they read FPSOLVE_THREADS as they load.
"""

import json
import shutil
import time
import tomllib
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tomli_w

from fpsolve.errors import FpsolveError, InputError
from fpsolve.sweeps.inputs import with_files
from fpsolve.sweeps.outcome import RECORD, Outcome, Reply, Task

PIECE = 8 << 20  # bytes of a file that travel at once


def solve(folder: Path, task: Task) -> Reply:
    if not all((folder / file.copy).exists() for file in task.files):
        return Reply()
    folder.mkdir(exist_ok=True)
    path = folder / f"{uuid.uuid4().hex}.h5"
    originals = {str(folder / file.copy): file.path for file in task.files}
    began = time.perf_counter()
    outcome = _run(with_files(task.table, lambda file: str(folder / file.copy)), path)
    outcome = replace(outcome, seconds=round(time.perf_counter() - began, 3))
    for copy, original in originals.items():
        outcome = replace(outcome, message=outcome.message.replace(copy, original))
    if outcome.status == "invalid" or not path.exists():
        path.unlink(missing_ok=True)
        return Reply(outcome)
    _record_task(path, task, outcome, originals)
    return Reply(outcome, path.name, path.stat().st_size)


def _run(table: dict[str, Any], path: Path) -> Outcome:
    from fpsolve.io.cases.reading import read_case
    from fpsolve.runs.running import run_to_file

    def stop_if_over(frames_done: int) -> None:
        if not path.exists():
            raise InterruptedError("the sweep is over")

    status, message = "complete", ""
    try:
        run_to_file(read_case(table), path, on_progress=stop_if_over)
    except InputError as error:
        return Outcome("invalid", str(error))
    except Exception as error:  # whatever it was, the finished frames are worth having
        status, message = "failed", describe(error)
    if not path.exists():
        return Outcome(status, message)
    return assess(path, status, message)


def assess(path: Path, status: str = "complete", message: str = "") -> Outcome:
    """The outcome of a run that ended so, once its result is checked and measured."""
    from fpsolve.api.checking import check
    from fpsolve.problems.loading import load
    from fpsolve.sweeps.metrics import main_figures

    result = load(path)
    try:
        report = check(result)
    except Exception as error:
        message = message or f"it could not be checked: {describe(error)}"
        return Outcome("failed", message, "", main_figures(result, None))
    if report.failed:
        message = message or f"these checks failed: {', '.join(report.failed)}"
    elif report.undecided:
        message = message or f"these claims are undecided: {', '.join(report.undecided)}"
    verdict = "failed" if report.failed else "undecided" if report.undecided else "passed"
    claims = {name: claim.verdict for name, claim in report.claims.items()}
    return Outcome(status, message, verdict, main_figures(result, report), claims=claims)


def describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; use fewer cells, or fewer workers"
    return str(error) if isinstance(error, FpsolveError) else f"{type(error).__name__}: {error}"


def _record_task(path: Path, task: Task, outcome: Outcome, originals: dict[str, str]) -> None:
    """The result names the user's files, not this worker's copies, and holds all that a rerun needs to skip it."""
    import h5py

    with path.open("r+b") as handle, h5py.File(handle, "r+") as file:
        case = with_files(tomllib.loads(file.attrs["case"]), lambda copy: originals.get(copy, copy))
        file.attrs["case"] = tomli_w.dumps(case)
        file.attrs["input_files"] = json.dumps({each.real_path: each.digest for each in task.files})
        file.attrs[RECORD] = json.dumps({"digest": task.digest, "outcome": asdict(outcome)})


def holds(folder: Path, name: str) -> bool:
    return (folder / name).exists()


def write_piece(folder: Path, name: str, offset: int, piece: bytes) -> None:
    """An empty piece ends the file, which only then has its name."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.parent.with_suffix(".part")
    with scratch.open("ab" if offset else "wb") as file:
        file.write(piece)
    if not piece:
        scratch.replace(path)


def take_piece(folder: Path, name: str, offset: int) -> bytes:
    """The file is deleted with its last piece."""
    path = folder / name
    with path.open("rb") as file:
        file.seek(offset)
        piece = file.read(PIECE)
    if offset + len(piece) == path.stat().st_size:
        path.unlink()
    return piece


def clear(folder: Path) -> None:
    """Members that are still running stop at their next frame."""
    shutil.rmtree(folder, ignore_errors=True)
