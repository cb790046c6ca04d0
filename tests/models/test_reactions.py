"""Sources that depend on the density, and nonlinear flows that gain and lose mass."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.models.helpers import assert_field, assert_near, assert_second_order, block, box, line, solve, write

POROUS = 'equation.internal_energy = "p^2"'  # the flux is the slope of -p²
UNIFORM = "initial.density = 1\ntime = { end = 2, frames = 3 }"


@pytest.mark.parametrize("space", ["cut cells", "mesh"])
def test_a_uniform_density_grows_logistically(space):
    lines, size = (block(6, 6), 1) if space == "mesh" else (box(1.2, 24) + '\ngrid.inside = "x^2 + y^2 < 1"', np.pi)
    equation = 'equation = { diffusion = 0.1, source = "p*(1 - p)" }'
    result = solve(lines, equation, f"initial.mass = {size / 10}", UNIFORM)
    assert_near(result, "mass", size / (1 + 9 * np.exp(-result.time)), 1e-4 if space == "mesh" else 2e-3)


def test_pairs_annihilate_between_a_reservoir_and_a_robin_wall():
    def error_with(cells):
        result = solve(
            line(0, 3, cells),
            'equation = { diffusion = 1, source = "-6*p^2" }',
            'boundary = { x_low = { kind = "reservoir", density = 1 }, x_high = { kind = "robin", reactivity = 0.5 } }',
        )
        assert_near(result, "steady_outflow_x_low", -2, 0.03)
        return assert_field(result, "equilibrium", (1 + result.x) ** -2, 3e-3)

    assert_second_order(error_with, 30)


def test_the_outflow_of_a_reservoir_on_a_mesh_counts_the_reaction_at_its_vertices():
    sides = 'boundary = { left = { kind = "reservoir", density = 1 }, right = { kind = "robin", reactivity = 1 } }'
    result = solve(block(20, 4), 'equation = { diffusion = 1, source = "-6*p^2" }', sides)
    assert_near(result, "steady_outflow_left", -2, 0.02)


def test_a_reaction_that_empties_the_cells_in_finite_time():
    result = solve(
        line(0, 1, 8), 'equation = { diffusion = 1, source = "-sqrt(p)" }', "initial.density = 1", "time.at = [1, 3]"
    )
    assert_near(result, "mass", [0.25, 0], 1e-3)


def test_the_heat_equation_as_a_flow_drains_at_second_order():
    def error_with(cells):
        drain = 'boundary.x_high = "absorbing"\ninitial.density = "cos(pi*x/2)"\ntime.at = [0.5]'
        result = solve(line(0, 1, cells), 'equation.internal_energy = "p*log(p)"', drain)
        return assert_near(result, "mass", np.exp(-(np.pi**2) / 8), 1e-3)

    assert_second_order(error_with, 20)


def test_a_population_beside_a_lethal_edge():
    equation = 'equation = { diffusion = 1, source = "p*(1 - p)" }'
    result = solve(line(0, 10, 60), equation, 'boundary.x_low = "absorbing"', "initial.density = 1")
    assert_near(result, "steady_outflow_x_low", 1 / np.sqrt(3), 1e-3)  # from the first integral


@pytest.mark.parametrize("space", ["grid", "mesh"])
def test_a_porous_medium_between_an_inflow_and_a_robin_wall(space):
    lines, near, far = (block(10, 4), "left", "right") if space == "mesh" else (line(0, 1, 20), "x_low", "x_high")
    sides = f'boundary = {{ {near} = {{ kind = "inflow", flux = 1 }}, {far} = {{ kind = "robin", reactivity = 2 }} }}'
    result = solve(lines, POROUS, sides)
    x = result.points[:, 0] if space == "mesh" else result.x
    assert_field(result, "equilibrium", np.sqrt(1.25 - x), 1e-3)


def test_a_porous_medium_fills_between_two_reservoirs():
    sides = 'boundary = { x_low = { kind = "reservoir", density = 2 }, x_high = { kind = "reservoir", density = 1 } }'
    assert_near(solve(line(0, 1, 20), POROUS, sides, "time.at = [1]"), "outflow_x_high", 3, 1e-3)


def test_killing_beside_an_interaction():
    equation = 'equation = { interaction = "r^2/2", temperature = 0.3, killing = 0.5 }'
    result = solve(line(-3, 3, 60), equation, "initial.gaussian = { mean = [0], std = 0.5 }", "time.at = [1, 2]")
    assert_near(result, "absorbed_killing", -np.expm1(-result.time / 2), 2e-4)


def test_a_stiff_reaction_uses_up_the_rarer_state():
    states = 'states = { a.source = "-1e5*a*b", b.source = "-1e5*a*b" }\ninitial.shares = { a = 0.6, b = 0.4 }'
    result = solve(line(0, 1, 12), "equation.diffusion = 0.01", states, UNIFORM)
    assert result.population[-1] == approx([0.2, 0], abs=1e-8)
    assert result.density.min() >= 0


@settings(max_examples=4)
@given(st.floats(0.1, 10), st.floats(0.1, 0.9))
def test_an_epidemic_keeps_its_total(rate, front):
    result = solve(
        line(0, 1, 16),
        f'states.well = {{ diffusion = 0.1, source = "-{rate}*well*ill" }}',
        f'states.ill = {{ diffusion = 0.02, source = "{rate}*well*ill" }}',
        "switching.ill.well = 0.5",
        f'initial = {{ density = "exp(-(x - {front})^2)", shares = {{ well = 9, ill = 1 }} }}',
        "time.at = [0.5]",
    )
    assert result.population.sum(axis=1) == approx(1, abs=1e-9)
    assert result.density.min() >= 0


def test_a_source_that_takes_more_than_there_is_exits_3(program):
    case = write(line(0, 1, 8), 'equation = { diffusion = 1, source = "-1 - p^2" }', UNIFORM)
    printed = program("run", case, status=3)
    assert "equation.source: " in printed and "t = 0.78" in printed  # p = tan(π/4 - t)


def test_a_reaction_has_no_decay_rates(program):
    case = write(line(0, 1, 8), 'equation = { diffusion = 1, source = "-p^2" }', UNIFORM, "analysis.eigenvalues = 2")
    assert "analysis: needs a linear equation" in program("run", case, status=2)
