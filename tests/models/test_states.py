"""States that switch. With constant rates, each cosine obeys a small matrix of its own."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.linalg import expm

import fpsolve as fp
from tests.models.helpers import assert_field, assert_frames, assert_near, block, line, solve, write

PAIR = """equation.diffusion = 1
states = { fast = {}, slow = { diffusion = 0.25 } }
switching = { fast.slow = 1, slow.fast = 2 }"""
WAVE = 'initial = { density = "1 + cos(pi*x)", shares = { fast = 1 } }\ntime = { end = 1, frames = 3 }'


def matrix(k):
    return np.array([[-1 - k**2, 2], [1, -2 - k**2 / 4]])


@pytest.mark.parametrize("space", ["grid", "mesh", "accuracy"])
def test_a_cosine_in_one_state(space):
    lines = {"grid": line(0, 1, 40), "mesh": block(16, 6), "accuracy": "grid.x.range = [0, 1]\nsolver.accuracy = 1e-5"}
    result = solve(lines[space], PAIR, WAVE)
    wave = np.cos(np.pi * (result.points[:, 0] if space == "mesh" else result.x))
    within = {"grid": 1e-4, "mesh": 1e-3, "accuracy": 1e-5}[space]
    assert_frames(result, lambda t: expm(t * matrix(0))[:, :1] + expm(t * matrix(np.pi))[:, :1] * wave, within)
    assert result.steady_population == approx([2 / 3, 1 / 3])


def test_decay_rates():
    rates = np.sort([-np.linalg.eigvals(matrix(np.pi * n)) for n in range(3)], axis=None)
    assert_near(solve(line(0, 1, 40), PAIR, "analysis.eigenvalues = 4"), "eigenvalues", rates[:4], 8e-3)


def test_decay_rates_beside_an_inflow():
    inflow = 'boundary.x_low = { kind = "inflow", flux = 1 }'
    result = solve(line(0, 1, 25), PAIR, inflow, "analysis.eigenvalues = 2")
    assert result.eigenvalues == approx([0, 3], abs=1e-9)


def test_very_fast_switching_averages_the_diffusion():
    fast = PAIR.replace("slow = 1, slow.fast = 2", "slow = 1e9, slow.fast = 2e9")
    assert_near(solve(line(0, 1, 40), fast, "analysis.eigenvalues = 2"), "eigenvalues", [0, 0.75 * np.pi**2], 5e-3)


def test_very_slow_switching_keeps_its_rate():
    slow = PAIR.replace("slow = 1, slow.fast = 2", "slow = 1e-12, slow.fast = 2e-12")
    assert solve(line(0, 1, 20), slow, "analysis.eigenvalues = 2").eigenvalues[1] / 3e-12 == approx(1)


def test_a_gate_absorbs_in_one_state():
    result = solve(
        line(0, 1, 40),
        "equation.diffusion = 1",
        'states = { open.boundary.x_high = "absorbing", shut = {} }',
        "switching = { open.shut = 1, shut.open = 2 }",
    )
    k = np.sqrt(3)
    delays = (np.cosh(k) + np.outer([-1, 2], np.cosh(k * result.x))) / (2 * k * np.sinh(k))
    assert_field(result, "passage_time", (1 - result.x**2) / 2 + delays, 3e-4)


def test_a_state_that_does_not_move_delays_the_exit():
    states = "states = { free.diffusion = 1, stuck.diffusion = 0 }\nswitching = { free.stuck = 1, stuck.free = 2 }"
    result = solve(line(0, 1, 40), states, 'boundary.x_high = "absorbing"')
    assert_field(result, "passage_time", 0.75 * (1 - result.x**2) + [[0], [0.5]], 3e-4)


def test_a_telegraph_process_leaves_with_no_noise():
    states = "states = { up.drift = [1], down.drift = [-1] }\nswitching = { up.down = 2, down.up = 2 }"
    result = solve(line(0, 1, 80), states, 'boundary = { x_low = "absorbing", x_high = "absorbing" }')
    x = result.x
    assert_field(result, "passage_time", 2 * x * (1 - x) + np.array([1 - x, x]), 2e-3)


def test_a_rate_that_grows_in_time():
    result = solve(line(0, 1, 20), PAIR.replace("1, slow.fast = 2", '"t"'), WAVE)
    assert_near(result, "population", np.exp(-(result.time**2) / 2), 1e-4, np.s_[:, 0])


@settings(max_examples=6)
@given(st.lists(st.floats(0.01, 50), min_size=3, max_size=3))
def test_a_cycle_of_states_follows_its_master_equation(rates):
    result = solve(
        line(0, 1, 12),
        "equation.beta = 1",
        'states = { a.potential = "x", b.potential = "-x", c.beta = 2 }',
        "switching = {{ a.b = {}, b.c = {}, c.a = {} }}".format(*rates),
        "initial = { density = 1, shares = { b = 1 } }\ntime.at = [0.3]",
    )
    assert result.population[-1] == approx(expm(0.3 * (np.roll(np.eye(3), 1, 0) - np.eye(3)) * rates)[:, 1], abs=1e-7)
    assert result.density.min() >= 0


def test_the_command_line_sets_a_rate_and_exports_each_state(program):
    program("run", write(line(0, 1, 12), PAIR, WAVE), "--set", "switching.fast.slow=6", "-o", "a.h5")
    assert fp.load("a.h5").steady_population == approx([0.25, 0.75])
    program("export", "a.h5", "-o", "a.csv")
    table = np.genfromtxt(Path("a.csv"), delimiter=",", names=True)
    assert table["population_slow"] == approx(-0.75 * np.expm1(-8 * table["time"]), abs=1e-7)


@pytest.mark.parametrize(
    ("good", "bad", "key"),
    [
        ("fast.slow = 1", 'fast.slow = "x - 0.5"', "switching.fast.slow"),
        ("fast.slow", "fast.slwo", "switching.fast.slwo"),
        ("fast.slow", "fast.fast", "switching.fast.fast"),
        ("fast = {}", "fast = {}, x = {}", "states.x"),
        ("diffusion = 0.25", "diffusion = -1", "states.slow.diffusion"),
        ("{ fast = 1 }", "{ fast = -1, slow = 2 }", "initial.shares.fast"),
        ("{ fast = 1 }", "{ fast = 0 }", "initial.shares"),
    ],
)
def test_bad_input(good, bad, key, program):
    assert f"{key}: " in program("run", write(line(0, 1, 12), f"{PAIR}\n{WAVE}".replace(good, bad)), status=2)
