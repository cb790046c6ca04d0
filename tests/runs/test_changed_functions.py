"""Resuming a case whose Python functions have changed, or have not."""

import dataclasses
import functools
import subprocess
import sys
import time
import types
from pathlib import Path

import h5py
import numpy as np
import pytest
from pytest import approx
from scipy.interpolate import CubicSpline

import fpsolve as fp
from fpsolve.io.cases.reading import read_case
from fpsolve.runs.identity import Identity
from fpsolve.runs.running import run_to_file
from fpsolve.runtime.fingerprint import fingerprint

PATH = Path("a.h5")
LINE = {
    "grid": {"x": {"range": [-4, 4], "cells": 32}},
    "equation": {"potential": "x^2/2", "beta": 0.8},
    "initial": {"gaussian": {"mean": 1, "std": 0.5}},
    "time": {"end": 1, "frames": 5},
}


def between_centres(x):
    return np.cos(4 * np.pi * x).round(12) ** 2


def pulse(t):
    return 0.611 < t < 0.619


def crowded(a, **more):
    """The density passes 0.4 only after the first frame."""
    terms = {"potential": "4*x^2", "internal_energy": lambda p: p**2 + a * np.maximum(p - 0.4, 0) ** 3}
    start = {"gaussian": {"mean": 0, "std": 1.5}}
    return LINE | {"equation": terms | more, "initial": start, "time": {"end": 0.1, "frames": 5}}


FIT = {"parameters": {"k": 1}, "target": {"gaussian": {"mean": 0.2, "std": 0.6}}, "fit": {"parameters": ["k"]}}
# Each gives a case for a size `a` of the change.
CASES = {
    "potential": lambda a: {"equation": {"potential": lambda x: x**2 / 2 + a * between_centres(x), "beta": 0.8}},
    "a short pulse": lambda a: {"equation": {"potential": lambda x, t: x**2 / 2 + (1 + a) * x * pulse(t), "beta": 1}},
    "drift": lambda a: {"equation": {"drift": [lambda x: a - x], "diffusion": 1}},
    "diffusion": lambda a: {"equation": {"drift": ["-x"], "diffusion": lambda x: 1 + a * between_centres(x)}},
    "start": lambda a: {"initial": {"density": lambda x: np.exp(-(x**2)) * (1 + a * between_centres(x))}},
    "inside": lambda a: {"grid": LINE["grid"] | {"inside": lambda x: x < 2.01 + a / 10}},
    "sets": lambda a: {"analysis": {"target": lambda x: x > 2.01 + a / 10}},
    "interaction": lambda a: {"equation": {"interaction": lambda r: (1 + a) * r**2, "beta": 1}},
    "energy at high density": crowded,
    "mobility at high density": lambda a: crowded(0, mobility=lambda p: 1 + a * np.maximum(p - 0.4, 0) ** 2),
    "particles": lambda a: {
        "equation": {"potential": lambda x: x**2 / 2 + a * between_centres(x) / 100, "beta": 0.8},
        "particles": {"count": 10},
    },
    "geodesic": lambda a: {"kind": "geodesic", "equation": None, "target": {"density": lambda x: 5 + a * x}},
    "a fit's equation": lambda a: FIT | {"equation": lambda k: {"potential": f"{k + a * (k - 1)}*x^2", "beta": 0.8}},
}


def cut_short(frames):
    with h5py.File(PATH, "r+") as file:
        file["frames_done"][()], file["density"][frames:], file.attrs["status"] = frames, np.nan, "failed"


@pytest.mark.parametrize("name", CASES)
def test_a_changed_function_is_refused_and_an_unchanged_one_is_not(name):
    first = fp.run(LINE | CASES[name](0), output=PATH)
    for is_complete in (True, False):
        if not is_complete:
            cut_short(4)
        before = PATH.read_bytes()
        with pytest.raises(fp.InputError, match=r"cannot resume.*a Python function gives other values"):
            fp.run(LINE | CASES[name](1), output=PATH, resume=True)
        assert PATH.read_bytes() == before
    assert fp.run(LINE | CASES[name](0), output=PATH, resume=True).density == approx(first.density, abs=1e-8)


def test_a_change_that_no_stored_frame_has_met_is_followed_and_remembered():
    first, second = (crowded(a, potential="(4 + t)*x^2") for a in (0, 1))  # driven, so as to have no steady state
    fp.run(first, output=PATH)
    cut_short(1)
    assert fp.run(second, output=PATH, resume=True).density == approx(fp.run(second).density, abs=1e-9)
    with pytest.raises(fp.InputError, match="other values"):
        fp.run(first, output=PATH, resume=True)


def test_a_rerun_with_a_changed_function_keeps_the_earlier_result():
    for _ in range(2):
        fp.run(crowded(0), output=PATH)
    with pytest.warns(match="is now a.1.h5"):
        fp.run(crowded(1), output=PATH)


