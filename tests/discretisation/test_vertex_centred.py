"""Equations and transport on meshes, against closed forms."""

import numpy as np
import pytest
import scipy.integrate
import scipy.special
from fpsolve.cases import shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import fpsolve as fp
from tests import exact

SPIRAL = [[-1, 1], [-1, -1]]


def box(cells, half, shear=0.0, ndim=2, shake=0.25):
    points, simplices = shapes.block(*[cells] * ndim, shake=shake)
    points = (2 * points - 1) * half
    points[:, 0] += shear * points[:, 1]
    return fp.Mesh(points, simplices)


def errors(result, law):
    assert fp.check(result).passed
    return exact.distances(result, lambda t: law(result.points, t))


@pytest.mark.parametrize("shear", [0, 1.5])
def test_second_order_on_skewed_triangles(shear):
    found = []
    for cells in (50, 100):
        equation = fp.Equation(drift=["y - x", "-x - y"], diffusion=0.3)
        result = fp.evolve(box(cells, 5, shear), equation, fp.Gaussian(mean=(1, 0), std=0.6), end=1, frames=2)
        found.append(
            errors(result, lambda x, t: exact.normal(x, *exact.linear_sde(SPIRAL, 0.3 * np.eye(2), [1, 0], 0.36, t)))[
                -1
            ]
        )
        assert result.error[-1] == approx(found[-1], rel=0.15)
    assert np.log2(found[0] / found[1]) == approx(2, abs=0.15)
    assert found[1] < 9e-3


def test_second_order_on_shaken_tetrahedra():
    found = []
    for cells in (6, 12):
        mesh = fp.Mesh(*shapes.block(cells, cells, cells, shake=0.2), {"back": lambda x, y, z: x == 0})
        result = fp.steady_state(
            mesh, fp.Equation(beta=1), boundary={"back": "absorbing"}, analysis=fp.Analysis(eigenvalues=1)
        )
        found.append(np.pi**2 / 4 - result.eigenvalues[0])
        assert result.eigenvalues_error[0] == approx(found[-1], rel=0.15)
        assert result.passage_time == approx(result.points[:, 0] * (1 - result.points[:, 0] / 2), abs=0.8 / cells**2)
    assert np.log2(found[0] / found[1]) == approx(2, abs=0.15)


def test_an_absorbing_boundary_behind_obtuse_angles():
    points, triangles = shapes.block(32, 32, shake=0.2)
    x, y = points.T
    mesh = fp.Mesh(np.column_stack([x / 8, y + x * np.sin(np.pi * y) / 4]), triangles, {"long": lambda x, y: x == 0})
    result = fp.steady_state(
        mesh, fp.Equation(beta=1), boundary={"long": "absorbing"}, analysis=fp.Analysis(eigenvalues=1)
    )
    assert result.eigenvalues[0] == approx(16 * np.pi**2, rel=5e-3)


@settings(max_examples=16)
@given(st.integers(2, 3), st.floats(-0.7, 0.7), st.sampled_from([8, 20, 48]), st.integers(0, 99))
def test_the_flux_of_a_linear_density_is_exact_on_any_mesh(ndim, shear, across, seed):
    points, simplices = shapes.block(across, *[7] * (ndim - 1), shake=0.2)
    inner = (np.abs(points - 0.5) < 0.2).all(axis=1)
    points[:, 0] += shear * points[:, 1]
    mesh = fp.Mesh(
        points, {"triangle" if ndim == 2 else "tetra": np.random.default_rng(seed).permuted(simplices, axis=1)}
    )
    below, above, weights = mesh.links
    assert weights.min() > 0
    assert mesh.volumes.sum() == approx(1)
    for x in points.T:
        flows = weights * (x[above] - x[below])
        assert (np.bincount(above, flows, len(x)) - np.bincount(below, flows, len(x)))[inner] == approx(0, abs=1e-7)


def test_a_rim_does_not_drain_a_sheet_that_lies_beside_it():
    points, triangles = shapes.block(120, 4)
    angles = 3 * np.pi * points[:, 0]
    rolled = (1 + angles / 300) * np.exp(1j * angles)
    ends = np.flatnonzero(points[:, 0] == 1)
    mesh = fp.Mesh(np.c_[rolled.real, rolled.imag, points[:, 1]], triangles, {"end": np.c_[ends[1:], ends[:-1]]})
    waits = fp.steady_state(mesh, fp.Equation(beta=1), boundary={"end": "absorbing"}).passage_time
    assert waits.max() == approx(mesh.volumes.sum() ** 2 / 2, rel=2e-3)


