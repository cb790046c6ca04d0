"""The figure of a geodesic: a strip of frames, the velocity, and the map as a deformed grid."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import panels
from fpsolve.plots.paths import even_frames
from fpsolve.plots.pictures import MeshPicture, even_picks, picture
from fpsolve.plots.style import BLUE, RED
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_STRIP = 5  # frames
_GRID_LINES = 14  # grid lines across the start's mass
_VISIBLE = 2e-3  # of the peak density


def draw(result: Result) -> Figure:
    return draw_with(result, [draw_velocity, draw_transport_map])


def draw_with(result: Result, drawings: Sequence[Callable[[Result, Axes], None]]) -> Figure:
    """A strip of frames, and a panel for each of the `drawings`."""
    if not result.frames_done:
        return panels.placeholder(result)
    shown, views = panels.titled_frames(result, even_frames(result.frames_done, _STRIP).tolist()), panels.views(result)
    height = 8.4 / len(drawings)
    figure = panels.new_figure(result, 10, 3.6 if len(result.axes) == 1 else 0.4 + height + 2.1 * len(views))
    if len(result.axes) == 1:
        strip, *others = figure.subplots(1, 1 + len(drawings))
        panels.draw_curves(strip, result, shown)
    else:
        rows = figure.add_gridspec(2, 1, height_ratios=[2.1 * len(views), height])
        panels.draw_tiles(figure.add_subfigure(rows[0]), result, shown, len(views))
        others = list(figure.add_subfigure(rows[1]).subplots(1, len(drawings)))
    for drawing, panel in zip(drawings, others, strict=True):
        drawing(result, panel)
    return figure


def draw_velocity(result: Result, panel: Axes) -> None:
    """The velocity of the middle frame."""
    frame = result.frames_done // 2
    density, velocity = result.read_frame(frame), result.sliceable("velocity")[frame]
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, velocity, density, "$b$")
        panel.axhline(0, color="0.6", linewidth=0.6)
    else:
        view = plane_of_motion(result, frame)
        panels.draw_map(panel, result, density, view, faint=True)
        panels.draw_arrows(panel, result, density[..., None] * velocity, view, density)
    panel.set_title(f"velocity at $t$ = {result.time[frame]:.3g}")


def draw_transport_map(result: Result, panel: Axes) -> None:
    """On a mesh, the map is arrows from the start to where its mass goes."""
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, result.map, result["ends/initial"], "$T$")
        panel.plot(panel.get_xlim(), panel.get_xlim(), color="0.6", linewidth=0.6)
    elif isinstance(shown := picture(result.sampled_domain, (0, 1)), MeshPicture):
        panels.draw_map(panel, result, result["ends/target"], (0, 1), faint=True)
        shown.arrows(panel, result.map - result.points, result["ends/initial"], to_scale=True)
    else:
        _draw_deformed_grid(panel, result, plane_of_motion(result, result.frames_done // 2))
    panel.set_title(f"map $T$;  $W_2^2$ = {result.w2_squared:.5g} ± {result.w2_squared_error:.2g}")


def draw_on_a_line(panel: Axes, result: Result, values: Array, density: Array, label: str) -> None:
    (line,) = result.sampled_domain.lattice.lines
    held = np.where(density > 1e-6 * density.max(), values[:, 0], np.nan)
    panel.plot(line.centres, held, ".", markersize=2, color=BLUE)
    panel.set(xlabel=line.name, ylabel=label, xlim=line.edges[[0, -1]])


def plane_of_motion(result: Result, frame: int) -> list[int]:
    """The two axes along which the mass moves most."""
    if result.on_mesh:
        return [0, 1]
    masses, velocity = result.read_frame(frame) * result.volume, result.sliceable("velocity")[frame]
    energies = np.tensordot(masses, velocity**2, masses.ndim)
    return sorted(np.argsort(-energies, kind="stable")[:2].tolist())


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
