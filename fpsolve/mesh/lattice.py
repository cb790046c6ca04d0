"""The cells and faces of a tensor-product grid."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import product

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.bisection import bisect_jumps, bounded
from fpsolve.mesh.coordinates import Coordinates
from fpsolve.mesh.graph import box_corners, components
from fpsolve.mesh.interpolant import Interpolant
from fpsolve.mesh.quasi_random import symmetric_pattern
from fpsolve.mesh.space import Boundary, CellFunction, Diamonds, PointFunction, Space
from fpsolve.mesh.splines import spline_weights
from fpsolve.mesh.tiles import Boxes, DualBoxes, Tiles
from fpsolve.mesh.upwind_stencil import StencilRows
from fpsolve.runtime.arrays import Array, aligned_empty, kernel
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.runtime.passes import assign, in_ranges, is_large, sum_ranges

_MANY_CELLS = 500_000  # beyond which equal volumes are stored once
_BATCH = 1 << 18  # points evaluated at once


@dataclass(frozen=True, eq=False)
class Line:
    """The cells along one axis."""

    name: str
    edges: Array
    periodic: bool = False

    @property
    def cells(self) -> int:
        return len(self.edges) - 1

    @property
    def length(self) -> float:
        return float(self.edges[-1] - self.edges[0])

    @cached_property
    def centres(self) -> Array:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @cached_property
    def is_even(self) -> bool:
        return bool(np.ptp(self.widths) <= 1e-9 * self.widths[0])

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether each cell has a mirror image about 0."""
        return bool(np.abs(self.edges + self.edges[::-1]).max() <= 1e-6 * self.widths.min())

    @cached_property
    def next_widths(self) -> Array:
        return namespace_of(self.widths).concatenate([self.widths[1:], self.widths[:1]])

    @cached_property
    def gaps(self) -> Array:
        """The distance from each centre to the next; the last is across the periodic seam."""
        return (self.widths + self.next_widths) / 2

    def with_cells(self, cells: int) -> "Line":
        """The same interval and grading, with another number of cells."""
        position = np.arange(cells + 1) * self.cells / cells
        return Line(self.name, np.interp(position, np.arange(self.cells + 1), self.edges), self.periodic)

    def wrap(self, x: Array) -> Array:
        return self.edges[0] + (x - self.edges[0]) % self.length if self.periodic else x

    def nearest_image(self, move: Array) -> Array:
        """The shortest move to the same place."""
        return move - self.length * np.round(move / self.length) if self.periodic else move

    def cell_of(self, x: Array) -> Array:
        """The cell that holds each x, or the nearest one."""
        return np.searchsorted(self.edges[1:-1], self.wrap(x), side="right")

    def point_shares(self, x: Array, smooth: bool) -> Array:
        """Weights on the centres around x, whose mean is x wherever centres lie on both sides."""
        x, slack = self.wrap(x), 1e-9 * self.length
        if not self.edges[0] - slack <= x <= self.edges[-1] + slack:
            raise InputError(f"{self.name} = {x:g} lies outside the grid, [{self.edges[0]:g}, {self.edges[-1]:g}]")
        # One more centre past each end: the far end's on a ring, and a mirror image at a wall.
        reach = self.gaps[[-1, -1]] if self.periodic else self.widths[[0, -1]]
        centres = np.concatenate([self.centres[:1] - reach[0], self.centres, self.centres[-1:] + reach[1]])
        cells, weights = spline_weights(np.interp(x, centres, np.arange(-1, self.cells + 1)), cubic=smooth)
        cells %= self.cells * (1 if self.periodic else 2)
        return np.bincount(np.minimum(cells, 2 * self.cells - 1 - cells), weights, self.cells)


