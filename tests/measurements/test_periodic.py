"""Periodic states, and runs over many periods."""

import tomllib

import numpy as np
import pytest

import fpsolve as fp
from fpsolve.io.cases.reading import read_case
from fpsolve.runs.running import run_to_file
from tests.measurements.helpers import AT_REST, THERMODYNAMICS, run, well
from tests.models.helpers import assert_near, block, line, solve
from tests.runs.test_long_runs import PATH, interrupt

LINE, CYCLE = line(-4, 4, 24), 'time = { period = "2*pi", frames = 4 }'
BREATHING = "(1 + cos(t))*exp(-x^2)/sqrt(pi)"


def test_work_over_a_million_periods():
    result = solve(LINE, well("(x - sin(t))^2/2"), AT_REST, CYCLE.replace("}", ", end = 6e6 }"), THERMODYNAMICS)
    assert_near(result, "work", result.time / 4, 2e3)
    assert_near(result, "mean", (np.sin(result.time) - np.cos(result.time))[1:] / 2, 0.02, np.s_[1:, 0])


def test_states_that_take_ten_million_periods_to_mix():
    result = solve(
        LINE,
        well(),
        'states = { a = {}, b.potential = "(x - 1)^2" }',
        'switching = { a.b = "1e-8*(1 + cos(t))", b.a = "3e-8*(1 - cos(t))" }',
        AT_REST + '\ninitial.shares = { a = 1 }\ntime = { period = "2*pi", at = [2e7, 1e8] }',
    )
    assert_near(result, "population", -np.expm1(-4e-8 * result.time) / 4, 1e-5, np.s_[:, 1])
    assert_near(result, "steady_population", [0.75, 0.25], 1e-5)


@pytest.mark.parametrize("rate", [1, 1e-4])
def test_a_source_against_killing_in_the_periodic_state_and_from_the_empty_one(rate):
    def periodic(time):
        return 1 / rate + (np.exp(1j * time) / (rate + 1j)).real

    equation = well(killing=rate, source=BREATHING)
    cycle, long = (solve(LINE, equation, time) for time in (CYCLE, CYCLE.replace("}", ", end = 2e4 }")))
    assert_near(cycle, "mass", periodic(cycle.time), 2e-3)
    assert_near(long, "mass", periodic(long.time) - periodic(0) * np.exp(-rate * long.time), 2e-3)


def test_a_source_with_no_way_out_has_no_periodic_state_but_can_run():
    with pytest.raises(fp.InputError, match="no way out"):
        run(LINE, well(source=BREATHING), CYCLE)
    result = solve(LINE, well(source=BREATHING), 'time = { period = "2*pi", at = [1e4] }')
    assert_near(result, "mass", 1e4 + np.sin(1e4), 0.01)


def test_what_survives_many_periods_keeps_its_relative_accuracy():
    equation = well(killing="1e-7*(1 + cos(t))")
    result = solve(LINE, equation, AT_REST, 'time = { period = "2*pi", at = [1e8, 3e8] }')
    np.testing.assert_allclose(result.mass, np.exp(-1e-7 * result.time), rtol=1e-3)
    assert np.all(result.mass_error < 0.05 * result.mass)


def test_a_brief_pulse_may_be_the_only_way_out():
    equation = well(source="exp(-x^2)/sqrt(pi)", killing="20*(mod(t, 1) < 0.05)")
    result = solve(LINE, equation, "time = { period = 1, frames = 2 }")
    assert_near(result, "mass", 0.05 + 0.95 / -np.expm1(-1), 1e-4)


def test_a_wave_from_a_reservoir_on_a_mesh():
    sides = 'boundary = { left = { kind = "reservoir", density = "1 + cos(5*t)" }, right = "absorbing" }'
    result = solve(block(6, 6), "equation.temperature = 1", sides, 'time = { period = "2*pi/5", frames = 4 }')
    wave = np.sqrt(5j) / np.sinh(np.sqrt(5j)) * np.exp(5j * result.time)
    assert_near(result, "outflow_right", 1 + wave.real, 0.04)


def test_round_off_at_a_jump_gives_no_heat():
    time = f"time = {{ period = 0.1, at = {[k / 10 for k in range(30, 35)]} }}"
    result = solve(LINE, well("(1 + (mod(t, 0.1) < 0.05))*x^2/2"), time, THERMODYNAMICS)
    assert np.ptp(np.diff(result.heat)) < 1e-6


def test_the_mean_of_an_observable_that_jumps_in_time():
    result = solve(LINE, well(drift=["cos(t)"]), CYCLE, 'observables.early = "mod(t, 2*pi) < 1"')
    assert result.steady_observed_early == pytest.approx(1 / (2 * np.pi), rel=1e-6)


def test_a_periodic_state_to_a_stated_accuracy():
    result = solve("grid.x.range = [-5, 5]\nsolver.accuracy = 1e-3", well(drift=["cos(t)"]), CYCLE)
    assert_near(result, "mean", (np.cos(result.time) + np.sin(result.time))[:, None] / 2, 1e-3)


@pytest.mark.parametrize(
    ("more", "time"),
    [
        ("", "end = 2"),
        ("", 'period = "2*pi"'),
        ("", 'period = "2*pi", end = 1e5'),
        ("equation.killing = 2e-3", 'period = "2*pi", end = 3e3'),
    ],
)
def test_a_resumed_run_has_the_same_bits(more, time):
    lines = line(-4, 4, 16), well("(x - sin(t))^2/2"), more, AT_REST, f"time = {{ {time}, frames = 5 }}", THERMODYNAMICS
    table, solved = tomllib.loads("\n".join(lines)), []
    interrupt(table, 3)
    resumed, whole = run_to_file(read_case(table), PATH, on_progress=solved.append, resume=True), fp.run(table)
    assert solved[0] == 3
    for name in whole.names():
        np.testing.assert_array_equal(resumed[name], whole[name], name)
