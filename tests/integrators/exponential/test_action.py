"""The evolution on one grid, against dense matrices and the properties that it must keep."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import cumulative_simpson, simpson

import fpsolve as fp
from fpsolve.generators.domain import Domain
from fpsolve.generators.symmetrised import SymmetrisedGenerator, gradient_generator
from fpsolve.integrators.exponential.action import exponential_action
from fpsolve.integrators.exponential.chebyshev import Chebyshev
from fpsolve.integrators.exponential.cropping import Cropping
from fpsolve.integrators.exponential.method_choice import MethodChoice
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.integrators.exponential.recurrence import Layout
from fpsolve.integrators.exponential.shift_invert import ArnoldiAlone
from fpsolve.mesh.lattice import Lattice, Line
from tests import exact
from tests.integrators.exponential.methods import METHODS


@st.composite
def problems(draw):
    """Rough and steep potentials, with walls, on uneven and periodic grids of one to four dimensions."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    ndim = draw(st.integers(1, 4))
    shape = random.integers(1, [120, 13, 6, 4][ndim - 1], ndim, endpoint=True)
    edges = [np.cumsum(random.uniform(0.3, 1, count + 1)) * 4 / count - 1 for count in shape]
    periodic = [draw(st.booleans()) for _ in shape]
    centres = grid_of(edges, periodic).centres
    potential = random.normal(size=shape) * draw(st.sampled_from([0, 1]))
    potential += sum(x ** draw(st.sampled_from([1, 2, 8])) for x in centres)
    potential[(random.random(shape) < draw(st.sampled_from([0, 0.2]))) & (potential > potential.min())] = np.inf
    start = random.random(shape) ** draw(st.sampled_from([1, 30]))
    start.flat[potential.argmin()] += 0.01
    return edges, periodic, potential, 10 ** random.uniform(-1.7, 1), start


def grid_of(edges, periodic):
    return fp.Grid(**{name: fp.Axis(edges=e, periodic=p) for name, e, p in zip("xyzw", edges, periodic, strict=False)})


def evolve(edges, periodic, potential, temperature, start, times=(0, 0.05, 1)):
    equation = fp.Equation(potential=potential, temperature=temperature)
    result = fp.evolve(grid_of(edges, periodic), equation, start, at=times)
    assume(result.attrs["method"] == "exponential")  # a smooth, steep potential takes the steps for weak noise
    return result


def assert_matches_dense(problem, times):
    result = evolve(*problem, times)
    rates, masses = exact.chain(*problem[:4]), np.array(list(result.masses()))
    start = (problem[4] * result.volume).ravel()
    for time, frame in zip(times, masses, strict=True):
        assert np.abs(frame - start / start.sum() @ exact.transitions(rates, time)).sum() < 2e-9
    assert masses.min() >= 0
    assert masses.sum(axis=1) == approx(1, abs=1e-12)
    return result


@settings(max_examples=80)
@given(problems(), st.sampled_from([(0, 0.1, 0.2, 0.3), (1e-4, 0.3, 50, 1e7, 1e20)]))
def test_any_problem_matches_a_dense_exponential_and_passes_its_checks(problem, times):
    report = fp.check(assert_matches_dense(problem, times))
    # The theorems hold on any cells, however few.
    assert all(verdict.passed is not False or name == "resolved" for name, verdict in report.checks.items()), report


def discretised(grid, potential, temperature, start):
    """From functions of the centres: the domain, and the start's masses."""
    lattice = grid.lattice()
    domain = Domain(lattice, np.ravel(potential(*grid.centres)), temperature)
    masses = np.ravel(start(*grid.centres)) * domain.volumes
    return domain, masses / masses.sum()


def frames(domain, start, times, method=None):
    """`method` is made from the generator and its stationary distribution."""
    generator, limit = gradient_generator(domain), domain.equilibrium(start).masses
    chosen = method and method(generator, Stationary(limit, is_subtracted=True))
    return next(exponential_action(generator, start, limit, np.array(times, float), len(times), method=chosen))


@pytest.mark.parametrize("method", METHODS)
@given(problem=problems())
def test_each_method_is_right_by_itself(method, problem):
    edges, periodic, potential, temperature, density = problem
    domain, start = discretised(grid_of(edges, periodic), lambda *_: potential, temperature, lambda *_: density)
    rates, times = exact.chain(*problem[:4]), np.array([0.002, 0.004, 0.01])
    times *= min(1, 1e6 / max(rates.max(), 1))
    found = frames(domain, start, times, lambda generator, _: METHODS[method](generator))
    assert np.abs(found - [start @ exact.transitions(rates, time) for time in times]).sum(axis=1).max() < 2e-9