@dataclass(frozen=True, eq=False)
class Lattice(Space):
    """Cells are numbered in C order.

    Faces are laid out so that a stencil can stream through them: one layer of padding; then, for each axis, one slot
    per cell for the face to the next cell; then the faces across periodic seams. The padding and each axis's last layer
    join cell 0 to itself, and carry nothing.

    Under curvilinear `coordinates`, points and widths count in those, and volumes, areas and distances are true ones.
    """

    lines: tuple[Line, ...]
    coordinates: Coordinates | None = None
    kind, is_vertex_centred = "grid", False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(line.name for line in self.lines)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(line.cells for line in self.lines)

    @cached_property
    def extent(self) -> tuple[int, ...]:
        return self.shape

    @property
    def dimension(self) -> int:
        return self.ndim

    @property
    def places(self) -> Array:
        return np.indices(self.shape, np.int32).reshape(self.ndim, -1)

    @property
    def bounds(self) -> Array:
        return np.array([line.edges[[0, -1]] for line in self.lines])

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(line.periodic for line in self.lines)

    @cached_property
    def volumes(self) -> Array:
        is_even = (np.ptp(line.widths) <= 1e-12 * line.widths[0] for line in self.lines)
        if self.size > _MANY_CELLS and not self.coordinates and all(is_even):
            return np.broadcast_to(np.prod([line.length / line.cells for line in self.lines]), self.size)
        return reduce(np.multiply.outer, self.volume_factors()).ravel()

    def volume_factors(self) -> list[Array]:
        """One for each axis. Their outer product is the volumes of whole cells."""
        if not (metric := self.coordinates):
            return [line.widths for line in self.lines]
        first, *others = (metric.measure(axis, line.edges) for axis, line in enumerate(self.lines))
        return [metric.omitted_measure * first, *others]

    def area_factors(self, axis: int, places: Array) -> list[Array]:
        """The same for the faces across an axis, at these values of its coordinate."""
        metric, lines = self.coordinates, enumerate(self.lines)
        if not metric:
            return [np.ones(len(places)) if a == axis else line.widths for a, line in lines]
        first, *others = (
            metric.weight(a, places) if a == axis else metric.measure(a, line.edges, axis) for a, line in lines
        )
        return [metric.omitted_measure * first, *others]

    @property
    def is_plain(self) -> bool:
        """Whether every cell is a whole Cartesian box."""
        return self.coordinates is None

    def scale(self, axis: int) -> Array | float:
        """At the centres, the length of a step along an axis over the change in its coordinate."""
        return self.coordinates.scale(axis, self.centres) if self.coordinates else 1.0

    def distances(self, axis: int) -> Array:
        """From each centre to the next along an axis."""
        return self.along(axis, self.lines[axis].gaps) * self.scale(axis)

    def true_widths(self, cells: Array) -> Array:
        """(cell, axis), of whole cells."""
        index = np.unravel_index(cells, self.shape)
        widths = (self.along(axis, line.widths) * self.scale(axis) for axis, line in enumerate(self.lines))
        return np.column_stack([np.broadcast_to(each, self.shape)[index] for each in widths])

    def neighbours(self, cells: Array, axis: int, way: int) -> Array:
        """The next cells along an axis, round its ends."""
        layers = cells // self.strides[axis] % self.shape[axis]
        return cells + ((layers + way) % self.shape[axis] - layers) * self.strides[axis]

    def element(self, points: Sequence[Array], boundary: Boundary | None = None) -> Array | float:
        if not (metric := self.coordinates):
            return 1.0
        weight = metric.omitted_measure * math.prod(metric.weight(axis, x) for axis, x in enumerate(points))
        return weight / np.maximum(metric.scale(boundary.axis, points), 1e-300) if boundary else weight

    @property
    def in_coordinates(self) -> "Lattice":
        return self if self.is_plain else Lattice(self.lines)

    def depths(self, axis: int) -> tuple[Array, Array]:
        """For each cell's upper face, the volume below it and that above it, over its whole area."""
        line = self.lines[axis]
        if not self.coordinates:
            return self.along(axis, line.widths), self.along(axis, line.next_widths)
        volumes, areas = self.volume_factors(), self.area_factors(axis, line.edges[1:])
        xp = namespace_of(*volumes)
        areas = [xp.where(each == 0, 1, each) for each in areas]  # a pole, which is no face
        across = math.prod(self.along(a, volumes[a] / areas[a]) for a in range(self.ndim) if a != axis)
        below, above = (across * self.along(axis, xp.roll(volumes[axis], step) / areas[axis]) for step in (0, -1))
        return below, above

    @property
    def cell_size(self) -> float:
        """The mean width of a cell along its longest side."""
        return max(line.length / line.cells for line in self.lines)

    @property
    def widest_cells(self) -> Array:
        return np.array([line.widths.max() for line in self.lines])

    @property
    def is_connected(self) -> bool:
        return True

    @property
    def is_convex(self) -> bool:
        return not (any(self.periodic) or self.coordinates)

    @property
    def centres(self) -> list[Array]:
        return [self.along(axis, line.centres) for axis, line in enumerate(self.lines)]

    def along(self, axis: int, values: Array) -> Array:
        return values.reshape([-1 if other == axis else 1 for other in range(self.ndim)])

    def with_shape(self, shape: Sequence[int] | Array) -> "Lattice":
        return self.with_lines([line.with_cells(int(cells)) for line, cells in zip(self.lines, shape, strict=True)])

    def with_lines(self, lines: Sequence[Line]) -> "Lattice":
        """Whole cells, in the same coordinates."""
        return Lattice(tuple(lines), self.coordinates)

    def of_axes(self, axes: Sequence[int]) -> "Lattice":
        """The cells of a marginal that keeps these axes, as if they were Cartesian."""
        return Lattice(tuple(self.lines[axis] for axis in axes))

    def subdivide(self, values: Array, parts: int) -> tuple["Lattice", Array]:
        finer = np.kron(values.reshape(self.shape), np.ones([parts] * self.ndim))
        return self.with_shape(finer.shape), finer.ravel()

    def coarsened(self, axes: Sequence[int]) -> "Lattice":
        """With neighbouring cells joined in pairs along these axes; an odd one out stays as it is."""
        lines = list(self.lines)
        for axis in axes:
            lines[axis] = replace(lines[axis], edges=np.append(lines[axis].edges[:-1:2], lines[axis].edges[-1]))
        return self.with_lines(lines)

    def elements(self) -> tuple[Array, Array]:
        nodes = np.stack(np.meshgrid(*(line.edges for line in self.lines), indexing="ij"), axis=-1)
        numbers = np.arange(nodes.size // self.ndim).reshape(nodes.shape[:-1])
        return nodes.reshape(-1, self.ndim), box_corners(numbers)

    def has_cells_of(self, other: Space) -> bool:
        return (
            isinstance(other, Lattice)
            and (self.shape, self.coordinates) == (other.shape, other.coordinates)
            and all(
                np.abs(mine.edges - theirs.edges).max() <= 1e-9 * mine.widths.min()
                for mine, theirs in zip(self.lines, other.lines, strict=True)
            )
        )

    @property
    def sides(self) -> list[Boundary]:
        ends = (("low", -1), ("high", 1))
        return [Boundary(f"{name}_{end}", axis, side) for axis, name in enumerate(self.names) for end, side in ends]

    def wrap(self, points: Array) -> Array:
        return np.stack([line.wrap(points[..., axis]) for axis, line in enumerate(self.lines)], axis=-1)

    def wrap_coordinates(self, coordinates: list[Array]) -> list[Array]:
        return [line.wrap(x) for line, x in zip(self.lines, coordinates, strict=True)]

    def contains(self, points: Array) -> Array:
        return ~np.asarray(((points < self.bounds[:, 0]) | (points > self.bounds[:, 1])).any(axis=1))

    def nearest_image(self, moves: Array) -> Array:
        return np.stack([line.nearest_image(moves[..., axis]) for axis, line in enumerate(self.lines)], axis=-1)

    def histogram(self, points: Array) -> tuple[Array, Array]:
        cells = np.ravel_multi_index(self.index_of(points), self.shape)
        return np.bincount(cells, minlength=self.size), ~self.contains(points)

    def point_shares(self, point: Array, *, smooth: bool = False) -> Array:
        return reduce(np.multiply.outer, self.point_factors(point, smooth=smooth)).ravel()

    def point_factors(self, point: Array, *, smooth: bool = False) -> list[Array]:
        """Along each axis. Their outer product is the `point_shares`."""
        shares = [line.point_shares(x, smooth) for line, x in zip(self.lines, point, strict=True)]
        for axis, line in enumerate(self.lines):
            if (metric := self.coordinates) and metric.scale(axis, list(point)) == 0:  # where all angles meet
                measures = metric.measure(axis, line.edges)
                shares[axis] = measures / measures.sum()
        return shares

    def points_within(self, cells: Array, offsets: Array) -> list[Array]:
        """Coordinates (cell, point) at `offsets` (…, point, axis), which count in cell widths from the centre."""
        index = np.unravel_index(cells, self.shape)
        return [
            line.centres[i, None] + line.widths[i, None] * offsets[..., axis]
            for axis, (line, i) in enumerate(zip(self.lines, index, strict=True))
        ]

    @property
    def corner_offsets(self) -> Array:
        return np.array(list(product((-0.5, 0.5), repeat=self.ndim)))

    def cut_cells(self, function: PointFunction) -> Array:
        """A jump on a face cuts none."""
        centres, probes = bounded(function(self.centres)).ravel(), (1 - 2e-7) * self.corner_offsets
        if self.size * 64 <= _BATCH:  # then we can afford to look for features narrower than a cell
            suspects, probes = np.arange(self.size), np.vstack([probes, symmetric_pattern(self.ndim, 64)])
        else:
            suspects = self._far_from_linear(function, centres)
        batches = np.array_split(suspects, 1 + len(suspects) * len(probes) // _BATCH)
        return np.concatenate([self._confirm_jumps(function, cells, centres[cells], probes) for cells in batches])

    def _far_from_linear(self, function: PointFunction, centres: Array) -> Array:
        """Cells whose centre value strays from the mean of their corners by a fair share of the corners' spread."""
        tiles = self.tiles_of_cells(self.names)
        nodes = bounded(function(tiles.nodes))
        spreads = tiles.within(np.maximum, nodes) - tiles.within(np.minimum, nodes)
        means = tiles.within(np.add, nodes) / 2**self.ndim
        return np.flatnonzero(np.abs(centres - means.ravel()) > spreads.ravel() / 2 ** (self.ndim + 1))

    def _confirm_jumps(self, function: PointFunction, cells: Array, centres: Array, probes: Array) -> Array:
        """Between each centre and the probe that differs most from it."""
        values = bounded(function(self.points_within(cells, probes)))
        best = np.abs(values - centres[:, None]).argmax(axis=1)

        def at(rows: Array, shares: Array) -> Array:
            offsets = shares[:, None, None] * probes[best[rows], None]
            return bounded(function(self.points_within(cells[rows], offsets)))[:, 0]

        return cells[bisect_jumps(at, centres, values[np.arange(len(cells)), best], 1e-9 * np.abs(centres)).segments]

    def cell_means(self, function: CellFunction, cells: Array, *, roughly: bool = False) -> Array:
        count = np.clip((_BATCH // 2 if roughly else 8 * _BATCH) // max(len(cells), 1), 256, 1 << 16)
        offsets = symmetric_pattern(self.ndim, 1 << int(np.log2(count)))
        batches = np.array_split(np.arange(len(cells)), 1 + len(cells) * len(offsets) // _BATCH)

        def means(rows: Array) -> Array:
            points = self.points_within(cells[rows], offsets)
            return np.average(
                function(points, rows), 1, self.element(points) + 0 * points[0] if self.coordinates else None
            )

        return np.concatenate([means(rows) for rows in batches])

    def tiles_between_centres(self) -> Tiles:
        ticks = [np.concatenate([line.edges[:1], line.centres, line.edges[-1:]]) for line in self.lines]
        return DualBoxes(ticks, range(self.ndim))

    def tiles_of_cells(self, names: Collection[str], boundary: Boundary | None = None) -> Tiles:
        ticks = [line.edges for line in self.lines]
        axes = [axis for axis, name in enumerate(self.names) if name in names]
        if not boundary:
            return Boxes(ticks, axes)
        ticks[boundary.axis] = ticks[boundary.axis][[boundary.layer] * 2]
        return Boxes(ticks, [axis for axis in axes if axis != boundary.axis], self.cells_at(boundary))

    def scatter(self, shares: Array) -> tuple[Array, Array]:
        """A periodic axis's points do not depend on where it is cut."""
        points = self.wrap(np.where(self.periodic, 0, self.bounds[:, 0]) + self.lengths * shares)
        return points, np.ravel_multi_index(self.index_of(points), self.shape)[:, None]

    def index_of(self, points: Array) -> tuple[Array, ...]:
        """Per axis, that of the cell which holds each of the points (point, axis), or of the nearest one."""
        return tuple(line.cell_of(x) for line, x in zip(self.lines, points.T, strict=True))

    def cells_at(self, boundary: Boundary) -> Array:
        return np.arange(self.size).reshape(self.shape).take(boundary.layer, boundary.axis).ravel()

    def widths_at(self, boundary: Boundary) -> Array | float:
        """The true ones of those cells, across that side."""
        width = self.lines[boundary.axis].widths[boundary.layer]
        if not self.coordinates:
            return width
        return (
            width * np.broadcast_to(self.scale(boundary.axis), self.shape).take(boundary.layer, boundary.axis).ravel()
        )

    def face_factors(self, diffusion: float) -> tuple[Array, Array, None]:
        pairs = [[diffusion / self.distances(axis) / depth for depth in self.depths(axis)] for axis in range(self.ndim)]
        forward, backward = (self.on_faces(each) for each in zip(*pairs, strict=True))
        return forward, backward, None

    def diamonds(self, faces: Array) -> Diamonds:
        below, above = (cells[faces] for cells in self.faces)
        volumes = (self.volumes[below] + self.volumes[above]) / 2
        return Diamonds(below, above, volumes, self.volumes[below] / volumes / 2)

    def segments(self) -> Iterator[tuple[list[Array], list[Array], Array, Array]]:
        cells = np.arange(self.size, dtype=np.int32).reshape(self.shape)
        for axis, line in enumerate(self.lines):
            gaps = np.append(line.gaps[:-1], line.gaps[-1] if line.periodic else 0)
            steps = [self.along(other, gaps if other == axis else np.zeros(1)) for other in range(self.ndim)]
            above = cells.take(np.arange(1, line.cells + 1), axis, mode="wrap" if line.periodic else "clip")
            yield self.centres, steps, cells, above

    def upwind_stencil(self, is_open: Array) -> StencilRows:
        from scipy.sparse import csr_array

        size, streams, rows, slots = self.size, list[tuple[int, ...]](), [], []
        seam = self.strides[0] + self.ndim * size
        for axis, (line, stride) in enumerate(zip(self.lines, self.strides, strict=True)):
            first = self.strides[0] + axis * size
            numbers = np.arange(first, first + size).reshape(-1, line.cells, stride)  # of each cell's upper face
            if axis in self._seams:
                numbers[:, -1] = np.arange(seam, seam := seam + size // line.cells).reshape(-1, stride)
            is_listed = is_open[numbers]
            before, after = np.roll(is_listed, 1, axis=1), np.roll(is_listed, -1, axis=1)
            if line.is_even and line.cells > 3:
                streams.append((first + stride, stride, size - 3 * stride, stride))
                is_listed[:, 1:-2] &= ~(before & after)[:, 1:-2]
            below = np.flatnonzero(is_listed)
            place = below // stride % line.cells
            behind, above, beyond = (below + ((place + shift) % line.cells - place) * stride for shift in (-1, 1, 2))
            sides = (before, -1, behind, below, above), (after, 1, beyond, above, below)
            for goes_on, shift, far, near, other in sides:
                # With no cell further on, the density goes on as it does across this face.
                has_far, ratio = goes_on.flat[below], line.gaps[place] / line.gaps[(place + shift) % line.cells]
                rows.append((near, np.where(has_far, far, other), np.where(has_far, ratio, -1.0)))
            slots.append(numbers.flat[below])
        near, far, ratio = (np.concatenate(part) for part in zip(*rows[::2], *rows[1::2], strict=True))
        weights, cells = np.column_stack([1 - ratio, ratio]).ravel(), np.column_stack([near, far]).ravel()
        outer = csr_array((weights, cells, np.arange(0, len(weights) + 1, 2)), (len(near), size))
        below, above = near.reshape(2, -1)
        return StencilRows.of(streams, np.concatenate(slots), below, above, outer)

    def open_shares(self, inside: Array, faces: Array, multipliers: Array) -> Array:
        inside = inside.reshape(self.shape)
        shares = np.array([inside & np.roll(inside, -1, axis) for axis in range(self.ndim)], float)
        for axis in set(range(self.ndim)) - set(self._seams):
            shares[axis].swapaxes(0, axis)[-1] = 0
        if len(faces):
            shares.ravel()[self.face_names[faces]] *= multipliers
        return shares

    def components(self, inside: Array) -> Array:
        """By labelling the image of the cells, which spares a large grid its arrays of faces."""
        from scipy.ndimage import label

        labels, count = label(inside.reshape(self.shape))
        below, above = (labels.ravel()[cells] for cells in self.seams)
        joined = (below > 0) & (above > 0)
        return components(below[joined], above[joined], count + 1)[labels.ravel()]

    def boundary_faces(self, boundary: Boundary) -> tuple[Array, Array]:
        factors = self.area_factors(boundary.axis, self.lines[boundary.axis].edges[[boundary.layer]])
        return self.cells_at(boundary), reduce(np.multiply.outer, factors).ravel()

    def boundary_points(self, boundary: Boundary, shares: Array | None = None) -> list[Array]:
        points, index = [], np.unravel_index(self.cells_at(boundary), self.shape)
        for axis, (line, i) in enumerate(zip(self.lines, index, strict=True)):
            x = line.centres[i] if shares is None else line.edges[i, None] + line.widths[i, None] * shares[:, axis]
            points.append(np.full_like(x, line.edges[boundary.layer]) if axis == boundary.axis else x)
        return points

    def forward_differences(self, values: Array, axis: int) -> Array:
        """Of values in the lattice's shape: from each centre to the next, over their distance. NaN if there is none."""
        line = self.lines[axis]
        gaps = line.gaps if line.periodic else np.append(line.gaps[:-1], np.nan)
        return (namespace_of(values).roll(values, -1, axis) - values) / self.along(axis, gaps)

    def gradient(self, values: Array) -> Array:
        return np.stack([self.partial_derivative(values, a) / self.scale(a) for a in range(self.ndim)], axis=-1)

    def partial_derivative(self, values: Array, axis: int, jumps: Array | bool = False) -> Array:
        """Central, but one-sided at an end, beside a NaN, or where the values jump on the way to the next centre."""
        xp = namespace_of(values)
        ahead = xp.where(jumps, np.nan, self.forward_differences(values, axis))
        behind = xp.roll(ahead, 1, axis)
        return xp.nan_to_num(xp.fmin(ahead, behind) / 2 + xp.fmax(ahead, behind) / 2)

    def between(self, first: Array, second: Array, share: Array | float) -> list[Array]:
        ends = zip(self.lines, np.unravel_index(first, self.shape), np.unravel_index(second, self.shape), strict=True)
        return [a.wrap(a.centres[i] + share * a.nearest_image(a.centres[j] - a.centres[i])) for a, i, j in ends]

    def interpolator(self, points: Array) -> Callable[[Array], Array]:
        return partial(self._linear, self.wrap(points))

    def _linear(self, points: Array, values: Array) -> Array:
        nodes = []
        for axis, line in enumerate(self.lines):
            ghosts = 1 if line.periodic or line.cells == 1 else 0
            turns, cells = np.divmod(np.arange(-ghosts, line.cells + ghosts), line.cells)
            nodes.append(line.centres[cells] + turns * line.length)
            values = values.take(cells, axis)
        x, columns = points.reshape(-1, self.ndim).T.copy(), values.reshape(*map(len, nodes), -1)
        found = [Interpolant(nodes, column)(x) for column in np.moveaxis(columns, -1, 0)]
        return np.transpose(found).reshape(points.shape[:-1] + values.shape[self.ndim :])

    def describe(self) -> str:
        return " × ".join(map(str, self.shape)) + " cells"

    def describe_cell(self, cell: int) -> str:
        index = np.unravel_index(cell, self.shape)
        parts = []
        for line, i in zip(self.lines, index, strict=True):
            is_round_off = abs(line.centres[i]) <= 1e-9 * line.widths[i]
            parts.append(f"{line.name} = {0 if is_round_off else line.centres[i]:.6g}")
        return ", ".join(parts)

    @cached_property
    def faces(self) -> tuple[Array, Array]:
        cells = np.arange(self.size, dtype=np.int32).reshape(self.shape)
        above = [np.roll(cells, -1, axis) for axis in range(self.ndim)]
        return self.on_faces([cells] * self.ndim), self.on_faces(above)

    @cached_property
    def seams(self) -> tuple[Array, Array]:
        """The last of the `faces`, which cross periodic seams, found without the others."""
        ends = [np.zeros((2, 0), np.int32)]
        for axis in self._seams:
            stride, cells = self.strides[axis], self.shape[axis]
            first = np.add.outer(np.arange(0, self.size, stride * cells), np.arange(stride)).ravel()
            ends.append(np.array([first + (cells - 1) * stride, first], np.int32))
        below, above = np.hstack(ends)
        return below, above

    def on_faces(self, per_family: Sequence[Array]) -> Array:
        """From one array per axis, for each cell's upper face."""
        seams = [np.take(np.broadcast_to(per_family[axis], self.shape), -1, axis) for axis in self._seams]
        first, last = self.strides[0], self.strides[0] + self.ndim * self.size
        values = aligned_empty(last + sum(seam.size for seam in seams), per_family[0].dtype)
        values[:first] = 0
        for axis, slots in enumerate(values[first:last].reshape(-1, *self.shape)):
            assign(slots, per_family[axis]).swapaxes(0, axis)[-1] = 0
        if seams:
            values[last:] = np.concatenate(seams, axis=None)
        return values

    @property
    def face_names(self) -> Array:
        """axis · cells + cell for a cell's upper face, whatever the order in memory. Empty slots hold −1."""
        return self.on_faces(list(np.arange(1, self.ndim * self.size + 1).reshape(-1, *self.shape))) - 1

    @property
    def face_axes(self) -> Array:
        return self.on_faces([np.array(axis) for axis in range(self.ndim)])

    @property
    def _seams(self) -> list[int]:
        return [axis for axis, line in enumerate(self.lines) if line.periodic and line.cells > 1]

    def marginal(self, masses: Array, axes: Sequence[int]) -> Array:
        """Masses (frame, cell) summed over every axis but `axes`."""
        kept, values = range(self.ndim), masses.reshape(-1, *self.shape)
        if is_large(self.size) and len(axes):  # most of the sum is then one pass over a matrix
            first, last = min(min(axes), (self.ndim + 1) // 2), max(max(axes) + 1, self.ndim // 2)
            before, after = math.prod(self.shape[:first]), math.prod(self.shape[last:])
            if before > after:
                kept, values = kept[first:], _column_sums(values.reshape(len(values), before, -1))
            elif after > 1:
                kept, values = kept[:last], _row_sums(values.reshape(-1, after))
            values = values.reshape(-1, *(self.shape[axis] for axis in kept))
        return np.einsum(values, [self.ndim, *kept], [self.ndim, *axes])

    def moments(self, masses: Array) -> tuple[Array, Array]:
        if is_large(self.size) and self.ndim > 1:
            return self._moments_by_halves(np.asarray(masses, float))
        rows = np.ascontiguousarray(masses, float).reshape(len(masses), -1, self.shape[-1])
        return _moments(rows, self._row_centres, self.lines[-1].centres)

    def _moments_by_halves(self, masses: Array) -> tuple[Array, Array]:
        """One pass gives the marginals of the earlier and of the later axes, and the products between the two."""
        earlier, later = self._halves
        matrix, middle = masses.reshape(len(masses), earlier.size, later.size), later.bounds.mean(axis=1)
        factors = np.vstack([np.ones(later.size), (later.flat_points - middle).T])
        sums = np.empty((len(factors), len(masses), earlier.size))

        def add_up(rows: slice) -> Array:
            sums[..., rows] = [matrix[:, rows] @ factor for factor in factors]
            return np.ones(rows.stop - rows.start) @ matrix[:, rows]

        second_mean, second = later.moments(sum_ranges(add_up, earlier.size, later.size))
        first_mean, first = earlier.moments(sums[0])
        centred = sums[1:] - sums[0] * (second_mean - middle).T[..., None]
        mixed = centred.swapaxes(0, 1) @ (earlier.flat_points - first_mean[:, None])
        return np.hstack([first_mean, second_mean]), np.block([[first, mixed.swapaxes(1, 2)], [mixed, second]])

    @cached_property
    def _halves(self) -> tuple["Lattice", "Lattice"]:
        return self.of_axes(range(self.ndim // 2)), self.of_axes(range(self.ndim // 2, self.ndim))

    @cached_property
    def _row_centres(self) -> Array:
        """(row, axis): all but the last coordinate of each row of cells along the last axis."""
        others = np.meshgrid(*(line.centres for line in self.lines[:-1]), indexing="ij")
        return np.stack(others, axis=-1).reshape(-1, self.ndim - 1) if others else np.zeros((1, 0))


def _row_sums(matrix: Array) -> Array:
    ones = np.ones(matrix.shape[1])
    return np.concatenate(in_ranges(lambda rows: matrix[rows] @ ones, *matrix.shape))


def _column_sums(matrices: Array) -> Array:
    ones = np.ones(matrices.shape[1])
    return sum_ranges(lambda rows: ones[rows] @ matrices[:, rows], *matrices.shape[1:])


@kernel
def _moments(masses: Array, row_centres: Array, x: Array) -> tuple[Array, Array]:
    """Of masses (frame, row, cell). The mean is found first, so that the covariance loses no digits."""
    frames, rows, last = len(masses), len(row_centres), row_centres.shape[1]
    means, covariances = np.zeros((frames, last + 1)), np.zeros((frames, last + 1, last + 1))
    totals, offsets = np.empty(rows), np.empty(len(x))
    for frame in range(frames):
        mean, covariance = means[frame], covariances[frame]
        for row in range(rows):
            total = first = 0.0
            for i in range(len(x)):
                total += masses[frame, row, i]
                first += masses[frame, row, i] * x[i]
            totals[row] = total
            mean[last] += first
            for a in range(last):
                mean[a] += total * row_centres[row, a]
        for i in range(len(x)):
            offsets[i] = x[i] - mean[last]
        for row in range(rows):
            first = second = 0.0
            for i in range(len(x)):
                first += masses[frame, row, i] * offsets[i]
                second += masses[frame, row, i] * offsets[i] * offsets[i]
            covariance[last, last] += second
            for a in range(last):
                covariance[last, a] += first * (row_centres[row, a] - mean[a])
                for b in range(a + 1):
                    covariance[a, b] += totals[row] * (row_centres[row, a] - mean[a]) * (row_centres[row, b] - mean[b])
        for a in range(last + 1):
            for b in range(a):
                covariance[b, a] = covariance[a, b]
    return means, covariances
