"""Geodesics against closed forms, quantiles and linear programs."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linear_sum_assignment

import fpsolve as fp
from fpsolve.api.fields import sampled_density
from fpsolve.transport.solution import StoppingRule
from fpsolve.transport.wasserstein import solve_transport
from tests import exact

MEANS = np.array([[0.32, 0.36], [0.66, 0.6]])
SPREADS = np.array([[[0.004, 0.0015], [0.0015, 0.003]], [[0.002, -0.001], [-0.001, 0.005]]])
GAUSSIANS = [fp.Gaussian(mean=mean, covariance=spread) for mean, spread in zip(MEANS, SPREADS, strict=True)]
ROOT = scipy.linalg.sqrtm(SPREADS[0])
CROSS = scipy.linalg.sqrtm(ROOT @ SPREADS[1] @ ROOT)
MATRIX = np.linalg.inv(ROOT) @ CROSS @ np.linalg.inv(ROOT)
COST = np.sum(np.diff(MEANS, axis=0) ** 2) + np.trace(SPREADS.sum(axis=0) - 2 * CROSS)
WALL = "abs(x - 0.5) > 0.0625 or y > 0.625"
DISCS = "(x - 0.2)^2 + (y - 0.25)^2 < 0.01", "(x - 0.8)^2 + (y - 0.25)^2 < 0.01"


def box(cells, axes="xy", periodic=False, inside=None):
    return fp.Grid(**dict.fromkeys(axes, fp.Axis(0, 1, cells=cells, periodic=periodic)), inside=inside)


def assert_cost(found, cost, tolerance):
    """Right, with an error bar that is neither too small nor useless."""
    assert found.w2_squared == approx(cost, rel=tolerance)
    assert abs(found.w2_squared - cost) < 2 * found.w2_squared_error + 3e-6 * cost
    assert found.w2_squared_error < 10 * tolerance * cost


def mean_of(result, values, frame=0):
    return np.sum(values * result.density[frame] * result.volume)


def quantiles(density):
    x = np.linspace(0, 1, 200_001)
    totals = np.append(0, np.cumsum(density((x[1:] + x[:-1]) / 2)))
    return np.interp((np.arange(200_000) + 0.5) / 200_000, totals / totals[-1], x)


UNEVEN = fp.Grid(x=fp.Axis(edges=np.linspace(0, 1, 150) ** 1.3), y=fp.Axis(-0.5, 1.5, cells=400))


@pytest.mark.parametrize(
    ("grid", "method", "cost", "path"),
    [(box(200), None, 5e-5, 0.01), (UNEVEN, None, 1e-4, 0.015), (box(48), "dynamic", 5e-3, 0.25)],
)
def test_gaussians(grid, method, cost, path):
    result = fp.geodesic(grid, *GAUSSIANS, method=method, frames=5)
    x = exact.points(result)

    def between(t):
        stretch = (1 - t) * np.eye(2) + t * MATRIX
        return exact.normal(x, (1 - t) * MEANS[0] + t * MEANS[1], stretch @ SPREADS[0] @ stretch)

    assert result.attrs["method"] == (method or "static")
    assert_cost(result, COST, cost)
    assert exact.distances(result, between).max() < path
    miss = np.sum((result.map - MEANS[1] - (x - MEANS[0]) @ MATRIX) ** 2, axis=-1)
    assert mean_of(result, miss) ** 0.5 < 0.5 / len(result.x)
    assert fp.check(result).passed


@pytest.mark.parametrize("axes", ["x", "xy", "xyz"])
def test_products_against_quantiles(axes):
    sides = [
        (lambda x: 1 + 0.8 * np.sin(7 * x), lambda x: 0.05 + np.exp(-40 * (x - 0.7) ** 2)),
        (np.exp, np.cos),
        (np.cos, np.exp),
    ]
    ends = [
        lambda *x, end=end: np.prod([side[end](a) for side, a in zip(sides, x, strict=False)], axis=0) for end in (0, 1)
    ]
    cost = sum(np.mean((quantiles(f) - quantiles(g)) ** 2) for f, g in sides[: len(axes)])
    cells, tolerance = {1: (500, 3e-5), 2: (150, 2e-4), 3: (32, 4e-3)}[len(axes)]
    assert_cost(fp.wasserstein(box(cells, axes), *ends), cost, tolerance)


def test_second_order():
    errors = [abs(fp.wasserstein(box(cells, "x"), "1 + x", "exp(-3*x)").w2_squared - np.mean(
        (quantiles(lambda x: 1 + x) - quantiles(lambda x: np.exp(-3 * x))) ** 2)) for cells in (50, 100)]  # fmt: skip
    assert np.log2(errors[0] / errors[1]) == approx(2, abs=0.1)


def test_a_disc_opens_into_a_ring_with_no_stripes():
    ring = "0.09 < (x - 0.5)^2 + (y - 0.5)^2 < 0.16"
    result = fp.geodesic(box(200), "(x - 0.5)^2 + (y - 0.5)^2 < 0.04", ring, frames=3)
    share = (np.arange(100_000) + 0.5) / 100_000
    first, last = 0.2 * np.sqrt(share), np.sqrt(0.09 + 0.07 * share)
    assert_cost(result, np.mean((last - first) ** 2), 3e-4)
    middle, radius = (first + last) / 2, np.linalg.norm(exact.points(result) - 0.5, axis=-1)
    density = np.interp(radius, middle, np.gradient(share, middle) / (2 * np.pi * middle))
    assert np.std((result.density[1] / density)[(radius > 0.19) & (radius < 0.285)]) < 0.03


@pytest.mark.parametrize("method", [None, "dynamic"])
@pytest.mark.parametrize("shape", ["exp(-r/0.01)", "r < 0.04"])
def test_a_shift_of_a_third_of_a_cell(shape, method):
    ends = (shape.replace("r", f"((x - 0.5 - {shift})^2 + (y - 0.5)^2)") for shift in (0, 1 / 192))
    assert_cost(fp.wasserstein(box(64), *ends, method=method), 192.0**-2, 0.03 if "<" in shape else 3e-3)


@pytest.mark.parametrize("method", [None, "dynamic"])
@pytest.mark.parametrize("cells", [47, 50, 70])
def test_the_error_covers_a_sharp_edge_that_moves_within_its_cell(cells, method):
    shift = 0.3 / cells
    found = fp.wasserstein(box(cells, "x"), "abs(x - 0.5) < 0.2", f"abs(x - 0.5 - {shift}) < 0.2", method=method)
    assert abs(found.w2_squared - shift**2) < found.w2_squared_error < 0.2 * shift**2


def test_the_map_round_a_disc_pushes_the_start_to_the_target():
    grid = box(32, inside="hypot(x - 0.5, y - 0.5) > 0.2")
    result = fp.geodesic(grid, "1 + x", "2 - x", frames=2)
    assert result.volume.sum() == approx(1 - 0.04 * np.pi, abs=1e-3)
    pushed = fp.push_forward(grid, "1 + x", fp.BrenierMap(result))
    assert np.sum(pushed * result.volume) == approx(1, abs=1e-12)
    assert np.sum(np.abs(pushed - result.density[-1]) * result.volume) < 0.08  # the ends differ by 0.37


@pytest.mark.parametrize("cells", [24, 31, 48])
def test_the_error_covers_mass_that_rests_on_a_curved_wall(cells):
    grid = box(cells, inside="(x - 0.5)^2 + (y - 0.5)^2 < 0.25")
    found = fp.wasserstein(grid, "1", "(x - 0.5)^2 + (y - 0.5)^2 < 0.0625")
    assert abs(found.w2_squared - 1 / 32) < found.w2_squared_error < 0.07 / 32


def test_time_steps_follow_the_cells_along_the_way():
    grid = fp.Grid(x=fp.Axis(0, 1000, cells=24), y=fp.Axis(0, 1, cells=48))
    result = fp.geodesic(grid, *(f"exp(-(y - {y})^2/0.005)" for y in (0.3, 0.6)), method="dynamic")
    assert_cost(result, 0.09, 5e-3)
    assert fp.check(result).passed


@pytest.mark.parametrize("inside", [None, WALL])
def test_equal_ends_stay_put(inside):
    result = fp.geodesic(box(32, inside=inside), "(1 + x*y)*(x < 0.8)", "(1 + x*y)*(x < 0.8)", frames=3)
    assert result.w2 < 1e-6
    assert result.density[1] == approx(result.density[0], abs=1e-9)
    assert mean_of(result, np.abs(result.map - exact.points(result)).sum(axis=-1)) < 1e-9
    assert fp.check(result).passed


@pytest.mark.parametrize(("method", "cells", "tolerance"), [(None, 96, 3e-4), ("dynamic", 40, 0.02)])
def test_the_short_way_round_a_torus(method, cells, tolerance):
    ends = fp.Gaussian(mean=(0.1, 0.2), std=0.05), fp.Gaussian(mean=(0.85, 0.98), std=0.04)
    result = fp.geodesic(box(cells, periodic=True), *ends, method=method)
    assert_cost(result, 0.25**2 + 0.22**2 + 2e-4, tolerance)
    assert fp.BrenierMap(result)([1.1, 0.2]) == approx([0.85, 0.98], abs=0.01)
    assert "brenier_potential" not in result
    assert fp.check(result).passed


def test_ends_that_nearly_coincide_between_walls():
    """To first order, W₂² is Otto's norm: ε²/(2π²) for the change ε cos πx."""
    found = fp.wasserstein(box(48, inside="y < 0.75"), "1", "1 + 1e-7*cos(pi*x)")
    assert_cost(found, 1e-14 / (2 * np.pi**2), 2e-3)


