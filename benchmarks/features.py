"""Prints the table of every feature in docs/benchmarks.md. Name the rows wanted, or none for all."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import tomli_w
from timing import duration, header, in_own_process, once, row

CELLS = {"small": 32, "usual": 128, "large": 405}  # a side; the last has ten times the cells of the usual
WELL = {"potential": "(x^2 - 1)^2/4 + 0.3*x*y + y^2", "beta": 0.7}
START = {"gaussian": {"mean": [-1, 0.5], "std": 0.4}}
RUNS: dict[str, dict[str, Any]] = {
    "A well": {},
    "A drift and a full matrix": {"equation": {"drift": ["y - x", "-x - y"], "diffusion": [[0.5, 0.2], [0.2, 0.4]]}},
    "A moving trap": {"equation": {"potential": "(x - sin(t))^2 + y^2", "beta": 0.7}},
    "No noise": {"equation": {"drift": ["y", "-sin(x)"]}},
    "Modes and a committor": {"time": None, "analysis": {"eigenvalues": 4, "source": "x < -1", "target": "x > 1"}},
    "A geodesic": {"kind": "geodesic", "equation": None, "time": None, "target": {"density": "x^2 + y^2 < 2"}},
    "A porous medium": {"equation": {"internal_energy": "p^3"}},
    "An interaction": {"equation": {"interaction": "-exp(-r^2)", "beta": 0.5}},
    "10 particles a cell": {"particles": {}},
    "A fit of 2 parameters": {
        "parameters": {"k": 1, "c": 0},
        "equation": {"potential": "k*((x - c)^2 + y^2)", "beta": 0.7},
        "target": {"gaussian": {"mean": [0.3, 0], "std": 0.4}},
        "fit": {"parameters": ["k", "c"]},
    },
}
# The arguments after the well's result.
COMMANDS = {
    "`check`": ["check"],
    "`plot`": ["plot", "-o", "a.png"],
    "`plot`, a report": ["plot", "-o", "a.html"],
    "`export`": ["export", "-o", "a.vtkhdf"],
    "`compare`": ["compare", "well.h5"],
}


def write_case(changes: dict[str, Any], cells: int) -> None:
    grid = {name: {"range": [-3, 3], "cells": cells} for name in "xy"}
    case = {"grid": grid, "equation": WELL, "initial": START, "time": {"end": 1, "frames": 21}} | changes
    case |= {"particles": {"count": 10 * cells**2}} if "particles" in case else {}
    Path("case.toml").write_text(tomli_w.dumps({key: value for key, value in case.items() if value}), encoding="utf-8")


def in_shell(*arguments: str) -> tuple[float, float]:
    """Seconds, and the peak memory in bytes."""

    def run() -> float:
        peak = 0
        with psutil.Popen([sys.executable, "-m", "fpsolve", *arguments], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = int(status.split()[0]) if status else peak
                psutil.wait_procs([process], timeout=0.02)
        if process.returncode:
            raise RuntimeError(f"fpsolve {' '.join(arguments)} exited with {process.returncode}")
        return 1024.0 * peak

    return once(run)[::-1]


def in_python(name: str) -> float:
    """Seconds, once the small size has warmed the process."""
    import fpsolve as fp

    def call(case: str, result: str) -> Callable[[], object]:
        if name in RUNS:
            return lambda: fp.run(case)
        command, *rest = COMMANDS[name]
        return lambda: getattr(fp, command)(result, *[result if part == "well.h5" else part for part in rest[-1:]])

    call("../small/case.toml", "../small/well.h5")()
    return once(call("case.toml", "well.h5"))[1]


def table(folder: Path, names: list[str]) -> None:
    header("Python; the shell; its peak memory", *(f"{cells}²" for cells in CELLS.values()))
    for size, cells in CELLS.items():
        (folder / size).mkdir()
        os.chdir(folder / size)
        write_case({}, cells)
        in_shell("run", "case.toml", "-o", "well.h5")
    for name in names:
        entries = []
        for size, cells in CELLS.items():
            os.chdir(folder / size)
            write_case(RUNS.get(name, {}), cells)
            command, *rest = COMMANDS.get(name, ["run", "-o", "run.h5"])
            warm = in_own_process(in_python, name)
            seconds, peak = in_shell(command, "case.toml" if name in RUNS else "well.h5", *rest)
            entries.append(f"{duration(warm)}; {duration(seconds)}; {math.ceil(peak / 1e6)} MB")
        row([name, *entries])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(Path(scratch), sys.argv[1:] or [*RUNS, *COMMANDS])
