"""Tables as names in formulas. Here D is 1 + x² at 41 points."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import fpsolve as fp
from tests.models.helpers import assert_field, block, line, solve, write

TABLE = 'tables.D = { file = "profile.csv", column = "D", along = ["x"] }'


@pytest.fixture(autouse=True)
def _profile(_own_folder):
    Path("profile.csv").write_text("x,other,D\n" + "".join(f"{x},0,{1 + x**2}\n" for x in np.linspace(0, 1, 41)))


@pytest.mark.parametrize("space", ["grid", "accuracy", "mesh"])
def test_an_ito_diffusion_keeps_its_inverse(space):
    lines, within = {
        "grid": (line(0, 1, 40), 3e-5),
        "accuracy": ("grid.x.range = [0, 1]\nsolver.accuracy = 1e-5", 1e-5),
        "mesh": (block(12, 12), 1e-3),
    }[space]
    result = solve(lines, TABLE, 'equation.diffusion = "D"')
    x = result.points[:, 0] if space == "mesh" else result.x
    assert_field(result, "equilibrium", 4 / np.pi / (1 + x**2), within)


def test_a_table_does_what_its_formula_does_in_every_term():
    terms = """equation = { beta = 1, mobility = "D", source = "D*t", killing = "log(D)" }
    boundary.x_high = { kind = "robin", reactivity = "D" }
    initial.density = "D"
    time.at = [0.5]"""
    tabled, written = solve(line(0, 1, 20), TABLE, terms), solve(line(0, 1, 20), terms.replace("D", "(1 + x^2)"))
    assert tabled.density == approx(written.density, rel=1e-5)


def test_a_table_shapes_the_domain():
    result = solve(line(0, 1, 20), line(0, 2.2, 20, "y"), 'grid.inside = "y < D"', TABLE, "equation.beta = 1")
    assert result.volume.sum() == approx(4 / 3, abs=1e-3)


def test_a_table_marks_a_target():
    result = solve(line(0, 1, 40), TABLE, "equation.beta = 1", 'analysis.target = "D > 1.64"')
    assert_field(result, "passage_time", np.maximum(0.64 - result.x**2, 0) / 2, 1e-4)


@pytest.mark.parametrize(
    ("good", "bad", "told"),
    [
        ("[0, 1]", "[0, 2]", "tables.D: the grid's axis x reaches past the table"),
        ('["x"]', '["q"]', "tables.D.along: "),
        ("tables.D", "tables.x", "tables.x: "),
        ('column = "D"', 'column = "E"', "profile.csv: "),
    ],
)
def test_bad_input(good, bad, told, program):
    case = f"{line(0, 1, 10)}\n{TABLE}".replace(good, bad)
    assert told in program("run", write(case, 'equation.diffusion = "D"'), status=2)


def test_a_tabled_potential_shares_a_sharp_observable_among_cut_cells():
    """A flat potential on the unit disc. The segment beyond x = 0.1 has the share (acos h - h √(1 - h²)) / π."""
    grid = {name: {"range": [-1.1, 1.1], "cells": cells} for name, cells in (("x", 21), ("y", 16))}
    case = {
        "grid": {**grid, "inside": "hypot(x, y) < 1"},
        "equation": {"potential": np.zeros((21, 16)), "beta": 1},
        "initial": {"density": "1"},
        "time": {"at": [0.1]},
        "observables": {"right": "x > 0.1"},
    }
    share = (np.arccos(0.1) - 0.1 * np.sqrt(0.99)) / np.pi
    assert fp.run(case).observed_right == approx(share, abs=2e-3)
