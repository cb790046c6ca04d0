"""`fpsolve.jax`: its frames, errors and gradients against closed forms and differences."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import fpsolve as fp
import fpsolve.jax
from fpsolve.devices.formulas import summands
from fpsolve.expressions.formula import FUNCTIONS, Formula
from fpsolve.fields.field import FormulaField
from fpsolve.jax import evolve

GRID = fp.Grid(x=fp.Axis(-6, 6, cells=96))
X = np.linspace(-6, 6, 193)[1::2]


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def gaussian(mean, variance):
    return jnp.exp(-((X - mean) ** 2) / (2 * variance)) / jnp.sqrt(2 * np.pi * variance)


def test_the_error_covers_the_cells_and_the_steps():
    found = jax.jit(
        lambda: evolve(
            GRID, gaussian(0, 0.5), [0.5, 2], drift=[lambda x, t: jnp.sin(3 * t) - x], diffusion=0.5, steps=2
        )
    )()
    means = [(np.sin(3 * t) - 3 * np.cos(3 * t) + 3 * np.exp(-t)) / 10 for t in (0.5, 2)]
    misses = np.array(
        [abs(each - gaussian(mean, 0.5)).sum() / 8 for each, mean in zip(found.density, means, strict=True)]
    )
    assert (misses < 1.2 * found.error).all() and (found.error < 4 * misses).all()


def test_the_gradient_by_every_coefficient_is_that_of_the_frames():
    """The drift is strong enough for more substeps than the checkpoints hold, and vanishes on a face."""

    def loss(p):
        coefficients = {"diffusion": p[1] * (1 + X**2 / 20), "killing": p[2] * X**2 / 50, "source": p[3]}
        found = evolve(
            GRID, gaussian(p[4], 0.3), [0.2, 40], drift=lambda x: [-p[0] * x], absorbing=["x_low"], **coefficients
        )
        return (found.density**2).sum()

    both, p = jax.jit(jax.value_and_grad(loss)), np.array([3.0, 0.3, 1.0, 0.01, 2.0])
    differences = [(both(p + step)[0] - both(p - step)[0]) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert both(p)[1] == approx(np.array(differences), rel=1e-5)
    assert np.isnan(both(p * [1, -1, 1, 1, 1])[0]) and np.isnan(both(p * [1e12, 1, 1, 1, 1])[0])


def test_the_examples_run():
    assert doctest.testmod(fpsolve.jax, extraglobs={"fp": fp, "np": np}) == (0, 8)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"times": [1, 0.5]}, "times: must be"),
        ({"absorbing": ["x_hihg"]}, "x_high"),
        ({"drift": [1, 2]}, "one entry per axis"),
        ({"potential": np.zeros(5)}, "shape"),
        ({"potential": lambda x: x[:, None]}, "returns the shape"),
        ({"grid": fp.Grid(x=fp.Axis(0, 1, cells=9), inside="x > 0.5")}, "no obstacle"),
    ],
)
def test_refusals(options, complaint):
    with pytest.raises(fp.InputError, match=complaint):
        jax.eval_shape(lambda: evolve(**{"grid": GRID, "initial": 1.0, "times": [1]} | options))


def test_float32_is_refused():
    with jax.enable_x64(False), pytest.raises(fp.InputError, match="jax_enable_x64"):
        evolve(GRID, 1.0, [1])


def test_every_operation_of_a_formula_has_its_counterpart():
    texts = [f"{name}({', '.join(['x', 'y', '2'][: count or 3])})" for name, (_, count) in FUNCTIONS.items()]
    texts += ["0 < x <= y", "x != y or not x", "x and y", "x^y + x^-2", "2*(x - y)/3 - (-x)", "(x + y)*(x - y)/(1 + y)"]
    fields = [FormulaField(Formula(text), "xy") for text in texts]
    points = [np.array([[0.3], [0.7], [1.5]]), np.array([[0.7, 2.0]])]
    found = jax.jit(lambda points: [sum(summands(each, "xy", points, 0.0)) for each in fields])(points)
    for text, field, values in zip(texts, fields, found, strict=True):
        assert np.asarray(values) == approx(field(points), rel=1e-12, nan_ok=True), text
