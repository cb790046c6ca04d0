"""Problems with exact answers, whose sizes and grids are drawn at random so that no estimate was tuned to them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from exact_problems import Problems
from exact_series import against
from fpsolve.cases import shapes
from scipy import linalg, optimize, special, stats

import fpsolve as fp
from fpsolve.runtime.arrays import Array

SEED, DRAWS = 2027, 3
Draw = Callable[..., Any]  # uniformly, between two numbers
Solved = tuple[fp.Result, dict[str, Any]]  # with the exact datasets; `density` is that of the last frame
FRAMES = {"end": 1, "frames": 4}


def axis(draw: Draw, low: float, high: float, fewest: int = 24, most: int = 96) -> dict[str, Any]:
    return {"range": [low, high], "cells": int(draw(fewest, most))}


def gaussian(mean: Any, std: Any) -> dict[str, Any]:
    return {"gaussian": {"mean": np.ravel(mean).tolist(), "std": np.asarray(std).tolist()}}


def solve(**case: Any) -> fp.Result:
    return fp.run(case)


def moments(matrix: Array, diffusion: Array, mean: Array, covariance: Array, times: Array) -> dict[str, Array]:
    """Of the Ornstein–Uhlenbeck process dX = `matrix` X dt + √(2D) dB."""
    steady, flows = linalg.solve_continuous_lyapunov(matrix, -2 * diffusion), linalg.expm(times[:, None, None] * matrix)
    return {"mean": flows @ mean, "covariance": steady + flows @ (covariance - steady) @ flows.transpose(0, 2, 1)}


def draining_ball(draw: Draw) -> Solved:
    radius, n = draw(1, 3), np.arange(1, 200_000)[:, None]
    grid, rates = {"r": axis(draw, 0, radius), "coordinates": "spherical"}, 0.3 * (n * np.pi / radius) ** 2
    run = solve(grid=grid, equation={"diffusion": 0.3}, boundary={"r_high": "absorbing"}, initial={"density": "1"},
                time=FRAMES, analysis={"eigenvalues": 2})  # fmt: skip
    lost = np.sum(6 / (n * np.pi) ** 2 * -np.expm1(-rates * run.time), axis=0)
    return run, {"absorbed_r_high": lost + (run.time > 0) * 6 / np.pi**2 / len(n), "eigenvalues": rates[:2, 0]}


def polar_well(draw: Draw) -> Solved:
    k, first = draw(1, 2), draw(0.1, 0.4)
    run = solve(grid={"r": axis(draw, 0, 6.5), "coordinates": "polar"}, time=FRAMES, observables={"square": "r^2"},
                equation={"potential": f"{k}*r^2/2", "beta": 1},
                initial={"density": f"exp(-r^2/{2 * first})"})  # fmt: skip
    variance = 1 / k + (first - 1 / k) * np.exp(-2 * k * run.time)
    density = np.exp(-(run.r**2) / (2 * variance[-1])) / (2 * np.pi * variance[-1])
    return run, {"density": density, "observed_square": 2 * variance, "kl": k * variance - 1 - np.log(k * variance)}


def rotor(draw: Draw) -> Solved:
    size, diffusion = draw(0.3, 1), draw(0.2, 1)
    run = solve(grid={"a": axis(draw, 0, np.pi), "coordinates": "sphere"}, equation={"diffusion": diffusion},
                initial={"density": f"1 + {size}*cos(a)"}, time=FRAMES, observables={"dipole": "cos(a)"})  # fmt: skip
    left = size * np.exp(-2 * diffusion * run.time)
    return run, {"density": (1 + left[-1] * np.cos(run.a)) / (4 * np.pi), "observed_dipole": left / 3}


def run_and_tumble(draw: Draw) -> Solved:
    speed, rate = draw(0.5, 1.5), draw(0.5, 3)
    run = solve(grid={"x": axis(draw, -6, 6, 60, 200)}, equation={"diffusion": 0.15}, time=FRAMES,
                states={"right": {"drift": [speed]}, "left": {"drift": [-speed]}},
                switching={"right": {"left": rate}, "left": {"right": rate}}, observables={"square": "x^2"},
                initial=gaussian(0, 0.4) | {"shares": {"right": 1}})  # fmt: skip
    memory = -np.expm1(-2 * rate * run.time) / (2 * rate)
    square = 0.16 + 0.3 * run.time + speed**2 / rate * (run.time - memory)
    return run, {"mean": speed * memory[:, None], "observed_square": square}


def resetting(draw: Draw) -> Solved:
    rate, home = draw(2, 5), draw(-0.3, 0.3)
    run = solve(grid={"x": axis(draw, -9, 9, 90, 300)}, initial=gaussian(home, 0.5), time=FRAMES,
                equation={"diffusion": 0.4, "reset": {"rate": rate, "to": [home]}})  # fmt: skip
    variance = 0.8 / rate + (0.25 - 0.8 / rate) * np.exp(-rate * run.time)
    return run, {"covariance": variance[:, None, None]}


def renewal(draw: Draw) -> Solved:
    speed, home, delay = draw(0.5, 3), draw(0.1, 0.7), draw(0, 0.2)
    run = solve(grid={"x": axis(draw, 0, 1)}, equation={"drift": [speed], "diffusion": 1},
                boundary={"x_high": {"kind": "absorbing", "reinject": [home], "delay": delay}})  # fmt: skip
    rate = 1 / (delay + (1 - home) / speed + (np.exp(-speed) - np.exp(-speed * home)) / speed**2)
    return run, {"steady_outflow_x_high": rate, "steady_waiting": delay * rate}


def closing_wall(draw: Draw) -> Solved:
    speed, gap = draw(0.1, 0.8), draw(0.8, 1.5)
    run = solve(grid={"x": axis(draw, -6, gap, 50, 200)}, equation={"diffusion": 0.5}, initial={"point": [0]},
                boundary={"x_high": {"kind": "absorbing", "at": f"{gap} - {speed}*t"}}, time=FRAMES)  # fmt: skip
    passage = stats.invgauss(1 / (gap * speed), scale=gap**2)
    return run, {"absorbed_x_high": passage.cdf(run.time)}


def dragged_trap(draw: Draw) -> Solved:
    k, speed = draw(1, 3), draw(0.3, 2)
    run = solve(grid={"x": axis(draw, -7, 8, 40, 160)}, equation={"potential": f"{k}*(x - {speed}*t)^2/2", "beta": 1},
                initial=gaussian(0, k**-0.5), time=FRAMES, analysis={"thermodynamics": True})  # fmt: skip
    lag = speed / k * -np.expm1(-k * run.time)
    work = speed * (speed * run.time - lag)
    return run, {"work": work, "heat": work - k * lag**2 / 2, "entropy_production": (k * lag) ** 2}


def fluctuations(draw: Draw) -> Solved:
    k, lags, omegas = draw(1, 3), [0, 0.2, 1], [0, 1, 5]
    asked = {"correlation": {"of": "x^2", "lags": lags}, "spectrum": {"of": "x^2", "omegas": omegas}, "best_rate": True}
    run = solve(grid={"x": axis(draw, -7, 7)}, equation={"potential": f"{k}*x^2/2", "beta": 1}, analysis=asked)
    spectrum = 8 / k / (4 * k**2 + run.omega**2)
    return run, {"correlation": 2 / k**2 * np.exp(-2 * k * run.lag), "spectrum": spectrum, "best_rate": 2 * k}


def shaken_well(draw: Draw) -> Solved:
    omega = draw(0.5, 4)
    run = solve(grid={"x": axis(draw, -7, 7)}, equation={"potential": f"(x - sin({omega}*t))^2/2", "beta": 1},
                time={"period": 2 * np.pi / omega, "frames": 6})  # fmt: skip
    mean = np.imag(np.exp(1j * omega * run.time) / (1 + 1j * omega))
    return run, {"density": stats.norm.pdf(run.x, mean[-1]), "mean": mean[:, None]}


def fisher_wave(draw: Draw) -> Solved:
    """That of Ablowitz and Zeppetella (1979)."""
    end, shift = draw(1, 4), draw(-1, 1)

    def mass(time: Array) -> Array:
        ends = (np.array([[-60], [40]]) - shift) / 6**0.5 - 5 * time / 6
        return 6**0.5 * np.diff(special.expit(-ends) - np.logaddexp(0, -ends), axis=0)[0]

    start = {"density": f"1/(1 + exp((x - {shift})/sqrt(6)))^2", "mass": float(mass(np.zeros(1))[0])}
    run = solve(grid={"x": axis(draw, -60, 40, 100, 300)}, equation={"diffusion": 1, "source": "p*(1 - p)"},
                initial=start, time={"end": end, "frames": 4})  # fmt: skip
    return run, {"density": special.expit(5 * end / 6 - (run.x - shift) / 6**0.5) ** 2, "mass": mass(run.time)}


def reactive_disc(draw: Draw) -> Solved:
    reactivity, (x, y) = draw(0.5, 8), draw(-0.1, 0.1, 2)
    grid = {name: axis(draw, -1.2, 1.2, 24, 64) for name in "xy"} | {"inside": f"(x - {x})^2 + (y - {y})^2 < 1"}
    run = solve(grid=grid, equation={"diffusion": 1}, analysis={"eigenvalues": 1},
                boundary={"inside": {"kind": "robin", "reactivity": reactivity}})  # fmt: skip
    root = optimize.brentq(lambda k: k * special.j1(k) - reactivity * special.j0(k), 0, 2.5)
    return run, {"eigenvalues": [root**2]}


def barycentre(draw: Draw) -> Solved:
    means, stds, weight = draw(-1, 1, (2, 2)), draw(0.35, 0.6, (2, 2)), draw(0.2, 0.8)
    weights, grid = np.array([weight, 1 - weight]), {name: axis(draw, -4, 4, 32, 64) for name in "xy"}
    densities = [gaussian(*each) | {"weight": w} for *each, w in zip(means, stds, weights, strict=True)]
    run = solve(kind="barycentre", grid=grid, densities=densities)
    return run, {"cost": weights.prod() * np.sum(np.diff([means, stds], axis=1) ** 2)}


def bridge(draw: Draw) -> Solved:
    (a, b), shift, spread = draw(0.4, 0.8, 2), draw(0.5, 2), draw(0.2, 1)
    run = solve(kind="bridge", grid={"x": axis(draw, -6, 7, 50, 160)}, equation={"diffusion": spread / 2},
                initial=gaussian(0, a), target=gaussian(shift, b), time={"end": 1})  # fmt: skip
    cross = (np.hypot(spread, 2 * a * b) - spread) / 2
    square = shift**2 + a**2 + b**2 - 2 * cross
    return run, {"cost": (square / spread - 1 - np.log((b**2 - (cross / a) ** 2) / spread)) / 2}


def geodesic(draw: Draw) -> Solved:
    means, stds = draw(-1, 1, (2, 2)), draw(0.3, 0.6, (2, 2))
    run = solve(kind="geodesic", grid={name: axis(draw, -4, 4, 32, 80) for name in "xy"},
                initial=gaussian(means[0], stds[0]), target=gaussian(means[1], stds[1]))  # fmt: skip
    return run, {"w2_squared": np.sum(np.diff([means, stds], axis=1) ** 2)}


def five_axes(draw: Draw) -> Solved:
    rates, mean, names = draw(1, 1.5, 5), draw(-0.4, 0.4, 5), "abcdf"
    potential = " + ".join(f"{rate}*{name}^2/2" for rate, name in zip(rates, names, strict=True))
    run = solve(grid={name: axis(draw, -4.5, 4.5, 11, 14) for name in names}, initial=gaussian(mean, 0.9), time=FRAMES,
                equation={"potential": potential, "beta": 1}, output={"density": "none"})  # fmt: skip
    return run, moments(-np.diag(rates), np.eye(5), mean, 0.81 * np.eye(5), run.time)


def kramers(draw: Draw) -> Solved:
    friction, mean = draw(0.3, 2), draw(-1, 1, 2)
    equation = {"potential": "x^2/2", "temperature": 0.5, "velocities": {"x": "v"}, "friction": friction}
    run = solve(grid={name: axis(draw, -5, 5, 32, 72) for name in "xv"}, equation=equation, time=FRAMES,
                initial=gaussian(mean, 0.6))  # fmt: skip
    matrix, diffusion = np.array([[0, 1], [-1, -friction]]), np.diag([0, friction / 2])
    return run, moments(matrix, diffusion, mean, 0.36 * np.eye(2), run.time)


def sheared_well(draw: Draw) -> Solved:
    shear, mixed, mean = draw(-1, 1), draw(-0.25, 0.25), draw(-1, 1, 2)
    diffusion = np.array([[0.5, mixed], [mixed, 0.3]])
    run = solve(grid={name: axis(draw, -5, 5, 32, 80) for name in "xy"}, initial=gaussian(mean, 0.5), time=FRAMES,
                equation={"drift": [f"{shear}*y - x", "-y"], "diffusion": diffusion.tolist()})  # fmt: skip
    exact = moments(np.array([[-1, shear], [0, -1]]), diffusion, mean, 0.25 * np.eye(2), run.time)
    points = np.stack(np.meshgrid(run.x, run.y, indexing="ij"), axis=-1)
    return run, exact | {"density": stats.multivariate_normal.pdf(points, exact["mean"][-1], exact["covariance"][-1])}


def porous_medium(draw: Draw) -> Solved:
    """Barenblatt's, from the time `first`."""
    first, height = draw(0.05, 0.5), 3 ** (1 / 3) / 4
    start = {"density": f"max({height} - x^2/{12 * first ** (2 / 3)}, 0)"}
    run = solve(grid={"x": axis(draw, -3, 3, 40, 200)}, equation={"internal_energy": "p^2"}, initial=start, time=FRAMES)
    width = (first + run.time) ** (1 / 3)
    density = np.maximum(height - (run.x / width[-1]) ** 2 / 12, 0) / width[-1]
    return run, {"density": density, "covariance": 2.4 * height * width[:, None, None] ** 2}