@pytest.mark.parametrize("periodic", [False, True])
def test_the_methods_agree_on_a_large_steep_problem(periodic):
    """Here the series caps the rates of far cells, meets growth, sweeps in cache and splits over threads."""
    grid = fp.Grid(x=fp.Axis(-5, 5, cells=240, periodic=periodic), y=fp.Axis(-4, 4, cells=220))
    problem = discretised(grid, lambda x, y: (x**2 - 1) ** 2 + y**2, 0.4, lambda x, y: bump(x - 2, y + 1))
    dear = SimpleNamespace(plan=lambda spans: (spans, 1e3))

    def series(generator, stationary):
        return MethodChoice(Chebyshev(generator, stationary, layout=Layout(2)), [dear])

    one, other = (
        frames(*problem, [0.2, 0.6, 1], each) for each in (series, lambda generator, _: ArnoldiAlone(generator))
    )
    assert np.abs(one - other).sum(axis=1).max() < 1e-9


def bump(*offsets):
    return np.exp(-3 * sum(x**2 for x in offsets))


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_bands_and_threads_change_nothing(lean, symmetric):
    lattice = Lattice(tuple(Line(name, np.arange(n + 1.0)) for name, n in zip("xyz", (24, 40, 30), strict=True)))
    potential, start = np.random.default_rng(0).random((2, lattice.size))
    domain, start, times = Domain(lattice, potential, 1), start / start.sum(), np.array([1.0, 3])
    plain = next(exponential_action(domain.generator, start, None, times, 2))
    generator = SymmetrisedGenerator(domain) if symmetric else domain.generator
    series = Chebyshev(generator, None, rows=4 if lean else None, layout=Layout(threads=2, band=200))
    assert np.abs(next(exponential_action(generator, start, None, times, 2, method=series)) - plain).sum() < 1e-12


@given(problems())
def test_gibbs_is_steady(problem):
    potential, temperature = problem[2:4]
    result = evolve(*problem[:4], np.exp((potential.min() - potential) / temperature))
    assert np.sum(np.abs(result.density - result.density[0]) * result.volume) < 1e-11


@given(problems())
def test_a_mirror_and_a_swap_of_axes_change_nothing(problem):
    edges, periodic, potential, temperature, start = problem
    turned = evolve(
        [-e[::-1] for e in edges[::-1]], periodic[::-1], np.flip(potential).T, temperature, np.flip(start).T
    )
    result = evolve(*problem)
    assert np.sum(np.abs(np.flip(turned.density[-1].T) - result.density[-1]) * result.volume) < 2e-9


@given(problems(), st.sampled_from([1e-9, 1e6]), st.sampled_from([1e-21, 1e3]))
def test_units_change_nothing(problem, length, energy):
    edges, periodic, potential, temperature, start = problem
    times = np.array([0, 0.05, 1]) * length**2 / energy
    scaled = evolve([e * length for e in edges], periodic, potential * energy, temperature * energy, start, times)
    result = evolve(*problem)
    assert np.abs(scaled.density * scaled.volume - result.density * result.volume).sum() < 4e-9


@pytest.mark.parametrize("barrier", [25, 60])
def test_escape_over_a_high_barrier_follows_the_quadrature(barrier):
    x = np.linspace(-1.8, 0.9, 100_001)
    energy = barrier * (x**2 - 1) ** 2
    inner = np.exp(energy) * cumulative_simpson(np.exp(-energy), x=x, initial=0)
    rate = 2 / barrier / simpson(inner[x > -1], x=x[x > -1])
    grid = fp.Grid(x=fp.Axis(-1.8, 1.8, cells=400), y=fp.Axis(-1, 1, cells=6))
    equation = fp.Equation(potential="(x^2 - 1)^2", temperature=1 / barrier)
    result = fp.evolve(grid, equation, "x < -0.8", end=2 / rate, frames=5)
    escaped = (result.density * result.volume)[:, result.x > 0].sum(axis=(1, 2))
    assert escaped == approx(-np.expm1(-rate * result.time) / 2, abs=1e-3)
    assert fp.check(result).spectral_gap == approx(rate, rel=2e-3)


def test_the_frames_asked_for_do_not_change_the_answer():
    grid = fp.Grid(x=fp.Axis(-2, 2, cells=90), y=fp.Axis(-2, 2, cells=80))
    equation, start = fp.Equation(potential="(x^2 - 1)^2 + y^2", beta=0.15), fp.Gaussian(mean=(0.9, 0.2), std=0.1)
    few, many = (fp.evolve(grid, equation, start, end=3, frames=frames) for frames in (2, 200))
    assert np.sum(np.abs(few.density[-1] - many.density[-1]) * few.volume) < 1e-9


def test_a_start_on_a_very_steep_wall_leaves_no_trace_in_kl():
    equation = fp.Equation(potential="x^-12 - x^-6", temperature=0.2)
    result = fp.evolve(fp.Grid(x=fp.Axis(0, 3, cells=300)), equation, "1", end=400, frames=21)
    assert result.kl[0] > 1e20
    assert result.kl[-1] < 1e-8
    assert fp.check(result).passed


