"""Runs that are interrupted, killed or starved of disk, and then resumed."""

import errno
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from pytest import approx

import fpsolve as fp
from fpsolve.io.cases.reading import read_case
from fpsolve.io.results import hdf5
from fpsolve.runs.running import run_to_file

LINE = {
    "grid": {"x": {"range": [-4, 4], "cells": 48}},
    "equation": {"potential": "x^2/2", "beta": 0.8},
    "initial": {"gaussian": {"mean": 1, "std": 0.5}, "mass": 2},
    "time": {"end": 1, "frames": 8},
}
MOVING = {"equation": {"potential": "(x - sin(3*t))^2/2", "beta": 0.8}}
EXIT = {"boundary": {"x_high": "absorbing"}, "grid": {"x": {"range": [-4, 2], "cells": 48}}}
CORNERS = np.array([(x, y) for x in np.linspace(-2, 2, 7) for y in np.linspace(-2, 2, 7)])
SQUARES = [7 * i + j for i in range(6) for j in range(6)]
TRIANGLES = np.array([(k, k + a, k + 8) for k in SQUARES for a in (1, 7)])
MESH = {"grid": {}, "mesh": {"file": fp.Mesh(CORNERS, TRIANGLES)}, "initial": {"density": "exp(-(x - 1)^2 - y^2)"}}
KRAMERS = {
    "grid": {name: {"range": [-5, 5], "cells": 24} for name in "xv"},
    "equation": {"drift": ["v", "-x - v"], "diffusion": [0, 1]},
    "initial": {"gaussian": {"mean": [1, 0], "std": 0.9}},
}
KINDS = {
    "constant": {},
    "non-autonomous": MOVING,
    "noise-free": {"equation": {"drift": ["-x*cos(t)"]}},
    "method switching": KRAMERS | {"time": {"at": [0, 1, 50, 60, 70, 80, 90, 1e4]}},
    "absorbing": EXIT,
    "source": {"equation": {"beta": 1, "source": "exp(-x^2)", "killing": 2}, "initial": None},
    "late source": {"equation": {"beta": 1, "source": "(t > 0.4)*t", "killing": "1 + t"}, "initial": None},
    "stiff inflow": {
        "equation": {"drift": [5], "killing": "1e7*(x > -2)"},
        "boundary": {"x_low": {"kind": "inflow", "flux": "t < 0.5"}},
    },
    "reservoir on a mesh": MESH | {"boundary": {"all": {"kind": "reservoir", "density": "1 + t"}}},
    "annealed flow": {"equation": {"interaction": "r^2/2", "temperature": "1 - t"}},
    "non-autonomous and absorbing": EXIT | MOVING,
    "nonlinear": {"equation": {"internal_energy": "p^2", "interaction": "r^2/2"}},
    "non-autonomous and nonlinear": {"equation": {"internal_energy": "p^2", "potential": "x*sin(t)"}},
    "active box": {
        "grid": {name: {"range": [-3, 3], "cells": 72} for name in "xy"},
        "equation": {"internal_energy": "p^2"},
        "initial": {"density": "x^2 + y^2 < 0.5"},
    },
    "mesh": MESH,
    "non-autonomous mesh": MESH | MOVING,
    "accurate mesh": MESH | {"solver": {"accuracy": 0.04}},
    "accuracy": {"solver": {"accuracy": 1e-5}, "grid": {"x": {"range": [-4, 4]}}},
    "non-autonomous accuracy": MOVING | {"solver": {"accuracy": 1e-2}},
    "fipy": {"solver": {"engine": "fipy"}, "time": {"end": 0.004, "frames": 8}},
    "langevin": EXIT | {"particles": {"count": 50}},
    "probability flow": {"particles": {"count": 20, "dynamics": "flow"}},
    "carried particles": {"equation": {"drift": ["-x"]}, "particles": {"count": 20, "dynamics": "flow"}},
    "geodesic": {"kind": "geodesic", "equation": None, "target": {"gaussian": {"mean": -1, "std": 1}, "mass": 2}},
    "fit": {
        "parameters": {"k": 1},
        "equation": {"potential": "k*x^2/2", "beta": 0.8},
        "target": {"gaussian": {"mean": 0.2, "std": 0.6}, "mass": 2},
        "fit": {"parameters": ["k"]},
    },
}
LONG = """grid = { x = { range = [-4, 4], cells = 80 }, y = { range = [-4, 4], cells = 80 } }
equation = { potential = "((x - sin(t))^2 + y^2)/2", beta = 0.8 }
initial.gaussian = { mean = [1, 0], std = 0.5 }
time = { end = 14, frames = 70 }
"""
RUN = [sys.executable, "-m", "fpsolve", "run", "long.toml", "-o", "a.h5"]
PATH, CHECKPOINT = Path("a.h5"), Path("a.h5.checkpoint")


