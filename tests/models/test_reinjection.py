"""Mass that comes back. By renewal, the steady rate is 1 over the mean time of a round trip."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.models.helpers import assert_field, assert_near, block, box, line, solve, write

HEAT = "equation.diffusion = 1"
CROSSING = (1 - 0.33**2) / 2  # from 0.33 to 1, with a wall at 0


@pytest.mark.parametrize("delay", [0, 0.2])
def test_a_robin_side_settles_to_the_renewal_rate(delay):
    side = f'boundary.x_high = {{ kind = "robin", reactivity = 2, reinject = [0.33], delay = {delay} }}'
    result = solve(line(0, 1, 24), HEAT, side, 'initial.density = "1"', "time = { end = 4, frames = 3 }")
    rate = 1 / (CROSSING + 1 / 2 + delay)
    assert_near(result, "outflow_x_high", rate, 3e-4, -1)
    assert_near(result, "steady_outflow_x_high", rate, 3e-4)
    assert_near(result, "steady_waiting", delay * rate, 1e-4)


def test_nothing_returns_before_the_delay():
    side = 'boundary.x_high = { kind = "absorbing", reinject = [0.2], delay = 0.5 }'
    result = solve(line(0, 1, 40), HEAT, side, 'initial.density = "cos(pi*x/2)"', "time.at = [0, 0.2, 0.5, 0.6]")
    left = np.exp(-(np.pi**2) / 4 * result.time)
    assert_near(result, "waiting", 1 - left[:3], 2e-4, np.s_[:3])
    assert result.mass[-1] > left[-1] + 0.15


def test_a_curved_wall_returns_to_a_point_in_the_plane():
    wall = 'boundary.inside = { kind = "absorbing", reinject = [0.3, 0.2], delay = 0.1 }'
    result = solve(box(1.2, 40), 'grid.inside = "x^2 + y^2 < 1"', HEAT, wall)
    assert_near(result, "steady_outflow_inside", 1 / (0.87 / 4 + 0.1), 0.01)


@pytest.mark.parametrize("delay", [0, 0.2])
def test_on_a_mesh(delay):
    side = f'boundary.right = {{ kind = "absorbing", reinject = [0.33, 0.4], delay = {delay} }}'
    assert_near(solve(block(16, 16), HEAT, side), "steady_outflow_right", 1 / (CROSSING + delay), 6e-3)


def test_what_a_source_adds_on_a_meshs_absorbing_vertices_comes_back():
    side = 'boundary.right = { kind = "absorbing", reinject = [0.33, 0.4] }'
    result = solve(block(8, 8), HEAT, side, "equation.source = 3", "equation.killing = 2")
    assert result.steady_mass == approx(3 / 2, 1e-9)


def test_each_side_has_its_own_delay():
    result = solve(
        line(0, 1, 40),
        HEAT,
        'boundary.x_low = { kind = "absorbing", reinject = [0.3], delay = 0.5 }',
        'boundary.x_high = { kind = "absorbing", reinject = [0.3], delay = 0.1 }',
    )
    round_trip = 0.3 * 0.7 / 2 + 0.7 * 0.5 + 0.3 * 0.1
    assert [result.steady_outflow_x_low, result.steady_outflow_x_high] == approx(np.array([0.7, 0.3]) / round_trip)


def test_an_infinite_range_returns_at_the_speed_of_the_drift():
    side = 'boundary.x_high = { kind = "absorbing", reinject = [0], delay = 0.25 }'
    result = solve(line("-inf", 1, 200), "equation = { drift = [1], diffusion = 0.3 }", side)
    assert_near(result, "steady_outflow_x_high", 0.8, 2e-4)


def test_decay_rates_with_no_delay():
    side = 'boundary.x_high = { kind = "absorbing", reinject = [0.5] }'
    result = solve(line(0, 1, 120), HEAT, side, "analysis.eigenvalues = 2")
    assert_near(result, "eigenvalues", [0, (4 * np.pi / 3) ** 2], 3e-3)  # cos k = cos k/2


def test_resetting_adds_its_rate_to_every_decay_rate():
    equation = "equation = { diffusion = 1, reset = { rate = 2, to = [0.77, 0.3] } }"
    result = solve(block(16, 16), equation, "analysis.eigenvalues = 3")
    assert_near(result, "eigenvalues", [0, 2 + np.pi**2, 2 + np.pi**2], 0.08)


def test_a_passage_time_counts_the_resets():
    equation = "equation = { diffusion = 1, reset = { rate = 4, to = [0.77] } }"
    result = solve(line(0, 8, 240), equation, 'boundary.x_low = "absorbing"')
    assert_field(result, "passage_time", np.exp(2 * 0.77) * -np.expm1(-2 * result.x) / 4, 1e-3)


@settings(max_examples=3)
@given(st.floats(0, 0.9), st.floats(0.02, 1), st.floats(-2, 2))
def test_mass_is_inside_or_waiting(point, delay, drift):
    result = solve(
        line(0, 1, 16),
        f"equation = {{ drift = [{drift}], diffusion = 1 }}",
        f'boundary.x_high = {{ kind = "absorbing", reinject = [{point}], delay = {delay} }}',
        'initial = { density = "1 - x^2", mass = 3 }',
        "time = { end = 0.3, frames = 3 }",
    )
    assert result.density @ result.volume + result.waiting == approx(3, rel=1e-10)
    assert min(result.density.min(), result.waiting.min()) >= 0


@pytest.mark.parametrize(
    ("side", "key"),
    [
        ('kind = "absorbing", reinject = [3]', "boundary.x_low.reinject"),
        ('kind = "absorbing", reinject = [0.5, 0.5]', "boundary.x_low.reinject"),
        ('kind = "absorbing", delay = 1', "boundary.x_low.reinject"),
        ('kind = "inflow", flux = 1, reinject = [0.5]', "boundary.x_low.reinject"),
        ('kind = "absorbing", reinject = [0.5], delay = -1', "boundary.x_low.delay"),
        ('kind = "absorbing", reinject = [0.5], delay = 1', "analysis.eigenvalues"),
    ],
)
def test_bad_input(side, key, program):
    case = write(line(0, 1, 10), HEAT, f"boundary.x_low = {{ {side} }}", "analysis.eigenvalues = 2")
    assert f"{key}: " in program("run", case, status=2)
