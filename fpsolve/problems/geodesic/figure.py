"""The figure of a geodesic: a strip of frames, the velocity, and the map as a deformed grid or as paths."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fpsolve.plots import curves, panels
from fpsolve.plots.arrows import even_picks
from fpsolve.plots.drawings import Drawings, labelled, panels_of
from fpsolve.plots.lettering import legend_below
from fpsolve.plots.paths import joined
from fpsolve.plots.pictures import picture
from fpsolve.plots.routes import shortest_paths
from fpsolve.plots.strips import draw_on_a_line, draw_strip, draw_vectors, plane_of_motion
from fpsolve.plots.style import FAINT_COLOURS, RED
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_GRID_LINES = 14  # grid lines across the start's mass
_PATHS = 30
_VISIBLE = 2e-3  # of the peak density


def drawings_of(result: Result) -> Drawings:
    series = labelled(panels_of(result, moments=curves.draw_moments))
    findings = panels_of(result, velocity=draw_velocity, map=draw_transport_map) if result.frames_done else {}
    return Drawings(partial(draw_strip, result, findings.values()), series, 0, findings)


def draw_velocity(result: Result, panel: Axes) -> None:
    draw_vectors(result, panel, "velocity", "$b$")


def draw_transport_map(result: Result, panel: Axes) -> None:
    """Where walls or a mesh may bend the ways that the mass takes, it is those ways."""
    domain = result.sampled_domain
    if len(result.axes) == 1:
        ends = domain.space.bounds[0]
        panel.plot(ends, ends, color="0.6", linewidth=0.6, label="staying put")
        draw_on_a_line(panel, result, result.map, result["ends/initial"], "map $T$")
    else:
        view = plane_of_motion(result, result.frames_done // 2, "velocity")
        panels.draw_map(panel, result, result["ends/target"], view, faint=True)
        may_bend = result.on_mesh or domain.has_walls or len(domain.closed)
        (_draw_paths if may_bend else _draw_deformed_grid)(panel, result, view)
        panel.fill_between([], [], color=FAINT_COLOURS(0.8), linewidth=0, label="target")
        legend_below(panel)
    panel.set_title(f"map $T$;  $W_2^2$ = {result.w2_squared:.5g} ± {result.w2_squared_error:.2g}")


def _draw_paths(panel: Axes, result: Result, view: list[int]) -> None:
    """From starts that are a sample of the mass."""
    domain, masses = result.sampled_domain, (result["ends/initial"] * result.volume).ravel()
    cells = np.unique(np.random.default_rng(0).choice(len(masses), _PATHS, p=masses / masses.sum()))
    paths = shortest_paths(domain, cells, result.map.reshape(len(masses), -1)[cells])
    traced = picture(domain, tuple(view)).trace(paths)
    panel.plot(*joined(traced), color=RED, linewidth=0.7, label="paths of the mass")
    panel.plot(*joined(path[:1] for path in traced), "o", color="0.3", markersize=2, label="start")
    panel.plot(*joined(path[-1:] for path in traced), "o", color=RED, markersize=2.5, label="end")


def _draw_deformed_grid(panel: Axes, result: Result, view: list[int]) -> None:
    """Straight lines over the start, in grey, and their images over the target."""
    lattice = result.sampled_domain.lattice
    lines = [lattice.lines[axis] for axis in view]
    start = panels.marginal(result, result["ends/initial"], view)
    visible = start > _VISIBLE * np.nanmax(start)
    mask = np.where(visible, 1, np.nan)[..., None]
    images = np.stack([panels.marginal(result, result["ends/initial"] * result.map[..., a], view) for a in view], -1)
    images /= mask * start[..., None]
    straight = mask * np.stack(np.meshgrid(*(line.centres for line in lines), indexing="ij"), -1)
    for points, colour, label in ((straight, "0.6", "grid on the start"), (images, RED, "its image")):
        drawn: list[Array] = []
        for axis, picks in enumerate(even_picks(visible, _GRID_LINES)[0]):
            grid_lines = np.moveaxis(points, axis, 0)[picks]
            steps = np.linalg.norm(np.diff(grid_lines, axis=1), axis=-1)
            if np.isfinite(steps).any():  # break a line where the map tears
                grid_lines[:, 1:][steps > 6 * np.nanmedian(steps) + 2 * lattice.cell_size] = np.nan
            drawn.extend(grid_lines)
        panel.plot(*joined(drawn), color=colour, linewidth=0.6, label=label)
