"""No verdict of `check`, and no line of a summary, says more than is known."""

import re
from pathlib import Path

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx
from scipy.special import jnp_zeros, ndtr

import fpsolve as fp
from fpsolve.results.summary import summary_rows

WELL, HEAT = fp.Equation(potential="x^2/2", beta=1), fp.Equation(beta=1)
KRAMERS = fp.Equation(drift=["y", "-x - y"], diffusion=[0, 1])


def box(low, high, *cells, **more):
    return fp.Grid(**{name: fp.Axis(low, high, cells=n) for name, n in zip("xyz", cells, strict=False)}, **more)


def bump(*mean, std=0.5):
    return fp.Gaussian(mean=mean, std=std)


def test_a_proved_bound_holds_as_it_is_printed_between_the_frames_too():
    case = box(-2, 2, 200), fp.Equation(potential="(x^2 - 1)^2 - 0.8*x", beta=0.4), bump(-0.9, std=0.1)
    report, dense = fp.check(fp.evolve(*case, end=100, frames=11)), fp.evolve(*case, end=120, frames=601)
    prefactor, rate = map(float, re.search(r"Proved: KL\(t\) ≤ (\S+) exp\(−(\S+) t\)", str(report)).groups())
    ratios = dense.kl / (np.exp(-rate * dense.time) * dense.kl[0])
    assert 100 < ratios.max() < 1.01 * prefactor < 30 * ratios.max()
    assert prefactor < np.sum(dense.density[0] ** 2 / dense.equilibrium * dense.volume) / dense.kl[0]


def test_bakry_emery_has_no_prefactor():
    decay = fp.check(fp.evolve(box(-7, 7, 200), WELL, bump(2), end=2)).as_dict()["checks"]["kl_decay"]
    assert (decay["theorem"], decay["prefactor"]) == ("Bakry–Émery", 1)
    assert decay["bounds"]["spectral"]["prefactor"] > 1


@pytest.mark.parametrize("end", [10, 12])
def test_the_fitted_rate_of_an_oscillating_decay(end):
    report = fp.check(fp.evolve(box(-6, 6, 48, 48), KRAMERS, bump(2, 0, std=1), end=end, frames=41))
    assert abs(report.fitted_rate - 1) < report.fitted_rate_error < 0.5


@pytest.mark.parametrize(("mean", "late", "longest"), [(2, 2, 0.1), (0, 4, 0.1), (0.001, 2, 2.1)])
def test_the_fitted_rate_knows_of_a_slow_mode_that_has_yet_to_show(mean, late, longest):
    report = fp.check(fp.evolve(box(-8, 8, 200), WELL, bump(mean, std=0.6), end=3))
    assert abs(report.fitted_rate - late) < 1.5 * report.fitted_rate_error < 1.5 * longest


@pytest.mark.parametrize(
    ("domain", "equation", "gap"),
    [
        (box(-7, 7, 50), WELL, 1),
        (box(1, np.e, 30), fp.Equation(mobility="x^2", beta=1), 0.25 + np.pi**2),
        (box(0, 1, 200), fp.Equation(potential="0.7*log(x*(1 - x))", mobility="x*(1 - x)", beta=1), 0.6),
        (box(0, 1, 200), fp.Equation(mobility="x*(1 - x)", beta=1), 2),
        (box(0, 8, 400), fp.Equation(potential="0.6*log(x) + x^2/2", beta=1), 2),
        (box(-1.05, 1.05, 60, 60, inside="x^2 + y^2 < 1"), HEAT, jnp_zeros(1, 1)[0] ** 2),
        (fp.Mesh(*shapes.disc(10)), HEAT, jnp_zeros(1, 1)[0] ** 2),
    ],
)
def test_the_gap_has_an_error(domain, equation, gap):
    report = fp.check(fp.steady_state(domain, equation))
    assert 0.1 < abs(report.spectral_gap - gap) / report.spectral_gap_error < 2


def test_a_claim_is_held_to_the_error_of_kl():
    result = fp.evolve(box(-7, 7, 100), WELL, bump(2, std=1), end=2, frames=5)
    assert fp.check(result, rate=2).passed and not fp.check(result, rate=2.02).passed


@pytest.mark.parametrize(
    "solve",
    [
        lambda: fp.evolve(box(-6, 6, 50), fp.Equation(drift=["-t*x"], diffusion=1), bump(1), end=1, frames=3),
        lambda: fp.evolve(box(-6, 6, 50), WELL, bump(1), at=[0, 100]),
        lambda: fp.evolve(box(-6, 6, 50), WELL, bump(1), at=[1]),
        lambda: fp.steady_state(box(-6, 6, 50), WELL),
        lambda: fp.geodesic(box(-6, 6, 50), bump(-1), bump(1), frames=3),
    ],
    ids=["driven", "settled", "one frame", "steady", "geodesic"],
)
def test_a_claim_that_cannot_be_tested_is_refused(solve):
    result = solve()
    assert fp.check(result).passed
    with pytest.raises(fp.InputError, match="rate: cannot be tested"):
        fp.check(result, rate=1000)


