"""Particles and their paths, over the density."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fpsolve.plots.choices import even_frames, is_surface
from fpsolve.plots.lettering import TIME, legend_below
from fpsolve.plots.pictures import picture
from fpsolve.plots.style import DENSITY_COLOURS
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_DOTS, _FEW_PATHS, _MANY_PATHS = 300, 4, 16
_RANDOM_TRAIL, _FLOW_TRAIL, _COLUMNS = 10, 100, 1000  # frames: of a random path, of a flow's, and across a panel
_DOT_STYLE: Any = {"linestyle": "", "marker": ".", "color": "w", "markeredgecolor": "k", "label": "particles"}
_PATH_STYLE: Any = {"color": "#4FD5E8", "label": "paths of a few"}


def cloud_key() -> list[Line2D]:
    """For the legend of a strip of maps."""
    return [Line2D([], [], **_DOT_STYLE | {"markersize": 6, "markeredgewidth": 0.5}), Line2D([], [], **_PATH_STYLE)]


def draw_cloud(panel: Axes, result: Result, frame: int, view: Sequence[int], factor: float = 1) -> list[Artist]:
    """Some particles at this frame, and a few paths up to it. On a line, `factor` times their histogram."""
    if not result.has_particles:
        return []
    if len(view) == 1:
        line = result.sampled_domain.lattice.lines[0]
        edges = np.append(line.edges[: -1 : -(-line.cells // 60)], line.edges[-1])
        shares = np.histogram(result.sliceable("particles")[frame, :, 0], edges)[0] / len(result.particle)
        density = factor * result.attrs["initial_mass"] * shares / np.diff(edges)
        return [panel.stairs(density, edges, color="0.45", linewidth=0.6, label="particles")]
    shown = picture(result.sampled_domain, tuple(view))
    dots = shown.trace([result.sliceable("particles")[frame, :_DOTS]])[0].T
    is_flow = "particle_log_density" in result  # whole random paths would hide the density
    frames = even_frames(frame + 1, _FLOW_TRAIL) if is_flow else np.arange(max(frame - _RANDOM_TRAIL, 0), frame + 1)
    paths = shown.trace(list(_paths(result, frames, _MANY_PATHS if is_flow else _FEW_PATHS)[1].swapaxes(0, 1)))
    size, outline = (2.4, 0.3) if is_surface(result) else (1.6, 0)  # a surface is pale
    return [
        *panel.plot(*dots, markersize=size, markeredgewidth=outline, alpha=0.8, **_DOT_STYLE),
        *panel.plot(*joined(paths), linewidth=0.6, alpha=0.9, **_PATH_STYLE),
    ]


def joined(lines: Iterable[Array]) -> Array:
    """Lines (point, 2) as one (2, point) with breaks, which has one entry in a legend."""
    gap = np.full((1, 2), np.nan)
    return np.vstack([gap, *(np.vstack([line, gap]) for line in lines)]).T


def draw_sample_paths(result: Result, panel: Axes) -> None:
    """Paths on a line against time, over the density."""
    line = result.sampled_domain.lattice.lines[0]
    frames = even_frames(result.frames_done, min(_COLUMNS, max(_COLUMNS**2 // line.cells, _RANDOM_TRAIL)))
    time, density = result.time[frames], result.sliceable("density")[frames]
    shares = np.where(result.volume > 0, density / np.maximum(density.max(axis=1, keepdims=True), 1e-300), np.nan)
    edges = np.concatenate([time[:1], (time[1:] + time[:-1]) / 2, time[-1:]])
    panel.pcolormesh(edges, line.edges, shares.T, cmap=DENSITY_COLOURS, vmin=0, vmax=1, rasterized=True)
    times, paths = _paths(result, frames, _MANY_PATHS)
    panel.plot(*joined(np.column_stack([times, path]) for path in paths[..., 0].T), linewidth=0.6, **_PATH_STYLE)
    panel.set(xlabel=TIME, ylabel=line.name, title="paths over the density / its peak")
    legend_below(panel)


def _paths(result: Result, frames: Array, count: int) -> tuple[Array, Array]:
    """With a point midway between frames, which is NaN where a path goes round a periodic axis."""
    space, x = result.sampled_domain.space, result.sliceable("particles")[frames, :count]
    wraps = (np.abs(np.diff(x, axis=0)) > space.lengths / 2) & space.periodic
    paths = np.repeat(x, 2, axis=0)[:-1]
    paths[1::2] = np.where(wraps.any(axis=-1, keepdims=True), np.nan, (x[1:] + x[:-1]) / 2)
    return np.interp(np.arange(len(paths)) / 2, np.arange(len(x)), result.time[frames]), paths
