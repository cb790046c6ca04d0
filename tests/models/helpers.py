"""Short cases as text, and what the tests ask of their answers."""

import tomllib
from itertools import combinations
from pathlib import Path

import numpy as np
from fpsolve.cases import shapes

import fpsolve as fp


def solve(*lines):
    """Every result must pass the built-in checks too."""
    result = fp.run(tomllib.loads("\n".join(lines)))
    report = fp.check(result)
    assert report, str(report)
    return result


def write(*lines):
    Path("case.toml").write_text("\n".join(lines), encoding="utf-8")
    return "case.toml"


def line(low, high, cells, name="x"):
    return f"grid.{name} = {{ range = [{low!r}, {high!r}], cells = {cells} }}"


def box(half, cells, names="xy"):
    return "\n".join(line(-half, half, cells, name) for name in names)


def mesh(points, cells, **sides):
    """Writes the file. Each side is a function that is true on its vertices."""
    corners = cells.shape[1]
    facets = np.sort(np.vstack([cells[:, kept] for kept in combinations(range(corners), corners - 1)]), axis=1)
    facets, counts = np.unique(facets, axis=0, return_counts=True)
    outer = facets[counts == 1]
    named = {name: outer[holds(*points.T)[outer].all(axis=1)] for name, holds in sides.items()}
    shapes.write_gmsh(Path("mesh.msh"), points, cells, named)
    return 'mesh.file = "mesh.msh"'


def block(*counts):
    """The unit square or cube in skewed simplices, with the sides `left` and `right`."""
    return mesh(*shapes.block(*counts, shake=0.15), left=lambda x, *_: x == 0, right=lambda x, *_: x == 1)


def assert_honest(true, stated, within):
    """The true error is under `within`, and so is a tenth of the stated one, which covers it."""
    assert np.max(true) < within
    assert np.all(true <= 4 * stated + 1e-9)
    assert np.max(stated) < 10 * within


def assert_near(result, name, exact, within, part=...):
    """Of a number or a series. Returns the true error."""
    true = np.abs(np.asarray(result[name])[part] - exact)
    assert_honest(true, np.asarray(result[f"{name}_error"])[part], within)
    return np.max(true)


def assert_field(result, name, exact, within):
    """Of the steady state in L1, or of another field in the mean. Returns the true error."""
    weights = np.broadcast_to(result.volume, result[name].shape)
    true = np.nansum(np.abs(result[name] - exact) * weights) / (1 if name == "equilibrium" else weights.sum())
    assert_honest(true, result[f"{name}_error"], within)
    return true


def assert_frames(result, exact, within):
    frames = zip(result.time, result.density, strict=True)
    assert_honest(np.array([np.sum(np.abs(p - exact(t)) * result.volume) for t, p in frames]), result.error, within)
    assert result.density.min() >= 0


def assert_second_order(error_with, cells):
    """Doubles the cells. The first order would gain a factor of 2, and the second gains 4."""
    assert error_with(cells) > 3 * error_with(2 * cells)
