"""The files that a case names, wherever in it they stand."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpsolve.errors import InputError, located

_NAMED_BY_USERS = ("parameters", "boundary")  # here "file" would be a name like any other


@dataclass(frozen=True)
class InputFile:
    """`path` is on the user's machine."""

    path: str
    digest: str
    name: str

    @classmethod
    def at(cls, path: Path) -> "InputFile":
        try:
            if path.exists() and not path.is_file():
                raise ValueError("it is a folder or a device")
            with path.open("rb") as file:
                return cls(str(path), hashlib.file_digest(file, "sha256").hexdigest(), path.name)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}") from None

    @property
    def copy(self) -> str:
        """Where a worker keeps it, within the sweep's folder there. Readers go by the name, so that stays."""
        return f"{self.digest}/{self.name}"


def with_files(table: Mapping[str, Any], change: Callable[[Any], Any], depth: int = 3) -> dict[str, Any]:
    """A copy of a case's table, with `change` applied to every path or `InputFile` under a key `file`."""
    changed = dict(table)
    for key, value in table.items():
        with located(str(key)):
            if key == "file" and isinstance(value, str | os.PathLike | InputFile):
                changed[key] = change(value)
            elif isinstance(value, Mapping) and depth and key not in _NAMED_BY_USERS:
                changed[key] = with_files(value, change, depth - 1)
    return changed