def interrupt(table, frames):
    """Runs or resumes until so many frames are done."""

    def watch(done):
        if done >= frames:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_to_file(read_case(table), PATH, on_progress=watch, resume=True, checkpoint_interval=1)


def assert_same(result, whole):
    assert result.attrs["status"] == "complete"
    for name in whole.names():
        np.testing.assert_allclose(result[name], whole[name], rtol=1e-6, atol=1e-8, err_msg=name)


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_goes_on_from_its_last_frame(kind):
    table = LINE | KINDS[kind]
    whole, solved = fp.run(table), []
    interrupt(table, 2)
    interrupt(table, 5)
    assert_same(
        run_to_file(read_case(table), PATH, on_progress=solved.append, resume=True, checkpoint_interval=1), whole
    )
    assert solved == [5, 6, 7, 8]  # once on opening, and then once for each frame that is solved
    assert files() == ["a.h5"]


@pytest.mark.parametrize("checkpoint", ["lost", "flipped", "lagging", "foreign"])
def test_a_poor_checkpoint_costs_only_time(checkpoint):
    table = LINE | MOVING | {"particles": {"count": 20}}
    interrupt(table | {"initial": {"density": "1"}} if checkpoint == "foreign" else table, 2)
    early = CHECKPOINT.read_bytes()
    PATH.unlink()
    interrupt(table, 5)
    middle = len(early) // 2
    spoilt = {"lost": b"", "flipped": early[:middle] + b"\xff" * 400 + early[middle + 400 :]}
    CHECKPOINT.write_bytes(spoilt.get(checkpoint, early))
    whole = fp.run(table)
    whole.density[4] = 7
    with h5py.File(PATH, "r+") as file:
        file["density"][4] = 7  # a mark that rewriting would erase
        file.attrs["status"] = "running"
    assert_same(run_to_file(read_case(table), PATH, resume=True, checkpoint_interval=4), whole)


def test_a_fit_goes_on_in_mid_search():
    def fit(stop, goal=0.2, **options):
        def loss(density):
            calls.append(None)
            if len(calls) == stop:
                raise KeyboardInterrupt
            return ((density - goal) ** 2).sum(), 2 * (density - goal)

        loss.fpsolve_fingerprint = str(goal)  # which leaves out `stop`
        calls, grid = [], fp.Grid(x=fp.Axis(-2, 2, cells=16))
        equation = {"potential": "k*x^2 + m*x", "beta": 1}
        result = fp.fit(grid, equation, "x > 0", end=1, parameters={"k": 2, "m": 1}, loss=loss, frames=2, **options)
        return result, len(calls)

    whole, cost = fit(None)
    with pytest.raises(KeyboardInterrupt):
        fit(cost - 3, output=PATH)
    log = Path("a.h5.fit.checkpoint").read_bytes()
    result, rest = fit(None, output=PATH, resume=True)
    assert_same(result, whole)
    assert rest < 0.7 * cost and files() == ["a.h5"]
    Path("a.h5.fit.checkpoint").write_bytes(log)
    with pytest.raises(fp.InputError, match="function gives other values"):
        fit(None, goal=np.linspace(0.1, 0.4, 16), output=PATH, resume=True)


def test_a_blow_up_comes_again():
    table = {
        "grid": {name: {"range": [-2.5, 2.5], "cells": 40} for name in "xy"},
        "equation": {"interaction": "2*log(r)", "beta": 1},
        "initial": {"gaussian": {"mean": [0, 0], "std": 0.5}, "mass": 4},
        "time": {"end": 0.2, "frames": 21},
    }
    with pytest.raises(fp.SolverError, match="blows up") as whole:
        fp.run(table)
    interrupt(table, 2)
    with pytest.raises(fp.SolverError) as resumed:
        fp.run(table, output=PATH, resume=True)
    assert resumed.value.cause == whole.value.cause
    assert fp.load(PATH).density == approx(whole.value.result.density)


