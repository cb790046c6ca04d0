"""Frames on disk are read a few at a time."""

import gc
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import fpsolve as fp
from fpsolve.config.schema import BULKY
from fpsolve.generators.domain import Domain
from fpsolve.io.results.disk_array import DiskArray

LINE = fp.Grid(x=fp.Axis(-3, 3, cells=40))
START = fp.Gaussian(mean=[-1], std=0.4)
VALUES = np.arange(7 * 3 * 4.0).reshape(7, 3, 4)
UNDER_A_CAP = """
import resource, psutil, xarray, fpsolve as fp
from fpsolve.cli.main import main
from fpsolve.plots import viewer

def use(name):
    for words in ("info", "plot -o report.html", "export -o all.npz"):  # the report runs the checks
        assert main([*words.split(), name]) == 0
    result = fp.load(name)
    assert (result.density[::9, 5, 7] == result.to_xarray().density[::9, 5, 7]).all()

viewer.MOST_FRAMES = 5  # to be quick
use("small.h5")  # loads the libraries
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 120_000_000,) * 2)
use("large.h5")
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 100_000
"""


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "numbers"
    path.write_bytes(bytes(24) + VALUES.tobytes())
    with path.open("rb") as file:
        return DiskArray(file, float, 24, VALUES.shape)


@given(basic_indices(VALUES.shape) | st.lists(st.integers(-7, 6), min_size=1))
def test_slices_are_those_of_numpy(on_disk, index):
    np.testing.assert_array_equal(on_disk[index], VALUES[index], strict=True)
    np.testing.assert_array_equal(list(on_disk.first(5)), VALUES[:5])


def test_slices_that_span_more_than_is_mapped_at_once():
    values = np.arange(9 * 300_000.0).reshape(9, -1, 3)  # 22 MB
    Path("numbers").write_bytes(values.tobytes())
    with Path("numbers").open("rb") as file:
        stored = DiskArray(file, float, 0, values.shape)
    for index in (np.s_[::-2, 7], np.s_[1:8, ::1000, 2], [8, 0, 4, 3, 8]):
        assert np.array_equal(stored[index], values[index])
    assert np.array_equal(list(stored.first(8)), values[:8])


def a_relaxation():
    cloud = fp.Particles(count=50, seed=1, dynamics="flow")
    return fp.evolve(LINE, fp.Equation(potential="x^2/2", beta=1), START, end=1, frames=4, particles=cloud)


def a_geodesic():
    return fp.geodesic(LINE, START, fp.Gaussian(mean=[1], std=0.5))


def a_flow():
    return fp.evolve(LINE, fp.Equation(internal_energy="p^2"), START, end=0.1, frames=3)


def on_disk_only(result):
    """As a large file's result is, though its frames are small."""
    datasets = dict(result.datasets)
    for name in datasets.keys() & set(BULKY):
        values = np.ascontiguousarray(datasets[name])
        (path := Path(name.replace("/", "_"))).write_bytes(values.tobytes())
        with path.open("rb") as file:
            datasets[name] = DiskArray(file, float, 0, values.shape)
    return fp.Result(datasets, result.attrs)


@pytest.mark.parametrize("make", [a_relaxation, a_geodesic, a_flow])
def test_nothing_needs_all_frames_at_once(make, monkeypatch):
    result = on_disk_only(whole := make())
    assert isinstance(result.density, np.ndarray) and not result.density.flags.writeable
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).density, whole.density)

    monkeypatch.setattr(DiskArray, "__array__", lambda *_, **__: pytest.fail("all frames were mapped"))
    assert fp.check(result).as_dict() == fp.check(whole).as_dict()
    fp.plot(result)
    assert not fp.compare(result, whole).divergence["total_variation"].any()
    result.to_xarray()
    for name in ("all.npz", "all.vtkhdf", "all.xdmf"):
        fp.export(result, name)
    np.testing.assert_array_equal(np.load("all.npz")["density"], whole.density)


def test_a_large_result_stays_on_disk_and_outlives_its_name():
    whole = fp.evolve(fp.Grid(x=fp.Axis(-3, 3, cells=1100)), fp.Equation(beta=1), START, end=1e-3, frames=1000)
    whole.save("result.h5")
    result = fp.load("result.h5")
    Path("result.h5").unlink()
    assert isinstance(result.datasets["density"], DiskArray)
    np.testing.assert_array_equal(result.read_frame(-1), whole.density[-1])


def test_xarray_has_labels_and_only_finished_frames():
    grid = fp.Grid(u=fp.Axis(-4, 4, cells=40), v=fp.Axis(-4, 4, cells=40))
    whole = fp.evolve(grid, fp.Equation(potential="(u^2 + v^2)/2", beta=0.7), fp.Point(1, -2), end=2, frames=5)
    whole.datasets["frames_done"] = np.int64(3)
    whole.save("result.h5")
    data = on_disk_only(fp.load("result.h5")).to_xarray()
    assert data.density.sizes == {"time": 3, "u": 40, "v": 40} and data.identical(whole.to_xarray())
    assert data["mean"].sel(axis="v", time=1) == pytest.approx(-2 / np.e, rel=0.03)
    assert (data.density * data.volume * data.u).sum(["u", "v"]).values == pytest.approx(whole.mean[:, 0])
    data.to_netcdf("again.nc", engine="h5netcdf")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_result_larger_than_the_address_space():
    grid = fp.Grid(x=fp.Axis(-3, 3, cells=128), y=fp.Axis(-3, 3, cells=128))
    still = fp.evolve(grid, fp.Equation(beta=1), fp.Point(0, 0), end=1e-4, frames=2, boundary={"x_low": "absorbing"})
    still.save("small.h5")
    for name, values in still.datasets.items():
        if still.dimensions(name)[:1] == ("time",):
            still.datasets[name] = np.broadcast_to(values[-1], (1600, *values.shape[1:]))  # 210 MB
    still.datasets |= {"time": np.arange(1600.0), "frames_done": np.int64(1600)}
    still.save("large.h5")
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, timeout=100)
    for name in ("large.h5", "all.npz"):
        Path(name).unlink(missing_ok=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "equation",
    [{"potential": "x^2"}, {"potential": "(x - t)^2"}, {"drift": ["-x"], "beta": 0}, {"internal_energy": "p^2"}],
    ids=str,
)
def test_a_run_frees_its_grids_without_the_garbage_collector(equation):
    def run():
        fp.evolve(fp.Grid(x=fp.Axis(-3, 3, cells=40)), fp.Equation(**{"beta": 1} | equation), "exp(-x^2)", end=0.1)

    run()  # which may compile
    gc.disable()
    gc.freeze()  # so that only new objects are looked through
    try:
        run()
        assert not any(isinstance(each, Domain) for each in gc.get_objects())
    finally:
        gc.unfreeze()
        gc.enable()
