"""Axes with infinite ends: the cut holds the mass, counts in every error, and is refused where none will do."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import erf

import fpsolve as fp
from fpsolve.results.summary import summary_rows

WELL, HEAT = fp.Equation(potential="x^2/2", beta=1), fp.Equation(beta=1)


def line(cells=None, low="-inf", names="x", **more):
    return fp.Grid(**{name: fp.Axis(low, "inf", cells=cells) for name in names}, **more)


def bump(*mean, std=0.5):
    return fp.Gaussian(mean=mean, std=std)


def assert_covered(result, name, exact, longest):
    miss, error = np.abs(result[name] - exact), result[f"{name}_error"]
    assert (miss <= 2 * error + 1e-12).all() and np.max(error) < longest


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_a_well_far_from_the_origin_in_any_unit(unit):
    well = fp.Equation(potential=f"(x - {40 * unit})^2/2", beta=1.5 * unit)
    result = fp.evolve(line(400), well, bump(38 * unit, std=0.8 * unit), end=5, frames=3)
    variance = 2.25 + (0.64 - 2.25) * np.exp(-2 * result.time)
    assert_covered(result, "covariance", unit**2 * variance[:, None, None], 2e-3 * unit**2)
    assert_covered(result, "steady_mean", 40 * unit, 1e-4 * unit)
    assert len(result.x) == 400 and "walls" not in summary_rows(result) and "x to [" in summary_rows(result)["cut"]


def test_free_diffusion_has_no_steady_state_though_any_box_has():
    result = fp.evolve(line(300), HEAT, "30 < x < 31", end=50, frames=3)
    assert_covered(result, "covariance", (1 / 12 + 2 * result.time)[:, None, None], 0.3)
    assert "kl" not in result and "equilibrium" not in result and "no cut" in summary_rows(result)["steady"]
    with pytest.raises(fp.SolverError, match="no cut holds the steady state"):
        fp.evolve(line(300), HEAT, bump(0), end=1, analysis=fp.Analysis(steady_state=True))


def test_the_box_holds_a_well_that_the_run_never_visits():
    result = fp.evolve(line(1000), fp.Equation(potential="(x^2 - 400)^2/1000", beta=1), bump(20), end=5, frames=2)
    assert result.kl[-1] == approx(np.log(2), abs=1e-6)


def test_the_box_holds_the_mass_between_the_frames():
    result = fp.evolve(line(48, names="xy"), fp.Equation(drift=["-y", "x"]), bump(2, 0, std=0.6), at=[0, 2 * np.pi])
    assert_covered(result, "mean", [2, 0], 0.02)


def test_numerical_diffusion_does_not_drive_the_box_outwards():
    swirl = fp.Equation(drift=["-x - 10*y", "10*x - y"], diffusion=1)
    assert_covered(fp.steady_state(line(100, names="xy"), swirl), "steady_covariance", np.eye(2), 0.2)
    hill = fp.evolve(line(1000), fp.Equation(drift=["x"], diffusion=1), bump(2), end=3, frames=2)
    assert_covered(hill, "mean", 2 * np.exp(hill.time)[:, None], 0.5)


@pytest.mark.parametrize(
    ("equation", "start", "mean"),
    [
        ({"diffusion": 0.1}, "exp(-8*(x^2 + y^2)) + exp(-8*((x - 10)^2 + (y - 10)^2))", 5),
        ({"diffusion": 0.1}, "(x - 10)^2 + (y - 10)^2 < 0.25", 10),
        ({"potential": "-log(exp(-x^2 - y^2) + exp(-(x - 9)^2 - (y - 9)^2))", "beta": 1}, None, 4.5),
        ({"drift": ["20000 - x", "x - y"], "diffusion": 1}, None, 20000),
    ],
    ids=["two bumps", "a small disc", "two wells", "a far attractor"],
)
def test_mass_is_found_wherever_it_lies_in_the_plane(equation, start, mean):
    options = {"initial": {"density": start}, "time": {"at": [1]}} if start else {}
    result = fp.run({"grid": line(64, names="xy"), "equation": equation, **options})
    assert np.ravel(result["mean" if start else "steady_mean"]) == approx([mean, mean], abs=0.05)


def test_a_drift_on_a_line_may_have_its_deepest_well_far_off():
    result = fp.steady_state(line(200), fp.Equation(drift=["-x*(x - 100)*(x - 250)/25000"], diffusion=1))
    assert result.steady_mean == approx([250], abs=0.01)


def test_geometric_motion_has_no_steady_state_at_its_edge():
    motion = fp.Equation(drift=["0.05*x"], diffusion="0.08*x^2")
    result = fp.evolve(line(800, low=0), motion, fp.Point(100), end=5, frames=2)
    assert "equilibrium" not in result and fp.check(result).passed
    assert_covered(result, "mean", 100 * np.exp(0.05 * result.time)[:, None], 1)


@pytest.mark.parametrize("high", [6, "inf"])
def test_an_escape_keeps_its_well_in_the_box(high):
    way_out = {"boundary": {"x_high": "absorbing"}} if high == 6 else {"analysis": fp.Analysis(target="x > 6")}
    cubic = fp.Equation(potential="x^2/2 - x^3/9", temperature=0.2)
    result = fp.steady_state(fp.Grid(x=fp.Axis("-inf", high, cells=400)), cubic, **way_out)
    x = np.linspace(-4, 6, 100_001)
    weights = np.exp((x**3 / 9 - x**2 / 2) / 0.2)
    assert result.longest_passage_time == approx(np.sum(np.cumsum(weights) / weights) * 1e-8 / 0.2, rel=2e-3)


def test_a_committor_needs_no_steady_state():
    result = fp.steady_state(line(200), HEAT, analysis=fp.Analysis(source="x < 0", target="x > 1"))
    assert result.committor == approx(np.clip(result.x, 0, 1), abs=1e-4) and "rate" not in result


def test_the_gap_counts_the_cut():
    report = fp.check(fp.steady_state(line(800, low=0), fp.Equation(potential="x", beta=1)))
    assert abs(report.spectral_gap - 0.25) < report.spectral_gap_error < 0.15


def test_two_results_are_compared_within_their_cuts():
    found = fp.compare(*(fp.evolve(line(200), WELL, fp.Point(start), at=[2]) for start in (1, 0)))
    assert abs(found.divergence["kl"][0] - 0.5 / np.expm1(4)) < found.error["kl"][0] < 1e-3


def test_moments_that_converge_slowly_or_never():
    slow = fp.steady_state(line(2000), fp.Equation(potential="1.55*log(1 + x^2/2.1)", beta=1))
    assert_covered(slow, "steady_covariance", 21, 40)
    assert slow.steady_mean_error < 1e-6
    assert fp.steady_state(line(2000), fp.Equation(potential="log(1 + x^2)", beta=1)).steady_covariance_error == np.inf


def test_a_half_line_that_drains():
    result = fp.evolve(line(300, low=0), HEAT, fp.Point(1), at=[0.3, 9], boundary={"x_low": "absorbing"})
    assert_covered(result, "mass", erf(0.5 / np.sqrt(result.time)), 1e-3)
    assert "passage_time" not in result  # whose mean is infinite


def test_heavy_tails_show_in_the_error():
    result = fp.steady_state(line(2000), fp.Equation(potential="2*log(1 + x^2)", beta=1))
    assert abs(result.steady_covariance.item() - 1) == approx(result.steady_covariance_error.item(), rel=0.3)


def test_modes_and_sets_may_lie_beyond_the_mass():
    assert_covered(
        fp.steady_state(line(400), WELL, analysis=fp.Analysis(eigenvalues=12)), "eigenvalues", range(12), 0.1
    )
    far = fp.steady_state(line(400), WELL, analysis=fp.Analysis(target="x > 8"))
    assert far.longest_passage_time == approx(np.sqrt(2 * np.pi) * np.exp(32) / 8 * (1 + 1 / 64), rel=0.01)


def test_an_accuracy():
    result = fp.evolve(line(), WELL, bump(3), end=1, frames=2, accuracy=1e-6)
    exact = np.exp(-((result.x - 3 / np.e) ** 2) / 2 / (variance := 1 - 0.75 / np.e**2)) / np.sqrt(2 * np.pi * variance)
    assert np.abs(result.density[-1] - exact) @ result.volume < 2e-6 and result.error.max() <= 1e-6


def test_a_nonlinear_flow():
    result = fp.steady_state(line(200), fp.Equation(potential="(x - 3)^2/2", internal_energy="p^2"))
    assert_covered(result, "steady_covariance", 3 ** (2 / 3) / 5, 1e-3)


def test_transport():
    found = fp.wasserstein(line(800), bump(-2, std=1), bump(2, std=1.5))
    assert abs(found.w2_squared - 16.25) < found.w2_squared_error < 0.01


def test_a_fit_that_moves_the_mass_out_of_its_first_box():
    well = {"potential": "(x - centre)^2/2", "beta": 1}
    result = fp.fit(line(200), well, bump(0, std=1), bump(6, std=1), end=1, parameters={"centre": 0})
    assert result.fit_parameters[-1, 0] == approx(6 / (1 - 1 / np.e), rel=5e-3)
    assert result.steady_mean == approx(result.fit_parameters[-1], abs=1e-3)


def test_a_resumed_run_is_the_same(tmp_path):
    case = line(100), WELL, bump(3)
    first = fp.evolve(*case, end=1, frames=4, output="a.h5")
    assert first.stated("grid", "x", "range") == [-np.inf, np.inf]
    assert np.array_equal(fp.evolve(*case, end=1, frames=4, output="a.h5", resume=True).kl_error, first.kl_error)


@pytest.mark.parametrize(
    ("equation", "options"),
    [
        ({"potential": "-x^2/2", "beta": 1}, {}),
        ({"potential": "x^2/2 - x^3/1000", "beta": 1}, {}),
        ({"potential": "-40*exp(-x^2)", "beta": 1}, {}),
        ({"drift": ["0.03*x^2 - x"], "diffusion": 1}, {}),
        ({"drift": ["x^2"], "diffusion": 0.1}, {"initial": {"point": [1]}, "time": {"end": 5}}),
        ({"drift": ["x^2"]}, {"initial": {"gaussian": bump(1, std=0.1)}, "time": {"end": 5}}),
    ],
    ids=[
        "a hill",
        "beyond a far barrier",
        "a well on a plain",
        "a metastable drift",
        "an explosion",
        "one with no noise",
    ],
)
def test_no_cut_will_do(equation, options):
    with pytest.raises(fp.SolverError, match=r"grid.x.range: no cut"):
        fp.run({"grid": line(100), "equation": equation, **options})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fp.Axis(0, "inf", cells=9, periodic=True), "periodic axis needs finite ends"),
        (lambda: fp.Axis("inf", "inf", cells=9), "low < high"),
        (lambda: fp.Axis(0, "0/0", cells=9), "finite"),
        (lambda: fp.steady_state(line(9), WELL, boundary={"x_high": "absorbing"}), "x_high: lies at infinity"),
        (lambda: fp.evolve(line(9), WELL, "1", end=1), "initial.density: has no finite mass"),
        (lambda: fp.evolve(line(9), WELL, np.ones(9), end=1), "initial.density: the array"),
        (lambda: line(9).centres, "x.range: must be finite here"),
        (lambda: fp.free_energy(line(9), WELL, bump(0)), "x.range: must be finite here"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(fp.InputError, match=message):
        attempt()


@pytest.mark.parametrize("flux", [2e-9, 2, 2e9])
def test_an_inflow_into_a_half_line(flux):
    """The limit is flux/2 · exp(−2x), and the mass grows as flux/4 · (1 − exp(−4t))."""
    inflow = {"x_low": {"kind": "inflow", "flux": flux}}
    result = fp.evolve(line(400, low=0), fp.Equation(beta=1, killing=4), end=1, frames=3, boundary=inflow)
    assert_covered(result, "steady_mean", 0.5, 2e-3)
    assert result.mass == approx(flux / 4 * (1 - np.exp(-4 * result.time)), rel=1e-8)


def test_a_far_source_that_switches_on_late():
    """What was born an age a ago has the variance 1/2 + 2a, and the ages are uniform on [0, 1]."""
    result = fp.evolve(line(300), fp.Equation(beta=1, source="(t > 2) * exp(-(x - 70)^2)"), at=[0, 1, 3])
    assert abs(result.covariance[-1, 0, 0] - 1.5) < 2 * result.covariance_error[-1, 0, 0] < 0.02
    assert result.mass[-1] == approx(np.pi**0.5, rel=1e-5)


def test_a_patch_of_inflow_far_along_an_infinite_side():
    half_plane = fp.Grid(x=fp.Axis("-inf", "inf", cells=64), y=fp.Axis(0, "inf", cells=48))
    patch = {"y_low": {"kind": "inflow", "flux": "exp(-(x - 40)^2)"}}
    result = fp.steady_state(half_plane, fp.Equation(beta=1, killing=1), boundary=patch)
    assert_covered(result, "steady_covariance", np.diag([2.5, 1]), 0.2)


@pytest.mark.parametrize(
    ("equation", "error", "cause"),
    [
        ({"source": 1, "killing": 1}, fp.InputError, "equation.source: has no finite total"),
        ({"source": "exp(-x^2)", "killing": "exp(-x^2/9)"}, fp.SolverError, "no cut holds the steady state"),
    ],
)
def test_sources_that_fill_the_line(equation, error, cause):
    with pytest.raises(error, match=cause):
        fp.steady_state(line(200), fp.Equation(beta=1, **equation))


def test_the_box_holds_the_steady_state_of_mass_that_is_reinjected():
    """The drift takes a unit of time from 0 to the wall, so the outflow is 1. The short run stays near its start."""
    grid, wall = fp.Grid(x=fp.Axis("-inf", 1, cells=100)), {"x_high": {"kind": "absorbing", "reinject": [0]}}
    result = fp.evolve(grid, fp.Equation(drift=[1], diffusion=0.5), bump(0, std=0.1), end=0.01, frames=2, boundary=wall)
    assert result.steady_outflow_x_high == approx(1, abs=2 * result.steady_outflow_x_high_error)
    assert result.equilibrium_error < 0.01


@pytest.mark.parametrize(("wall", "rates"), [("absorbing", [1, 3]), ({"kind": "inflow", "flux": 1}, [0, 2])])
def test_half_a_well_has_the_odd_or_the_even_decay_rates(wall, rates):
    case = {"grid": {"x": {"range": ["-inf", 0], "cells": 100}}, "equation": {"potential": "x^2/2", "beta": 1}}
    result = fp.run(case | {"boundary": {"x_high": wall}, "analysis": {"eigenvalues": 2}})
    assert result.eigenvalues == approx(rates, abs=0.01)
