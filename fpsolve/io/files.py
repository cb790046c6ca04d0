"""Reading users' text, and writing a file so that it is never seen half made."""

import glob
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from bs4.dammit import UnicodeDammit

from fpsolve.errors import InputError


def read_text(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes, with \\n for every line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(min(limit, path.stat().st_size or limit) + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}") from None
    if len(data) > limit:
        raise InputError(f"{path.name} is larger than the limit of {limit / 1e6:,.0f} MB")
    # A byte-order mark rules, then strict UTF-8. Statistical detectors misread short UTF-8 files.
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the block succeeds."""
    prefix = f".{path.stem[:100]}.part-"
    scratch = path.parent / f"{prefix}{os.getpid()}-{threading.get_native_id()}{path.suffix}"
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is a folder or a device; name a file to write", file=str(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        for left in path.parent.glob(glob.escape(prefix) + "*"):  # by a writer that was killed
            owner = left.name.removeprefix(prefix).partition("-")[0]
            if owner.isdecimal() and not psutil.pid_exists(int(owner)):
                left.unlink(missing_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write: {error.strerror or error}", file=str(path)) from None
