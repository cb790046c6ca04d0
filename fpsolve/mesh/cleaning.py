"""From the cells that were given to simplices that meet properly, with no spare or repeated points."""

from collections.abc import Mapping
from itertools import combinations
from typing import Literal, NamedTuple, get_args

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.graph import components
from fpsolve.mesh.polygons import describe_place
from fpsolve.mesh.simplices import by_kind, corners_of, dimension, facets_of, family, neighbours, split, unique_rows
from fpsolve.mesh.solids import Tetrahedralisation
from fpsolve.runtime.arrays import Array

SAME = 1e-9  # of the mesh's size; points nearer than this are in one place
_MOST_HANGING = 24  # rounds of splitting

Seams = Literal["join", "wall"]  # what it means where cells touch but have points of their own


class Cleaned(NamedTuple):
    points: Array  # the given ones, and then any that `solids` has added
    kept: Array  # of `points`
    simplices: Array
    merged: Array  # for each of `points`, the one that stands for it
    numbers: Array  # each one's new number, or −1
    solids: Tetrahedralisation | None

    def facets(self, kind: str, rows: Array) -> Array:
        """These sides or faces of the given cells, cut as the cells were, in the new numbers."""
        if self.solids or (self.numbers[rows[:, corners_of(kind, rows).shape[1] :]] < 0).any():
            rows = corners_of(kind, rows)
        if self.solids and rows.shape[1] == 4:
            return self.numbers[self.solids.triangles(self.merged[rows])]
        return self.numbers[split(self.points, kind, rows)]


def clean(points: Array, blocks: Mapping[str, Array], seams: Seams | None) -> Cleaned:
    """Only the cells of the highest dimension count."""
    if not (seams is None or (isinstance(seams, str) and seams in get_args(Seams))):
        raise InputError(f'seams must be "join" or "wall", not {seams!r}')
    top = max((dimension(kind) for kind, cells in blocks.items() if len(cells)), default=0)
    if top < 2:
        raise InputError("it has no triangles, polygons or solid cells")
    blocks = {kind: cells for kind, cells in blocks.items() if len(cells) and dimension(kind) == top}
    unplaced = np.nonzero(~(np.abs(points) < 1e70))[0]
    if len(unplaced) and any(np.isin(cells, unplaced).any() for cells in blocks.values()):
        raise InputError("a point's coordinate is not a finite number below 1e70")
    has_other_solids = top == 3 and any(family(kind) != "tetra" for kind in blocks)
    if top == 3 and (has_other_solids or len(blocks) > 1):  # faces of different orders would not match
        linear = by_kind((kind, corners_of(kind, cells)) for kind, cells in blocks.items())
        blocks = {family(kind): cells for kind, cells in linear.items()}
    simplices = np.vstack([split(points, kind, cells) for kind, cells in blocks.items()])
    if not len(simplices):
        raise InputError("every cell has collapsed to a line or a point")
    merged, solids = _merged(points, simplices, seams, _is_soup(list(blocks.values()))), None
    if has_other_solids:  # only now is it known which faces are shared
        solids = Tetrahedralisation(points, {kind: merged[cells] for kind, cells in blocks.items()})
        points, simplices = solids.points, solids.tetrahedra
        merged = np.append(merged, np.arange(len(merged), len(points)))
    simplices = _without_degenerate(merged[simplices])
    if solids and seams != "wall":
        _require_conforming(points, simplices)
    kept, numbers = np.flatnonzero(np.bincount(simplices.ravel())), np.full(len(points), -1)
    numbers[kept] = np.arange(len(kept))
    simplices = numbers[simplices]
    if top == 2 and len(kept) and seams != "wall":
        simplices = _split_at_hanging_nodes(points[kept], simplices)
    return Cleaned(points, kept, simplices, merged, numbers[merged], solids)


def _merged(points: Array, simplices: Array, seams: Seams | None, is_soup: bool) -> Array:
    """For each point, the one that stands for it.

    Copies are joined, unless they look like a slit. That may or may not be meant, so the user must say.
    """
    joined = _first_copies(points, np.flatnonzero(np.bincount(simplices.ravel())))
    if seams == "join" or np.array_equal(joined, np.arange(len(points))):
        return joined
    if is_soup:
        if seams == "wall":
            raise InputError("each cell has its own points, so a wall cannot be told from a seam; give it some width")
        return joined
    first, second = _subsimplices(simplices, 2).T
    collapsed = joined[first] == joined[second]  # edges of no length, as at a pole
    parted = _first_connected(first[collapsed], second[collapsed], len(points))
    if seams == "wall" or not len(doubled := np.unique(joined[parted != joined])):
        return parted
    if collapsed.any() or not _is_slit(simplices, joined, doubled):  # a seam that ends at a pole is no slit
        return joined
    raise InputError(
        f"it seems to have a slit: cells touch without sharing their points, in {len(doubled):,} places such as "
        f'{describe_place(points[doubled[0]])}. Give seams = "join" if mass crosses there, or seams = "wall" if none '
        "does: under [mesh], or to Mesh or read_mesh"
    )