def test_a_little_mass_crosses_a_gap_in_plain_sight():
    ends = (f"{1 - tilt}*(abs(x - 0.2) < 0.1) + {1 + tilt}*(abs(x - 0.8) < 0.1)" for tilt in (0, 0.002))
    result = fp.geodesic(box(50), *ends, frames=5)
    assert mean_of(result, np.abs(result.x - 0.5)[:, None] < 0.05, frame=2) == approx(0.001, rel=0.02)
    assert fp.check(result).passed


def lumps(tilt, shape="abs(x - {}) < 0.0625"):
    return f"{0.5 + tilt}*({shape.format(0.125)}) + {0.5 - tilt}*({shape.format(0.875)})"


def cost_of_lumps(tilt):
    """Each lump is stretched a little, and the share `tilt` goes from the one's edge to the other's."""
    first, last = 0.125 * tilt / (0.5 + tilt), 0.25 * tilt
    return (first**2 + last**2 * (1 - 2 * tilt)) / 6 + tilt * (0.625 + (first + last) / 2) ** 2


@pytest.mark.parametrize("across", [{}, {"y": fp.Axis(0, 1, cells=6)}])
@pytest.mark.parametrize("cells", [100, 200, 1000])
def test_the_error_covers_edges_that_cut_cells_beside_a_gap(cells, across):
    found = fp.wasserstein(fp.Grid(x=fp.Axis(0, 1, cells=cells), **across), lumps(5e-4), lumps(0))
    assert 0.2 < abs(found.w2_squared - cost_of_lumps(5e-4)) / found.w2_squared_error < 1.1


