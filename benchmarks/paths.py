"""Paths with no grid, their adjoint, and the convex potential, on small and large inputs."""

from functools import partial

import numpy as np
from timing import duration, header, print_tables, row, side_by_side

import fpsolve as fp

RANDOM = np.random.default_rng(0)


def network(axes: int) -> tuple[fp.Velocity, np.ndarray]:
    """tanh(xu) − x, with a square matrix of parameters."""

    def vjp(t: float, x: np.ndarray, u: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        back = p * (1 - np.tanh(x @ u) ** 2)
        return back @ u.T - p, x.T @ back

    return fp.Velocity(lambda t, x, u: np.tanh(x @ u) - x, vjp=vjp), RANDOM.normal(size=(axes, axes)) / axes**0.5


def paths() -> None:
    header("Velocity", "Points", "Points alone", "With log P", "By 4 probes", "`adjoint`")
    pendulum = {"x": "v", "v": "-g*sin(x) - friction*v"}, {"g": 9.8, "friction": 0.5}
    cases = [("Pendulum, as formulas", *pendulum, "x^2 + v^2", (count, 2)) for count in (1, 50_000)]
    cases += [
        (f"Network, {axes**2:,} parameters", *network(axes), lambda x: (np.sum(x**2), 2 * x), (20, axes))
        for axes in (2, 64)
    ]
    for name, velocity, parameters, cost, shape in cases:
        given = {"velocity": velocity, "points": RANDOM.normal(size=shape), "parameters": parameters, "end": 2}
        runs = [partial(fp.follow, **given, **options) for options in ({"log_density": None}, {}, {"probes": 4})]
        seconds = side_by_side(*runs, partial(fp.adjoint, **given, cost=cost), seconds=2)
        row([name, f"{shape[0]:,}", *map(duration, seconds)])


def ridges() -> None:
    header("Cells", "Ridges", "Relative error", "Fit", "Map of 100,000 points")
    for cells, count in ((64, 100), (64, 400), (512, 400)):
        grid = fp.Grid(x=fp.Axis(-4, 4, cells=cells), y=fp.Axis(-4, 4, cells=cells))
        path = fp.geodesic(grid, fp.Gaussian(mean=(0, 0), std=0.7), "exp(-x^2/2 - 4*(y - x^2/3 + 1)^2)", frames=2)
        convex = (fit := partial(fp.convex_potential, path, ridges=count))()
        seconds = side_by_side(fit, partial(convex, RANDOM.normal(size=(100_000, 2))), seconds=2)
        row([f"{cells}²", str(count), f"{convex.relative_error:.2g}", *map(duration, seconds)])


if __name__ == "__main__":
    print_tables({"paths": paths, "ridges": ridges})