def test_after_a_point_a_claim_counts_from_the_next_frame():
    result = fp.evolve(box(-7, 7, 200), WELL, fp.Point(3), end=3, frames=4)
    assert fp.check(result, rate=2).passed and not fp.check(result, rate=2.2).passed
    with pytest.raises(fp.InputError, match="KL is infinite at first"):
        fp.check(fp.evolve(box(-7, 7, 200), WELL, fp.Point(3), end=3, frames=2), rate=3)


def test_a_short_run_with_no_known_gap_says_little_of_the_late_rate():
    report = fp.check(fp.evolve(box(-6, 6, 48, 48), KRAMERS, bump(0, 2, std=1), end=2, frames=41))
    assert 0.5 < abs(report.fitted_rate - 1) < 2 * report.fitted_rate_error


def test_a_case_whose_claim_cannot_be_tested_does_not_pass():
    case = {"grid": box(-6, 6, 50), "equation": WELL, "initial": {"gaussian": bump(1)}, "check": {"rate": 1000}}
    assert "cannot be tested" in fp.check(fp.run(case | {"time": {"at": [0, 100]}})).checks["claimed_rate"].reason
    assert not fp.check(fp.run(case | {"time": {"at": [0, 100]}})).passed
    with pytest.raises(fp.InputError, match=r"check.rate: .* needs \[time\]"):
        fp.run(case)


COLD = fp.Equation(potential="x^2/2", temperature=1e-4)


@pytest.mark.parametrize(
    ("solve", "quantity"),
    [
        (lambda: fp.evolve(box(-2, 2, 40), COLD, bump(0.5, std=0.3), end=8, frames=3), "L1 error"),
        (lambda: fp.steady_state(box(-2, 2, 40), COLD), "steady state"),
        (lambda: fp.evolve(box(-5, 5, 20), HEAT, fp.Point(0.1), at=[0, 1e-4, 1e-3]), "the L1 error"),
        (lambda: fp.evolve(box(-5, 5, 20), HEAT, "exp(-100*x^2)", at=[0, 5]), "the L1 error"),
        (lambda: fp.geodesic(box(0, 1, 8, 8), fp.Point(0.3, 0.3), fp.Point(0.33, 0.3), frames=2), "W₂²"),
    ],
    ids=["frames", "steady", "a point that never spreads", "a smooth start", "a cost"],
)  # fmt: skip
def test_too_few_cells_fail(solve, quantity):
    report = fp.check(solve())
    assert not report.passed and quantity in report.checks["resolved"].quantity and "FAILED" in str(report)


def test_a_rate_that_is_not_known_to_a_factor_of_two_fails():
    result = fp.steady_state(box(-2, 2, 200), fp.Equation(potential="(x^2 - 1)^2", beta=0.5),
                             analysis=fp.Analysis(eigenvalues=2, source="x < -0.9", target="x > 0.9"))  # fmt: skip
    assert fp.check(result).checks["resolved"].passed
    for name in ("eigenvalues", "rate", "passage_time"):
        spoilt = fp.Result(result.datasets | {f"{name}_error": 1e3 + result[f"{name}_error"]}, result.attrs)
        assert fp.check(spoilt).checks["resolved"].passed is False


@pytest.mark.parametrize("start", [fp.Point(1), "abs(x - 1) < 0.02"])
def test_a_rough_start_is_resolved_once_it_has_spread(start):
    result = fp.evolve(box(-5, 5, 200), WELL, start, at=[0, 1e-6, 0.1, 1], analysis=fp.Analysis(eigenvalues=2))
    assert result.error[1] > 0.3 and fp.check(result).checks["resolved"].passed


def test_a_steady_state_that_alone_is_unresolved_is_named_and_leaves_kl_unknown():
    """It is exp(1000 (x − 4)), so KL is about 3000, far beyond the range of the solve."""
    case = box(0, 4, 100), fp.Equation(drift=["1"], diffusion=1e-3), bump(1, std=0.15)
    result = fp.evolve(*case, end=0.5, frames=2)
    verdict = fp.check(result).checks["resolved"]
    assert not verdict.passed and "analysis.steady_state = false" in verdict.describe()
    assert np.all(result.kl + result.kl_error > 2400)
    assert fp.check(fp.evolve(*case, end=0.5, frames=2, analysis={"steady_state": False})).passed


def test_the_same_ends_are_resolved():
    assert fp.check(fp.geodesic(box(-4, 4, 50), bump(0), bump(0), frames=2)).checks["resolved"].passed


