"""What a tensor grid and a simplicial mesh have in common: cells with volumes, and faces with transmissibilities.

Code outside this package asks a `Space` for these, and not which of the two it is.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.tiles import Tiles
from fpsolve.mesh.upwind_stencil import StencilRows
from fpsolve.runtime.arrays import Array

# Takes one coordinate array per axis, and returns values of the shape that they broadcast to.
PointFunction = Callable[[Sequence[Array]], Array]
# Takes coordinates (row, point) too, and for each row the place of its cell in some list of cells.
CellFunction = Callable[[Sequence[Array], Array], Array]


class Boundary(NamedTuple):
    """A named part of the boundary. On a grid, `side` is −1 at the low end of the axis, and 1 at the high."""

    name: str
    axis: int = 0
    side: int = 0

    @property
    def layer(self) -> int:
        return 0 if self.side < 0 else -1

    def outermost(self, values: Array) -> Array:
        """That layer of values which broadcast to a grid. It keeps its axis."""
        return values[(slice(None),) * self.axis + (slice(1) if self.side < 0 else slice(-1, None),)]


INSIDE = Boundary("inside", axis=-1)  # the walls within a grid


class Diamonds(NamedTuple):
    """The dual cells of some faces: each reaches across its face, from the centre below to the centre above."""

    below: Array
    above: Array
    volumes: Array  # the face's area times the distance of the centres
    crossings: Array  # the share of that distance at which the face lies


class Space(ABC):
    """Cells with volumes and centres."""

    kind: ClassVar[str]  # "grid" or "mesh", as a case calls it
    is_vertex_centred: ClassVar[bool]  # whether the unknowns belong to the nodes of `elements`, or to the elements

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def extent(self) -> tuple[int, ...]:
        """About how many cells lie along each direction."""

    @property
    @abstractmethod
    def volumes(self) -> Array: ...

    @property
    @abstractmethod
    def faces(self) -> tuple[Array, Array]:
        """The cell below and the cell above each face that a stencil streams through. A mesh has only empty slots."""

    @abstractmethod
    def face_factors(self, diffusion: float) -> tuple[Array, Array, tuple[Array, Array] | None]:
        """For each face, diffusion · area / (distance · volume), with the volume below it and with that above.

        The third item has the two ends of any faces that follow the stencil's.
        """

    @property
    @abstractmethod
    def face_names(self) -> Array:
        """For each face of `face_factors`, the number by which a result file knows it."""

    @property
    @abstractmethod
    def face_axes(self) -> Array:
        """For each of those faces, the axis that it crosses. It is 0 where faces do not follow the axes."""

    @abstractmethod
    def diamonds(self, faces: Array) -> Diamonds:
        """Of some of those faces."""

    @abstractmethod
    def segments(self) -> Iterator[tuple[list[Array], list[Array], Array, Array]]:
        """Families of segments between neighbouring centres, as their starts, steps, cells below and cells above.

        A grid has one for each axis, in which the last segments before a wall have no length. A mesh has just one.
        """

    @abstractmethod
    def on_faces(self, per_family: Sequence[Array]) -> Array:
        """Values on the `segments`, in the order of `face_factors`. Empty slots hold 0."""

    @abstractmethod
    def upwind_stencil(self, is_open: Array) -> StencilRows:
        """It covers those faces of `face_factors` that are open."""

    @abstractmethod
    def open_shares(self, inside: Array, faces: Array, multipliers: Array) -> Array:
        """The share of each face that is open: 1 between cells `inside`, times the `multipliers` of these `faces`.

        On a grid it is (axis, space), for each cell's upper face. On a mesh it is (1, link).
        """

    @abstractmethod
    def components(self, inside: Array) -> Array:
        """For each cell, a label that is the same throughout each connected component of the cells `inside`."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def ndim(self) -> int:
        return len(self.names)

    @property
    @abstractmethod
    def dimension(self) -> int:
        """Of the cells themselves. On a surface it is less than `ndim`."""

    @property
    def is_surface(self) -> bool:
        return self.dimension < self.ndim

    @property
    def periodic(self) -> tuple[bool, ...]:
        return (False,) * self.ndim

    @property
    @abstractmethod
    def is_connected(self) -> bool:
        """Whether faces lead from every cell to every other."""

    @property
    @abstractmethod
    def is_convex(self) -> bool:
        """Whether the shortest path between any two of its points is the straight line between their coordinates."""

    @property
    @abstractmethod
    def cell_size(self) -> float:
        """The width of a typical cell."""

    @property
    @abstractmethod
    def widest_cells(self) -> Array:
        """Per axis, about the greatest width of a cell."""

    @property
    def missing_shares(self) -> Array:
        """For each cell, the share of its volume by which flat pieces may miss the curved shape they stand for."""
        return np.broadcast_to(0.0, self.size)

    @property
    @abstractmethod
    def centres(self) -> list[Array]:
        """One coordinate array per axis; together they broadcast to `shape`."""

    def taken_inside(self, values: Array, function: PointFunction) -> Array:
        """A function's values at the centres, with others for any centres that lie outside the domain."""
        return values

    def element(self, points: Sequence[Array], boundary: Boundary | None = None) -> Array | float:
        """The true volume, or the true area on a boundary, per unit of that `in_coordinates`."""
        return 1.0

    @property
    def in_coordinates(self) -> "Space":
        """The whole cells, as if their coordinates were Cartesian."""
        return self

    @property
    def points(self) -> Array:
        """The centres as (space, axis)."""
        return np.stack(np.broadcast_arrays(*self.centres), axis=-1)

    @property
    def flat_points(self) -> Array:
        """The centres as (cell, axis)."""
        return self.points.reshape(self.size, self.ndim)

    @property
    @abstractmethod
    def places(self) -> Array:
        """(axis, cell): coordinates that guide a dissection. On a grid they are whole numbers."""

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """(axis, 2): the box round the cells."""

    @property
    def lengths(self) -> Array:
        """Of that box, per axis."""
        return np.ptp(self.bounds, axis=1)

    @property
    @abstractmethod
    def sides(self) -> list[Boundary]: ...

    @abstractmethod
    def boundary_faces(self, boundary: Boundary) -> tuple[Array, Array]:
        """The cell behind each face on a part of the boundary, and the face's area. A cell may have several."""

    @abstractmethod
    def boundary_points(self, boundary: Boundary, shares: Array | None = None) -> list[Array]:
        """One point of each of those faces; or as (face, point), one for each row of `shares` in the unit cube."""

    def as_points(self, points: Any) -> Array:
        return self.wrap(as_points(points, self.ndim))

    def wrap(self, points: Array) -> Array:
        """Points (…, axis), brought into the range of each periodic axis."""
        return points

    def wrap_coordinates(self, coordinates: list[Array]) -> list[Array]:
        """As `wrap`, for one array per axis."""
        return coordinates

    @abstractmethod
    def contains(self, points: Array) -> Array:
        """Which of the points (point, axis) lie in a cell, up to round-off."""

    def nearest_image(self, moves: Array) -> Array:
        """For moves (…, axis), the shortest to the same places."""
        return moves

    def on_cells(self, values: Array) -> Array:
        """A user's array, without the rows of any points that did not become cells."""
        return values

    @abstractmethod
    def elements(self) -> tuple[Array, Array]:
        """The nodes (node, axis), and the corners of each box or simplex in VTK's order. For up to three axes."""

    @abstractmethod
    def has_cells_of(self, other: "Space") -> bool: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def describe_cell(self, cell: int) -> str: ...

    @abstractmethod
    def between(self, first: Array, second: Array, share: Array | float) -> list[Array]:
        """The points this share of the way from some cells' centres to those of others."""

    @abstractmethod
    def interpolator(self, points: Array) -> Callable[[Array], Array]:
        """Takes values (space, …) to any points (point, axis), linearly."""

    def interpolate(self, values: Array, points: Array) -> Array:
        return self.interpolator(points)(values)

    @abstractmethod
    def subdivide(self, values: Array, parts: int) -> tuple["Space", Array]:
        """A finer space, and values (cell) carried to its cells so that an infinite one stays infinite.

        A grid cuts each cell into `parts` along each axis. A mesh always halves its edges.
        """

    @abstractmethod
    def gradient(self, values: Array) -> Array:
        """The gradient (space, axis) of values at the centres."""

    @abstractmethod
    def histogram(self, points: Array) -> tuple[Array, Array]:
        """How many of the points (point, axis) fall to each cell, and which of them lie outside."""

    @abstractmethod
    def point_shares(self, point: Array, *, smooth: bool = False) -> Array:
        """Each cell's share of a mass at a point. They keep its mean. Raises InputError if it lies outside.

        If `smooth`, a grid takes cubic B-splines, whose variance is the same wherever the point lies.
        """

    @abstractmethod
    def cut_cells(self, function: PointFunction) -> Array:
        """The cells within which a function jumps."""

    @abstractmethod
    def cell_means(self, function: CellFunction, cells: Array, *, roughly: bool = False) -> Array:
        """Over each of these cells, by a quadrature that suits a jump. `roughly` may take fewer points."""

    @abstractmethod
    def tiles_between_centres(self) -> Tiles:
        """They cover the space, and have the centres for their corners."""

    @abstractmethod
    def tiles_of_cells(self, names: Collection[str], boundary: Boundary | None = None) -> Tiles:
        """They cover the cells, or their faces on a part of the boundary, for a field of the axes with these names."""

    @abstractmethod
    def scatter(self, shares: Array) -> tuple[Array, Array]:
        """From points of the unit cube (point, axis): points all over the space, and the cells that each rests on."""

    def populations(self, masses: Array) -> Array:
        """(frame, state), from masses (frame, cell) that have the cells of each state in turn."""
        return masses.reshape(len(masses), -1, self.size).sum(axis=2)

    def over_states(self, masses: Array) -> Array:
        """(frame, cell), from the same."""
        return masses.reshape(len(masses), -1, self.size).sum(axis=1)

    @abstractmethod
    def moments(self, masses: Array) -> tuple[Array, Array]:
        """The mean (frame, axis) and covariance (frame, axis, axis) of frames that each sum to 1."""


def as_points(points: Any, axes: int) -> Array:
    """A user's points as (…, axis). On a line, plain numbers do as well."""
    x = np.asarray(points, float)
    x = x[..., None] if axes == 1 and (x.ndim < 2 or x.shape[-1] != 1) else x
    if x.shape[-1:] != (axes,):
        raise InputError(f"points must have the shape (…, {axes}), not {x.shape}")
    return x
