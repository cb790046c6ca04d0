"""Weak noise under a drift: the blend of Scharfetter–Gummel with a high-order flux, against closed forms."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import fpsolve as fp
from tests import exact

TURN = [[0, -1], [1, 0]]


def box(cells, half):
    return fp.Grid(x=fp.Axis(-half, half, cells=cells), y=fp.Axis(-half, half, cells=cells))


def turned(diffusion, **options):
    """The true error of a blob after a quarter turn, and its estimate."""
    equation = fp.Equation(drift=["-y", "x"], **({"diffusion": diffusion} if np.any(diffusion) else {}))
    run = fp.evolve(box(64, 3), equation, fp.Gaussian(mean=[1, 0], std=0.3), end=np.pi / 2, frames=2, **options)
    matrix = diffusion * np.eye(2) if np.isscalar(diffusion) else diffusion
    misses = exact.distances(
        run, lambda t: exact.normal(exact.points(run), *exact.linear_sde(TURN, matrix, [1, 0], 0.09, t))
    )
    return misses[-1], run.error[-1]


@pytest.mark.parametrize("diffusion", [1e-6, 1e-3, 1e-2, 5e-2, [[2e-3, 1e-3], [1e-3, 1e-3]]])
def test_weak_noise_is_no_worse_than_none(diffusion):
    miss, estimate = turned(diffusion)
    assert miss < min(1.3 * turned(0)[0], 2 * estimate)


def test_the_fipy_engine_refuses_correlated_noise():
    equation = fp.Equation(drift=["-y", "x"], diffusion=[[2e-3, 1e-3], [1e-3, 1e-3]])
    with pytest.raises(fp.InputError, match="matrix"):
        fp.evolve(box(24, 3), equation, fp.Gaussian(mean=[1, 0], std=0.5), end=0.5, frames=2, engine="fipy")


def test_a_drift_that_changes_with_time():
    equation = fp.Equation(drift=["2*cos(t)"], diffusion=1e-3)
    run = fp.evolve(fp.Grid(x=fp.Axis(-2, 4, cells=120)), equation, fp.Gaussian(mean=[0], std=0.25), end=3, frames=4)
    misses = exact.distances(run, lambda t: stats.norm.pdf(run.x, 2 * np.sin(t), (0.0625 + 2e-3 * t) ** 0.5))
    assert misses.max() < 1.5e-3
    assert (misses <= 2 * run.error + 1e-9).all()


def test_a_cold_well_carries_a_blob_and_keeps_its_exact_equilibrium():
    grid, equation = fp.Grid(x=fp.Axis(-1, 3, cells=200)), fp.Equation(potential="x^2/2", temperature=0.004)
    run = fp.evolve(grid, equation, fp.Gaussian(mean=[2], std=0.1), at=[0, 1, 40])
    law = exact.ornstein_uhlenbeck(1, 0.004, 2, 0.01, 1)
    assert np.abs(run.density[1] - exact.normal(run.x[:, None], *law)) @ run.volume < 5e-3
    assert np.abs(run.density[2] - stats.norm.pdf(run.x, 0, 0.004**0.5)) @ run.volume < 1e-8


@pytest.mark.parametrize("peclet", [0.7, 3, 20])
def test_a_layer_at_a_wall_has_its_exact_ratios(peclet):
    grid, equation = fp.Grid(x=fp.Axis(0, 1, cells=50)), fp.Equation(drift=[1], diffusion=0.02 / peclet)
    run = fp.evolve(grid, equation, fp.Gaussian(mean=[0.3], std=0.06), at=[0, 0.3, 20])
    for density in (run.density[-1], run.equilibrium):
        assert density[-1] / density[-2] == approx(np.exp(peclet), rel=1e-6)


@pytest.mark.parametrize("diffusion", [1e-5, 1e-3, 5e-3])
def test_a_monotone_front_stays_monotone(diffusion):
    boundary = {"x_low": {"kind": "reservoir", "density": 1}, "x_high": "absorbing"}
    equation = fp.Equation(drift=[1], diffusion=diffusion)
    run = fp.evolve(fp.Grid(x=fp.Axis(0, 1, cells=80)), equation, end=1.5, frames=7, boundary=boundary)
    assert np.diff(run.density).max() < 1e-6


def test_a_reservoir_feeds_as_much_as_ogata_and_banks_say():
    boundary = {"x_low": {"kind": "reservoir", "density": 1}}
    equation = fp.Equation(drift=[1], diffusion=0.01)
    run = fp.evolve(fp.Grid(x=fp.Axis(0, 1.5, cells=120)), equation, end=0.5, frames=2, boundary=boundary)
    assert run.mass[-1] == approx(0.5 + 0.01, abs=min(1e-3, 2 * run.mass_error[-1]))


@pytest.mark.parametrize(("diffusion", "cells"), [(2e-3, 150), (2e-4, 600)])
def test_exit_times_have_the_inverse_gaussian_law(diffusion, cells):
    grid, equation = fp.Grid(x=fp.Axis(-1, 2, cells=cells)), fp.Equation(drift=[1], diffusion=diffusion)
    run = fp.evolve(
        grid, equation, fp.Gaussian(mean=[0], std=0.1), end=2.6, frames=27, boundary={"x_high": "absorbing"}
    )
    distances = np.linspace(1.3, 2.7, 201)
    weights = stats.norm.pdf(distances, 2, 0.1)
    laws = [stats.invgauss(2 * diffusion / d, scale=d**2 / 2 / diffusion).cdf(run.time) for d in distances]
    misses = np.abs(run.absorbed_x_high - weights @ laws / weights.sum())
    assert (misses <= 2 * run.absorbed_x_high_error + 1e-9).all()
    assert misses.max() < 1.5 * diffusion * stats.norm.pdf(0, 0, 0.1)  # the mass that the layer at the exit lacks


@pytest.mark.parametrize(("diffusion", "reactivity"), [(1e-3, 0.01), (1e-4, 0.01), (1e-3, 0.1), (1e-4, 5)])
def test_a_layer_at_a_reactive_wall_holds_its_mass(diffusion, reactivity):
    boundary = {"x_low": {"kind": "inflow", "flux": 1}, "x_high": {"kind": "robin", "reactivity": reactivity}}
    equation = fp.Equation(drift=[1], diffusion=diffusion)
    run = fp.steady_state(fp.Grid(x=fp.Axis(0, 1, cells=50)), equation, boundary=boundary)
    assert abs(run.steady_mass - 1 - diffusion * (1 / reactivity - 1)) < min(2e-4, run.steady_mass_error)


def test_waves_round_a_ring_decay_at_the_true_rate():
    ring = fp.Grid(x=fp.Axis(0, 2 * np.pi, cells=64, periodic=True))
    run = fp.steady_state(ring, fp.Equation(drift=[1], diffusion=1e-3), analysis={"eigenvalues": 3})
    assert run.eigenvalues[1:] == approx(1e-3, rel=2e-3)
    assert np.abs(run.frequencies[1:]) == approx(1, rel=1e-6)


def test_a_drift_along_the_level_sets_keeps_the_gibbs_state():
    equation = fp.Equation(potential="x^4/4 + y^2/2", temperature=0.5, drift=["20*y", "-20*x^3"])
    run = fp.steady_state(box(48, 4), equation)
    gibbs = np.exp(-(run.x[:, None] ** 4 / 2 + run.y**2))
    assert np.abs(run.equilibrium * run.volume - gibbs / gibbs.sum()).sum() < 1e-6


def test_a_limit_cycle_has_its_ring_and_no_negative_tails():
    hopf = fp.Equation(drift=["x*(1 - x^2 - y^2) - 3*y", "y*(1 - x^2 - y^2) + 3*x"], diffusion=0.02)
    run = fp.steady_state(box(64, 1.8), hopf)
    ring = np.exp(-((run.x[:, None] ** 2 + run.y**2 - 1) ** 2) / 0.08)
    assert run.equilibrium.min() >= 0
    assert np.abs(run.equilibrium * run.volume - ring / ring.sum()).sum() < min(0.02, 2 * run.equilibrium_error)


def test_an_accuracy_is_met():
    equation, start = fp.Equation(drift=[1], diffusion=1e-4), fp.Gaussian(mean=[0], std=0.1)
    run = fp.evolve(fp.Grid(x=fp.Axis(-1, 3)), equation, start, end=2, frames=2, accuracy=1e-4)
    assert exact.distances(run, lambda t: stats.norm.pdf(run.x, t, (0.01 + 2e-4 * t) ** 0.5)).max() < 1e-4
    assert len(run.x) < 2000


@settings(max_examples=12)
@given(st.floats(-6, -1), st.floats(0.3, 2), st.floats(-0.9, 0.9), st.floats(-0.5, 0.5))
def test_mass_positivity_and_the_mirror_image(log_noise, speed, wobble, mean):
    def solved(side):
        equation = fp.Equation(drift=[f"{side * speed}*(1 + {wobble}*cos(3*x))"], diffusion=10**log_noise)
        start = f"abs(x - {side * mean}) < 0.3"
        return fp.evolve(fp.Grid(x=fp.Axis(-1, 1, cells=40)), equation, start, end=0.7, frames=3)

    run, mirrored = solved(1), solved(-1)
    assert run.density.min() >= 0
    assert run.density @ run.volume == approx(1, abs=1e-12)
    assert (np.abs(run.density - mirrored.density[:, ::-1]) @ run.volume).max() < 1e-6


def test_a_run_from_before_the_blend_starts_again():
    def run():
        grid, start = fp.Grid(x=fp.Axis(-1, 3, cells=60)), fp.Gaussian(mean=[0], std=0.2)
        return fp.evolve(
            grid, fp.Equation(drift=[1], diffusion=1e-3), start, end=1, frames=3, output="a.h5", resume=True
        )

    whole = np.array(run().density)
    with h5py.File("a.h5", "r+") as file:
        assert file.attrs.pop("flux") == "weak noise"
        file.attrs["status"], file["frames_done"][()], file["density"][1] = "running", 2, 0
    with pytest.warns(UserWarning, match="a.1.h5"):
        assert run().density == approx(whole)


def test_a_table_moves_a_cold_density_as_its_formula_does():
    x = np.linspace(-1, 3, 201)[1::2]
    cold = fp.Equation(potential=-np.cos(x), temperature=1e-7)
    run = fp.evolve(fp.Grid(x=fp.Axis(-1, 3, cells=100)), cold, fp.Gaussian(mean=[1.8], std=0.2), at=[0, 1])
    before = np.e * np.tan(x / 2)  # along x′ = −sin x, tan(x/2) decays as exp(−t)
    expected = stats.norm.pdf(2 * np.arctan(before), 1.8, 0.2) * np.e / np.cos(x / 2) ** 2 / (1 + before**2)
    assert np.abs(run.density[1] - expected) @ run.volume == approx(run.error[1], rel=0.5)
    assert run.error[1] < 3e-3


def disc(cells):
    return fp.Grid(
        coordinates="polar", r=fp.Axis(0, 2, cells=cells), a=fp.Axis(0, "2*pi", cells=2 * cells, periodic=True)
    )


def test_a_blob_crosses_the_pole_of_a_disc():
    blob, wind = "exp(-((r*cos(a) + 0.7)^2 + (r*sin(a))^2)/0.08)", ["cos(a)", "-sin(a)"]
    run = fp.evolve(disc(32), fp.Equation(drift=wind, diffusion=1e-3), blob, at=[0, 1.4])
    x, y, spread = run.r[:, None] * np.cos(run.a), run.r[:, None] * np.sin(run.a), (0.04 + 2.8e-3) ** 0.5
    expected = stats.norm.pdf(x, 0.7, spread) * stats.norm.pdf(y, 0, spread)
    assert np.sum(np.abs(run.density[1] - expected) * run.volume) == approx(run.error[1], rel=0.5)
    assert run.error[1] < 0.02


def test_mass_that_gathers_at_a_pole_keeps_the_plain_flux_where_steps_would_crawl():
    well = fp.Equation(potential="r^2/2", temperature=0.01)
    assert "flux" not in fp.evolve(disc(64), well, "exp(-(r - 1)^2/0.08)", at=[0, 6]).attrs


def test_the_time_to_leave_a_limit_cycle():
    hopf = fp.Equation(drift=["x*(1 - x^2 - y^2) - 2*y", "y*(1 - x^2 - y^2) + 2*x"], diffusion=0.02)
    run = fp.steady_state(box(72, 1.5), hopf, analysis={"target": "hypot(x, y) > 1.25"})
    radial = exact.passage_time(lambda r: (r * r - 1) ** 2 / 4 - 0.02 * np.log(r), 0.02, 1e-9, 1e-9, 1.25)
    assert run.longest_passage_time == approx(radial, abs=min(0.1 * radial, 2 * run.longest_passage_time_error))


def test_a_barrier_that_is_crossed_aslant_has_the_rate_of_eyring_and_kramers():
    wells = fp.Equation(drift=["x - x^3 - 2*y", "-y + 2*(x^3 - x)"], diffusion=0.02)
    grid = fp.Grid(x=fp.Axis(-1.6, 1.6, cells=80), y=fp.Axis(-1.1, 1.1, cells=64))
    run = fp.steady_state(grid, wells, analysis={"eigenvalues": 2})
    assert run.eigenvalues[1] == approx(10**0.5 / np.pi * np.exp(-0.25 / 0.02), rel=0.1)
