"""Schrödinger bridges, against closed forms for Gaussians and against a spectral method."""

import numpy as np
import pytest
import scipy.linalg as la
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial import Delaunay
from scipy.stats import multivariate_normal

import fpsolve as fp
from fpsolve.problems.bridge import refinement
from fpsolve.transport.bridge import sinkhorn
from fpsolve.transport.bridge.uniformisation import Links, Uniformisation

LINE, UNIT = fp.Grid(x=fp.Axis(-5, 9, cells=200)), fp.Grid(x=fp.Axis(0, 1, cells=24))
ENDS = fp.Gaussian(mean=-1, std=0.5), fp.Gaussian(mean=2, std=1)
IN_PLANE = fp.Gaussian(mean=(-0.6, 0), std=0.5), fp.Gaussian(mean=(0.6, 0.3), std=0.6)
AXIS = fp.Axis(-4, 4, cells=40)


@pytest.fixture(autouse=True)
def _little_refinement(monkeypatch):
    """It keeps the tests quick, and tries the errors on coarser cells than a user would get."""
    monkeypatch.setattr(refinement, "_CHEAP", 2e6)
    monkeypatch.setattr(refinement, "_MODERATE", 5e6)


def gaussian_bridge(drift, diffusion, ends, end, time):
    """Under dX = drift X dt + √(2 diffusion) dB: the cost, and the law and the control at a time before the end.

    ψ and ψ̂ are Gaussian too, so Sinkhorn's iteration runs on the precision of the joint law of the two ends.
    """
    drift, diffusion = np.atleast_2d(drift, diffusion)
    (m0, c0), (m1, c1) = ((np.array(each.mean), each.root() @ each.root().T) for each in ends)
    n = len(drift)

    def step(span):
        block = la.expm(span * np.block([[drift, 2 * diffusion], [0 * drift, -drift.T]]))
        return block[:n, :n], block[:n, n:] @ block[:n, :n].T

    (flow, noise), (before, so_far), (after, to_come) = step(end), step(time), step(end - time)
    pull, spread = la.solve(noise, flow), c1
    for _ in range(1000):  # the end's covariance, given the start
        spread = la.inv(la.inv(c1) + pull @ la.inv(la.inv(c0) + pull.T @ spread @ pull) @ pull.T)
    slope = spread @ pull
    misses = np.outer(m1 - flow @ m0, m1 - flow @ m0) + (slope - flow) @ c0 @ (slope - flow).T + spread
    cost = (np.trace(la.solve(noise, misses)) - n + np.log(la.det(noise) / la.det(spread))) / 2
    gain, joint = so_far @ after.T @ la.inv(noise), np.block([[c0, c0 @ slope.T], [slope @ c0, c1]])
    mix = np.hstack([before - gain @ flow, gain])
    mean, covariance = mix @ np.r_[m0, m1], mix @ joint @ mix.T + so_far - gain @ after @ so_far

    def control(x):
        arrival = m1 + (x - mean) @ la.solve(covariance, mix @ joint[:, n:])
        return (arrival - x @ after.T) @ la.solve(to_come, after) @ (2 * diffusion)

    return cost, multivariate_normal(mean, covariance), control


def assert_within_errors(result, drift, diffusion, ends, tolerance):
    """In the middle frame. The domain cuts the tails, which the slack allows for."""
    cost, law, control = gaussian_bridge(drift, diffusion, ends, *result.time[[2, 1]])
    points = result.sampled_domain.space.points
    masses = law.pdf(points) * result.volume
    assert abs(result.cost - cost) - 1e-7 < result.cost_error < tolerance * cost
    assert np.abs(result.density[1] * result.volume - masses).sum() < result.error[1] < 10 * tolerance
    assert (
        np.sum(masses[..., None] * (result.control[1] - control(points)) ** 2) ** 0.5 < result.control_error[1] + 1e-5
    )
    assert (np.abs(result.mean[1] - law.mean) < result.mean_error[1]).all()
    assert (np.abs(result.covariance[1] - law.cov) < result.covariance_error[1]).all()
    assert fp.check(result).passed


@pytest.mark.parametrize(
    ("stiffness", "diffusion", "end", "tolerance"),
    [(0, 0.3, 1, 1e-6), (0, 0.002, 1, 1e-4), (1, 0.05, 1, 6e-3), (1, 1, 60, 3e-3)],
)
def test_gaussians_on_a_line(stiffness, diffusion, end, tolerance):
    result = fp.bridge(
        LINE, fp.Equation(diffusion=diffusion, drift=[f"-{stiffness}*x" if stiffness else 0]), *ENDS, end=end, frames=3
    )
    if end > 10:  # the ends forget each other, and Van Loan's exponential overflows
        assert abs(result.cost - 2) - 1e-6 < result.cost_error < tolerance
    else:
        assert_within_errors(result, -stiffness, diffusion, ENDS, tolerance)


