"""Curved walls on grids, with each kind of condition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import brentq
from scipy.special import i0, i1, iv, j0, j1, jn_zeros

import fpsolve as fp
from tests.models.helpers import assert_field, assert_near, assert_second_order, box, line, solve, write

DISC = 'grid.inside = "hypot(x - 0.03, y + 0.05) < 1"'
HEAT = "equation.diffusion = 1"


def radius(result):
    return np.hypot(result.x[:, None] - 0.03, result.y + 0.05)


def test_a_robin_wall():
    def error_with(cells):
        wall = 'boundary.inside = { kind = "robin", reactivity = 2 }'
        result = solve(box(1.2, cells), DISC, HEAT, wall, "analysis.eigenvalues = 1")
        assert_field(result, "passage_time", (2 - radius(result) ** 2) / 4, 1.5e-3)
        return assert_near(result, "eigenvalues", brentq(lambda k: k * j1(k) - 2 * j0(k), 0, 2.4) ** 2, 8e-3)

    assert_second_order(error_with, 24)


@pytest.mark.parametrize(
    ("wall", "scale"),
    [('"reservoir", density = 1', 1 / i0(2)), ('"inflow", flux = 1', 0.5 / i1(2))],
    ids=["reservoir", "inflow"],
)
def test_a_wall_that_feeds_the_disc(wall, scale):
    def error_with(cells):
        equation = "equation = { diffusion = 1, killing = 4 }"
        result = solve(box(1.2, cells), DISC, equation, f"boundary.inside = {{ kind = {wall} }}")
        assert_near(result, "steady_outflow_inside", -4 * np.pi * scale * i1(2), 8e-3)
        return assert_field(result, "equilibrium", scale * i0(2 * radius(result)), 0.015)

    assert_second_order(error_with, 24)


def test_a_force_presses_the_mass_against_the_wall():
    def error_with(cells):
        result = solve(box(1.2, cells), DISC, 'equation = { potential = "4*x", beta = 1 }')
        return assert_near(result, "steady_mean", [0.03 - iv(2, 4) / iv(1, 4), -0.05], 6e-3)

    assert_second_order(error_with, 24)


@pytest.mark.parametrize(("wall", "rate"), [('"absorbing"', np.pi**2), ('"robin", reactivity = 1', np.pi**2 / 4)])
def test_a_ball(wall, rate):
    def error_with(cells):
        ball = f'grid.inside = "x^2 + (y - 0.04)^2 + z^2 < 1"\nboundary.inside = {{ kind = {wall} }}'
        result = solve(box(1.2, cells, "xyz"), ball, HEAT, "analysis.eigenvalues = 1")
        assert result.volume.sum() == approx(4 * np.pi / 3, abs=15 / cells**2)
        return assert_near(result, "eigenvalues", rate, 0.05)

    assert_second_order(error_with, 12)


def test_a_ball_cut_from_cylindrical_coordinates():
    half = ['grid.coordinates = "cylindrical"', line(0, 1.2, 24, "r"), line(-1.2, 1.2, 48, "z")]
    wall = 'grid.inside = "r^2 + z^2 < 1"\nboundary.inside = { kind = "robin", reactivity = 1 }'
    assert_near(solve(*half, wall, HEAT, "analysis.eigenvalues = 1"), "eigenvalues", np.pi**2 / 4, 0.01)


def test_a_matrix_makes_a_disc_of_an_ellipse():
    ellipse = 'grid.inside = "x^2 - x*y + y^2 < 1.5"\nboundary.inside = "absorbing"'
    equation = "equation = { drift = [0, 0], diffusion = [[2, 1], [1, 2]] }"
    result = solve(box(1.6, 40), ellipse, equation, "analysis.eigenvalues = 1")
    assert_near(result, "eigenvalues", jn_zeros(0, 1) ** 2, 0.04)


def test_a_disc_drains_in_time():
    drain = 'boundary.inside = "absorbing"\ninitial.density = 1\ntime.at = [0.1, 0.4]'
    result = solve(box(1.2, 40), DISC, HEAT, drain)
    rates = jn_zeros(0, 20) ** 2
    assert_near(result, "outflow_inside", 4 * np.exp(-np.outer(result.time, rates)).sum(axis=1), 0.01)


@pytest.mark.parametrize("wall", [1.001, 1 + 1e-9, 1, 1 - 1e-9])
def test_a_sliver_does_no_harm(wall):
    result = solve(
        line(0, 1.25, 40),
        line(0, 1, 4, "y"),
        f'grid.inside = "x < {wall}"\nboundary.inside = "absorbing"',
        HEAT,
        f'initial.density = "max(cos(pi*x/2/{wall}), 0)"',
        "time = { end = 0.5, frames = 3 }",
    )
    assert_near(result, "mass", np.exp(-((np.pi / 2 / wall) ** 2) * result.time), 1.5e-4)


def test_a_potential_that_is_undefined_outside():
    result = solve(
        box(1.2, 40), 'grid.inside = "x^2 + y^2 < 1"', 'equation = { potential = "-log(1 - x^2 - y^2)", beta = 1 }'
    )
    assert_near(result, "steady_covariance", np.eye(2) / 6, 2e-4)


def test_an_array_stays_a_staircase():
    axes = {name: fp.Axis(-1.2, 1.2, cells=12) for name in "xy"}
    inside = np.hypot(*fp.Grid(**axes).centres) < 1
    assert fp.steady_state(fp.Grid(**axes, inside=inside), fp.Equation(beta=1)).volume == approx(0.04 * inside)


@settings(max_examples=6)
@given(st.floats(0.5, 1), st.floats(0.5, 1), st.floats(-0.15, 0.15))
def test_any_ellipse_has_its_area_and_keeps_its_mass(a, b, shift):
    ellipse = f'grid.inside = "hypot((x - {shift})/{a}, y/{b}) < 1"'
    result = solve(box(1.2, 24), ellipse, HEAT, 'initial.density = "exp(2*x)"', "time.at = [0.01]")
    assert result.volume.sum() == approx(np.pi * a * b, abs=0.015)
    assert np.sum(result.density * result.volume) == approx(1, abs=1e-11)
    assert result.density.min() >= 0 and result.density == approx(result.density[..., ::-1], rel=1e-6)


def test_a_condition_needs_its_wall(program):
    assert "boundary.inside: " in program("run", write(box(1, 8), HEAT, 'boundary.inside = "absorbing"'), status=2)
