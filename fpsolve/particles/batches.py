"""Particles in batches that fit the cache, and the work that a run may take."""

import threading
from collections.abc import Callable

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.machine import CORES, in_parallel

BATCH = 1 << 15
MOST_STEPS = 3e6  # one after another
MOST_MOVES = 5e10  # steps of single particles


def in_batches(work: Callable[[slice], object], count: int) -> None:
    """The batches are the same on any number of threads."""

    def take_turns(first: int) -> None:
        with np.errstate(all="ignore"):
            for start in range(first * BATCH, count, CORES * BATCH):
                if not over.is_set():
                    work(slice(start, min(start + BATCH, count)))

    over = threading.Event()  # so that the other threads stop after an error or an interrupt
    try:
        in_parallel(take_turns, range(min(CORES, -(-count // BATCH))))
    finally:
        over.set()


def require_affordable(steps: float, moves: float) -> None:
    if steps > MOST_STEPS or moves > MOST_MOVES:
        raise SolverError(
            f"the paths need some {steps:.1e} steps, and {moves:.1e} moves in all, where the limits are "
            f"{MOST_STEPS:.0e} and {MOST_MOVES:.0e}: the run is far longer than its fastest motion. "
            "Shorten it or take fewer particles; the density alone has no such limit",
            "particles",
        )
