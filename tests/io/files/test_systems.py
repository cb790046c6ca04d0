"""Files under the rules of Windows and of clusters, as far as Linux can play them, and on a disk with no room."""

import errno
import fcntl
import gc
import io
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

import h5py
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure

import fpsolve as fp
from fpsolve.cli.main import main
from fpsolve.io.cases.reading import read_case
from fpsolve.io.files.writing import replacing, sole_writer
from fpsolve.plots import curves, figure
from fpsolve.runs.running import run_to_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the open files are read from /proc")

WELL = {
    "grid": {"x": {"range": [-4, 4], "cells": 48}},
    "equation": {"potential": "x^2/2", "beta": 0.8},
    "initial": {"gaussian": {"mean": 1, "std": 0.5}},
    "time": {"end": 1, "frames": 3},
}
TOML = """title = "β and ρ"
grid.x = { range = [-4, 4], cells = 48 }
equation = { potential = "x^2/2", beta = 0.8 }
initial.gaussian = { mean = 1, std = 0.5 }
time = { end = 1, frames = 3 }
"""
PATH = Path("a.h5")


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def open_files():
    names = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_bytes().decode().splitlines()}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            names.add(str(link.readlink()))
    return names


@pytest.fixture
def windows(monkeypatch):
    """No open or mapped file is renamed, replaced or deleted, `rename` replaces none, and `fsync` needs a writer."""

    def guarded(function):
        def call(*paths, **options):
            for path in paths:
                if os.path.realpath(path) in open_files():
                    raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))
            if function.__name__ == "rename" and os.path.lexists(paths[1]):
                raise FileExistsError(errno.EEXIST, "The file exists", str(paths[1]))
            assert not re.search(r'[<>:"|?*\\]', Path(paths[-1]).name)
            return function(*paths, **options)

        return call

    def fsync(handle):
        if fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")

    for name in ("rename", "replace", "unlink", "remove"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def interrupt(frames_done):
    raise KeyboardInterrupt


def test_windows_runs_reruns_resumes_and_exports(windows):
    whole = fp.run(WELL, output=PATH)
    fp.run(WELL, output=PATH)
    with pytest.warns(match="is now a.1.h5"), pytest.raises(KeyboardInterrupt):
        fp.evolve(fp.Grid(**WELL["grid"]), fp.Equation(beta=1), "1", end=1, output=PATH)
        run_to_file(read_case(WELL), PATH, on_progress=interrupt)
    assert np.array_equal(fp.run(WELL, output=PATH, resume=True).density, whole.density)
    for suffix in 2 * ("csv", "npz", "vtkhdf", "xdmf"):
        fp.export(PATH, f"b.{suffix}")
    assert contents().keys() == {"a.h5", "a.1.h5", "a.2.h5", "b.csv", "b.npz", "b.vtkhdf", "b.xdmf", "b.xdmf.data"}


@pytest.fixture(scope="module")
def large():
    """Its frames are so many that `load` leaves them on disk."""
    result = fp.run(WELL)
    copies = np.arange(30_000) % 3
    timed = {name: result[name][copies] for name in result.names() if result.dimensions(name)[:1] == ("time",)}
    counts = {"time": np.arange(30_000.0), "frames_done": np.array(30_000)}
    return fp.Result(result.datasets | timed | counts, result.attrs)


@pytest.mark.parametrize("is_same_case", [True, False])
def test_windows_replaces_a_result_that_is_still_being_read(is_same_case, large, windows):
    large.save(PATH)
    earlier = fp.load(PATH)
    attributes = large.attrs if is_same_case else large.attrs | {"fingerprint": "other"}
    fp.Result(large.datasets | {"density": 2 * large.density}, attributes).save(PATH)
    assert np.array_equal(earlier.read_frame(-1), large.density[-1])
    assert np.array_equal(fp.load(PATH).read_frame(-1), 2 * large.density[-1])
    del earlier
    gc.collect()
    assert contents().keys() == ({"a.h5"} if is_same_case else {"a.h5", "a.1.h5"})


@pytest.mark.parametrize("hold", [lambda path: fp.load(path).density, h5py.File], ids=["mapped", "h5py"])
def test_windows_says_why_a_result_in_use_stays(hold, large, windows):
    large.save(PATH)
    before, result, held = contents(), fp.load(PATH), hold(PATH)
    with pytest.raises(fp.InputError, match=r"a\.h5: cannot write.*close it in other programs"):
        large.save(PATH)
    assert contents() == before and np.array_equal(result.read_frame(1), large.density[1])
    del held
    large.save(PATH)


def test_windows_replaces_both_files_of_an_xdmf_or_neither(windows):
    fp.export(fp.run(WELL), "a.xdmf")
    before = contents()
    with Path("a.xdmf").open("rb"), pytest.raises(fp.InputError, match=r"a\.xdmf: cannot write"):
        fp.export(fp.run(WELL | {"time": {"end": 2}}), "a.xdmf")
    assert contents() == before


def test_a_console_with_no_greek_and_a_system_with_no_sighup(monkeypatch):
    Path("a.toml").write_text(TOML, encoding="utf-8")
    monkeypatch.delattr(signal, "SIGHUP")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["run", "a.toml", "--check"]) == main(["info", "output/a.h5"]) == 0
    assert b"\\u03b2 and \\u03c1" in console.buffer.getvalue()


