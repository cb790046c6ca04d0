"""Reading users' files, with errors that name the file."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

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
        hint = "; in a case file, write / between folders" if "\\" in repr(path.name) else ""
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


def _within(limit: float, size: int, path: Path) -> int:
    if size > limit:
        most = f"{limit / 1e9:g} GB" if limit >= 1e9 else f"{limit / 1e6:g} MB"
        raise InputError(f"it is larger than the limit of {most}", file=str(path))
    return size
