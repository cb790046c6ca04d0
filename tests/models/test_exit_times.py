"""Fits to trials, against the maximum and the curvature of the exact likelihood; and the tables that hold trials."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize

import fpsolve as fp
from fpsolve.io.tables.trials import read_trials
from tests.exact import exit_density
from tests.models.helpers import assert_near, block, line, solve, write

DECISION = """
parameters = { gain = 0.8, bound = 1, t0 = 0.2, strength = 0 }
grid.x = { range = [-1.5, 1.5], cells = 60 }
equation = { drift = ["gain*strength"], diffusion = 0.5 }
boundary = { x_low = { kind = "absorbing", at = "-bound" }, x_high = { kind = "absorbing", at = "bound" } }
initial.point = [0]

[fit]
parameters = ["gain", "bound", "t0"]
loss = "exit_times"
delay = "t0"

[fit.data]
file = "trials.csv"
time = "rt"
side = "key"
sides = { j = "x_high", f = "x_low" }
conditions = { strength = "dots" }
"""
WAITS = np.random.default_rng(3).exponential(0.5, 100)


def density(t, drift, bound, sign):
    return exit_density(t, -sign * drift, 0.5, 2 * bound, bound)


def simulate(strength, count=100):
    times, signs = np.tile(np.arange(1, 3000) / 500, 2), np.repeat([-1, 1], 2999)
    weights = density(times, 1.2 * strength, 0.8, signs).clip(0)
    drawn = np.random.default_rng(round(10 * strength)).choice(len(times), count, p=weights / weights.sum())
    return np.array([times[drawn] + 0.3, signs[drawn], np.full(count, strength)])


def curvature(function, at, step=1e-4):
    def across(a, b):
        return function(at + a + b) - function(at + a - b) - function(at - a + b) + function(at - a - b)

    steps = step * np.eye(len(at))
    return np.array([[across(a, b) for a in steps] for b in steps]) / (4 * step**2)


def fit_waits(*lines, names='["k"]'):
    Path("waits.csv").write_text("wait\n" + "\n".join(map(str, WAITS)))
    fit = f'fit = {{ parameters = {names}, loss = "exit_times", data = {{ file = "waits.csv", time = "wait" }} }}'
    return solve("parameters = { k = 1, other = 1 }", *lines, fit)


def test_two_conditions_share_their_parameters():
    times, signs, strengths = trials = np.hstack([simulate(0.3), simulate(1.5)])
    rows = "".join(f"{time},{'j' if sign > 0 else 'f'},{strength}\n" for time, sign, strength in trials.T)
    Path("trials.csv").write_text(f"rt,key,dots\n{rows}")

    def loss(values):
        return -np.log(density(times - values[2], values[0] * strengths, values[1], signs)).sum()

    best = minimize(loss, [1.2, 0.8, 0.28], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9})
    result = solve(DECISION)
    assert_near(result, "fit_parameters", best.x, 3e-3, -1)
    assert_near(result, "fit_loss", best.fun / len(times), 1e-3, -1)
    assert result.fit_standard_error == approx(np.sqrt(np.diag(np.linalg.inv(curvature(loss, best.x)))), rel=0.03)


def test_a_killing_rate_has_the_fisher_information_of_an_exponential():
    result = fit_waits(line(0, 1, 8), 'equation = { diffusion = 1, killing = "k" }', "initial.density = 1")
    assert result.fit_parameters[-1] == approx([1 / WAITS.mean()], rel=1e-3)
    assert result.fit_standard_error == approx([1 / WAITS.mean() / np.sqrt(len(WAITS))], rel=0.01)


def test_parameters_that_the_trials_cannot_tell_apart_have_no_standard_error():
    equation = 'equation = { diffusion = 1, killing = "k + other" }'
    result = fit_waits(line(0, 1, 8), equation, "initial.density = 1", names='["k", "other"]')
    assert result.fit_parameters[-1].sum() == approx(1 / WAITS.mean(), rel=1e-3)
    assert np.isinf(result.fit_standard_error).all()


@pytest.mark.parametrize("space", ["ball", "mesh"])
def test_a_diffusion_from_the_exits_of_the_slowest_mode(space):
    ball = 'grid.coordinates = "spherical"\n' + line(0, 1, 30, "r")
    lines, side, mode, rate = {
        "ball": (ball, "r_high", "sin(pi*r)/r", np.pi**2),
        "mesh": (block(12, 4), "left", "sin(pi*x/2)", np.pi**2 / 4),
    }[space]
    start = f'initial = {{ density = "{mode}", mass = 3 }}'
    result = fit_waits(lines, 'equation.diffusion = "k"', f'boundary.{side} = "absorbing"', start)
    assert_near(result, "fit_parameters", 1 / rate / WAITS.mean(), 5e-3, -1)


def test_python_takes_the_columns_as_arrays():
    grid, equation = fp.Grid(x=fp.Axis(0, 1, cells=8)), {"diffusion": 1, "killing": "k"}
    result = fp.fit(grid, equation, "1", parameters={"k": 1}, loss="exit_times", data={"time": WAITS})
    assert result.fit_parameters[-1] == approx([1 / WAITS.mean()], rel=1e-3)


@given(
    st.lists(st.tuples(st.integers(1, 99_999), st.sampled_from(["up", "down", "0", "1"])), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), (" ", ".")]),
    st.sampled_from(["", '"']),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_trials_survive_every_dialect(trials, marks, quote, ending, encoding):
    separator, decimal = marks
    rows = [("who", "rt", "key"), *(("ann", f"{ms / 1000:.3f}".replace(".", decimal), key) for ms, key in trials)]
    lines = (separator.join([f"{quote}{who}{quote}", time, f"{quote}{key}{quote}"]) + ending for who, time, key in rows)
    Path("trials.csv").write_bytes("".join(lines).encode(encoding))
    found = read_trials(Path("trials.csv"), {"time": "rt", "side": "key", "decimal": decimal})
    assert found["time"].values == approx([ms / 1000 for ms, _ in trials])
    assert found["side"].values.tolist() == [key for _, key in trials]


@pytest.mark.parametrize(
    ("rows", "told"),
    [
        ("0.5,j,0\n0.15,f,1", "line 3: the trial ends at 0.15, which is not after the delay"),
        ("0.5,j,0\n\n# a remark\n-1,j,0", "line 5: "),
        ("0.5,j,0\n0.6,k,0", "line 3: 'k' is none of the sides"),
        ("NA,j,0\n0.6,f,0\n0.7,f,0", "line 2: the column rt holds 'NA'"),
        ("0.5,j,0\n0.6,f,", "line 3: "),
        ("0.5,j,0\n730,f,1", "line 3: the trial is so late"),
        ("", "trials.csv: "),
    ],
)
def test_a_bad_trial_is_named_by_its_line(rows, told, program):
    Path("trials.csv").write_text(f"rt,key,dots\n{rows}\n")
    assert told in program("run", write(DECISION), status=2)


def test_a_late_trial_has_the_likelihood_of_the_slowest_mode():
    Path("trials.csv").write_text("rt,key,dots\n5.2,j,0\n200.2,f,0\n")
    result = fp.run(write(DECISION.replace('["gain", "bound", "t0"]', '["bound"]\niterations = 1')))
    exact = np.pi**2 / 8 * (5 + 200) / 2 - np.log(np.pi / 4)
    assert abs(result.fit_loss[-1] - exact) < 2 * result.fit_loss_error < 0.005 * exact


@pytest.mark.parametrize(
    ("good", "bad", "told"),
    [
        ('time = "rt"', 'time = "ms"', "no column has the title 'ms'"),
        ('j = "x_high"', 'j = "top"', "fit.data.sides: "),
        ("{ strength =", "{ gain =", "fit.data.conditions.gain: "),
        ('bound" }', 'bound*(1 - t)" }', "line 3: the trial ends after the walls have met"),
    ],
)
def test_bad_input(good, bad, told, program):
    Path("trials.csv").write_text("rt,key,dots\n0.5,j,0\n2.5,f,1\n")
    assert told in program("run", write(DECISION.replace(good, bad)), status=2)
