"""Arrays that lie on devices, and may be too large for any one host."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from fpsolve.runtime.arrays import Array

_PIECE = 1 << 20  # numbers


class RemoteArray(ABC):
    """Where several processes share it, all of them must read it, and in the same order."""

    shape: tuple[int, ...]
    dtype, itemsize = np.dtype(float), 8

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def pieces(self) -> Iterator[Array]:
        """All its numbers, in C order."""

    @abstractmethod
    def reduced(self, function: Callable[[Array], Array]) -> Array:
        """The small result of a function that keeps to the array API, of this frame summed over any states."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        whole, done = np.empty(self.size), 0
        for piece in self.pieces():
            whole[done : (done := done + piece.size)] = piece.ravel()
        return whole.reshape(self.shape)


class RemoteMasses(ABC):
    """Stands for an array (frame, cell)."""

    @abstractmethod
    def distance(self, others: Any) -> Array:
        """In L1, for each frame."""


def pieces_of(values: Array | RemoteArray) -> Iterator[Array]:
    """In C order, and small enough to be copied."""
    if isinstance(values, RemoteArray):
        yield from values.pieces()
    elif values.size > _PIECE and not any(values.strides):  # a blank, of which one piece serves for all
        piece = np.full(_PIECE // 8, values.flat[0])
        yield from (piece[: values.size - done] for done in range(0, values.size, len(piece)))
    elif values.size:
        rows = np.atleast_1d(values)
        yield from np.array_split(rows, min(len(rows), 1 + rows.size // _PIECE))


@cache
def has_gpu_plugin() -> bool:
    """Whether JAX may see a GPU. Asking JAX itself would take a second."""
    return find_spec("jax_plugins") is not None
