"""A field as a picture in a plane. This is the one place where figures tell a grid from a mesh.

A grid shows a marginal over two axes. A mesh shows flat triangles as they are, a surface from two sides, and a solid
in two slices.
"""

from functools import lru_cache
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Colormap, Normalize

from fpsolve.generators.domain import Domain
from fpsolve.mesh.coordinates import AZIMUTH, POLAR, RADIUS
from fpsolve.mesh.simplicial import Mesh
from fpsolve.plots.style import RED, WALL_COLOUR
from fpsolve.runtime.arrays import Array

_ARROWS = 18  # along a side
_FAINTEST = 0.03  # of the greatest weight, below which no arrow is drawn
_TILT, _TURN = np.radians([20, 30])  # of the camera


def picture(domain: Domain, view: tuple[int, ...]) -> "GridPicture | MeshPicture":
    return _mesh_picture(domain.space, view) if isinstance(domain.space, Mesh) else GridPicture(domain, view)


class GridPicture:
    """Its fields are marginals over the two axes in `view`. A radius and an angle are drawn as they lie in space."""

    def __init__(self, domain: Domain, view: tuple[int, ...]) -> None:
        self._domain, self._view, self._lines = domain, view, [domain.lattice.lines[axis] for axis in view]
        roles = [metric.roles[axis] for axis in view] if (metric := domain.lattice.coordinates) else []
        self._angle = roles[1] if roles in ([RADIUS, POLAR], [RADIUS, AZIMUTH]) else None

    def _in_plane(self, first: Array, second: Array) -> list[Array]:
        """(first, second): where the points with these coordinates are drawn."""
        first, second = np.meshgrid(first, second, indexing="ij")
        places = [first * np.cos(second), first * np.sin(second)] if self._angle else [first, second]
        return places[::-1] if self._angle == POLAR else places

    @property
    def centres(self) -> list[Array]:
        return self._in_plane(*(line.centres for line in self._lines))

    def values(self, field: Array) -> Array:
        """That of each piece that `draw` draws, in its order."""
        return field.T

    def draw(self, panel: Axes, field: Array, colours: Colormap, low: float, high: float) -> Any:
        (across, up), lattice = self._lines, self._domain.lattice
        if self._angle:
            labels = [f"{across.name} {name} {up.name}" for name in ("cos", "sin")][
                :: -1 if self._angle == POLAR else 1
            ]
            x, y = self._in_plane(across.edges, up.edges)
            panel.set(xlabel=labels[0], ylabel=labels[1], aspect="equal")
            return panel.pcolormesh(x.T, y.T, field.T, cmap=colours, vmin=low, vmax=high, rasterized=True)
        panel.set(xlabel=across.name, ylabel=up.name, xlim=across.edges[[0, -1]], ylim=up.edges[[0, -1]])
        most = 3 if {across.name, up.name} <= set("xyz") else 1.5  # other axes may well differ in their units
        if 1 / most < up.length / across.length < most:
            panel.set_aspect("equal")
        if lattice.ndim == 2 and len(closed := self._domain.closed):  # walls thinner than a cell
            axis, i, j = np.unravel_index(lattice.face_names[closed], (2, *lattice.shape))
            panel.plot(across.edges[[i + 1 - axis, i + 1]], up.edges[[j + axis, j + 1]], color=WALL_COLOUR, lw=1.2)
        return panel.pcolormesh(across.edges, up.edges, field.T, cmap=colours, vmin=low, vmax=high, rasterized=True)

    def arrows(self, panel: Axes, field: Array, weight: Array) -> None:
        """A few arrows of a field (plane, axis), where `weight` is not negligible."""
        shown = weight > _FAINTEST * np.nanmax(weight)
        vectors = np.where(shown[..., None], field[..., self._view], np.nan)
        if self._angle:
            turned = (vectors[..., 0] + 1j * vectors[..., 1]) * np.exp(1j * self._lines[1].centres)
            vectors = np.stack([turned.real, turned.imag][:: -1 if self._angle == POLAR else 1], axis=-1)
        # Lengths are shares of the panel, since its two axes may differ in scale.
        sides = [2 * self._lines[0].edges[-1] if self._angle else line.length for line in self._lines]
        lengths = np.linalg.norm(vectors / sides, axis=-1)
        if (longest := np.nanmax(lengths, initial=0)) > 0:
            picks, spacing = even_picks(shown, _ARROWS)
            x, y = (each[np.ix_(*picks)].T for each in self.centres)
            style: Any = {"scale": longest / spacing / 1.2, "pivot": "middle", "width": 0.005}
            panel.quiver(x, y, *vectors[np.ix_(*picks)].T, angles="xy", scale_units="xy", **style)


