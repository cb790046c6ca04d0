"""The four densities in a row that an upwind flux reads at each face."""

from typing import Any, NamedTuple, Self

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import ranges


class StencilRows(NamedTuple):
    """A face's slot is its place in a generator. Along a stream, slots and cells go up together and rows are plain.

    The listed faces then overwrite what a stream gave. Two rows each of a sparse matrix give the densities behind and
    beyond them, as if the cells were evenly spaced: first all those behind.
    """

    streams: Array  # first slot, first cell, count, stride
    listed: Array  # slot, cell below, cell above
    starts: Array
    cells: Array
    weights: Array

    @classmethod
    def of(cls, streams: list[tuple[int, ...]], slots: Array, below: Array, above: Array, outer: Any) -> Self:
        """`outer` is the sparse matrix, in CSR form."""
        numbers = np.reshape(streams, (-1, 4)), np.column_stack([slots, below, above]), outer.indptr, outer.indices
        return cls._make([*(each.astype(np.uintp) for each in numbers), outer.data])

    def rounds(self) -> list[list[Self]]:
        """Its faces in pieces. Those of one round may be worked on at once."""
        counts = self.streams[:, 2].astype(int)
        if len(parts := ranges(longest := int(counts.max(initial=0)), 2 * len(counts))) == 1:
            return [[self]]
        pieces = []
        for part in parts:
            streams, (begins, ends) = self.streams.astype(int), np.outer([part.start, part.stop], counts) // longest
            streams[:, :2] += begins[:, None]
            streams[:, 2] = ends - begins
            pieces.append(self._replace(streams=streams.astype(np.uintp), listed=self.listed[:0]))
        return [pieces, [self._replace(streams=self.streams[:0])]]
