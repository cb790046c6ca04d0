"""Where compiled kernels are kept between runs, and when they are stale.

Numba stamps a cached kernel by its own file alone, though the machine code also holds the kernels that it calls and the
constants that it imports. Here the name of each cached file has a fingerprint of all of those.
"""

import glob
import hashlib
import os
import pickle
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

from fpsolve.runtime.fingerprint import fingerprint
from fpsolve.version import VERSION


def private_folder() -> Path:
    """This user's own folder among the temporary files. Raises OSError if another user could write to it."""
    shared = Path(tempfile.gettempdir())
    if sys.platform == "win32":  # where each user has a temporary folder
        return shared / "fpsolve"
    folder = shared / f"fpsolve-{os.getuid()}"
    around = shared.stat()
    is_open = around.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not around.st_mode & stat.S_ISVTX
    if is_open or around.st_uid not in (0, os.getuid()):
        raise PermissionError(f"another user could replace {folder}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder


def place_matplotlib_cache() -> None:
    """With no home to write in, matplotlib would warn and list the fonts again in every run."""
    home = os.path.expanduser("~")  # noqa: PTH111  (Path's raises if there is none)
    is_writable = os.access(home, os.W_OK) and Path(home).is_dir()
    if not (is_writable or os.environ.get("MPLCONFIGDIR") or os.environ.get("XDG_CONFIG_HOME")):
        with suppress(OSError):
            os.environ["MPLCONFIGDIR"] = str(private_folder() / "matplotlib")


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Does nothing until its kernel is first called. A cache that cannot be read or written costs only time."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError, EOFError, ImportError, pickle.UnpicklingError):
            if entry := self._entry(signature, context.codegen()):
                # The entry's `load_overload` would first import all that Numba compiles with, a tenth of a short run.
                rtsys.initialize(context)
                return entry._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            if entry := self._entry(signature, compiled.codegen):
                entry.flush()  # its index may be damaged
                entry.save_overload(signature, compiled)
                entry.remove_stale()

    @cached_property
    def _stamp(self) -> str | None:
        return fingerprint((VERSION, self._dispatcher))

    def _entry(self, signature: Any, codegen: Any) -> "_Entry | None":
        variant = hashlib.sha256(repr((signature, _field_names(signature), codegen.magic_tuple())).encode())
        with suppress(RuntimeError):  # no folder can be written
            if self._stamp:
                return _Entry(self._dispatcher.py_func, self._stamp[:16], variant.hexdigest()[:8])
        return None


def _field_names(types: Any) -> list[Any]:
    """Numba knows a named tuple by its class and its fields' types, so it would miss fields that change places."""
    return [(getattr(each, "fields", None), _field_names(getattr(each, "types", ()))) for each in types]


class _PrivateLocator(caching._SourceFileBackedLocatorMixin, caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file, self._lineno = file, function.__code__.co_firstlineno

    def get_cache_path(self) -> str:
        return str(private_folder() / self.get_suitable_cache_subpath(self._py_file))


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _PrivateLocator)


class _Entry(caching.FunctionCache):  # type: ignore[misc]
    """One signature on one kind of processor. With an index each, processes that compile at once cannot mix them up."""

    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any], stamp: str, variant: str) -> None:
        super().__init__(function)
        self._kernel, self._stamp = self._impl.filename_base.rpartition("-")[0], stamp
        self._python = f"py{sys.version_info.major}{sys.version_info.minor}"
        name = f"{self._kernel}-{stamp}-{variant}.{self._python}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, stamp)

    def remove_stale(self) -> None:
        for path in Path(self.cache_path).glob(f"{glob.escape(self._kernel)}-*.{self._python}*.nb[ic]"):
            if self._stamp not in path.name:
                path.unlink(missing_ok=True)