@settings(max_examples=25)
@given(st.integers(40, 300), st.floats(0.03, 0.1), st.floats(0.2, 0.35), st.floats(0.05, 0.6))
def test_the_error_covers_any_shift_of_a_sharp_box(cells, low, high, shift):
    found = fp.wasserstein(box(cells, "x"), f"{low} < x < {high}", f"{low + shift} < x < {high + shift}")
    assert abs(found.w2_squared - shift**2) < found.w2_squared_error + 1e-7 < 10 * shift / cells**2


@pytest.mark.parametrize("cells", [73, 130, 211])
def test_the_error_covers_lumps_whose_sampled_masses_differ(cells):
    ends = (f"max(1 - ((x - {a})/0.07)^2, 0) + max(1 - ((x - {a + 0.6})/0.11)^2, 0)" for a in (0.2, 0.213))
    found = fp.wasserstein(box(cells, "x"), *ends)
    assert 0.2 < abs(found.w2_squared - 0.013**2) / found.w2_squared_error < 1


@pytest.mark.parametrize("tilt", [1e-5, 5e-4, 5e-3])
@pytest.mark.parametrize("shape", ["abs(x - {0}) < 0.0625", "abs(y - {0}) < 0.0625", "hypot(x - {0}, y - {0}) < 0.1"])
def test_any_share_that_crosses_a_gap_is_halfway_in_the_middle_frame(shape, tilt):
    result = fp.geodesic(box(48), lumps(tilt, shape), lumps(0, shape), frames=3)
    halfway = np.abs(exact.points(result)[..., int("x" not in shape)] - 0.5) < 0.15
    assert mean_of(result, halfway, frame=1) == approx(tilt, rel=0.02)
    assert fp.check(result).passed


