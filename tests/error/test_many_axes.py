"""Errors on six axes, and an accuracy that needs only some axes refined."""

import numpy as np
import pytest
from pytest import approx

import fpsolve as fp
from fpsolve.error.allocation import growths, mean_growth
from tests.exact import distances, normal, ornstein_uhlenbeck, points

HESSIAN = np.eye(6) + (np.eye(6, k=1) + np.eye(6, k=-1)) / 5
START = np.array([0.6, 0, -0.5, 0, 0.4, 0.2])
CHAIN = fp.Equation(
    potential="(a^2 + b^2 + c^2 + u^2 + v^2 + w^2)/2 + (a*b + b*c + c*u + u*v + v*w)/5", temperature=0.5
)


def grid_of(*shape):
    return fp.Grid(**{name: fp.Axis(-3.3, 3.3, cells=cells) for name, cells in zip("abcuvw", shape, strict=True)})


@pytest.mark.parametrize("shape", [(8,) * 6, (10,) * 6, (16, 10, 7, 7, 7, 7)], ids=["finer", "coarser", "both"])
def test_errors_on_six_axes(shape):
    store = fp.Output(density="last", marginals=[["a"]])
    result = fp.evolve(grid_of(*shape), CHAIN, fp.Gaussian(mean=START, std=0.7), at=[1], store=store)
    mean, covariance = ornstein_uhlenbeck(HESSIAN, 0.5, START, 0.49, 1)
    of_frame = np.sum(np.abs(result.last_density - normal(points(result), mean, covariance)) * result.volume)
    assert of_frame / 1.5 < result.error[-1] < 2 * of_frame
    exact = normal(result.a[:, None], mean[:1], covariance[:1, :1])
    of_marginal = np.abs(result.marginal_a[-1] - exact).sum() * 6.6 / shape[0]
    assert of_marginal / 1.5 < result.marginal_a_error[-1] < 4 * of_marginal
    assert (np.abs(result.mean[-1] - mean) < 2 * result.mean_error[-1]).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"kind": "bridge", "target": {"density": "1"}}, "at most 4 axes"), ({"solver": {"engine": "fipy"}}, "four axes")],
)
def test_what_cannot_take_six_axes_is_refused(options, words):
    case = {"grid": grid_of(*[4] * 6), "equation": CHAIN, "initial": {"density": "1"}, "time": {"end": 1}}
    with pytest.raises(fp.InputError, match=words):
        fp.run(case | options)


def test_an_accuracy_refines_only_the_sharp_axis():
    grid, well = fp.Grid(x=fp.Axis(-4, 4), y=fp.Axis(-4, 4)), fp.Equation(potential="10*x^2 + y^2/2", temperature=0.5)
    widths = np.array([0.1, 0.5**0.5])  # so that y is at rest
    result = fp.evolve(grid, well, fp.Gaussian(mean=(0.5, 0), std=widths), end=0.2, frames=3, accuracy=1e-6)

    def exact(t):
        return normal(points(result), *ornstein_uhlenbeck(np.diag([20, 1]), 0.5, [0.5, 0], widths**2, t))

    assert distances(result, exact).max() < 1e-6
    assert len(result.x) > 500 and len(result.y) <= 32


@pytest.mark.parametrize("errors", [[1, 1, 1], [1, 0.1, 1e-9], [1, 0, 0], [0, 0, 0]])
def test_growths_do_as_much_as_one_on_all_axes_with_no_more_cells(errors):
    factors = growths(np.array(errors, float), 3.0, 4)
    assert mean_growth(np.array(errors, float), factors, 4) == approx(3)
    assert factors.min() >= 1 and factors.prod() <= 27 + 1e-9


def test_a_table_of_six_axes():
    centres = grid_of(2, 3, 2, 2, 2, 4).centres
    energy = sum(k * x for k, x in enumerate(centres, 1))
    rows = np.column_stack([each.ravel() for each in (*centres, energy)])
    np.savetxt("surface.csv", rows, delimiter=",")
    table = fp.read_table("surface.csv", axes=[1, 2, 3, 4, 5, 6])
    assert table.lattice.names == tuple("xyzwuv") and table.values.ravel() == approx(energy.ravel())
    np.save("surface.npy", energy)
    grid = dict(zip("xyzuvw", grid_of(2, 3, 2, 2, 2, 4).axes.values(), strict=True))
    for file in ("surface.csv", "surface.npy"):
        result = fp.run({"grid": grid, "equation": {"potential": {"file": file}, "beta": 9}})
        assert result.potential == approx(energy)
