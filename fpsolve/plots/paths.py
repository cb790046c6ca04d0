"""Particles and their paths, over the density."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from fpsolve.arrays import Array
from fpsolve.result import Result

_DOTS, _PATHS, _STRANDS = 300, 4, 16
_TRAIL = 10  # frames
_COLOUR = "#7FE5F0"


def draw_cloud(panel: Axes, result: Result, frame: int, view: Sequence[int]) -> list[Artist]:
    """Some particles at this frame, and the paths of a few up to it. On a line, the histogram of all."""
    if not result.has_particles:
        return []
    if len(view) == 1:
        line = result.landscape.lattice.lines[0]
        edges = np.append(line.edges[: -1 : -(-line.cells // 60)], line.edges[-1])
        shares = np.histogram(result.particles[frame, :, 0], edges)[0] / len(result.particle)
        return [
            panel.stairs(result.attrs["initial_mass"] * shares / np.diff(edges), edges, color="0.45", linewidth=0.6)
        ]
    dots = result.particles[frame, :_DOTS][:, list(view)].T
    is_flow = "particle_log_density" in result  # whole random paths would hide the density
    paths = _paths(result, frame, _STRANDS if is_flow else _PATHS)[1][0 if is_flow else -2 * _TRAIL - 1 :]
    paths = paths[..., list(view)].transpose(2, 0, 1)
    return [
        *panel.plot(*dots, ".", color="w", markersize=1.6, markeredgewidth=0, alpha=0.8),
        *panel.plot(*paths, color=_COLOUR, linewidth=0.6, alpha=0.9),
    ]


def draw_strands(panel: Axes, result: Result, colours: Colormap) -> None:
    """Paths on a line against time, over the density."""
    line, time = result.landscape.lattice.lines[0], result.time
    peaks = np.maximum(result.density.max(axis=1, keepdims=True), 1e-300)
    shares = np.where(result.volume > 0, result.density / peaks, np.nan)
    edges = np.concatenate([time[:1], (time[1:] + time[:-1]) / 2, time[-1:]])
    panel.pcolormesh(edges, line.edges, shares.T, cmap=colours, vmin=0, vmax=1, rasterized=True)
    times, paths = _paths(result, result.frames_done - 1, _STRANDS)
    panel.plot(times, paths[..., 0], color=_COLOUR, linewidth=0.6)
    panel.set(xlabel="time $t$", ylabel=line.name, title="paths over the density / its peak")


def _paths(result: Result, frame: int, count: int) -> tuple[Array, Array]:
    """With a point midway between frames, which is NaN where a path goes round a periodic axis."""
    lattice, x = result.landscape.lattice, result.particles[: frame + 1, :count]
    wraps = (np.abs(np.diff(x, axis=0)) > np.ptp(lattice.bounds, axis=1) / 2) & lattice.periodic
    paths = np.repeat(x, 2, axis=0)[:-1]
    paths[1::2] = np.where(wraps.any(axis=-1, keepdims=True), np.nan, (x[1:] + x[:-1]) / 2)
    return np.interp(np.arange(len(paths)) / 2, np.arange(len(x)), result.time[: len(x)]), paths