@pytest.mark.parametrize("tilt", [1e-5, 5e-4])
def test_the_space_time_solver_takes_a_little_mass_across_a_gap(tilt):
    found = fp.wasserstein(box(64, "x", inside="x < 0.97"), lumps(tilt), lumps(0))
    assert abs(found.w2_squared - cost_of_lumps(tilt)) < min(found.w2_squared_error, 0.25 * found.w2_squared)


def test_a_point_spreads_out():
    result = fp.geodesic(box(64), fp.Point(0.3, 0.4), "1", frames=3)
    assert_cost(result, 0.05 + 1 / 6, 0.05)
    assert np.abs(result.density[1, 14:38, 17:41] / 4 - 1).mean() < 0.08


def test_over_a_wall():
    """Every path touches both corners, so the farthest start pairs with the nearest end."""
    result = fp.geodesic(box(64, inside=WALL), *DISCS)
    x, y = np.mgrid[-0.1:0.1:500j, -0.1:0.1:500j]
    reach = np.sort(np.hypot(x - 0.2375, y - 0.375)[x**2 + y**2 < 0.01])
    assert_cost(result, np.mean((reach + 0.125 + reach[::-1]) ** 2), 0.025)
    assert mean_of(result, np.linalg.norm(result.map - [0.8, 0.25], axis=-1) < 0.12) > 0.99
    before = np.linalg.norm(exact.points(result) - [0.4375, 0.625], axis=-1)
    after = np.linalg.norm(result.map - [0.5625, 0.625], axis=-1)
    assert mean_of(result, np.abs(before + after - 2 * reach.mean())) < 0.02
    assert fp.check(result).passed


def test_a_wall_thinner_than_a_cell_and_a_round_obstacle():
    ends = (fp.Gaussian(mean=(x, 0.5), std=0.03) for x in (0.15, 0.85))
    thin, round_ = (
        box(48, inside=inside)
        for inside in ("abs(x - 0.5) > 0.001 or y > 0.75 or y < 0.25", "(x - 0.5)^2 + (y - 0.5)^2 > 0.04")
    )
    ends = list(ends)
    tangent_way = 2 * (np.sqrt(0.35**2 - 0.04) + 0.2 * np.arcsin(0.2 / 0.35))
    for grid, way in ((thin, 2 * np.hypot(0.35, 0.25)), (round_, tangent_way)):
        assert fp.wasserstein(grid, *ends).w2 == approx(way - 0.02, rel=0.03)  # each half starts nearer its own side


def solve_by(rule, grid, *densities, dynamic=False):
    (domain, source), (_, target) = (sampled_density(grid, each) for each in densities)
    ends = source * domain.volumes, target * domain.volumes
    return solve_transport(domain, *ends, np.zeros(0, int), dynamic=dynamic, rule=rule)