def test_changes_are_refused_and_named(plumed_text):
    def refusal(table):
        before = PATH.read_bytes(), CHECKPOINT.read_bytes()
        with pytest.raises(fp.InputError, match="cannot resume") as error:
            fp.run(table, output=PATH, resume=True)
        assert (PATH.read_bytes(), CHECKPOINT.read_bytes()) == before
        PATH.unlink()
        return str(error.value)

    def changed(key, before, after, base=LINE):
        interrupt(base | {key: before}, 2)
        return refusal(base | {key: after})

    assert "time.end was 1.0 and is now 2.0" in changed("time", {"end": 1}, {"end": 2})
    assert "solver.engine was absent and is now 'fipy'" in changed("solver", {}, {"engine": "fipy"})
    assert "initial.density has other" in changed("initial", {"density": np.ones(48)}, {"density": np.arange(48.0)})
    assert "function" in changed("equation", {"potential": np.sin, "beta": 1}, {"potential": np.cos, "beta": 1})
    assert "mesh.file has other" in changed(
        "mesh", MESH["mesh"], {"file": fp.Mesh(2 * CORNERS, TRIANGLES)}, LINE | MESH
    )
    assert "order" in changed("grid", KRAMERS["grid"], dict(reversed(KRAMERS["grid"].items())), LINE | KRAMERS)
    table = LINE | {"grid": {}, "equation": {"potential": {"file": "fes.dat"}, "beta": 1}, "initial": {"density": "1"}}
    Path("fes.dat").write_text(plumed_text)
    interrupt(table, 2)
    Path("fes.dat").write_text(plumed_text.replace("1.000000000", "1.5"))
    assert re.search("equation.potential has other numbers in .*fes.dat", refusal(table))
    interrupt(table, 2)
    Path("fes.dat").rename("moved.dat")
    table["equation"]["potential"] = {"file": "moved.dat"}
    assert_same(fp.run(table, output=PATH, resume=True), fp.run(table))
    with pytest.raises(fp.InputError, match="needs `output`"):
        fp.run(LINE, resume=True)


def test_a_missing_file_starts_and_a_complete_one_stays(program):
    Path("long.toml").write_text(LONG.replace("80", "12").replace("70", "3"))
    assert "Wrote" in program(*RUN[3:], "--resume")
    before = PATH.stat()
    printed = program(*RUN[3:], "--resume", "--check")
    assert "complete already" in printed and "Wrote" not in printed and "All checks passed" in printed
    assert PATH.stat().st_mtime_ns == before.st_mtime_ns
    assert "equation.beta was" in program(*RUN[3:], "--resume", "--set", "equation.beta=1", status=2)
    PATH.write_text("notes")
    assert "not an HDF5 file" in program(*RUN[3:], "--resume", status=2)
    assert PATH.read_text() == "notes"


def test_a_plain_rerun_keeps_the_interrupted_frames(program):
    Path("long.toml").write_text(text := LONG.replace("80", "12").replace("70", "5"))
    interrupt(tomllib.loads(text), 3)
    assert "is now a.1.h5. It has 3 of 5 frames" in program(*RUN[3:])
    assert "Resuming a.1.h5, which has 3 of 5 frames\n" in program("run", "long.toml", "-o", "a.1.h5", "--resume")
    assert_same(fp.load("a.1.h5"), fp.load(PATH))


@pytest.mark.parametrize("kind", ["constant", "nonlinear", "mesh", "langevin", "geodesic"])
@pytest.mark.parametrize("frames", [0, 1])
def test_readers_take_an_unfinished_result(kind, frames, program):
    whole = fp.run(LINE | KINDS[kind])
    for name in whole.names():
        if name != "time" and whole.dimensions(name)[:1] == ("time",):
            whole.datasets[name][frames:] = np.nan
    fp.Result(whole.datasets | {"frames_done": np.array(frames)}, whole.attrs | {"status": "running"}).save(PATH)
    assert f"{frames} of 8 are done" in program("info", PATH)
    assert "FAILED" not in program("check", PATH)
    for suffix in ("csv", "npz", "vtkhdf", "xdmf"):
        program("export", PATH, "-o", f"a.{suffix}")
    figure = fp.plot(PATH)
    assert figure.axes or (not frames and "No frame" in figure.texts[0].get_text())
    with xarray.open_dataset(PATH) as data:
        assert (data.attrs["status"], int(data.mass.count())) == ("running", frames)


