"""A field on a mesh: flat triangles as they are, a surface lit and from two sides, and a solid in two slices."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Colormap, Normalize

from fpsolve.mesh.simplicial import Mesh
from fpsolve.plots.arrows import ARROWS, FAINTEST, last_in_each_box
from fpsolve.runtime.arrays import Array

_LAMP = np.array([-0.4, 0.5, 0.77])  # to the right, up and towards the camera
_AMBIENT = 0.45  # the light on a face that the lamp only grazes


class MeshPicture:
    """Polygons in a plane, from the farthest to the nearest. Each has the value of a weighted mean of vertices.

    `view` is the two axes of the plane. For a surface, (0, 1) is its front and (0, 2) its back.
    """

    def __init__(self, mesh: Mesh, view: tuple[int, ...], angles: tuple[float, float] | None) -> None:
        self._mesh, self.caption, self.light = mesh, "", np.ones(1)
        if mesh.is_surface:
            self.frame, self.labels = _camera(mesh, angles, view == (0, 1)), ["", ""]
        else:
            self.frame, self.labels = np.eye(mesh.ndim)[list(view)], [mesh.names[axis] for axis in view]
        self.places = mesh.points @ self.frame[:2].T
        if mesh.dimension == 3:
            self._slice(3 - sum(view))
            return
        self.corners, self.weights = mesh.simplices, np.full((len(mesh.simplices), 3), 1 / 3)
        if mesh.is_surface:
            self.corners = self.corners[np.argsort((mesh.points @ self.frame[-1])[self.corners].mean(axis=1))]
            self.light = _light(mesh.points[self.corners] @ self.frame.T)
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
        style: Any = {"edgecolors": "face", "linewidths": 0.15, "antialiased": False, "rasterized": True}
        image = _LitPolygons(cast(Any, self.polygons), cmap=colours, norm=Normalize(low, high), **style)
        image.light = self.light
        image.set_array(self.values(field))
        panel.add_collection(image)
        (left, bottom), (right, top) = self.places.min(axis=0), self.places.max(axis=0)
        panel.set(xlabel=self.labels[0], ylabel=self.labels[1], xlim=(left, right), ylim=(bottom, top))
        if self._mesh.is_surface or 1 / 6 < (top - bottom) / (right - left) < 6:
            panel.set_aspect("equal")
        if self._mesh.is_surface:
            panel.set_axis_off()
            margin = 0.16 * max(right - left, top - bottom)
            panel.set(xlim=(left - margin, right), ylim=(bottom - margin / 2, top))
            self._draw_compass(panel)
        elif self._mesh.ndim == 2:
            outline = list(self.places[self._mesh.boundary_facets])
            panel.add_collection(LineCollection(outline, colors="0.5", linewidths=0.4))
        if self.caption:
            ground = {"facecolor": "w", "alpha": 0.8, "linewidth": 0, "pad": 1.5}
            panel.text(0.03, 0.03, self.caption, transform=panel.transAxes, fontsize=7, bbox=ground)
        return image

    def _draw_compass(self, panel: Axes) -> None:
        """The directions of the axes, in the lower left corner."""
        line = {"arrowstyle": "-", "color": "0.35", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
        style: Any = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "center", "va": "center"}
        for name, direction in zip(self._mesh.names, self.frame[:2].T, strict=True):
            if np.linalg.norm(direction) > 0.3:
                panel.annotate(name, (0.09, 0.09), 15 * direction, size=7, color="0.35", arrowprops=line, **style)

    def trace(self, paths: Sequence[Array]) -> list[Array]:
        """Where paths (point, axis) are drawn, with NaN where a surface hides them."""
        traced = [path @ self.frame[:2].T for path in paths]
        if self._mesh.is_surface:
            from scipy.spatial import KDTree

            tree = KDTree(self.polygons.mean(axis=1))
            depths = self._mesh.points[self.corners].mean(axis=1) @ self.frame[2]
            for path, places in zip(paths, traced, strict=True):
                nearest = depths[tree.query(np.nan_to_num(places), range(1, min(8, len(depths)) + 1))[1]].max(axis=1)
                places[nearest > path @ self.frame[2] + 3 * self._mesh.cell_size] = np.nan
        return traced

    def arrows(self, panel: Axes, field: Array, weight: Array) -> None:
        """A few arrows of a field (vertex, axis), where `weight` is not negligible and nothing is in front."""
        middles, weights = self.polygons.mean(axis=1), np.nan_to_num(self.values(weight))
        vectors = self.values(field) @ self.frame[:2].T
        spacing = np.ptp(self.places, axis=0).max() / ARROWS
        picks = last_in_each_box(middles, spacing)
        picks = picks[weights[picks] > FAINTEST * weights.max()]
        if len(picks) and (longest := np.linalg.norm(vectors[picks], axis=1).max()):
            style: Any = {"scale": longest / spacing / 1.2, "width": 0.015}
            panel.quiver(*middles[picks].T, *vectors[picks].T, units="inches", angles="xy", scale_units="xy", **style)


class _LitPolygons(PolyCollection):
    """Each colour is dimmed by its polygon's `light`, also after a movie has changed the values."""

    light: Array

    def update_scalarmappable(self) -> None:
        super().update_scalarmappable()
        if self.get_array() is not None:
            cast(Array, self.get_facecolor())[:, :3] *= self.light[:, None]


def _light(triangles: Array) -> Array:
    """Lambert's law on the side that faces the camera, for corners (triangle, corner, axis) in its frame."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.copysign(np.linalg.norm(normals, axis=1), normals[:, 2])[:, None]
    return _AMBIENT + (1 - _AMBIENT) * (normals @ _LAMP).clip(0, 1)


def _camera(mesh: Mesh, angles: tuple[float, float] | None, is_front: bool) -> Array:
    """Right, up, and towards the camera, with z upright. A surface that is thin along z is seen from higher up."""
    is_thin = mesh.lengths[2] < 0.4 * mesh.lengths.max()
    elevation, azimuth = np.radians(angles or (40 if is_thin else 20, -60))
    side, level = 1 if is_front else -1, np.array([np.cos(azimuth), np.sin(azimuth)])
    towards = side * np.append(np.cos(elevation) * level, np.sin(elevation))
    right = side * np.array([-level[1], level[0], 0])
    return np.array([right, np.cross(towards, right), towards])