@pytest.mark.parametrize("long", ["way", "domain"])
def test_the_duality_gap_closes_on_a_long_way_and_in_a_winding_domain(long):
    """The density floor that makes a path feasible must not cost more than the gap allows."""
    rule = StoppingRule(dynamic_iterations=600)
    if long == "way":
        _, found = solve_by(rule, box(800, "x"), "abs(x - 0.2) < 0.1", "abs(x - 0.8) < 0.05", dynamic=True)
        assert abs(found.w2_squared - 0.36 - 0.01 / 12) < found.w2_squared_error < 3e-3 * found.w2_squared
    else:
        walls = " or ".join(f"abs(x - {k / 8}) < 0.016 and y {'< 0.9' if k % 2 else '> 0.1'}" for k in range(1, 8))
        ends = (f"abs(x - 0.0625) < 0.03125 and abs(y - {y}) < 0.125" for y in (0.25, 0.5))
        _, found = solve_by(rule, box(64, inside=f"not ({walls})"), *ends)
        assert abs(found.w2_squared - 0.0625) < found.w2_squared_error < 0.02 * found.w2_squared


def test_separate_regions_with_their_own_mass():
    grid = box(200, "x", inside="abs(x - 0.5) > 0.1")
    found = fp.wasserstein(grid, "(x < 0.1) + 3*(0.6 < x < 0.7)", "(0.3 < x < 0.4) + 3*(0.8 < x < 0.9)")
    assert_cost(found, (0.09 + 3 * 0.04) / 4, 0.01)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans(), st.sampled_from([1e-9, 1, 1e4]))
def test_any_ends_match_an_assignment_and_keep_their_mass(seed, ndim, periodic, unit):
    """Forty equal lumps at cell centres make the problem an assignment, to within the lumps' own width."""
    random = np.random.default_rng(seed)
    shape = random.integers(8, [200, 30, 12][ndim - 1], ndim)
    axes = [fp.Axis(5 * unit, 6 * unit, cells=n, periodic=periodic) for n in shape]
    cells = random.integers(0, shape, (2, 40, ndim))
    ends = [np.bincount(np.ravel_multi_index(each.T, shape), minlength=shape.prod()).reshape(shape) for each in cells]
    moves = np.abs(cells[0][:, None] - cells[1]) / shape
    costs = np.sum((np.minimum(moves, 1 - moves) if periodic else moves) ** 2, axis=-1)
    grid = fp.Grid(**dict(zip("xyz", axes, strict=False)))
    result = fp.geodesic(grid, *(fp.Density(density=end, mass=3) for end in ends), frames=4)
    lumps = costs[linear_sum_assignment(costs)].mean() ** 0.5
    found, width = result.w2 / unit / 3**0.5, np.sqrt(np.sum(1 / shape**2) / 12)
    assert lumps - 2 * width < found < lumps * 1.01
    assert result.density.min() >= 0
    assert [masses.sum() for masses in result.masses()] == approx([3] * 4, rel=1e-12)
    back = fp.wasserstein(grid, ends[1], ends[0])
    assert abs(3 * back.w2_squared - result.w2_squared) < 3 * back.w2_squared_error + result.w2_squared_error


def test_a_solver_that_has_not_converged_says_so():
    rule = StoppingRule(static_tolerance=0, static_iterations=0, dynamic_tolerance=0, dynamic_iterations=1)
    with pytest.raises(fp.SolverError, match="did not converge"):
        solve_by(rule, box(64), *GAUSSIANS, dynamic=True)


