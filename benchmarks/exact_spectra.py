"""Decay rates and longest passages with exact answers. Each gives its name, its true error and the estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from exact_problems import HEAT, KRAMERS, WELL, Domain, Errors, Problems, block, box, disc
from fpsolve.cases import shapes
from scipy import linalg, optimize

import fpsolve as fp

LOW_END, BOTH_ENDS = {"x_low": "absorbing"}, {"x_low": "absorbing", "x_high": "absorbing"}
ALL_SIDES = BOTH_ENDS | {"y_low": "absorbing", "y_high": "absorbing"}


def _rates(name: str, domain: Domain, equation: fp.Equation, exact: Sequence[complex], **more: Any) -> Problems:
    run = fp.steady_state(domain, equation, analysis=fp.Analysis(eigenvalues=len(exact)), **more)
    yield f"Decay {name}", np.abs(run.eigenvalues - np.real(exact)), run.eigenvalues_error
    if np.iscomplexobj(exact):
        yield f"Frequencies {name}", np.abs(run.frequencies - np.imag(exact)), run.frequencies_error


def _down_a_slope(length: float, count: int) -> list[float]:
    """With a drift and a diffusion of 1, between two absorbing ends or, after the rate 0, two reflecting ones."""
    return [0.25 + (np.pi * k / length) ** 2 for k in range(1, count + 1)]


def _in_shear(length: float, width: float, shear: float) -> float:
    """The slowest rate of a long channel with the drift 1 + shear·y, a diffusion of 1 and absorbing ends.

    A profile exp(κx) g(y) decays at Λ(κ), by an eigenproblem in y. The mode is a wave about its peak.
    """
    y, waves = (np.arange(400) + 0.5) / 400, np.arange(40)
    cosines = np.cos(np.pi * np.outer(waves, y))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    speeds = cosines * (1 + shear * width * y) @ cosines.T

    def rate(k: float) -> float:
        return float(linalg.eigvalsh(np.diag((np.pi * waves / width) ** 2) + k * speeds)[0] - k * k)

    k = optimize.minimize_scalar(lambda k: -rate(k), bounds=(0, 2), method="bounded").x
    curvature = (2 * rate(k) - rate(k - 1e-3) - rate(k + 1e-3)) / 1e-6
    return rate(k) + curvature / 2 * (np.pi / length) ** 2


def spectra() -> Problems:
    """Generators that are far from normal, and modes that turn."""
    slope, stream = fp.Equation(potential="x", beta=1), fp.Equation(drift=1, diffusion=1)
    for cells in (300, 4000):
        yield from _rates(f"down a slope, on {cells} cells", box(0, 1000, cells), slope, [0, *_down_a_slope(1000, 2)])
    yield from _rates("at a Péclet number of 10⁴", box(0, 1e4, 8000), stream, _down_a_slope(1e4, 2), boundary=BOTH_ENDS)
    yield from _rates("in a well 5000 deep", box(-100, 100, 2000), WELL, [0, 1, 2, 3])
    top = fp.Equation(potential="-x^2/2", temperature=2e-4)
    yield from _rates("off a barrier 2500 high", box(-1, 1, 2000), top, [1, 2, 3], boundary=BOTH_ENDS)
    growth = fp.Equation(drift="x", diffusion="x^2/1000")  # log x has a constant drift and noise
    exact = [999**2 / 4000 + (np.pi * k / np.log(2)) ** 2 / 1000 for k in (1, 2)]
    yield from _rates("under geometric noise", box(1, 2, 2000), growth, exact, boundary=BOTH_ENDS)
    points, triangles = shapes.block(400, 2, shake=0.25)
    strip = fp.Mesh(points * [800, 3], triangles)
    yield from _rates("down a meshed slope", strip, slope, [0, *_down_a_slope(800, 2)])
    channel = fp.Grid(x=fp.Axis(0, 1000, cells=800), y=fp.Axis(0, 10, cells=16))
    sheared = fp.Equation(drift=["1 + y/20", 0], diffusion=1)
    yield from _rates("in a shear flow", channel, sheared, [_in_shear(1000, 10, 1 / 20)], boundary=BOTH_ENDS)
    tube = fp.Grid(x=fp.Axis(0, 800, cells=500), y=fp.Axis(0, 20, cells=16, periodic=True))
    turn = (np.pi / 10) ** 2 + 0.5j * np.pi / 10
    spiral = fp.Equation(potential="x", drift=[0, 0.5], beta=1)
    yield from _rates("down a spiral", tube, spiral, [0, turn, np.conj(turn), *_down_a_slope(800, 1)])
    for name, sign, exact, edges in (
        ("into", -1, [0, 1 + 2j, 1 - 2j], None),
        ("out of", 1, [2, 3 + 2j, 3 - 2j], ALL_SIDES),
    ):
        focus = fp.Equation(drift=[f"{sign}*x + 2*y", f"{sign}*y - 2*x"], beta=1)
        yield from _rates(f"{name} a focus", box(-8, 8, 64, 64), focus, exact, boundary=edges)
    pair = [0, 0.5 + 0.75**0.5 * 1j, 0.5 - 0.75**0.5 * 1j]
    yield from _rates("with inertia", box(-5.5, 5.5, 40, 40), KRAMERS, pair)
    critical = fp.Equation(drift=["y", "-x - 2*y"], diffusion=[0, 2])  # the rate 1 is defective
    yield from _rates("at critical damping", box(-5.5, 5.5, 40, 40), critical, [0j, 1, 1])


def longest_passages() -> Problems:
    def longest(domain: Domain, equation: fp.Equation, exact: float, **more: Any) -> Errors:
        run = fp.steady_state(domain, equation, **more)
        return abs(run.longest_passage_time - exact), run.longest_passage_time_error

    slope = fp.Equation(potential="x", beta=1)
    for cells in (20, 47, 6000):
        peak = np.log(np.expm1(5) / 5) / 5
        exact = (np.expm1(5 * peak) / -np.expm1(5) + peak) / 5
        run = longest(box(0, 1, cells), fp.Equation(drift=-5, diffusion=1), exact, boundary=BOTH_ENDS)
        yield f"The longest passage, between {cells} centres", *run
    for cells in (40, 400):
        yield f"From the top of a slope, on {cells} cells", *longest(box(0, 30, cells), slope, 29, boundary=LOW_END)
        walled = box(0, 40, cells, inside="x < 30.03")
        yield f"From a wall between {cells} faces", *longest(walled, slope, 29.03, boundary=LOW_END)
        carried = longest(box(0, 1, cells), fp.Equation(drift="-1 - x"), np.log(2), boundary=LOW_END)
        yield f"The longest passage without noise, on {cells} cells", *carried
    for cells in (30, 101):
        outside, core = fp.Analysis(target="x^2 + y^2 > 1"), fp.Analysis(target="x^2 + y^2 < 0.09")
        yield (
            f"From the middle of a circle, {cells}²",
            *longest(box(-1.1, 1.2, cells, cells), HEAT, 0.25, analysis=outside),
        )
        exact = -np.log(0.3) / 2 - 0.91 / 4
        yield f"From the rim of a staircase disc, {cells}²", *longest(disc(cells), HEAT, exact, analysis=core)
    yield "From the far side of a mesh", *longest(block(14, 14), HEAT, 0.5, boundary={"left": "absorbing"})
    yield (
        "From the middle of a meshed disc",
        *longest(fp.Mesh(*shapes.disc(9)), HEAT, 0.25, boundary={"all": "absorbing"}),
    )
