"""HDF5 files that stay whole when their writer is killed or the disk fills.

HDF5 lays out contiguous datasets once, and closes the file. The numbers then go straight to their offsets, so the
file's structure is never half updated, and readers meet no lock.
"""

import itertools
import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO, Self

import h5py
import numpy as np

from fpsolve.errors import InputError, SolverError
from fpsolve.io.files.hdf5 import NewFile, editing_hdf5, open_hdf5, write_all
from fpsolve.io.files.writing import move, replacing, writing
from fpsolve.io.results import checkpoints
from fpsolve.io.results.disk_array import DiskArray
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.remote import pieces_of

# The dataset with the hashes of a case's Python functions: of their code, and of their sampled values. Unlike an
# attribute, it can be changed by one write.
FUNCTIONS = "grid/functions"

_DAMAGE = (OSError, ValueError, KeyError, RuntimeError)  # as h5py reports it
_PIECE = 1 << 20  # numbers, beyond which a dataset stays on disk
_STRUCTURE = 1 << 17  # bytes that HDF5 takes for itself, beside the attributes' text


@dataclass(frozen=True)
class Entry:
    """A dataset. A one-dimensional one that has its own name as its dimension is that dimension's coordinate.

    One that `is_uniform` takes no room: it is HDF5's fill value of a dataset that is never written.
    """

    values: Array
    dimensions: tuple[str, ...] = ()
    is_uniform: bool = False


class Writer:
    """Overwrites the frames of a file that is laid out in full. Its user must be the file's `sole_writer`."""

    def __init__(self, path: Path, file: FileIO, offsets: Mapping[str, int]) -> None:
        self.path, self._file, self._offsets = path, file, offsets
        self.moved: Path | None = None
        self._has_replaced = False

    @classmethod
    def create(cls, path: Path, entries: Mapping[str, Entry], attributes: Mapping[str, Any]) -> Self:
        """Writes `entries` whole, which reserves their space. An earlier file that is worth keeping is `moved`."""
        moved, written = None, {name: entry.values for name, entry in entries.items() if not entry.is_uniform}
        with replacing(path) as scratch:
            _require_room(path, sum(values.nbytes for values in written.values()))
            offsets = _lay_out(scratch, entries, attributes)
            with FileIO(scratch, "r+") as file:  # closed before it is renamed, as Windows requires
                first = cls(path, file, offsets)
                for name, values in written.items():
                    first._put(name, values, 0)
            if path.exists() and not _may_replace(path, attributes["fingerprint"], entries):
                moved = move_aside(path)
            has_replaced = path.exists()
        with writing(path):
            writer = cls(path, FileIO(path, "r+"), offsets)
        writer.moved, writer._has_replaced = moved, has_replaced
        return writer

    @classmethod
    def reopen(cls, path: Path, series: Mapping[str, Array]) -> Self:
        """To go on with these datasets, which must lie as `create` left them."""
        with open_hdf5(path) as file:
            offsets = {name: file[name].id.get_offset() if name in file else None for name in series}
            for name, values in series.items():
                if not offsets[name] or (file[name].shape, file[name].dtype) != (values.shape, values.dtype):
                    cause = f"cannot resume, since '{name}' is not stored as this run would store it"
                    raise InputError(cause, file=str(path))
        with writing(path):
            return cls(path, FileIO(path, "r+"), {name: offset or 0 for name, offset in offsets.items()})

    def append(self, first: int, series: Mapping[str, Array], last_density: Array | None = None) -> None:
        """Frames count as done only once they are in the file."""
        try:
            if last_density is not None:
                self._put("last_density", last_density, 0)
            for name, values in series.items():
                if name in self._offsets:  # an earlier release's file has fewer
                    self._put(name, values, first)
            self._put("frames_done", np.array(first + len(values), np.int64), 0)
        except OSError as error:
            cause = f"cannot write frame {first}: {error.strerror}; the earlier ones are kept, so make room and resume"
            raise SolverError(cause, file=str(self.path)) from None

    def set_functions(self, hashes: Array | None) -> None:
        """For a run that goes on with other code than it began with."""
        if hashes is not None and FUNCTIONS in self._offsets:
            with writing(self.path):
                self._put(FUNCTIONS, hashes, 0)

    def set_status(self, status: str) -> None:
        """Through the open handle, since by now another file may have this one's name."""
        with editing_hdf5(self._file) as file:
            file.attrs.modify("status", status)

    def close(self, status: str) -> None:
        with self._file, writing(self.path):
            self.set_status(status)
            if self._has_replaced:  # these frames are now the only ones
                os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            with suppress(InputError):  # which must not hide the first
                self.close("failed")
        else:
            self.close("complete")

    def _put(self, name: str, values: Array, first: int) -> None:
        if values.size:
            self._file.seek(self._offsets[name] + first * values.itemsize * math.prod(values.shape[1:]))
            for piece in pieces_of(values):
                write_all(self._file.write, np.ascontiguousarray(piece).data)


