"""Triangles or tetrahedra, with a cell round each vertex."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise, permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.errors import InputError
from fpsolve.mesh.bisection import bisect_jumps, bounded
from fpsolve.mesh.cleaning import SAME, Cleaned, Seams, clean
from fpsolve.mesh.faceting import missing_area, missing_volume
from fpsolve.mesh.graph import components, distinct_pairs
from fpsolve.mesh.simplices import (
    MIDPOINTS,
    PIECES,
    checked,
    count_simplices,
    dimension,
    facets_of,
    guess_kind,
    measures_of,
    neighbours,
    unique_rows,
)
from fpsolve.mesh.solids import with_centres
from fpsolve.mesh.space import Boundary, CellFunction, Diamonds, PointFunction, Space
from fpsolve.mesh.tiles import Simplices, Tiles
from fpsolve.mesh.upwind_stencil import StencilRows
from fpsolve.runtime.arrays import Array, batches
from fpsolve.runtime.machine import require_memory

WHOLE_BOUNDARY = "all"
MAX_ELEMENTS = 50_000_000
BYTES_PER_SIMPLEX = {2: 900, 3: 1500}  # by dimension, for a run
_FIRST_TRIES = 12  # of the simplices whose centres are nearest to a point
_SAMPLES = 96  # in each corner of a simplex, for the mean over a cell

Boundaries = Mapping[str, Array | Mapping[str, Array] | Callable[..., Any]]


def require_room(cells: int) -> None:
    """Refuses a mesh of so many cells if it is past the limit, or would not fit in memory."""
    if cells > MAX_ELEMENTS:
        raise InputError(f"its {cells:,} cells are more than the limit of {MAX_ELEMENTS:,}")
    require_memory(cells * BYTES_PER_SIMPLEX[2], f"{cells:,} cells", "")


class Mesh(Space):
    """A domain of triangles or tetrahedra, in a plane, on a surface or in space.

    Each vertex i is a cell of the finite-volume method, with an equal share of the volume of each simplex round it.
    Mass crosses the faces of the vertices' Voronoi cells, by a two-point flux with the transmissibility

        T_ij = area of the face between i and j / |x_i − x_j| ≥ 0.

    The method is of second order, however skewed the simplices are.

    Parameters
    ----------
    points : array_like, shape (point, axis)
        Two or three coordinates each. Those that no cell uses are dropped.
    cells : array_like or dict
        Rows of point numbers from 0, or a dictionary of such rows by kind: "triangle", "quad", "polygon", "tetra",
        "hexahedron", "wedge", "pyramid", "triangle6" and so on, with the nodes in VTK's order. Each is cut into
        simplices.
    boundaries : dict, optional
        By name: rows of facets, a dictionary of such rows by kind, or a function of the coordinates that is true on
        them. The kind "vertex" is a node set, which stands for the boundary facets between its points.
    seams : {"join", "wall"}, optional
        Where cells touch but have points of their own: whether to merge those points, or to leave a wall.
    file : str, optional
        The file that it came from, for a result to name.

    Attributes
    ----------
    points, simplices, volumes : ndarray
        The vertices; the triangles or tetrahedra; and the volume of each vertex's cell.
    boundaries : dict
        The facets of each named boundary.
    kept : ndarray
        The numbers of the given points that remain.

    Raises
    ------
    InputError
        If the cells are malformed, tangled or too many, or if the mesh seems to have a slit and `seams` is not given.

    Examples
    --------
    >>> corners = [(0, 0), (2, 0), (2, 1), (0, 1)]
    >>> mesh = fp.Mesh(corners, {"quad": [(0, 1, 2, 3)]}, {"left": lambda x, y: x == 0})
    >>> mesh
    <Mesh: 4 vertices of 2 triangles>
    >>> print(mesh.volumes.sum().round(9), mesh.boundaries["left"].shape)
    2.0 (1, 2)
    """

    kind, is_vertex_centred = "mesh", True

    def __init__(
        self,
        points: ArrayLike,
        cells: ArrayLike | Mapping[str, ArrayLike],
        boundaries: Boundaries | None = None,
        *,
        seams: Seams | None = None,
        file: str | None = None,
    ) -> None:
        given = np.asarray(points)
        if given.ndim != 2 or given.shape[1] not in (2, 3) or given.dtype.kind not in "iuf":
            raise InputError("the points must be rows of 2 or 3 numbers")
        given = given.astype(float)
        blocks = {}
        if isinstance(cells, Mapping):
            blocks = {kind: checked(rows, len(given), "the cells") for kind, rows in cells.items()}
        elif len(rows := checked(cells, len(given), "the cells")):
            blocks = {guess_kind(given, rows): rows}
        require_room(sum(count_simplices(kind, rows) for kind, rows in blocks.items()))
        cleaned = clean(given, blocks, seams)
        vertices, simplices = cleaned.points[cleaned.kept], cleaned.simplices
        if not len(simplices):
            raise InputError("every cell has collapsed to a line or a point")
        span = np.ptp(vertices, axis=0)
        if not 1e-60 < span.max() < 1e60:
            raise InputError(f"its size, {span.max():.3g}, is beyond double precision; scale it")
        is_flat = simplices.shape[1] == 3 and (len(span) == 2 or span[2] <= SAME * span.max())
        if not is_flat and len(span) == 2:
            raise InputError("tetrahedra need three coordinates")
        self._set(vertices[:, : 2 if is_flat else 3], simplices, {})
        self.file, self.kept, self.given_count = file, cleaned.kept[cleaned.kept < len(given)], len(given)
        self._sources, self._parents = cleaned.kept, cleaned.solids.parents if cleaned.solids else []
        if self.measures.sum() < 1e-12 * span.max() ** self.dimension:
            raise InputError(f"its cells have no {'area' if self.dimension == 2 else 'volume'}")
        for name, part in (boundaries or {}).items():
            self.boundaries[str(name).replace("/", "_")] = self._facets(str(name), part, cleaned)

    @classmethod
    def of_clean(cls, points: Array, simplices: Array, boundaries: Mapping[str, Array], links: Any = None) -> Mesh:
        mesh = cls.__new__(cls)
        mesh._set(points, simplices, boundaries)
        if links:  # as a result stored them
            mesh.links = links
        return mesh

    def _set(self, points: Array, simplices: Array, boundaries: Mapping[str, Array]) -> None:
        self._points, self.simplices, self.boundaries = np.ascontiguousarray(points), simplices, dict(boundaries)
        self.file, self.kept, self.given_count = None, np.arange(len(points)), len(points)
        self._sources, self._parents = self.kept, []
        self.measures = measures_of(self._points, simplices)

    def _facets(self, name: str, part: Any, cleaned: Cleaned) -> Array:
        if callable(part):
            return self._boundary_among(np.broadcast_to(part(*self.centres), self.size).astype(bool))
        what, found = f"the facets of '{name}'", [np.empty((0, self.dimension), int)]
        if not isinstance(part, Mapping):
            rows = checked(part, self.given_count, what)
            part = {"polygon" if rows.shape[1] > 2 else "line": rows}
        for kind, given in part.items():
            rows = checked(given, self.given_count, what)
            if dimension(kind) == 0:
                chosen = np.zeros(self.given_count)
                chosen[cleaned.merged[rows]] = 1
                found.append(self._boundary_among(self.on_cells(chosen) == 1))
            elif dimension(kind) == self.dimension - 1:
                found.append(cleaned.facets(kind, rows))
            else:
                raise InputError(f"{what} need {self.dimension} points each")
        facets = np.vstack(found)
        facets = facets[unique_rows(np.sort(facets))]
        return facets[(np.diff(np.sort(facets), prepend=-1) > 0).all(axis=1)]

    def _boundary_among(self, chosen: Array) -> Array:
        return self.boundary_facets[chosen[self.boundary_facets].all(axis=1)]

    def __repr__(self) -> str:
        return f"<Mesh: {self.describe()}>"

    def describe(self) -> str:
        kind = "tetrahedra" if self.dimension == 3 else "triangles"
        where = " on a surface" if self.is_surface else ""
        return f"{self.size:,} vertices of {len(self.simplices):,} {kind}{where}"

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "y", "z")[: self._points.shape[1]]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._points),)

    @property
    def dimension(self) -> int:
        return self.simplices.shape[1] - 1

    @property
    def extent(self) -> tuple[int, ...]:
        return (math.ceil(self.size ** (1 / self.dimension)),) * self.dimension

    @cached_property
    def volumes(self) -> Array:
        return np.maximum(self.to_vertices(self.measures), 1e-14 * self.measures.mean())

    @cached_property
    def faces(self) -> tuple[Array, Array]:
        return np.zeros(self.size + 1, np.int32), np.zeros(self.size + 1, np.int32)

    @property
    def points(self) -> Array:
        return self._points

    @property
    def centres(self) -> list[Array]:
        return list(self._points.T)

    @property
    def places(self) -> Array:
        return self._points.T

    @property
    def bounds(self) -> Array:
        return np.column_stack([self._points.min(axis=0), self._points.max(axis=0)])

    @property
    def cell_size(self) -> float:
        return float(self.volumes @ self.volumes ** (1 / self.dimension) / self.volumes.sum())

    @property
    def widest_cells(self) -> Array:
        return np.full(self.ndim, 2 * self.cell_size)

    @cached_property
    def is_connected(self) -> bool:
        return not components(*self.links[:2], self.size).any()

    @cached_property
    def is_convex(self) -> bool:
        from scipy.spatial import ConvexHull

        if self.is_surface or not self.is_connected:
            return False
        return bool(self.boundary_measure <= (1 + 1e-9) * ConvexHull(self._points).area)  # in a plane, its perimeter

    @cached_property
    def missing_shares(self) -> Array:
        missing = np.zeros(self.size)
        if self.is_surface:
            missing += self.to_vertices(missing_area(self._points, self.simplices))
        if len(self.boundary_facets):
            missing += self.to_vertices(missing_volume(self._points, self.boundary_facets), self.boundary_facets)
        return missing / self.volumes

    @property
    def sides(self) -> list[Boundary]:
        return [Boundary(name) for name in dict.fromkeys([*self.boundaries, WHOLE_BOUNDARY])]

    def boundary(self, name: str) -> Array:
        """Its facets."""
        return self.boundaries.get(name, self.boundary_facets)

    def face_factors(self, diffusion: float) -> tuple[Array, Array, tuple[Array, Array]]:
        below, above, weights = self.links
        forward, backward = (self.on_faces([diffusion * weights / self.volumes[ends]]) for ends in (below, above))
        return forward, backward, (below.astype(np.int32), above.astype(np.int32))

    @cached_property
    def face_names(self) -> Array:
        return np.arange(len(self.faces[0]) + len(self.links[0]))

    @property
    def face_axes(self) -> Array:
        return np.zeros_like(self.face_names)

    def diamonds(self, faces: Array) -> Diamonds:
        below, above, weights = (part[faces - len(self.faces[0])] for part in self.links)
        volumes = weights * np.sum((self._points[above] - self._points[below]) ** 2, axis=1)
        return Diamonds(below, above, volumes, np.full(len(faces), 0.5))

    def segments(self) -> Iterator[tuple[list[Array], list[Array], Array, Array]]:
        below, above, _ = self.links
        yield [x[below] for x in self.centres], [x[above] - x[below] for x in self.centres], below, above

    def on_faces(self, per_family: Sequence[Array]) -> Array:
        return np.append(np.zeros(len(self.faces[0]), per_family[0].dtype), per_family[0])

    def upwind_stencil(self, is_open: Array) -> StencilRows:
        """The density behind a vertex is that ahead of it, less twice the rise that its gradient gives."""
        from scipy.sparse import csr_array, diags_array, eye_array, vstack

        slots, corners = np.flatnonzero(is_open), self.dimension + 1
        below, above, _, _ = self.diamonds(slots)
        pairs = np.repeat(self.simplices, corners, axis=1).ravel(), np.tile(self.simplices, corners).ravel()
        identity, steps = eye_array(self.size, format="csr"), self._points[above] - self._points[below]
        behind, beyond = identity[above], identity[below]
        for axis in range(self.ndim):
            shares = np.tile(self.basis_gradients[..., axis] * self.measures[:, None] / corners, corners).ravel()
            derivative = csr_array((shares / self.volumes[pairs[0]], pairs), (self.size, self.size))
            behind = behind - diags_array(2 * steps[:, axis]) @ derivative[below]
            beyond = beyond + diags_array(2 * steps[:, axis]) @ derivative[above]
        return StencilRows.of([], slots, below, above, vstack([behind, beyond], "csr"))

    def open_shares(self, inside: Array, faces: Array, multipliers: Array) -> Array:
        shares = (inside[self.links[0]] & inside[self.links[1]]).astype(float)
        shares[faces - len(self.faces[0])] *= multipliers
        return shares[None]

    def components(self, inside: Array) -> Array:
        below, above, _ = self.links
        joined = inside[below] & inside[above]
        return components(below[joined], above[joined], self.size)

    def boundary_faces(self, boundary: Boundary) -> tuple[Array, Array]:
        """Each facet has a face for each of its corners."""
        facets = self.boundary(boundary.name)
        return facets.ravel(), np.repeat(measures_of(self._points, facets) / self.dimension, self.dimension)

    def boundary_points(self, boundary: Boundary, shares: Array | None = None) -> list[Array]:
        facets, count = self.boundary(boundary.name), self.dimension
        if shares is None:
            return [x[facets.ravel()] for x in self.centres]
        # Uniform in the facet, with the largest barycentric weight given to the face's own corner.
        weights = np.diff(np.sort(shares[:, : count - 1]), prepend=0, append=1)
        weights = np.take_along_axis(weights, (weights.argmax(axis=1)[:, None] + np.arange(count)) % count, 1)
        turned = np.stack([np.roll(facets, -corner, axis=1) for corner in range(count)], axis=1).reshape(-1, count)
        return [x[turned] @ weights.T for x in self.centres]

    def on_cells(self, values: Array) -> Array:
        return with_centres(values, self._parents)[self._sources] if len(values) == self.given_count else values

    def elements(self) -> tuple[Array, Array]:
        return self._points, self.simplices

    def has_cells_of(self, other: Space) -> bool:
        return (
            self.points.shape == other.points.shape
            and np.allclose(self.points, other.points, rtol=0, atol=1e-9 * self.cell_size)
            and np.allclose(self.volumes, other.volumes, rtol=1e-6, atol=0)
        )

    def contains(self, points: Array) -> Array:
        return self.find(points)[2] <= 1e-6 * self.cell_size

    def histogram(self, points: Array) -> tuple[Array, Array]:
        """Each is shared among the corners of its simplex."""
        corners, weights, distances = self.find(points)
        return np.bincount(corners.ravel(), weights.ravel(), self.size), self.is_far(corners, distances)

    def is_far(self, corners: Array, distances: Array) -> Array:
        """For what `find` gives: whether a point is farther off the mesh than a curved shape would put it."""
        return distances > 0.3 * np.ptp(self._points[corners], axis=1).max(axis=1)

    def point_shares(self, point: Array, *, smooth: bool = False) -> Array:
        shares, (is_outside,) = self.histogram(point[None])
        if is_outside:
            raise InputError(f"lies {self.find(point[None])[2][0]:.3g} away from the mesh")
        return shares

    def cut_cells(self, function: PointFunction) -> Array:
        """The corners of the simplices along whose edges it jumps."""
        below, above, numbers = self.edges

        def at(edges: Array, shares: Array) -> Array:
            return bounded(function(self.between(below[edges], above[edges], shares)))

        values = bounded(function(self.centres))
        edges = bisect_jumps(at, values[below], values[above], 1e-9 * np.abs(values[below]), halvings=20).segments
        return np.unique(self.simplices[np.isin(numbers, edges).any(axis=1)])

    def cell_means(self, function: CellFunction, cells: Array, *, roughly: bool = False) -> Array:
        """Over the barycentric dual cells: in each simplex, where the vertex has the greatest weight."""
        count, places, sums = self.dimension + 1, np.full(self.size, -1), np.zeros(len(cells))
        places[cells] = np.arange(len(cells))
        simplices, corners = np.nonzero(places[self.simplices] >= 0)
        orders = [(0, *order) for order in permutations(range(1, count))]
        seeds = -np.sort(-np.random.default_rng(0).dirichlet(np.ones(count), _SAMPLES // len(orders)))
        weights = seeds[:, orders].reshape(-1, count)
        for batch in batches(np.arange(len(simplices)), 4000):
            turned = self.simplices[simplices[batch, None], (corners[batch, None] + np.arange(count)) % count]
            rows = places[turned[:, 0]]
            means = function([x[turned] @ weights.T for x in self.centres], rows).mean(axis=1)
            sums += np.bincount(rows, means * self.measures[simplices[batch]] / count, len(cells))
        return sums / self.volumes[cells]

    def tiles_between_centres(self) -> Tiles:
        return Simplices(self.centres, self.simplices, self.measures)

    def tiles_of_cells(self, names: Collection[str], boundary: Boundary | None = None) -> Tiles:
        if not boundary:
            return self.tiles_between_centres()
        facets = self.boundary(boundary.name)
        return Simplices(self.centres, facets, measures_of(self._points, facets))

    def scatter(self, shares: Array) -> tuple[Array, Array]:
        corners = self.simplices[(shares[:, 0] * len(self.simplices)).astype(int)]
        return self._points[corners].mean(axis=1), corners

    def describe_cell(self, cell: int) -> str:
        return ", ".join(f"{name} = {x:.6g}" for name, x in zip(self.names, self._points[cell], strict=True))

    def between(self, first: Array, second: Array, share: Array | float) -> list[Array]:
        return [x[first] + share * (x[second] - x[first]) for x in self.centres]

    def interpolator(self, points: Array) -> Callable[[Array], Array]:
        if np.array_equal(points, self._points):
            return lambda values: values
        if "refined" in vars(self) and np.array_equal(points, self.refined.points):
            return self.on_refined
        return partial(_weighted_sums, *self.find(points)[:2])

    def moments(self, masses: Array) -> tuple[Array, Array]:
        mean = masses @ self._points
        offsets = (self._points - centre for centre in mean)
        return mean, np.array([(offset.T * frame) @ offset for offset, frame in zip(offsets, masses, strict=True)])

    def to_vertices(self, values: Array, pieces: Array | None = None) -> Array:
        """The value of each simplex, or of each of some other `pieces`, in equal shares to its corners."""
        pieces = self.simplices if pieces is None else pieces
        return np.bincount(pieces.ravel(), np.repeat(values / pieces.shape[1], pieces.shape[1]), self.size)

    def net_inflows(self, below: Array, above: Array, vectors: Array) -> Array:
        """(vertex, axis): the sum of the vectors on the edges that end there, less those on the edges that start."""
        return np.column_stack([np.bincount(above, x, self.size) - np.bincount(below, x, self.size) for x in vectors.T])

    @cached_property
    def boundary_facets(self) -> Array:
        """The facets of the whole boundary."""
        return facets_of(self.simplices)[neighbours(self.simplices) < 0]

    @property
    def boundary_measure(self) -> float:
        """The boundary's length, or in a solid its area. Both lips of a slit count."""
        return float(measures_of(self._points, self.boundary_facets).sum())

    @cached_property
    def edges(self) -> tuple[Array, Array, Array]:
        """Their two ends, and (simplex, pair of `MIDPOINTS`) the edge."""
        first, second = np.transpose(MIDPOINTS[self.dimension + 1])
        return distinct_pairs(self.simplices[:, first], self.simplices[:, second], self.size)

    @cached_property
    def links(self) -> tuple[Array, Array, Array]:
        """The vertices whose Voronoi cells touch, and that face's area over their distance."""
        return self.links_in(None)

    def links_in(self, metrics: Array | None) -> tuple[Array, Array, Array]:
        """The same where lengths are measured by these `metrics` (vertex, axis, axis)."""
        if self.dimension == 2:
            from fpsolve.mesh.delaunay import triangle_faces

            first, second, shares = triangle_faces(self._points, self.simplices, metrics)
        else:
            from fpsolve.mesh.voronoi import tetrahedron_faces

            first, second, shares = tetrahedron_faces(self._points, self.simplices, self.edges[:2], metrics)
        below, above, pairs = distinct_pairs(first, second, self.size)
        weights = np.bincount(pairs, shares) * (below != above)
        totals = np.bincount(below, weights, self.size) + np.bincount(above, weights, self.size)
        real = weights > 1e-8 * np.minimum(totals[below], totals[above]) * (1e-4 if self.dimension == 2 else 1)
        return below[real].astype(np.int32), above[real].astype(np.int32), weights[real]

    @cached_property
    def basis_gradients(self) -> Array:
        """(simplex, corner, axis): of the function that is 1 at that corner and 0 at the others. A sliver's are 0."""
        arms = self._points[self.simplices[:, 1:]] - self._points[self.simplices[:, :1]]
        solid = self.measures > 1e-7 * np.linalg.norm(arms, axis=2).max(axis=1) ** self.dimension
        others = np.zeros_like(arms)
        others[solid] = np.linalg.solve(arms[solid] @ arms[solid].mT, arms[solid])
        return np.concatenate([-others.sum(axis=1, keepdims=True), others], axis=1)

    def gradient(self, values: Array) -> Array:
        """The mean of those of the simplices round each vertex."""
        within = np.einsum("sc,sca->as", values[self.simplices], self.basis_gradients) * self.measures
        return np.column_stack([self.to_vertices(part) for part in within]) / self.volumes[:, None]

    @cached_property
    def refined(self) -> Mesh:
        """With a vertex more in the middle of each edge. The old vertices come first."""
        below, above, numbers = self.edges
        keys, boundaries = below * self.size + above, {}
        for name, facets in self.boundaries.items():
            ends = np.sort(facets[:, MIDPOINTS[self.dimension]])
            wanted = ends[..., 0] * self.size + ends[..., 1]
            found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            middles = np.where(keys[found] == wanted, self.size + found, ends[..., 0])
            boundaries[name] = np.hstack([facets, middles])[:, PIECES[self.dimension]].reshape(-1, self.dimension)
        simplices = np.hstack([self.simplices, self.size + numbers])[:, PIECES[self.dimension + 1]]
        return Mesh.of_clean(self.on_refined(self._points), simplices.reshape(-1, self.dimension + 1), boundaries)

    def subdivide(self, values: Array, parts: int) -> tuple[Mesh, Array]:
        return self.refined, self.on_refined(values)

    def on_refined(self, values: Array) -> Array:
        return np.concatenate([values, (values[self.edges[0]] + values[self.edges[1]]) / 2])

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._points[self.simplices].mean(axis=1), balanced_tree=False)

    @cached_property
    def _reach(self) -> float:
        """Beyond this distance from its centre, a point `is_far` from any simplex."""
        return 1.6 * float(np.linalg.norm(self._points[self.simplices] - self._tree.data[:, None], axis=2).max())

    def find(self, points: Array) -> tuple[Array, Array, Array]:
        """As `locate`; but for points left off the mesh, as beside long thin simplices, it tries ever more."""
        corners, weights, distances = self.locate(points)
        for tried, tries in pairwise((_FIRST_TRIES, 100, 2000, len(self.simplices))):
            allowed = 0.05 if self.is_surface else 1e-6
            off = np.flatnonzero(distances > allowed * self.volumes[corners].min(axis=1) ** (1 / self.dimension))
            if 0 < len(off) * tried <= 2e7:  # more tries are of no use where the next simplex is out of reach
                beyond = self._tree.query(points[off], [tried + 1], distance_upper_bound=self._reach)[0]
                off = off[np.isfinite(beyond[:, 0])]
            if 0 < len(off) * tries <= max(2e7, len(self.simplices)):
                corners[off], weights[off], distances[off] = self.locate(points[off], tries)
        return corners, weights, distances

    def locate(self, points: Array, tries: int = _FIRST_TRIES) -> tuple[Array, Array, Array]:
        """For points (point, axis): the corners of the nearest simplex among a few, their weights, and the distance."""
        points, tries = np.clip(points, -1e150, 1e150), min(tries, len(self.simplices))  # or distances would overflow
        if len(points) > 1 and len(points) * tries > 1 << 19:
            parts = [self.locate(part, tries) for part in batches(points, max(1, (1 << 18) // tries))]
            corners, weights, distances = map(np.concatenate, zip(*parts, strict=True))
            return corners, weights, distances
        near = self._tree.query(points, range(1, tries + 1))[1]
        weights = np.einsum("ptca,pta->ptc", self.basis_gradients[near], points[:, None] - self._tree.data[near])
        weights = np.maximum(weights + 1 / (self.dimension + 1), 0)
        weights /= weights.sum(axis=2, keepdims=True)
        projections = np.einsum("ptc,ptca->pta", weights, self._points[self.simplices[near]])
        distances = np.linalg.norm(projections - points[:, None], axis=2)
        best = np.arange(len(points)), distances.argmin(axis=1)
        return self.simplices[near[best]], weights[best], distances[best]


def _weighted_sums(corners: Array, weights: Array, values: Array) -> Array:
    """A corner with no weight does not count, even if its value is inf or NaN."""
    weights = weights.reshape(*weights.shape, *[1] * (values.ndim - 1))
    return np.sum(np.where(weights > 1e-9, values[corners], 0) * weights, axis=1)
