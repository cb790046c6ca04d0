"""Large grids: memory, a stiff problem in 3D, a million cells in 2D, and the stencil against the memory's bandwidth."""

import contextlib
import io
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import reference
import tomli_w
from problems import WELL_2D, WELL_3D, Problem
from timing import duration, header, in_own_process, once, peak_memory, print_tables, row, side_by_side

import fpsolve as fp
from fpsolve.cli import commands
from fpsolve.config.case import Case
from fpsolve.generators.symmetrised import gradient_generator
from fpsolve.integrators.exponential import chebyshev
from fpsolve.levels.linear import LinearLevel
from fpsolve.runtime import machine, threads
from fpsolve.runtime.arrays import Array, kernel

SHORT_3D = replace(WELL_3D, cells=256, end=0.02, frames=4)
SHORT_4D = Problem(
    "4D well", "(x^2 + 2*y^2 + 3*z^2 + w^2 + x*y)/2", 0.5, ((-4, 4),) * 4, 48, (1, -0.5, 0.5, 0), 0.5, 0.5, 6
)
BARRIER_3D = Problem(
    "3D double well, barrier 20 β²", "(x^2 - 1)^2 + y^2 + z^2", 0.05, ((-2, 2),) * 3, 96, (-1, 0, 0), 0.2, 1e9, 11
)


def _case(problem: Problem) -> dict[str, Any]:
    grid = {name: {"range": ends, "cells": problem.cells} for name, ends in zip("xyzw", problem.box, strict=False)}
    return problem.case() | {"grid": grid, "solver": {}}


def _cells(problem: Problem) -> str:
    return f"{problem.cells}{' ¹²³⁴'[len(problem.box)]}"


def _run(problem: Problem) -> tuple[float, float, Array]:
    """The seconds and the peak memory of `fpsolve run`, and the mean of x in each frame."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        case, output = Path(folder, "case.toml"), Path(folder, "result.h5")
        case.write_text(tomli_w.dumps(_case(problem)))
        seconds = once(lambda: commands.run(case, output, [], None, resume=False, check=False, plot=False))[1]
        return seconds, peak_memory(), fp.load(output).mean[:, 0]


def memory() -> None:
    header("`fpsolve run`", "Cells", "Frames", "Peak memory", "Per cell")
    in_own_process(_run, replace(SHORT_4D, cells=12))  # compiling takes memory too
    in_own_process(_run, replace(SHORT_3D, cells=24))
    for problem in (SHORT_3D, SHORT_4D):
        size = in_own_process(_run, problem)[1]
        each = f"{size / problem.cells ** len(problem.box):.0f} B"
        name = f"{problem.name}, to t = {problem.end:g}"
        row([name, _cells(problem), str(problem.frames), f"{size / 1e9:.2f} GB", each])


def stiff() -> None:
    """The potential is a sum over the axes, so x moves as it does on a line, where an elimination gives the answer."""
    header("To t = 1e9", "Cells", "Time", "Peak memory", "Error in time of the mean")
    in_own_process(_run, replace(BARRIER_3D, cells=40))  # to compile
    for cells in (48, 96):
        problem = replace(BARRIER_3D, cells=cells)
        seconds, size, mean = in_own_process(_run, problem)
        line = _run(replace(problem, potential="(x^2 - 1)^2", box=problem.box[:1], mean=problem.mean[:1]))[2]
        error = f"{np.abs(mean - line).max():.0e}"
        row([problem.name, _cells(problem), duration(seconds), f"{size / 1e9:.2f} GB", error])


def million() -> None:
    header("Problem", "Cells", "fpsolve", "SciPy reference", "Ratio")
    problem = replace(WELL_2D, cells=1024)
    fp.run(_case(WELL_2D))
    ours, theirs = (
        min(once(lambda: fp.run(_case(problem)))[1] for _ in range(2)),
        once(lambda: reference.solve(problem))[1],
    )
    row([problem.name, _cells(problem), duration(ours), duration(theirs), f"{theirs / ours:.1f}×"])


@kernel
def _triad(out: Array, one: Array, other: Array) -> None:
    for i in range(len(out)):
        out[i] += one[i] * other[i]


def _bandwidth() -> float:
    """Bytes a second, read and written, of every core streaming through arrays far larger than the caches."""
    parts = list(np.ones((machine.CORES, 3, 40_000_000 // machine.CORES)))
    (seconds,) = side_by_side(lambda: threads.in_parallel(lambda part: _triad(*part), parts), seconds=1.5)
    return 4 * parts[0][0].nbytes * len(parts) / seconds


def _term(problem: Problem) -> float:
    """Seconds per cell for one term of the series, with its share of adding to the frames."""
    case = Case(**_case(problem))
    domain = LinearLevel(case, case.space).domain
    chain = gradient_generator(domain)
    assert chain
    series, spent = chebyshev.Chebyshev(chain, None), list[float]()
    recurrence = series.recurrence()
    add_terms = recurrence.add_terms

    def timed(ring: Array, first: int, last: int, *rest: Array) -> float:
        began, size = time.perf_counter(), add_terms(ring, first, last, *rest)
        spent.append((time.perf_counter() - began) / (last - first))
        return size

    recurrence.add_terms, series.recurrence = timed, lambda: recurrence  # type: ignore[method-assign, assignment]
    span = 200 / float(chain.exit_rates.max())
    list(series.advance(domain.equilibrium().masses, np.array([span / 2, span])))
    return float(np.median(spent)) / chain.size


def stencil() -> None:
    """The bound is for streaming the arrays once a term: the bonds, the exit rates, two terms in, one out."""
    rate = _bandwidth()
    header("Cells", "Bytes per cell and term", f"Bound at {rate / 1e9:.0f} GB/s", "Measured", "Measured / bound")
    for problem in (replace(WELL_2D, cells=1024), SHORT_3D, SHORT_4D):
        size, seconds = 8 * (len(problem.box) + 4), _term(problem)
        bound = size / rate
        row([_cells(problem), str(size), f"{bound * 1e9:.2f} ns", f"{seconds * 1e9:.2f} ns", f"{seconds / bound:.2f}"])


if __name__ == "__main__":
    print_tables({"memory": memory, "stiff": stiff, "million": million, "stencil": stencil})
