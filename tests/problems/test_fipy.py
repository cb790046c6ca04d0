"""FiPy as a second engine, and its meshes and variables."""

from pathlib import Path

import fipy
import numpy as np
import pytest
from pytest import approx

import fpsolve as fp
from tests import exact
from tests.discretisation.test_vertex_centred import box

LINE = {"x": {"range": [0, 2], "cells": 24}}


def test_fipy_follows_a_well_on_our_voronoi_cells():
    well, start = fp.Equation(potential="(x^2 + y^2)/2", temperature=0.5), fp.Gaussian(mean=(1, 0), std=0.5**0.5)
    ours, theirs = (fp.evolve(box(24, 4, 1), well, start, at=[0, 1, 1e6], engine=engine) for engine in (None, "fipy"))
    assert 0 < np.abs(ours.density - theirs.density)[1] @ ours.volume < 3e-4
    assert theirs.names() == ours.names()
    assert (
        exact.distances(theirs, lambda t: exact.normal(ours.points, [np.exp(-t), 0], np.eye(2) / 2))
        < 1.3 * theirs.error
    ).all()
    assert fp.check(theirs).passed


@pytest.mark.parametrize(
    "case",
    [
        {"equation": {"drift": ["cos(3*t)"], "diffusion": "0.2 + x*t/5"}, "boundary": {"x_low": "absorbing"}},
        {"grid": {"x": LINE["x"] | {"periodic": True}}, "equation": {"drift": [2], "beta": 0.7}},
        {
            "equation": {"drift": [1], "beta": 0.6, "killing": "x", "source": "1 + t"},
            "boundary": {"x_low": {"kind": "reservoir", "density": 2}, "x_high": {"kind": "robin", "reactivity": 1}},
        },
        {"equation": {"beta": 1e-3}},  # whose steps change so little that FiPy would skip them
    ],
)
def test_fipy_agrees_on_a_grid(case):
    # A start that is sharp takes FiPy many steps, and under coefficients with t each is dear.
    start = {"gaussian": {"mean": [0.9], "std": 0.3}} if "boundary" in case else {"point": [0.9]}
    case = {"grid": LINE, "initial": start, "time": {"end": 0.3, "frames": 3}} | case
    ours, theirs = fp.run(case), fp.run(case, engine="fipy")
    change = np.abs(ours.density[-1] - ours.density[0]).sum()
    assert np.abs(ours.density[-1] - theirs.density[-1]).sum() < 2e-3 * change
    expected = fp.check(ours).checks
    for name, verdict in fp.check(theirs).checks.items():  # a point that hardly spreads is not resolved
        assert verdict.passed is not False or (name == "resolved" and expected[name].passed is False)


def test_an_open_system_is_never_at_rest():
    """It fills from empty, and in its steady state the source and the killing go on."""
    line = fp.Grid(x=fp.Axis(0, 1, cells=6))
    filling = fp.evolve(line, fp.Equation(beta=1, source=1), at=[0, 2], engine="fipy")
    assert filling.mass == approx([0, 2])
    settled = fp.evolve(line, fp.Equation(beta=1, source=1, killing=2), "1", at=[100], engine="fipy")
    assert [settled.mass[0], settled.produced[0], settled.absorbed_killing[0]] == approx([0.5, 100, 100.5])


def test_on_a_grid_fipy_has_a_flux_of_its_own():
    """On a ring the steady density is 1 / drift where the noise is weak. FiPy takes the drift on the faces."""
    ring = fp.Grid(x=fp.Axis(0, 2 * np.pi, cells=12, periodic=True))
    result = fp.evolve(ring, fp.Equation(drift=["2 + sin(x)"], beta=1e-3), "1", at=[0, 300], engine="fipy")
    expected = 1 / (2 + np.sin(result.x + np.pi / 12))
    assert result.density[-1] == approx(expected / (expected @ result.volume), rel=1e-4)
    assert result.equilibrium != approx(result.density[-1], rel=1e-3)


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("analysis.eigenvalues=2", "[analysis]"),
        ("equation.beta=0", "no noise"),
        ("solver.accuracy=1e-3", "solver.accuracy"),
    ],
)
def test_what_fipy_cannot_do_is_refused_by_name(program, setting, named):
    Path("case.toml").write_text(
        'grid.x = { range = [0, 1], cells = 9 }\nequation.beta = 1\ninitial.density = "x"\ntime.end = 1'
    )
    assert named in program("run", "case.toml", "--engine", "fipy", "--set", setting, status=2)


@pytest.mark.parametrize(
    "mesh", [fipy.Tri2D(nx=10, ny=10, dx=0.1, dy=0.1), fipy.Grid2D(nx=12, ny=12, dx=1 / 12, dy=1 / 12)]
)
def test_a_fipy_mesh_goes_in_and_a_variable_comes_back(mesh):
    result = fp.steady_state(mesh, fp.Equation(potential="x", beta=1))
    variable = fp.to_fipy(result, mesh=mesh)
    assert variable.mesh is mesh
    assert variable.value == approx(np.exp(-mesh.x.value) / (1 - np.exp(-1)), rel=3e-3)


@pytest.mark.parametrize(
    "where", [box(6, 1), box(3, 1, ndim=3), fp.Grid(x=fp.Axis(-1, 1, cells=5), y=fp.Axis(2, 3, cells=3))]
)
def test_a_variable_on_the_result_s_own_cells(where):
    result = fp.evolve(where, fp.Equation(beta=1), "9 + x - 2*y", at=[0])
    variable = fp.to_fipy(result, result.density[0])
    linear = 9 + variable.mesh.x.value - 2 * variable.mesh.y.value
    assert variable.value == approx(linear / (linear @ np.asarray(variable.mesh.cellVolumes)))
    assert fp.steady_state(variable.mesh, fp.Equation(beta=1)).volume.sum() == approx(result.volume.sum())


def test_a_mesh_that_would_be_misread_is_refused():
    with pytest.raises(fp.InputError, match="use Grid"):
        fp.steady_state(fipy.Grid3D(nx=3, ny=3, nz=3), fp.Equation(beta=1))


def test_fipy_counts_a_drift_along_the_level_sets_in_its_outflow():
    grid = fp.Grid(x=fp.Axis(-3, 1.5, cells=16), y=fp.Axis(-3, 3, cells=16))
    stirred = fp.Equation(potential="(x^2 + y^2)/2", temperature=0.3, drift=["8*y", "-8*x"])
    start, boundary = fp.Gaussian(mean=[0, 1.3], std=0.5), {"x_high": "absorbing"}
    run = fp.evolve(grid, stirred, start, at=[0, 0.049, 0.05, 0.051], boundary=boundary, engine="fipy")
    assert run.attrs["flux"] == "weak noise"
    assert run.outflow_x_high[2] == pytest.approx((run.absorbed_x_high[3] - run.absorbed_x_high[1]) / 0.002, rel=1e-2)
