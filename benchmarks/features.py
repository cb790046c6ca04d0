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
from fpsolve.cases import shapes
from timing import duration, header, in_own_process, once, row

# Cells a side, by the number of axes. The last size has ten times the cells of the usual.
CELLS = {"small": (48, 32, 10, 6), "usual": (192, 128, 26, 12), "large": (1920, 405, 56, 21)}
SIDE = {"range": [-3, 3]}
WELL = {"potential": "(x^2 - 1)^2/4 + 0.3*x*y + y^2", "beta": 0.7}
START = {"gaussian": {"mean": [-1, 0.5], "std": 0.4}}
END = {"gaussian": {"mean": [1, -0.3], "std": 0.5}}
LINE = {"grid": {"x": SIDE}, "initial": {"gaussian": {"mean": [-1], "std": 0.4}}}
SHORT = {"grid": {"x": {"range": [-2, 2]}}, "initial": {"density": "exp(-2*(x + 0.5)^2)"}}
MOVING = {"x_high": {"kind": "absorbing", "at": "2 - sin(2*t)^2/2"}}
DRIVEN = {"potential": "(x^2 - 1)^2/4 + y^2 - 0.3*x*cos(2*pi*t)", "beta": 0.7}
GEODESIC = {"kind": "geodesic", "equation": None, "time": None, "target": {"density": "x^2 + y^2 < 2"}}
RUNS: dict[str, dict[str, Any]] = {
    "A well": {},
    "A drift and a full matrix": {"equation": {"drift": ["y - x", "-x - y"], "diffusion": [[0.5, 0.2], [0.2, 0.4]]}},
    "A moving trap": {"equation": {"potential": "(x - sin(t))^2 + y^2", "beta": 0.7}},
    "No noise": {"equation": {"drift": ["y", "-sin(x)"]}},
    "Modes and a committor": {"time": None, "analysis": {"eigenvalues": 4, "source": "x < -1", "target": "x > 1"}},
    "A geodesic": GEODESIC,
    "A porous medium": {"equation": {"internal_energy": "p^3"}},
    "An interaction": {"equation": {"interaction": "-exp(-r^2)", "beta": 0.5}},
    "10 particles a cell": {"particles": {}},
    "A fit of 2 parameters": {
        "parameters": {"k": 1, "c": 0},
        "equation": {"potential": "k*((x - c)^2 + y^2)", "beta": 0.7},
        "target": {"gaussian": {"mean": [0.3, 0], "std": 0.4}},
        "fit": {"parameters": ["k", "c"]},
    },
    "A well on a line": LINE | {"equation": {"potential": "x^4/4 - x^2/2", "beta": 0.7}},
    "Four axes, marginals": {
        "grid": dict.fromkeys("xyzw", SIDE),
        "equation": {"potential": "(x^2 + y^2 + z^2 + w^2 + x*w)/2", "beta": 1},
        "initial": {"gaussian": {"mean": [-0.5, 0.5, 0, 0], "std": 1}},
        "output": {"density": "none", "marginals": [["x", "y"]]},
    },
    "Weak noise": {"equation": {"drift": ["y", "(1 - x^2)*y - x"], "diffusion": 0.005}},
    "Phase space, with rates": {
        "equation": {"potential": "(x^2 - 1)^2/4", "temperature": 0.4, "velocities": {"x": "y"}, "friction": 0.5},
        "analysis": {"eigenvalues": 2},
    },
    "Noise that vanishes": {
        "grid": {"x": SIDE, "y": {"range": [0, 3]}},
        "equation": {"drift": ["-x", "0.5 - y"], "diffusion": [["y/2", "-y/5"], ["-y/5", "y/3"]]},
    },
    "Open space": {"grid": {"x": {"range": ["-inf", "inf"]}, "y": {"range": ["-inf", "inf"]}}},
    "Polar coordinates": {
        "grid": {"r": {"range": [0, 3]}, "theta": {"range": [0, "2*pi"], "periodic": True}, "coordinates": "polar"},
        "equation": {"potential": "(r - 1)^2 + 0.3*r*cos(theta)", "beta": 0.7},
        "initial": {"density": "exp(-3*(r^2 + 2*r*cos(theta)))"},
    },
    "A curved wall that absorbs": {
        "grid": {"x": SIDE, "y": SIDE, "inside": "x^2 + 2*y^2 < 7"},
        "boundary": {"inside": "absorbing"},
    },
    "A mesh": {"grid": None, "mesh": {"file": "mesh.msh"}},
    "Killing, a source and a Robin patch": {
        "equation": WELL | {"killing": "x^2/4", "source": "exp(-x^2 - y^2)"},
        "boundary": {"x_high": {"kind": "robin", "reactivity": 2, "where": "y > 0"}},
    },
    "Resetting": {"equation": WELL | {"reset": {"rate": 1, "to": [0.2, 0.1]}}},
    "Reinjection after a delay": {"boundary": {"x_low": {"kind": "absorbing", "reinject": [1, 0], "delay": 0.2}}},
    "Two states": {
        "states": {"bound": {}, "loose": {"potential": "y^2"}},
        "switching": {"bound": {"loose": 2}, "loose": {"bound": "1 + x^2"}},
    },
    "A reaction": {"equation": WELL | {"source": "2*p*(1 - p)"}},
    "Crowding": {"equation": WELL | {"mobility": "1/(1 + p)"}},
    "A flow with a sink": {"equation": {"internal_energy": "p^2", "killing": 1}, "boundary": {"x_low": "absorbing"}},
    "A moving wall": {"boundary": MOVING},
    "A moving wall on a line": SHORT | {"equation": {"potential": "x^2/2", "beta": 0.8}, "boundary": MOVING},
    "A flow at a moving wall on a line": SHORT
    | {"equation": {"potential": "x^2/2", "internal_energy": "p^2"}, "boundary": MOVING},
    "A periodic state": {"equation": DRIVEN, "time": {"period": 1, "frames": 21}},
    "Thermodynamics": {"equation": DRIVEN, "observables": {"xy": "x*y"}, "analysis": {"thermodynamics": True}},
    "A correlation and a spectrum": {
        "time": None,
        "analysis": {"correlation": {"of": "x", "lags": [0, 1, 5]}, "spectrum": {"of": "x", "omegas": [0.1, 1, 10]}},
    },
    "The best rate": {"time": None, "analysis": {"best_rate": True}},
    "A geodesic round a disc": GEODESIC | {"grid": {"x": SIDE, "y": SIDE, "inside": "x^2 + y^2 > 0.2"}, "target": END},
    "Unbalanced transport": GEODESIC | {"target": END | {"mass": 1.5}, "transport": {"growth_length": 1}},
    "A barycentre": GEODESIC
    | {"kind": "barycentre", "initial": None, "target": None, "densities": [START, END, GEODESIC["target"]]},
    "A bridge": {"kind": "bridge", "target": END},
}
# The arguments after the well's result.
COMMANDS = {
    "`check`": ["check"],
    "`plot`": ["plot", "-o", "a.png"],
    "`plot`, a report": ["plot", "-o", "a.html"],
    "`export`": ["export", "-o", "a.vtkhdf"],
    "`compare`": ["compare", "well.h5"],
}


