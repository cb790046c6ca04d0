"""Work, heat and entropy production against closed forms, and the two laws."""

import h5py
import numpy as np
import pytest

from tests.measurements.helpers import AT_REST, THERMODYNAMICS, well
from tests.models.helpers import assert_near, block, box, line, solve, write

LINE = line(-5, 5, 60)


@pytest.mark.parametrize(("when", "counted"), [("t > 0.37", [0, 1, 1]), ("t > 1", [0, 0, 1]), ("t >= 1", [0, 1, 1])])
def test_a_sudden_quench_does_its_whole_work_at_once(when, counted):
    result = solve(LINE, well(f"(1 + 3*({when}))*x^2/2"), AT_REST, "time = { end = 2, frames = 3 }", THERMODYNAMICS)
    assert_near(result, "work", 0.75 * np.array(counted), 1e-4)


def test_a_trap_that_stops_long_before_the_next_frame():
    result = solve(LINE, well("(x - min(t, 1.3))^2/2"), AT_REST, "time.at = [500]", THERMODYNAMICS)
    assert_near(result, "work", 0.3 + np.exp(-1.3), 3e-3)


def test_the_work_of_lifting_the_whole_potential_is_known_to_round_off():
    result = solve(LINE, well("x^2/2 + 10*t + (t > 0.5)"), 'initial.density = "1"\ntime.at = [1]', THERMODYNAMICS)
    assert abs(result.work[0] - 11) < result.work_error[0] < 1e-10


def test_a_switch_between_states_does_work_too():
    result = solve(
        "grid.x = { range = [0, 1], cells = 16, periodic = true }\nequation.temperature = 0.5",
        "states = { a.drift = [1], b = { drift = [-2], potential = 1 } }\nswitching = { a.b = 1, b.a = 2 }",
        'initial = { density = "1", shares = { a = 1 } }\ntime.at = [0.5, 1]',
        THERMODYNAMICS,
    )
    second = -np.expm1(-3 * result.time) / 3
    assert_near(result, "work", 2 * result.time, 1e-7)
    assert_near(result, "heat", 2 * result.time - second, 1e-7)
    assert_near(result, "mean_velocity", (1 - 3 * second)[:, None], 1e-7)


@pytest.mark.parametrize("on_mesh", [False, True])
def test_the_production_between_an_inflow_and_a_robin_wall(on_mesh):
    low, high = ("left", "right") if on_mesh else ("x_low", "x_high")
    result = solve(
        block(6, 6) if on_mesh else line(0, 1, 30),
        f'boundary.{low} = {{ kind = "inflow", flux = 0.5 }}\nboundary.{high} = {{ kind = "robin", reactivity = 0.5 }}',
        "equation.temperature = 0.5",
        THERMODYNAMICS,
    )
    assert_near(result, "steady_mean_velocity", 0.5, 1e-9, 0)
    assert_near(result, "steady_entropy_production", np.log(2) / 2, 1e-4)


def test_a_disc_that_turns():
    disc = box(1.1, 24) + '\ngrid.inside = "x^2 + y^2 < 1"'
    result = solve(disc, well("0", drift=["-y", "x"]), THERMODYNAMICS)
    assert_near(result, "steady_entropy_production", 1, 0.01)
    assert_near(result, "steady_entropy", np.log(np.pi), 3e-3)


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({"work": 1e-4}, ["first_law"]),
        ({"heat": 1e-4, "potential_energy": -1e-4}, ["first_law"]),
        ({"work": -2, "heat": -2}, ["second_law"]),
        ({"entropy_production": -9}, ["second_law"]),
    ],
)
def test_each_law_fails_on_a_changed_file(program, changes, failed):
    case = write(LINE, well("(x - t)^2/2"), AT_REST, "time = { end = 1, frames = 3 }", THERMODYNAMICS)
    assert "All checks passed" in program("run", case, "-o", "a.h5", "--check")
    with h5py.File("a.h5", "r+") as file:
        for name, change in changes.items():
            file[name][-1] += change
    assert f"FAILED: {', '.join(failed)}\n" in program("check", "a.h5", status=1)
