"""Where the edge of a domain cuts a grid's cells, and how much it leaves of each cell and each face.

The edge is found by bisection along the cells' edges, and is taken as flat within each cell. The divergence theorem
then gives a box's share from those of its faces, one dimension after another. The error is of second order.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array

Contains = Callable[[Sequence[Array]], Array]  # whether points lie in the domain

_SHRUNK = 1 - 1e-7  # a cell's corners, so that an edge along the faces cuts nothing
_HALVINGS = 30
_BATCH = 1 << 21  # ends of cells' edges that are handled at once
_LEAST_SHARE = 1e-6


class Cuts(NamedTuple):
    """The cut `cells`. Offsets count in cell widths from the centre, and are (cell, axis)."""

    cells: Array
    shares: Array  # of their volumes
    face_shares: Array  # (cell, axis, 2): of the low and the high face
    on_edge: Array  # the offset of a point of the edge
    within: Array  # and that of a point in the domain

    @property
    def normals(self) -> Array:
        """(cell, axis): the edge's outward area across each axis, as a share of a whole face."""
        return self.face_shares[..., 0] - self.face_shares[..., 1]


def find_cuts(lattice: Lattice, contains: Contains) -> Cuts:
    """A cell that the edge crosses twice along some axis, as a thin wall does, does not count as cut."""
    tiles = lattice.tiles_of_cells(lattice.names)
    at_nodes = contains(tiles.nodes)
    cells = np.flatnonzero(tiles.within(np.logical_or, at_nodes) & ~tiles.within(np.logical_and, at_nodes))
    batches = np.array_split(cells, 1 + len(cells) * lattice.ndim * 2**lattice.ndim // _BATCH)
    return Cuts(*map(np.concatenate, zip(*(_cuts_of(lattice, contains, each) for each in batches), strict=True)))


def _cuts_of(lattice: Lattice, contains: Contains, cells: Array) -> Cuts:
    ndim, offsets = lattice.ndim, _SHRUNK * lattice.corner_offsets
    corners = contains(lattice.points_within(cells, offsets)).reshape(-1, *[2] * ndim)
    steps = np.array([np.diff(1 * corners, axis=1 + axis).reshape(len(cells), 1 << ndim - 1) for axis in range(ndim)])
    is_simple = steps.any(axis=(0, 2)) & (steps.max(axis=2) * steps.min(axis=2) >= 0).all(axis=0)
    cells, corners = cells[is_simple], corners[is_simple]
    boxes = _Boxes(lattice, contains, cells, corners)
    whole = (None,) * ndim
    faces = [[boxes.share((*whole[:axis], end, *whole[axis + 1 :])) for end in (0, 1)] for axis in range(ndim)]
    shares, on_edge = boxes.share(whole), boxes.mean_crossing(whole)
    is_in = corners.reshape(-1, 1 << ndim)
    amid = is_in @ offsets / is_in.sum(axis=1, keepdims=True)
    within = offsets[is_in.argmax(axis=1)]
    for candidate in (amid, (amid + on_edge) / 2, 0 * amid):  # the last that lies in the domain
        is_within = contains(lattice.points_within(cells, candidate[:, None]))
        within = np.where(is_within, candidate, within)
    return Cuts(cells, np.where(shares < _LEAST_SHARE, 0, shares), np.moveaxis(np.array(faces), -1, 0), on_edge, within)


def bisect_edge(is_in: Callable[[Array], Array], count: int) -> Array:
    """The share of the way at which each of some segments leaves the domain. Each starts within it."""
    shares = np.full(count, 0.5)
    for halving in range(2, _HALVINGS):
        shares += np.where(is_in(shares), 1, -1) * 0.5**halving
    return shares


_Box = tuple[int | None, ...]  # per axis, the end 0 or 1 at which it lies, or None if it spans that axis


class _Boxes:
    """The corners, edges, faces and so on of some cells."""

    def __init__(self, lattice: Lattice, contains: Contains, cells: Array, corners: Array) -> None:
        self._corners, self.share = corners, cache(self._share)
        self._edges = [box for box in product((0, 1, None), repeat=lattice.ndim) if box.count(None) == 1]
        ends = np.array([[[end if at is None else at for at in box] for box in self._edges] for end in (0, 1)])
        low, high = (corners[:, *each.T] for each in ends)
        self._is_crossed = low != high
        rows, edges = np.nonzero(self._is_crossed)
        starts = ends[1 * high[rows, edges], edges] - 0.5
        steps = ends[1 * low[rows, edges], edges] - 0.5 - starts

        def is_in(shares: Array) -> Array:
            offsets = _SHRUNK * (starts + shares[:, None] * steps)
            return contains(lattice.points_within(cells[rows], offsets[:, None]))[:, 0]

        self._lengths, self._crossings = 1.0 * low, np.zeros((*low.shape, lattice.ndim))
        self._lengths[rows, edges] = shares = bisect_edge(is_in, len(rows))
        self._crossings[rows, edges] = starts + shares[:, None] * steps

    def mean_crossing(self, box: _Box) -> Array:
        """(cell, axis), over the edges of this box."""
        own = [all(at in (None, end) for at, end in zip(box, edge, strict=True)) for edge in self._edges]
        return self._crossings[:, own].sum(axis=1) / np.maximum(self._is_crossed[:, own].sum(axis=1), 1)[:, None]

    def _share(self, box: _Box) -> Array:
        if not (free := [axis for axis, at in enumerate(box) if at is None]):
            return 1.0 * self._corners[:, *box]
        if len(free) == 1:
            return self._lengths[:, self._edges.index(box)]
        on_edge, total = self.mean_crossing(box), np.zeros(len(self._corners))
        for axis in free:
            low, high = (self.share((*box[:axis], end, *box[axis + 1 :])) for end in (0, 1))
            total += (low + high) / 2 + (low - high) * on_edge[:, axis]
        return np.clip(total / len(free), 0, 1)
