"""The Benamou–Brenier solver's support, coarser meshes, tetrahedra, potential and frame errors."""

from importlib import resources

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx

import fpsolve as fp
from fpsolve.runtime import machine
from fpsolve.transport.dynamic.coarse_mesh import coarsen


def square(cells, **options):
    return fp.Grid(x=fp.Axis(0, 1, cells=cells), y=fp.Axis(0, 1, cells=cells), **options)


def test_a_disc_that_moves_between_idle_walls():
    discs = (f"hypot(x - {x}, y - 0.4) < 0.12" for x in (0.2, 0.7))
    result = fp.geodesic(square(48, inside="y < 0.875"), *discs, frames=4)
    assert abs(result.w2_squared - 0.25) <= result.w2_squared_error < 0.025
    x, y = np.meshgrid(result.x, result.y, indexing="ij")
    for time, density, error in zip(result.time[1:-1], result.density[1:], result.error[1:], strict=False):
        exact = np.clip((0.12 - np.hypot(x - 0.2 - time / 2, y - 0.4)) * 48 + 0.5, 0, 1) / (np.pi * 0.12**2)
        assert error / 4 < np.sum(np.abs(density - exact) * result.volume) < error
    # The c-transform is the least of |x − y|² − (y's own potential, which is y's first coordinate) over the target.
    exact = np.maximum(np.hypot(x - 0.2, y - 0.4) - 0.12, 0) ** 2 - (x - 0.2)
    assert np.abs(result.kantorovich_potential - exact)[result.volume > 0].max() < 0.06 * np.ptp(exact)
    assert result.mass == approx(1, abs=1e-12)


def test_in_tetrahedra():
    result = fp.geodesic(fp.Mesh(*shapes.block(9, 9, 9, shake=0.2)), "exp(-3*x)", "exp(3*x - 2*z)", frames=3)
    shares = (np.arange(10_000) + 0.5) / 10_000
    left, right, low = (np.log1p(shares * np.expm1(k)) / k for k in (-3, 3, -2))
    exact = np.mean((right - left) ** 2 + (low - shares) ** 2)
    assert abs(result.w2_squared - exact) <= result.w2_squared_error < 0.15 * exact
    image = [np.interp(0.3, left, right), 0.5, np.interp(0.5, shares, low)]
    assert fp.BrenierMap(result)([0.3, 0.5, 0.5]) == approx(image, abs=0.02)
    assert fp.check(result).passed


@pytest.mark.parametrize("counts", [(30, 30), (10, 10, 10)])
def test_a_coarser_mesh_keeps_the_shape_and_linear_functions(counts):
    mesh = fp.Mesh(*shapes.block(*counts, shake=0.2))
    coarse, interpolation = coarsen(mesh)
    assert coarse.size < mesh.size / 3 and coarse.measures.sum() == approx(1, rel=0.03)
    assert np.mean(np.abs(interpolation @ coarse.points - mesh.points)) < 0.02 * mesh.cell_size


def test_a_case_too_large_is_refused_before_any_solve(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 2e8)
    monkeypatch.setattr("fpsolve.transport.wasserstein.solve_static", None)
    with pytest.raises(fp.InputError, match="steps of the Benamou–Brenier solver") as refusal:
        fp.geodesic(square(200, inside="y < 0.9"), "x < 0.2", "x > 0.8")
    assert refusal.value.key == "grid"


def test_the_map_on_a_mesh_takes_the_tail_of_the_mass_through_a_neck():
    """Most of a Gaussian passes freely, so its map is nearly the shift."""
    mesh = fp.read_mesh(resources.files("fpsolve.cases") / "channel.msh")
    result = fp.geodesic(mesh, *(fp.Gaussian(mean=(x, 0), std=0.2) for x in (0.6, 3.4)), frames=2)
    misses, masses = np.linalg.norm(result.map - result.points - [2.8, 0], axis=1), next(result.masses())
    assert masses @ misses < 0.07 and masses @ (misses > 0.5) < 0.01
