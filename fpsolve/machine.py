"""The memory and the cores that a run may use.

Work is spread over plain threads that call kernels without the GIL. Unlike OpenMP, these survive a fork
and do not spin, so runs can share a machine.
"""

import itertools
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from fpsolve.errors import InputError

Item = TypeVar("Item")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
if (_asked := os.environ.get("FPSOLVE_THREADS", "")).isdecimal():  # as a sweep tells each of its workers
    CORES = min(CORES, max(int(_asked), 1))
LARGE = 2_000_000  # cells, beyond which a run keeps nothing that it can make again
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_limits: list[Any] = []


class _Thread(threading.local):
    abandoned = threading.Event()  # one that is never set, but in a thread of `ahead`


_this_thread = _Thread()


def free_memory() -> float:
    """Bytes that this process can still take, under the machine's, the container's and the shell's limits."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            room.append(int(Path(path).read_text()) - used.rss)
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - used.vms)
    return float(min(room))


def fits_in_memory(size: float) -> bool:
    return size < 5e7 or size < free_memory()


def require_memory(size: float, what: str, key: str) -> None:
    if not fits_in_memory(size):
        raise InputError(f"{what} need about {size / 1e9:.3g} GB of memory; {free_memory() / 1e9:.3g} GB is free", key)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has its own copy of BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on the calling thread: its idle workers would spin on the cores that ours need.

    The setting is the whole process's, so of runs that overlap, the last to end restores what the first found.
    """
    _limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        _limits.pop().restore_original_limits()


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(CORES, "fpsolve")


def in_parallel(function: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
    """`function` of each item, the first on this thread. It must not call `in_parallel` itself."""
    others = [_pool(os.getpid()).submit(function, item) for item in items[1:]]
    return [function(items[0]), *(other.result() for other in others)]


class Shared(Generic[Item]):
    """Items that several threads each read in full. Whichever needs one first makes it."""

    def __init__(self, items: Iterator[Item]) -> None:
        self._items, self._lock = items, threading.Lock()
        self._made: list[Item] = []
        self._ending: BaseException | None = None

    def __iter__(self) -> Iterator[Item]:
        for place in itertools.count():
            if place == len(self._made):
                with self._lock:
                    try:
                        if place == len(self._made) and not self._ending:
                            self._made.append(next(self._items))
                    except BaseException as error:
                        self._ending = error
            if place < len(self._made):
                yield self._made[place]
            elif self._ending and not isinstance(self._ending, StopIteration):
                raise self._ending
            else:
                return


def stop_if_abandoned() -> None:
    """Long loops call this, so that a thread started by `ahead` ends soon after its reader has gone."""
    if _this_thread.abandoned.is_set():
        raise InterruptedError


def ahead(items: Iterable[Item], depth: int = 2) -> Generator[Item, None, None]:
    """The same items, made at most `depth` ahead of their reader by a thread that starts at once."""
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        _this_thread.abandoned = abandoned
        try:
            for item in items:
                ready.put(item)
                room.acquire()
                stop_if_abandoned()
            ready.put(StopIteration())
        except BaseException as error:
            ready.put(error)

    def consume() -> Iterator[Any]:
        threading.Thread(target=produce, daemon=True).start()
        try:
            yield None
            while not isinstance(item := ready.get(), BaseException):
                room.release()
                yield item
            if not isinstance(item, StopIteration):
                raise item
        finally:
            abandoned.set()
            room.release()

    reader: Any = consume()
    next(reader)
    return reader
