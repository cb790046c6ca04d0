"""Push-forwards, Otto calculus and the transport inequalities on meshes."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx

import fpsolve as fp

POINTS, CELLS = shapes.block(24, 24, shake=0.2)
PLANE, BLOB = fp.Mesh(8 * POINTS - 4, CELLS), "exp(-(x^2 + y^2)/2)/(2*pi)"
SPHERE = fp.Mesh(*shapes.sphere(600))


def test_helmholtz_on_a_sphere():
    """The gradient of z, and a rotation that leaves the density as it is."""
    x, y, z = SPHERE.points.T
    parts = fp.helmholtz(SPHERE, "exp(z)", ["-x*z - y", "-y*z + x", "1 - z^2"])
    assert np.ptp(parts.potential - z) < 0.02
    assert parts.remainder == approx(np.column_stack([-y, x, 0 * z]), abs=0.05)


def test_otto_inner():
    assert fp.otto_inner(PLANE, BLOB, np.subtract(*[moved(sign * 0.01) for sign in (1, -1)]) / 0.02) == approx(1, 0.02)
    cube = fp.Mesh(*shapes.block(8, 8, 8))
    assert fp.otto_inner(cube, "1", "x - 0.5") == approx(1 / 120, rel=0.05)


def moved(shift):
    density = np.exp(-np.sum((PLANE.points - [shift, 0]) ** 2, axis=1) / 2)
    return density / (density @ PLANE.volumes)


def test_push_forward():
    x, y = PLANE.points.T
    larger = fp.Mesh(12 * POINTS - 6, CELLS)
    pushed = fp.push_forward(PLANE, BLOB, ["1.2*x + 0.5", "y"], onto=larger)
    u, v = larger.points.T
    exact = np.exp(-(((u - 0.5) / 1.2) ** 2 + v**2) / 2) / (2.4 * np.pi)
    assert pushed @ larger.volumes == approx(1, abs=1e-12) and np.abs(pushed - exact) @ larger.volumes < 0.08
    with pytest.raises(fp.InputError, match="out of the domain"):
        fp.push_forward(PLANE, BLOB, np.column_stack([x + 3, y]))
    with pytest.raises(fp.InputError, match="must be a mesh"):
        fp.push_forward(PLANE, BLOB, ["x", "y"], onto=fp.Grid(x=fp.Axis(0, 1, cells=4), y=fp.Axis(0, 1, cells=4)))


def test_push_forward_on_a_sphere():
    pushed, exact = fp.push_forward(SPHERE, "exp(z)", ["z", "y", "-x"]), np.exp(SPHERE.points[:, 0])
    assert pushed == approx(exact / (exact @ SPHERE.volumes), rel=0.1)


def test_a_drifting_gaussian_has_its_action():
    equation = fp.Equation(potential="(x^2 + y^2)/2", beta=1, mobility=2)
    result = fp.evolve(PLANE, equation, fp.Gaussian(mean=(1, 0), std=1), end=0.5, frames=9)
    assert fp.action(result) == approx(1 - np.exp(-2), rel=0.04)


def test_the_transport_inequalities():
    result = fp.evolve(PLANE, fp.Equation(potential="(x^2 + y^2)/2", beta=1), fp.Gaussian(mean=(1.5, 0), std=1), end=1)
    assert all(fp.check(result).checks[name].passed for name in ("talagrand", "hwi", "w2_contraction"))
    result.datasets["density"] = result.density[::-1].copy()
    assert fp.check(result).checks["w2_contraction"].passed is False
