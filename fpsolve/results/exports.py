"""The writers of a result as CSV, as NumPy arrays, and for ParaView."""

import csv
import zipfile
from collections.abc import Iterable
from itertools import combinations_with_replacement, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.errors import InputError
from fpsolve.io.cases.sharing import shared_case
from fpsolve.io.files.outputs import spare_name
from fpsolve.io.files.writing import replacing, replacing_all
from fpsolve.io.results.disk_array import DiskArray
from fpsolve.io.results.paraview import Scene, holds_xdmf_numbers, write_vtkhdf, write_xdmf
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array, distinct


def _scene(result: Result) -> Scene:
    space, fields = tuple(result.space_dimensions), {}
    if not result.has_fields:
        raise InputError(f"this result has no field on the whole grid, since {result.why_not_stored}; export to .npz")
    for name in set(result.names()) - {"points", "cell", *result.axes}:
        fields[name] = tuple(part for part in result.dimensions(name) if part not in ("axis", "state"))
    fixed = {name: result[name] for name in sorted(fields) if fields[name] == space}
    fixed |= {f"mode_{number}": mode for number, mode in enumerate(result.datasets.get("modes", ()))}
    in_time = sorted(name for name in fields if fields[name] == ("time", *space) and result.frames_done)
    moving: dict[str, Iterable[Array]] = {name: result.sliceable(name) for name in in_time}
    if states := list(enumerate(result.states)):  # each gets a field of its own
        fixed = {f"{name}_{state}": each[k] for name, each in fixed.items() if name != "volume" for k, state in states}
        fixed["volume"] = result.volume
        moving = {f"{name}_{state}": map(itemgetter(k), each) for name, each in moving.items() for k, state in states}
    return Scene(result.whole_cells, result.time if moving else np.zeros(0), fixed, moving)


def export_vtkhdf(result: Result, path: Path) -> None:
    with replacing(path) as scratch:
        write_vtkhdf(_scene(result), scratch)


def export_xdmf(result: Result, path: Path) -> None:
    numbers = path.with_name(path.name.replace(":", "_") + ".data")  # XDMF parts a name from a dataset at a colon
    numbers = spare_name(numbers, holds_xdmf_numbers)
    with replacing_all(numbers, path) as (new_numbers, new_xml):
        write_xdmf(_scene(result), new_xml, new_numbers, numbers.name)


def export_csv(result: Result, path: Path) -> None:
    columns = _time_series(result) if "time" in result else _fluctuations(result)
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip_longest(*(each.tolist() for each in columns.values()))])


def _fluctuations(result: Result) -> dict[str, Array]:
    """A shorter pair of columns ends in empty cells."""
    names = ("lag", "correlation", "correlation_error", "omega", "spectrum", "spectrum_error")
    if not (columns := {name: result[name] for name in names if result.has_quantity(name)}):
        raise InputError("this result has no time series; export its fields to .npz")
    return columns


def _time_series(result: Result) -> dict[str, Array]:
    axes, series = result.axes, [name for name in result.names() if result.dimensions(name) == ("time",)]
    errors = [name for name in series if name.endswith("_error") and name.removesuffix("_error") in series]
    columns: dict[str, Array] = {}
    for names, suffix in ((["time", *(name for name in series if name not in errors)], ""), (errors, "_error")):
        columns |= {name: result[name] for name in names}
        for k, state in enumerate(result.states):
            columns[f"population_{state}{suffix}"] = result[f"population{suffix}"][:, k]
        if result.has_quantity("mean_velocity"):
            columns |= {
                f"mean_velocity_{name}{suffix}": result[f"mean_velocity{suffix}"][:, k] for k, name in enumerate(axes)
            }
        if f"mean{suffix}" in result:
            columns |= {f"mean_{name}{suffix}": result[f"mean{suffix}"][:, axis] for axis, name in enumerate(axes)}
            for a, b in combinations_with_replacement(range(len(axes)), 2):
                columns[f"covariance_{axes[a]}_{axes[b]}{suffix}"] = result[f"covariance{suffix}"][:, a, b]
    return columns


def export_npz(result: Result, path: Path) -> None:
    # Not np.savez, which takes names as keywords, and so fails on an axis called `file`.
    names = [*result.names(), "mesh/simplices"] if result.on_mesh else result.names()
    arrays = {name: result.sliceable(name) for name in names}
    if not result.has_fields:
        arrays["volume"] = distinct(result.volume)
    arrays |= {"axes": result.axes, "case": shared_case(result.attrs).text} | (
        {"states": result.states} if result.states else {}
    )
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_npy(member, values)


def _write_npy(file: IO[bytes], values: ArrayLike) -> None:
    if not isinstance(values, DiskArray):
        np.lib.format.write_array(file, np.asarray(values), allow_pickle=False)
        return
    header = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for frame in values:
        file.write(frame.data)
