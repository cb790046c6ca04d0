"""Runs in phase space: their walls, their cut in the velocity, their particles and their rates."""

import json

import h5py
import numpy as np
import pytest
from pytest import approx
from scipy import linalg, special

import fpsolve as fp

FORMS = {
    "velocities": lambda friction: fp.Equation(potential="x^2/2", beta=1, velocities={"x": "v"}, friction=friction),
    "drift": lambda friction: fp.Equation(drift=["v", f"-x - {friction}*v"], diffusion=[0, friction]),
}
SWING = fp.Gaussian(mean=[4, 0], std=0.8)


def plane(x, v, cells=32):
    return fp.Grid(x=fp.Axis(*x, cells=cells), v=fp.Axis(*v, cells=cells))


def gravity(friction, temperature=1):
    return fp.Equation(potential="x", temperature=temperature, velocities={"x": "v"}, friction=friction)


def assert_mean(samples, expected):
    assert np.mean(samples) == approx(expected, abs=4 * np.std(samples) / np.sqrt(len(samples)))


@pytest.mark.parametrize("form", FORMS)
def test_only_a_wall_that_the_mass_reaches_needs_symmetric_velocities(form):
    well, skewed = FORMS[form](1), (-5, 6)
    assert fp.steady_state(plane((-6, 6), skewed), well).steady_covariance == approx(np.eye(2), abs=0.05)
    fp.steady_state(plane((0, 6), skewed), well, boundary={"x_low": "sticky"})
    for grid in (plane((0, 6), skewed), fp.Grid(inside="x > 0", **plane((-6, 6), skewed).axes)):
        with pytest.raises(fp.InputError, match=r"grid\.v\.range: must be symmetric about 0"):
            fp.steady_state(grid, well)


def test_a_wall_that_is_reached_only_between_the_frames():
    with pytest.raises(fp.InputError, match="symmetric"):
        fp.evolve(
            plane((-4, 8), (-7, 8)), FORMS["drift"](0.01), SWING, at=[0, 2 * np.pi], analysis={"steady_state": False}
        )


def billiard(inside=None, potential="0"):
    box, speeds = fp.Axis(-1, 1, cells=8), fp.Axis(-4, 4, cells=6)
    equation = fp.Equation(potential=potential, beta=1, velocities={"x": "u", "y": "v"}, friction=0.1)
    return fp.Grid(inside=inside, x=box, y=box, u=speeds, v=speeds), equation


WHIRL = "exp(-((u + y)^2 + (v - x)^2)/2)"  # which a disc keeps turning, and a staircase stops
PIXELS = np.add.outer(*[np.linspace(-0.875, 0.875, 8) ** 2] * 2)[..., None, None] + np.zeros((6, 6))


@pytest.mark.parametrize(
    "wall",
    [
        {"inside": "x^2 + y^2 < 1"},
        {"inside": "x^2 + y^2 > 0.07"},  # whose cells form a square
        {"inside": PIXELS < 1},
        {"potential": "where(y < 0.5 + x/20, 0, inf)"},
        {"potential": "where(abs(x - y - 0.1) < 1e-3, inf, 0)"},
    ],
    ids=["disc", "small", "array", "shallow", "thin"],
)
def test_a_slanted_wall_is_refused_where_the_mass_reaches_it(wall):
    with pytest.raises(fp.InputError, match="a wall that follows no axis"):
        fp.evolve(*billiard(**wall), WHIRL, at=[0, 0.05])


def test_a_slanted_wall_is_right_for_the_gibbs_state_but_not_for_its_rates():
    disc = billiard("x^2 + y^2 < 1")
    assert fp.evolve(*disc, "exp(-(u^2 + v^2)/2)", at=[0, 0.05]).kl[1] < 1e-9
    with pytest.raises(fp.InputError, match="a wall that follows no axis"):
        fp.steady_state(*disc, analysis={"correlation": {"of": "x", "lags": [0]}})


def test_walls_along_the_axes_may_have_many_corners():
    crosses = "(abs(x) > 0.3 or abs(y) > 0.55) and (abs(x) > 0.55 or abs(y) > 0.3)"
    assert fp.evolve(*billiard(crosses), WHIRL, at=[0, 0.05]).mass[1] == approx(1)


