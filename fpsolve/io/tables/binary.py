"""Tables that are not text: NumPy arrays, and frames of earlier results."""

from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.config.grid import MAX_AXES
from fpsolve.config.table_file import TableFile
from fpsolve.errors import InputError, suggestion
from fpsolve.io.results.space_datasets import stored_space
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory
from fpsolve.version import FORMAT_VERSION


def read_array(path: Path) -> Array:
    try:
        stored = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    except Exception:  # a broken header fails in many ways
        raise InputError("it is not a whole .npy file of numbers; pickled objects are never loaded") from None
    if stored.dtype.kind not in "biuf" or not 0 < stored.ndim <= MAX_AXES or not stored.size:
        raise InputError(f"must hold real numbers on 1 to {MAX_AXES} axes, not {stored.dtype} of shape {stored.shape}")
    require_memory(32 * stored.size, "its numbers", "")
    return np.array(stored, float, order="C")


def read_frame(path: Path, given: TableFile) -> tuple[Lattice | Mesh, Array, str]:
    """A result's cells, one field on them, and its name. Nothing else is loaded."""
    from fpsolve.io.files.hdf5 import open_hdf5

    try:
        with open_hdf5(path) as file:
            if file.attrs.get("format_version") != FORMAT_VERSION:
                raise InputError("this HDF5 file is not a result of this version of fpsolve")
            name = given.column or ("density" if "time" in file else "equilibrium")
            known = [each for each in ("density", "equilibrium", "potential") if each in file]
            is_thinned = name == "density" and "time" in file and "density" not in file
            if is_thinned:
                _require_last_frame(file, given)
                known.append(name := "last_density")
            if name not in known:
                raise InputError(f"the result has no '{name}'; {suggestion(str(name), known)}", "column")
            if name != "density" and not is_thinned and (given.frame is not None or given.time is not None):
                raise InputError(f"the result's {name} has no frames")
            if "states" in file.attrs:
                raise InputError("the result has a density for each state; in Python, give one of those as an array")
            require_memory(32 * file["volume"].size, "its cells", "")
            values = file[name][_frame(file, given) if name == "density" else ()]
            values = np.where(file["volume"][()] > 0, values, np.nan)
            space = stored_space(file, file.attrs)
            return space, values.reshape(space.shape), str(name)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, IndexError, RuntimeError):
        raise InputError("it is not an HDF5 result, or it is damaged") from None


def _require_last_frame(file: Any, given: TableFile) -> None:
    if "last_density" not in file:
        raise InputError('the result stores no frame, since its output.density is "none"')
    if file["frames_done"][()] < (count := len(file["time"])):
        raise InputError("this run is unfinished, and stores only its last frame")
    if _frame(file, given) != count - 1:
        raise InputError('the result stores only its last frame, since its output.density is "last"')


def _frame(file: Any, given: TableFile) -> int:
    if not len(times := file["time"][: int(file["frames_done"][()])]):
        raise InputError("the result has no finished frame")
    if given.time is not None:
        nearest = int(np.abs(times - given.time).argmin())
        if abs(times[nearest] - given.time) > 1e-5 * abs(given.time):
            raise InputError(f"no frame is at this time; the nearest is frame {nearest}, at {times[nearest]:g}", "time")
        return nearest
    if given.frame is None and len(times) < len(file["time"]):
        raise InputError(f"this run is unfinished; to start from its last frame, at t = {times[-1]:g}, add frame = -1")
    if not -len(times) <= (frame := -1 if given.frame is None else given.frame) < len(times):
        raise InputError(f"the finished frames are 0 to {len(times) - 1}", "frame")
    return frame % len(times)
