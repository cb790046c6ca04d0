"""The signals that ask a program to stop, each of which then acts as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # each system has some of them


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Yields a list whose last item is the signal behind a KeyboardInterrupt. One that is ignored stays so."""
    received: list[int] = [signal.SIGINT]

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    with ExitStack() as handlers:
        for number in signal.Signals if threading.current_thread() is threading.main_thread() else ():
            if number.name in _NAMES and signal.getsignal(number) != signal.SIG_IGN:
                handlers.callback(signal.signal, number, signal.signal(number, stop))
        try:
            yield received
        except Exception:
            if received[1:]:  # an import or a compiled function has wrapped the interrupt in another error
                raise KeyboardInterrupt from None
            raise