@pytest.mark.parametrize("form", FORMS)
def test_errors_count_a_cut_through_the_maxwellian(form):
    result = fp.steady_state(plane((-6, 6), (-2.5, 2.5)), FORMS[form](1), analysis={"eigenvalues": 2})
    assert 1 < result.equilibrium_error / (2 * special.erfc(2.5 / 2**0.5)) < 5
    assert 1 < result.steady_covariance_error[1, 1] / abs(result.steady_covariance[1, 1] - 1) < 3
    assert 1 < result.eigenvalues_error[1] / abs(result.eigenvalues[1] - 0.5) < 3


def test_errors_count_a_cut_that_is_reached_only_between_the_frames():
    result = fp.evolve(plane((-8, 8), (-4, 4), 40), FORMS["velocities"](0.02), SWING, at=[0, np.pi])
    exact = linalg.expm(np.pi * np.array([[0, 1], [-1, -0.02]])) @ [4, 0]
    assert 0.1 < abs(result.mean[1, 0] - exact[0]) < result.mean_error[1, 0] < 2


def test_an_accuracy_that_the_cut_rules_out():
    with pytest.raises(fp.SolverError, match="the cut in v"):
        fp.steady_state(plane((-6, 6), (-2, 2), None), FORMS["velocities"](1), accuracy=0.02)


def test_an_infinite_velocity_is_cut_symmetrically():
    result = fp.steady_state(plane((0, "inf"), ("-inf", "inf"), 24), gravity(1))
    assert result.v == approx(-result.v[::-1])
    assert abs(result.steady_mean[0] - 1) < 4 * result.steady_mean_error[0] < 0.3


def test_particles_keep_the_barometric_law_through_many_bounces():
    particles = fp.Particles(count=10_000, seed=2)
    result = fp.evolve(plane((0, 12), (-5, 5), 20), gravity(0.01), "exp(-x - v^2/2)", at=[0, 15], particles=particles)
    x, v = np.moveaxis(result.particles, -1, 0)
    assert_mean(np.diff(x + v**2 / 2, axis=0)[0], 0)
    assert_mean(x[1], 1)


@pytest.mark.parametrize("wall", ["reflecting", "sticky"])
def test_particles_follow_the_walls_of_the_density(wall):
    particles, start = fp.Particles(count=4000, seed=2), fp.Gaussian(mean=[2, 0], std=0.6)
    result = fp.evolve(
        plane((0, 6), (-6, 6), 48), FORMS["drift"](0.5), start, at=[0, 3], boundary={"x_low": wall}, particles=particles
    )
    assert np.mean(result.particles[1], axis=0) == approx(result.mean[1], abs=0.1)
    assert (np.mean(result.particles[1, :, 0] < 1e-6) > 0.3) == (wall == "sticky")


def test_a_ball_without_noise_bounces_as_high_as_it_was():
    particles, start = fp.Particles(count=20, dynamics="flow"), fp.Gaussian(mean=[2, 0], std=0.4)
    result = fp.evolve(plane((0, 6), (-4, 4), 20), gravity(0, temperature=0), start, at=[0, 5], particles=particles)
    x, v = np.moveaxis(result.particles, -1, 0)
    assert x[1] + v[1] ** 2 / 2 == approx(x[0] + v[0] ** 2 / 2, abs=1e-6)
    assert result.particle_log_density[1] == approx(result.particle_log_density[0])


def test_a_run_from_when_walls_were_sticky_starts_again():
    def run():
        grid, start = plane((0, 6), (-5, 5), 16), fp.Gaussian(mean=[2, 0], std=1)
        return fp.evolve(grid, FORMS["drift"](1), start, end=1, frames=3, output="a.h5", resume=True)

    whole = np.array(run().density)
    with h5py.File("a.h5", "r+") as file:
        terms = json.loads(file.attrs["terms"])
        del terms[0]["velocity_axes"]
        file.attrs.update(terms=json.dumps(terms), status="running")
        file["frames_done"][()], file["density"][1] = 2, 0
    with pytest.warns(UserWarning, match="a.1.h5"):
        assert run().density == approx(whole)


def test_no_mode_grows_where_the_gibbs_state_falls_steeply_to_a_wall():
    result = fp.steady_state(plane((-6, 6), (-5, 5), 24), FORMS["velocities"](1), analysis={"eigenvalues": 2})
    assert result.eigenvalues[1] == approx(0.5, abs=0.03)


def test_the_mass_on_a_sticky_wall_is_no_error():
    walls = {"x_low": "sticky", "x_high": "sticky"}
    gas = fp.Equation(temperature=1, velocities={"x": "v"}, friction=1)
    assert fp.check(fp.steady_state(plane((0, 1), (-6, 6), 32), gas, boundary=walls)).passed
