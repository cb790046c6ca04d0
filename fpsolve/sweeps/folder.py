"""The results in a sweep's folder: which are finished, and how a new one takes its place."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

from fpsolve.io.files import replacing, sole_writer
from fpsolve.io.hdf5 import move_aside
from fpsolve.sweeps.outcome import RECORD, Member, Order, Outcome


def finished_outcome(path: Path, order: Order) -> Outcome | None:
    """The outcome of the result at `path`, if that is complete and answers this order."""
    record = _record(path)
    if record.get("digest") != order.digest or record["outcome"]["status"] != "complete":
        return None
    return Outcome(**record["outcome"])


def receive(member: Member, folder: Path, pieces: Iterable[bytes]) -> None:
    """An earlier file of this name is replaced only if the same order gave it, and it has no more frames."""
    path = folder / member.name
    with sole_writer(path), replacing(path) as scratch:
        with scratch.open("wb") as file:
            file.writelines(pieces)
        earlier, new = _record(path), _record(scratch)
        if path.exists() and not (
            earlier and earlier["digest"] == new["digest"] and earlier["frames"] <= new["frames"]
        ):
            member.moved = move_aside(path)
    member.path = path


def _record(path: Path) -> dict[str, Any]:
    """Empty unless a sweep wrote this file, and it is whole."""
    try:
        with h5py.File(path, locking=False) as file:
            return json.loads(file.attrs[RECORD]) | {"frames": int(file["frames_done"][()])}
    except (OSError, KeyError, ValueError, TypeError, RuntimeError):
        return {}
