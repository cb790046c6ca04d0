"""Reading users' files, and writing a file so that it is never seen half made."""

import glob
import hashlib
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

import psutil
from bs4.dammit import UnicodeDammit

from fpsolve.errors import InputError

RESULTS = (".h5", ".hdf5", ".hdf", ".nc")  # their suffixes


def named_file(folder: Path, name: str | os.PathLike[str]) -> Path:
    """The file that a case in this folder names."""
    return folder / os.path.expanduser(name)  # noqa: PTH111  (Path's raises on a stray ~)


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except InputError:
        raise
    except (OSError, ValueError) as error:
        hint = "; in a case file, write / between folders" * ("\\" in repr(path.name))
        raise InputError(f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}{hint}") from None


def require_file(path: Path, limit: float = math.inf) -> int:
    """The size of a plain file that can be read, and has at most `limit` bytes."""
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110  (Path's raises in a closed folder)
        raise InputError("this is a folder or a device; name a file", file=str(path))
    with reading(path) as file:
        return _within(limit, os.fstat(file.fileno()).st_size, path)


def file_digest(path: Path) -> bytes:
    with reading(path) as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_text(path: Path, limit: int) -> str:
    """The text of a file or a pipe of at most `limit` bytes, with \\n for every line ending."""
    with reading(path) as file:
        data = file.read(min(limit, path.stat().st_size or limit) + 1)
    _within(limit, len(data), path)
    # A byte-order mark rules, then strict UTF-8. Statistical detectors misread short UTF-8 files.
    text = UnicodeDammit(data or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the block succeeds.

    Where that ends an earlier file, the new one is first forced onto the disk, or a power cut could take both.
    """
    scratch = path.parent / f"{_scrap_prefix(path)}{os.getpid()}-{threading.get_native_id()}{path.suffix}"
    with writing(path):
        _make_way(path)
        clear_scraps(path)
        try:
            yield scratch
            if path.exists():
                with scratch.open("r+b") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def clear_scraps(path: Path) -> None:
    """Delete what writers of this file left when they were killed."""
    prefix = _scrap_prefix(path)
    for left in path.parent.glob(glob.escape(prefix) + "*"):
        owner = left.name.removeprefix(prefix).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            left.unlink(missing_ok=True)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuses at once if another writer has the file. The system frees the lock of one that dies.

    The lock is on a file of its own, since HDF5 readers lock the one that they open.
    """
    from filelock import FileLock, Timeout

    with writing(path):
        _make_way(path)
        real = Path(os.path.realpath(path))
        marker = real.with_name(f".{real.name[:200]}.lock")
        try:
            held = FileLock(marker, blocking=False).acquire()
        except Timeout:
            cause = "another run is writing this file; wait for it, or name another output"
            raise InputError(cause, file=str(path)) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # while it is held, for filelock rejects a lock won on a deleted file
                marker.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write: {error.strerror or error}", file=str(path)) from None


def _within(limit: float, size: int, path: Path) -> int:
    if size > limit:
        most = f"{limit / 1e9:g} GB" if limit >= 1e9 else f"{limit / 1e6:g} MB"
        raise InputError(f"it is larger than the limit of {most}", file=str(path))
    return size


def _make_way(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError("this is a folder or a device; name a file to write", file=str(path))
    path.parent.mkdir(parents=True, exist_ok=True)


def _scrap_prefix(path: Path) -> str:
    return f".{path.stem[:100]}.part-"
