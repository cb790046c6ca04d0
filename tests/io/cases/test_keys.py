"""Any value under any key ends in finite frames, or in one of fpsolve's own errors that names a key."""

import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fpsolve as fp
from fpsolve.io.cases.settings import with_value

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

START = {
    "grid": {"x": {"range": [-2, 2], "cells": 12}},
    "equation": {"potential": "x^2", "beta": 1},
    "initial": {"gaussian": {"mean": [0.3], "std": 0.5}},
    "time": {"end": 0.2, "frames": 3},
}
FEATURES = [  # each is laid over the start, and only its own keys are spoilt
    'boundary = { x_low = [{ kind = "robin", reactivity = 1, name = "a" }], x_high = { kind = "inflow", flux = 1 } }',
    'boundary.x_high = { kind = "absorbing", at = "2 - t" }\ntime = { end = 0.2, frames = 3 }',
    'boundary.x_high = { kind = "absorbing", reinject = [0], delay = 0.05 }',
    "equation = { beta = 1, killing = 1, source = 1, reset = { rate = 1, to = [0] } }",
    'states = { a = { drift = ["1 - x"] }, b = {} }\nswitching = { a.b = 2, b.a = 2 }',
    'tables.D = { file = "points.csv", column = "w", along = ["x"] }',
    'observables.energy = "x^2"\ncheck.claims.moment = "mass <= mass0 + t"',
    'analysis = { correlation = { of = "x", lags = [0, 1] }, reference.density = "exp(-x^2)", score = true }',
    'output = { density = "last", marginals = [["x"]] }',
    'grid = { coordinates = "polar", x = { range = [0, 2], cells = 12 } }',
    'grid.x = { range = ["-inf", "inf"], cells = 24 }',
    'initial.samples = { file = "points.csv", weights = "w" }',
]
VALUES = [True, 0, -1, 1e-320, 1e308, math.nan, math.inf, 10**400, "", "nope", "1/0", "t", [], [[]], [1, 2, 3], {}]


def paths_in(table, path=()):
    entries = table.items() if isinstance(table, dict) else enumerate(table) if isinstance(table, list) else ()
    for key, item in entries:
        yield (*path, str(key))
        yield from paths_in(item, (*path, str(key)))


PLACES = [(START | feature, path) for feature in map(tomllib.loads, FEATURES) for path in paths_in(feature)]


@settings(max_examples=300)
@given(st.sampled_from(PLACES), st.sampled_from(VALUES))
def test_any_value_under_any_key_gives_frames_or_a_reason(place, value):
    Path("points.csv").write_text("x,w\n-2,1\n0,2\n2,1\n")
    try:
        result = fp.run(with_value(*place, value))
    except fp.FpsolveError as error:
        assert error.key and len(str(error)) < 600
    else:
        assert "mass" not in result or np.isfinite(result.mass).all()
