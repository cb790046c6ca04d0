"""Elements as people bring them, cut into triangles or tetrahedra; and how those adjoin."""

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError

# Each kind's dimension and corners. The names, and the order of the nodes, are VTK's as meshio has them.
_KINDS = {"vertex": (0, 1), "line": (1, 2), "triangle": (2, 3), "quad": (2, 4), "polygon": (2, 0), "tetra": (3, 4)}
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
        raise InputError(f"it has cells of the kind '{kind}'; use triangles, quadrilaterals or tetrahedra")
    return _KINDS[family(kind)][0]


def guess_kind(points: Array, cells: Array) -> str:
    """Four corners make a quadrilateral if they are about flat."""
    if cells.shape[1] == 4 and points.shape[1] == 3:
        arms = points[cells[:, 1:]] - points[cells[:, :1]]
        bulk = np.abs(np.linalg.det(arms)) / (np.linalg.norm(arms, axis=2).prod(axis=1) + 1e-300)
        faces = np.sort(facets_of(cells).reshape(-1, 3), axis=1)
        return "tetra" if len(unique_rows(faces)) < len(faces) or np.median(bulk) > 0.3 else "quad"
    kinds = {3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9", 10: "tetra10"}
    if cells.shape[1] not in kinds:
        raise InputError(f"cells have {cells.shape[1]} nodes each; use triangles, quadrilaterals or tetrahedra")
    if cells.shape[1] > 4:  # the node after the corners must lie between the first two
        first, second, middle = points[cells[:, [0, 1, 3 if cells.shape[1] == 6 else 4]].T]
        if (
            np.median(
                np.linalg.norm(2 * middle - first - second, axis=1) - 0.8 * np.linalg.norm(second - first, axis=1)
            )
            > 0
        ):
            raise InputError(
                f"cells of {cells.shape[1]} nodes must be of second order; hexahedra and prisms are not supported"
            )
    return kinds[cells.shape[1]]


def split(points: Array, kind: str, cells: Array) -> Array:
    """Lines, triangles or tetrahedra. The nodes of second order become vertices, and those of a higher are dropped."""
    nodes, corners = cells.shape[1], _KINDS[family(kind)][1] or cells.shape[1]
    if nodes < corners:
        raise InputError(f"a cell of the kind '{kind}' needs {corners} nodes, not {nodes}")
    if family(kind) == "polygon" and nodes != 4:
        return _fanned(points, cells)
    if family(kind) not in ("quad", "polygon"):
        is_quadratic = corners > 1 and nodes == corners + len(MIDPOINTS[corners])
        return cells[:, PIECES[corners]].reshape(-1, corners) if is_quadratic else cells[:, :corners]
    if nodes == 8:
        return np.vstack(
            [cells[:, [(0, 4, 7), (1, 5, 4), (2, 6, 5), (3, 7, 6)]].reshape(-1, 3), _halved(points, cells[:, 4:])]
        )
    quarters = [(0, 4, 8, 7), (4, 1, 5, 8), (8, 5, 2, 6), (7, 8, 6, 3)]
    return _halved(points, cells[:, quarters].reshape(-1, 4) if nodes == 9 else cells[:, :4])


def _fanned(points: Array, polygons: Array) -> Array:
    """From a corner that sees all the others."""
    fan, polygons = [(0, k, k + 1) for k in range(1, polygons.shape[1] - 1)], polygons.copy()
    spatial, folded = np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), np.arange(len(polygons) * (len(fan) > 1))
    for _ in range(polygons.shape[1]):
        arms = spatial[polygons[folded, 1:]] - spatial[polygons[folded, :1]]
        normals = np.cross(arms[:, :-1], arms[:, 1:])
        total = normals.sum(axis=1, keepdims=True)
        folded = folded[(np.vecdot(normals, total) < -1e-9 * np.vecdot(total, total)).any(axis=1)]
        if not len(folded):
            return polygons[:, fan].reshape(-1, 3)
        polygons[folded] = np.roll(polygons[folded], 1, axis=1)
    raise InputError(f"a polygon of {polygons.shape[1]} corners is too far from convex; save the mesh as triangles")


def _halved(points: Array, quads: Array) -> Array:
    """Along the shorter diagonal, unless that lies outside."""
    a, b, c, d = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))[quads.T]
    first_folds = np.vecdot(np.cross(b - a, c - a), np.cross(c - a, d - a)) <= 0
    second_folds = np.vecdot(np.cross(c - b, d - b), np.cross(d - b, a - b)) <= 0
    is_shorter = np.vecdot(d - b, d - b) < (1 - 1e-9) * np.vecdot(c - a, c - a)
    turned = np.where((first_folds | (is_shorter & ~second_folds))[:, None], np.roll(quads, -1, axis=1), quads)
    return turned[:, [(0, 1, 2), (0, 2, 3)]].reshape(-1, 3)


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


def unique_rows(rows: Array) -> Array:
    """Where each different row first stands, in order."""
    order = np.lexsort(rows.T)
    return np.sort(order[np.append(True, np.diff(rows[order], axis=0).any(axis=1))[: len(rows)]])


def neighbours(simplices: Array) -> Array:
    """(simplex, corner): the simplex beyond the facet opposite that corner, or −1 on the boundary."""
    facets = np.sort(facets_of(simplices).reshape(-1, simplices.shape[1] - 1), axis=1)
    order, beyond = np.lexsort(facets.T), np.full(len(facets), -1)
    same = np.flatnonzero(~np.diff(facets[order], axis=0).any(axis=1))
    beyond[order[same]], beyond[order[same + 1]] = (
        order[same + 1] // simplices.shape[1],
        order[same] // simplices.shape[1],
    )
    return beyond.reshape(simplices.shape)


def facets_of(simplices: Array) -> Array:
    """(simplex, corner, vertex): the facet opposite each corner."""
    corners = range(simplices.shape[1])
    return simplices[:, [[k for k in corners if k != apex] for apex in corners]]
