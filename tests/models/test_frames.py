"""Frames of equations with t lie between the steps in time, and must be as good as those."""

import numpy as np
import pytest
from pytest import approx

from tests.exact import normal
from tests.models.helpers import assert_frames, assert_near, line, solve

SHAKEN = 'equation = { potential = "(x - sin(2*t))^2/2", beta = 1 }\ninitial.gaussian = { mean = [0], std = 1 }'


def centre(t):
    return (np.sin(2 * t) - 2 * np.cos(2 * t) + 2 * np.exp(-t)) / 5


@pytest.mark.parametrize("time", ["{ end = 3, frames = 301 }", "{ at = [1e-9, 0.7, 0.7000001, 3] }"])
def test_every_frame_of_a_shaken_trap(time):
    result = solve(line(-7, 7, 200), SHAKEN, f"time = {time}")
    assert_frames(result, lambda t: normal(result.x[:, None], centre(t), 1), 6e-4)
    assert result.mass == approx(1, abs=1e-11)


def test_more_frames_do_not_change_the_answer():
    few, many = (solve(line(-7, 7, 100), SHAKEN, f"time = {{ end = 3, frames = {count} }}") for count in (4, 301))
    assert np.all(np.abs(many.density[::100] - few.density) @ few.volume <= few.error / 4 + 1e-12)


def test_frames_on_both_sides_of_a_jump_in_time():
    equation = 'equation = { beta = 1, killing = "3*(0.333 < t < 0.61)" }'
    result = solve(line(0, 1, 20), equation, 'initial.density = "2 + cos(pi*x)"', "time = { end = 1, frames = 101 }")
    assert_near(result, "mass", np.exp(-3 * (np.clip(result.time, 0.333, 0.61) - 0.333)), 1e-4)


def test_frames_after_a_point_are_positive_and_balance_the_mass():
    equation = 'equation = { drift = ["2*sin(5*t)"], diffusion = 0.3 }\nboundary.x_high = "absorbing"'
    result = solve(line(-1, 1, 60), equation, "initial.point = [0.5]", "time = { end = 0.5, frames = 201 }")
    assert result.density.min() >= 0 and np.diff(result.absorbed_x_high).min() >= -1e-12
    assert result.density @ result.volume + result.absorbed_x_high == approx(1, abs=1e-10)
