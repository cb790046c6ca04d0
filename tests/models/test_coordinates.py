"""Polar, cylindrical, spherical and sphere coordinates, with their origins and poles."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import jn_zeros

import fpsolve as fp
from tests.models.helpers import assert_field, assert_frames, assert_near, assert_second_order, line, solve, write

HEAT = "equation.diffusion = 1"


def grid(system, *axes):
    return "\n".join([f'grid.coordinates = "{system}"', *axes])


def around(cells):
    return f'grid.a = {{ range = [0, "2*pi"], cells = {cells}, periodic = true }}'


def test_a_point_at_the_centre_spreads_as_the_heat_kernel():
    result = solve(grid("spherical", line(0, 6, 120, "r")), HEAT, "initial.point = [0]", "time.at = [0.25, 0.5]")
    assert_frames(result, lambda t: np.exp(-(result.r**2) / (4 * t)) / (4 * np.pi * t) ** 1.5, 2e-3)


def test_a_rotation_carries_mass_over_the_poles_at_second_order():
    def error_with(cells):
        result = solve(
            grid("sphere", line(0, "pi", cells, "theta"), around(2 * cells)),
            'equation = { drift = ["-sin(a)", "-cos(theta)*cos(a)"], diffusion = 0.5 }',
            'initial.density = "1 + cos(theta)"',
            "time = { end = 1, frames = 2 }",
        )
        y, z = np.outer(np.sin(result.theta), np.sin(result.a)), np.cos(result.theta)[:, None]

        def exact(t):
            return (1 + np.exp(-t) * (np.cos(t) * z - np.sin(t) * y)) / (4 * np.pi)

        assert_frames(result, exact, 5e-3)
        return np.sum(np.abs(result.density[-1] - exact(1)) * result.volume)

    assert_second_order(error_with, 14)  # fewer cells take the flux for weak noise


def test_decay_rates_of_a_can():
    can = grid("cylindrical", line(0, 1, 10, "r"), around(12), line(0, 1, 6, "z"))
    result = solve(can, HEAT, 'boundary = { r_high = "absorbing", z_low = "absorbing" }', "analysis.eigenvalues = 2")
    assert_near(result, "eigenvalues", np.r_[jn_zeros(0, 1), jn_zeros(1, 1)] ** 2 + np.pi**2 / 4, 0.3)


def test_a_wedge_absorbs_on_its_straight_sides():
    wedge = grid("polar", line(0, 1, 24, "r"), line(0, "pi/2", 24, "a"))
    sides = 'boundary = { r_high = "absorbing", a_low = "absorbing", a_high = "absorbing" }'
    assert_near(solve(wedge, HEAT, sides, "analysis.eigenvalues = 1"), "eigenvalues", jn_zeros(2, 1) ** 2, 0.06)


def test_the_time_to_leave_a_spherical_cap():
    result = solve(grid("sphere", line(0, 2, 40, "theta")), HEAT, 'boundary.theta_high = "absorbing"')
    assert_field(result, "passage_time", np.log((1 + np.cos(result.theta)) / (1 + np.cos(2))), 6e-4)


def test_an_infinite_radius_holds_maxwells_distribution():
    result = solve(grid("spherical", line(0, "inf", 100, "r")), 'equation = { potential = "r^2/2", beta = 1 }')
    assert_near(result, "steady_mean", np.sqrt(8 / np.pi), 4e-4)


def test_an_ito_diffusion_keeps_its_inverse():
    result = solve(grid("polar", line(0, 1, 40, "r")), 'equation = { drift = [0], diffusion = "1 + r^2" }')
    assert_field(result, "equilibrium", 1 / (np.pi * np.log(2) * (1 + result.r**2)), 1e-4)


def test_accuracy_picks_the_cells():
    ball = grid("spherical", "grid.r.range = [0, 1]", 'boundary.r_high = "absorbing"')
    result = solve(ball, HEAT, 'initial.density = "sin(pi*r)/r"', "time.at = [0.1]", "solver.accuracy = 1e-5")
    assert_frames(result, lambda t: np.exp(-(np.pi**2) * t) * np.sin(np.pi * result.r) / (4 * result.r), 1e-5)


@settings(max_examples=5)
@given(st.sampled_from([0, 0.3, 2]), st.floats(0.1, 3), st.floats(0.2, np.pi), st.integers(4, 7))
def test_the_volumes_are_exact(inner, depth, opening, cells):
    result = solve(grid("spherical", line(inner, inner + depth, cells, "r"), line(0, opening, cells, "theta")), HEAT)
    volume = 2 * np.pi / 3 * ((inner + depth) ** 3 - inner**3) * (1 - np.cos(opening))
    assert result.volume.sum() == approx(volume, rel=1e-12)
    assert result.equilibrium == approx(1 / volume, rel=1e-9)


@pytest.mark.parametrize(
    ("space", "radius"),
    [(grid("sphere", line(0, "pi", 6, "theta"), around(8)), 1), (grid("polar", line(0, 2, 4, "r"), around(8)), 2)],
    ids=["sphere", "polar"],
)
def test_an_export_is_placed_in_space(space, radius):
    fp.export(solve(space, HEAT), "placed.vtkhdf")
    with h5py.File("placed.vtkhdf") as file:
        points = file["VTKHDF/Points"][:]
    assert np.linalg.norm(points, axis=1).max() == approx(radius)
    assert points[:, :2].min(axis=0) == approx([-radius, -radius])


@pytest.mark.parametrize(
    ("space", "key"),
    [
        (grid("spherical", line(-1, 1, 8, "r")), "grid.r.range"),
        (grid("sphere", line(0, 4, 8, "theta")), "grid.theta.range"),
        (grid("polar", line(0, 1, 8, "r"), line(0, 7, 8, "a")), "grid.a.range"),
        (grid("polar", around(8)), "grid.a.range"),
        (grid("cylindrical", line(0, 1, 8, "r")), "grid.coordinates"),
        (grid("toroidal", line(0, 1, 8, "r")), "grid.coordinates"),
        (grid("polar", line(0, 1, 8, "r"), 'boundary.r_low = "absorbing"'), "boundary.r_low"),
    ],
    ids=["radius", "polar angle", "azimuth", "periodic radius", "too few axes", "unknown", "origin"],
)
def test_bad_input(space, key, program):
    assert f"{key}: " in program("run", write(space, HEAT), status=2)
