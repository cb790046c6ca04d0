"""A field over two axes of a grid: as a rectangle, as a disc, or as a map of the sphere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from fpsolve.generators.domain import Domain
from fpsolve.mesh.coordinates import AZIMUTH, POLAR, RADIUS
from fpsolve.plots.arrows import ARROWS, FAINTEST, even_picks, last_in_each_box
from fpsolve.plots.style import WALL_COLOUR
from fpsolve.runtime.arrays import Array


class GridPicture:
    """Its fields are marginals over the two axes in `view`."""

    def __init__(self, domain: Domain, view: tuple[int, ...]) -> None:
        self._domain, self._view, self._lines = domain, view, [domain.lattice.lines[axis] for axis in view]

    def _project(self, first: Array, second: Array) -> Array:
        """(2, …): where the points with these coordinates are drawn."""
        return np.array(np.broadcast_arrays(first, second))

    @property
    def centres(self) -> Array:
        """(2, first axis, second axis)."""
        return self._project(self._lines[0].centres[:, None], self._lines[1].centres)

    def trace(self, paths: Sequence[Array]) -> list[Array]:
        """Where paths (point, axis) are drawn, with NaN where one goes round a periodic axis."""
        lattice, traced = self._domain.lattice, []
        for path in paths:
            wrapped = lattice.wrap(path)
            laps = np.round((path - wrapped) / lattice.lengths)
            breaks = 1 + np.flatnonzero(np.diff(laps, axis=0).any(axis=1))
            traced.append(np.insert(wrapped, breaks, np.nan, axis=0)[:, self._view])
        return traced

    def values(self, field: Array) -> Array:
        """That of each piece that `draw` draws, in its order."""
        return field.T

    def draw(self, panel: Axes, field: Array, colours: Colormap, low: float, high: float) -> Any:
        self._frame(panel)
        x, y = self._project(self._lines[0].edges, self._lines[1].edges[:, None])
        return panel.pcolormesh(x, y, field.T, cmap=colours, vmin=low, vmax=high, rasterized=True)

    def _frame(self, panel: Axes) -> None:
        """All but the field."""
        (across, up), lattice = self._lines, self._domain.lattice
        panel.set(xlabel=across.name, ylabel=up.name, xlim=across.edges[[0, -1]], ylim=up.edges[[0, -1]])
        most = 3 if {across.name, up.name} <= set("xyz") else 1.5  # other axes may well differ in their units
        if 1 / most < up.length / across.length < most:
            panel.set_aspect("equal")
        if lattice.ndim == 2 and len(closed := self._domain.closed):  # walls thinner than a cell
            axis, i, j = np.unravel_index(lattice.face_names[closed], (2, *lattice.shape))
            panel.plot(across.edges[[i + 1 - axis, i + 1]], up.edges[[j + axis, j + 1]], color=WALL_COLOUR, lw=1.2)

    def arrows(self, panel: Axes, field: Array, weight: Array) -> None:
        """A few arrows of a field (plane, axis), where `weight` is not negligible."""
        shown = weight > FAINTEST * np.nanmax(weight)
        vectors = self._in_picture(np.where(shown[..., None], field[..., self._view], np.nan))
        # Lengths are shares of the panel, since its two axes may differ in scale.
        if (longest := np.nanmax(np.linalg.norm(vectors / self._sides, axis=-1), initial=0)) > 0:
            picks, spacing = self._picks(shown)
            places = np.moveaxis(self.centres, 0, -1)
            style: Any = {"scale": longest / spacing / 1.2, "pivot": "middle", "width": 0.005}
            panel.quiver(*places[picks].T, *vectors[picks].T, angles="xy", scale_units="xy", **style)

    @property
    def _sides(self) -> list[float]:
        return [line.length for line in self._lines]

    def _in_picture(self, vectors: Array) -> Array:
        """From components along the unit vectors of the axes."""
        return vectors

    def _picks(self, shown: Array) -> tuple[tuple[Array, ...], float]:
        """The cells that get an arrow, and their spacing as a share of the panel."""
        rows, spacing = even_picks(shown, ARROWS)
        return np.ix_(*rows), spacing


class _CurvedPicture(GridPicture):
    """Its cells crowd towards a centre or a pole."""

    def _picks(self, shown: Array) -> tuple[tuple[Array, ...], float]:
        places = self.centres[:, shown].T
        spacing = max(np.ptp(places, axis=0).max() / self._sides[0], 0.3) / ARROWS
        return tuple(np.argwhere(shown)[last_in_each_box(places, spacing * self._sides[0])].T), spacing


class _DiscPicture(_CurvedPicture):
    """A radius and an azimuth, as they lie in the plane."""

    _labels = ("x = {} cos {}", "y = {} sin {}")

    def _project(self, first: Array, second: Array) -> Array:
        return np.array([first * np.cos(second), first * np.sin(second)])

    def _frame(self, panel: Axes) -> None:
        across, up = (label.format(*(line.name for line in self._lines)) for label in self._labels)
        panel.set(xlabel=across, ylabel=up, aspect="equal")

    @property
    def _sides(self) -> list[float]:
        return [2 * self._lines[0].edges[-1]] * 2

    def _in_picture(self, vectors: Array) -> Array:
        angles = self._lines[1].centres + np.arctan2(vectors[..., 1], vectors[..., 0])
        return np.moveaxis(self._project(np.linalg.norm(vectors, axis=-1), angles), 0, -1)


class _MeridianPicture(_DiscPicture):
    """A radius and a polar angle, with z upright."""

    _labels = ("x = {} sin {}", "z = {} cos {}")

    def _project(self, first: Array, second: Array) -> Array:
        return super()._project(first, second)[::-1]


class _SpherePicture(_CurvedPicture):
    """A polar angle and an azimuth in Hammer's projection, which shows the whole sphere and keeps areas."""

    def _project(self, first: Array, second: Array) -> Array:
        half = (second - self._lines[1].edges[[0, -1]].mean()) / 2
        scale = np.sqrt(2 / (1 + np.sin(first) * np.cos(half)))
        return np.array([2 * scale * np.sin(first) * np.sin(half), scale * np.cos(first)])

    def _frame(self, panel: Axes) -> None:
        """The ticks name the lines of a graticule: parallels where they meet the edge, and meridians where widest."""
        polar, azimuth = (np.linspace(line.edges[0], line.edges[-1], 65) for line in self._lines)
        parallels, meridians = self._project(polar[::16, None], azimuth), self._project(polar, azimuth[::16, None])
        for x, y in (parallels, meridians):
            panel.plot(x.T, y.T, color="0.6", linewidth=0.4, alpha=0.7)
        panel.set_xticks(meridians[0, ::2, np.sin(polar).argmax()], [f"{angle:.3g}" for angle in azimuth[::32]])
        panel.set_yticks(parallels[1, ::2, 0], [f"{angle:.3g}" for angle in polar[::32]])
        panel.set(xlabel=self._lines[1].name, ylabel=self._lines[0].name, aspect="equal")
        panel.spines[:].set_visible(False)

    @property
    def _sides(self) -> list[float]:
        return [np.ptp(self.centres, axis=(1, 2)).max()] * 2

    def _in_picture(self, vectors: Array) -> Array:
        polar, azimuth = self._lines[0].centres[:, None], self._lines[1].centres
        steps = 1e-6 * vectors / (np.nanmax(np.abs(vectors), initial=0) or 1)
        moved = self._project(polar + steps[..., 0], azimuth + steps[..., 1] / np.sin(polar))
        return np.moveaxis(moved - self.centres, 0, -1)


_BY_ROLES: dict[tuple[str, ...], type[GridPicture]] = {
    (RADIUS, AZIMUTH): _DiscPicture,
    (RADIUS, POLAR): _MeridianPicture,
    (POLAR, AZIMUTH): _SpherePicture,
}


def grid_picture(domain: Domain, view: tuple[int, ...]) -> GridPicture:
    metric = domain.lattice.coordinates
    roles = tuple(metric.roles[axis] for axis in view) if metric else ()
    return _BY_ROLES.get(roles, GridPicture)(domain, view)