def test_walls_are_named_if_nobody_stated_them_and_the_mass_reaches_them():
    def named(grid, drift, **options):
        result = fp.evolve(grid, fp.Equation(drift=drift, diffusion=0.1), bump(0, 0, std=0.2), end=3, **options)
        return re.findall(r"\w+_(?:low|high)", summary_rows(result).get("walls", ""))

    square, pulse = box(-3, 3, 40, 40), ["8*(t < 1) - 2*x", "-y"]  # which takes the mass to the wall and back
    assert named(square, pulse) == ["x_high"]
    assert named(square, pulse, boundary={"x_high": "reflecting"}) == []
    ring = fp.Grid(x=fp.Axis(-3, 3, cells=40, periodic=True), y=fp.Axis(-9, 9, cells=60))
    assert named(ring, [3, 0]) == ["y_low", "y_high"]  # only in the steady state


@pytest.mark.parametrize(
    ("domain", "start", "share"),
    [
        (box(-3, 3, 60), bump(2, std=1), ndtr(-1)),
        (box(-3, 3, 60), bump(0, std=1), 2 * ndtr(-3)),
        (box(0, 9, 30, 30), fp.Gaussian(mean=[0, 0], covariance=[[1, 0.5], [0.5, 1]]), 2 / 3),
        (box(-3, 3, 30, 30, inside="x < 1"), bump(0, 0), ndtr(-2)),
        (fp.Mesh(*shapes.block(8, 8)), bump(0, 0.5, std=0.1), 0.5),
        (box(-3, 3, 60), bump(0, std=0.85), 0),
    ],
)
def test_the_share_of_a_gaussian_that_is_cut_off(domain, start, share):
    text = summary_rows(fp.evolve(domain, HEAT, start, at=[0])).get("outside", "0%")
    assert float(text.partition("%")[0]) == approx(100 * share, rel=0.025)


def test_remarks_on_polar_names_scaled_arrays_and_columns():
    polar = fp.Grid(r=fp.Axis(0, 1, cells=8), theta=fp.Axis(0, "2*pi", cells=8, periodic=True))
    assert "r and theta are Cartesian" in summary_rows(fp.steady_state(polar, HEAT))["axes"]
    assert "axes" not in summary_rows(fp.steady_state(box(0, 1, 8, 8), HEAT))
    ones = np.ones(8)
    assert "mass 2 and the target 6" in summary_rows(fp.geodesic(box(0, 2, 8), ones, 3 * ones))["scaled"]
    assert "scaled" not in summary_rows(fp.geodesic(box(0, 2, 8), ones, ones))
    Path("f.csv").write_text("z,energy\n" + "".join(f"{k},{k % 3}\n" for k in range(9)), encoding="utf-8")
    result = fp.steady_state(None, fp.Equation(potential=fp.read_table("f.csv"), beta=1))
    assert re.match(r"f.csv: .*column 1.*column 2", summary_rows(result)["read"])


def test_each_error_in_the_summary_is_that_of_the_number_before_it():
    result = fp.evolve(box(0, 1, 50), HEAT, fp.Point(0.3), end=0.1, boundary={"x_low": "absorbing"},
                       analysis=fp.Analysis(eigenvalues=2))  # fmt: skip
    rows = summary_rows(result)
    printed = [pair for key in ("lost", "decay", "passage") for pair in re.findall(r"(\S+) ± ([\d.e+-]+)", rows[key])]
    names = [("absorbed_x_low", -1), ("mass", -1), ("eigenvalues", 0), ("eigenvalues", 1), ("longest_passage_time", ())]
    stored = [(result[name][place], result[f"{name}_error"][place]) for name, place in names]
    assert np.array(printed, float) == approx(np.array(stored), rel=0.05)


@pytest.mark.parametrize(
    ("boundary", "end"),
    [
        ({side: {"kind": "reservoir", "density": 1} for side in ("x_low", "x_high")}, 1e6),
        ({"x_low": {"kind": "absorbing", "reinject": [0.5], "delay": 0.01}}, 1e7),
    ],
)
def test_the_mass_balance_outlasts_vast_gross_flows(boundary, end):
    case = {"grid": {"x": {"range": [0, 1], "cells": 40}}, "equation": {"diffusion": 1}, "boundary": boundary}
    result = fp.run(case | {"initial": {"density": "1 + x"}, "time": {"end": end, "frames": 3}})
    assert fp.check(result).checks["mass"].passed


def test_an_extrapolated_total_never_falls():
    case = {
        "grid": {"x": {"range": [-2, 2], "cells": 24}, "v": {"range": [-4, 4], "cells": 16}},
        "equation": {"potential": "x^2/2", "beta": 0.8, "killing": "x^2/4", "velocities": {"x": "v"}, "friction": 2},
        "initial": {"density": "exp(-2*(x + 0.5)^2 - v^2)"},
        "boundary": {"x_high": "absorbing"},
        "time": {"end": 0.5, "frames": 4},
        "solver": {"accuracy": 0.02},
    }
    assert np.diff(fp.run(case).absorbed_x_high).min() >= 0
