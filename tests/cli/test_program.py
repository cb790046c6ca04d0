"""The commands, and the files that they write."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from PIL import Image
from pytest import approx

import fpsolve as fp

CASE = """title = "Costs $5 & $x^ \\u001b[31m"
grid = { x = { range = [-3, 3], cells = 24 }, y = { range = [-3, 3], cells = 20 }, inside = "x + y < 3" }
equation = { potential = "x^2 + y^2/2", beta = 0.8 }
initial.gaussian = { mean = [1, 0], std = 0.5 }
time = { end = 1, frames = 4 }
"""
LONG = """grid = { x = { range = [-3, 3], cells = 200 }, y = { range = [-3, 3], cells = 200 } }
equation = { potential = "x^2 + y^2/2", beta = 0.8 }
initial.gaussian = { mean = [1, 0], std = 0.5 }
time = { end = 5, frames = 1000 }
"""
RUN_LONG = [sys.executable, "-m", "fpsolve", "run", "long.toml", "-o", "long.h5"]


@pytest.fixture
def stored(program):
    Path("case.toml").write_text(CASE)
    printed = program("run", "case.toml")
    assert "β² = 0.64" in printed
    assert "\x1b" not in printed
    return Path("output/case.h5")


def test_the_file_holds_what_python_gives(stored):
    result = fp.run("case.toml")
    result.save("copy.h5")
    for loaded in (fp.load(stored), fp.load("copy.h5")):
        assert loaded.attrs["status"] == "complete"
        assert sorted(loaded.names()) == sorted(result.names())
        assert all(np.array_equal(loaded[name], result[name]) for name in result.names())


def test_xarray_opens_it(stored):
    with xarray.open_dataset(stored) as data:
        assert data.density.dims == ("time", "x", "y")
        assert data.covariance.dims == ("time", "axis", "axis2")
        assert (data.density * data.volume).sum(["x", "y"]).values == approx(1)


def test_only_the_same_case_replaces_a_result(stored, program):
    assert "earlier" not in program("run", "case.toml")
    assert "is now output/case.1.h5" in program("run", "case.toml", "--set", "time.end=2")
    assert "is now output/case.2.h5" in program("run", "case.toml", "--set", "time.end=3")
    assert [fp.load(f"output/case{name}.h5").time[-1] for name in (".1", ".2", "")] == [1, 2, 3]
    assert "must end in .h5" in program("run", "case.toml", "-o", "case.toml", status=2)


@pytest.mark.parametrize(
    "setting",
    ["equation.killing=-1", "boundary.x_low.reactivity=-1", "boundary.x_low.density=-1", "equation.source=1/0"],
)
def test_bad_input_leaves_an_earlier_result_where_it_is(stored, program, setting):
    earlier = stored.read_bytes()
    assert setting.partition("=")[0] in program("run", "case.toml", "--set", setting, status=2)
    assert (list(stored.parent.iterdir()), stored.read_bytes()) == ([stored], earlier)


def test_input_that_turns_bad_keeps_both_results(stored, program):
    earlier = stored.read_bytes()
    turning = "equation.killing=where(t < 0.9, 1, -1)"
    printed = program("run", "case.toml", "--set", turning, "--set", "time.frames=400", status=2)
    assert "frames are in output/case.2.h5" in printed
    assert stored.read_bytes() == earlier
    assert 0 < fp.load("output/case.2.h5").read_frame(1).sum() < np.inf


def test_changed_inputs_do_not_replace_a_result(program, plumed_text):
    Path("case.toml").write_text('equation = { potential = { file = "fes.dat" }, beta = 1 }')
    for text in (plumed_text, plumed_text.replace("1.000000000", "1.5")):
        Path("fes.dat").write_text(text)
        printed = program("run", "case.toml")
    assert "is now" in printed
    grid = fp.Grid(x=fp.Axis(0, 1, cells=5))
    moved = [fp.steady_state(grid, fp.Equation(potential=f, beta=1)).save("a.h5") for f in (np.sin, np.sin, np.cos)]
    assert moved == [None, None, Path("a.1.h5")]


def test_check_and_info(stored, program):
    report = json.loads(program("check", stored, "--json"))
    assert report["passed"] is True
    assert report["checks"]["kl_decay"]["rate"] == approx(2, rel=0.02)
    assert report["checks"]["claimed_rate"] == {
        "passed": None,
        "value": None,
        "limit": None,
        "reason": "no rate is claimed",
    }
    assert "density                       time: 4, x: 24, y: 20" in program("info", stored)
    with h5py.File(stored, "r+") as file:
        file["density"][2] = file["density"][0]
    assert "FAILED: kl_monotone" in program("check", stored, status=1)


def test_an_unmet_accuracy_exits_3(stored, program):
    assert "solver.accuracy" in program("run", "case.toml", "--set", "solver.accuracy=1e-15", status=3)
    assert fp.load(stored).attrs["status"] == "complete"


def test_files_that_are_not_results(stored, program):
    assert "No such file" in program("info", "none.h5", status=2)
    assert "not an HDF5 file" in program("check", "case.toml", status=2)
    with h5py.File(stored, "r+") as file:
        file["time"][:] = 0
    assert "times do not rise" in program("check", stored, status=2)
    with h5py.File(stored, "r+") as file:
        del file["volume"]
    assert "'volume' is missing" in program("plot", stored, status=2)
    with h5py.File(stored, "r+") as file:
        file.attrs["format_version"] = 2
    assert "newer fpsolve" in program("info", stored, status=2)


def test_export(stored, program):
    result = fp.load(stored)
    program("export", stored, "-o", "a.csv")
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [float(row["kl"]) for row in rows] == list(result.kl)
    assert [float(row["covariance_x_y"]) for row in rows] == list(result.covariance[:, 0, 1])
    program("export", stored, "-o", "a.npz")
    with np.load("a.npz") as arrays:
        assert np.array_equal(arrays["density"], result.density)
    assert "choose from" in program("export", stored, "-o", stored, status=2)


@pytest.mark.parametrize(
    ("suffix", "mark"), [("png", b"PNG"), ("pdf", b"%PDF"), ("svg", b"$5 &amp; $x^"), ("mp4", b"ftyp")]
)
def test_plot_by_suffix(stored, program, suffix, mark):
    program("plot", stored, "-o", f"a.{suffix}")
    assert mark in Path(f"a.{suffix}").read_bytes()


@pytest.mark.parametrize("axes", ["x", "xy", "xyz", "xyzw"])
def test_figures_and_movies_show_every_axis(axes):
    grid, equation = fp.Grid(**dict.fromkeys(axes, fp.Axis(0, 1, cells=6))), fp.Equation(potential="x", beta=1)
    result = fp.evolve(grid, equation, fp.Point([0.3] * len(axes)), at=[0, 0.01, 1e5])
    for figure in (fp.plot(fp.steady_state(grid, equation)), fp.plot(result)):
        assert {label for panel in figure.axes for label in (panel.get_xlabel(), panel.get_ylabel())} >= set(axes)
    assert figure.axes[-1].get_yscale() == "log"
    assert figure.axes[-1].lines[0].get_ydata() == approx(result.kl)
    fp.plot(result, "a.gif")
    with Image.open("a.gif") as movie:
        assert movie.n_frames == 3


def test_examples_do_not_overwrite_an_edited_case(program):
    assert "Müller–Brown" in program("examples")
    assert "did you mean 'ring'" in program("examples", "rign", status=2)
    Path("ring.toml").write_text("mine")
    assert "differs" in program("examples", "ring", status=2)
    assert Path("ring.toml").read_text() == "mine"


def test_memory_does_not_grow_with_the_frames(program):
    Path("long.toml").write_text(LONG)
    peaks = []
    for frames in (3, 100, 300):  # the first run loads the kernels
        tracemalloc.start()
        program("run", "long.toml", "--set", f"time.frames={frames}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.3 * 200 * 200**2 * 8


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, "running"), (signal.SIGINT, "failed")])
def test_a_killed_run_keeps_its_finished_frames(how, status, program):
    Path("long.toml").write_text(LONG)
    with subprocess.Popen(RUN_LONG, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while process.poll() is None and not (Path("long.h5").exists() and fp.load("long.h5").frames_done > 3):
            time.sleep(0.005)
        process.send_signal(how)
    result = fp.load("long.h5")
    assert result.attrs["status"] == status
    assert 3 < len(result.density) == result.frames_done < 1000
    assert np.isnan(result.datasets["density"][-1]).all()
    assert "All checks passed" in program("check", "long.h5")


def test_a_terminal_shows_progress():
    script = (
        "from fpsolve.cli.display import progress_bar\n"
        "with progress_bar(range(20), quiet_seconds=0) as (advance, _):\n"
        "    import time; time.sleep(0.2); advance(20)"
    )
    reader, terminal = pty.openpty()
    command = [sys.executable, "-c", script]
    subprocess.run(command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    assert b"20/20" in os.read(reader, 1 << 16)
    os.close(reader)


def test_help_and_a_run_import_only_what_they_need(stored):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "fpsolve", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    assert "numpy" not in imported("--help")
    assert imported("run", "case.toml").isdisjoint({"matplotlib", "rich", "xarray", "fipy"})


def test_a_terminal_is_told_once_that_kernels_are_compiling():
    script = (
        "import numba; from fpsolve.cli.display import progress_bar\n"
        "with progress_bar(None, 60): numba.njit(lambda x: x)(1), numba.njit(lambda x: -x)(1)"
    )
    reader, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    os.close(terminal)
    assert os.read(reader, 1 << 16).count(b"compiling") == 1
    os.close(reader)