def test_the_tilt_removes_the_bias_of_the_lattice():
    result = fp.bridge(LINE, fp.Equation(diffusion=0.05, drift=[1e-9]), *ENDS, end=1, frames=2)
    peclet = 3 * 14 / int(result.attrs["solved_on"].split()[0].replace(",", "")) / (2 * 0.05)
    assert result.cost == approx(gaussian_bridge(0, 0.05, ENDS, 1, 0.5)[0], rel=peclet**2 / 12 / 20)


@pytest.mark.parametrize(
    ("drift", "diffusion", "inside"),
    [
        ([[-1, 1], [-1, -1]], [[0.5, 0.2], [0.2, 0.4]], None),
        ([[-1, 0], [0, -1]], [[0.5, 0], [0, 0.5]], "hypot(x, y) < 3.9"),
    ],
)
def test_a_matrix_and_cut_cells(drift, diffusion, inside):
    equation = fp.Equation(drift=[f"{a}*x + {b}*y" for a, b in drift], diffusion=diffusion)
    result = fp.bridge(fp.Grid(x=AXIS, y=AXIS, inside=inside), equation, *IN_PLANE, end=0.5, frames=3)
    assert_within_errors(result, drift, diffusion, IN_PLANE, 0.02)


def test_kramers_equation_is_steered_by_its_force_alone():
    equation = fp.Equation(velocities={"x": "v"}, potential="x^2/2", friction=1, beta=1)
    result = fp.bridge(fp.Grid(x=AXIS, v=fp.Axis(-5, 5, cells=32)), equation, *IN_PLANE, end=2, frames=3)
    assert_within_errors(result, [[0, 1], [-1, -1]], np.diag([0, 1]), IN_PLANE, 0.05)
    assert not result.control[..., 0].any()
    with pytest.raises(fp.InputError, match="must be symmetric about 0"):
        fp.bridge(fp.Grid(x=fp.Axis(0, 1, cells=16), v=fp.Axis(-4, 5, cells=16)), equation, *["exp(-v^2/2)"] * 2, end=1)


def test_on_a_mesh():
    points = np.mgrid[-3.5:3.5:15j, -3.5:3.5:15j].reshape(2, -1).T
    points += (np.abs(points).max(axis=1, keepdims=True) < 3.4) * np.random.default_rng(0).uniform(
        -0.1, 0.1, points.shape
    )
    result = fp.bridge(
        fp.Mesh(points, Delaunay(points).simplices), fp.Equation(diffusion=0.5), *IN_PLANE, end=1, frames=3
    )
    assert_within_errors(result, np.zeros((2, 2)), 0.5 * np.eye(2), IN_PLANE, 0.05)


def test_polar_coordinates_with_their_fast_cells():
    grid = fp.Grid(r=fp.Axis(0, 4, cells=24), theta=fp.Axis(0, 2 * np.pi, cells=48, periodic=True), coordinates="polar")
    ends = "exp(-2*(r^2 + 1.2*r*cos(theta)))", "exp(-(r^2 - 1.2*r*cos(theta) - 0.6*r*sin(theta))/0.72)"
    result = fp.bridge(grid, fp.Equation(diffusion=0.3), *ends, end=1, frames=2)
    assert (
        abs(result.cost - gaussian_bridge(np.zeros((2, 2)), 0.3 * np.eye(2), IN_PLANE, 1, 0.5)[0])
        < result.cost_error
        < 0.04
    )


def test_a_diffusion_in_t_only_changes_the_clock():
    result = fp.bridge(LINE, fp.Equation(diffusion="0.6*t"), *ENDS, end=1, frames=3, observables={"x2": "x^2"})
    cost, law, _ = gaussian_bridge(0, 0.3, ENDS, 1, 0.25)
    assert abs(result.cost - cost) < result.cost_error < 0.01
    assert abs(result.observed_x2[1] - law.mean**2 - law.cov) < result.observed_x2_error[1] < 0.01


