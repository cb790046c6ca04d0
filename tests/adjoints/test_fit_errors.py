"""The errors of fitted values, against the Gaussians of a quadratic well."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx
from scipy import linalg

import fpsolve as fp

WELL = fp.Equation(potential="k*(x - c)^2/2", beta=1)
START, GUESS, BEST = fp.Gaussian(mean=1, std=0.5), {"k": 1.2, "c": 0.3}, np.array([2, -0.5])


def law(k, c):
    return c + (1 - c) * np.exp(-k), 1 / k + (0.25 - 1 / k) * np.exp(-2 * k)


MEAN, VARIANCE = law(*BEST)
TARGET = fp.Gaussian(mean=MEAN, std=VARIANCE**0.5)


def kl(k, c):
    mean, variance = law(k, c)
    return (variance / VARIANCE - 1 - np.log(variance / VARIANCE) + (mean - MEAN) ** 2 / VARIANCE) / 2


def line(cells):
    return fp.Grid(x=fp.Axis(-5, 5, cells=cells))


def assert_covers(value, error, exact):
    miss = np.abs(value - exact)
    assert np.all(miss < 2 * error) and np.all(error < 10 * miss)


@pytest.mark.parametrize(("cells", "guess"), [(16, GUESS), (101, GUESS), (100, {"k": 2, "c": -0.5})])
def test_the_grid_shifts_the_fitted_values(cells, guess):
    found = fp.fit(line(cells), WELL, START, TARGET, end=1, parameters=guess, frames=2)
    assert_covers(found.fit_parameters[-1], found.fit_parameters_error[-1], BEST)
    assert_covers(found.fit_loss[-1], found.fit_loss_error[-1], kl(*found.fit_parameters[-1]))
    assert np.all(np.abs(found.fit_parameters - BEST) < 2 * found.fit_parameters_error)
    assert found.fit_gradient_error.shape == found.fit_gradient.shape


def test_the_loss_and_the_gradient_with_no_fit():
    found = fp.fit(line(60), WELL, START, TARGET, end=1, parameters=GUESS, iterations=1, frames=2)
    values = np.array([*GUESS.values()])
    slopes = [(kl(*(values + step)) - kl(*(values - step))) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert_covers(found.fit_loss[0], found.fit_loss_error[0], kl(*values))
    assert_covers(found.fit_gradient[0], found.fit_gradient_error[0], slopes)
    assert np.isinf(found.fit_parameters_error).all()


@pytest.mark.parametrize("is_array", [False, True])
def test_a_cut_in_the_velocity_shifts_a_fitted_friction(is_array):
    """A Maxwellian that starts off the well's centre keeps its shape, and its mean is a damped oscillator."""
    grid = fp.Grid(x=fp.Axis(-4, 6, cells=24), v=fp.Axis(-3, 3, cells=24))
    kramers = fp.Equation(potential="x^2/2", beta=1, velocities={"x": "v"}, friction="g")
    mean = linalg.expm(np.array([[0, 1], [-1, -1]])) @ [2, 0]
    x, v = np.linspace(-4, 6, 49)[1::2, None], np.linspace(-3, 3, 49)[1::2]
    target = np.exp(-((x - mean[0]) ** 2 + (v - mean[1]) ** 2) / 2) if is_array else fp.Gaussian(mean=mean, std=1)
    start = fp.Gaussian(mean=[2, 0], std=1)
    found = fp.fit(grid, kramers, start, target, end=1, parameters={"g": 1}, loss="l2", frames=2)
    assert_covers(found.fit_parameters[-1], found.fit_parameters_error[-1], 1)


def test_the_cut_of_an_infinite_range_shifts_the_fitted_values():
    """The likeliest Gaussian has the target's variance, some of which lies in a faint, wide part beyond the cut."""
    grid, noisy = fp.Grid(x=fp.Axis("-inf", "inf", cells=60)), fp.Equation(drift=["-x"], diffusion="s")
    target, best = "exp(-x^2/2) + 1e-3*exp(-x^2/8)", (1 + 8e-3) / (1 + 2e-3)
    found = fp.fit(grid, noisy, fp.Gaussian(mean=0, std=1), target, end=9, parameters={"s": 1}, loss="likelihood")
    assert_covers(found.fit_parameters[-1], found.fit_parameters_error[-1], best)


def test_what_the_optimiser_has_left_counts():
    with pytest.raises(fp.SolverError) as stopped:
        fp.fit(line(400), WELL, START, TARGET, end=1, parameters=GUESS, iterations=6, frames=2)
    found = stopped.value.result
    assert_covers(found.fit_parameters[-1], found.fit_parameters_error[-1], BEST)
    assert_covers(found.fit_loss[-1], found.fit_loss_error[-1], 0)


def test_values_that_the_loss_does_not_determine():
    equation = fp.Equation(potential="a*b*(x - c)^2/2", beta=1)
    found = fp.fit(line(100), equation, START, TARGET, end=1, parameters={"a": 1, "b": 1.3, "c": 0}, frames=2)
    assert np.isinf(found.fit_parameters_error[-1, :2]).all()
    assert_covers(found.fit_parameters[-1, 2], found.fit_parameters_error[-1, 2], -0.5)


def test_the_binning_of_samples_counts():
    samples = np.random.default_rng(0).normal(size=100_000)
    samples = MEAN + VARIANCE**0.5 * (samples - samples.mean()) / samples.std()
    found = fp.fit(line(40), WELL, START, samples=samples, end=1, parameters=GUESS, frames=2)
    assert found.fit_parameters_error[-1] == approx(1.5 * np.abs(found.fit_parameters[-1] - BEST), rel=0.4)


def test_a_loss_of_ones_own_sees_only_its_own_cells():
    (x,) = line(100).centres

    def loss(density):
        misses = 0.1 * np.array([x, x**2]) @ density - [MEAN, MEAN**2 + VARIANCE]
        return 1 + misses @ misses, 0.2 * misses @ [x, x**2]

    found = fp.fit(line(100), WELL, START, end=1, parameters=GUESS, loss=loss, frames=2)
    assert_covers(found.fit_parameters[-1], found.fit_parameters_error[-1], BEST)


@pytest.mark.parametrize(
    ("domain", "width"),
    [(fp.Grid(x=fp.Axis(0, 1.3, cells=64), inside="x < 1.007"), 1.007), (fp.Mesh(*shapes.block(8, 8)), 1)],
    ids=["staircase", "mesh"],
)
def test_a_diffusion_between_walls(domain, width):
    ends = (f"1 + {0.8 * np.exp(-d * (np.pi / width) ** 2)}*cos(pi*x/{width})" for d in (0, 0.1))
    found = fp.fit(domain, lambda d: fp.Equation(diffusion=d), *ends, end=1, parameters={"d": 0.3}, frames=2)
    assert_covers(found.fit_parameters[-1], found.fit_parameters_error[-1], 0.1)