def test_no_text_is_left_to_the_default_encoding():
    calls = r"(?:\.read_text|\.write_text|(?<!Image)(?<!os)(?<!archive)(?<!h5o)\.open)\(.*"
    sources = [path.read_text(encoding="utf-8") for path in Path(fp.__file__).parent.rglob("*.py")]
    found = [call for source in sources for call in re.findall(calls, source)]
    assert found and [call for call in found if not re.search(r'encoding=|"[rwax+]+b"|"(utf-8|ascii)"', call)] == []


def test_the_package_unpacks_where_names_ignore_case_or_are_reserved():
    root = Path(__file__).parents[3]
    names = [str(path.relative_to(root)) for folder in ("fpsolve", "cases") for path in (root / folder).rglob("*")]
    assert len({name.lower() for name in names}) == len(names)
    assert not [name for name in names if re.match(r"(con|prn|aux|nul|com\d|lpt\d)\b", PureWindowsPath(name).name)]


def test_a_long_name_of_wide_letters():
    fp.run(WELL, output=(name := "ρ" * 120 + ".h5"))
    assert contents().keys() == {name}


@pytest.mark.parametrize("opened", [h5py.File, xarray.open_dataset], ids=["h5py", "xarray"])
def test_a_result_that_this_process_has_open_is_sound(opened):
    whole = fp.run(WELL)
    fp.Result(whole.datasets | {"frames_done": np.array(1)}, whole.attrs | {"status": "failed"}).save(PATH)
    with opened(PATH):
        assert fp.load(PATH).frames_done == 1
        assert fp.run(WELL, output=PATH, resume=True).frames_done == 3
        fp.run(WELL, output=PATH)
    assert contents().keys() == {"a.h5"}


@pytest.mark.parametrize("is_new", [False, True], ids=["over an earlier one", "in a new folder"])
@pytest.mark.parametrize("suffix", ["csv", "npz", "vtkhdf", "xdmf", "png", "pdf", "svg", "gif", "mp4", "html"])
def test_an_output_with_no_room_changes_nothing(suffix, is_new, program, monkeypatch):
    monkeypatch.setattr(figure, "draw", lambda *arguments: Figure((2, 2)))
    monkeypatch.setattr(curves, "draw_kl_decay", lambda *arguments: None)
    fp.run(WELL | {"time": {"end": 1, "frames": 2}}, output=PATH)
    for name in (f"b.{suffix}", "b.xdmf.data"):
        Path(name).write_text("earlier")
    name, before = f"new/folder/b.{suffix}" if is_new else f"b.{suffix}", contents()
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # or a module's first import would leave a cut .pyc file
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        said = program("export" if suffix in "csv npz vtkhdf xdmf" else "plot", PATH, "-o", name, status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert said.startswith(f"fpsolve: {name}: cannot write") and said.count("\n") == 1
    assert contents() == before


def refuse_flock(monkeypatch, code=errno.ENOLCK):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_with_no_flock_there_is_still_one_writer(code, monkeypatch):
    refuse_flock(monkeypatch, code)
    with sole_writer(PATH), pytest.raises(fp.InputError, match="another run is writing"):
        fp.run(WELL, output=PATH)
    fp.run(WELL, output=PATH)
    assert contents().keys() == {"a.h5"}


WRITER = """
import fcntl, socket, sys
from pathlib import Path
socket.gethostname = lambda: sys.argv[1]
fcntl.flock = lambda *arguments: None  # it holds only on its own host
from fpsolve.io.files.writing import replacing
from fpsolve.io.files.writing import sole_writer
with sole_writer(Path("a.h5"), 1), replacing(Path("a.h5")) as scratch:
    scratch.write_text("half")
    print(scratch, flush=True)
    sys.stdin.read()
"""


@contextmanager
def writer_on(host):
    """A process that is writing a.h5, and its scratch file."""
    with subprocess.Popen([sys.executable, "-c", WRITER, host], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        try:
            yield other, Path(other.stdout.readline().decode().strip())
        finally:
            other.kill()


def write():
    with sole_writer(PATH, 1), replacing(PATH) as scratch:
        scratch.write_text("whole")


def test_a_writer_on_another_host_keeps_its_file_until_it_falls_silent(monkeypatch):
    monkeypatch.setattr("psutil.Process.open_files", lambda process: [])
    with writer_on("another-node") as (_, scratch), pytest.raises(fp.InputError, match="another run is writing"):
        write()
    write()
    assert contents().keys() == {"a.h5", str(scratch)}  # no process here has that id, which proves nothing
    os.utime(scratch, (0, time.time() - 8 * 86400))
    write()
    assert contents().keys() == {"a.h5"}


def test_with_no_flock_a_suspended_writer_keeps_its_file_and_a_killed_one_does_not(monkeypatch):
    refuse_flock(monkeypatch)
    with writer_on(socket.gethostname()) as (other, _), pytest.raises(fp.InputError, match="another run is writing"):
        other.send_signal(signal.SIGSTOP)
        write()
    write()
    assert contents().keys() == {"a.h5"}