def write_case(changes: dict[str, Any], sides: tuple[int, ...]) -> None:
    case = {"grid": {"x": SIDE, "y": SIDE}, "equation": WELL, "initial": START, "time": {"end": 1, "frames": 21}}
    case |= changes
    axes = {name: axis for name, axis in (case["grid"] or {}).items() if isinstance(axis, dict)}
    if axes:
        case["grid"] = case["grid"] | {name: axis | {"cells": sides[len(axes) - 1]} for name, axis in axes.items()}
    else:
        points, cells = shapes.block(sides[1], sides[1], shake=0.2)
        shapes.write_gmsh(Path("mesh.msh"), 6 * points - 3, cells)
    case |= {"particles": {"count": 10 * sides[1] ** 2}} if "particles" in case else {}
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
    header("Python; the shell; its peak memory", *map(str.title, CELLS))
    for size, sides in CELLS.items():
        (folder / size).mkdir()
        os.chdir(folder / size)
        write_case({}, sides)
        in_shell("run", "case.toml", "-o", "well.h5")
    for name in names:
        entries = []
        for size, sides in CELLS.items():
            os.chdir(folder / size)
            write_case(RUNS.get(name, {}), sides)
            command, *rest = COMMANDS.get(name, ["run", "-o", "run.h5"])
            warm = in_own_process(in_python, name)
            seconds, peak = in_shell(command, "case.toml" if name in RUNS else "well.h5", *rest)
            entries.append(f"{duration(warm)}; {duration(seconds)}; {math.ceil(peak / 1e6)} MB")
        row([name, *entries])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(Path(scratch), sys.argv[1:] or [*RUNS, *COMMANDS])
