"""Walls at √(1 + t) keep the heat equation's similarity solutions, which are Hermite functions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import brentq
from scipy.special import erf

from tests.models.helpers import assert_frames, assert_near, assert_second_order, block, line, solve, write

HEAT = "equation.diffusion = 0.5"
TIME = "time = { end = 3, frames = 4 }"
WIDENING = """boundary.x_low = { kind = "absorbing", at = "-sqrt(1 + t)" }
boundary.x_high = { kind = "absorbing", at = "sqrt(1 + t)" }
initial.density = "max(1 - x^2, 0)*exp(-x^2/2)"
"""


def test_curved_bounds_are_of_second_order():
    def error_with(cells):
        result = solve(line(-3, 3, cells), HEAT, WIDENING, TIME)
        assert_near(result, "outflow_x_high", 0.5 / (1 + result.time) ** 2, 1e-3)
        return assert_near(result, "mass", 1 / (1 + result.time), 1e-3)

    assert_second_order(error_with, 36)


@pytest.mark.parametrize(
    "more",
    [line(0, 1, 4, "y"), "states = { a = {}, b = {} }\nswitching.a.b = 1"],
    ids=["a second axis", "states"],
)
def test_what_the_walls_do_not_feel_changes_nothing(more):
    result = solve(line(-3, 3, 60), more, HEAT, WIDENING, TIME)
    assert_near(result, "mass", 1 / (1 + result.time), 3e-4)


def test_accuracy_picks_the_cells():
    result = solve("grid.x.range = [-3, 3]", HEAT, WIDENING, TIME, "solver.accuracy = 1e-4")
    assert_near(result, "absorbed_x_low", result.time / (1 + result.time) / 2, 1e-4)
    assert result.error.max() <= 1e-4


def test_a_growing_ball():
    wall = 'boundary.r_high = { kind = "absorbing", at = "sqrt(3 + 3*t)" }'
    start = 'initial.density = "max(3 - r^2, 0)*exp(-r^2/2)"'
    result = solve('grid.coordinates = "spherical"', line(0, 4, 80, "r"), HEAT, wall, start, TIME)
    assert_near(result, "mass", 1 / (1 + result.time), 1e-4)


def test_a_reflecting_wall_that_recedes_keeps_a_cut_gaussian():
    wall = 'boundary.x_high = { kind = "reflecting", at = "sqrt(1 + t)" }'
    result = solve(line(0, 3, 90), HEAT, wall, 'initial.density = "exp(-x^2/2)"', TIME)
    edges, whole = np.linspace(0, 3, 91), erf(np.sqrt(0.5))
    assert_frames(result, lambda t: np.diff(erf(np.minimum(edges / np.sqrt(1 + t), 1) / np.sqrt(2))) * 30 / whole, 1e-5)


def test_a_shaken_box_that_carries_its_contents_decays_as_if_at_rest():
    k = brentq(lambda k: k * np.tan(k) - 2, 0, 1.5)
    result = solve(
        line(-1, 2, 90),
        'equation = { drift = ["2*cos(4*t)"], diffusion = 0.5 }',
        'boundary.x_low = { kind = "robin", reactivity = 1, at = "sin(4*t)/2" }',
        'boundary.x_high = { kind = "reflecting", at = "1 + sin(4*t)/2" }',
        f'initial.density = "max(cos({k}*(1 - x)), 0)"',
        TIME,
    )
    assert_near(result, "mass", np.exp(-(k**2) * result.time / 2), 5e-5)


def test_a_reservoir_feeds_a_melting_front():
    result = solve(
        line(0, 3, 120),
        "equation.diffusion = 1",
        'boundary.x_low = { kind = "reservoir", density = 1 }',
        'boundary.x_high = { kind = "absorbing", at = "sqrt(1 + t)" }',
        'initial = { density = "max(erf(0.5) - erf(x/2), 0)", mass = "2*(1 - exp(-0.25))/sqrt(pi)/erf(0.5)" }',
        TIME,
    )
    assert_near(result, "outflow_x_low", -1 / np.sqrt(np.pi * (1 + result.time)) / erf(0.5), 1.5e-3)


def test_a_flow_between_moving_walls_is_the_same_with_its_coefficients_interpolated(monkeypatch):
    case = (
        line(0, 1, 8),
        'equation = { internal_energy = "p^2", potential = "x*t", mobility = "(1 + x*t)/(1 + p)" }',
        'boundary.x_low = { kind = "reservoir", density = "1 + t" }',
        'boundary.x_high = { kind = "reservoir", density = 1, at = "1 - t^2 - max(t - 0.08, 0)^2" }',
        "initial.density = 1",
        "time.at = [0.1]",
    )
    interpolated = solve(*case).density
    monkeypatch.setattr("fpsolve.integrators.lines.flow_in_time._MOST_CELLS", 0)
    assert interpolated == approx(solve(*case).density, abs=1e-7)


def test_a_wall_at_rest_within_a_cell_has_decay_rates():
    wall = 'boundary.x_high = { kind = "absorbing", at = 1.234 }'
    result = solve(line(0, 2, 80), HEAT, wall, "analysis.eigenvalues = 2")
    assert_near(result, "eigenvalues", (np.array([1, 3]) * np.pi / 2 / 1.234) ** 2 / 2, 4e-3)


def test_an_absorbing_wall_sweeps_up_mass_that_has_no_noise():
    wall = 'boundary.x_low = { kind = "absorbing", at = "t/3" }'
    result = solve(line(0, 2, 40), "equation.drift = [0]", wall, "initial.density = 1", TIME)
    assert_near(result, "mass", 1 - result.time / 6, 3e-4)


@settings(max_examples=2)
@given(st.floats(0.5, 3), st.floats(0, 2))
def test_bounds_that_meet_share_out_all_the_mass_and_favour_the_drift(speed, drift):
    result = solve(
        line(-1, 1, 40),
        f"equation = {{ drift = [{drift}], diffusion = 0.5 }}",
        f'boundary.x_low = {{ kind = "absorbing", at = "{speed}*t^2 - 1" }}',
        f'boundary.x_high = {{ kind = "absorbing", at = "1 - {speed}*t^2" }}',
        'initial.density = "(1 - x^2)^2"',
        "time = { end = 1.5, frames = 4 }",
    )
    assert result.density.min() >= 0 and result.mass[-1] < 1e-10
    assert result.mass + result.absorbed_x_low + result.absorbed_x_high == approx(1, abs=1e-9)
    assert np.all(result.absorbed_x_high >= result.absorbed_x_low - 1e-9)


@pytest.mark.parametrize(
    ("at", "told"),
    [
        ("-1", "outside its axis's range"),
        ("0.1 + sin(20*t)/2", "outside its axis's range"),
        ("x/2", "only t"),
        ("0.5*(t > 0.5)", "jumps"),
        ("t", "meets the other side"),
    ],
)
def test_bad_input(at, told, program):
    wall = f'boundary.x_low = {{ kind = "reflecting", at = "{at}" }}'
    printed = program("run", write(line(0, 1, 10), HEAT, wall, "initial.density = 1", TIME), status=2)
    assert "boundary.x_low.at: " in printed and told in printed


def test_a_side_of_a_mesh_cannot_move(program):
    case = write(block(3, 3), HEAT, 'boundary.left = { kind = "absorbing", at = "t/9" }', "initial.density = 1", TIME)
    assert "boundary.left.at: " in program("run", case, status=2)
