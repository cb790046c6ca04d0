"""Mistakes that grids share, or agree on by luck; and answers that once needed a caveat."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx

import fpsolve as fp
from fpsolve.error import estimate as estimated

HEAT = fp.Equation(beta=1)


def line(low, high, cells, **more):
    return fp.Grid(x=fp.Axis(low, high, cells=cells), **more)


def distance(result, values, exact):
    return np.nansum(np.abs(values - exact) * result.volume)


def test_rates_count_a_wall_that_every_grid_misplaces():
    grid = line(0, 1.3, 200, inside="x < 1")
    found = fp.steady_state(grid, HEAT, boundary={"x_low": "absorbing"}, analysis=fp.Analysis(eigenvalues=1))
    assert found.eigenvalues_error[0] == approx(abs(found.eigenvalues[0] - np.pi**2 / 4), rel=0.6)
    assert found.passage_time_error == approx(distance(found, found.passage_time, found.x - found.x**2 / 2), rel=0.6)


def test_a_steady_state_counts_a_misplaced_jump_in_the_noise():
    found = fp.steady_state(line(0, 1, 233), fp.Equation(drift=[0], diffusion="1 + 3*(x > 0.31)"))
    true = distance(found, found.equilibrium, np.where(found.x > 0.31, 0.25, 1) / 0.4825)
    assert true / 2 < found.equilibrium_error < 4 * true


def test_the_semicircle_counts_its_edges():
    found = fp.steady_state(line(-2, 2, 77), fp.Equation(potential="x^2/2", interaction="-log(r)"), "abs(x) < 1")
    true = distance(found, found.equilibrium, np.sqrt(np.maximum(2 - found.x**2, 0)) / np.pi)
    assert true / 2 < found.equilibrium_error < 10 * true


@pytest.mark.parametrize(("shape", "size"), [(shapes.disc(8), np.pi), (shapes.sphere(200), 4 * np.pi)])
def test_a_mesh_counts_the_curve_that_it_lacks(shape, size):
    result = fp.evolve(fp.Mesh(*shape), HEAT, "1", end=1, frames=2)
    assert result.error[-1] == approx(distance(result, result.density[-1], 1 / size), rel=0.3)


def test_true_corners_cost_nothing():
    assert fp.evolve(fp.Mesh(*shapes.block(5, 5, shake=0.2)), HEAT, "1", end=1, frames=2).error[-1] < 1e-7


@pytest.mark.parametrize("inside", [None, "x > 0.1 or y < 0.9"])
def test_a_geodesic_between_points_counts_its_steps(inside):
    grid = fp.Grid(x=fp.Axis(0, 1, cells=32), y=fp.Axis(0, 1, cells=32), inside=inside)
    found = fp.wasserstein(grid, fp.Point(0.2, 0.3), fp.Point(0.8, 0.6), method="dynamic")
    assert 0.5 < abs(found.w2_squared - 0.45) / found.w2_squared_error < 1


def test_a_thin_stream_passes_the_speed_check_unless_it_hurries():
    left, right = "exp(-(x - 0.2)^2/0.005)", "exp(-(x - 0.8)^2/0.005)"
    result = fp.geodesic(line(0, 1, 200), f"{left} + {right}", f"0.998*{left} + 1.002*{right}")
    assert fp.check(result).passed
    result.velocity[8] *= 1.1
    assert fp.check(result).checks["constant_speed"].passed is False


@pytest.mark.parametrize("across", [{}, {"y": fp.Axis(-1, 1, cells=3)}])
def test_wells_share_their_mass_across_any_barrier(across):
    noise = 0.001  # the barrier is a thousand times this, and the wells differ by twice
    equation = fp.Equation(drift=["4*x*(1 - x^2) + 0.001"] + [0] * len(across), diffusion=noise)
    found = fp.steady_state(line(-1.3, 1.3, 200, **across), equation, "x < -0.5")
    assert (found.equilibrium * found.volume)[100:].sum() == approx(1 / (1 + np.exp(-2)), abs=1e-3)


def test_an_accuracy_solves_each_mesh_once(monkeypatch):
    sizes, start = [], estimated.ConcurrentLevels.together

    def together(self, levels):
        sizes.append(levels[-1].space.size)
        return start(self, levels)

    monkeypatch.setattr(estimated.ConcurrentLevels, "together", together)
    fp.evolve(fp.Mesh(*shapes.block(4, 4)), HEAT, "1 + cos(pi*x)", end=0.1, frames=2, accuracy=5e-3)
    assert len(sizes) == len(set(sizes)) > 1


def test_an_accuracy_on_a_mesh_names_a_singularity_at_a_new_vertex():
    mesh, start = fp.Mesh(*shapes.block(4, 4)), "1/sqrt(abs(x - 0.125) + abs(y))"
    with pytest.raises(fp.InputError, match=r"0\.125"):
        fp.evolve(mesh, fp.Equation(beta=1, killing=1), start, end=0.1, frames=2, accuracy=5e-3)


def test_mass_that_gathers_into_a_point_has_no_density_but_a_mean():
    """The noise ends far from the step. The Gaussian then slides on, and its front half stops there."""
    quench = fp.Equation(potential="(x > 0) - x", temperature="max(1 - 4*t, 0)")
    result = fp.evolve(line(-7, 1, 400), quench, fp.Gaussian(mean=[-3], std=0.3), at=[0, 0.5, 3])
    assert result.error[1] < 0.02
    assert result.error[2] >= 1
    assert abs(result.mean[2, 0] + np.sqrt(0.34 / (2 * np.pi))) <= result.mean_error[2, 0] < 0.1


def test_an_accuracy_that_a_plain_run_meets_is_not_refused():
    case = line(0, 1.3, 47, inside="x < 1"), HEAT, "1 + x"
    figure = 1.01 * fp.evolve(*case, end=1, frames=3).error.max()
    assert fp.evolve(*case, end=1, frames=3, accuracy=figure).error.max() <= figure
    with pytest.raises(fp.SolverError, match="cannot be met"):
        fp.evolve(*case, end=1, frames=3, accuracy=figure / 10)


def test_kl_counts_a_faint_tail_that_the_box_cuts_off_the_start():
    well = fp.Equation(potential="x^2/2", beta=1)
    run = fp.evolve(fp.Grid(x=fp.Axis(-6, 6, cells=400)), well, fp.Gaussian(mean=[0], std=1.5), at=[0, 0.3, 1])
    variance = 1 + 1.25 * np.exp(-2 * run.time)
    assert np.abs(run.kl - (variance - 1 - np.log(variance)) / 2) == approx(run.kl_error, rel=0.8)


def test_the_moments_count_a_faint_tail_that_the_box_cuts_off_the_start():
    run = fp.evolve(fp.Grid(x=fp.Axis(-7, 7, cells=400)), fp.Equation(beta=1), fp.Gaussian(mean=[3], std=1), at=[0])
    assert run.mean_error[0, 0] == approx(3 - run.mean[0, 0], rel=0.05)
    assert run.covariance_error[0, 0, 0] == approx(1 - run.covariance[0, 0, 0], rel=0.05)


@pytest.mark.parametrize("diffusion", [0, 1e-3])
def test_the_mean_counts_mass_that_the_steps_of_a_slanted_wall_hold_back(diffusion):
    """A wind takes it to the wall, and then along that with its tangential part, to (1.3, −0.6)."""
    grid = fp.Grid(x=fp.Axis(-0.5, 2.5, cells=48), y=fp.Axis(-2, 1, cells=48), inside="x + y/2 < 1")
    wind, blob = fp.Equation(drift=[1, 0], diffusion=diffusion), fp.Gaussian(mean=[0.3, 0.2], std=0.12)
    run = fp.evolve(grid, wind, blob, at=[0, 2.6], analysis={"steady_state": False})
    assert np.all(np.abs(run.mean[1] - [1.3, -0.6]) < run.mean_error[1]) and run.mean_error[0].max() < 0.01
