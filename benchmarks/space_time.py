"""Prints the space-time solver's tables of docs/benchmarks.md. Name the tables wanted, or none for all."""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from fpsolve.cases import shapes
from timing import duration, header, in_own_process, peak_memory, print_tables, row, transform_pairs

import fpsolve as fp

GROWTH_LENGTH = 0.5
GAUSSIANS = [((0.3, 0.4), 0.07, 1), ((0.65, 0.6), 0.1, 2)]  # mean, width and mass
SHARPNESS = 30  # of the caps on the sphere


def square(cells: int, **options: Any) -> fp.Grid:
    return fp.Grid(x=fp.Axis(0, 1, cells=cells), y=fp.Axis(0, 1, cells=cells), **options)


def round_a_disc(cells: int) -> fp.Result:
    ends = (fp.Gaussian(mean=(x, 0.5), std=0.03) for x in (0.15, 0.85))
    return fp.geodesic(square(cells, inside="hypot(x - 0.5, y - 0.5) > 0.2"), *ends)


def pole_to_pole(vertices: int) -> fp.Result:
    return fp.geodesic(fp.Mesh(*shapes.sphere(vertices)), f"exp({SHARPNESS}*z)", f"exp(-{SHARPNESS}*z)")


def between_the_poles() -> float:
    """Mass moves along the meridians, so the quantiles of the polar angle pair off."""
    shares = (np.arange(1_000_000) + 0.5) / 1_000_000
    angles = np.arccos(1 + np.log1p(shares * np.expm1(-2 * SHARPNESS)) / SHARPNESS)
    return float(np.mean((np.pi - angles[::-1] - angles) ** 2))


def in_pairs(run: Callable[[], Any], repeats: int = 1) -> tuple[Any, float, float]:
    """The answer, and its processor time in seconds and in pairs, which are timed before and after."""

    def timed(each: Callable[[], Any]) -> tuple[Any, float]:
        began = time.process_time()
        return each(), time.process_time() - began

    before = timed(transform_pairs)[1]
    answers, times = zip(*(timed(run) for _ in range(repeats)), strict=True)
    seconds = statistics.median(times)
    return answers[0], seconds, 40 * seconds / (before + timed(transform_pairs)[1])


def _measure(run: Callable[[int], fp.Result], size: int) -> tuple[float, ...]:
    run(size // 8)  # to load the kernels
    result, seconds, pairs = in_pairs(partial(run, size))
    return float(result.w2_squared), float(result.w2_squared_error), seconds, pairs, peak_memory()


def balanced() -> None:
    header("Problem", "Error in W₂²", "Its estimate", "Time", "Pairs", "Peak memory")
    for name, run, size, exact in (
        ("Round a disc, 256², 17 frames", round_a_disc, 256, 0.62961),
        ("Pole to pole on a sphere of 35,000 vertices, 17 frames", pole_to_pole, 35_000, between_the_poles()),
    ):
        cost, error, seconds, pairs, memory = in_own_process(_measure, run, size)
        errors = (f"{value / exact:.2%}" for value in (abs(cost - exact), error))
        row([name, *errors, duration(seconds), f"{pairs:,.0f}", f"{memory / 1e9:.2f} GB"])


def growing(cells: int) -> fp.Result:
    ends = (fp.Density(gaussian=fp.Gaussian(mean=mean, std=std), mass=mass) for mean, std, mass in GAUSSIANS)
    return fp.geodesic(square(cells), *ends, growth_length=GROWTH_LENGTH)


def by_pot(result: fp.Result, least: float, regularisation: float, iterations: int) -> float:
    """The static problem with the cost −log cos², on the cells above a `least` share of each end's peak."""
    import ot
    from scipy.special import kl_div

    points = np.stack(np.meshgrid(result.x, result.y, indexing="ij"), -1).reshape(-1, 2)
    ends = [(result[f"ends/{name}"] * result.volume).ravel() for name in ("initial", "target")]
    (a, x), (b, y) = ((end[end > least * end.max()], points[end > least * end.max()]) for end in ends)
    costs = -2 * np.log(np.cos(np.minimum(ot.dist(x, y, "euclidean") / GROWTH_LENGTH, np.pi / 2)))
    with warnings.catch_warnings(action="ignore"):
        plan = ot.unbalanced.sinkhorn_unbalanced(
            a, b, costs, regularisation, 1, method="sinkhorn_translation_invariant", numItermax=iterations
        )
    misses = kl_div(plan.sum(axis=1), a).sum() + kl_div(plan.sum(axis=0), b).sum()
    return float(GROWTH_LENGTH**2 * (np.vdot(plan, costs) + misses))


def unbalanced() -> None:
    header("Solver", "Error in the cost", "Time", "Pairs")
    reference, result = float(growing(192).cost), growing(64)
    for name, run in (
        ("fpsolve, with 17 frames and their errors", lambda: float(growing(64).cost)),
        ("POT, tuned", partial(by_pot, result, 0, 5e-3, 100)),
        ("POT, tuned and cropped", partial(by_pot, result, 1e-4, 5e-3, 100)),
    ):
        cost, seconds, pairs = in_pairs(run, 3)
        row([name, f"{abs(cost / reference - 1):.2%}", duration(seconds), f"{pairs:,.0f}"])


if __name__ == "__main__":
    print_tables({"balanced": balanced, "unbalanced": unbalanced})
