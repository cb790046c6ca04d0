"""Nonlinear gradient flows against closed forms."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import gamma, i0, i1

import fpsolve as fp

START = fp.Gaussian(mean=[1], std=0.5)


def line(low, high, cells, **options):
    return fp.Grid(x=fp.Axis(low, high, cells=cells, **options))


def box(half, cells, ndim=2):
    return fp.Grid(**{name: fp.Axis(-half, half, cells=cells) for name in "xyz"[:ndim]})


def barenblatt(squares, time, m, ndim):
    """Of mass 1."""
    rate, power = ndim / (ndim * (m - 1) + 2), 1 / (m - 1)
    bend = rate * (m - 1) / (2 * m * ndim)
    height = ((bend / np.pi) ** (ndim / 2) * gamma(power + 1 + ndim / 2) / gamma(power + 1)) ** (1 / (power + ndim / 2))
    return time**-rate * np.maximum(height - bend * squares * time ** (-2 * rate / ndim), 0) ** power


def normal(x, mean, variance):
    return np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def miss(result, exact):
    return np.sum(np.abs(result.density[-1] - exact) * result.volume)


@pytest.mark.parametrize(
    ("m", "ndim", "cells", "most"), [(2, 1, 200, 2e-4), (3, 1, 200, 2e-3), (1.5, 2, 64, 2e-3), (2, 3, 32, 1.2e-2)]
)
def test_barenblatt(m, ndim, cells, most):
    grid = box(3.6, cells, ndim)
    squares = sum(x**2 for x in grid.centres)
    equation = fp.Equation(internal_energy=f"p^{m}/({m} - 1)")
    result = fp.evolve(grid, equation, lambda *x: barenblatt(sum(a**2 for a in x), 1, m, ndim), end=1, frames=3)
    error = miss(result, barenblatt(squares, 2, m, ndim))
    assert error < most
    assert error / 3 < result.error[-1] < 3 * error
    assert fp.check(result).checks["energy_monotone"].passed


@pytest.mark.parametrize("beta", [0.6, 0.05, 0])
def test_attraction_is_of_second_order_at_any_noise(beta):
    errors = []
    for cells in (100, 200):
        result = fp.evolve(line(-3, 5, cells), fp.Equation(interaction="r^2/2", beta=beta), START, end=0.5, frames=2)
        errors.append(miss(result, normal(result.x, 1, beta**2 + (0.25 - beta**2) / np.e)))
        assert errors[-1] / 2 < result.error[-1] < 2 * errors[-1]
    assert errors[1] < 1.5e-3 and errors[0] / errors[1] > 3.5


def test_uneven_cells_a_drift_and_a_moving_trap():
    grid = fp.Grid(x=fp.Axis(edges=1 + 2 * np.sinh(np.linspace(-1.5, 1.5, 161))))
    equation = fp.Equation(interaction=lambda r: r**2 / 2, potential="(x - t)^2/2", drift=[1], beta=0.5)
    result = fp.evolve(grid, equation, START, end=1, frames=2)
    assert miss(result, normal(result.x, 1 + 1 / np.e, 0.125 + 0.125 * np.exp(-4))) < 1e-3
    assert fp.check(result).checks["energy_monotone"].passed is None


@pytest.mark.parametrize("schedule", ["(1 - t)^2", "t", "t < 0.5"])
def test_annealing(schedule):
    """Under W = r²/2 the variance v obeys v′ = 2β² − 2v, and F = v/2 − β² log(2πe v)/2."""
    result = fp.evolve(line(-4, 6, 200), fp.Equation(interaction="r^2/2", temperature=schedule), START, at=[0, 0.3, 1])
    temperature = {"(1 - t)^2": lambda t: (1 - t) ** 2, "t": lambda t: t, "t < 0.5": lambda t: t < 0.5}[schedule]
    for frame, t in enumerate(result.time[1:], 1):
        variance = np.exp(-2 * t) * (0.25 + quad(lambda s: 2 * temperature(s) * np.exp(2 * s), 0, t, points=[t / 2])[0])
        error = np.abs(result.density[frame] - normal(result.x, 1, variance)) @ result.volume
        assert error < 2 * result.error[frame] < 4e-3
        energy = variance / 2 - temperature(t) * np.log(2 * np.pi * np.e * variance) / 2
        assert abs(result.free_energy[frame] - energy) < 2 * result.free_energy_error[frame] < 0.01
    assert fp.check(result).passed


def test_cooling_below_the_critical_temperature_blows_up():
    equation = fp.Equation(interaction="2*log(r)", temperature="t < 0.05")
    with pytest.raises(fp.SolverError, match="blows up") as failure:
        fp.evolve(box(3, 48), equation, fp.Gaussian(mean=[0, 0], std=0.5), end=1)
    assert 0.15 < failure.value.time < 0.35  # by then the second moment, 0.6, has fallen to 0 at the rate 2


def test_the_flow_map_follows_the_temperature():
    maps = fp.flow_map(line(-8, 8, 160), fp.Equation(temperature="3*t"), fp.Gaussian(mean=0, std=1), [1], at=[1])
    assert maps.item() == approx(2, abs=0.01)


class Inert(fp.Term):
    """It declares all that it can."""

    is_linear = is_autonomous = conserves_mass = is_homogeneous = keeps_gibbs = is_local = True

    def assemble(self, assembly):
        pass


@pytest.mark.parametrize(
    "term", [{"killing": 1}, {"source": 1}, {"terms": [Inert()]}], ids=["killing", "source", "own"]
)
@pytest.mark.parametrize("flow", [{"internal_energy": "p^2"}, {"beta": 1}], ids=["nonlinear", "linear"])
def test_no_other_term_is_ignored(term, flow):
    calls = [fp.free_energy, fp.first_variation, fp.wasserstein_gradient]
    calls += [partial(fp.jko, step=1), partial(fp.flow_map, end=1)]
    for call in calls:
        with pytest.raises(fp.InputError, match=f"equation.{next(iter(term))}"):
            call(line(-3, 5, 20), fp.Equation(**flow, **term), START)


def test_oscillators_grow_from_a_trace_and_then_rest():
    ring, equation = line("-pi", "pi", 64, periodic=True), fp.Equation(interaction="-2*cos(r)", temperature=0.5)
    result = fp.evolve(ring, equation, "1 + 1e-6*cos(x)", at=[0, 10, 1e20])
    order = result.density @ (np.cos(result.x) * result.volume)
    assert order[1] == approx(0.5e-6 * np.exp(5), rel=0.02)
    assert order[2] == approx(brentq(lambda r: i1(4 * r) / i0(4 * r) - r, 0.1, 1), rel=1e-8)


def test_logarithmic_repulsion_gives_the_semicircle():
    result = fp.steady_state(line(-2, 2, 200), fp.Equation(potential="x^2/2", interaction="-log(r)"), START)
    error = np.abs(result.equilibrium - np.sqrt(np.maximum(2 - result.x**2, 0)) / np.pi) @ result.volume
    assert error < 1.5e-3 and error / 4 < result.equilibrium_error < 4 * error
    assert fp.check(result).passed


@pytest.mark.parametrize(("ndim", "kernel"), [(1, "r^-0.5"), (2, "log(r)"), (3, "-1/r"), (2, "r < 1"), (1, "abs(r)")])
def test_interaction_energy_against_quadrature(ndim, kernel):
    """The difference of two draws from a normal density is normal too."""
    law = fp.Equation(interaction=kernel).interaction
    weight = [
        quad(lambda r, k=k: law({"r": r}) ** k * r ** (ndim - 1) * np.exp(-(r**2)), 0, 9, points=[1])[0] for k in (0, 1)
    ]
    start = fp.Gaussian(mean=[0] * ndim, std=0.5)
    energy = fp.free_energy(box(2.5, (400, 128, 64)[ndim - 1], ndim), fp.Equation(interaction=kernel), start)
    assert energy == approx(weight[1] / weight[0] / 2, rel=3e-3)


def test_keller_segel_on_both_sides_of_the_critical_mass():
    equation, start = fp.Equation(interaction="2*log(r)", beta=1), fp.Gaussian(mean=[0, 0], std=0.5)
    result = fp.evolve(box(4, 64), equation, fp.Density(gaussian=start, mass=1.9), end=0.1, frames=2)
    assert np.trace(result.covariance[-1]) == approx(0.5 + 0.1 * (4 - 3.8), rel=0.01)
    with pytest.raises(fp.SolverError, match=r"blows up at about t = 0\.0[678]") as failure:
        fp.evolve(box(2.5, 80), equation, fp.Density(gaussian=start, mass=4), end=0.2, frames=11)
    kept = failure.value.result
    assert kept.frames_done == 4 and kept.attrs["status"] == "failed" and fp.check(kept).passed


@pytest.mark.parametrize(
    ("chi", "start", "latest"), [(6, fp.Gaussian(mean=[0, 0], std=0.1), 0.01), (4.5, fp.Point(0, 0), 1e-3)]
)
def test_a_narrow_start_blows_up_by_the_virial_time(chi, start, latest):
    with pytest.raises(fp.SolverError, match="blows up") as failure:
        fp.evolve(box(3, 64), fp.Equation(interaction=f"{chi}*log(r)", beta=1), start, end=0.05)
    assert failure.value.time < latest


@pytest.mark.parametrize(
    "terms",
    [{"interaction": "4*log(r)", "beta": 1, "mobility": "1 - p/15"}, {"interaction": "1e-9*r", "potential": "x^2/2"}],
)
def test_a_cap_or_a_trap_is_no_blow_up(terms):
    assert fp.evolve(line(-3, 3, 100), fp.Equation(**terms), START, end=5, frames=2).density.max() > 7


def test_a_short_pulse_in_a_nonlinear_mobility():
    pulsed, steady = (
        fp.evolve(line(-2, 4, 60), fp.Equation(mobility=mobility, beta=1), START, end=1, frames=2)
        for mobility in ("50*p*(abs(t - 0.537) < 0.01)", "p")
    )
    assert miss(pulsed, steady.density[-1]) < 1e-3


def test_a_narrow_peak_under_a_smooth_attraction_is_no_blow_up():
    result = fp.evolve(line(-2, 4, 60), fp.Equation(interaction="r^2/2"), START, end=20, frames=3)
    assert result.covariance[-1, 0, 0] < 0.1**2 and result.error[-1] > 0.1


def test_a_saturating_mobility_caps_the_density():
    equation = fp.Equation(potential="5*x^2", mobility=lambda p: 1 - p, beta=0)
    result = fp.evolve(line(-2, 2, 100), equation, "1", at=[0, 0.3, 50])
    assert result.density.max() < 1 + 1e-9
    assert miss(result, np.abs(result.x) < 0.5) < 0.05


def test_the_descent_of_a_map():
    grid, equation = line(-5, 5, 250), fp.Equation(potential="2*(x - 1)^2", beta=1, mobility="p")
    start, points = fp.Gaussian(mean=[0], std=1), np.array([-1.0, 0.0, 1.0])
    result = fp.evolve(grid, equation, start, end=2, frames=3)
    assert (np.diff(result.kl) < 0).all() and fp.check(result).checks["pinsker"].passed
    maps = fp.flow_map(grid, equation, start, points, end=2, frames=3)[..., 0]
    below = [
        np.interp(x, result.x + 0.02, np.cumsum(p * result.volume)) for x, p in zip(maps, result.density, strict=True)
    ]
    assert below[-1] == approx(below[0], abs=2e-3) and maps[-1, 1] > 0.5


def test_a_mesh():
    x, y = np.meshgrid(*[np.linspace(-3, 3, 31)] * 2)
    points = np.column_stack([x.ravel(), y.ravel()]) + np.random.default_rng(0).uniform(-0.05, 0.05, (x.size, 2))
    from scipy.spatial import Delaunay

    mesh, squares = fp.Mesh(points, Delaunay(points).simplices), np.sum(points**2, axis=1)
    start = lambda x, y: barenblatt(x**2 + y**2, 1, 2, 2)  # noqa: E731
    result = fp.evolve(mesh, fp.Equation(internal_energy="p^2"), start, end=1, frames=2)
    error = miss(result, barenblatt(squares, 2, 2, 2))
    assert error < 0.03 and error / 2 < result.error[-1] < 2 * error
    assert fp.check(result).passed


def test_a_box_round_the_mass_changes_nothing():
    """With the faintest noise, all the cells are worked on."""
    equation = fp.Equation(potential="(x - 2)^2", internal_energy="p^2", interaction="0.3*log(r)")
    grid, start = box(4, 72), "max(0.5 - (x + 2)^2 - y^2, 0)"
    boxed = fp.evolve(grid, equation, start, end=1, frames=3)
    equation = equation.model_copy(update={"beta": 1e-20})
    assert miss(boxed, fp.evolve(grid, equation, start, end=1, frames=3).density[-1]) < 1e-4
    assert boxed.mean[-1] == approx([2 - 4 * np.exp(-2), 0], abs=5e-3) and fp.check(boxed).passed


def test_an_accuracy_is_met():
    equation = fp.Equation(interaction="r^2/2", beta=0.6)
    result = fp.evolve(fp.Grid(x=fp.Axis(-3, 5)), equation, START, end=0.5, frames=2, accuracy=2e-5)
    assert miss(result, normal(result.x, 1, 0.36 - 0.11 / np.e)) < 2e-5 and fp.check(result).passed


def test_jko_is_the_known_step_for_a_gaussian_and_converges_at_first_order():
    grid = line(-4, 5, 300)
    (x,) = grid.centres
    spread = (0.5 + np.sqrt(0.25 + 4 * 1.5 * 0.5 * 0.49)) / 3  # the root of 1.5 s² − 0.5 s − τβ²
    stepped = fp.jko(grid, fp.Equation(potential="x^2/2", beta=0.7), START, step=0.5)
    assert np.abs(stepped[1] - normal(x, 1 / 1.5, spread**2)).sum() * 0.03 < 2e-3
    equation, exact = fp.Equation(internal_energy="p^2"), barenblatt(x**2, 2, 2, 1)
    errors = [
        np.abs(fp.jko(grid, equation, barenblatt(x**2, 1, 2, 1), step=1 / n, steps=n)[-1] - exact).sum() for n in (4, 8)
    ]
    assert np.log2(errors[0] / errors[1]) == approx(1, abs=0.1)


def test_the_energy_falls_at_the_rate_of_ottos_norm():
    grid, equation = (
        line(-3, 5, 400),
        fp.Equation(potential="x^2", internal_energy="p^2", interaction="cos(r)", beta=0.4),
    )
    result = fp.evolve(grid, equation, START, at=[0, 0.099, 0.1, 0.101])
    gradient = fp.wasserstein_gradient(grid, equation, result.density[2])
    norm = fp.otto_inner(grid, result.density[2], gradient)
    assert (result.free_energy[1] - result.free_energy[3]) / 0.002 == approx(norm, rel=2e-3)


def test_the_first_variation():
    grid, equation = line(-4, 6, 200), fp.Equation(potential="x", internal_energy="p^3", interaction="r^2", beta=2)
    (x,) = grid.centres
    p = normal(x, 1, 0.25)
    assert fp.first_variation(grid, equation, START) == approx(x + 4 * (np.log(p) + 1) + 3 * p**2 + (x - 1) ** 2 + 0.25)


@pytest.mark.parametrize(
    "terms",
    [
        {"internal_energy": "p^2"},
        {"internal_energy": lambda p: p**2},
        {"interaction": "r^2"},
        {"potential": "x^2", "beta": 0},
    ],
)
def test_check_sees_frames_in_the_wrong_order(terms):
    result = fp.evolve(line(-3, 5, 200), fp.Equation(**terms), START, end=0.3, frames=3)
    assert fp.check(result).checks["energy_monotone"].passed
    result.datasets["density"] = result.density[::-1]
    assert fp.check(result).checks["energy_monotone"].passed is False


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ({"internal_energy": "-p^2"}, {}, "backwards"),
        ({"internal_energy": "x*p"}, {}, "internal_energy: unknown name 'x'"),
        ({"internal_energy": "log(0.1 - p)"}, {}, "internal_energy: .*not a finite"),
        ({"internal_energy": "p*(p > 0.5)"}, {}, "jumps near p = 0.5"),
        ({"diffusion": "p"}, {}, "the density p can stand only"),
        ({"interaction": "1/r"}, {}, "less singular"),
        ({"interaction": "sqrt(1 - r)"}, {}, "not a finite number near r = 1"),
        ({"mobility": "0.1 - p", "beta": 1}, {}, "mobility: is negative"),
        ({"interaction": "r", "diffusion": "1 + x^2"}, {}, "one constant"),
    ],
)
def test_refusals(terms, options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.evolve(line(-3, 5, 80), fp.Equation(**terms), START, end=1, **options)


@settings(max_examples=15)
@given(
    st.sampled_from([None, "p^2", "p^1.5", "p*log(p)"]),
    st.sampled_from(["0.1*r^2", "-exp(-r^2)", "-log(r)", "r < 0.7"]),
    st.sampled_from([None, "p", "1/(1 + p)"]),
    st.sampled_from([0, 0.1, 1]),
    st.booleans(),
)
def test_mass_positivity_energy_and_mirror(internal, interaction, mobility, beta, periodic):
    grid = line(-2, 2, 32, periodic=periodic)
    terms = {"internal_energy": internal, "interaction": interaction, "mobility": mobility, "beta": beta}
    left, right = (
        fp.evolve(
            grid, fp.Equation(potential=f"sin({way}*pi*x/2)", **terms), f"abs({way}*x - 0.5) < 1", end=0.5, frames=4
        )
        for way in (1, -1)
    )
    assert left.mass == approx(1, abs=1e-13) and left.density.min() >= 0
    assert np.diff(left.free_energy).max() < 1e-13
    assert miss(left, right.density[-1, ::-1]) < 1e-3


def _deep_wells(barrier, **terms):
    equation = fp.Equation(potential="(x^2 - 1)^2/4", temperature=0.25 / barrier, **terms)
    return fp.Grid(x=fp.Axis(-1.8, 1.8, cells=120)), equation, fp.Gaussian(mean=[-1], std=0.1)


@pytest.mark.parametrize("barrier", [48, 1000])
def test_a_steady_state_fills_both_of_two_deep_wells(barrier):
    result = fp.steady_state(*_deep_wells(barrier, internal_energy="0.02*p^2"))
    np.testing.assert_allclose(result.equilibrium, result.equilibrium[::-1], atol=1e-8)
    assert np.sum(result.equilibrium * result.volume) == approx(1, abs=1e-12)


def test_a_flow_does_not_rest_behind_a_barrier_that_it_would_cross():
    case = _deep_wells(70, internal_energy="1e-4*p^2")
    assert fp.evolve(*case, at=[1e18]).density[-1, 60:].max() < 1e-9
    with pytest.raises(fp.SolverError, match="crosses a barrier"):
        fp.evolve(*case, at=[1e70])
    with pytest.raises(fp.SolverError, match="limit is unknown"):
        fp.steady_state(*_deep_wells(70, interaction="1e-3*r^2"))


def test_a_weak_attraction_is_followed_over_a_barrier():
    result = fp.evolve(*_deep_wells(35, interaction="1e-3*r^2"), at=[1e30])
    assert result.mean[-1, 0] == approx(0, abs=1e-6)


def test_a_fast_diffusion_into_empty_cells_is_not_at_rest():
    equation = fp.Equation(potential="x^2/2", temperature=0.1, internal_energy="-2*sqrt(p)")
    result = fp.steady_state(fp.Grid(x=fp.Axis(-4, 4, cells=64)), equation, fp.Gaussian(mean=1, std=0.5))
    assert np.ptp(result.x**2 / 2 + 0.1 * np.log(result.equilibrium) - result.equilibrium**-0.5) < 1e-5


def test_a_steady_state_keeps_the_mass_on_each_side_of_a_mobility_of_zero():
    equation = fp.Equation(potential="x^2", beta=1, mobility="abs(x) > 0.25", internal_energy="p^2")
    result = fp.steady_state(fp.Grid(x=fp.Axis(-2, 2, cells=32)), equation, "(x > 0.5) + 3*(x < -0.5)")
    assert result.equilibrium @ (result.volume * (result.x > 0)) == pytest.approx(0.25)
