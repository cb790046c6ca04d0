"""Prints the Fokker–Planck tables of docs/benchmarks.md. Name the tables wanted, or none for all."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import peers
import problems
import reference
from problems import Problem
from threadpoolctl import threadpool_limits
from timing import duration, header, row, side_by_side

import fpsolve as fp
from fpsolve.arrays import Array

MAIN = [problems.DOUBLE_WELL, problems.WELL_2D, problems.MUELLER_BROWN, problems.WELL_3D]
OTHERS = [problems.RIPPLES_2D, problems.QUARTIC_2D, problems.QUARTIC_3D]
PATIENCE = 60  # seconds for one run of a peer


def serial_reference(problem: Problem) -> Array:
    with threadpool_limits(1):  # it is slower on two threads
        return reference.solve(problem)


def against_scipy() -> None:
    header("Problem", "fpsolve", "SciPy reference", "Ratio", "Reference's error in time")
    for problem in MAIN + OTHERS:
        ours, theirs = side_by_side(partial(fp.run, problem.case()), partial(serial_reference, problem))
        miss = problem.distance(fp.run(problem.case()).density, reference.solve(problem))
        row([problem.name, duration(ours), duration(theirs), f"{theirs / ours:.1f}×", f"{miss:.0e}"])


def to_accuracy() -> None:
    header("2D well to an L1 error of 1e-4", "Cells", "True error", "Time", "Ratio")
    case, fine = problems.WELL_2D.case(1e-4, cells=False), replace(problems.WELL_2D, cells=780)
    ours, theirs = side_by_side(partial(fp.run, case), partial(serial_reference, fine))
    result = fp.run(case)
    chosen = replace(fine, cells=len(result.x))
    for name, problem, density, seconds in (
        ("fpsolve", chosen, result.density, ours),
        ("SciPy reference", fine, reference.solve(fine), theirs),
    ):
        error = problem.distance(density, problem.exact())
        row([name, f"{problem.cells}²", f"{error:.1e}", duration(seconds), f"{seconds / ours:.0f}×"])


def against_peers() -> None:
    header("Problem", "Solver", "L1 error", "Time", "Ratio")
    for problem in MAIN:
        result = fp.run(problem.case())
        truth = problem.exact() if problem.hessian else fp.run(problem.case(result.error.max() / 10)).density
        error, (ours,) = (
            problem.distance(result.density, truth),
            side_by_side(partial(fp.run, problem.case()), seconds=3),
        )
        row([problem.name, "fpsolve", f"{error:.1e}", duration(ours), ""])
        for name, peer in (("py-pde", peers.py_pde), ("FiPy", peers.fipy)):
            seconds, reached = _matched(peer, problem, truth, error)
            row(["", name, f"{reached:.1e}", duration(seconds), f"{seconds / ours:.0f}×"])


def _matched(
    peer: Callable[[Problem, int], Callable[[], Array]], problem: Problem, truth: Array, error: float
) -> tuple[float, float]:
    """Halve the peer's step until its error is within twice ours, or has stopped falling, or it takes too long."""
    best, refinement = (np.inf, np.inf), 1
    while True:
        run = peer(problem, refinement)
        began = time.perf_counter()
        reached = problem.distance(run(), truth)
        seconds = time.perf_counter() - began
        if seconds < 1:
            (seconds,) = side_by_side(run, seconds=1)
        if reached > 0.8 * best[1]:
            return best
        best, refinement = (seconds, reached), 2 * refinement
        if not reached > 2 * error or 2 * seconds > PATIENCE:
            return best


def start_up() -> None:
    header("Command", "Time", "Yardstick", "Time", "Ratio")
    case = Path(__file__).parent.parent / "cases" / "double_well.toml"
    with tempfile.TemporaryDirectory() as folder:
        for label, arguments, yardstick in (
            ("--help", ["--help"], "import numpy"),
            ("run double_well.toml", ["run", str(case), "-o", f"{folder}/out.h5"], "import scipy.sparse.linalg, h5py"),
        ):
            commands = [sys.executable, "-m", "fpsolve", *arguments], [sys.executable, "-c", yardstick]
            ours, theirs = side_by_side(
                *(partial(subprocess.run, c, capture_output=True, check=True) for c in commands)
            )
            row([f"`fpsolve {label}`", duration(ours), f"`{yardstick}`", duration(theirs), f"{ours / theirs:.1f}×"])


if __name__ == "__main__":
    tables = {"scipy": against_scipy, "accuracy": to_accuracy, "start-up": start_up, "peers": against_peers}
    for wanted in sys.argv[1:] or tables:
        tables[wanted]()
