"""Barycentres, samples and matrices of distances, against Gaussians, quantiles and assignments."""

from pathlib import Path

import numpy as np
import pytest
from fpsolve.cases import shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import fpsolve as fp

MEANS, WIDTHS = np.array([[-1, 0.5], [1, 1], [0.3, -1]]), np.array([[0.4, 0.7], [0.6, 0.4], [0.5, 0.5]])
GAUSSIANS = [fp.Gaussian(mean=m, covariance=np.diag(s**2)) for m, s in zip(MEANS, WIDTHS, strict=True)]
LINE = fp.Grid(x=fp.Axis(0, 1, cells=100))


def square(cells, half=4.5, inside=None):
    return fp.Grid(x=fp.Axis(-half, half, cells=cells), y=fp.Axis(-half, half, cells=cells), inside=inside)


def miss(grid, density, volume, mean, widths):
    exact = multivariate_normal(mean, np.diag(widths**2)).pdf(np.stack(grid.centres, -1))
    return np.sum(np.abs(density - exact) * volume)


def test_gaussians_are_of_second_order_and_within_their_errors():
    weights, misses = np.array([0.5, 0.3, 0.2]), []
    mean, widths = weights @ MEANS, weights @ WIDTHS
    cost = weights @ np.sum((MEANS - mean) ** 2 + (WIDTHS - widths) ** 2, axis=1)
    for cells in (48, 96):
        result = fp.barycentre(grid := square(cells), GAUSSIANS, 10 * weights)
        misses.append(miss(grid, result.barycentre, result.volume, mean, widths))
        assert misses[-1] <= result.barycentre_error < 0.1
        assert abs(result.cost - cost) <= result.cost_error < 0.03 * cost
    assert misses[1] < max(misses[0] / 3, 5e-4)
    assert fp.check(result).passed


def test_beside_an_obstacle_that_is_not_in_the_way():
    result = fp.barycentre(grid := square(48, 3.5, "x < 3 or y < 3"), GAUSSIANS)
    true = miss(grid, result.barycentre, result.volume, MEANS.mean(0), WIDTHS.mean(0))
    assert true < min(result.barycentre_error, 0.06)


def test_on_a_sphere_the_curvature_widens_it():
    """Narrow caps at the angle a round a pole give one that is wider by (1 + a/sin a)/(1 + a cot a)."""
    angle, turns = 0.9, np.arange(3) * 2 * np.pi / 3
    caps = [f"exp(20*(sin({angle})*(x*cos({turn}) + y*sin({turn})) + z*cos({angle})))" for turn in turns]
    result = fp.barycentre(fp.Mesh(*shapes.sphere(1200)), caps)
    exact = np.exp(20 * result.points[:, 2] * ((1 + angle / np.tan(angle)) / (1 + angle / np.sin(angle))) ** 2)
    true = np.abs(result.barycentre - exact / (exact @ result.volume)) @ result.volume
    assert true < min(result.barycentre_error, 0.2)


def test_a_local_minimum_on_a_ring_is_owned_up_to():
    ring = fp.Grid(x=fp.Axis(0, 1, cells=200, periodic=True))
    split, near = (
        fp.barycentre(ring, [fp.Gaussian(mean=m, std=0.03) for m in means])
        for means in ((0.1, 0.45, 0.7), (0.9, 0.05, 0.2))
    )
    assert abs(split.cost - 0.0549) <= split.cost_error  # by a multi-marginal linear programme
    assert abs(near.cost - 0.015) <= near.cost_error < 1e-4


def test_discs_stay_sharp():
    discs = [f"hypot(x - {x}, y - {y}) < {r}" for x, y, r in ((-0.5, -0.4, 0.2), (0.4, -0.4, 0.4), (0.1, 0.5, 0.3))]
    result = fp.barycentre(grid := square(96, 1), discs)
    x, y = grid.centres
    exact = np.clip(0.5 + (0.3 - np.hypot(x, y + 0.1)) * 48, 0, 1) / (0.09 * np.pi)
    assert np.sum(np.abs(result.barycentre - exact) * result.volume) <= result.barycentre_error < 0.15


