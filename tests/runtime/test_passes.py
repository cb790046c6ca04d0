"""Work that is cut into pieces and spread over threads gives the answers of one piece on one thread."""

import threading

import numpy as np
import pytest
from pytest import approx

import fpsolve as fp
from fpsolve.integrators.exponential import recurrence
from fpsolve.levels import linear
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime import passes, threads


@pytest.fixture
def cut_finely(monkeypatch):
    """Once it is called, even a small grid goes in many pieces, on three threads."""

    def forget():
        passes.ranges.cache_clear()
        passes._slabs.cache_clear()

    def cut():
        monkeypatch.setattr(passes, "PIECE", 200)
        monkeypatch.setattr(recurrence, "_CELLS_PER_THREAD", 400)
        monkeypatch.setattr(recurrence, "CORES", 3)
        monkeypatch.setattr(threads, "CORES", 3)
        monkeypatch.setattr(threads, "_producing", set())  # in case a thread of an earlier test lingers
        forget()

    yield cut
    forget()


def test_nested_work_keeps_its_order(cut_finely):
    cut_finely()
    found = threads.in_parallel(lambda i: threads.in_parallel(lambda j: (i, j), range(5)), range(7))
    assert found == [[(i, j) for j in range(5)] for i in range(7)]


def test_other_threads_share_the_context_and_the_first_error_is_raised(cut_finely):
    cut_finely()
    second_has_failed = threading.Event()

    def fail(number):
        if number == 0:
            assert second_has_failed.wait(30)
        second_has_failed.set()
        raise ValueError(number, np.geterr()["over"])

    with np.errstate(over="raise"):
        with pytest.raises(ValueError, match="0, 'raise'"):
            threads.in_parallel(fail, range(2))
        meeting = threading.Barrier(2, timeout=30)
        assert threads.in_parallel(lambda _: (meeting.wait(), np.geterr()["over"])[1], range(2)) == ["raise"] * 2


@pytest.mark.parametrize("shape", [(3001,), (2, 3, 1001), (1, 40, 50), (5, 4, 3, 6, 7, 2)])
def test_slabs_cover_arrays_that_broadcast(cut_finely, shape):
    cut_finely()
    rng = np.random.default_rng(0)
    whole, last, first = rng.random(shape), rng.random(shape[-1]), rng.random((shape[0], *[1] * (len(shape) - 1)))
    assert np.array_equal(passes.elementwise(lambda a, b, c: a * b - c, whole, last, first), whole * last - first)
    assert passes.reduced(np.add, whole) == approx(whole.sum(axis=-1), rel=1e-13)


@pytest.mark.parametrize("shape", [(50, 37), (9, 11, 13), (3, 5, 4, 6, 2, 7)])
def test_marginals_and_moments_in_pieces(cut_finely, shape):
    cut_finely()
    rng = np.random.default_rng(0)
    lattice = Lattice(tuple(Line(f"x{k}", 1e4 + np.cumsum(rng.random(n + 1))) for k, n in enumerate(shape)))
    masses = rng.dirichlet(np.ones(lattice.size), 2)
    for axes in [*([axis] for axis in range(len(shape))), [1, 0], [0, len(shape) - 1]]:
        expected = np.einsum(masses.reshape(2, *shape), [9, *range(len(shape))], [9, *axes])
        assert lattice.marginal(masses, axes) == approx(expected, rel=1e-12)
    means, covariances = lattice.moments(masses)
    assert means == approx(masses @ lattice.flat_points, rel=1e-13)
    assert covariances[1] == approx(np.cov(lattice.flat_points.T, aweights=masses[1], ddof=0), abs=1e-9)


def square(cells=48, **tables):
    grid = {name: {"range": [-3, 3], "cells": cells} for name in "xy"} | tables.pop("grid", {})
    start = {"gaussian": {"mean": [-1, 0.5], "std": 0.6}}
    return {"grid": grid, "initial": start, "time": {"end": 0.2, "frames": 6}} | tables


WELL = {"potential": "x^2 + y^2/2 + x*y/3", "temperature": 0.5}
RING = {"x": {"range": [-np.pi, np.pi], "cells": 48, "periodic": True}}
AT_ANY_TIME = {"analysis": {"steady_state": False}}
TARGET = {"kind": "geodesic", "target": {"gaussian": {"mean": [1, 0], "std": [0.7, 0.5]}}, "time": {"frames": 3}}
CASES = {
    "well": square(72, equation=WELL, observables={"r": "x^2 + y^2"}),
    "ring": square(72, grid=RING, equation=WELL | {"potential": "cos(x) + y^2"}, boundary={"y_high": "absorbing"}),
    "advection": square(grid=RING, equation={"drift": ["y", "2"]}, boundary={"y_high": "absorbing"}),
    "phase space": square(equation={"potential": "x^2", "beta": 0.7, "velocities": {"x": "y"}, "friction": 0.01}),
    "flow": square(equation={"internal_energy": "p^2", "interaction": "-exp(-r^2)", "beta": 0.3}),
    "geodesic": square(**TARGET),
    "space-time": square(24, grid={"inside": "x^2 + (y + 1)^2 > 0.5"}, **TARGET),
}
for name in ("phase space", "flow"):
    CASES[name] |= AT_ANY_TIME


def assert_same(found, expected, tolerance):
    assert np.abs(found.density - expected.density).max() < tolerance * expected.density.max()
    for name in {"error", "mean", "covariance", "kl", "fisher", "free_energy", "observed_r"} & set(expected.names()):
        assert found[name] == approx(expected[name], rel=100 * tolerance, abs=100 * tolerance), name


@pytest.mark.parametrize("name", CASES)
def test_pieces_and_threads_change_only_round_off(cut_finely, tmp_path, name):
    whole = fp.run(CASES[name])
    cut_finely()
    assert_same(fp.run(CASES[name], output=tmp_path / "cut.h5"), whole, 1e-6 if "kind" in CASES[name] else 1e-11)


@pytest.mark.parametrize("rows", [4, 5])
@pytest.mark.parametrize("name", ["well", "ring"])
def test_a_lean_run_gives_the_same_answers(cut_finely, monkeypatch, name, rows):
    full = fp.run(CASES[name])
    cut_finely()
    monkeypatch.setattr(linear, "spare_rows", lambda shape: rows)
    assert_same(fp.run(CASES[name]), full, 1e-9)