def even_picks(visible: Array, count: int) -> tuple[list[Array], float]:
    """Per axis, about `count` of the rows that hold something visible; and their spacing, as a share of the panel."""
    rows = [np.unique(index) for index in np.nonzero(visible)]
    spacing = max(len(index) / cells for index, cells in zip(rows, visible.shape, strict=True)) / count
    steps = (max(1, round(spacing * cells)) for cells in visible.shape)
    picks = [index[(len(index) - 1) % step // 2 :: step] for index, step in zip(rows, steps, strict=True)]
    return picks, max(spacing, 1 / max(visible.shape))


class MeshPicture:
    """Polygons in a plane, from the farthest to the nearest. Each has the value of a weighted mean of vertices.

    `view` is the two axes of the plane. For a surface, (0, 1) is its front and (0, 2) its back.
    """

    def __init__(self, mesh: Mesh, view: tuple[int, ...]) -> None:
        self._mesh, self.caption = mesh, ""
        if mesh.is_surface:
            self.frame, self.labels = _camera(mesh, view == (0, 1)), ["", ""]
        else:
            self.frame, self.labels = np.eye(mesh.ndim)[list(view)], [mesh.names[axis] for axis in view]
        self.places = mesh.points @ self.frame[:2].T
        if mesh.dimension == 3:
            self._slice(3 - sum(view))
            return
        self.corners, self.weights = mesh.simplices, np.full((len(mesh.simplices), 3), 1 / 3)
        if mesh.is_surface:
            self.corners = self.corners[np.argsort((mesh.points @ self.frame[-1])[self.corners].mean(axis=1))]
        self.polygons = self.places[self.corners]

    def _slice(self, axis: int) -> None:
        """Through the middle, with one triangle or two from each tetrahedron that it cuts."""
        mesh, x = self._mesh, self._mesh.points[:, axis]
        level = x[np.abs(x - mesh.volumes @ x / mesh.volumes.sum()).argmin()]
        heights = x - level + 1e-6 * np.ptp(x) * (1 if level < x.mean() else -1)
        cut = mesh.simplices[(heights[mesh.simplices] > 0).sum(axis=1) % 4 > 0]
        cut = np.take_along_axis(cut, np.argsort(heights[cut], axis=1), axis=1)
        rings = np.array(
            [[(0, 1), (0, 2), (0, 3), (0, 3)], [(0, 2), (0, 3), (1, 3), (1, 2)], [(0, 3), (1, 3), (2, 3), (2, 3)]]
        )
        low, high = (
            np.take_along_axis(cut, rings[(heights[cut] <= 0).sum(axis=1) - 1, :, end], axis=1) for end in (0, 1)
        )
        shares = heights[low] / (heights[low] - heights[high])
        self.corners, self.weights = np.hstack([low, high]), np.hstack([1 - shares, shares]) / 4
        self.polygons = self.places[low] + shares[..., None] * (self.places[high] - self.places[low])
        self.caption = f"{mesh.names[axis]} = {level:.3g}"

    def values(self, field: Array) -> Array:
        return np.einsum("pc,pc...->p...", self.weights, field[self.corners])

    def draw(self, panel: Axes, field: Array, colours: Colormap, low: float, high: float) -> Any:
        style: Any = {"edgecolors": "face", "linewidths": 0.15, "rasterized": True}
        image = PolyCollection(cast(Any, self.polygons), cmap=colours, norm=Normalize(low, high), **style)
        image.set_array(self.values(field))
        panel.add_collection(image)
        (left, bottom), (right, top) = self.places.min(axis=0), self.places.max(axis=0)
        panel.set(xlabel=self.labels[0], ylabel=self.labels[1], xlim=(left, right), ylim=(bottom, top))
        if self._mesh.is_surface or 1 / 6 < (top - bottom) / (right - left) < 6:
            panel.set_aspect("equal")
        if self._mesh.is_surface:
            panel.set_axis_off()
        elif self._mesh.ndim == 2:
            outline = list(self.places[self._mesh.boundary_facets])
            panel.add_collection(LineCollection(outline, colors="0.5", linewidths=0.4))
        if self.caption:
            ground = {"facecolor": "w", "alpha": 0.8, "linewidth": 0, "pad": 1.5}
            panel.text(0.03, 0.03, self.caption, transform=panel.transAxes, fontsize=7, bbox=ground)
        return image

    def arrows(self, panel: Axes, field: Array, weight: Array, *, to_scale: bool = False) -> None:
        """A few arrows of a field (vertex, axis), where `weight` is not negligible and nothing is in front."""
        middles, weights = self.polygons.mean(axis=1), np.nan_to_num(self.values(weight))
        vectors = self.values(field) @ self.frame[:2].T
        spacing = np.ptp(self.places, axis=0).max() / _ARROWS
        boxes = ((middles - middles.min(axis=0)) / spacing).astype(int) @ [1, 4 * _ARROWS]
        picks = len(boxes) - 1 - np.unique(boxes[::-1], return_index=True)[1]
        picks = picks[weights[picks] > _FAINTEST * weights.max()]
        if len(picks) and (longest := np.linalg.norm(vectors[picks], axis=1).max()):
            style: Any = {"scale": longest / spacing / 1.2, "width": 0.015}
            if to_scale:
                style = {"scale": 1, "color": RED, "width": 0.01}
            panel.quiver(*middles[picks].T, *vectors[picks].T, units="inches", angles="xy", scale_units="xy", **style)


_mesh_picture = lru_cache(maxsize=2)(MeshPicture)  # since each frame of a movie needs it


def _camera(mesh: Mesh, is_front: bool) -> Array:
    """Right, up, and towards the camera. A surface that is thin along z is seen from above; others from the side."""
    tilt = np.pi / 2 - _TILT if mesh.lengths[2] < 0.4 * mesh.lengths.max() else _TILT
    side = 1 if is_front else -1
    towards = side * np.array([np.cos(tilt) * np.sin(_TURN), -np.cos(tilt) * np.cos(_TURN), np.sin(tilt)])
    right = side * np.array([np.cos(_TURN), np.sin(_TURN), 0])
    return np.array([right, np.cross(towards, right), towards])