def test_switching_adds_its_own_relative_entropy():
    ends = [fp.Density(gaussian=end, shares={state: 1}, mass=2) for end, state in zip(ENDS, "ab", strict=True)]
    model = {"states": {"a": {}, "b": {}}, "switching": {"a": {"b": 1}}, "end": 1, "frames": 3}
    result = fp.bridge(LINE, fp.Equation(diffusion=0.3), *ends, **model)
    cost = gaussian_bridge(0, 0.3, ENDS, 1, 0.5)[0] - np.log(1 - np.exp(-1))
    assert abs(result.cost - 2 * cost) < result.cost_error < 0.04
    assert result.population[1, 1] == approx(
        2 * (1 - np.exp(-0.5)) / (1 - np.exp(-1)), abs=result.population_error[1, 1]
    )
    with pytest.raises(fp.SolverError, match="no path"):
        fp.bridge(LINE, fp.Equation(diffusion=0.3), *ends[::-1], **model)


def test_from_a_point_on_an_infinite_line_to_an_accuracy():
    grid = fp.Grid(x=fp.Axis(-np.inf, np.inf))
    result = fp.bridge(
        grid, fp.Equation(diffusion=0.5), fp.Density(point=[-1]), ENDS[1], end=1, frames=3, accuracy=3e-3
    )
    assert abs(result.cost - 4.5) < result.cost_error < 0.01
    assert (
        np.abs(result.density[1] - multivariate_normal(0.5, 0.5).pdf(result.x)) @ result.volume < result.error[1] < 3e-3
    )


def spectral_cost(potential, temperature, start, target, end):
    """On [−2, 2], by Fourier collocation for the equivalent Schrödinger operator. The potential is a polynomial."""
    x, waves = np.linspace(-2, 2, 128, endpoint=False), 2 * np.pi * np.fft.fftfreq(128, 4 / 128)
    laplacian = la.circulant(np.fft.ifft(-(waves**2)).real)
    effective = potential.deriv()(x) ** 2 / (4 * temperature) - potential.deriv(2)(x) / 2
    roots = np.exp(-potential(x) / (2 * temperature))
    kernel = la.expm(end * (temperature * laplacian - np.diag(effective))).clip(1e-300) * roots / roots[:, None]
    (start, target), v = (each(x) / each(x).sum() for each in (start, target)), np.ones(128)
    for _ in range(200):
        v = target / (start / (kernel @ v) @ kernel)
    return target @ np.log(v) - start @ np.log(kernel @ v)


def test_over_a_barrier():
    ends = [lambda x, m=m: np.exp(-((x - m) ** 2) / 0.08) for m in (-1, 1)]
    equation = fp.Equation(potential="(x^2 - 1)^2", temperature=0.25)
    result = fp.bridge(fp.Grid(x=fp.Axis(-2, 2, cells=200)), equation, *ends, end=2, frames=2)
    exact = spectral_cost(np.polynomial.Polynomial([1, 0, -2, 0, 1]), 0.25, *ends, 2)
    assert abs(result.cost - exact) < result.cost_error < 2e-3


def test_a_sharp_target_costs_its_own_entropy():
    """After a long time on the unit interval, the cost is the target's divergence from the uniform density."""
    result = fp.bridge(UNIT, fp.Equation(diffusion=1), "x", "abs(x - 0.4) < 0.1234", end=5, frames=2)
    assert result.cost == approx(-np.log(0.2468), abs=1e-3)


@settings(max_examples=6)
@given(st.floats(-1, 1), st.floats(0.03, 1), st.floats(0.2, 0.8), st.booleans())
def test_a_reversible_bridge_is_the_same_backwards(slope, temperature, edge, is_flat):
    potential, ends = "0" if is_flat else f"{slope}*x", (f"x < {edge}", "1 + sin(5*x)")
    equation = fp.Equation(potential=potential, temperature=temperature)
    there, back = (fp.bridge(UNIT, equation, *each, end=0.5, frames=3) for each in (ends, ends[::-1]))
    assert there.density.min() >= 0 and there.density @ there.volume == approx(1, abs=1e-12)
    assert np.abs(there.density[1] - back.density[1]) @ there.volume < there.error[1] + back.error[1]


@pytest.mark.parametrize("cap", [np.inf, 0.5])
def test_uniformisation_keeps_its_relative_accuracy_beyond_the_range_of_floats(cap):
    """exp(pk) is an eigenvector of a walk, away from its ends."""
    cells, slope, span = np.arange(6000, dtype=np.int32), 0.3, 2000.0
    links = Links(cells[:-1], cells[1:], np.ones(5999), np.ones(5999))
    found = Uniformisation(links, links.exit_rates(6000), cells >= 0, cap)(slope * cells, span, transposed=False)
    rate = 2 * (np.cosh(slope) - 1)
    rate = rate if cap == np.inf else rate / (1 - rate / cap)
    assert found[1000:2000] - slope * cells[1000:2000] == approx(rate * span, rel=1e-9)


