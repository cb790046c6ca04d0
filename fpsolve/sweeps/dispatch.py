"""Hands members to workers and brings their results home, through the scheduler alone."""

import hashlib
import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

from fpsolve.errors import InputError, SolverError
from fpsolve.sweeps import worker
from fpsolve.sweeps.folder import receive
from fpsolve.sweeps.inputs import InputFile
from fpsolve.sweeps.outcome import Member, Order, Outcome, Reply

_AHEAD = 2  # members handed out for each thread: none idles, and few results wait on the workers' disks
_MOST_TRANSFERS = 3
_POLL_SECONDS = 0.5
_CUT_OFF = "the scheduler no longer answers; finished members are kept, and the same sweep goes on from them"


class _TransferError(Exception):
    """A worker did not take or give a file."""


class Dispatcher:
    """Gives up once the cluster has had no worker for `wait` seconds."""

    def __init__(self, client: Client, orders: Mapping[Member, Order], folder: Path, wait: float) -> None:
        self._client, self._orders, self._folder, self._wait = client, orders, folder, wait
        self._sweep = f"fpsolve-{uuid.uuid4().hex}"
        self._waiting = deque(orders)
        # Dask blames a worker's death on all that it held, so those members each get a last try, alone.
        self._suspects: deque[Member] = deque()
        self._alone: Member | None = None
        self._running: dict[Future, Member] = {}
        self._done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._broken_transfers: Counter[Member] = Counter()
        self._last_staffed = time.monotonic()

    def finished(self) -> Generator[Member, None, None]:
        """Each member, once its outcome is set and its result is in the folder."""
        try:
            while self._waiting or self._running or self._suspects:
                self._hand_out()
                with suppress(queue.Empty):
                    future = self._done.get(timeout=_POLL_SECONDS)
                    member = self._running.pop(future)
                    if outcome := self._collect(future, member):
                        member.outcome = outcome
                        yield member
        finally:
            with suppress(OSError, SolverError):
                self._ask(self._client.cancel, list(self._running), seconds=2)
                self._ask(self._client.run, worker.clear, self._sweep, on_error="ignore", seconds=2)

    def _hand_out(self) -> None:
        try:
            threads = sum(self._ask(self._client.nthreads).values())
        except OSError:
            raise SolverError(_CUT_OFF) from None
        if threads:
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > self._wait:
            raise SolverError(f"the cluster has had no worker for {self._wait:g} s; start some, or wait for longer")
        while self._waiting and len(self._running) < _AHEAD * max(threads, 1):
            self._submit(self._waiting.popleft())
        if self._suspects and not self._running:
            self._alone = self._suspects.popleft()
            self._submit(self._alone)

    def _submit(self, member: Member, preferred: str | None = None) -> None:
        future = self._client.submit(
            worker.solve,
            self._sweep,
            self._orders[member],
            pure=False,
            workers=preferred,
            allow_other_workers=bool(preferred),
        )
        self._running[future] = member
        future.add_done_callback(self._done.put)

    def _collect(self, future: Future, member: Member) -> Outcome | None:
        """None if the member is to be tried again."""
        try:
            if future.status in ("lost", "pending"):
                raise _TransferError("its worker was lost")
            reply: Reply = self._ask(self._client.gather, future)
        except KilledWorker:
            if member is self._alone:
                return Outcome("lost", "every worker that took it up died, perhaps for lack of memory")
            self._suspects.append(member)
            return None
        except (_TransferError, TimeoutError, CancelledError) as error:
            return self._again(member, error)
        except SolverError:
            raise
        except Exception as error:
            return Outcome("failed", worker.describe(error))
        finally:
            future.release()
        try:
            if reply.outcome is None:
                return self._supply(member, reply.worker)
            if reply.size:
                receive(member, self._folder, self._pieces(reply))
        except _TransferError as error:
            return self._again(member, error)
        return reply.outcome

    def _again(self, member: Member, error: BaseException) -> Outcome | None:
        self._broken_transfers[member] += 1
        if self._broken_transfers[member] == _MOST_TRANSFERS:
            return Outcome("lost", f"its files were lost on the way {_MOST_TRANSFERS} times: {error}")
        self._waiting.appendleft(member)
        return None

    def _supply(self, member: Member, address: str) -> Outcome | None:
        try:
            for file in self._orders[member].files:
                if not self._on(address, worker.holds, file.copy):
                    self._send(file, address)
        except InputError as error:
            return Outcome("invalid", str(error))
        self._submit(member, address)
        return None

    def _send(self, file: InputFile, address: str) -> None:
        digest, offset = hashlib.sha256(), 0
        with suppress(OSError), Path(file.path).open("rb") as source:
            while piece := source.read(worker.PIECE):
                self._on(address, worker.write_piece, file.copy, offset, piece)
                digest.update(piece)
                offset += len(piece)
        if digest.hexdigest() != file.digest:
            raise InputError("it has changed since the sweep began; run the sweep again", file=file.path)
        self._on(address, worker.write_piece, file.copy, offset, b"")

    def _pieces(self, reply: Reply) -> Iterator[bytes]:
        for offset in range(0, reply.size, worker.PIECE):
            yield self._on(reply.worker, worker.take_piece, reply.file, offset)

    def _on(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._ask(self._client.run, function, self._sweep, *arguments, workers=[address])[address]
        except (OSError, KeyError) as error:
            raise _TransferError(worker.describe(error)) from None

    def _ask(self, method: Callable[..., Any], *arguments: Any, seconds: float = 120, **options: Any) -> Any:
        """One of the client's methods, with a time limit, which they lack. In its event loop they are coroutines."""
        if self._client.status != "running":
            raise SolverError(_CUT_OFF)
        return self._client.sync(lambda: method(*arguments, **options), callback_timeout=seconds)
