"""The errors of a geodesic's numbers, and its map up to the walls."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx

import fpsolve as fp

TIMES = np.linspace(0, 1, 5)


def box(*cells, low=0, high=1, periodic=False, inside=None):
    axes = (fp.Axis(low, high, cells=count, periodic=periodic) for count in cells)
    return fp.Grid(**dict(zip("xyz", axes, strict=False)), inside=inside)


def assert_covers(result, name, exact, longest):
    miss, error = np.abs(result[name] - exact), result[f"{name}_error"]
    assert error.shape == result[name].shape
    assert np.all(miss <= 2 * error + 1e-9)
    assert error.max() < longest * miss.max() + 1e-9


@pytest.mark.parametrize(
    ("domain", "method"),
    [
        (box(70, 70, low=-7, high=7), None),
        (box(20, 20, low=-7, high=7), "dynamic"),
        (box(20, 20, low=-7, high=7, inside="x < 6 or y > -6"), None),
        (fp.Mesh(14 * shapes.block(16, 16)[0] - 7, shapes.block(16, 16)[1]), None),
    ],
    ids=["static", "dynamic", "idle-wall", "mesh"],
)
def test_moments_between_gaussians(domain, method):
    ends = fp.Gaussian(mean=(-1, 0), std=0.7), fp.Gaussian(mean=(1, 0.5), std=0.9)
    result = fp.geodesic(domain, *ends, frames=5, method=method)
    assert_covers(result, "mean", np.outer(TIMES, [2, 0.5]) - [1, 0], 10)
    assert_covers(result, "covariance", np.multiply.outer((0.7 + 0.2 * TIMES) ** 2, np.eye(2)), 20)
    assert_covers(result, "mass", 1, 1)
    assert abs(result.w2 - 4.33**0.5) < result.w2_error == approx(result.w2_squared_error / 2 / result.w2, rel=0.1)


@pytest.mark.parametrize(
    ("grid", "start", "mean", "variance"),
    [
        (box(32), "x", 2 / 3, 1 / 18),
        (box(32), np.arange(32) + 0.5, 2 / 3, 1 / 18),
        (box(50), "1/sqrt(x)", 1 / 3, 4 / 45),
        (box(45), "0.113 < x < 0.32", 0.2165, 0.207**2 / 12),
        (box(20), fp.Gaussian(mean=0.41, std=0.006), 0.41, 0.006**2),
        (box(20), fp.Point(0.01), 0.01, 0),
        (box(50, high=1.3, inside="x < 1.007"), "1", 0.5035, 1.007**2 / 12),
    ],
    ids=["ramp", "array", "singular", "box", "thin", "point", "staircase"],
)
def test_the_sampling_of_an_end_counts(grid, start, mean, variance):
    result = fp.geodesic(grid, start, "1", frames=2)
    for name, exact in (("mean", mean), ("covariance", variance)):
        miss = abs(result[name][0].item() - exact)
        assert miss / 2 <= result[f"{name}_error"][0].item() <= 10 * miss


def test_moments_across_a_seam():
    result = fp.geodesic(box(64, periodic=True), "0.05 < x < 0.15", "0.7 < x < 0.9", frames=5)
    shares = (np.arange(100_000) + 0.5) / 100_000
    places = (0.05 + 0.1 * shares + np.outer(TIMES, 0.1 * shares - 0.35)) % 1
    assert_covers(result, "mean", places.mean(axis=1)[:, None], 10)
    assert_covers(result, "covariance", places.var(axis=1)[:, None, None], 10)


def test_the_mean_bends_round_a_corner():
    result = fp.geodesic(box(20, 20, inside="x < 0.5 or y < 0.5"), fp.Point(0.4, 0.9), fp.Point(0.9, 0.4), frames=3)
    assert_covers(result, "mean", [[0.4, 0.9], [0.5, 0.5], [0.9, 0.4]], 10)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("std", [0.08, 0.004])
@pytest.mark.parametrize("shift", [0, 1e-12, 1e-6, 3e-3])
def test_the_distance_between_ends_that_all_but_coincide(periodic, std, shift):
    found = fp.wasserstein(box(40, periodic=periodic), *(fp.Gaussian(mean=0.41 + x, std=std) for x in (0, shift)))
    assert abs(found.w2 - shift) <= 2 * found.w2_error <= 5 * shift + 1e-7
    assert abs(found.w2_squared - shift**2) <= 2 * found.w2_squared_error


@pytest.mark.parametrize(
    ("start", "target", "exact", "potential", "tolerance"),
    [
        ("x", "1", lambda x: x**2, lambda x: x**3 / 3, 5e-4),
        ("1", "x", np.sqrt, lambda x: x**1.5 / 1.5, 0.012),
        ("1", "0.25 < x < 0.5", lambda x: (1 + x) / 4, lambda x: x / 4 + x**2 / 8, 1e-9),
    ],
)
@pytest.mark.parametrize("axes", [1, 2])
def test_the_map_is_accurate_up_to_the_walls(start, target, exact, potential, tolerance, axes):
    transport = fp.BrenierMap(fp.geodesic(box(*[32] * axes), start, target, frames=2))
    x = np.linspace(0, 1, 1001)
    points = np.column_stack([x, x[::-1]])[:, :axes]
    assert transport(points)[:, 0] == approx(exact(x), abs=tolerance + 1e-3 * (axes - 1))
    assert transport(points)[[0, -1], 0] == approx(exact(x[[0, -1]]), abs=1e-12)
    heights = transport.potential(points) - np.sum(points[:, 1:] ** 2, axis=1) / 2
    assert np.ptp(heights - potential(x)) < 1.5e-3


def test_the_map_is_the_gradient_of_its_potential_in_the_box_and_outside():
    transport = fp.BrenierMap(fp.geodesic(box(16, 16, 16), "1 + x*y + z", "exp(-x - y*z)", frames=2))
    points = np.random.default_rng(0).uniform(-0.3, 1.3, (2000, 3))
    images = transport(points)
    assert images.min() == approx(0, abs=1e-12) and images.max() == approx(1, abs=1e-12)
    assert images == approx(transport(points.clip(0, 1)))
    slopes = [
        (transport.potential(points + step) - transport.potential(points - step)) / 2e-6 for step in 1e-6 * np.eye(3)
    ]
    misses = np.abs(np.transpose(slopes) - images)
    assert misses.max() < 0.04 and misses.mean() < 0.003  # a cell is 0.06 wide


def test_the_map_keeps_out_of_obstacles_and_to_its_own_side_of_a_wall():
    grid = box(25, 10, inside="abs(x - 0.5) > 0.02")
    transport = fp.BrenierMap(fp.geodesic(grid, "1", "0.2 + min(x, 1 - x)", frames=2))
    x = np.linspace(0, 0.4799, 200)
    exact = np.sqrt(0.04 + 0.88 * x) - 0.2
    for side in (lambda x: x, lambda x: 1 - x):
        moved = side(transport(np.column_stack([side(x), x]))[:, 0])
        assert moved == approx(exact, abs=0.012)
        assert moved.min() >= 0 and moved.max() <= 0.48


def test_the_cost_counts_the_flat_pieces_of_a_sphere():
    """Mass moves along the meridians, so each quantile of the height goes to the same one of the target."""
    heights = np.log(np.exp(-5) + 2 * np.sinh(5) * (np.arange(10_000) + 0.5) / 10_000) / 5
    exact = np.mean((np.arccos(heights) - np.arccos(-heights[::-1])) ** 2)
    found = fp.wasserstein(fp.Mesh(*shapes.sphere(400)), "exp(5*z)", "exp(-5*z)")
    assert abs(found.w2_squared - exact) < found.w2_squared_error < 0.03 * exact


def test_the_map_stays_on_a_mesh():
    points, cells = shapes.block(10, 10)
    mesh = fp.Mesh(points, cells[(points[cells].mean(axis=1) < 0.5).any(axis=1)])
    transport = fp.BrenierMap(fp.geodesic(mesh, "exp(-4*x)", "exp(-4*y)", frames=2))
    images = transport(np.random.default_rng(0).uniform(-0.2, 1.2, (500, 2)))
    assert images.min() >= 0 and images.max() <= 1 + 1e-12 and images.min(axis=1).max() <= 0.5 + 1e-12


@pytest.mark.parametrize("growth_length", [None, 3])
def test_the_error_counts_where_the_tip_of_a_thin_wall_lies(growth_length):
    grid = fp.Grid(x=fp.Axis(0, 1, cells=25), y=fp.Axis(0, 1, cells=25), inside="abs(x - 0.507) > 0.006 or y > 0.7")
    ends = [fp.Gaussian(mean=(x, 0.2), std=0.04) for x in (0.25, 0.75)]
    found = fp.geodesic(grid, *ends, growth_length=growth_length, frames=2)
    way = np.hypot(0.251, 0.5) + 0.012 + np.hypot(0.237, 0.5) + 0.003  # the last is σ²/2r at each end
    if growth_length:
        assert abs(found.cost - 18 * (1 - np.cos(way / 3))) < found.cost_error < 0.25
    else:
        assert abs(found.w2_squared - way**2) < found.w2_squared_error < 0.25