def test_a_large_grid_settles_without_an_elimination():
    grid = fp.Grid(**dict.fromkeys("xyzw", fp.Axis(-3, 3, cells=16)))
    domain, start = discretised(
        grid, lambda *x: sum(each**2 for each in x), 1, lambda x, *others: (x > 0) * bump(*others)
    )
    limit = domain.equilibrium(start).masses
    choice = MethodChoice.of(gradient_generator(domain), Stationary(limit, is_subtracted=True))
    assert np.abs(frames(domain, start, [1e20], lambda *_: choice) - limit).sum() < 1e-11
    assert choice.latest is choice.series


def test_a_slow_problem_with_no_memory_for_an_elimination_says_so():
    problem = discretised(fp.Grid(x=fp.Axis(-2, 2, cells=99)), lambda x: (x**2 - 1) ** 2, 0.01, lambda x: x < 0)
    too_large = SimpleNamespace(plan=lambda spans: (spans, 1.0), fits=False, memory=5e12)
    with pytest.raises(fp.SolverError, match="GB of memory"):
        frames(*problem, [1e20], lambda *given: MethodChoice(Chebyshev(*given), [too_large], settling_seconds=0.05))


def test_a_solver_that_loses_mass_is_not_rescaled():
    problem = discretised(fp.Grid(x=fp.Axis(0, 1, cells=10)), np.zeros_like, 1, lambda x: x)
    leaky = SimpleNamespace(advance=lambda state, spans, _: [(spans[0], state + 1e-9)])
    with pytest.raises(fp.SolverError, match="lost mass"):
        frames(*problem, [1], lambda *_: leaky)


def test_observables_of_a_gaussian():
    hessian, temperature, mass = np.array([[2, 1], [1, 2.0]]), 0.5, 3
    grid = fp.Grid(x=fp.Axis(-4, 4, cells=160), y=fp.Axis(-4, 4, cells=150))
    start = fp.Density(gaussian=fp.Gaussian(mean=(1, -0.5), std=0.4), mass=mass)
    result = fp.evolve(grid, fp.Equation(potential="x^2 + x*y + y^2", temperature=temperature), start, at=[0.3])
    mean, covariance = exact.ornstein_uhlenbeck(hessian, temperature, [1, -0.5], 0.16, 0.3)
    precision = hessian / temperature
    ratio, excess = precision @ covariance, precision - np.linalg.inv(covariance)
    kl = (np.trace(ratio) - 2 + mean @ precision @ mean - math.log(np.linalg.det(ratio))) / 2
    log_z = math.log(2 * math.pi / np.linalg.det(precision) ** 0.5)
    assert result.mass == approx([mass])
    assert result.mean[0] == approx(mean, abs=1e-3)
    assert result.covariance[0] == approx(covariance, abs=1e-3)
    assert result.kl == approx([kl], rel=3e-3)
    assert result.fisher == approx([np.sum((precision @ mean) ** 2) + np.trace(excess @ covariance @ excess)], rel=3e-3)
    assert result.free_energy == approx([mass * temperature * (kl - log_z + math.log(mass))], rel=3e-3)


@pytest.mark.parametrize("wall", [0, np.inf])
def test_cropping_changes_no_frame(wall):
    def potential(x, y):
        return (x**2 - 1) ** 2 + y**4 / 2 + x * y + np.where((abs(y) < 0.2) & (x < 1), wall, 0)

    grid, times = fp.Grid(x=fp.Axis(-5, 5, cells=90), y=fp.Axis(-4, 4, cells=70)), [0.1, 1, 3, 1e4]
    domain, start = discretised(grid, potential, 0.5, lambda x, y: bump(x - 2, y - 1))
    stationary = Stationary(domain.equilibrium(start).masses, is_subtracted=True)
    cropping = Cropping(gradient_generator(domain), domain, stationary, times[-1])
    cropped = frames(domain, start, times, lambda *_: cropping)
    assert cropping.crop.lattice.size < 0.5 * 90 * 70
    assert np.abs(cropped - frames(domain, start, times)).sum(axis=1).max() < 2e-10


def test_terms_that_grow_late_as_the_mass_runs_off_a_hilltop():
    hill = fp.Equation(potential="-x^2/2", beta=1)
    result = fp.evolve(fp.Grid(x=fp.Axis(-49, 90, cells=1000)), hill, fp.Gaussian(mean=[2], std=0.5), end=3)
    assert result.mean[:, 0] == approx(2 * np.exp(result.time), rel=0.01)
    assert (np.abs(result.mean[:, 0] - 2 * np.exp(result.time)) <= 2 * result.mean_error[:, 0] + 1e-12).all()


@pytest.mark.parametrize("start", ["sin(pi*x)", "x*(1 - x)"])
def test_the_series_does_not_end_where_its_terms_pass_through_zero(start):
    # On a smooth start, two terms in a row can be tiny. The slowest mode is sin(πx/2).
    grid = fp.Grid(x=fp.Axis(0, 1, cells=200))
    result = fp.evolve(grid, fp.Equation(beta=1), start, end=0.3, frames=11, boundary={"x_low": "absorbing"})
    assert result.mass + result.absorbed_x_low == approx(1, abs=1e-10)
    assert result.outflow_x_low[-1] / result.mass[-1] == approx(math.pi**2 / 4, rel=1e-2)