def test_no_link_crosses_a_thin_slit_in_a_solid():
    points, tetrahedra = shapes.block(8, 8, 2)
    upper = points[tetrahedra, 1].mean(axis=1) > 0.5
    lips = (points[:, 1] == 0.5) & (points[:, 0] > 0.2)
    moved = points + np.outer(lips, [0, 1e-3, 0]) + np.outer(lips & (points[:, 0] < 1), [0.05, 0, 0])
    mesh = fp.Mesh(np.vstack([points, moved]), tetrahedra + len(points) * upper[:, None])
    first, second = (mesh.points[ends] for ends in mesh.links[:2])
    assert not (((first[:, 1] > 0.5) != (second[:, 1] > 0.5)) & (np.minimum(first[:, 0], second[:, 0]) > 0.3)).any()


def test_hanging_nodes_make_no_wall_and_long_elements_hide_no_point():
    (coarse, first), (fine, second) = shapes.block(6, 6), shapes.block(18, 18)
    mesh = fp.Mesh(np.vstack([coarse, fine + np.array([1, 0])]), np.vstack([first, second + len(coarse)]))
    asked = {"boundary": {"all": "absorbing"}, "analysis": fp.Analysis(eigenvalues=1)}
    assert fp.steady_state(mesh, fp.Equation(beta=1), **asked).eigenvalues[0] == approx(1.25 * np.pi**2, rel=0.03)
    points, triangles = shapes.block(4, 300)
    points[:, 1] = np.where(points[:, 1] < 1, points[:, 1] / 10, 1)
    assert fp.evolve(fp.Mesh(points, triangles), fp.Equation(beta=1), fp.Point(0.4, 0.15), at=[0]).mean[0] == approx(
        [0.4, 0.15]
    )


def test_survival_in_a_disc():
    result = fp.evolve(
        fp.Mesh(*shapes.disc(25)), fp.Equation(beta=1), "1", boundary={"all": "absorbing"}, end=0.2, frames=3
    )
    zeros = scipy.special.jn_zeros(0, 9)[:, None]
    assert result.mass[1:] == approx(np.sum(4 / zeros**2 * np.exp(-(zeros**2) * result.time[1:]), axis=0), rel=1e-3)
    assert (result.mass[0], result.absorbed_all[0]) == (approx(1), 0)
    assert fp.check(result).passed


def test_a_spinning_sphere():
    result = fp.steady_state(fp.Mesh(*shapes.sphere(1500)), fp.Equation(drift=["-y", "x", "z"], beta=1))
    density = np.exp(result.points[:, 2] ** 2 / 2)
    assert result.equilibrium == approx(density / (density @ result.volume), rel=3e-3)
    assert result.current == approx(np.cross([0, 0, 1], result.points) * result.equilibrium[:, None], abs=1e-3)


def test_a_blob_goes_round_a_sphere_with_no_noise():
    result = fp.evolve(fp.Mesh(*shapes.sphere(3000)), fp.Equation(drift=["-y", "x", 0]), "exp(6*x)", end=3, frames=2)
    found = errors(result, lambda x, t: np.exp(6 * x[:, :2] @ [np.cos(t), np.sin(t)]) * 1.5 / np.pi / np.sinh(6))[-1]
    assert found < 0.015
    assert result.error[-1] == approx(found, rel=0.3)


def test_with_no_noise_mass_leaves_through_an_outlet():
    result = fp.evolve(
        box(50, 3),
        fp.Equation(drift=[1, 0]),
        fp.Gaussian(mean=(0, 0), std=0.5),
        end=3,
        frames=2,
        boundary={"all": "absorbing"},
    )
    assert (result.absorbed_all[-1], result.outflow_all[-1]) == approx((0.5, 2 / np.sqrt(2 * np.pi)), rel=0.03)


def test_a_moving_trap_to_an_accuracy():
    equation = fp.Equation(potential="((x - t)^2 + y^2)/2", temperature=0.5)
    result = fp.evolve(box(16, 4), equation, fp.Gaussian(mean=(0, 0), std=0.5**0.5), end=1, frames=2, accuracy=5e-3)
    assert errors(result, lambda x, t: exact.normal(x, [t - 1 + np.exp(-t), 0], np.eye(2) / 2)).max() < 5e-3


def test_starts_that_are_points_or_have_jumps():
    mesh, heat = box(40, 4), fp.Equation(beta=1)
    assert fp.evolve(mesh, heat, fp.Point(0.31, -0.17), at=[0]).mean[0] == approx([0.31, -0.17])
    assert fp.evolve(mesh, heat, "x > 1.03", at=[0]).mean[0, 0] == approx(2.515, abs=2e-3)


