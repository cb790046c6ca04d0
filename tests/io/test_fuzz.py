"""Whatever reaches the readers of formulas, cases and tables ends in an answer, or in one of fpsolve's own errors."""

import copy
import io
import resource
from contextlib import suppress
from importlib import resources
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import fpsolve as fp
from fpsolve.io.cases.reading import read_case

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPLINTERS = st.binary(max_size=3) | st.sampled_from(
    [
        piece.encode()
        for piece in (*"\n\r\t ,;\"'#=[]{}-.09", "nan", "inf", "1e999", "1e-320", "9" * 30, "\ufeff", "true")
    ]
)
EDITS = st.lists(st.tuples(st.integers(0, 1000), st.sampled_from([0, 1, 1, 4, 40]), SPLINTERS), min_size=1, max_size=3)


def spoilt(content, edits):
    for thousandths, length, splinter in edits:
        place = len(content) * thousandths // 1000
        content = content[:place] + splinter + content[place + length :]
    return content


CASES = sorted(file.read_bytes() for file in resources.files("fpsolve.cases").iterdir() if file.name.endswith(".toml"))


@settings(max_examples=200)
@given(st.sampled_from(CASES), EDITS)
def test_a_damaged_case_is_read_or_refused(content, edits):
    Path("case.toml").write_bytes(spoilt(content, edits))
    with suppress(fp.InputError):
        assert read_case("case.toml").space.size > 0


def table_files(plumed_text):
    values, array, image = np.add.outer(np.arange(5.0), np.arange(4) ** 2), io.BytesIO(), io.BytesIO()
    np.save(array, values)
    Image.fromarray(values.astype(np.uint8)).save(image, "png")
    points = "".join(f"{i / 2};{j / 4};{value}\n" for (i, j), value in np.ndenumerate(values))
    return {
        "fes.dat": plumed_text.encode(),
        "points.csv": ("x;y;F\n" + points.replace(".", ",")).encode("utf-16"),
        "points.txt": points.replace(";", " ").encode(),
        "matrix.csv": "\n".join(",".join(map(str, row)) for row in values).encode(),
        "array.npy": array.getvalue(),
        "image.png": image.getvalue(),
        "result.h5": (Path(__file__).parents[1] / "format_1").joinpath("swirl.h5").read_bytes(),
    }


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), EDITS)
def test_a_damaged_table_is_read_or_refused_by_name(plumed_text, data, edits):
    files = table_files(plumed_text)
    name = data.draw(st.sampled_from(list(files)))
    Path(name).write_bytes(spoilt(files[name], edits))
    try:
        table = fp.read_table(name)
    except fp.InputError as error:
        assert name in str(error)
    else:
        assert table.values.shape == table.lattice.shape


FORMULAS = st.recursive(
    st.sampled_from(["X", "X", "0", "1", "-2", "0.5", "1e300", "1e-300", "inf"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "^", "<", "and"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["exp", "log", "sqrt", "abs", "sin", "sign", "gamma"]), inner)
    ),
    max_leaves=4,
)
LINE = {
    "grid": {"x": {"range": [-1, 1], "cells": 9}},
    "equation": {"potential": "x^2", "beta": 1},
    "initial": {"density": "2 + x"},
    "time": {"end": 0.1, "frames": 3},
}
PLACES = {
    **dict.fromkeys(("equation.potential", "equation.mobility", "equation.drift", "initial.density"), "x"),
    **dict.fromkeys(("grid.inside", "analysis.target"), "x"),
    "equation.internal_energy": "p",
    "equation.interaction": "r",
    "check.rate": "beta",
}


def with_value(case, key, value):
    case = table = copy.deepcopy(case)
    *parents, name = key.split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
    table[name] = value
    return case


@settings(max_examples=100)
@given(st.sampled_from(list(PLACES)), FORMULAS)
def test_any_formula_in_any_place_gives_a_density_or_a_reason(key, formula):
    with suppress(fp.FpsolveError):
        result = fp.run(with_value(LINE, key, formula.replace("X", PLACES[key])))
        assert result.density.min() >= 0
        assert result.density @ result.volume == pytest.approx(1)


HEAD = 'grid.x = { range = [0, 1], cells = 9 }\nequation.beta = 1\ninitial.density = "1 + x"\n'
PAST_THE_LIMITS = {
    "grid: 600,000,000 cells": HEAD.replace("= 9", "= 600_000_000"),
    "at most 6 axes": HEAD + "".join(f"grid.{axis} = {{ range = [0, 1], cells = 2 }}\n" for axis in "yzwvab"),
    "double precision": HEAD.replace("[0, 1]", "[0, 1e-75]"),
    "time.frames": HEAD + "time = { end = 1, frames = 1_000_001 }",
    "times beyond": HEAD + "time.end = 1e101",
    "underflow": HEAD + "time.end = 1e-320",
    "too large for a count": HEAD.replace("= 9", "= 1e308"),
    "its finite end": HEAD.replace("[0, 1]", '[1e308, "inf"]'),
    "adds more mass": HEAD + "equation.source = 1e308\ntime.end = 1",
    "its square is beyond": HEAD + 'analysis.spectrum = { of = "1e200*x", omegas = [1] }',
    "members of its sets": 'mesh.file = "sets.inp"\nequation.beta = 1',
    "below 1e70": 'mesh.file = "far.obj"\nequation.beta = 1',
    "away from the mesh": 'mesh.file = "near.obj"\nequation.beta = 1\ninitial.point = [1e308, 0]\ntime.end = 1',
    "analysis.eigenvalues": HEAD + "analysis.eigenvalues = 201",
    "particles.count": HEAD + "time.end = 1\nparticles.count = 100_000_000_000",
    "100,000 characters": HEAD + f'equation.potential = "{"x+" * 50_000}x"',
    "2000 operations": HEAD + f'equation.potential = "{"x^" * 40_000}x"',
    "nested parentheses": HEAD + f'equation.potential = "{"(" * 201}x{")" * 201}"',
    "20 MB": HEAD + "#" * 20_000_000,
    "nested too deeply": HEAD + "a = " + "[" * 100_000,
    "line 4: a dotted key": HEAD + "a." * 50_000 + "a = 1",
    "line 5: a dotted key": HEAD + "\n[" + '"a" . ' * 50_000 + "a]",
    "limit of 2 GB": HEAD + 'equation.potential.file = "vast.dat"',
    "80 million pixels": HEAD.replace('"1 + x"', '{ file = "vast.pgm" }'),
    "limit of 4 GB": 'mesh.file = "vast.msh"\nequation.beta = 1',
}


@pytest.mark.parametrize("named", PAST_THE_LIMITS)
def test_an_input_past_a_limit_is_refused_in_little_memory(named, program):
    Path("case.toml").write_text(PAST_THE_LIMITS[named])
    Path("vast.pgm").write_bytes(b"P5 9000 9000 255\n")
    Path("sets.inp").write_text("*NSET, NSET=ALL, GENERATE\n" + "1, 49000000\n" * 100)
    for name, x in (("near.obj", 1), ("far.obj", 1e308)):
        Path(name).write_text(f"v 0 0 0\nv {x} 0 0\nv 0 1 0\nv 1 1 0\nf 1 2 3\nf 2 3 4")
    for name in (name for name in ("vast.dat", "vast.msh") if name in PAST_THE_LIMITS[named]):
        with Path(name).open("wb") as file:
            file.truncate(5 * 10**9)  # a hole, which takes no room
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        assert named in program("run", "case.toml", status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