def square_root_process(draw: Draw) -> Solved:
    level, start, noise = draw(0.3, 1), draw(0.2, 1), draw(0.1, 0.4)
    run = solve(grid={"x": axis(draw, 0, 9, 60, 240)}, equation={"drift": [f"{level} - x"], "diffusion": f"{noise}*x"},
                initial={"point": [start]}, time=FRAMES)  # fmt: skip
    left = np.exp(-run.time)
    variance = noise * (1 - left) * (2 * start * left + level * (1 - left))
    return run, {"mean": (level + (start - level) * left)[:, None], "covariance": variance[:, None, None]}


def shaken_mesh(draw: Draw) -> Solved:
    (points, cells), diffusion = shapes.block(*draw(10, 30, 2).astype(int), shake=draw(0, 0.3)), draw(0.02, 0.1)
    run = fp.evolve(fp.Mesh(points, cells), fp.Equation(diffusion=diffusion), "1 + cos(pi*x)*cos(2*pi*y)", **FRAMES)
    mode, left = np.cos(np.pi * run.points * [1, 2]).prod(axis=1), np.exp(-5 * np.pi**2 * diffusion)
    return run, {"density": 1 + left * mode}


def meshed_sphere(draw: Draw) -> Solved:
    size, diffusion = draw(0.3, 1), draw(0.2, 1)
    mesh = fp.Mesh(*shapes.sphere(int(draw(200, 1500))))
    run = fp.evolve(mesh, fp.Equation(diffusion=diffusion), f"1 + {size}*z", observables={"dipole": "z"}, **FRAMES)
    left = size * np.exp(-2 * diffusion * run.time)
    return run, {"density": (1 + left[-1] * run.points[:, 2]) / (4 * np.pi), "observed_dipole": left / 3}


