"""Observables, the reference and the score, beside the other features."""

import numpy as np
import pytest
from fpsolve.cases import shapes

from tests.measurements.helpers import run, well
from tests.models.helpers import assert_honest, assert_near, box, line, mesh, solve

OPEN, SCORE = 'grid.x = { range = ["-inf", "inf"], cells = 100 }', "analysis.score = true"
SHIFTED = 'initial.gaussian = { mean = [1], std = "sqrt(0.5)" }\ntime.at = [0, 1]'


def assert_score(result, exact, within):
    misses = np.linalg.norm(result.score - exact, axis=-1) * result.density * result.volume
    assert_honest(np.nansum(misses.reshape(len(misses), -1), axis=1) / result.mass, result.score_error, within)


def test_an_infinite_range_holds_a_wide_reference_too():
    reference = "analysis.reference.gaussian = { mean = [0], std = 2 }"
    result = solve(OPEN, well(), SHIFTED, SCORE, reference, 'observables.growth = "exp(x)"')
    mean = np.exp(-result.time)
    assert_near(result, "kl", (1 / 8 - 1 + np.log(8) + mean**2 / 4) / 2, 3e-3)
    assert_near(result, "observed_growth", np.exp(mean + 0.25), 0.02)
    assert_score(result, 2 * (mean[:, None] - result.x)[..., None], 0.03)


def test_the_score_where_the_velocities_are_cut():
    start = 'initial.gaussian = { mean = [0, 0], std = "sqrt(0.5)" }\ntime.at = [0, 0.1]'
    result = run(box(2, 16, "xv"), well(friction=1), 'equation.velocities.x = "v"', start, SCORE)
    assert_score(result, -2 * np.stack(np.meshgrid(result.x, result.v, indexing="ij"), axis=-1), 0.3)


def test_the_score_on_skewed_triangles():
    points, cells = shapes.block(24, 24, shake=0.15)
    start = 'initial.density = "exp(-x^2 - y^2)"\ntime.at = [0, 0.1]'
    result = run(mesh(6 * points - 3, cells), well("(x^2 + y^2)/2"), start, SCORE)
    assert_score(result, -2 * result.points, 0.1)


@pytest.mark.parametrize("more", ["", 'equation.interaction = "r^2/2"'])
def test_an_observable_counts_the_faint_tail_that_the_box_cuts_off(more):
    result = solve(line(-4, 4, 60), well(), more, SHIFTED, 'observables.place = "x"')
    assert_near(result, "observed_place", np.exp(-result.time), 3e-3)


def test_a_reference_with_shares_of_states():
    result = solve(
        line(-5, 5, 50),
        well(),
        "states = { a = {}, b = {} }\nswitching = { a.b = 1, b.a = 1 }",
        SHIFTED.replace("[0, 1]", "[0.1, 1]") + "\ninitial.shares = { a = 1 }\ninitial.mass = 3",
        'analysis.reference = { density = "exp(-x^2)", shares = { a = 1, b = 3 } }',
    )
    first = (1 + (decay := np.exp(-2 * result.time))) / 2
    assert_near(result, "kl", decay + first * np.log(4 * first) + (1 - first) * np.log((1 - first) / 0.75), 0.01)
