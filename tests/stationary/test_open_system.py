"""Steady states with sources, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad

import fpsolve as fp
from fpsolve.api.cases import case_of
from fpsolve.discretisation.potential import sample_domain
from fpsolve.discretisation.schemes import discretise
from fpsolve.stationary.open_system import open_steady_state
from tests.discretisation.test_vertex_centred import box
from tests.terms.test_terms import distance, inflow, line, points, reservoir, robin, square


def scheme_of(grid, equation, **boundary):
    case = case_of(grid, equation, "1", boundary=boundary, time={"at": [0]})
    return discretise(case.terms, sample_domain(case, case.space))


def cube(cells, axes="xyz", **options):
    return fp.Grid(**dict.fromkeys(axes, fp.Axis(-1, 1, cells=cells)), **options)


@pytest.mark.parametrize(("axes", "cells"), [("xyz", 24), ("xyzw", 10)])
def test_multigrid_finds_the_profile_of_a_drift_between_a_reservoir_and_a_robin_wall(axes, cells):
    """J = 2P − P′ is constant, with P(−1) = 1 and J = P(1). The Scharfetter–Gummel flux is exact for that."""
    equation = fp.Equation(drift=[2] + [0] * (len(axes) - 1), diffusion=1)
    scheme = scheme_of(cube(cells, axes), equation, x_low=reservoir(1), x_high=robin(1))
    masses, _ = open_steady_state(scheme, np.zeros(scheme.space.size), "iterative")
    profile = (1 + np.exp(2 * scheme.space.flat_points[:, 0] - 2)) / (1 + np.exp(-4))
    assert masses / scheme.space.volumes == approx(profile, rel=1e-9)


@pytest.mark.parametrize(
    ("equation", "boundary", "inside"),
    [
        ({"potential": "(2*x^2 - 1)^2 + y^2", "temperature": 0.02, "source": "x < -0.7"}, {"x_high": "absorbing"}, 1),
        ({"diffusion": 1, "source": "sin(3*y)"}, {"x_low": reservoir(5)}, 1),
        ({"diffusion": 1}, {"x_low": inflow(0.01), "x_high": inflow(-0.01)}, 1),
        ({"drift": ["-x", "z", "-y"], "diffusion": 0.1, "killing": "x < 0"}, {"x_low": inflow(1)}, "abs(x) > 0.2"),
    ],
    ids=["deep well", "both signs", "no losses", "two regions"],
)
def test_multigrid_agrees_with_the_factorisation_in_every_cell(equation, boundary, inside):
    scheme = scheme_of(cube(20, inside=str(inside)), fp.Equation(**equation), **boundary)
    start = scheme.domain.volumes / scheme.domain.volumes.sum()
    direct, iterated = (open_steady_state(scheme, start, method)[0] for method in ("direct", "iterative"))
    assert iterated == approx(direct, rel=1e-6, abs=0)


def test_with_no_noise_along_an_axis_time_steps_restore_the_high_order():
    """Killing thins the mass as it drifts, to P = exp(−2(x + 1))."""
    sides = {"x_low": inflow(1), "x_high": "absorbing"}
    scheme = scheme_of(square(48), fp.Equation(drift=[1, 0], diffusion=[0, 1], killing=2), **sides)
    direct, stepped = (open_steady_state(scheme, np.zeros(48**2), method)[0] for method in ("direct", "iterative"))
    exact = np.exp(-2 * scheme.space.flat_points[:, 0] - 2) * scheme.space.volumes
    assert max(np.abs(direct - exact).sum(), np.abs(stepped - exact).sum()) < 0.01


def test_a_source_in_a_deep_well_fills_it_to_the_mean_passage_time():
    temperature, options = 0.02, {"boundary": {"x_low": inflow(1), "x_high": "absorbing"}}
    result = fp.steady_state(line(400, -1, 1), fp.Equation(potential="(x^2 - 1)^2", temperature=temperature), **options)

    def boltzmann(x):
        return np.exp(-((x**2 - 1) ** 2) / temperature)

    time = quad(lambda y: quad(boltzmann, -1, y)[0] / boltzmann(y), -1, 1, points=[0])[0] / temperature
    assert result.steady_mass == approx(time, rel=2e-3)


def test_a_reservoir_fills_a_well_behind_a_barrier_beyond_double_precision():
    equation = fp.Equation(potential="(x^2 - 1)^2", temperature=1e-3)
    masses, _ = open_steady_state(scheme_of(line(600, -1, 1), equation, x_low=reservoir(1)), np.zeros(600))
    assert masses == approx(masses[::-1], rel=1e-9)
    assert masses.sum() == approx(np.sqrt(np.pi * 1e-3 / 4), rel=0.01)


def test_a_steady_mass_beyond_double_precision_says_so():
    equation = fp.Equation(potential="(x^2 - 1)^2", temperature=1e-3)
    with pytest.raises(fp.SolverError, match="beyond double precision"):
        fp.steady_state(line(600, -1, 1), equation, boundary={"x_low": inflow(1), "x_high": "absorbing"})


@pytest.mark.parametrize("cells", [square(30), box(30, 1)], ids=["grid", "mesh"])
def test_a_source_of_both_signs_keeps_the_mass_of_a_closed_domain(cells):
    result = fp.steady_state(cells, fp.Equation(beta=1, source="0.5*cos(pi*x)"), "1")
    assert distance(result, result.equilibrium, 0.25 + 0.5 * np.cos(np.pi * points(result)[0]) / np.pi**2) < 2e-3
    assert fp.check(result).passed


def test_only_the_error_of_the_quadrature_passes_for_a_balance():
    result = fp.steady_state(line(), fp.Equation(beta=1, source="x^2 - 1/3"), "1")
    assert result.equilibrium == approx(1 + result.x**2 / 6 - result.x**4 / 12 - 7 / 180, abs=1e-4)
    with pytest.raises(fp.InputError, match="nowhere to go"):
        fp.steady_state(line(), fp.Equation(beta=1, source="x^2 - 0.333"), "1")


def test_each_region_has_its_own_balance():
    grid = fp.Grid(x=fp.Axis(0, 5, cells=50), inside="abs(x - 1.5) > 0.5 and abs(x - 3.5) > 0.5")
    result = fp.steady_state(grid, fp.Equation(beta=1, killing="2*(x < 2 or x > 3)", source="x < 1.5"), "1")
    assert result.equilibrium[[5, 25, 45]] == approx([1 / 2, 1 / 3, 0])


def test_a_region_with_no_way_out_names_the_term_that_feeds_it():
    grid = fp.Grid(x=fp.Axis(0, 3, cells=30), inside="abs(x - 1.5) > 0.5")
    equation = fp.Equation(beta=1, killing="x < 1.5", source="x > 1.5")
    with pytest.raises(fp.InputError, match=r"equation.source: .* nowhere to go from x = 2.* a net 1 per unit time"):
        fp.steady_state(grid, equation, boundary={"x_low": inflow(1)})


def test_a_drift_into_a_trap_has_no_steady_state():
    with pytest.raises(fp.InputError, match="nowhere to go"):
        fp.steady_state(line(40, -1, 1), fp.Equation(drift="-x", diffusion=0, killing="x > 0.5", source="x > 0.7"))


def test_the_flux_from_a_reservoir_over_a_high_barrier_keeps_its_relative_accuracy():
    exact = 0.01 / quad(lambda x: np.exp((x**2 - 1) ** 2 / 0.01), -1, 1, points=[0])[0]  # 3e-45
    grid, wells = fp.Grid(x=fp.Axis(-1, 1, cells=400)), fp.Equation(potential="(x^2 - 1)^2", temperature=0.01)
    result = fp.steady_state(grid, wells, boundary={"x_low": reservoir(1), "x_high": "absorbing"})
    assert abs(result.steady_outflow_x_high - exact) < 2 * result.steady_outflow_x_high_error < 0.01 * exact
    assert result.steady_outflow_x_low == approx(-exact, rel=0.01, abs=0)
    assert fp.check(result).passed


@pytest.mark.parametrize("strength", [0, 1e-200])
def test_a_start_that_drains_away_leaves_no_trace_in_the_steady_state(strength):
    result = fp.evolve(cube(8, "x"), fp.Equation(beta=1, killing=1, source=strength), "2 + x", end=1, frames=3)
    assert result.steady_mass == approx(2 * strength, abs=0) and fp.check(result).passed