def passage(draw: Draw) -> Solved:
    speed = draw(-3, 3)
    run = solve(grid={"x": axis(draw, 0, 1)}, equation={"drift": [speed], "diffusion": 1},
                boundary={"x_high": "absorbing"})  # fmt: skip
    return run, {"longest_passage_time": 1 / speed + np.expm1(-speed) / speed**2}


def fitted_well(draw: Draw) -> Solved:
    k, centre = draw(1, 2.5), draw(-0.7, 0.3)
    target = gaussian(centre + (1 - centre) * np.exp(-k), np.sqrt(1 / k + (0.25 - 1 / k) * np.exp(-2 * k)))
    run = solve(grid={"x": axis(draw, -6, 6, 40, 120)}, parameters={"k": 1.5, "c": 0}, initial=gaussian(1, 0.5),
                equation={"potential": "k*(x - c)^2/2", "beta": 1}, target=target, time=FRAMES,
                fit={"parameters": ["k", "c"]})  # fmt: skip
    return run, {"fit_parameters": [k, centre]}


def fitted_interaction(draw: Draw) -> Solved:
    """A quadratic attraction narrows a Gaussian as a well of its strength would."""
    k = draw(1, 2.5)
    run = solve(grid={"x": axis(draw, -6, 6, 40, 120)}, parameters={"k": 1.5}, initial=gaussian(0, 0.5), time=FRAMES,
                equation={"interaction": "k*r^2/2", "beta": 1}, fit={"parameters": ["k"]},
                target=gaussian(0, np.sqrt(1 / k + (0.25 - 1 / k) * np.exp(-2 * k))))  # fmt: skip
    return run, {"fit_parameters": [k]}


