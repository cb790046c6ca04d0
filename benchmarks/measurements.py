"""Prints the table on observables, the best rate, periodic states and spectra in docs/benchmarks.md."""

from functools import partial
from typing import Any

import numpy as np
from timing import duration, header, print_tables, row, side_by_side

import fpsolve as fp

Table = dict[str, Any]

OBSERVABLES = ["x", "y", "x^2", "x*y", "y^2", "x^4", "cos(x - y)", "exp(-x^2 - y^2)", "x > 0.3", "hypot(x, y)"]


def square(half: float, cells: int) -> Table:
    return {axis: {"range": [-half, half], "cells": cells} for axis in "xy"}


def compare(name: str, case: Table, baseline: str, plain: Table) -> None:
    ours, theirs = side_by_side(partial(fp.run, case), partial(fp.run, plain))
    row([name, duration(ours), baseline, duration(theirs), f"{ours / theirs:.2f}"])


def observables() -> None:
    well = {
        "grid": square(5, 256),
        "equation": {"potential": "1.2*x^2 - 0.8*x*y + 0.9*y^2", "temperature": 0.6},
        "initial": {"gaussian": {"mean": [0.5, -1], "std": 0.5}},
        "time": {"end": 2, "frames": 21},
    }
    measured = {"observables": {f"f{k}_": f for k, f in enumerate(OBSERVABLES)}, "analysis": {"thermodynamics": True}}
    compare("The 2D well on 256², with ten observables and thermodynamics", well | measured, "Without them", well)


def best_rate() -> None:
    wells = {
        "grid": square(2.5, 128),
        "equation": {"potential": "(x^2 - 1)^2 + x/2 + y^2 + x*y/2", "temperature": 0.25},
    }
    best, rates = (wells | {"analysis": each} for each in ({"best_rate": True}, {"eigenvalues": 2}))
    compare("The best rate of a lopsided double well on 128²", best, "Its two slowest decay rates", rates)


def periodic() -> None:
    """The slowest rate is 1e-3 per period."""
    for name, grid, more in (
        ("400 cells", {"x": {"range": [-2, 2], "cells": 400}}, ""),
        ("64²", square(2, 64), " + 2*y^2"),
    ):
        case = {"grid": grid, "equation": {"potential": f"(x^2 - 1)^2 - 0.1*x*cos(2*pi*t){more}", "temperature": 0.135}}
        start = {"initial": {"gaussian": {"mean": [-1, 0][: len(grid)], "std": 0.15}}}
        one, found = case | start | {"time": {"end": 1}}, case | {"time": {"period": 1}}
        compare(f"The periodic state of a double well on {name}", found, "One period from a start", one)
        long = case | start | {"time": {"period": 1, "end": 5000}}
        compare("5,000 periods of that from a start", long, "One period", one)


def spectrum() -> None:
    case = {"grid": square(2.5, 256), "equation": {"potential": "(x^2 - 1)^2 + y^2 + x*y/2", "temperature": 0.3}}
    many, one = (
        case | {"analysis": {"spectrum": {"of": "x", "omegas": each}}} for each in (np.geomspace(1e-2, 1e2, 200), [1])
    )
    compare("A spectrum at 200 frequencies over four decades, on 256²", many, "One frequency", one)


if __name__ == "__main__":
    header("Problem", "Time", "Against", "Time", "Ratio")
    print_tables({each.__name__: each for each in (observables, best_rate, periodic, spectrum)})