@settings(max_examples=10)
@given(st.lists(st.tuples(st.floats(0.2, 0.8), st.floats(0.05, 0.2), st.floats(0.1, 5)), min_size=3, max_size=5))
def test_on_a_line_the_quantiles_are_averaged(slabs):
    middles, halves, weights = np.transpose(slabs)
    result = fp.barycentre(LINE, [f"abs(x - {m}) < {h}" for m, h, _ in slabs], weights)
    middle, half = (np.average(each, weights=weights) for each in (middles, halves))
    exact = np.diff(np.clip((np.linspace(0, 1, 101) - middle + half) / (2 * half), 0, 1))
    assert result.barycentre.min() >= 0
    assert result.barycentre.sum() / 100 == approx(1, abs=1e-12)
    assert np.abs(result.barycentre / 100 - exact).sum() <= result.barycentre_error


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, -1, 1], r"densities\[1\].weight"),
        ([0, 0, 0], "weight"),
        ([1, 1], "one number for each"),
    ],
)
def test_bad_barycentres_are_refused(weights, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.barycentre(square(16), GAUSSIANS, weights)


def test_clouds_against_the_best_assignment():
    random = np.random.default_rng(0)
    first, second = random.normal(-0.5, 0.6, (300, 2)), random.uniform(-1, 2, (300, 2))
    costs = cdist(first, second, "sqeuclidean")
    exact = costs[linear_sum_assignment(costs)].mean()
    found = fp.wasserstein(square(128, 3), fp.Samples(first), fp.Samples(second))
    assert abs(found.w2_squared - exact) < min(found.w2_squared_error, 3e-3 * exact)


@pytest.mark.parametrize(
    "text",
    ["x,n\n0.2,1\n0.6,3\n", "\ufeffn;X\r\n1;0,2\r\n3;0,6\r\n", ",place,n\n0,0.2,1\n1,0.6,3\n"],
    ids=["plain", "spreadsheet", "data frame"],
)
def test_a_start_from_a_file_keeps_its_mean(text):
    Path("points.csv").write_text(text, encoding="utf-8")
    case = {"grid": {"x": {"range": [0, 1], "cells": 37}}, "equation": {"beta": 1}, "time": {"end": 0.1, "frames": 2}}
    result = fp.run(case | {"initial": {"samples": {"file": "points.csv", "weights": "n"}}})
    assert result.mean[0] == approx([0.5], abs=1e-12)


def test_a_point_outside_is_named_by_its_line():
    Path("points.csv").write_text("x\n0.2\n\n1.5\n", encoding="utf-8")
    ends = {"initial": {"samples": {"file": "points.csv"}}, "target": {"density": "1"}}
    with pytest.raises(fp.InputError, match="line 4: the point lies outside"):
        fp.run({"kind": "geodesic", "grid": {"x": {"range": [0, 1], "cells": 10}}} | ends)


@pytest.mark.parametrize("cells", [40, 100])
def test_the_matrix_of_distances(cells):
    found = fp.distance_matrix(square(cells), GAUSSIANS + GAUSSIANS[:1])
    places = np.hstack([MEANS, WIDTHS])[[0, 1, 2, 0]]
    assert np.all(np.abs(found.w2_squared - cdist(places, places, "sqeuclidean")) <= found.w2_squared_error)
    assert found.w2_squared_error.max() < 0.1
    assert np.array_equal(found.w2_squared, found.w2_squared.T)


def test_frames_between_smooth_ends_are_of_second_order():
    misses = []
    for cells in (40, 80):
        result = fp.geodesic(grid := square(cells), *GAUSSIANS[:2], frames=3)
        misses.append(miss(grid, result.density[1], result.volume, MEANS[:2].mean(0), WIDTHS[:2].mean(0)))
        assert misses[-1] <= result.error[1] < 0.1
    assert misses[1] < max(misses[0] / 3, 2e-4)


def test_the_kantorovich_potential_is_the_gradient_of_the_cost():
    result = fp.geodesic(LINE, "x < 0.5", "1", frames=2)  # T = 2x, so u = c − x²
    assert result.kantorovich_potential[:50] == approx(1 / 12 - result.x[:50] ** 2, abs=1e-3)


def test_a_fit_by_w2_finds_a_target_that_the_start_does_not_overlap():
    well, start = fp.Equation(potential="5*(x - c)^2", temperature=0.4), fp.Gaussian(mean=-2, std=0.2)
    grid, target = fp.Grid(x=fp.Axis(-4, 4, cells=200)), fp.Gaussian(mean=2, std=0.2)
    result = fp.fit(grid, well, start, target, end=2, parameters={"c": -2}, loss="w2")
    assert result.fit_parameters[-1] == approx([2], abs=2e-3)


@pytest.mark.parametrize("step", [1e-3, 0.3])
def test_the_error_of_a_jko_step(step):
    well, start = fp.Equation(potential="(x^2 + y^2)/2", beta=1), fp.Gaussian(mean=(1, 0.5), std=0.5)
    path, error = fp.jko(grid := square(48), well, start, step=step, return_error=True)
    width = (0.5 + np.sqrt(0.25 + 4 * step * (1 + step))) / (2 * (1 + step))
    true = miss(grid, path[1], (9 / 48) ** 2, np.array([1, 0.5]) / (1 + step), np.full(2, width))
    assert true <= error[1] < 30 * true


@pytest.mark.parametrize("gap", ["", " or y > 0.7"])
def test_no_share_of_a_sample_goes_through_a_thin_wall(gap):
    grid = fp.Grid(x=fp.Axis(0, 1, cells=25), y=fp.Axis(0, 1, cells=25), inside="abs(x - 0.52) > 0.004" + gap)
    found = fp.wasserstein(grid, fp.Samples([[0.512, 0.2]]), fp.Samples([[0.212, 0.2]]))
    assert abs(found.w2_squared - 0.09) < min(found.w2_squared_error, 0.01)


@pytest.mark.parametrize("cells", [40, 100, 150])
def test_a_small_grid_has_an_error_too(cells):
    grid = fp.Grid(x=fp.Axis(-6, 6, cells=cells))
    result = fp.barycentre(grid, [fp.Gaussian(mean=m, std=s) for m, s in ((-2, 0.5), (0, 0.6), (2, 0.7))])
    assert miss(grid, result.barycentre, result.volume, [0], np.array([0.6])) <= result.barycentre_error < 0.3


def test_round_a_ring_the_cheapest_of_the_local_minima_is_kept():
    places = [0.1, 0.45, 0.7]
    ring = fp.Grid(x=fp.Axis(0, 1, cells=100, periodic=True))
    result = fp.barycentre(ring, [fp.Gaussian(mean=m, std=0.01) for m in places])
    assert result.cost == approx(np.var(places), rel=0.01)


@pytest.mark.parametrize(("densities", "weights"), [(np.array(1.0), None), ([], None), (["1", "x"], [1, [2, 3]])])
def test_malformed_lists_are_refused(densities, weights):
    with pytest.raises(fp.InputError):
        fp.barycentre(LINE, densities, weights)


def test_the_error_of_a_w2_loss_counts_the_binning_of_samples():
    grid, drift = fp.Grid(x=fp.Axis(-5, 5, cells=100)), fp.Equation(drift=["a"], diffusion=0.125)
    start, target = fp.Gaussian(mean=-1, std=0.5), fp.Samples([0.5, 1.5])
    result = fp.fit(grid, drift, start, target, end=1, parameters={"a": 1.5}, loss="w2")
    assert abs(result.fit_loss[-1] - (0.75 - np.pi**-0.5)) < result.fit_loss_error[-1] < 0.1


def test_a_weight_below_round_off_adds_no_error():
    grid, ends = fp.Grid(x=fp.Axis(-2, 2, cells=16)), ["exp(-2*x^2)", "2 + x"]
    light, lighter = (fp.barycentre(grid, ends, weights=[1, weight]).barycentre_error for weight in (1e-8, 1e-30))
    assert lighter == approx(light, rel=1e-3)