@contextmanager
def running(command, frames):
    """A real process, once its file has so many frames."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            while process.poll() is None and not (PATH.exists() and fp.load(PATH).frames_done >= frames):
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def test_a_run_outlives_a_kill_and_a_scheduler(program):
    Path("long.toml").write_text(LONG)
    whole, command = fp.run("long.toml"), RUN
    for frames, how in ((5, signal.SIGKILL), (25, signal.SIGTERM)):
        with running(command, frames) as process:
            process.send_signal(how)
            said = process.communicate(timeout=10)[1].decode()
        cut, command = fp.load(PATH), [*RUN, "--resume"]
        assert frames <= cut.frames_done < 70
        assert np.array_equal(cut.density, whole.density[: cut.frames_done])
        assert cut.attrs["status"] == ("running" if how == signal.SIGKILL else "failed")
        if how != signal.SIGKILL:
            assert process.returncode == 128 + how and said.count("\n") == 1
    assert "no checkpoint" not in program(*shlex.split(said.partition("To go on: fpsolve")[2]))
    assert_same(fp.load(PATH), whole)
    assert files() == ["a.h5", "long.toml"]


KILLER = """
import itertools, os, signal, sys
import fpsolve as fp
from fpsolve.io.cases.reading import read_case
from fpsolve.runs.running import run_to_file
from pathlib import Path
fp.run("short.toml", output="whole.h5")
for last in itertools.count(0, 7):
    if not (child := os.fork()):
        calls = itertools.count()
        def watch(frame, event, function):
            if event == "c_return" and function.__name__ in ("write", "replace", "rename", "unlink", "truncate"):
                if next(calls) == last:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(watch)
        run_to_file(read_case("short.toml"), Path(f"{last}/a.h5"), checkpoint_interval=1)
        os._exit(0)
    if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
        sys.exit(bool(status))
"""


def test_a_kill_after_any_write_loses_nothing():
    Path("short.toml").write_text(LONG.replace("80", "6").replace("70", "3").replace("sin(t)", "1"))
    subprocess.run([sys.executable, "-c", KILLER], check=True, timeout=120)
    whole, seen = fp.load("whole.h5"), set()
    for folder in Path().glob("[0-9]*"):
        if (path := folder / "a.h5").exists():
            seen.add(done := fp.load(path).frames_done)
            assert np.array_equal(fp.load(path).density, whole.density[:done])
        assert_same(fp.run("short.toml", output=path, resume=True), whole)
        assert list(folder.iterdir()) == [path]
    assert seen >= {0, 1, 2}


def test_a_second_writer_is_refused_and_readers_are_not(program):
    Path("long.toml").write_text(LONG)
    other = fp.run(LINE)
    with running(RUN, 3) as process:
        process.send_signal(signal.SIGSTOP)
        Path("link.h5").symlink_to(PATH)
        for more in ([], ["--resume"], ["--set", "time.end=3"], ["-o", "link.h5"]):
            assert "another run is writing" in program(*RUN[3:], *more, status=2)
        with pytest.raises(fp.InputError, match="another run"):
            other.save(PATH)
        with h5py.File(PATH) as file:
            assert file.attrs["status"] == "running"
            process.send_signal(signal.SIGCONT)
            assert process.wait() == 0
    assert fp.load(PATH).frames_done == 70 and fp.check(PATH).passed
    assert files() == ["a.h5", "link.h5", "long.toml"]


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [0, 3000, 200_000])
def test_too_small_a_disk_is_found_before_anything_is_lost(size):
    fp.run(LINE, output=PATH)
    before = PATH.read_bytes()
    with pytest.raises(fp.InputError, match="cannot write"), files_of_at_most(size):
        fp.run(LINE | {"time": {"end": 1, "frames": 2000}}, output=PATH)
    assert PATH.read_bytes() == before and files() == ["a.h5"]


def test_a_disk_that_fills_keeps_the_finished_frames(monkeypatch):
    def put(writer, name, values, first):
        if name == "mass" and first == 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        plain(writer, name, values, first)

    plain = hdf5.Writer._put
    with monkeypatch.context() as full, pytest.raises(fp.SolverError, match="frame 5: No space"):
        full.setattr(hdf5.Writer, "_put", put)
        run_to_file(read_case(LINE), PATH, checkpoint_interval=1)
    assert (fp.load(PATH).frames_done, fp.load(PATH).attrs["status"]) == (5, "failed")
    whole = fp.run(LINE)
    monkeypatch.setattr(np, "savez", lambda *_, **__: put(None, "mass", None, 5))  # and no room for checkpoints
    assert_same(run_to_file(read_case(LINE), PATH, resume=True, checkpoint_interval=1), whole)


def test_a_repacked_file_is_not_written_into():
    interrupt(LINE, 2)
    with h5py.File(PATH, "r+") as file:
        mass = file.pop("mass")[()]
        file.create_dataset("mass", data=mass, compression="gzip")
    shutil.copy(PATH, "before.h5")
    with pytest.raises(fp.InputError, match="'mass' is not stored as"):
        fp.run(LINE, output=PATH, resume=True)
    assert PATH.read_bytes() == Path("before.h5").read_bytes()
