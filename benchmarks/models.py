"""Prints the tables on moving bounds, fits, Robin walls, reactions and curved walls in docs/benchmarks.md."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import models_peers as peers
import numpy as np
from scipy.integrate import cumulative_simpson, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import jnp_zeros
from timing import duration, header, once, print_tables, row, side_by_side

import fpsolve as fp
from fpsolve.runtime.arrays import Array

Table = dict[str, Any]

STRAIGHT, CURVED = "bound - rate*t", "bound*exp(-rate*t)"
TRUTH, GUESS = {"v": 0.8, "bound": 1.0, "t0": 0.3, "rate": 0.25}, {"v": 0.5, "bound": 1.2, "t0": 0.2, "rate": 0.1}
SIDE = 40  # of the square in which states react


def compare(name: str, case: Table, error: float, others: dict[str, tuple[Callable[[], object], float]]) -> None:
    ours, *theirs = side_by_side(partial(fp.run, case), *(run for run, _ in others.values()))
    row([name, "fpsolve", f"{error:.1e}", duration(ours), ""])
    for (peer, (_, reached)), seconds in zip(others.items(), theirs, strict=True):
        row(["", peer, f"{reached:.1e}", duration(seconds), f"{seconds / ours:.1f}×"])


def decision(bound: str, cells: int, parameters: Table = TRUTH) -> Table:
    walls = {"x_low": f"-({bound})", "x_high": bound}
    return {
        "parameters": parameters,
        "grid": {"x": {"range": [-2, 2], "cells": cells}},
        "equation": {"drift": ["v"], "diffusion": 0.5},
        "boundary": {side: {"kind": "absorbing", "at": at} for side, at in walls.items()},
        "initial": {"point": [0]},
    }


def integral_exits(
    times: Array, drift: float, bound: float, rate: float, *, is_curved: bool, steps: int = 3000
) -> Array:
    """(2, time), through the upper and the lower bound, by Smith's Volterra equations (J. Math. Psychol. 44, 408)."""
    t = np.linspace(0, times.max(), steps + 1)
    height = bound * np.exp(-rate * t) if is_curved else bound - rate * t
    slope = -rate * height if is_curved else -rate + 0 * t
    walls, slopes = np.outer([1, -1], height), np.outer([1, -1], slope)

    def kernel(k: int, origins: Array, since: Array) -> Array:
        lag, way = t[k] - since, walls[:, k, None, None] - origins
        free = np.exp(-((way - drift * lag) ** 2) / (2 * lag)) / np.sqrt(2 * np.pi * lag)
        return free * (slopes[:, k, None, None] - way / lag)

    exits = np.zeros((2, steps + 1))
    for k in range(1, steps + 1):
        returned = t[1] * np.sum(kernel(k, walls[:, :k], t[:k]) * exits[:, :k], axis=(1, 2))
        exits[:, k] = [1, -1] * (returned - kernel(k, np.zeros((1, 1)), t[:1])[:, 0, 0])
    return CubicSpline(t, exits, axis=1)(np.maximum(times, 0))


def bounds() -> None:
    """The exit density at 301 times. PyDDM gets the quickest of several grids that reaches 1e-3."""
    times = np.linspace(0, 2, 301)
    for name, bound in (("Straight bounds", STRAIGHT), ("Curved bounds", CURVED)):
        exact = integral_exits(times, 0.8, 1, 0.25, is_curved=bound == CURVED)[0]
        for cells in (140, 200, 300):
            case = decision(bound, cells) | {"time": {"at": times}}
            if (error := np.abs(fp.run(case).outflow_x_high - exact).max()) < 1e-3:
                break
        found = []
        for width, steps in ((0.001, 40), (0.0005, 50), (0.0005, 70), (0.0004, 80), (0.00025, 80)):
            exits, seconds = once(run := peers.bounds_pyddm(bound == CURVED, width, times, steps))
            found.append((max(reached := np.abs(exits - exact).max(), 1e-3), seconds, width, steps, reached, run))
            if reached < 1e-3:
                break
        *_, width, steps, reached, run = min(found)
        compare(f"{name}, {cells} cells", case, error, {f"PyDDM, dx = {width}, {300 * steps} steps": (run, reached)})


