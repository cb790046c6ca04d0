"""HDF5 files that stay whole when their writer is killed or the disk fills.

HDF5 lays out contiguous datasets once, and closes the file. The numbers then go straight to their offsets, so the
file's structure is never half updated, and readers meet no lock.
"""

import itertools
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, SolverError
from fpsolve.io.files import replacing

_PIECE = 1 << 20  # numbers written at once


@dataclass(frozen=True)
class Entry:
    """A dataset. A one-dimensional one that has its own name as its dimension is that dimension's coordinate."""

    values: Array
    dimensions: tuple[str, ...] = ()


class Writer:
    """Writes `entries` whole, which reserves their space; `append` then overwrites them frame by frame.

    An earlier file at `path` is replaced only if it has the same `fingerprint` attribute. Otherwise it is `moved`.
    """

    def __init__(self, path: Path, entries: Mapping[str, Entry], attributes: Mapping[str, Any]) -> None:
        self.path = path
        self.moved: Path | None = None
        with replacing(path) as scratch:
            size = sum(entry.values.nbytes for entry in entries.values()) + 1e5
            if size > (free := shutil.disk_usage(scratch.parent).free):
                raise InputError(
                    f"the frames need {size / 1e9:.3g} GB of disk; {free / 1e9:.3g} GB is free", file=str(path)
                )
            self._offsets = _lay_out(scratch, entries, attributes)
            self._file: BinaryIO = scratch.open("r+b")
            try:
                for name, entry in entries.items():
                    self._put(name, entry.values, 0)
                self._file.flush()
                if path.exists() and _fingerprint(path) != attributes["fingerprint"]:
                    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
                    self.moved = path.rename(next(name for name in names if not name.exists()))
            except BaseException:
                self._file.close()
                raise

    def append(self, first: int, series: Mapping[str, Array]) -> None:
        """Frames count as done only once they are in the file."""
        try:
            for name, values in series.items():
                self._put(name, values, first)
            self._put("frames_done", np.array(first + len(values), np.int64), 0)
            self._file.flush()
        except OSError as error:
            raise SolverError(f"cannot write frame {first}: {error.strerror}", file=str(self.path)) from None

    def close(self, status: str) -> None:
        # Through the open handle, since by now another file may have this one's name.
        with self._file, h5py.File(self._file, "r+") as file:
            file.attrs.modify("status", status)

    def _put(self, name: str, values: Array, first: int) -> None:
        if values.size:
            self._file.seek(self._offsets[name] + first * values.itemsize * math.prod(values.shape[1:]))
            rows = np.atleast_1d(values)
            for piece in np.array_split(rows, min(len(rows), 1 + rows.size // _PIECE)):
                self._file.write(np.ascontiguousarray(piece).data)


def _lay_out(path: Path, entries: Mapping[str, Entry], attributes: Mapping[str, Any]) -> dict[str, int]:
    with h5py.File(path, "w", locking=False, track_order=True) as file:
        file.attrs.update(attributes)
        for name, entry in entries.items():
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            first = None if entry.values.ndim else 0  # h5py ignores `dcpl` for a scalar, so allocate by writing
            dataset = file.create_dataset(
                name, entry.values.shape, entry.values.dtype, first, dcpl=creation, fill_time="never"
            )
            if entry.dimensions == (name,):
                dataset.make_scale(name)
        for name, entry in entries.items():
            for axis, dimension in enumerate(entry.dimensions if entry.dimensions != (name,) else ()):
                file[name].dims[axis].attach_scale(file[dimension])
        return {name: file[name].id.get_offset() for name in entries}


def _fingerprint(path: Path) -> Any:
    try:
        with h5py.File(path, locking=False) as file:
            return file.attrs.get("fingerprint")
    except OSError:
        return None


def read(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """Every dataset by its path, and the root's attributes. Large datasets are mapped, not loaded."""
    datasets: dict[str, Array] = {}
    try:
        with path.open("rb") as handle, h5py.File(handle) as file:

            def visit(name: str, item: Any) -> None:
                if not isinstance(item, h5py.Dataset) or name in datasets:
                    return
                if item.size > _PIECE and (offset := item.id.get_offset()):
                    datasets[name] = np.asarray(np.memmap(handle, item.dtype, "r", offset, item.shape))
                else:
                    datasets[name] = item[()]

            visit("frames_done", file.get("frames_done"))  # first, since a writer may be at work
            file.visititems(visit)
            return datasets, dict(file.attrs)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is not an HDF5 file, or it is damaged"
        raise InputError(f"cannot read the result: {cause}", file=str(path)) from None
