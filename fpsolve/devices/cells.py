"""The cells of a grid on the devices: their volumes and faces, and the share of each that an obstacle leaves."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from fpsolve.devices.layout import Box, Layout, Sharded, Static, compiled, fetch
from fpsolve.discretisation.curved_walls import CurvedWall
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array

_MARGIN = 4  # cells, beyond which an obstacle's edge changes nothing
NOWHERE = np.iinfo(np.int64).max


@register_dataclass
@dataclass(frozen=True)
class Cells:
    """Without an obstacle it holds no arrays. The methods that give arrays serve only within compiled functions.

    Attributes
    ----------
    shares
        Of each cell's volume. They are 0 outside the domain.
    apertures
        For each axis, the open share of each cell's upper face. A staircase has none.
    side_shares
        The same for the faces on each side of the grid, by its name.
    samples
        What the host has sampled, by the name of its request. None stands for zeros, while the requests are collected.
    """

    layout: Layout
    grid: Static[Lattice]
    shares: Any = None
    apertures: Sequence[Any] = ()
    side_shares: dict[str, Any] = field(default_factory=dict)
    samples: dict[str, Any] | None = None

    @classmethod
    def of(cls, layout: Layout, lattice: Lattice, inside: Field | None = None, *, is_cut: bool = True) -> Self:
        """Unless `is_cut`, the obstacle is a staircase."""
        cells = cls(layout, Static(cells_key(lattice), lattice))
        if inside is None:
            return cells
        if not is_cut:
            return replace(cells, shares=cells.from_host(lambda part: 1.0 * (inside.at_centres(part) != 0)))
        shares, *faces = layout.from_boxes(lambda box: _cut(inside, lattice, box), 1 + 2 * lattice.ndim)
        apertures, at_sides = faces[: lattice.ndim], faces[lattice.ndim :]
        return replace(cells, shares=shares, apertures=apertures, side_shares=_at_sides(cells, at_sides))

    @property
    def lattice(self) -> Lattice:
        return self.grid.value

    @property
    def centres(self) -> list[Any]:
        return [self.layout.spread(x) for x in self.lattice.centres]

    @property
    def inside(self) -> Any:
        return np.ones([1] * self.lattice.ndim, bool) if self.shares is None else self.shares > 0

    @property
    def whole_volumes(self) -> Any:
        return self._outer_product(self.lattice.volume_factors())

    @property
    def volumes(self) -> Any:
        """A cell outside the domain has its whole one, so that none is 0."""
        return self.whole_volumes * self.filled

    @property
    def filled(self) -> Any:
        return 1.0 if self.shares is None else jnp.where(self.inside, self.shares, 1.0)

    def _outer_product(self, factors: Sequence[Array]) -> Any:
        """Those of an even axis are one number, so that what follows from them stays small."""
        lattice, along = self.lattice, []
        for axis, (line, each) in enumerate(zip(lattice.lines, factors, strict=True)):
            is_even = line.is_even and not lattice.coordinates
            along.append(lattice.along(axis, each.mean()) if is_even else self.layout.spread(lattice.along(axis, each)))
        return math.prod(along)

    def transmissibility(self, axis: int) -> Any:
        if self.apertures:
            return self.apertures[axis]
        is_face = 1.0 * self.is_face(axis)
        return is_face if self.shares is None else is_face * self.shares * jnp.roll(self.shares, -1, axis)

    def is_face(self, axis: int) -> Array:
        """Whether each cell has a next one along the axis."""
        line = self.lattice.lines[axis]
        return self.lattice.along(axis, np.append(np.ones(line.cells - 1, bool), line.periodic and line.cells > 1))

    def areas(self, side: Boundary) -> Any:
        """Of the open faces on a side."""
        whole = self._outer_product(
            self.lattice.area_factors(side.axis, self.lattice.lines[side.axis].edges[side.layer][None])
        )
        return whole * self.side_shares.get(side.name, jnp.ones([1] * self.lattice.ndim))

    def point_masses(self, point: Sequence[float]) -> Any:
        """As `Lattice.point_shares`. Some may lie outside the domain."""
        factors = enumerate(self.lattice.point_factors(np.array(point)))
        return math.prod(self.layout.spread(self.lattice.along(axis, each)) for axis, each in factors)

    def around(self, point: Sequence[float]) -> Any:
        """The shares of those that lie inside."""
        masses = self.point_masses(point) * self.inside
        return masses / masses.sum()

    def first(self, wrong: Any, side: Boundary | None = None) -> Any:
        """The number of the first such cell in the domain, or else `NOWHERE`."""
        lattice, wrong = self.lattice, wrong & (side.outermost(self.inside) if side else self.inside)
        numbers: Any = sum(
            lattice.along(axis, jnp.arange(n) * lattice.strides[axis]) for axis, n in enumerate(wrong.shape)
        )
        layer = side.layer % lattice.shape[side.axis] * lattice.strides[side.axis] if side else 0
        return jnp.where(wrong, numbers + layer, NOWHERE).min()

    def refuse_at(self, cell: Array, complaint: str, key: str = "", when: str = "") -> None:
        """On the host, of what `first` has found."""
        if cell != NOWHERE:
            raise InputError(f"{complaint} at {self.lattice.describe_cell(int(cell))}{when}", key)

    def from_host(self, values_on: Callable[[Lattice], Array]) -> Sharded:
        """What only the host can work out, on one part of the grid at a time."""

        def in_box(box: Box) -> list[Array]:
            part = part_of(self.lattice, box)
            return [values_on(part).reshape(part.shape)]

        return self.layout.from_boxes(in_box)[0]

    def narrowed_faces(self) -> tuple[Array, Array]:
        """The names of the faces between two open cells that an obstacle narrows, and their open shares."""
        names, shares = [np.zeros(0, np.int64)], [np.zeros(0)]
        for axis in range(len(self.apertures)):
            first = axis * self.lattice.size
            for piece in self.layout.pieces(_narrowed(self, Static(axis, axis))):
                names.append(first + (faces := np.flatnonzero(piece < 1)))
                shares.append(piece.flat[faces])
                first += piece.size
        return np.concatenate(names), np.concatenate(shares)

    def has_cut_cells(self) -> bool:
        return bool(self.apertures) and bool(fetch(_has_cut_cells(self)))


def cells_key(lattice: Lattice) -> Hashable:
    return lattice.coordinates, *((line.name, line.edges.tobytes(), line.periodic) for line in lattice.lines)


def part_of(lattice: Lattice, box: Box) -> Lattice:
    lines = zip(lattice.lines, box, strict=True)
    return lattice.with_lines([Line(line.name, line.edges[own.start : own.stop + 1]) for line, own in lines])


def with_margin(lattice: Lattice, box: Box, margin: int = _MARGIN) -> tuple[Lattice, Box]:
    """A part of the lattice that reaches beyond the box, and where the box lies in it.

    If it reaches across a periodic seam it is a ring, in which one wide cell stands for the rest of the axis.
    """
    lines, within = [], []
    for line, own in zip(lattice.lines, box, strict=True):
        numbers = np.arange(own.start - margin, own.stop + margin + 1)
        is_ring = bool(line.periodic and (numbers[0] < 0 or numbers[-1] > line.cells))
        numbers = np.unique(np.append(numbers % line.cells, line.cells) if is_ring else numbers.clip(0, line.cells))
        lines.append(Line(line.name, line.edges[numbers], is_ring))
        within.append(slice(*np.searchsorted(numbers, [own.start, own.stop])))
    return lattice.with_lines(lines), tuple(within)


def _cut(inside: Field, lattice: Lattice, box: Box) -> Iterator[Array]:
    """In this box: the `shares`, the `apertures`, and for each axis the shares of the faces at both its ends."""
    part, within = with_margin(lattice, box)
    wall = CurvedWall(inside, part, inside.at_centres(part) != 0, is_cut=True)
    is_open = wall.inside.reshape(part.shape)
    yield (is_open * (wall.lattice.volumes / part.volumes).reshape(part.shape))[*within]
    for axis, apertures in enumerate(wall.apertures):
        yield (apertures * is_open * np.roll(is_open, -1, axis))[*within]
    for axis, (low, high) in enumerate(wall.face_shares.swapaxes(0, 1)):
        is_first = part.along(axis, np.arange(part.shape[axis]) == 0)
        yield np.where(is_first, low, high)[*within]


@compiled
def _at_sides(cells: Cells, shares: Sequence[Any]) -> dict[str, Any]:
    return {side.name: side.outermost(shares[side.axis]) for side in cells.lattice.sides}


@compiled
def _narrowed(cells: Cells, which: Static[int]) -> Any:
    axis = which.value
    return jnp.where(cells.is_face(axis) & cells.inside & jnp.roll(cells.inside, -1, axis), cells.apertures[axis], 1.0)


@compiled
def _has_cut_cells(cells: Cells) -> Any:
    return (cells.inside & (cells.shares != 1)).any()
