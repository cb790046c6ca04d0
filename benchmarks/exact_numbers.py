"""Geodesics, fits and comparisons with exact answers. Each gives a name, a true error and the estimate of that."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from fpsolve.cases import shapes
from scipy import linalg

import fpsolve as fp
from fpsolve.arrays import Array

Problems = Iterator[tuple[str, Any, Any]]
Domain = fp.Grid | fp.Mesh
Paths = Callable[[float], Array]  # from a time to points (point, axis) of equal mass

SHARES = (np.arange(20_000) + 0.5) / 20_000


def grid(low: float, high: float, *cells: int, periodic: bool = False, inside: str | None = None) -> fp.Grid:
    axes = (fp.Axis(low, high, cells=count, periodic=periodic) for count in cells)
    return fp.Grid(**dict(zip("xyz", axes, strict=False)), inside=inside)


def moments(name: str, domain: Domain, start: Any, target: Any, paths: Paths, **more: Any) -> Problems:
    """The largest entry of the mean and of the covariance, in each of five frames."""
    run = fp.geodesic(domain, start, target, frames=5, **more)
    clouds = [paths(time).reshape(-1, len(run.axes)) for time in run.time]
    exact = {
        "mean": np.array([cloud.mean(axis=0) for cloud in clouds]),
        "covariance": np.array([np.atleast_2d(np.cov(cloud.T, bias=True)) for cloud in clouds]),
    }
    for key, values in exact.items():
        errors = (np.abs(run[key] - values), run[f"{key}_error"])
        yield f"{name}: the {key}", *(each.reshape(len(values), -1).max(axis=1) for each in errors)


def straight(first: Array, last: Array) -> Paths:
    return lambda time: (1 - time) * first + time * last


def gaussians(first: tuple[Any, Any], last: tuple[Any, Any]) -> tuple[fp.Gaussian, fp.Gaussian, Paths]:
    """From two means and covariances. A few points have the moments of the whole."""
    (mean, spread), (goal, wanted) = ((np.array(m), np.atleast_2d(c)) for m, c in (first, last))
    root = linalg.sqrtm(spread)
    stretch = linalg.inv(root) @ linalg.sqrtm(root @ wanted @ root) @ linalg.inv(root)
    offsets = np.sqrt(len(mean)) * np.vstack([root, -root])
    ends = fp.Gaussian(mean=mean, covariance=spread), fp.Gaussian(mean=goal, covariance=wanted)
    return *ends, straight(mean + offsets, goal + offsets @ stretch)


def geodesics() -> Problems:
    yield from moments("Gaussians in 1D", grid(-8, 8, 80), *gaussians(([-1], 0.25), ([1], 0.81)))
    yield from moments("A peak thinner than a cell", grid(-8, 8, 40), *gaussians(([-1.13], 0.004), ([1], 0.81)))
    yield from moments("A ramp", grid(0, 1, 32), "x", "1", straight(np.sqrt(SHARES), SHARES))
    yield from moments("A singular end", grid(0, 1, 50), "1/sqrt(x)", "1", straight(SHARES**2, SHARES))
    boxes = "0.113 < x < 0.32", "0.5 < x < 0.937", straight(0.113 + 0.207 * SHARES, 0.5 + 0.437 * SHARES)
    yield from moments("Boxes", grid(0, 1, 45), *boxes)
    wrapped = straight(0.05 + 0.1 * SHARES, -0.3 + 0.2 * SHARES)
    ring = grid(0, 1, 64, periodic=True), "0.05 < x < 0.15", "0.7 < x < 0.9"
    yield from moments("Round a ring", *ring, lambda time: wrapped(time) % 1)

    tilted = gaussians(([-1, -1], [[0.6, 0.3], [0.3, 0.5]]), ([1, 0.5], [[0.4, -0.2], [-0.2, 0.7]]))
    yield from moments("Tilted Gaussians", grid(-7, 7, 64, 64), *tilted)
    yield from moments("Tilted Gaussians, dynamic", grid(-6, 6, 24, 24), *tilted, method="dynamic")
    points, cells = shapes.block(20, 20, shake=0.25)
    yield from moments("Tilted Gaussians on a mesh", fp.Mesh(12 * points - 6, cells), *tilted)
    circle = np.sqrt(0.5) * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])  # with the moments of the unit disc
    discs = "(x - 0.3)^2 + (y - 0.3)^2 < 0.15^2", "(x - 0.6)^2 + (y - 0.65)^2 < 0.3^2"
    yield from moments("Discs", grid(0, 1, 64, 64), *discs, straight(0.3 + 0.15 * circle, [0.6, 0.65] + 0.3 * circle))

    def round_a_corner(time: float) -> Array:
        return np.array([np.interp(time, [0, 0.5, 1], way) for way in ([0.4, 0.5, 0.9], [0.9, 0.5, 0.4])])

    corner = grid(0, 1, 24, 24, inside="x < 0.5 or y < 0.5")
    yield from moments("Points round a corner", corner, fp.Point(0.4, 0.9), fp.Point(0.9, 0.4), round_a_corner)

    for name, cells, std, shift in (("a thousandth of a cell", 64, 0.7, 2e-4), ("within one cell", 30, 0.05, 0.08)):
        found = fp.wasserstein(grid(-6, 6, cells), *(fp.Gaussian(mean=0.15 + x, std=std) for x in (0, shift)))
        yield f"W₂ of a shift {name}", abs(found.w2 - shift), found.w2_error


KINDS = {"geodesics": geodesics}