CASE = {
    "kind": "bridge",
    "grid": {"x": {"range": [0, 1], "cells": 24}},
    "equation": {"diffusion": 0.05},
    "initial": {"density": "exp(-6*x)"},
    "target": {"density": "exp(6*x)"},
    "time": {"end": 1},
}


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"equation": {"beta": 0}}, "equation"),
        ({"equation": None}, "equation"),
        ({"equation": {"beta": 1, "killing": 1}}, "equation.killing"),
        ({"equation": {"beta": 1, "source": 1}}, "equation.source"),
        ({"equation": {"beta": 1, "internal_energy": "p^2"}}, "equation"),
        ({"boundary": {"x_low": "absorbing"}}, "boundary.x_low"),
        ({"boundary": {"x_low": {"kind": "reflecting", "at": "t/9"}}}, "boundary.x_low"),
        ({"target": {"density": "1", "mass": 2}}, "target.mass"),
        ({"target": {"point": [0.5]}}, "target.point"),
        ({"target": None}, "target"),
        ({"time": None}, "time"),
        ({"time": {"at": [0]}}, "time.at"),
        ({"particles": {"count": 9}}, "particles"),
        ({"analysis": {"eigenvalues": 2}}, "analysis"),
        ({"grid": {"cost": {"range": [0, 1], "cells": 9}}}, "grid.cost"),
        ({"grid": CASE["grid"] | {"inside": "abs(x - 0.5) > 0.1"}}, "target"),
    ],
)
def test_refusals(change, key):
    with pytest.raises(fp.InputError) as refusal:
        fp.run({name: value for name, value in (CASE | change).items() if value is not None})
    assert refusal.value.key.startswith(key)


def test_it_gives_up_rather_than_be_wrong(monkeypatch):
    with pytest.raises(fp.SolverError, match="too coarse"):
        fp.run(CASE | {"equation": {"diffusion": 1e-12}})
    monkeypatch.setattr(sinkhorn, "_PATIENCE", -2)
    monkeypatch.setattr(sinkhorn, "_GAIN", 1e-9)
    with pytest.raises(fp.SolverError, match="has not converged"):
        fp.run(CASE)


@pytest.mark.parametrize(
    ("check", "dataset", "factor"),
    [
        ("mass", "density", 1.01),
        ("endpoints", "ends/target", 1.01),
        ("cost_monotone", "cost", 1.01),
        ("girsanov", "control", 1.3),
        ("resolved", "cost_error", 1e9),
    ],
)
def test_each_check_can_fail(check, dataset, factor):
    result = fp.run(CASE)
    assert len(result.time) == 17 and fp.check(result).checks[check].passed
    result.datasets[dataset] = factor * result.datasets[dataset]
    assert fp.check(result).checks[check].passed is False


def test_a_run_resumes_and_exports(program):
    import h5py

    whole = fp.run(CASE, output="bridge.h5")
    control = np.array(whole.control)
    with h5py.File("bridge.h5", "r+") as file:
        file["frames_done"][()], file["control"][5:], file.attrs["status"] = 5, np.nan, "interrupted"
    assert fp.check("bridge.h5").checks["endpoints"].passed
    assert np.array_equal(fp.run(CASE, output="bridge.h5", resume=True).control, control)
    program("export", "bridge.h5", "-o", "bridge.npz")
    assert np.array_equal(np.load("bridge.npz")["control"], control)


def test_a_time_so_long_that_round_off_hides_the_bridge_is_named():
    with pytest.raises(fp.SolverError, match=r"time\.end: .* round-off"):
        fp.bridge(UNIT, fp.Equation(potential="x^2", beta=1), "1 + x", "2 - x", end=1e30)


def test_separate_regions_may_differ_by_their_sampling():
    halves, heat = fp.Grid(x=fp.Axis(-1.137, 1.137, cells=30), inside="abs(x) > 0.137"), fp.Equation(beta=1)
    result = fp.bridge(halves, heat, "1", "where(x < 0, 3*(x + 1.137)^2, 1)", end=0.3, frames=3)
    assert np.all(np.abs(2 * result.density[:, :15] @ result.volume[:15] - 1) < result.error)
    with pytest.raises(fp.InputError, match="no mass enters or leaves"):
        fp.bridge(halves, heat, "1", "where(x < 0, 3.2*(x + 1.137)^2, 1)", end=0.3)
