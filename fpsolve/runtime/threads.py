"""Work on several threads: a parallel map, a prefetching iterator, and a limit on BLAS's own threads.

They are plain threads that call kernels without the GIL. Unlike OpenMP's, they survive a fork and do not spin, so runs
can share a machine.
"""

import itertools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from fpsolve.runtime.machine import CORES

Item = TypeVar("Item")
Stream = Generator[Item, None, None]  # an iterator that can be closed

_limits: list[Any] = []
_producing: set[int] = set()  # the threads of `prefetch` that are at work, and so each take up a core
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)  # in the work of `prefetch`


@cache
def _blas() -> Any:
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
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
    """`function` of each item. This thread takes them in turn, and others join in where cores are idle.

    It waits only for items that are under way, so it may be nested, or called by several threads at once. All run in
    the caller's context, with its `np.errstate`. Of several errors, that of the first item is raised.
    """
    if CORES == 1 or len(items) < 2:
        return [function(item) for item in items]
    work, helpers = _SharedWork(function, items), list[Future[None]]()
    try:
        while work.is_unfinished:
            idle = CORES - len(_producing | {threading.get_ident()}) - len(helpers)
            for _ in range(min(idle, len(work.waiting) - 1)):
                helpers.append(_pool(os.getpid()).submit(copy_context().run, work.take_all))
            work.take_one()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return work.answers()
    finally:
        work.close()


class _SharedWork:
    def __init__(self, function: Callable[[Item], Any], items: Sequence[Item]) -> None:
        self.waiting = deque(enumerate(partial(function, item) for item in items))
        self._answers: dict[int, Any] = {}
        self._errors: dict[int, Exception] = {}

    @property
    def is_unfinished(self) -> bool:
        return bool(self.waiting) and not self._errors

    def take_one(self) -> None:
        try:
            place, task = self.waiting.popleft()
        except IndexError:  # another thread has just taken the last
            return
        try:
            self._answers[place] = task()
        except Exception as error:
            self._errors[place] = error

    def take_all(self) -> None:
        while self.is_unfinished:
            self.take_one()

    def answers(self) -> list[Any]:
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._answers[place] for place in range(len(self._answers))]

    def close(self) -> None:
        """A cancelled helper stays in the pool's queue for a while, and must not keep arrays alive."""
        for held in (self.waiting, self._answers, self._errors):
            held.clear()


@contextmanager
def _waiting() -> Iterator[None]:
    """The core of a thread of `prefetch` is idle meanwhile."""
    was_producing = threading.get_ident() in _producing
    _producing.discard(threading.get_ident())
    try:
        yield
    finally:
        if was_producing:
            _producing.add(threading.get_ident())


class SharedIterator(Generic[Item]):
    """Items that several threads each read in full. Whichever needs one first makes it."""

    def __init__(self, items: Iterator[Item]) -> None:
        self._items, self._lock = items, threading.Lock()
        self._made: list[Item] = []
        self._ending: BaseException | None = None

    def __iter__(self) -> Iterator[Item]:
        for place in itertools.count():
            if place == len(self._made):
                with _waiting():
                    self._lock.acquire()
                try:
                    if place == len(self._made) and not self._ending:
                        self._made.append(next(self._items))
                except StopIteration:
                    self._ending = StopIteration()  # with no traceback, which would close a cycle
                except BaseException as error:
                    self._ending = error
                finally:
                    self._lock.release()
            if place < len(self._made):
                yield self._made[place]
            elif self._ending and not isinstance(self._ending, StopIteration):
                raise self._ending
            else:
                return


def stop_if_abandoned() -> None:
    """Long loops call this, so that a thread started by `prefetch` ends soon after its reader has gone."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise InterruptedError


def prefetch(items: Iterable[Item], depth: int = 2) -> Stream[Item]:
    """The same items, made at most `depth` ahead of their reader by a thread that starts at once."""
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        _abandoned.set(abandoned)
        _producing.add(threading.get_ident())
        try:
            for item in items:
                ready.put(item)
                del item  # before the next is made
                with _waiting():
                    room.acquire()
                stop_if_abandoned()
            ready.put(StopIteration())
        except BaseException as error:
            ready.put(error)
        finally:
            _producing.discard(threading.get_ident())

    def take() -> Any:
        with _waiting():
            return ready.get()

    def consume() -> Iterator[Any]:
        threading.Thread(target=copy_context().run, args=[produce], daemon=True).start()
        try:
            yield None
            while not isinstance(item := take(), BaseException):
                room.release()
                yield item
                del item
            if not isinstance(item, StopIteration):
                raise item
        finally:
            abandoned.set()
            room.release()

    reader: Any = consume()
    next(reader)
    return reader
