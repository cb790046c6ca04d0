"""Killing, sources and boundary conditions, against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import quad
from scipy.optimize import brentq

import fpsolve as fp
from tests.discretisation.test_vertex_centred import box


def line(cells=40, low=0, high=1):
    return fp.Grid(x=fp.Axis(low, high, cells=cells))


def square(cells):
    return fp.Grid(x=fp.Axis(-1, 1, cells=cells), y=fp.Axis(-1, 1, cells=cells))


def points(result):
    return (
        result.points.T if "points" in result else np.meshgrid(*(result[name] for name in result.axes), indexing="ij")
    )


def distance(result, density, exact):
    return np.sum(np.abs(density - exact) * result.volume)


def robin(reactivity):
    return {"kind": "robin", "reactivity": reactivity}


def reservoir(density):
    return {"kind": "reservoir", "density": density}


def inflow(flux):
    return {"kind": "inflow", "flux": flux}


def imbalance(result):
    names = [name for name in result.names() if name.startswith("absorbed_") and not name.endswith("_error")]
    produced = result.produced if "produced" in result else 0
    return np.abs(result.mass + sum(result[name] for name in names) - produced - result.attrs["initial_mass"]).max()


def test_a_robin_wall_is_of_second_order_in_the_decay_rate():
    exact = brentq(lambda k: k * np.tan(k) - 3, 0, 1.5) ** 2
    options = {"boundary": {"x_high": robin(3)}, "analysis": fp.Analysis(eigenvalues=1)}
    coarse, fine = (fp.steady_state(line(cells), fp.Equation(beta=1), **options) for cells in (20, 40))
    assert (coarse.eigenvalues - exact) / (fine.eigenvalues - exact) == approx(4, rel=0.02)
    assert abs(fine.eigenvalues - exact) < 2 * fine.eigenvalues_error < 2e-3
    assert fine.passage_time == approx((1 - fine.x**2) / 2 + 1 / 3, abs=1e-4)


def test_a_robin_wall_spans_reflecting_and_absorbing():
    def run(condition):
        return fp.evolve(line(), fp.Equation(potential="3*x", beta=1), "1", end=0.2, boundary={"x_low": condition})

    assert run(robin(0)).density == approx(run("reflecting").density, abs=1e-9)
    assert run(robin(1e12)).density == approx(run("absorbing").density, abs=1e-9)


@pytest.mark.parametrize("cells", [square(24), box(24, 1)], ids=["grid", "mesh"])
def test_a_reservoir_that_changes_in_time(cells):
    """P = exp(x + y + t) solves ∂tP = ΔP − P."""
    sides = ["all"] if isinstance(cells, fp.Mesh) else ["x_low", "x_high", "y_low", "y_high"]
    area = 4 * np.sinh(1) ** 2
    start, boundary = fp.Density(density="exp(x + y)", mass=area), dict.fromkeys(sides, reservoir("exp(x + y + t)"))
    result = fp.evolve(cells, fp.Equation(beta=1, killing=1), start, end=1, frames=3, boundary=boundary)
    x, y = points(result)
    error = distance(result, result.density[-1], np.exp(x + y + 1))
    assert error < 2 * result.error[-1] < 0.01 * area * np.e
    assert sum(result[f"outflow_{side}"][-1] for side in sides) == approx(-2 * area * np.e, rel=3e-3)
    assert result.absorbed_killing[-1] == approx(area * (np.e - 1), rel=3e-3)
    assert imbalance(result) < 1e-9


@pytest.mark.parametrize("matrix", [1, [[1, 0.4], [0.4, 0.7]]], ids=["plain", "full"])
def test_reservoirs_hold_a_linear_profile_and_its_current(matrix):
    boundary = dict.fromkeys(["x_low", "x_high", "y_low", "y_high"], reservoir("4 + x - 2*y"))
    result = fp.steady_state(square(16), fp.Equation(diffusion=matrix), boundary=boundary)
    x, y = points(result)
    assert distance(result, result.equilibrium, 4 + x - 2 * y) < (
        1e-10 if matrix == 1 else 2 * result.equilibrium_error + 1e-10
    )
    flux = -np.dot(matrix, [1, -2])
    assert result.current[8, 8] == approx(flux, abs=2e-3)
    if matrix == 1:
        assert result.current == approx(np.broadcast_to(flux, result.current.shape))
        assert [result.steady_outflow_x_high, result.steady_outflow_y_high] == approx(2 * flux)


@pytest.mark.parametrize("cells", [square(21), box(21, 1), box(7, 1, ndim=3)], ids=["grid", "triangles", "tetrahedra"])
def test_a_jump_within_a_cell_or_a_face_counts_by_its_share(cells):
    is_mesh = isinstance(cells, fp.Mesh)
    boundary = {"all" if is_mesh else "x_low": inflow("(x < -0.999999) and y > 0.123")}
    result = fp.evolve(cells, fp.Equation(beta=1, source="x > 0.321"), end=1, frames=2, boundary=boundary)
    depth, tolerance = (2, 0.08) if len(result.axes) == 3 else (1, 0.03 if is_mesh else 1e-3)
    assert result.produced[-1] == approx(2 * 0.679 * depth, rel=tolerance / 10 if is_mesh else tolerance)
    assert -result[f"absorbed_{next(iter(boundary))}"][-1] == approx(0.877 * depth, rel=2e-3 * depth**3)


@pytest.mark.parametrize("feed", [inflow(1.5), reservoir(3)], ids=["inflow", "reservoir"])
def test_with_no_noise_the_drift_carries_mass_in_and_killing_thins_it(feed):
    equation, boundary = fp.Equation(drift=[0.5], killing=1), {"x_low": feed, "x_high": "absorbing"}
    result = fp.evolve(line(200), equation, at=[0, 1, 6], boundary=boundary)
    assert distance(result, result.density[-1], 3 * np.exp(-2 * result.x)) < 2 * result.error[-1] < 0.01
    assert distance(result, result.equilibrium, 3 * np.exp(-2 * result.x)) < 2 * result.equilibrium_error < 0.01
    assert result.mass[1] == approx(1.5 * (1 - np.exp(-1)), rel=2e-3)
    assert result.absorbed_x_low == approx(-1.5 * result.time)
    assert imbalance(result) < 1e-9


def test_with_no_noise_a_reservoir_feeds_a_mesh():
    result = fp.evolve(box(24, 1), fp.Equation(drift=[1, 0]), at=[0, 1, 4], boundary={"all": reservoir(2)})
    assert result.mass[1:] == approx([4, 8], rel=0.01)
    assert imbalance(result) < 1e-9


@pytest.mark.parametrize(
    "noise", [{"temperature": "(1 - t)^2"}, {"beta": "1 - t"}, {"temperature": lambda t: (1 - t) ** 2}]
)
def test_annealing_to_zero(noise):
    """The variance v obeys v′ = 2β² − 2v."""
    result = fp.evolve(line(300, -5, 5), fp.Equation(potential="x^2/2", **noise), fp.Gaussian(mean=0, std=0.7), end=1)
    exact = 0.49 * np.exp(-2) + quad(lambda t: 2 * (1 - t) ** 2 * np.exp(2 * t - 2), 0, 1)[0]
    assert abs(result.covariance[-1, 0, 0] - exact) < 2 * result.covariance_error[-1, 0, 0] < 0.02


@pytest.mark.parametrize(
    ("cells", "noise"),
    [(box(30, 4), {}), (square(60), {"mobility": [[0.05, 0.02], [0.02, 0.05]]})],
    ids=["mesh", "full"],
)
def test_annealing_on_a_mesh_and_under_a_matrix(cells, noise):
    scale = 0.05 if noise else 1
    start = fp.Gaussian(mean=(0, 0), std=0.5 * scale**0.5)
    result = fp.evolve(cells, fp.Equation(temperature="t", **noise), start, at=[0, 0.5])
    assert np.diff(result.covariance[:, 0, 0]) == approx(0.25 * scale, rel=2e-3)


CONDITIONS = st.sampled_from(["reflecting", "absorbing", robin("2 + y"), reservoir("1 + y^2"), inflow("3 + y")])


@settings(max_examples=15)
@given(CONDITIONS, CONDITIONS, st.floats(0, 30), st.floats(0, 5), st.floats(-4, 4), st.floats(-3, 3))
def test_the_mass_balances_stays_positive_and_mirrors(low, high, killing, source, tilt, decades):
    def run(sign, low, high):
        volume = {"killing": f"{killing}*(1 + {sign}*x)", "source": f"{source}*(1 - {sign}*x)"}
        equation = fp.Equation(potential=f"{tilt}*{sign}*x + y^2", beta=0.8, **volume)
        boundary = {"x_low": low, "x_high": high}
        return fp.evolve(square(16), equation, f"2 + {sign}*x", end=10**decades, frames=3, boundary=boundary)

    result, mirrored = run(1, low, high), run(-1, high, low)
    assert result.density.min() >= 0
    assert imbalance(result) < 1e-10 * (1 + 10**decades)
    assert np.abs(result.density - mirrored.density[:, ::-1]).max() < 1e-7 * result.density.max()


@pytest.mark.parametrize(
    ("case", "status", "named"),
    [
        ('equation.killing = "x - 0.5"', 2, "equation.killing: is negative at x = 0."),
        ('equation.killing = "1 - t"\ntime.end = 2', 2, ", t = 1."),
        ('equation.source = "log(x - 0.5)"', 2, "equation.source: is not a finite number"),
        ('equation.source = "p"', 2, "equation.source: makes the mass grow beyond all bounds"),
        (
            'equation.interaction = "9*r^2"\nboundary.x_low = { kind = "reservoir", density = 5 }',
            2,
            "boundary.x_low: makes the mass grow beyond all bounds",
        ),
        ("equation.source = 1", 2, "equation.source: the mass that enters has nowhere to go"),
        ('boundary.x_low = { kind = "inflow", flux = 1 }', 2, "boundary.x_low: the mass that enters has nowhere"),
        ('boundary.x_low = { kind = "inflow", flux = -1 }\ntime.end = 9', 3, "boundary.x_low: takes more than there"),
        ('equation.source = "-t"\ntime.end = 9', 3, "equation.source: takes more than there is"),
        ("equation.source = -1\nequation.killing = 1", 3, "equation.source: takes more than there is"),
        ('boundary.x_low = "Dirichlet"', 2, 'boundary.x_low: for a Dirichlet condition, write "absorbing"'),
        ('boundary.x_low = { kind = "robin", reactivity = -1 }', 2, "boundary.x_low.reactivity: is negative"),
        ('boundary.x_low = { kind = "reservoir", density = -1 }', 2, "boundary.x_low.density: is negative"),
        ('boundary.x_low = "robin"', 2, "boundary.x_low.reactivity: this is required"),
        ('boundary.x_low = { kind = "inflow", density = 1 }', 2, "boundary.x_low.density: has no meaning"),
        ('boundary.x_low = { kind = "robin", reactivty = 1 }', 2, "did you mean 'reactivity'"),
        ('boundary.x_low = { kind = "inflow", flux = "q" }', 2, "boundary.x_low.flux: unknown name 'q'"),
        (
            'equation.killing = 1\nequation.internal_energy = "p^2"',
            2,
            "time: this is required, since all the mass drains",
        ),
        ("equation.source = 1\ntime.end = 1\nparticles.count = 5", 2, "equation.source: may add mass"),
        ("equation.terms = [1]", 2, "equation.terms: must be a list of Term objects"),
    ],
)
def test_bad_input_names_its_key_and_cause(program, tmp_path, case, status, named):
    head = 'grid.x = { range = [0, 1], cells = 10 }\ninitial.density = "1"\nequation.beta = 1\n'
    (tmp_path / "case.toml").write_text(head + case)
    assert named in program("run", "case.toml", status=status)


@pytest.mark.parametrize(
    ("temperature", "cause"), [("1 - t", "not negative, but is -0.002 at t = 1.002"), ("1 + t*x", "is a diffusion")]
)
def test_a_bad_schedule_is_refused(temperature, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.evolve(line(), fp.Equation(temperature=temperature), "1", end=2)
