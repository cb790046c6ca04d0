"""`[output]`: marginals, and results with only their last frame or none."""

import numpy as np
import pytest
from pytest import approx

import fpsolve as fp
from fpsolve.io.cases.reading import read_case
from fpsolve.runs.running import run_to_file
from tests.exact import normal, ornstein_uhlenbeck

HESSIAN, START = np.array([[2, 0.5], [0.5, 1]]), np.array([0.8, -0.5])
WELL = {
    "grid": {"x": {"range": [-4, 4], "cells": 24}, "y": {"range": [-5, 5], "cells": 20}},
    "equation": {"potential": "x^2 + x*y/2 + y^2/2", "temperature": 0.5},
    "initial": {"gaussian": {"mean": START.tolist(), "std": 0.6}},
    "time": {"end": 1, "frames": 4},
}
LINE = {"x": {"range": [0, 1], "cells": 16}, "y": {"range": [0, 1], "cells": 3}}
PLAIN = {"grid": LINE, "initial": {"density": "1 + x"}, "equation": {"beta": 0.5}, "time": {"end": 0.2, "frames": 3}}
OTHERS = {
    "well": WELL,
    "states": PLAIN | {"states": {"a": {"drift": [1, 0]}, "b": {}}, "switching": {"a": {"b": 1}, "b": {"a": 2}}},
    "flow": PLAIN | {"equation": {"internal_energy": "p^2", "potential": "x^2"}},
    "moving wall": PLAIN | {"boundary": {"x_high": {"kind": "absorbing", "at": "1 - t"}}},
    "source": PLAIN | {"equation": {"beta": 0.5, "source": "50*x", "killing": 1}},
    "period": PLAIN | {"equation": {"beta": 0.5, "potential": "x*sin(2*pi*t)"}, "time": {"period": 1, "frames": 3}},
    "particles": PLAIN | {"particles": {"count": 200}},
    "accuracy": PLAIN | {"solver": {"accuracy": 1e-2}},
    "infinite": WELL | {"grid": WELL["grid"] | {"x": {"range": ["-inf", "inf"], "cells": 24}}},
    "thermodynamics": WELL | {"analysis": {"thermodynamics": True, "reference": "exp(-(x - t)^2 - y^2)"}},
}


@pytest.mark.parametrize("name", OTHERS)
def test_what_is_stored_is_that_of_the_whole_run(name):
    whole = fp.run(OTHERS[name])
    thin = fp.run(OTHERS[name] | {"output": {"density": "last", "marginals": [["x"]]}}, output="thin.h5")
    assert "density" not in thin and "moving_reference" not in thin
    assert thin.last_density == approx(whole.density[-1]) and thin.error == approx(whole.error)
    widths = np.diff(whole["grid/edges_x"])
    assert thin.marginal_x == approx((whole.density * whole.volume).sum(axis=-1) / widths)
    assert (thin.marginal_x_error <= whole.error * (1 + 1e-12)).all()
    assert thin.dimensions("marginal_x") == whole.dimensions("density")[:-1]


def test_marginals_and_their_errors_against_the_exact_ones():
    result = fp.run(WELL | {"output": {"marginals": [["y"], ["y", "x"]]}})
    assert result.marginal_y_x == approx(result.density.swapaxes(1, 2))
    mean, covariance = ornstein_uhlenbeck(HESSIAN, 0.5, START, 0.36, 1)
    miss = np.abs(result.marginal_y[-1] - normal(result.y[:, None], mean[1:], covariance[1:, 1:])).sum() / 2
    assert miss / 2 < result.marginal_y_error[-1] < min(2 * miss, result.error[-1])
    steady = normal(result.y[:, None], np.zeros(1), 0.5 * np.linalg.inv(HESSIAN)[1:, 1:])
    assert result.steady_marginal_y == approx(steady, abs=1e-7)


def test_the_last_frame_comes_only_with_the_end_of_the_run(tmp_path):
    case = read_case(OTHERS["flow"] | {"output": {"density": "last", "marginals": [["x"]]}})

    def stop(done):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_to_file(case, tmp_path / "a.h5", on_progress=stop, checkpoint_interval=1)
    unfinished = fp.load("a.h5")
    assert len(unfinished.marginal_x) == unfinished.frames_done < 3 and np.isnan(unfinished.last_density).all()
    resumed, whole = run_to_file(case, tmp_path / "a.h5", resume=True), fp.run(OTHERS["flow"])
    assert resumed.last_density == approx(whole.density[-1]) and np.isfinite(resumed.marginal_x).all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"output": {"marginals": ["x", "y"]}}, "must list the axes"),
        ({"output": {"marginals": [[]]}}, "must list the axes"),
        ({"output": {"marginals": [["z"]]}}, "has no axis 'z'"),
        ({"output": {"marginals": [["x", "x"]]}}, "twice"),
        ({"output": {"marginals": [["x_y"], ["x", "y"]]}}, "stored as 'marginal_x_y'"),
        ({"output": {"density": "first"}}, "'last' or 'none'"),
        ({"output": {"density": "last"}, "time": None}, "there are no frames"),
        ({"output": {"marginals": [["x"]]}, "grid": LINE | {"marginal_x": LINE["y"]}}, "this name is a dataset's"),
        ({"output": {"density": "none"}, "kind": "bridge", "target": {"density": "1"}}, "stores its whole answer"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(fp.InputError, match=words):
        fp.run(PLAIN | changes)
