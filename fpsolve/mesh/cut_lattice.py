"""A grid with cut cells: of each cell and face, only the share that lies in the domain counts.

The unknowns stay at the centres of the whole cells, as in Ng, Min and Gibou, J. Comput. Phys. 228, 8807 (2009). The
two-point flux through the open share of each face is then of second order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.mesh.cutting import Cuts
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary, PointFunction
from fpsolve.runtime.arrays import Array

_FASTEST = 2  # a sliver's rate of exit, over that of a whole cell


@dataclass(frozen=True, eq=False, kw_only=True)
class CutLattice(Lattice):
    """Each cell has these `shares` of its whole volume. They are 1 outside the domain, so that none is 0.

    A lattice that is read back from a result has no `cuts`.
    """

    shares: Array
    cuts: Cuts | None = None

    @classmethod
    def of(cls, whole: Lattice, cuts: Cuts, apertures: Array) -> "CutLattice":
        """A sliver is filled up from a neighbour, until it is at most twice as fast as a whole cell.

        That keeps the total volume, and moves so little of it by one cell that the order stays.
        """
        shares, cells = np.ones(whole.size), cuts.cells[cuts.shares > 0]
        shares[cells], rows = cuts.shares[cuts.shares > 0], np.arange(len(cells))
        others = np.array([[whole.neighbours(cells, axis, way) for way in (-1, 1)] for axis in range(whole.ndim)])
        openings = np.array(
            [[each.flat[pair[0]], each.flat[cells]] for each, pair in zip(apertures, others, strict=True)]
        )
        rates = 1 / whole.true_widths(cells).T ** 2
        least = np.sum(rates * openings.sum(axis=1), axis=0) / (2 * _FASTEST * rates.sum(axis=0))
        others, openings = (each.reshape(2 * whole.ndim, -1) for each in (others, openings))
        donors = others[(openings * shares[others]).argmax(axis=0), rows]
        volumes, wanted = shares * whole.volumes, np.maximum(least - shares[cells], 0) * whole.volumes[cells]
        wanted *= np.minimum(1, volumes / 2 / (np.bincount(donors, wanted, whole.size) + 1e-300))[donors]
        volumes += np.bincount(cells, wanted, whole.size) - np.bincount(donors, wanted, whole.size)
        return cls(whole.lines, whole.coordinates, shares=volumes / whole.volumes, cuts=cuts)

    @cached_property
    def volumes(self) -> Array:
        return self.with_lines(self.lines).volumes * self.shares

    @property
    def is_plain(self) -> bool:
        return False

    def depths(self, axis: int) -> tuple[Array, Array]:
        (below, above), shares = super().depths(axis), self.shares.reshape(self.shape)
        return below * shares, above * np.roll(shares, -1, axis)

    @cached_property
    def is_cut(self) -> Array:
        found = np.zeros(self.size, bool)
        found[self.cuts.cells if self.cuts else []] = True
        return found

    def cut_cells(self, function: PointFunction) -> Array:
        """A jump in a cut cell most likely lies on the edge of the domain."""
        cells = super().cut_cells(function)
        return cells[~self.is_cut[cells]]

    def boundary_faces(self, boundary: Boundary) -> tuple[Array, Array]:
        cells, areas = super().boundary_faces(boundary)
        if self.cuts:
            shares = np.ones(self.size)
            shares[self.cuts.cells] = self.cuts.face_shares[:, boundary.axis, boundary.layer]
            areas = areas * shares[cells]
        return cells, areas

    def segments(self) -> Iterator[tuple[list[Array], list[Array], Array, Array]]:
        """They end within the domain where a centre lies outside it."""
        assert self.cuts
        moves = np.zeros((self.ndim, self.size))
        for axis, (line, i) in enumerate(zip(self.lines, np.unravel_index(self.cuts.cells, self.shape), strict=True)):
            moves[axis, self.cuts.cells] = self.cuts.within[:, axis] * line.widths[i]
        for starts, steps, below, above in super().segments():
            starts = [x + move[below] for x, move in zip(starts, moves, strict=True)]
            yield (
                starts,
                [step + move[above] - move[below] for step, move in zip(steps, moves, strict=True)],
                below,
                above,
            )

    @cached_property
    def _outlying(self) -> tuple[Array, list[Array]]:
        """The cells whose centres lie outside; and for each a point in the domain, and one as far again."""
        assert self.cuts
        is_outlying = self.cuts.within.any(axis=1) & (self.cuts.shares > 0)
        cells, offsets = self.cuts.cells[is_outlying], self.cuts.within[is_outlying, None] * np.array([[1], [2]])
        return cells, self.wrap_coordinates(self.points_within(cells, offsets))

    @np.errstate(invalid="ignore", over="ignore")
    def taken_inside(self, values: Array, function: PointFunction) -> Array:
        """A centre outside keeps its value if that continues those within smoothly, and has their sign."""
        if not self.cuts or values.size == 1:
            return values
        cells, points = self._outlying
        near, far = np.broadcast_to(function(points), points[0].shape).T
        own = np.broadcast_to(values, self.shape).flat[cells]
        is_kept = np.abs(own - (2 * near - far)) <= np.abs(near - far) + 1e-9 * np.abs(near)
        is_kept &= np.isfinite(own) & ((own > 0) | (own == near) | (near.min(initial=0) < 0))
        if is_kept.all():
            return values
        values = np.broadcast_to(values, self.shape).copy()
        values.flat[cells[~is_kept]] = near[~is_kept]
        return values