@pytest.mark.parametrize("on_mesh", [False, True])
def test_separate_regions_may_differ_by_their_sampling(on_mesh):
    """The left half goes from 1 to 3u², which costs ∫ (u − ∛u)² du, and the right half stays."""
    space = fp.Grid(x=fp.Axis(-1.137, 1.137, cells=30), inside="abs(x) > 0.137")
    if on_mesh:
        points = np.array([[x, y] for x in np.linspace(-1.137, -0.137, 21) for y in (0, 0.05)])
        strip = np.arange(40)[:, None] + np.arange(3)
        space = fp.Mesh(np.vstack([points, -points]), np.vstack([strip, strip + 42]))
    result = fp.geodesic(space, "1", "where(x < 0, 3*(x + 1.137)^2, 1)", frames=3)
    assert abs(result.w2_squared - (1 / 3 - 6 / 7 + 3 / 5) / 2) < result.w2_squared_error < 0.01
    assert result.error[-1] > 5e-4 and fp.check(result).passed
    with pytest.raises(fp.InputError, match="do not connect"):
        fp.geodesic(space, "1", "where(x < 0, 3.1*(x + 1.137)^2, 1)")


def test_a_stalled_static_solver_hands_over():
    ends = "(x - 0.5)^2 + (y - 0.5)^2 < 0.04", "x*y > 0.5 or x + y < 0.3"
    assert solve_by(StoppingRule(static_iterations=0), box(32), *ends)[0].method == "dynamic"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"target": {"density": "1", "mass": 2}}, "initial has the mass 1 and target 2"),
        ({"grid": {"x": {"range": [0, 1], "cells": 20}, "inside": "abs(x - 0.5) > 0.1"}}, "do not connect"),
        ({"target": None}, "target: a geodesic needs both"),
        ({"target": {"point": [1, 2]}}, "target.point: needs one number"),
        ({"equation": {"beta": 1}}, "equation: has no meaning"),
        ({"time": {"end": 2}}, "from t = 0 to 1"),
        ({"solver": {"method": "fast"}}, "solver.method"),
        ({"kind": "evolution"}, 'target: needs kind = "geodesic"'),
    ],
)
def test_refusals(change, named):
    case = {"kind": "geodesic", "grid": {"x": {"range": [0, 1], "cells": 20}}}
    with pytest.raises(fp.InputError, match=named):
        fp.run(case | {"initial": {"density": "x < 0.2"}, "target": {"density": "x > 0.8"}} | change)


def cross_fade(result):
    result.density[:] = np.linspace(result.density[0], result.density[-1], len(result.time))


def miss_the_end(result):
    result.density[-1] = result.density[-2]


def reverse(result):
    result.velocity[:] *= -1


def hurry(result):
    result.velocity[8] *= 1.1


@pytest.mark.parametrize("inside", [None, WALL])
@pytest.mark.parametrize(
    ("spoil", "name"),
    [(miss_the_end, "endpoints"), (cross_fade, "continuity"), (reverse, "continuity"), (hurry, "constant_speed")],
)
def test_each_check_can_fail(spoil, name, inside):
    result = fp.geodesic(box(64, inside=inside), *DISCS)
    spoil(result)
    assert fp.check(result).checks[name].passed is False


def test_the_figure_shows_the_motion_and_keeps_its_arrows_short():
    grid = fp.Grid(x=fp.Axis(0, 1000, cells=8), y=fp.Axis(0, 1000, cells=8), z=fp.Axis(0, 1, cells=16))
    panel = fp.plot(fp.geodesic(grid, "z < 0.25", "z > 0.5", frames=3)).axes[-2]
    arrows = panel.collections[-1]
    assert panel.get_ylabel() == "z"
    assert 0.02 < np.max(arrows.V) / arrows.scale < 0.1


@pytest.mark.parametrize("axes", ["x", "xy", "xyz"])
def test_files_and_figures(axes, program):
    fp.geodesic(box(12, axes, inside="x < 0.9"), "x < 0.3", "x > 0.5", frames=3, output="a.h5")
    assert "W₂² = " in program("info", "a.h5")
    assert "All checks passed" in program("check", "a.h5")
    for command, name in (("plot", "a.gif"), ("export", "a.csv"), ("export", "a.npz")):
        assert name in program(command, "a.h5", "-o", name)
    assert [panel.get_title()[:8] for panel in fp.plot("a.h5").axes[-2:]] == ["velocity", "map $T$;"]
