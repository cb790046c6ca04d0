"""Correlation functions, spectra and the best rate."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from hypothesis import given, settings
from hypothesis import strategies as st

import fpsolve as fp
from fpsolve.results.summary import summary_rows
from tests.measurements.helpers import BEST_RATE, RING, run, well
from tests.models.helpers import assert_near, box, line, mesh, solve


def fluctuations(of, omegas, lags=(0,)):
    spectrum = f"analysis.spectrum = {{ of = {of!r}, omegas = {np.array(omegas).tolist()} }}"
    return f"{spectrum}\nanalysis.correlation = {{ of = {of!r}, lags = {list(lags)} }}"


def two_wells(temperature, tilt):
    """The case; and by quadrature the share of one well, and the rate at which they mix."""
    x, step = np.linspace(-2, 2, 4000, retstep=True)
    density = np.exp(-((x**2 - 1) ** 2 + tilt * x) / temperature)
    density /= density.sum() * step
    share = density[x < 0].sum() * step
    gap = temperature / (np.sum(1 / density[np.abs(x) < 0.9]) * step) / (share * (1 - share))
    return line(-2, 2, 200) + "\n" + well(f"(x^2 - 1)^2 + {tilt}*x", temperature), share, gap


@pytest.mark.parametrize("temperature", [0.025, 0.002])
def test_deep_wells_are_two_states(temperature):
    case, share, gap = two_wells(temperature, temperature)
    result = solve(case, BEST_RATE, fluctuations("x > 0", [0, 3 * gap]))
    best, spectrum = 4 * gap * (2 * share - 1) / np.log(share / (1 - share)), 2 * share * (1 - share) / gap
    for name, exact in (("best_rate", best), ("spectrum", spectrum / np.array([1, 10]))):
        assert np.all(np.abs(result[name] - exact) < 2 * result[f"{name}_error"])
        assert np.all(result[f"{name}_error"] < 0.15 * exact)


def test_the_faint_spectrum_within_deep_wells_stays_clear_of_the_slow_mode():
    result = solve(two_wells(0.025, 0)[0], fluctuations("x", np.geomspace(1e-5, 0.1, 5)))
    assert np.ptp(result.spectrum) < 1e-3 * result.spectrum.min()
    assert result.spectrum[0] == pytest.approx(2 * 0.025 / 8**2, rel=0.1)


def test_regions_that_do_not_connect_never_forget():
    halves = line(-2, 2, 40) + '\ngrid.inside = "abs(x) > 1"'
    result = solve(halves, well("0"), fluctuations("x", [0, 1e-9], [100]))
    assert result.spectrum[0] == np.inf
    assert_near(result, "spectrum", 1 / 30, 3e-3, 1)
    assert_near(result, "correlation", 2.25, 0.01)


def test_an_oscillator_that_rings_for_long():
    oscillator = well(friction=0.1) + '\nequation.velocities.x = "v"'
    result = solve(box(4, 28, "xv"), oscillator, fluctuations("x", [0.9, 1], [100]), BEST_RATE)
    turn = np.sqrt(1 - 0.05**2)
    assert_near(result, "correlation", np.exp(-5) / 2 * (np.cos(100 * turn) + 0.05 / turn * np.sin(100 * turn)), 2e-3)
    assert_near(result, "spectrum", 0.1 / ((1 - result.omega**2) ** 2 + (0.1 * result.omega) ** 2), 1)
    assert result.best_rate == 0


@settings(max_examples=10)
@given(st.floats(0, 2), st.floats(0.1, 2), st.floats(0.01, 30))
def test_a_spectrum_is_even_and_positive_and_the_same_against_the_drift(height, force, omega):
    along, against = (
        run(RING, well(f"{height}*cos(x)", drift=[each]), fluctuations("cos(x)", [-omega, 0, omega], [0, omega]))
        for each in (force, -force)
    )
    assert along.spectrum.min() > 0 and along.spectrum[0] == along.spectrum[2]
    assert abs(along.correlation[1]) < along.correlation[0]
    np.testing.assert_allclose(along.spectrum, against.spectrum, rtol=1e-5)


@pytest.mark.parametrize("equation", [well("cosh(x)", 1), 'equation = { drift = ["-sinh(x)"], diffusion = 1 }'])
def test_tails_that_underflow_do_not_change_the_best_rate(equation):
    narrow, wide = (solve(line(-half, half, 20 * half), equation, BEST_RATE) for half in (5, 12))
    assert wide.best_rate == pytest.approx(narrow.best_rate, rel=1e-4)


def test_noise_that_is_lost_beside_the_drift_is_refused():
    assert_near(solve(RING, well("0", 1e-3, drift=[1]), BEST_RATE), "best_rate", 2e-3, 1e-5)
    with pytest.raises(fp.SolverError, match="noise is lost"):
        run(RING, well("0", 1e-6, drift=[1]), BEST_RATE)


@pytest.mark.parametrize(
    ("case", "is_said"),
    [
        ((line(-10, 10, 60), well("sqrt(1 + x^2)", 1)), True),
        ((line(-6, 6, 60), well()), False),
        ((line(-2, 2, 24), line(0, 0.5, 8, "y"), well("(x^2 - 1)^2 + x/2", 0.25)), False),
        ((line(0, 1, 30), 'equation = { drift = ["1 - 2*x"], diffusion = "x*(1 - x)" }'), False),
    ],
)
def test_the_summary_says_when_the_box_sets_the_best_rate(case, is_said):
    assert ("box sets the best rate" in str(summary_rows(run(*case, BEST_RATE)))) == is_said


def test_the_edge_of_a_mesh_may_set_the_best_rate():
    points, cells = shapes.block(12, 12, shake=0.1)
    result = run(mesh(20 * points - 10, cells), well("sqrt(1 + x^2 + y^2)", 1), BEST_RATE)
    assert "mesh's edge" in summary_rows(result)["box"]
