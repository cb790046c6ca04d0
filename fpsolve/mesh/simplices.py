"""Elements as people bring them, cut into triangles or tetrahedra; and how those adjoin."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.polygons import halve_quads, triangulate
from fpsolve.mesh.solids import pulled
from fpsolve.runtime.arrays import Array

# Each kind's dimension and corners. The names, and the order of the nodes, are VTK's as meshio has them.
_KINDS = {
    "vertex": (0, 1),
    "line": (1, 2),
    "triangle": (2, 3),
    "quad": (2, 4),
    "polygon": (2, 0),
    "tetra": (3, 4),
    "pyramid": (3, 5),
    "wedge": (3, 6),
    "hexahedron": (3, 8),
}
# By number of corners: the pairs whose midpoints come after them, and the pieces that all these nodes make.
MIDPOINTS = {2: [(0, 1)], 3: [(0, 1), (1, 2), (2, 0)], 4: [(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)]}
PIECES: dict[int, list[tuple[int, ...]]] = {
    2: [(0, 2), (2, 1)],
    3: [(0, 3, 5), (3, 1, 4), (5, 4, 2), (3, 4, 5)],
    4: [(0, 4, 6, 7), (4, 1, 5, 8), (6, 5, 2, 9), (7, 8, 9, 3), (4, 6, 7, 8), (4, 6, 5, 8), (6, 7, 8, 9), (6, 5, 8, 9)],
}


def family(kind: str) -> str:
    """Without the count of nodes: "triangle" for "triangle6"."""
    return kind.rstrip("0123456789")


def dimension(kind: str) -> int:
    if family(kind) not in _KINDS:
        raise InputError(f"it has cells of the kind '{kind}'; the kinds that can be read are {', '.join(_KINDS)}")
    return _KINDS[family(kind)][0]


def node_count(kind: str) -> int:
    """6 for "triangle6", and 3 for "triangle"."""
    return int(kind.removeprefix(family(kind)) or _KINDS[kind][1])


def corners_of(kind: str, cells: Array) -> Array:
    """Without the nodes of a higher order."""
    corners = _KINDS[family(kind)][1] or max(cells.shape[1], 3)
    if cells.shape[1] < corners:
        raise InputError(f"a cell of the kind '{kind}' needs {corners} nodes, not {cells.shape[1]}")
    return cells[:, :corners]


def by_kind(blocks: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """The blocks of each kind and number of nodes as one, under a name such as "polygon5"."""
    kinds = defaultdict(list)
    for kind, rows in blocks:
        if len(rows):
            kinds[f"{family(kind)}{rows.shape[1]}"].append(rows)
    return {kind: np.vstack(parts) if len(parts) > 1 else parts[0] for kind, parts in kinds.items()}


def count_simplices(kind: str, cells: Array) -> int:
    """About how many `split` makes."""
    each = {"pyramid": 2, "wedge": 3, "hexahedron": 6, "polygon": cells.shape[1] - 2}
    return len(cells) * each.get(family(kind), 1)


def guess_kind(points: Array, cells: Array) -> str:
    """From the number of nodes, and where that leaves a choice, from how they lie."""
    nodes = cells.shape[1]
    if nodes == 3:
        return "triangle"
    if nodes == 4:
        if points.shape[1] == 2:
            return "quad"
        faces = np.sort(facets_of(cells).reshape(-1, 3), axis=1)
        return "tetra" if len(unique_rows(faces)) < len(faces) or _is_solid(points, cells) else "quad"
    quadratic = {6: "triangle6", 8: "quad8", 9: "quad9", 10: "tetra10"}
    if nodes in quadratic:  # the node after the corners must lie between the first two
        first, second, middle = points[cells[:, [0, 1, 3 if nodes == 6 else 4]].T]
        offsets = np.linalg.norm(2 * middle - first - second, axis=1)
        if np.median(offsets - 0.8 * np.linalg.norm(second - first, axis=1)) <= 0:
            return quadratic[nodes]
    solids = {5: "pyramid", 6: "wedge", 8: "hexahedron"}
    if nodes in solids and points.shape[1] == 3 and _is_solid(points, cells[:, [0, 1, 2, 3 if nodes == 6 else 4]]):
        return solids[nodes]
    raise InputError(f'cells have {nodes} nodes each; name their kind, as {{"polygon": …}} or {{"hexahedron": …}}')


def _is_solid(points: Array, corners: Array) -> bool:
    """Whether most of these rows of four points are far from flat."""
    arms = points[corners[:, 1:]] - points[corners[:, :1]]
    return bool(np.median(np.abs(np.linalg.det(arms)) / (np.linalg.norm(arms, axis=2).prod(axis=1) + 1e-300)) > 0.3)


def split(points: Array, kind: str, cells: Array) -> Array:
    """Lines, triangles or tetrahedra.

    The nodes of second order become vertices, except in hexahedra, prisms and pyramids. Those of a higher are dropped.
    """
    name, nodes, corners = family(kind), cells.shape[1], corners_of(kind, cells)
    if name == "polygon":
        return triangulate(points, cells)
    if name in ("pyramid", "wedge", "hexahedron"):
        return pulled(points, name, corners)
    if name != "quad":
        count = corners.shape[1]
        is_quadratic = count > 1 and nodes == count + len(MIDPOINTS[count])
        return cells[:, PIECES[count]].reshape(-1, count) if is_quadratic else corners
    if nodes == 8:
        tips = cells[:, [(0, 4, 7), (1, 5, 4), (2, 6, 5), (3, 7, 6)]].reshape(-1, 3)
        return np.vstack([tips, halve_quads(points, cells[:, 4:])])
    quarters = [(0, 4, 8, 7), (4, 1, 5, 8), (8, 5, 2, 6), (7, 8, 6, 3)]
    return halve_quads(points, cells[:, quarters].reshape(-1, 4) if nodes == 9 else corners)


def checked(cells: object, count: int, what: str) -> Array:
    """Rows of indices into `count` points."""
    try:
        rows = np.asarray(cells)
    except ValueError:
        raise InputError(
            f'the rows of {what} differ in length; give each kind apart, as {{"triangle": …, "quad": …}}'
        ) from None
    if rows.ndim != 2 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError(f"{what} must be rows of whole numbers")
    if rows.size and not (rows.min() >= 0 and rows.max() < count):
        raise InputError(f"{what} name points that do not exist; there are {count}, and in Python they count from 0")
    return rows.astype(np.int64)


def measures_of(points: Array, simplices: Array) -> Array:
    """The length, area or volume of each."""
    arms = [points[corners] - points[simplices[:, 0]] for corners in simplices.T[1:]]
    if len(arms) == 1:
        sizes = np.linalg.norm(arms[0], axis=1)
    elif points.shape[1] == 2:
        sizes = np.abs(arms[0][:, 0] * arms[1][:, 1] - arms[0][:, 1] * arms[1][:, 0])
    elif len(arms) == 2:
        sizes = np.linalg.norm(np.cross(*arms), axis=1)
    else:
        sizes = np.abs(np.vecdot(np.cross(*arms[:2]), arms[2]))
    return sizes / math.factorial(len(arms))


def unique_rows(rows: Array) -> Array:
    """Where each different row first stands, in order."""
    order = np.lexsort(rows.T)
    return np.sort(order[np.append(True, np.diff(rows[order], axis=0).any(axis=1))[: len(rows)]])


def neighbours(simplices: Array) -> Array:
    """(simplex, corner): the simplex beyond the facet opposite that corner, or −1 on the boundary."""
    return opposite_facets(simplices) // simplices.shape[1]


def opposite_facets(simplices: Array) -> Array:
    """(simplex, corner): the place in this array at which the next simplex has the same facet, or −1."""
    facets = np.sort(facets_of(simplices).reshape(-1, simplices.shape[1] - 1), axis=1)
    order, beyond = np.lexsort(facets.T), np.full(len(facets), -1)
    same = np.flatnonzero(~np.diff(facets[order], axis=0).any(axis=1))
    first, second = order[same], order[same + 1]
    beyond[first], beyond[second] = second, first
    return beyond.reshape(simplices.shape)


def facets_of(simplices: Array) -> Array:
    """(simplex, corner, vertex): the facet opposite each corner."""
    corners = range(simplices.shape[1])
    return simplices[:, [[k for k in corners if k != apex] for apex in corners]]
