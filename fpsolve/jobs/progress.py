"""How a fit, which runs before the first frame, tells whoever is waiting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[int, int, float], object]  # of the iterations done, the most allowed, and the loss

fit_watcher: ContextVar[Watcher] = ContextVar("fit_watcher", default=lambda done, most, loss: None)


@contextmanager
def watching_fits(watcher: Watcher) -> Iterator[None]:
    token = fit_watcher.set(watcher)
    try:
        yield
    finally:
        fit_watcher.reset(token)