def test_a_function_that_reads_a_file_is_judged_by_solving_again():
    def energy(p):
        return p**2 + float(Path("a.txt").read_text()) * np.maximum(p - 0.4, 0) ** 3

    case = crowded(0)
    case["equation"]["internal_energy"] = energy
    Path("a.txt").write_text("0")
    whole = fp.run(case, output=PATH)
    cut_short(2)
    assert fp.run(case, output=PATH, resume=True).density == approx(whole.density, abs=1e-9)
    Path("a.txt").write_text("1")
    with pytest.raises(fp.InputError, match=r"other values \(in equation.internal_energy\)"):
        fp.run(case, output=PATH, resume=True)


@pytest.mark.parametrize("frames", [3, 5])
@pytest.mark.parametrize("has_fingerprint", [False, True])
@pytest.mark.parametrize("factor", [1, 1 + 1e-5])
def test_a_result_of_another_release_goes_on_or_is_kept(frames, has_fingerprint, factor):
    whole = fp.run(crowded(0), output=PATH).density.copy()
    with h5py.File(PATH, "r+") as file:
        file.attrs["fpsolve_version"], file.attrs["fingerprint"] = "0.3.0", "0" * 64
        file["density"][1], file["grid/functions"][...] = factor * whole[1], 0
        if not has_fingerprint:
            del file["grid/functions"]
    if frames < 5:
        cut_short(frames)
    before, moved = PATH.read_bytes(), []
    assert run_to_file(read_case(crowded(0)), PATH, moved.append, resume=True).density == approx(whole, abs=1e-8)
    assert [each.read_bytes() for each in moved] == ([] if factor == 1 else [before])


def test_a_traced_function_is_known_by_its_formula():
    def case(function):
        return read_case(LINE | {"equation": {"potential": function, "beta": 1}})

    Path("a.txt").write_text("2")
    reading = case(lambda x: float(Path("a.txt").read_text()) * x**2)
    same, other = case(lambda x: 2 * np.square(x)), case(lambda x: 3 * x**2)
    assert Identity.of(reading).code == Identity.of(same).code != Identity.of(other).code


SCRIPT = """
import functools, numpy as np
from fpsolve.io.cases.reading import read_case
from fpsolve.runs.running import run_to_file
STIFFNESS = {"x": 1.0, "names": {"a", "b", "c"}}
class Trap:
    def __init__(self): self.path = np.poly1d([1, 0])
    def __call__(self, x, t, power): return STIFFNESS["x"] * (x - self.path(t))**power
case = read_case(%r | {"equation": {"potential": functools.partial(Trap(), power=2), "beta": 1}})
"""
STOP = """
def stop(done):
    if done > 1: raise KeyboardInterrupt
from pathlib import Path
run_to_file(case, Path("a.h5"), on_progress=stop, checkpoint_interval=1)
"""


def test_an_unchanged_function_goes_on_from_its_checkpoint_in_a_new_process():
    subprocess.run([sys.executable, "-c", SCRIPT % LINE + STOP], capture_output=True)
    done, firsts, script = fp.load(PATH).frames_done, [], {"__name__": "__main__"}
    exec(SCRIPT % LINE, script)
    run_to_file(script["case"], PATH, resume=True, on_resume=lambda earlier, first: firsts.append(first))
    assert firsts == [done] and 0 < done < 5


@dataclasses.dataclass
class Spring:
    k: float

    def __call__(self, x):
        return self.k * x


def with_global(value, source="f = lambda x: helper(x)\ndef helper(x): return K * x"):
    exec(source, names := {"K": value})
    return names["f"]


def in_module(value):
    module = types.ModuleType("settings")
    module.k = value
    return with_global(module, "def f(x): return pick(K) * x\ndef pick(settings): return settings.k")


WAYS = {
    "code": lambda a: eval(f"lambda x: {a} * x"),
    "closure": lambda a: lambda x: a * x,
    "default": lambda a: lambda x, k=a: k * x,
    "a helper's global": with_global,
    "a module's attribute": in_module,
    "an array": lambda a: with_global(np.append(np.zeros(5000), a)),
    "partial": lambda a: functools.partial(np.multiply, a),
    "object": Spring,
    "method": lambda a: Spring(a).__call__,
    "class attribute": lambda a: type("Well", (), {"k": a, "__call__": lambda self, x: self.k * x})(),
    "a class from exec": lambda a: with_global(a, "class F:\n __call__ = classmethod(lambda _, x: K * x)\nf = F()"),
    "spline": lambda a: CubicSpline([0, 1, 2], [0, a, 0]),
    "wrapped": lambda a: functools.wraps(np.sin)(lambda x: a * x),
    "vectorized": lambda a: np.vectorize(lambda x: a * x),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_fingerprint_follows_all_that_a_function_can_reach(way):
    first, again, other = (fingerprint(WAYS[way](a)) for a in (1.0, 1.0, 1.0 + 1e-15))
    assert first == again and other not in (first, None)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * time.time(),
        lambda x: x * float(Path("k").read_text()),
        lambda x: x * globals()["K"],
        lambda x: x * np.random.default_rng().normal(),
        functools.partial(np.loadtxt, "k"),
        np.frompyfunc(abs, 1, 1),
    ],
)
def test_a_function_that_reaches_outside_has_no_fingerprint(function):
    assert fingerprint(function) is None
