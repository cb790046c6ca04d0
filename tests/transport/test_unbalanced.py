"""Unbalanced transport, against the cone's geometry and the static problem."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from pytest import approx
from scipy.special import kl_div, logsumexp

import fpsolve as fp

LINE = fp.Grid(x=fp.Axis(0, 2, cells=200))


def bump(mean, mass=1, std=0.04):
    return fp.Density(gaussian=fp.Gaussian(mean=mean, std=std), mass=mass)


def square(cells, **options):
    return fp.Grid(x=fp.Axis(0, 1, cells=cells), y=fp.Axis(0, 1, cells=cells), **options)


def static_problem(x, a, y, b, length):
    """The cost, and its derivative in `a`, by Sinkhorn's iteration with the cost −log cos²."""
    costs, u, v = -2 * np.log(np.cos(np.abs(x[:, None] - y) / length)), 0 * a, 0 * b
    for blur in np.geomspace(0.1, 1e-3, 400):
        u = -blur / (1 + blur) * logsumexp((v - costs) / blur, axis=1, b=b)
        v = -blur / (1 + blur) * logsumexp((u - costs.T) / blur, axis=1, b=a)
        shift = np.log(a @ np.exp(-u) / (b @ np.exp(-v))) / 2
        u, v = u + shift, v - shift
    plan = np.outer(a, b) * np.exp((u[:, None] + v - costs) / blur)
    cost = np.vdot(plan, costs) + kl_div(plan.sum(axis=1), a).sum() + kl_div(plan.sum(axis=0), b).sum()
    return length**2 * cost, -(length**2) * np.expm1(-u)


def assert_cost(result, exact, tolerance):
    assert abs(result.cost - exact) <= result.cost_error < tolerance * exact
    assert fp.check(result).passed


@pytest.mark.parametrize(
    "space",
    [square(12), fp.Mesh(*shapes.block(6, 6, shake=0.2)), fp.Mesh(*shapes.block(3, 3, 3))],
    ids=["grid", "triangles", "tetrahedra"],
)
def test_pure_growth(space):
    result = fp.geodesic(space, "1 + x", fp.Density(density="1 + x", mass=4), growth_length=0.5, frames=5)
    assert_cost(result, 0.25, 0.02)
    assert np.all(np.abs(result.mass - (1 + result.time) ** 2) <= result.mass_error + 1e-12)
    assert result.growth[2] == approx(2 / 1.5, rel=0.01)
    assert result.kantorovich_potential == approx(0.25 * (1 - 2), rel=0.01)
    assert fp.action(result) == approx(result.cost)
    assert "w2" not in result and "map" not in result


def test_against_the_static_problem():
    result = fp.geodesic(LINE, bump(0.8, 3, 0.06), bump(1.2, 1, 0.04), growth_length=0.7, frames=5)
    a, b = (result[f"ends/{name}"] * result.volume for name in ("initial", "target"))
    x, held, aimed = result.x, a > 1e-5, b > 1e-5
    cost, potential = static_problem(x[held], a[held], x[aimed], b[aimed], 0.7)
    assert result.cost == approx(cost, rel=2e-3)
    assert a[held] @ np.abs(result.kantorovich_potential[held] - potential) < 0.01 * a[held] @ np.abs(potential)
    assert fp.check(result).passed


def test_what_is_too_far_fades_while_the_other_appears():
    result = fp.geodesic(LINE, bump(0.3), bump(1.7, 4), growth_length=0.5, frames=5)
    assert_cost(result, 0.25 * 5, 0.05)
    for time, density, error in zip(result.time, result.density, result.error, strict=True):
        exact = (1 - time) ** 2 * result["ends/initial"] + time**2 * result["ends/target"]
        assert np.abs(density - exact) @ result.volume <= error
    assert np.isfinite(result.growth).all() and np.isfinite(result.kantorovich_potential).all()


def test_regions_need_not_connect_or_balance():
    grid = square(20, inside="abs(x - 0.5) > 0.05")
    assert_cost(fp.geodesic(grid, "x < 0.5", fp.Density(density="x > 0.5", mass=3), growth_length=1), 4, 0.05)


def test_a_long_growth_length_gives_plain_transport():
    assert_cost(fp.geodesic(LINE, bump(0.5, 1, 0.1), bump(1.2, 1, 0.1), growth_length=1e3), 0.49, 0.01)


def test_where_growth_is_most_of_the_cost():
    result = fp.geodesic(LINE, bump(0.7, 1, 0.15), bump(1.2, 4, 0.15), growth_length=5, frames=5)
    assert_cost(result, 25 * (5 - 4 * np.cos(0.1)), 0.01)
    assert result.mean[2, 0] == approx(0.7 + 5 * np.angle(1 + 2 * np.exp(0.1j)), abs=2e-3)


def test_from_a_file(program, tmp_path):
    (case := tmp_path / "grow.toml").write_text(
        'kind = "geodesic"\ntransport.growth_length = 0.5\ngrid.x = { range = [0, 1], cells = 30 }\n'
        'initial.density = "1 + x"\ntarget = { density = "2 - x", mass = 2 }\n'
    )
    printed = program("run", case, "-o", output := tmp_path / "grow.h5", "--check")
    assert "growth length 0.5" in printed and "All checks passed" in printed
    assert fp.load(output).growth.shape == (17, 30)


@pytest.mark.parametrize(
    ("name", "check"), [("growth", "continuity"), ("cost", "mass"), ("velocity", "constant_speed")]
)
def test_checks_find_damage(name, check):
    result = fp.geodesic(LINE, bump(0.8, 1, 0.1), bump(1.2, 4, 0.1), growth_length=0.7)
    result.datasets[name] = -result[name] if name == "growth" else 2 * result[name]
    assert fp.check(result).checks[check].passed is False


@pytest.mark.parametrize(
    ("length", "key"),
    [(None, "target.mass"), *((bad, "transport.growth_length") for bad in (0, -1, np.inf, 1e-200, 1e9))],
)
def test_bad_input(length, key):
    with pytest.raises(fp.InputError) as refusal:
        fp.geodesic(LINE, bump(0.5), bump(1, 2), growth_length=length)
    assert refusal.value.key == key
