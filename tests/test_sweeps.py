"""Sweeps, against real Dask processes on loopback. A harmonic well's variance tends to β² over its stiffness."""

import csv
import json
import os
import re
import signal
import socket
import ssl
import sys
import time
import tomllib
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import fpsolve as fp
from fpsolve.plots.sweep import plot_sweep
from fpsolve.sweeps import cluster, worker
from fpsolve.sweeps.members import members_of
from fpsolve.sweeps.values import split_values, varied_keys

WELL = """
parameters.k = 1
grid.x = { range = [-6, 6], cells = 120 }
equation = { potential = "k*x^2/2", beta = 1 }
initial.gaussian = { mean = [1], std = 0.5 }
time = { end = 12, frames = 3 }
"""
HEADER = "#! FIELDS x file.free\n#! SET min_x -6\n#! SET max_x 6\n#! SET nbins_x 120\n#! SET periodic_x false\n"
HTTP = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(autouse=True)
def _well(_own_folder):
    Path("well.toml").write_text(WELL)


@pytest.fixture
def _no_figure(monkeypatch):
    monkeypatch.setattr(fp.Sweep, "plot", lambda *arguments: None)


@contextmanager
def started(folder, *arguments, **environment):
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)} | environment
    with (folder / "log").open("w") as log:
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                member.kill()
        process.wait()


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def dask_worker(folder, address, **environment):
    return started(folder, "-m", "dask", "worker", address, "--nthreads", "1", "--no-nanny", *HTTP, **environment)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A client of a scheduler and two workers, each in a folder of its own."""
    root = tmp_path_factory.mktemp("cluster")
    file = root / "scheduler.json"
    with started(root / "scheduler", "-m", "dask", "scheduler", "--port", "0", "--scheduler-file", file, *HTTP):
        address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
        with (
            dask_worker(root / "first", address),
            dask_worker(root / "second", address),
            Client(address, set_as_default=False) as client,
        ):
            client.wait_for_workers(2, timeout=120)
            yield client


def rows(folder="out"):
    with Path(folder, "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_bad_member_has_its_row_and_no_result(dask, program):
    words = ["--vary", "equation.beta=0.5,-1,1", "--vary", "parameters.k=1,max(2, 1)", "-o", "out"]
    error = program("sweep", "well.toml", *words, "--scheduler", dask.scheduler.address, status=2)
    assert "well.toml, equation.beta = -1, parameters.k = 1: equation.beta: must be positive" in error
    assert [(float(row["equation.beta"]), row["parameters.k"]) for row in rows()] == [
        (beta, k) for beta in (0.5, -1, 1) for k in ("1", "max(2, 1)")
    ]
    good = [row for row in rows() if row["file"]]
    assert [(row["status"], row["verdict"]) for row in good] == [("complete", "passed")] * 4
    assert [float(row["variance_x"]) for row in good] == approx([0.25, 0.125, 1, 0.5], rel=1e-3)
    assert [fp.load(Path("out", row["file"])).covariance.flat[-1] for row in good] == [
        float(row["variance_x"]) for row in good
    ]
    assert {path.name for path in Path("out").iterdir()} == {"summary.csv", "summary.png", *(r["file"] for r in good)}
    assert not any(dask.run(lambda dask_worker: list(Path(dask_worker.local_directory).glob("fpsolve-*"))).values())


@pytest.mark.usefixtures("_no_figure")
def test_a_rerun_skips_what_is_finished_and_destroys_nothing(dask):
    def write_table(stiffness):
        lines = (f"{x:.3f} {stiffness * x * x / 2:.9f}\n" for x in np.linspace(-6, 6, 121))
        Path("fes.dat").write_text(HEADER + "".join(lines))

    def run(*betas):
        return fp.sweep("table.toml", {"equation.beta": betas}, "out", scheduler=dask)

    Path("table.toml").write_text('equation = { potential = { file = "fes.dat" }, beta = 1 }')
    write_table(1)
    first = run(1, 0.5)
    assert first["variance_x"] == approx([1, 0.25], rel=1e-3)
    assert fp.load(first.members[0].path).stated("equation", "potential", "file") == "fes.dat"
    damaged = first.members[1].path
    damaged.write_bytes(damaged.read_bytes()[:3000])
    second = run(0.7, 1, 0.5)
    assert [member.skipped for member in second.members] == [False, True, False]
    assert second["variance_x"] == approx([0.49, 1, 0.25], rel=1e-3)
    write_table(2)
    (third,) = run(1).members
    assert third.outcome.figures["variance_x"] == approx(0.5, rel=1e-3)
    assert fp.load(third.moved).potential.max() == approx(18)
    Path("table.toml").write_text(Path("table.toml").read_text() + "\n# a remark")
    assert run(1).members[0].skipped
    Path("table.toml").write_text(Path("table.toml").read_text() + "\nanalysis.eigenvalues = 2")
    assert run(1)["eigenvalue_1"] == approx([2], rel=1e-2)
    Path("fes.dat").write_text(HEADER + "0 1\nbroken\n")
    assert re.search(r"(^| )fes\.dat", run(1).members[0].outcome.message)


@pytest.mark.usefixtures("_no_figure")
def test_files_larger_than_a_piece_travel_whole(dask):
    padding = "# nothing\n" * (worker.PIECE // 10 + 1)
    Path("square.obj").write_text(f"v 0 0 0\nv 1 0 0\n{padding}v 1 1 0\nv 0 1 0\nf 1 2 3\nf 1 3 4\n")
    case = {"mesh": {"file": "square.obj"}, "equation": {"beta": 1}}
    swept = fp.sweep(case, {"mesh.file": [Path("square.obj"), "absent.obj"]}, "mesh", scheduler=dask)
    assert list(swept["status"]) == ["complete", "invalid"]
    assert swept["mean_x"][0] == approx(0.5)
    case = tomllib.loads(WELL) | {"time": {"end": 1, "frames": 600}}
    result = fp.load(fp.sweep(case, {"grid.x.cells": [2000]}, "out", scheduler=dask).members[0].path)
    assert result.density.nbytes > worker.PIECE
    assert result.density @ (result.x * result.volume) == approx(np.exp(-result.time), abs=1e-4)


@pytest.mark.usefixtures("_no_figure")
def test_every_kind_of_case_has_figures_and_a_failed_member_keeps_its_frames(dask):
    def run(case, vary):
        return fp.sweep(case, vary, "out", scheduler=dask)

    ends = {"kind": "geodesic", "target": {"gaussian": {"mean": [0], "std": 0.5}}}
    moved = run({key: tomllib.loads(WELL)[key] for key in ("grid", "initial")} | ends, "target.gaussian.mean=[-1],[2]")
    assert moved["w2"] == approx([2, 1], rel=1e-3)
    claims = run("well.toml", {"check.rate": [1, 50]})
    assert (list(claims["verdict"]), claims.exit_status) == (["passed", "failed"], 1)
    free = {"grid": {"x": {"range": [0, 1], "cells": 100}}, "boundary": {"x_high": "absorbing"}}
    exits = run(free | {"analysis": {"target": "x < 0.5"}}, {"equation.diffusion": [1, 2]})
    assert exits["passage_time"] == approx([1 / 32, 1 / 64], rel=0.05)
    fit = {"fit": {"parameters": ["k"]}, "target": ends["target"]}
    fits = run(tomllib.loads(WELL) | fit, {"fit.iterations": [2, 50]})
    assert (list(fits["status"]), fits.exit_status) == (["failed", "complete"], 3)
    assert fits["fitted_k"][1] == approx(4, rel=1e-2)
    assert fp.load(fits.members[0].path).frames_done == 3
    assert [member.skipped for member in run(tomllib.loads(WELL) | fit, "fit.iterations=2,50").members] == [False, True]
    assert len(list(Path("out").glob("summary*.csv"))) == 4


@pytest.mark.usefixtures("_no_figure")
def test_a_lost_worker_stops_nothing(dask, tmp_path):
    with dask_worker(tmp_path / "third", dask.scheduler.address) as third:
        dask.wait_for_workers(3, timeout=120)

        def kill_it(sweep, member):
            if third.poll() is None:
                assert any(len(held) for held in dask.processing().values())
                third.kill()
                third.wait()

        betas = np.linspace(0.5, 1, 12)
        swept = fp.sweep("well.toml", {"equation.beta": betas}, "out", scheduler=dask, on_member=kill_it)
    assert swept["variance_x"] == approx(betas**2, rel=1e-3)


def test_workers_without_fpsolve_are_named(dask, tmp_path):
    Path("fpsolve.py").write_text("raise ModuleNotFoundError('no fpsolve here')")
    until(lambda: len(dask.nthreads()) == 2)
    with dask_worker(tmp_path, dask.scheduler.address):
        dask.wait_for_workers(3, timeout=120)
        with pytest.raises(fp.InputError, match=r"the worker tcp://127\.0\.0\.1:\d+ cannot import fpsolve"):
            fp.sweep("well.toml", "equation.beta=1", "out", scheduler=dask)
    until(lambda: len(dask.nthreads()) == 2)


def test_an_unreachable_scheduler_is_bad_input(program, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        error = program("sweep", "well.toml", "--vary", "equation.beta=1", "--scheduler", address, status=2)
    assert f"no Dask scheduler answers at '{address}'" in error


def assert_shut_to_strangers(port):
    """It serves no page; or it speaks TLS, and hangs up on a client that has no key."""
    with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=20)) as plain:
        plain.request("GET", "/health")
        assert plain.getresponse().status == 404
        return
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    with (
        keyless.wrap_socket(socket.create_connection(("127.0.0.1", port), 20)) as stranger,
        suppress(ssl.SSLError, ConnectionResetError),
    ):
        assert not stranger.recv(1)  # Dask would greet a client that it accepts


def test_the_local_cluster_is_private_and_ends_on_ctrl_c(tmp_path):
    """From a script with no `__main__` guard, which waits after its first member."""
    Path("script.py").write_text(
        "import signal, time, fpsolve as fp\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def rest(sweep, member): open('resting', 'w').close(); time.sleep(120)\n"
        "fp.sweep('well.toml', {'equation.beta': [1, 0.9, 0.8]}, 'out', on_member=rest)\n"
    )
    with started(tmp_path, "script.py", FPSOLVE_THREADS="2") as script:
        until(Path("resting").exists)
        children = script.children(recursive=True)
        listening = [each for p in (script, *children) for each in p.net_connections() if each.status == "LISTEN"]
        assert len(listening) >= 4
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        for each in listening:
            assert_shut_to_strangers(each.laddr.port)
        solvers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        for limit in ("FPSOLVE_THREADS", "OPENBLAS_NUM_THREADS"):
            assert 1 <= sum(int(solver.environ()[limit]) for solver in solvers) <= 2
        script.send_signal(signal.SIGINT)
        script.wait(60)
    until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert sorted(row["status"] for row in rows()) == ["complete", "pending", "pending"]
    assert [fp.load(path).attrs["status"] for path in Path("out").glob("*.h5")] == ["complete"]


def unsolved(vary):
    """A sweep that needs no cluster, since its mesh is missing."""
    return fp.sweep({"title": "$x^", "mesh": {"file": "absent.msh"}}, vary, "out")


def test_text_stays_text_in_a_spreadsheet_and_a_figure():
    unsolved(["title==1+1,@A1,007,Bob's $x^,'a,b'", "equation.beta=-1,-.5,1/2,-pi,2*pi"])
    assert [row["title"] for row in rows()[::5]] == ["'=1+1", "'@A1", "'007", "Bob's $x^", "a,b"]
    assert [row["equation.beta"] for row in rows()[:5]] == ["-1", "-0.5", "'1/2", "'-pi", "2*pi"]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("equation.beta", "KEY=V1,V2"),
        ("equation.beta=1,,2", "a value is missing"),
        ("equation.beta=1, 1", "given twice"),
        ("equation.beta=max(1,2", "brackets do not match"),
        ("title='a,b", "quote is not closed"),
        (["equation.beta=1", "equation.beta=2"], "varied twice"),
        (["equation.beta=1", "equation.temperature=2"], "the other's place"),
        (["grid.x.cells=9", "grid.x={cells = 2}"], "the other's place"),
        ({"equation.beta": range(101), "parameters.k": range(100)}, "may have 10,000 members"),
        ({"equation.beta": 1}, "a list of values"),
        ({"equation.potential": [np.cos]}, "a value must be"),
        ({}, "needs a key"),
    ],
)
def test_what_cannot_vary_is_refused_at_once(vary, message):
    with pytest.raises(fp.InputError, match=message):
        unsolved(vary)
    assert not Path("out").exists()


PIECES = ["-1", "min(x, max(y, 2))", "[1, [2, 3]]", '"a, \\"b"', "'(,'", "{ file = 'a,).dat' }", "it's"]


@given(st.lists(st.sampled_from(PIECES), min_size=1), st.sampled_from([",", " , "]))
def test_values_part_only_at_outer_commas(values, comma):
    assert split_values(comma.join(values)) == values


@given(st.lists(st.text("aA/.\\\n é1", max_size=200) | st.floats(allow_nan=False), min_size=1, unique_by=repr))
def test_names_are_safe_and_distinct(values):
    names = [member.name for member in members_of(varied_keys({"title": values}))]
    assert all(re.fullmatch(r"\w[\w.=+-]{0,100}\.h5", name, re.ASCII) for name in names)
    assert len({name.lower() for name in names}) == len(values)


@pytest.mark.usefixtures("_no_figure")
def test_the_figure_shows_each_members_value(dask):
    swept = fp.sweep("well.toml", {"equation.beta": [1, -1, 0.5], "parameters.k": [1, 2]}, "out", scheduler=dask)
    soft, stiff, *_, missing = plot_sweep(swept, None, ["variance_x"]).axes[0].lines
    assert soft.get_xydata()[1:] == approx(np.array([[0.5, 0.25], [1, 1]]), rel=1e-3)
    assert stiff.get_ydata()[1:] == approx([0.125, 0.5], rel=1e-3)
    assert list(missing.get_xdata()) == [-1]
