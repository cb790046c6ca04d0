"""Conditions on part of a side."""

import numpy as np
import pytest
from fpsolve.cases import shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.models.helpers import assert_near, block, box, line, mesh, solve, write

SQUARE = line(0, 1, 20) + "\n" + line(0, 1, 20, "y")
HEAT = "equation.diffusion = 1"
POLAR = """grid.coordinates = "polar"
grid.r = { range = [0, 1], cells = 24 }
grid.a = { range = ["-pi", "pi"], cells = 96, periodic = true }"""


@pytest.mark.parametrize("space", ["grid", "mesh"])
def test_patches_that_end_within_a_face_have_their_true_size(space):
    near, far = ("x_low", "x_high") if space == "grid" else ("left", "right")
    result = solve(
        SQUARE if space == "grid" else block(12, 12),
        HEAT,
        f'boundary.{far} = "absorbing"',
        f'boundary.{near} = [{{ kind = "inflow", flux = 2, where = "y < 0.33", name = "lower" }},',
        '    { kind = "inflow", flux = 1, where = "y > 0.61", name = "upper" }]',
    )
    assert [result.steady_outflow_lower, result.steady_outflow_upper] == approx([-0.66, -0.39])
    assert_near(result, "steady_mass", 1.05 / 2, 1e-3)


@pytest.mark.parametrize("space", ["polar", "cut cells", "mesh"])
def test_escape_from_a_disc_through_a_window(space):
    """A unit source leaves as much mass as the mean time to escape, which is known for a window of any width."""
    lines, side, angle, within = {
        "polar": (POLAR, "r_high", "a", 0.03),
        "cut cells": (box(1.2, 48) + '\ngrid.inside = "x^2 + y^2 < 1"', "inside", "atan2(y, x)", 0.03),
        "mesh": (mesh(*shapes.disc(14), rim=lambda x, y: x < 2), "rim", "atan2(y, x)", 0.1),
    }[space]
    window = f'boundary.{side} = {{ kind = "absorbing", where = "abs({angle}) < 0.5" }}'
    result = solve(lines, 'equation = { diffusion = 1, source = "1/pi" }', window)
    assert_near(result, "steady_mass", 1 / 8 - np.log(np.sin(0.25)), within)


def test_a_gate_that_opens_late():
    gate = 'boundary.x_low = { kind = "absorbing", where = "t > 0.5" }'
    result = solve(line(0, 1, 40), HEAT, gate, 'initial.density = "1"', "time = { end = 1, frames = 3 }")
    k = np.pi * np.array([0.5, 1.5])
    assert_near(result, "mass", [1, 1, np.sum(2 / k**2 * np.exp(-(k**2) / 2))], 2e-4)


@settings(max_examples=5)
@given(st.floats(0.1, 0.9), st.floats(0.1, 10))
def test_a_mirrored_patch_mirrors_the_steady_state(end, reactivity):
    first, second = (
        solve(
            box(1, 8),
            "equation = { diffusion = 1, source = 1 }",
            f'boundary.x_low = {{ kind = "robin", reactivity = {reactivity}, where = "{y} < {end}" }}',
        )
        for y in ("y", "-y")
    )
    assert first.equilibrium == approx(second.equilibrium[:, ::-1], rel=1e-6)
    assert first.steady_outflow_x_low == approx(4)


@pytest.mark.parametrize(
    ("side", "told"),
    [
        ('[{ kind = "absorbing", where = "y < 0.6" }, { kind = "absorbing", where = "y > 0.4" }]', "[1].where: over"),
        ('{ kind = "absorbing", where = "y > 2" }', ".where: holds nowhere"),
        ('{ kind = "absorbing", where = "q < 1" }', ".where: unknown name"),
        ('{ kind = "absorbing", where = "sqrt(y - 0.5)" }', ".where: is not a finite number"),
        ('{ kind = "absorbing", name = "a/b" }', ".name: "),
        ("[]", ": "),
    ],
)
def test_bad_input(side, told, program):
    assert f"boundary.x_low{told}" in program("run", write(SQUARE, HEAT, f"boundary.x_low = {side}"), status=2)
