"""Prints the Fokker–Planck tables of docs/benchmarks.md. Name the tables wanted, or none for all."""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import peers
import problems
import reference
from problems import Problem
from threadpoolctl import ThreadpoolController
from timing import duration, header, print_tables, row, side_by_side

import fpsolve as fp
from fpsolve.runtime.arrays import Array

MAIN = [problems.DOUBLE_WELL, problems.WELL_2D, problems.MUELLER_BROWN, problems.WELL_3D]
OTHERS = [problems.RIPPLES_2D, problems.QUARTIC_2D, problems.QUARTIC_3D]
PATIENCE = 60  # seconds for one run of a peer
POOLS = ThreadpoolController()  # found once, since that takes as long as the smallest reference


def serial_reference(problem: Problem) -> Array:
    with POOLS.limit(limits=1):  # it is slower on two threads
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
    """Each peer on our grid, and then with the effort that brings its error within 1.5 times ours."""
    header("Problem", "Solver", "L1 error", "Time", "Ratio")
    for problem in MAIN:
        error = problem.distance(fp.run(problem.case()).density, _truth(problem))
        (ours,) = side_by_side(partial(fp.run, problem.case()), seconds=3)
        row([problem.name, "fpsolve", f"{error:.1e}", duration(ours), ""])

        def show(name: str, reached: float, seconds: float, ours: float = ours) -> None:
            row(["", name, f"{reached:.1e}", duration(seconds), f"{seconds / ours:.0f}×"])

        if peers.stable_steps(problem) * problem.start().size > 1e10:
            row(["", f"py-pde, not run: it needs {peers.stable_steps(problem):.0e} steps", "", "", ""])
        else:
            reached, seconds = _measure(peers.py_pde(problem), problem)
            show("py-pde", reached, seconds)
            finer = math.sqrt(reached / (1.4 * error))  # its steps are tiny, so its error is the grid's
            if finer > 1.05 and seconds * finer ** (len(problem.box) + 2) < PATIENCE:
                refined = replace(problem, cells=math.ceil(finer * problem.cells))
                show(f"py-pde, {refined.cells} cells a side", *_measure(peers.py_pde(refined), refined))
        for steps in (1, 2, 4, 8, 16, 32):
            reached, seconds = _measure(peers.fipy(problem, steps), problem)
            if reached < 1.5 * error or 2 * seconds > PATIENCE:
                break
        show(f"FiPy, {steps * (problem.frames - 1)} steps", reached, seconds)


@cache
def _truth(problem: Problem) -> Array:
    """The exact solution, or else the extrapolation from this grid and one three times as fine."""
    if problem.hessian:
        return problem.exact()
    fine = fp.run(replace(problem, cells=3 * problem.cells).case()).density
    return (9 * fine[:, *[slice(1, None, 3)] * len(problem.box)] - fp.run(problem.case()).density) / 8


def _measure(run: Callable[[], Array], problem: Problem) -> tuple[float, float]:
    began = time.perf_counter()
    frames = run()
    seconds = time.perf_counter() - began
    return problem.distance(frames, _truth(problem)), seconds if seconds > 1.5 else side_by_side(run, seconds=1)[0]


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
    print_tables({"scipy": against_scipy, "accuracy": to_accuracy, "start-up": start_up, "peers": against_peers})
