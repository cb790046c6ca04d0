"""Fits of equations that have no adjoint, against closed forms."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx
from scipy.integrate import quad

import fpsolve as fp


def line(reach, cells):
    return fp.Grid(x=fp.Axis(-reach, reach, cells=cells))


def barenblatt(age):
    """Of ∂tP = ∂xx P²."""
    return f"max({(3**0.5 / 8) ** (2 / 3)} - x^2/(12*{age}^(2/3)), 0)"


def assert_fitted(result, exact, widest):
    """The stated errors are about the true ones or more, and still small."""
    values, errors = result.fit_parameters[-1], result.fit_parameters_error[-1]
    assert result.attrs["fit_status"] == "converged"
    assert (np.abs(values - exact) <= 1.5 * errors).all()
    assert errors.max() < widest


@pytest.mark.parametrize(
    ("equation", "loss"), [({"internal_energy": "a*p^2"}, "w2"), ({"mobility": "2*a*p", "beta": 1}, "likelihood")]
)
def test_the_pace_of_a_porous_medium_is_found_from_barenblatts_solution(equation, loss):
    ends = barenblatt(0.2), barenblatt(0.9)
    result = fp.fit(line(3, 50), fp.Equation(**equation), *ends, end=1, parameters={"a": 0.55}, loss=loss)
    assert_fitted(result, 0.7, 0.03)


def test_a_well_and_an_interaction_are_told_apart_by_the_mean_and_the_variance():
    """The mean relaxes at the rate k, and the variance at 2(k + w)."""
    equation = fp.Equation(potential="k*x^2/2", interaction="w*r^2/2", beta=1)
    target = fp.Gaussian(mean=[np.exp(-0.8)], std=np.sqrt(1 / 1.4 + (0.25 - 1 / 1.4) * np.exp(-2.8)))
    result = fp.fit(line(5, 60), equation, fp.Gaussian(mean=[1], std=0.5), target, end=1, parameters={"k": 0.6, "w": 1})
    assert_fitted(result, [0.8, 0.6], 0.01)
    assert fp.check(result).passed


def test_growth_and_diffusion_are_found_from_a_fisher_wave():
    """It is that of Ablowitz and Zeppetella."""

    def wave(time):
        def density(x):
            return (1 + np.exp(x / 6**0.5 - 5 * time / 6)) ** -2

        return fp.Density(density=density, mass=quad(density, -25, 25)[0])

    equation, first = fp.Equation(diffusion="D", source="g*p*(1 - p)"), {"g": 0.9, "D": 1.2}
    assert_fitted(fp.fit(line(25, 80), equation, wave(0), wave(2), end=2, parameters=first, loss="l2"), 1, 0.01)


def test_the_gradient_is_that_of_logistic_growth_whatever_steps_a_rate_needs():
    """An even density of 0.1 becomes P = 1/(1 + 9 exp(−g)), and this loss is its mass."""
    for rate in (0.5, 4.0):
        loss, gradient = fp.loss_gradient(
            line(5, 100),
            fp.Equation(diffusion=1, source="g*p*(1 - p)"),
            "1",
            end=1,
            parameters={"g": rate},
            loss=lambda p: (p.mean(), np.full(100, 0.01)),
        )
        exact = 1 / (1 + 9 * np.exp(-rate))
        assert (loss, gradient["g"]) == approx((exact, exact * (1 - exact)), rel=5e-3)


def test_the_place_of_reinjection_is_found_from_the_steady_state():
    wall, grid = {"x_high": {"kind": "absorbing", "reinject": ["s"]}}, fp.Grid(x=fp.Axis(0, 1, cells=12))
    ends, options = ("min(1 - x, 0.5)",) * 2, {"parameters": {"s": 0.47}, "loss": "l2", "boundary": wall}
    assert fp.fit(grid, fp.Equation(diffusion=1), *ends, end=0.2, **options).fit_parameters[-1] == approx(0.5, abs=1e-4)


def test_a_rotation_without_noise_is_fitted_on_a_mesh():
    start, target = (fp.Gaussian(mean=0.4 * np.array([np.cos(a), np.sin(a)]), std=0.2) for a in (0, 0.5))
    equation, mesh = fp.Equation(drift=["-a*y", "a*x"], beta=0), fp.Mesh(*shapes.disc(10))
    assert_fitted(fp.fit(mesh, equation, start, target, end=0.5, parameters={"a": 0.8}, loss="l2"), 1, 0.05)


def test_a_whole_potential_needs_an_adjoint():
    equation = fp.Equation(potential="x^2", internal_energy="p^2")
    with pytest.raises(fp.InputError, match="name its parameters") as caught:
        fp.fit(line(3, 30), equation, "1", "1", end=1, potential=True)
    assert caught.value.key == "fit.potential"