def fit() -> None:
    """The error is that of the worst parameter, relative to the maximum of the exact likelihood."""
    for name, bound in (("Fit, straight bounds", STRAIGHT), ("Fit, curved bounds", CURVED)):
        exits = partial(integral_exits, is_curved=bound == CURVED, steps=600)
        t, random = np.linspace(0, 3.5, 3501), np.random.default_rng(1)
        totals = cumulative_simpson(np.maximum(exits(t, 0.8, 1, 0.25), 0), x=t, initial=0)
        count = random.binomial(2000, totals[0, -1] / totals[:, -1].sum())
        upper, lower = (
            0.3 + np.interp(random.uniform(0, total[-1], size), total, t)
            for total, size in zip(totals, (count, 2000 - count), strict=True)
        )

        def loss(values: Array, upper: Array = upper, lower: Array = lower, exits: Any = exits) -> float:
            found = exits(np.append(upper, lower) - values[2], *values[[0, 1, 3]])
            return -np.log(np.maximum(np.append(found[0, : len(upper)], found[1, len(upper) :]), 1e-300)).mean()

        best = minimize(loss, list(TRUTH.values()), method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-10}).x
        with TemporaryDirectory() as folder:
            rows = [f"{time},{side}\n" for side, times in ((1, upper), (0, lower)) for time in times]
            (path := Path(folder, "trials.csv")).write_text("".join(["rt,choice\n", *rows]))
            data = {"file": str(path), "time": "rt", "side": "choice", "sides": {"1": "x_high", "0": "x_low"}}
            case = decision(bound, 200, GUESS)
            case["fit"] = {"parameters": list(GUESS), "loss": "exit_times", "data": data, "delay": "t0"}
            run = peers.fit_pyddm(upper, lower, bound == CURVED)
            ours, theirs = (np.abs(found / best - 1).max() for found in (fp.run(case).fit_parameters[-1], run()))
            compare(name, case, ours, {"PyDDM": (run, theirs)})


def robin() -> None:
    """A uniform source in a square with one absorbing side and one Robin side. The error is relative, in L1."""
    case = {
        "grid": {axis: {"range": [0, 1], "cells": 256} for axis in "xy"},
        "equation": {"diffusion": 1, "source": 1},
        "boundary": {"x_high": {"kind": "robin", "reactivity": 2}, "y_high": "absorbing"},
    }
    y, n = (np.arange(256) + 0.5) / 256, np.arange(150)
    k, x = np.pi * (n + 0.5), y[:, None]
    along = 2 * (-1.0) ** n / k**3 * 2 * np.cosh(k * x) / (k * np.sinh(k) + 2 * np.cosh(k))
    exact, run = (1 - y**2) / 2 - along @ np.cos(k * x).T, peers.robin_fipy(256)
    ours, theirs = (np.abs(found - exact).sum() / exact.sum() for found in (fp.run(case).equilibrium, run()))
    compare("Robin wall, 256²", case, ours, {"FiPy": (run, theirs)})


def reaction(name: str, states: dict[str, tuple[float, str, str]], end: float) -> None:
    """Each state has its diffusion, source and start. Peers get the fewest steps that reach 1.5 times our error."""
    times, centres = np.linspace(0, end, 6), (np.arange(256) + 0.5) * SIDE / 256
    names = {"x": centres[:, None], "y": centres, "exp": np.exp, "cos": np.cos, "pi": np.pi}
    diffusions, sources, starts = zip(*states.values(), strict=True)
    start = np.array([eval(each, names) for each in starts])
    waves = 2 * np.pi * np.fft.fftfreq(256, SIDE / 256)
    decay = np.multiply.outer(diffusions, waves[:, None] ** 2 + waves[:129] ** 2)

    def react(densities: Array) -> Array:
        return np.array([eval(each, dict(zip(states, densities, strict=True))) for each in sources])

    def change(_: float, flat: Array) -> Array:
        densities = flat.reshape(start.shape)
        return (react(densities) - np.fft.irfft2(decay * np.fft.rfft2(densities))).ravel()

    exact = solve_ivp(change, (0, end), start.ravel(), "RK23", times, rtol=1e-7, atol=1e-9).y.T.reshape(6, -1)

    def error(frames: Array) -> float:
        return float(np.max(np.abs(frames.reshape(6, -1) - exact).sum(axis=1) / exact.sum(axis=1)))

    mass = start.sum() * (SIDE / 256) ** 2
    case: Table = {
        "grid": {axis: {"range": [0, SIDE], "cells": 256, "periodic": True} for axis in "xy"},
        "initial": {"density": starts[0], "mass": mass},
        "time": {"at": times},
    }
    own = {state: {"diffusion": diffusion, "source": source} for state, (diffusion, source, _) in states.items()}
    case |= {"states": own} if len(own) > 1 else {"equation": own["p"]}
    rates = {state: f"{diffusion}*laplace({state}) + {source}" for state, (diffusion, source, _) in states.items()}
    goal, stable = error(fp.run(case).density), times[1] * 4 * max(diffusions) * (256 / SIDE) ** 2
    others = {}
    for peer, least, setup in (
        ("py-pde, Euler", stable, partial(peers.reactions_py_pde, rates, SIDE, start, times, "EulerSolver")),
        ("py-pde, RK4", stable / 1.39, partial(peers.reactions_py_pde, rates, SIDE, start, times, "RungeKuttaSolver")),
        ("FiPy", 10, partial(peers.reactions_fipy, diffusions, react, SIDE, start, times)),
    ):
        for steps in np.ceil(least * 1.5 ** np.arange(6)).astype(int).tolist():
            if (reached := error((run := setup(steps))())) < 1.5 * goal:
                break
        others[f"{peer}, {5 * steps} steps"] = run, reached
    compare(name, case, goal, others)


