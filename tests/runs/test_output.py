"""`[output]`: marginals, and results with only their last frame or none."""

import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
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
    "fipy": PLAIN | {"solver": {"engine": "fipy"}, "time": {"end": 1e-3, "frames": 2}},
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


def test_a_check_says_what_it_could_not_recompute(program):
    whole = fp.check(fp.run(WELL), rate=1)
    result = fp.run(WELL | {"output": {"density": "none", "marginals": [["x"]]}}, output="thin.h5")
    report = fp.check(result, rate=1)
    for name in ("kl_monotone", "pinsker", "claimed_rate"):
        assert name in report.not_recomputed and report.checks[name].value == approx(whole.checks[name].value)
    assert report.checks["kl_decay"].bounds["bakry_emery"].passed and report.spectral_gap == whole.spectral_gap
    assert {"positivity", "dissipation", "spectral", "talagrand"} <= set(report.as_dict()["untested"])
    assert report.passed and report.checks["positivity"].passed is None and not whole.caveats
    assert "Not tested, since the result does not store enough" in program("check", "thin.h5")
    assert "'chi2' is worked out from fields" in program("check", "thin.h5", "--claim", "chi2 <= 9", status=2)


@pytest.mark.parametrize(
    ("dataset", "factor", "failed"),
    [("kl", 50, "kl_monotone"), ("marginal_x", 1.01, "mass"), ("last_density", -1, "positivity")],
)
def test_a_spoilt_result_fails(dataset, factor, failed):
    result = fp.run(WELL | {"output": {"density": "last", "marginals": [["x"]]}})
    result.datasets[dataset][-1] *= factor
    assert failed in fp.check(result).failed


def test_no_reader_allocates_a_grid_that_was_left_out(monkeypatch, program):
    monkeypatch.setattr("fpsolve.config.case_options.MANY_CELLS", 100)
    result = fp.run(WELL | {"output": {"density": "none", "marginals": [["x"]]}})
    assert not {"potential", "equilibrium", "current"} & set(result.names())
    # The same result, as if x and y had thousands of times as many cells.
    for axis, length in (("x", 8), ("y", 10)):
        edges = np.linspace(-length / 2, length / 2, 24 * 500 + 1)
        result.datasets |= {axis: (edges[1:] + edges[:-1]) / 2, f"grid/edges_{axis}": edges}
    result.datasets |= {name: result[name].repeat(500, axis=-1) for name in ("marginal_x", "steady_marginal_x")}
    result.datasets["volume"] = np.broadcast_to(80 / 12_000**2, (12_000, 12_000))
    fp.check(fp.run(WELL | {"output": {"density": "none"}}))  # so that imports do not count
    fp.plot(result)
    tracemalloc.start()
    try:
        result.save("vast.h5")
        assert "omitted" in program("info", "vast.h5") and "kl_monotone       ok" in program("check", "vast.h5")
        program("export", "vast.h5", "-o", "vast.npz")
        assert "marginal density" in [panel.get_ylabel() for panel in fp.plot("vast.h5").axes]
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()
    assert Path("vast.h5").stat().st_size < 1e6
    with h5py.File("vast.h5") as file:
        assert file["volume"][5, 7] == 80 / 12_000**2


def test_a_report_and_a_movie_show_the_marginals():
    result = fp.run(WELL | {"time": {"at": [0, 1]}, "output": {"density": "none", "marginals": [["y"], ["x", "y"]]}})
    fp.plot(result, "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.count('class="view"') == 2 and "Not tested, since" in page
    fp.plot(result, "movie.gif")
    with Image.open("movie.gif") as movie:
        assert movie.n_frames == 2
    with pytest.raises(fp.InputError, match="a movie needs every frame"):
        fp.plot(fp.run(WELL | {"output": {"density": "last"}}), "movie.gif")


def test_results_are_compared_by_what_both_store():
    other = WELL | {"initial": {"gaussian": {"mean": [0, 0], "std": 0.6}}}
    last, marginal = ({"output": each} for each in ({"density": "last"}, {"density": "none", "marginals": [["y"]]}))
    whole, of_last = fp.compare(fp.run(WELL), fp.run(other)), fp.compare(fp.run(WELL | last), fp.run(other))
    assert of_last.divergence["kl"] == approx(whole.divergence["kl"][-1:])
    of_marginals = fp.compare(fp.run(WELL | marginal), fp.run(other | marginal))
    assert of_marginals.divergence["kl"][0] == approx(START[1] ** 2 / 0.72, rel=1e-4)
    with pytest.raises(fp.InputError, match="they share no marginal"):
        fp.compare(fp.run(WELL | marginal), fp.run(other))


def test_a_later_case_starts_from_the_last_frame():
    first = fp.run(WELL | {"output": {"density": "last"}}, output="last.h5")
    assert fp.run(WELL | {"initial": {"density": {"file": "last.h5"}}}).density[0] == approx(first.last_density)
    fp.run(WELL | {"output": {"density": "none"}}, output="none.h5")
    with pytest.raises(fp.InputError, match="stores no frame"):
        fp.run(WELL | {"initial": {"density": {"file": "none.h5"}}})