def test_bakry_emery_applies_on_a_convex_mesh():
    equation = fp.Equation(potential="(x^2 + 2*y^2)/2", temperature=0.5)
    result = fp.evolve(box(40, 4), equation, fp.Gaussian(mean=(1, 0), std=(0.5**0.5, 0.5)), end=2, frames=11)
    decay = fp.check(result).checks["kl_decay"]
    assert (decay.passed, decay.theorem, decay.rate) == (True, "Bakry–Émery", approx(2))
    result.datasets["time"] = 2 * result.time
    assert not fp.check(result).checks["kl_decay"].bounds["bakry_emery"].passed


def test_arrays_on_the_given_points_and_pieces_that_keep_their_mass():
    points, triangles = shapes.block(6, 6)
    given = np.vstack([[[9, 9]], points, points + np.array([2, 0])])
    mesh = fp.Mesh(given, np.vstack([triangles, triangles + 49]) + 1)
    result = fp.evolve(mesh, fp.Equation(potential=given[:, 1], beta=1), 1 + 2.0 * (given[:, 0] > 1.5), at=[1e9])
    gibbs = np.exp(-result.points[:, 1]) * np.repeat([1, 3], 49)
    assert result.density[0] == approx(gibbs / (gibbs @ result.volume))


def test_a_geodesic_in_the_plane():
    result = fp.geodesic(box(32, 4, 0.5), fp.Gaussian(mean=(-1, 0), std=0.6), fp.Gaussian(mean=(1, 0.5), std=0.8))
    assert abs(result.w2_squared - 4.33) < result.w2_squared_error < 0.1
    assert fp.BrenierMap(result)([[-1, 0], [-0.4, 0]]) == approx(np.array([[1, 0.5], [1.8, 0.5]]), abs=0.12)
    assert fp.check(result).passed
    result.datasets["velocity"] = -result.velocity
    assert not fp.check(result).checks["continuity"].passed


def test_a_geodesic_on_a_sphere():
    angles, shares = np.linspace(0, np.pi, 20001), np.linspace(0, 1, 40001)[1::2]
    totals = [
        scipy.integrate.cumulative_trapezoid(np.exp(k * np.cos(angles)) * np.sin(angles), initial=0) for k in (5, -3)
    ]
    first, last = (np.interp(shares, total / total[-1], angles) for total in totals)
    result = fp.geodesic(fp.Mesh(*shapes.sphere(1000)), "exp(5*z)", "exp(-3*z)")
    assert abs(result.w2_squared - np.mean((first - last) ** 2)) < min(
        result.w2_squared_error, 0.01 * result.w2_squared
    )
    assert np.linalg.norm(result.map, axis=1) == approx(1, abs=0.01)
    assert fp.check(result).passed


@pytest.mark.parametrize(
    ("attempt", "named"),
    [
        (
            lambda: fp.steady_state(box(4, 1), fp.Equation(beta=1), boundary={"left": "absorbing"}),
            "boundary.left: unknown key",
        ),
        (lambda: fp.steady_state(box(4, 1), fp.Equation(beta=1), fp.Point(3, 0)), "initial.point: lies 2"),
        (lambda: fp.Mesh([[0, 0], [1, 0], [0, 1]], [[1, 2, 3]]), "count from 0"),
        (lambda: fp.Mesh([[0, 0], [1, 0], [2, 0]], [[0, 1, 2]]), "no area"),
        (lambda: fp.Mesh(np.indices((2, 2, 2)).reshape(3, -1).T, [range(8)]), "hexahedron .* is tangled"),
        (
            lambda: fp.steady_state(fp.Mesh(*shapes.sphere(20)), fp.Equation(beta=1), boundary={"all": "absorbing"}),
            "no facets",
        ),
        (lambda: fp.Mesh(np.eye(8, 3), {"polyhedron": [range(8)]}), "'polyhedron'"),
    ],
)
def test_refusals(attempt, named):
    with pytest.raises(fp.InputError, match=named):
        attempt()


@pytest.mark.parametrize(("place", "left"), [(0.52, 1), (0.56, 0)])
def test_a_point_beside_a_thin_wall_starts_wholly_on_its_own_side(place, left):
    mesh, equation = fp.Mesh(*shapes.block(8, 8)), fp.Equation(beta=1, potential="where(abs(x - 0.54) < 1e-3, inf, 0)")
    result = fp.evolve(mesh, equation, fp.Point(place, 0.43), end=0.1, frames=2)
    assert (result.density[-1] * mesh.volumes)[mesh.points[:, 0] < 0.54].sum() == approx(left, abs=1e-9)