def growth(draw: Draw) -> Solved:
    """One shape with two masses stays in place, and only grows."""
    mass, length, shape = draw(1.3, 3), draw(0.5, 2), gaussian(draw(-1, 1), draw(0.4, 0.7))
    run = solve(kind="geodesic", grid={"x": axis(draw, -4, 4)}, initial=shape, target=shape | {"mass": mass},
                transport={"growth_length": length})  # fmt: skip
    return run, {"cost": length**2 * (mass**0.5 - 1) ** 2}


FAMILIES = (draining_ball, polar_well, rotor, run_and_tumble, resetting, renewal, closing_wall, dragged_trap)
FAMILIES += (fluctuations, shaken_well, fisher_wave, reactive_disc, barycentre, bridge, geodesic, five_axes, kramers)
FAMILIES += (sheared_well, porous_medium, square_root_process)
OTHERS = (shaken_mesh, meshed_sphere, passage, fitted_well, fitted_interaction, growth)


def held_out() -> Problems:
    draw = np.random.default_rng(SEED).uniform
    for family in FAMILIES * DRAWS + OTHERS * DRAWS:
        run, exact = family(draw)
        name = f"{family.__name__.replace('_', ' ').capitalize()} on {'×'.join(map(str, run.volume.shape))} cells"
        if "density" in exact:
            misses = np.abs(run.density[-1] - exact.pop("density"))
            yield f"{name}: density", np.sum(misses * run.volume), run.error[-1]
        if "fit_parameters" in exact:
            misses = np.abs(run.fit_parameters[-1] - exact.pop("fit_parameters"))
            yield f"{name}: fitted values", misses, run.fit_parameters_error[-1]
        yield from against(name, run, exact)
