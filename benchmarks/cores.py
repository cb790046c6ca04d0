"""Whole runs on one core and on all of them, and the share of the time that no second core can take.

Each figure comes from a process of its own. It is the least of a few warm runs, since memory that a virtual machine
touches for the first time can double a time.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from timing import duration, header, in_own_process, once, peak_memory, print_tables, row
from wells import MARGINALS_ONLY, coupled_wells

import fpsolve as fp
from fpsolve.integrators.exponential.recurrence import Recurrence
from fpsolve.runtime import threads
from fpsolve.runtime.machine import CORES

Case = dict[str, Any]
_RUNS = 3
_POWERS = " ¹²³⁴⁵⁶"


def _square(cells: int, end: float | None, **tables: Any) -> Case:
    grid = {name: {"range": [-3, 3], "cells": cells} for name in "xy"} | tables.pop("grid", {})
    times = {"time": {"end": end, "frames": 3}, "analysis": {"steady_state": False}} if end else {"kind": "geodesic"}
    return {"grid": grid, "initial": {"gaussian": {"mean": [-1, 0.5], "std": 0.4}}, **times, **tables}


_TARGET = {"gaussian": {"mean": [1.5, 0], "std": [0.6, 0.3]}}
OTHERS = {
    "A moving trap, 768²": _square(768, 0.5, equation={"potential": "(x - sin(t))^2 + y^2", "beta": 0.7}),
    "No noise, 1024²": _square(1024, 0.08, equation={"drift": ["y", "-sin(x)"]}),
    "Weak noise, 768²": _square(768, 0.06, equation={"drift": ["y", "-x"], "diffusion": 1e-4}),
    "Kramers, 512²": _square(
        512, 0.012, equation={"potential": "(x^2 - 1)^2", "temperature": 0.4, "velocities": {"x": "y"}, "friction": 0.1}
    ),
    "A porous medium, 1024²": _square(
        1024, 0.002, equation={"internal_energy": "p^2", "potential": "x^2/2 + y^2", "beta": 0.3}
    ),
    "An interaction, 1024²": _square(1024, 0.01, equation={"interaction": "-exp(-r^2)", "beta": 0.5}),
    "A million particles": _square(
        128, 1, equation={"potential": "x^2/2 + y^2", "beta": 0.7}, particles={"count": 1_000_000}
    ),
    "A geodesic, 1024²": _square(1024, None, target=_TARGET, time={"frames": 3}),
    "Round a disc, 160²": _square(160, None, target=_TARGET, grid={"inside": "x^2 + y^2 > 0.25"}),
}


def _seconds(case: Case, to_file: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return once(lambda: fp.run(case, output=Path(folder, "result.h5") if to_file else None))[1]


def _least_seconds(case: Case, to_file: bool) -> float:
    return min(_seconds(case, to_file) for _ in range(_RUNS))


def _serial_share(case: Case, to_file: bool) -> float:
    """The work is cut up as for several cores, and done on one thread. What `in_parallel` was not given is serial."""
    spread, is_within = [0.0], [False]

    def timed(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if len(items) < 2 or is_within[0]:
            return [function(item) for item in items]
        is_within[0] = True
        answers, seconds = once(lambda: [function(item) for item in items])
        spread[0], is_within[0] = spread[0] + seconds, False
        return answers

    _seconds(case, to_file)  # which imports all that it needs
    stand_ins = {threads.in_parallel: timed, threads.prefetch: lambda items, depth=0: (item for item in items)}
    for module in [each for name, each in sys.modules.items() if name.startswith("fpsolve.")]:
        vars(module).update({old.__name__: new for old, new in stand_ins.items() if old.__name__ in vars(module)})
    runs = []
    for _ in range(_RUNS - 1):
        spread[0] = 0.0
        runs.append((_seconds(case, to_file), spread[0]))
    whole, parallel = min(runs)
    return 1 - parallel / whole


def _on(cores: int, measure: Callable[..., Any], *arguments: Any) -> Any:
    with patch.dict(os.environ, FPSOLVE_THREADS=str(cores)):
        return in_own_process(measure, *arguments)


def _scaling(case: Case, to_file: bool) -> list[str]:
    one, every = (_on(cores, _least_seconds, case, to_file) for cores in (1, CORES))
    return [duration(one), duration(every), f"{one / every:.2f}×", f"{_on(CORES, _serial_share, case, to_file):.1%}"]


def wells() -> None:
    header("Coupled wells", "Frames go", "One core", f"{CORES} cores", "Faster by", "Serial")
    for axes, cells in ((2, 1024), (3, 128), (4, 48)):
        for to_file in (False, True):
            place = "to a file" if to_file else "into memory"
            row([f"{cells}{_POWERS[axes]}", place, *_scaling(coupled_wells(axes, cells), to_file)])


def others() -> None:
    header("Problem", "One core", f"{CORES} cores", "Faster by", "Serial")
    for name, case in OTHERS.items():
        row([name, *_scaling(case, False)])


def _costs(case: Case, size: int) -> tuple[float, float, int, float]:
    """The run's seconds; those of the series on the case's own grid, and its terms; and the peak memory."""
    add_terms, spent = Recurrence.add_terms, list[tuple[float, int]]()

    def counted(self: Recurrence, ring: Any, first: int, last: int, *rest: Any) -> Any:
        began, answer = time.perf_counter(), add_terms(self, ring, first, last, *rest)
        if self.generator.space.size == size:
            spent.append((time.perf_counter() - began, last - first))
        return answer

    runs = []
    with patch.object(Recurrence, "add_terms", counted):
        for _ in range(_RUNS):
            spent.clear()
            runs.append((_seconds(case, True), sum(each for each, _ in spent), sum(terms for _, terms in spent)))
    return *min(runs), peak_memory()


def sizes() -> None:
    """The terms are those on the case's own grid. Only marginals are stored on six axes."""
    header("Coupled wells", "Time", "Terms", "Per cell and term", "The series alone", "Peak memory per cell")
    for axes, cells in ((3, 124), (3, 128), (4, 48), (6, 16)):
        case, size = coupled_wells(axes, cells, **({"output": MARGINALS_ONLY} if axes == 6 else {})), cells**axes
        whole, series, terms, memory = in_own_process(_costs, case, size)
        each = (f"{1e9 * seconds / size / terms:.2f} ns" for seconds in (whole, series))
        row([f"{cells}{_POWERS[axes]}", duration(whole), str(terms), *each, f"{memory / size:.0f} B"])


if __name__ == "__main__":
    print_tables({"wells": wells, "sizes": sizes, "others": others})
