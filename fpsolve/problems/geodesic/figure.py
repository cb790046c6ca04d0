"""The figure of a geodesic: a strip of frames, the velocity, and the map as a deformed grid."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import panels
from fpsolve.plots.pictures import MeshPicture, even_picks, picture
from fpsolve.plots.strips import draw_on_a_line, draw_strip, draw_vectors, plane_of_motion
from fpsolve.plots.style import RED
from fpsolve.results.result import Result

_GRID_LINES = 14  # grid lines across the start's mass
_VISIBLE = 2e-3  # of the peak density


def draw(result: Result) -> Figure:
    return draw_strip(result, draw_velocity, draw_transport_map)


def draw_velocity(result: Result, panel: Axes) -> None:
    draw_vectors(result, panel, "velocity", "$b$")


def draw_transport_map(result: Result, panel: Axes) -> None:
    """On a mesh, the map is arrows from the start to where its mass goes."""
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, result.map, result["ends/initial"], "$T$")
        panel.plot(panel.get_xlim(), panel.get_xlim(), color="0.6", linewidth=0.6)
    elif isinstance(shown := picture(result.sampled_domain, (0, 1)), MeshPicture):
        panels.draw_map(panel, result, result["ends/target"], (0, 1), faint=True)
        shown.arrows(panel, result.map - result.points, result["ends/initial"], to_scale=True)
    else:
        _draw_deformed_grid(panel, result, plane_of_motion(result, result.frames_done // 2, "velocity"))
    panel.set_title(f"map $T$;  $W_2^2$ = {result.w2_squared:.5g} ± {result.w2_squared_error:.2g}")


def _draw_deformed_grid(panel: Axes, result: Result, view: list[int]) -> None:
    """Straight lines over the start, in grey, and their images over the target."""
    lattice = result.sampled_domain.lattice
    lines = [lattice.lines[axis] for axis in view]
    panels.draw_map(panel, result, result["ends/target"], view, faint=True)
    start = panels.marginal(result, result["ends/initial"], view)
    visible = start > _VISIBLE * np.nanmax(start)
    mask = np.where(visible, 1, np.nan)[..., None]
    images = np.stack([panels.marginal(result, result["ends/initial"] * result.map[..., a], view) for a in view], -1)
    images /= mask * start[..., None]
    straight = mask * np.stack(np.meshgrid(*(line.centres for line in lines), indexing="ij"), -1)
    for points, colour in ((straight, "0.6"), (images, RED)):
        for axis, picks in enumerate(even_picks(visible, _GRID_LINES)[0]):
            grid_lines = np.moveaxis(points, axis, 0)[picks]
            steps = np.linalg.norm(np.diff(grid_lines, axis=1), axis=-1)
            if np.isfinite(steps).any():  # break a line where the map tears
                grid_lines[:, 1:][steps > 6 * np.nanmedian(steps) + 2 * lattice.cell_size] = np.nan
            panel.plot(*grid_lines.T, color=colour, linewidth=0.6)
