"""The cells of a grid on the devices: their volumes and faces, and the share of each that an obstacle leaves."""

import math
from collections.abc import Callable, Iterator, Sequence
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
        For each axis, the open share of each cell's upper face.
    side_shares
        The same for the faces on each side of the grid, by its name.
    """

    layout: Layout
    grid: Static[Lattice]
    shares: Any = None
    apertures: Sequence[Any] = ()
    side_shares: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, layout: Layout, lattice: Lattice, inside: Field | None = None) -> Self:
        key = tuple((line.name, line.edges.tobytes(), line.periodic) for line in lattice.lines)
        cells = cls(layout, Static(key, lattice))
        if inside is None:
            return cells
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
        return math.prod(map(self.widths, range(self.lattice.ndim)))

    @property
    def volumes(self) -> Any:
        """A cell outside the domain has its whole one, so that none is 0."""
        return self.whole_volumes * self.filled

    @property
    def filled(self) -> Any:
        return 1.0 if self.shares is None else jnp.where(self.inside, self.shares, 1.0)

    def widths(self, axis: int) -> Any:
        """Even ones are one number, so that what follows from them stays small."""
        line = self.lattice.lines[axis]
        if line.is_even:
            return np.full([1] * self.lattice.ndim, line.length / line.cells)
        return self.layout.spread(self.lattice.along(axis, line.widths))

    def transmissibility(self, axis: int) -> Any:
        if self.apertures:
            return self.apertures[axis]
        line = self.lattice.lines[axis]
        return self.lattice.along(axis, np.append(np.ones(line.cells - 1), line.periodic and line.cells > 1))

    def areas(self, side: Boundary) -> Any:
        """Of the open faces on a side."""
        whole = math.prod(self.widths(axis) for axis in range(self.lattice.ndim) if axis != side.axis)
        return whole * self.side_shares.get(side.name, jnp.ones([1] * self.lattice.ndim))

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
            lines = zip(self.lattice.lines, box, strict=True)
            part = Lattice(tuple(Line(line.name, line.edges[own.start : own.stop + 1]) for line, own in lines))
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
        return self.shares is not None and bool(fetch(_has_cut_cells(self)))


class _Wrapped(Field):
    """A field that goes on periodically, for a margin that reaches across a seam."""

    def __init__(self, field: Field, lattice: Lattice) -> None:
        self._field, self._lattice = field, lattice

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return self._field(self._lattice.wrap_coordinates(list(points)), time)


def _cut(inside: Field, lattice: Lattice, box: Box) -> Iterator[Array]:
    """In this box: the `shares`, the `apertures`, and for each axis the shares of the faces at both its ends."""
    lines, within = [], []
    for line, own in zip(lattice.lines, box, strict=True):
        is_ring = line.periodic and own.stop - own.start == line.cells
        numbers = np.arange(own.start - _MARGIN, own.stop + _MARGIN + 1)
        numbers = numbers if line.periodic and not is_ring else numbers[(numbers >= 0) & (numbers <= line.cells)]
        turns, edges = np.divmod(numbers, line.cells)
        lines.append(Line(line.name, line.edges[edges] + turns * line.length, is_ring))
        within.append(slice(own.start - numbers[0], own.stop - numbers[0]))
    part = Lattice(tuple(lines))
    wrapped = _Wrapped(inside, lattice)
    wall = CurvedWall(wrapped, part, wrapped.at_centres(part) != 0, is_cut=True)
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
    is_face = replace(cells, apertures=()).transmissibility(axis) > 0
    return jnp.where(is_face & cells.inside & jnp.roll(cells.inside, -1, axis), cells.apertures[axis], 1.0)


@compiled
def _has_cut_cells(cells: Cells) -> Any:
    return (cells.inside & (cells.shares != 1)).any()
