"""Prints the tables on bridges in docs/benchmarks.md. Name the tables wanted, or none for all."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import scipy.linalg as la
from timing import duration, header, print_tables, row, transform_pairs

import fpsolve as fp

CELLS, DIFFUSION = 256, 0.005
MEANS = np.array([[0.3, 0.35], [0.7, 0.6]])
COVARIANCES = 1e-3 * np.array([[[1.6, 0.5], [0.5, 1.0]], [[0.9, -0.4], [-0.4, 1.8]]])
ENDS = [fp.Gaussian(mean=mean, covariance=covariance) for mean, covariance in zip(MEANS, COVARIANCES, strict=True)]
CENTRES = (np.arange(CELLS) + 0.5) / CELLS
POINTS = np.stack(np.meshgrid(CENTRES, CENTRES, indexing="ij"), axis=-1).reshape(-1, 2)
PEER_TOLERANCE = 1e-3  # in L1 of a marginal, which is ample for 1%


def exact_cost(diffusion: float, stiffness: float = 0.0) -> float:
    """In the plane, over a unit of time, under the drift −stiffness · (x − 1/2)."""
    decay = np.exp(-stiffness)
    noise = diffusion * (1 - decay**2) / stiffness if stiffness else 2 * diffusion
    (start, end), first, last = MEANS - 0.5, decay**2 * COVARIANCES[0], COVARIANCES[1]
    cross = (np.sqrt(1 + 4 * la.eigvals(first @ last).real / noise**2) - 1) * noise / 2
    squares = np.sum((end - decay * start) ** 2) + np.trace(first + last) - 2 * cross.sum()
    conditional = la.det(last) / np.prod(1 + cross / noise)  # of the end's covariance, given the start
    return float(squares / (2 * noise) - 1 - np.log(conditional / noise**2) / 2)


def ours(diffusion: float, frames: int, stiffness: float = 0.0, cells: int = CELLS) -> fp.Result:
    axis = fp.Axis(0, 1, cells=cells)
    potential = f"{stiffness}*((x - 0.5)^2 + (y - 0.5)^2)/2" if stiffness else "0"
    equation = fp.Equation(potential=potential, temperature=diffusion)
    return fp.bridge(fp.Grid(x=axis, y=axis), equation, *ENDS, end=1, frames=frames)


def masses(end: int) -> np.ndarray:
    offsets = POINTS - MEANS[end]
    values = np.exp(-np.sum(offsets @ la.inv(COVARIANCES[end]) * offsets, axis=1) / 2)
    return values / values.sum()


def cost_of(start: np.ndarray, target: np.ndarray, u: np.ndarray, v: np.ndarray) -> float:
    """From the scalings of the kernel exp(−|x − y|²/4D), which lacks the heat kernel's factor."""
    factor = 1 / (4 * np.pi * DIFFUSION * CELLS**2)
    return float(start @ np.log(u / start) + target @ np.log(v) - np.log(factor))


def pot() -> float:
    """Its matrix would take 34 GB, so each end is cropped to the cells that hold all but 1e-3 of it."""
    import ot

    kept = [np.flatnonzero(each > 1e-3 * each.max()) for each in map(masses, (0, 1))]
    start, target = (masses(end)[cells] / masses(end)[cells].sum() for end, cells in enumerate(kept))
    distances, tolerance = ot.dist(POINTS[kept[0]], POINTS[kept[1]]), PEER_TOLERANCE / np.sqrt(len(target))
    _, log = ot.sinkhorn(start, target, distances, 4 * DIFFUSION, stopThr=tolerance, log=True)
    return cost_of(start, target, log["u"], log["v"])


def separable() -> float:
    """Sinkhorn's iteration with one matrix for each axis, in plain NumPy. It is the least that any code must do."""
    start, target = (masses(end).reshape(CELLS, CELLS) for end in (0, 1))
    kernel, u = np.exp(-(np.subtract.outer(CENTRES, CENTRES) ** 2) / (4 * DIFFUSION)), np.ones(start.shape)
    while True:
        v = target / (kernel @ u @ kernel)
        reached = kernel @ v @ kernel
        if np.abs(u * reached - start).sum() < PEER_TOLERANCE:
            return cost_of(start.ravel(), target.ravel(), u.ravel(), v.ravel())
        u = start / reached


def processor_time(run: Callable[[], object], turns: int = 3) -> float:
    """The median, on one thread."""
    from threadpoolctl import threadpool_limits

    times = []
    with threadpool_limits(1):
        for _ in range(turns):
            began = time.process_time()
            run()
            times.append(time.process_time() - began)
    return statistics.median(times)


def against_pot() -> None:
    runs = {
        "fpsolve, 2 frames": lambda: ours(DIFFUSION, 2).cost,
        "fpsolve, 17 frames": lambda: ours(DIFFUSION, 17).cost,
        "POT's `sinkhorn`, cropped": pot,
        "A separable loop in NumPy": separable,
    }
    pair = processor_time(transform_pairs) / 20
    header("Code", "Error of the cost", "Time", "Pairs")
    for name, run in runs.items():
        error, seconds = abs(run() / exact_cost(DIFFUSION) - 1), processor_time(run)
        row([name, f"{error:.0e}", duration(seconds), f"{seconds / pair:.0f}"])


def small_noise() -> None:
    ours(DIFFUSION, 2, 1, 32)  # to load the kernels
    header("Equation", "D", "Cost", "True error", "Stated error", "Solved on", "Time")
    for stiffness, diffusion in ((0, 1e-3), (0, 1e-4), (1, 3e-3), (1, 1e-3)):
        exact = exact_cost(diffusion, stiffness)
        began = time.process_time()
        result, seconds = ours(diffusion, 17, stiffness, 128), time.process_time() - began
        errors = [f"{error / exact:.0e}" for error in (abs(result.cost - exact), result.cost_error)]
        name = "In a well" if stiffness else "Plain diffusion"
        row([name, f"{diffusion:g}", f"{exact:.5g}", *errors, result.attrs["solved_on"], duration(seconds)])


if __name__ == "__main__":
    print_tables({"pot": against_pot, "noise": small_noise})
