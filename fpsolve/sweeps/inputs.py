"""The files that a case names, wherever in it they stand."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpsolve.errors import InputError, located
from fpsolve.io.files.reading import file_digest, require_file

_NAMED_BY_USERS = ("parameters", "boundary")  # here "file" would be a name like any other


class ChangedInputError(InputError):
    """A file no longer holds what it held when the sweep began."""


@dataclass(frozen=True)
class InputFile:
    """`path` is on the user's machine."""

    path: str
    digest: str
    name: str
    real_path: str

    @classmethod
    def at(cls, path: Path) -> "InputFile":
        require_file(path)
        return cls(str(path), file_digest(path).hex(), path.name, os.path.realpath(path))

    @property
    def copy(self) -> str:
        """Where a worker keeps it, within the sweep's folder there. Readers go by the name, so that stays."""
        return f"{self.digest}/{self.name}"

    def pieces(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Each piece with its offset. An empty one comes last, and only if the file has not changed."""
        digest, offset = hashlib.sha256(), 0
        with suppress(OSError), Path(self.path).open("rb") as source:
            while piece := source.read(size):
                yield offset, piece
                digest.update(piece)
                offset += len(piece)
        if digest.hexdigest() != self.digest:
            raise ChangedInputError("it has changed since the sweep began; run the sweep again", file=self.path)
        yield offset, b""


def with_files(table: Mapping[str, Any], change: Callable[[Any], Any], depth: int = 3) -> dict[str, Any]:
    """A copy of a case's table, with `change` applied to every path or `InputFile` under a key `file`."""
    changed = dict(table)
    for key, value in table.items():
        with located(str(key)):
            if key == "file" and isinstance(value, str | os.PathLike | InputFile):
                changed[key] = change(value)
            elif isinstance(value, Mapping) and depth and key not in _NAMED_BY_USERS:
                changed[key] = with_files(value, change, depth - 1)
            elif key == "densities" and isinstance(value, list):
                changed[key] = [with_files(each, change, 1) if isinstance(each, Mapping) else each for each in value]
    return changed
