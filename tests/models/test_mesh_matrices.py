"""Matrices of diffusion on triangles, surfaces and tetrahedra."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import brentq
from scipy.special import jn_zeros

from tests.models.helpers import assert_near, block, mesh, solve, write


@pytest.mark.parametrize("across", [3, 1000])
def test_diffusion_along_a_robin_wall_does_not_change_its_rate(across):
    wall = 'boundary.right = { kind = "robin", reactivity = 1 }'
    result = solve(block(12, 12), f"equation.diffusion = [1, {across}]", wall, "analysis.eigenvalues = 1")
    assert_near(result, "eigenvalues", brentq(lambda k: k * np.tan(k) - 1, 0, 1.5) ** 2, 6e-4)


def test_a_matrix_that_turns_from_place_to_place():
    """It adds 3 ∂²/∂angle² to the Laplacian."""
    result = solve(
        mesh(*shapes.disc(14), rim=lambda x, y: x < 2),
        'equation = { beta = 1, mobility = [["1 + 3*y^2", "-3*x*y"], ["-3*x*y", "1 + 3*x^2"]] }',
        'boundary.rim = "absorbing"\nanalysis.eigenvalues = 2',
    )
    assert_near(result, "eigenvalues", np.r_[jn_zeros(0, 1) ** 2, jn_zeros(1, 1) ** 2 + 3], 0.25)


def test_a_spinning_top_on_the_sphere():
    """The rates are l (l + 1) + m²."""
    equation = 'equation = { beta = 1, mobility = [["1 + y^2", "-x*y", 0], ["-x*y", "1 + x^2", 0], [0, 0, 1]] }'
    result = solve(mesh(*shapes.sphere(500)), equation, "analysis.eigenvalues = 4")
    assert_near(result, "eigenvalues", [0, 2, 3, 3], 0.02)


def test_a_full_matrix_on_tetrahedra():
    """The shear S makes the unit cube's Laplacian of the matrix S Sᵀ."""
    shear = np.array([[1, 0.4, 0.2], [0, 1.2, -0.3], [0, 0, 0.8]])
    points, cells = shapes.block(5, 5, 5, shake=0.1)
    equation = f"equation.diffusion = {(shear @ shear.T).tolist()}"
    result = solve(mesh(points @ shear.T, cells), equation, "analysis.eigenvalues = 4")
    assert_near(result, "eigenvalues", np.pi**2, 0.1, np.s_[2:])
    assert_near(result, "eigenvalues", np.pi**2, 1, 1)  # the cells' common diagonal splits one mode from the others


@settings(max_examples=5)
@given(st.floats(-0.95, 0.95), st.floats(0.3, 3))
def test_any_matrix_keeps_a_point_positive_and_ends_in_the_gibbs_state(correlation, ratio):
    mobility = [[1, correlation * ratio], [correlation * ratio, ratio**2]]
    equation = f'equation = {{ potential = "x - y", beta = 1, mobility = {mobility} }}'
    result = solve(block(8, 8), equation, "initial.point = [0.4, 0.6]", "time.at = [0, 0.002, 500]")
    gibbs = np.exp(result.points[:, 1] - result.points[:, 0])
    assert result.density.min() >= 0 and result.density @ result.volume == approx(1, abs=1e-10)
    assert result.density[-1] == approx(gibbs / (gibbs @ result.volume), rel=1e-6)


@pytest.mark.parametrize(("matrix", "told"), [("[[1, 2], [2, 1]]", "negative eigenvalue"), ("[1, 0]", "is singular")])
def test_bad_input(matrix, told, program):
    case = write(block(3, 3), f"equation.diffusion = {matrix}", "initial.density = 1", "time.end = 1")
    printed = program("run", case, status=2)
    assert "equation.diffusion: " in printed and told in printed