def disc() -> None:
    """The slowest decay rate in a disc. An `inside` that is an array gives the staircase."""

    def case(cells: int, *, is_cut: bool) -> Table:
        centres = (np.arange(cells) + 0.5) * 2.4 / cells - 1.2
        inside = (
            "hypot(x - 0.037, y + 0.081) < 1" if is_cut else np.hypot(centres[:, None] - 0.037, centres + 0.081) < 1
        )
        grid = {axis: {"range": [-1.2, 1.2], "cells": cells} for axis in "xy"}
        return {"grid": grid | {"inside": inside}, "equation": {"beta": 1}, "analysis": {"eigenvalues": 2}}

    def first_within(sizes: list[int], *, is_cut: bool) -> tuple[int, float]:
        for cells in sizes:
            error = abs(fp.run(case(cells, is_cut=is_cut)).eigenvalues[1] / jnp_zeros(1, 1)[0] ** 2 - 1)
            if error < 1e-4:
                break
        return cells, error

    cells, error = first_within([40, 60, 80, 120, 160], is_cut=True)
    many, reached = first_within([320, 640, 1280], is_cut=False)
    staircase = partial(fp.run, case(many, is_cut=False))
    compare(f"Disc, {cells}²", case(cells, is_cut=True), error, {f"Staircase, {many}²": (staircase, reached)})


def frames() -> None:
    trap = {
        "grid": {axis: {"range": [-6, 6], "cells": 64} for axis in "xy"},
        "equation": {"potential": "((x - cos(2*t))^2 + (y - sin(2*t))^2)/2", "temperature": 0.5},
        "initial": {"gaussian": {"mean": [1, 0], "std": 0.7}},
    }
    for name, case in (("Straight bounds", decision(STRAIGHT, 200)), ("Moving trap, 64²", trap)):
        few, many = side_by_side(*(partial(fp.run, case | {"time": {"end": 2, "frames": n}}) for n in (31, 301)))
        row([f"{name}, 31 frames", "fpsolve", "", duration(few), ""])
        row(["", "301 frames", "", duration(many), f"{many / few:.1f}×"])


BLOB = "exp(-((x - 20)**2 + (y - 20)**2)/8)"
PATCHY = "(1 + 0.8*cos(pi*x/4)*cos(pi*y/5))"
TABLES: dict[str, Callable[[], object]] = {
    "bounds": bounds,
    "fit": fit,
    "robin": robin,
    "fisher": partial(reaction, "Fisher–KPP, 256²", {"p": (1, "p*(1 - p)", BLOB)}, 5),
    "states": partial(
        reaction,
        "Prey and hunter, 256²",
        {"prey": (0.2, "prey*(1 - hunter)", PATCHY), "hunter": (1, "hunter*(prey - 1)", PATCHY)},
        5,
    ),
    "disc": disc,
    "frames": frames,
}

if __name__ == "__main__":
    header("Problem", "Solver", "Error", "Time", "Ratio")
    print_tables(TABLES)
