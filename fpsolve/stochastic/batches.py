"""Particles in batches that fit the cache."""

from collections.abc import Callable

import numpy as np

from fpsolve.runtime.threads import in_parallel

BATCH = 1 << 15


def in_batches(work: Callable[[slice], object], count: int) -> None:
    """The batches are the same on any number of threads."""
    with np.errstate(all="ignore"):
        in_parallel(work, [slice(start, min(start + BATCH, count)) for start in range(0, count, BATCH)])