def _require_room(path: Path, numbers: int) -> None:
    if (size := _STRUCTURE + numbers) > (free := shutil.disk_usage(path.parent).free):
        raise InputError(f"the frames need {size / 1e9:.3g} GB of disk; {free / 1e9:.3g} GB is free", file=str(path))


def _lay_out(path: Path, entries: Mapping[str, Entry], attributes: Mapping[str, Any]) -> dict[str, int]:
    with NewFile(path, track_order=True) as file:
        file.attrs.update({"status": attributes["status"], **attributes})
        file.flush()  # which puts the attributes before the numbers, so that a change of status is one short write
        for name, entry in entries.items():
            if entry.is_uniform:
                file.create_dataset(name, entry.values.shape, entry.values.dtype, fillvalue=entry.values.flat[0])
                continue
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


def _may_replace(path: Path, fingerprint: str, entries: Mapping[str, Entry]) -> bool:
    """Only a result of the same case; and not one that was cut short, with frames that the new file lacks."""
    try:
        with open_hdf5(path) as file:
            if FUNCTIONS in entries and not np.array_equal(file[FUNCTIONS], entries[FUNCTIONS].values):
                return False
            is_partial = "time" in file and entries["frames_done"].values < file["frames_done"][()] < len(file["time"])
            return bool(file.attrs["fingerprint"] == fingerprint and not is_partial)
    except (OSError, KeyError):
        return False


def move_aside(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
    return move_result(path, next(name for name in names if not name.exists()))


def move_result(source: Path, target: Path) -> Path:
    """With its checkpoint, if it has one."""
    move(source, target)
    with suppress(FileNotFoundError):
        move(checkpoints.beside(source), checkpoints.beside(target))
    return target


def _values(dataset: h5py.h5d.DatasetID, handle: BinaryIO) -> Any:
    """By h5py's low-level calls, which halve the time for a result's dozens of small datasets."""
    shape, dtype = dataset.shape, dataset.dtype
    if shape is None or dtype.kind not in "fiu":
        return h5py.Dataset(dataset)[()]
    if math.prod(shape) > 1 and not dataset.get_storage_size():  # so that all of it is its fill value
        return np.broadcast_to(h5py.Dataset(dataset)[(0,) * len(shape)], shape)
    if math.prod(shape) > _PIECE and (offset := dataset.get_offset()):
        return DiskArray(handle, dtype, offset, shape)
    values = np.zeros(shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values[()]


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Every dataset by its path, and the root's attributes. Large datasets stay on disk."""
    with suppress(*_DAMAGE):  # a writer may change the status between two of HDF5's reads
        return _read(path)
    try:
        return _read(path)
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or "it is not an HDF5 file, or it is damaged"
        raise InputError(f"cannot read the result: {cause}", file=str(path)) from None


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    with path.open("rb") as handle, h5py.File(handle) as file:
        attributes, datasets = dict(file.attrs), {}  # first, so that a complete run has all its frames

        def visit(name: str) -> None:
            item = h5py.h5o.open(file.id, name.encode())
            if isinstance(item, h5py.h5d.DatasetID) and name not in datasets:
                datasets[name] = _values(item, handle)

        if "frames_done" in file:
            visit("frames_done")  # before the frames, since a writer may be at work
        file.visit(visit)
        return datasets, attributes