def _is_slit(simplices: Array, joined: Array, doubled: Array) -> bool:
    """Whether the copies lie side by side along a cut that ends within the mesh.

    Joining a cut from boundary to boundary, as between two pieces or in a ring, lowers Euler's characteristic instead.
    """
    welded = joined[simplices]
    edges = _subsimplices(welded, 2)
    in_line = np.unique(edges[np.isin(edges, doubled).all(axis=1)])
    are_scattered = len(in_line) < 0.9 * len(doubled) or len(doubled) > len(np.unique(welded)) / 4
    if are_scattered or _count_components(simplices) > _count_components(welded):
        return False
    is_closed = (neighbours(_without_degenerate(welded)) >= 0).all()  # a surface, cut open to be given coordinates
    near = np.isin(welded, doubled).any(axis=1)
    return not is_closed and _euler_characteristic(welded[near]) >= _euler_characteristic(simplices[near])


def _subsimplices(simplices: Array, corners: int) -> Array:
    """Their vertices, edges or faces, as rows that may repeat."""
    return simplices[:, list(combinations(range(simplices.shape[1]), corners))].reshape(-1, corners)


def _count_components(simplices: Array) -> int:
    first, second = _subsimplices(simplices, 2).T
    return len(np.unique(components(first, second, simplices.max() + 1)[first]))


def _euler_characteristic(simplices: Array) -> int:
    counts = [len(unique_rows(np.sort(_subsimplices(simplices, k + 1), axis=1))) for k in range(simplices.shape[1])]
    return sum(counts[::2]) - sum(counts[1::2])


def _is_soup(blocks: list[Array]) -> bool:
    """Whether it is a polygon soup: most cells share no point with any other."""
    uses = np.bincount(np.concatenate([cells.ravel() for cells in blocks]))
    return bool(np.concatenate([(uses[cells] == 1).all(axis=1) for cells in blocks]).mean() > 0.5)


def _first_copies(points: Array, used: Array) -> Array:
    from scipy.spatial import KDTree

    places = points[used]
    pairs = KDTree(places, balanced_tree=False).query_pairs(SAME * np.ptp(places, axis=0).max(), output_type="ndarray")
    return _first_connected(used[pairs[:, 0]], used[pairs[:, 1]], len(points))


def _first_connected(first: Array, second: Array, count: int) -> Array:
    """For each point, the lowest that these pairs lead to."""
    labels = components(first, second, count)
    return np.unique(labels, return_index=True)[1][labels]


def _without_degenerate(simplices: Array) -> Array:
    """Without those that have collapsed, or that repeat another."""
    ordered = np.sort(simplices, axis=1)
    whole = np.flatnonzero((ordered[:, 1:] != ordered[:, :-1]).all(axis=1))
    return simplices[whole[unique_rows(ordered[whole])]]


def _split_at_hanging_nodes(points: Array, triangles: Array) -> Array:
    """With each triangle split at any vertex that hangs on one of its sides, which would otherwise be a wall."""
    from scipy.spatial import KDTree

    for _ in range(_MOST_HANGING):
        owners, apexes = np.nonzero(neighbours(triangles) < 0)
        tips, first, second = (triangles[owners, (apexes + k) % 3] for k in range(3))
        if not len(outer := np.union1d(first, second)):
            break
        steps = points[second] - points[first]
        squares = np.vecdot(steps, steps)
        nodes = outer[KDTree(points[outer]).query(points[first] + steps / 2, range(1, min(len(outer), 6) + 1))[1]]
        offsets = points[nodes] - points[first, None]
        shares = np.vecdot(offsets, steps[:, None]) / squares[:, None]
        misses = offsets - shares[..., None] * steps[:, None]
        hangs = (np.vecdot(misses, misses) < 1e-12 * squares[:, None]) & (np.abs(shares - 0.5) < 0.499)
        hangs &= ~(hangs & (nodes == tips[:, None])).any(axis=1, keepdims=True)  # a sliver joins them already
        sides = np.flatnonzero(hangs.any(axis=1))
        if not len(sides := sides[np.unique(owners[sides], return_index=True)[1]]):
            break
        middles = nodes[sides, hangs[sides].argmax(axis=1)]
        triangles[owners[sides]] = np.column_stack([tips[sides], first[sides], middles])
        triangles = np.vstack([triangles, np.column_stack([tips[sides], middles, second[sides]])])
    return triangles


def _require_conforming(points: Array, tetrahedra: Array) -> None:
    """Refuses a facet of the boundary whose centre lies on another, as at the hanging nodes of an octree."""
    from scipy.spatial import KDTree

    if not len(outer := points[facets_of(tetrahedra)[neighbours(tetrahedra) < 0]]):
        return
    centres, sides = outer.mean(axis=1), np.roll(outer, -1, axis=1) - outer
    normals = np.cross(sides[:, 0], sides[:, 1])
    squares = np.vecdot(normals, normals)
    for near in KDTree(centres).query(centres, range(1, min(len(outer), 8) + 1))[1].T:
        offsets = centres[:, None] - outer[near]
        is_level = np.abs(np.vecdot(offsets[:, 0], normals[near])) < 1e-5 * squares[near] ** 0.75
        is_within = np.vecdot(np.cross(sides[near], offsets), normals[near, None]).min(axis=1) > -1e-6 * squares[near]
        if (overlaps := is_level & is_within & (near != np.arange(len(outer)))).any():
            raise InputError(
                f"its cells do not meet face to face at {describe_place(centres[overlaps.argmax()])}, as at a hanging "
                'node. Save a conforming mesh, or give seams = "wall" if no mass crosses there'
            )
