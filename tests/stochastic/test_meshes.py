"""Paths on triangles, surfaces and tetrahedra, against closed forms."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx
from scipy.optimize import brentq
from scipy.spatial import Delaunay
from scipy.special import erf, j0, j1, jn_zeros

import fpsolve as fp
from fpsolve.diagnostics.cloud_check import check_cloud
from tests.stochastic.test_particles import assert_mean, paths

DISC, SPHERE = fp.Mesh(*shapes.disc(12)), fp.Mesh(*shapes.sphere(800))


def last(*arguments, count=4000, **options):
    """The coordinates in the last frame of a cloud that passes its check."""
    result = paths(*arguments, count=count, **options)
    assert check_cloud(result).passed
    return result.particles[-1].T


def test_survival_in_a_disc_follows_its_bessel_series():
    x, _ = last(DISC, fp.Point(0, 0), end=0.2, diffusion=1, boundary={"all": "absorbing"})
    zeros = jn_zeros(0, 10)
    assert_mean(np.isfinite(x), np.sum(2 / (zeros * j1(zeros)) * np.exp(-0.2 * zeros**2)))


@pytest.mark.parametrize("dynamics", ["langevin", "flow"])
def test_the_slowest_mode_of_a_reactive_disc_decays_at_its_rate(dynamics):
    root = brentq(lambda k: 0.5 * k * j1(k) - j0(k), 0.1, 2.4)
    wall = {"all": {"kind": "robin", "reactivity": "x^2 + y^2"}}  # which is 1 only on the wall
    start = j0(root * np.hypot(*DISC.points.T))
    x, _ = last(DISC, start, end=0.4, diffusion=0.5, boundary=wall, dynamics=dynamics)
    assert_mean(np.isfinite(x), np.exp(-0.2 * root**2))


def test_a_full_matrix_reflects_so_that_a_uniform_cloud_stays_uniform():
    x, y = last(DISC, "1", end=0.3, diffusion=[[1, 0.8], [0.8, 1]])
    assert np.hypot(x, y).max() <= 1
    assert_mean(x * y, 0)
    assert_mean(x**2 + y**2, 0.5)


@pytest.mark.parametrize(("dynamics", "start", "mean"), [("langevin", fp.Point(0, 0, 1), 1), ("flow", "1 + z", 1 / 3)])
def test_the_first_harmonic_on_a_sphere_decays_at_the_rate_two(dynamics, start, mean):
    x, y, z = last(SPHERE, start, end=0.4, diffusion=1, dynamics=dynamics, count=2000)
    assert SPHERE.contains(np.column_stack([x, y, z])).all()
    assert_mean(z, mean * np.exp(-0.8))


def test_a_sharp_fold_is_no_obstacle_and_turns_the_drift_with_the_path():
    """The arc length s is an Ornstein–Uhlenbeck process, on a sheet that is folded back at s = 0."""
    points, triangles = shapes.block(16, 2)
    s, y = 8 * points[:, 0] - 4, points[:, 1]
    sheet = fp.Mesh(np.column_stack([0.28 * s, 8 * y, 0.96 * abs(s)]), triangles)
    x, _, _ = last(sheet, fp.Point(0.28, 4, 0.96), end=1, potential="(x^2 + z^2)/2", beta=0.5, count=1000)
    assert_mean(x / 0.28, np.exp(-1))
    assert_mean((x / 0.28 - np.exp(-1)) ** 2, 0.25 * (1 - np.exp(-2)))


def test_paths_cross_flat_slivers_and_leave_a_cube_by_its_one_open_face():
    points = shapes.block(4, 4, 4)[0]
    cube = fp.Mesh(points, {"tetra": Delaunay(points).simplices}, {"open": lambda x, y, z: x == 0})
    x, y, z = last(cube, fp.Point(0.2, 0.1, 0.5), end=0.04, diffusion=1, boundary={"open": "absorbing"})
    assert_mean(is_left := np.isfinite(x), erf(0.5))
    assert_mean(np.cos(np.pi * y[is_left]), np.cos(0.1 * np.pi) * np.exp(-0.04 * np.pi**2))
    assert np.nanmax(np.abs(np.array([x, y, z]) - 0.5)) <= 0.5 + 1e-6


def test_no_path_is_absorbed_through_a_thin_wall():
    points, triangles = shapes.block(4, 4)
    both = np.vstack([points, points + np.array([1.001, 0])]), np.vstack([triangles, triangles + len(points)])
    mesh = fp.Mesh(*both, {"far": lambda x, y: x == 1.001}, seams="wall")
    x, _ = last(mesh, fp.Point(0.9, 0.5), end=0.1, diffusion=1, boundary={"far": "absorbing"}, count=500)
    assert (x <= 1).all()


def test_without_noise_paths_follow_a_spiral_with_their_log_density():
    start = fp.Gaussian(mean=(0.3, 0), std=0.1)
    result = paths(DISC, start, end=1, count=20, dynamics="flow", drift=["y - x/2", "-x - y/2"], beta=0)
    (first, final), logs = result.particles @ [1, 1j], result.particle_log_density
    assert final == approx(first * np.exp(-0.5 - 1j), abs=1e-8)
    assert logs[1] == approx(1 - np.abs(first - 0.3) ** 2 / 0.02 - np.log(0.02 * np.pi), abs=1e-4)


def test_a_cloud_that_is_shrunk_or_leaves_the_mesh_fails_its_check():
    for factor in (0.8, 1.1):
        result = paths(DISC, "1", end=0.01, count=2000, diffusion=1)
        result.datasets["particles"] = factor * result.particles
        assert not check_cloud(result).passed


@pytest.mark.parametrize(
    ("mesh", "equation", "complaint"),
    [
        (SPHERE, {"diffusion": [1, 2, 3]}, "one formula for the noise"),
        (DISC, {"potential": "x > 0.1", "beta": 1}, "jumps near"),
        (DISC, {"potential": "where(x > 0.5, inf, 0)", "beta": 1}, "no wall or thin barrier"),
    ],
)
def test_what_paths_cannot_follow_is_refused(mesh, equation, complaint):
    with pytest.raises(fp.InputError, match=complaint):
        paths(mesh, "1", count=10, **equation)
