"""The default figure: the density over time, and KL between its bounds."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from fpsolve.analysis.checks import check
from fpsolve.analysis.report import Report
from fpsolve.arrays import Array
from fpsolve.plots import panels
from fpsolve.result import Result


def draw(result: Result, report: Report | None = None) -> Figure:
    views = panels.views(result)
    if not result.frames_done:
        figure = panels.new_figure(result, 1 + 3.6 * len(views), 3.6)
        _draw_densities(figure.add_subfigure(figure.add_gridspec()[0]), result, 0)
        return figure
    figure = panels.new_figure(result, *[(8.4, 3.9), (10, 4.3), (11, 4.3), (11, 4.3)][len(result.axes) - 1])
    halves = figure.add_gridspec(1, 2, width_ratios=[[1, 1.5, 1.75, 1.75][len(result.axes) - 1], 1])
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    _draw_densities(left, result, 5 if len(result.axes) <= 2 else 3)
    panels.draw_decay(right.subplots(), result, report or check(result))
    return figure


def _telling_frames(result: Result, count: int) -> list[int]:
    """The first frame, the last, and others that part the way between them about evenly."""
    if result.frames_done <= count:
        return list(range(result.frames_done))
    way = np.linspace(0, 0.05, result.frames_done)
    for series in (result.l1, np.log1p(result.kl)):
        travelled = np.append(0, np.cumsum(np.abs(np.diff(np.nan_to_num(series)))))
        way += travelled / (travelled[-1] or 1)
    frames = [0]
    for left in range(count - 1, 1, -1):
        goal = way[frames[-1]] + (way[-1] - way[frames[-1]]) / left
        frames.append(int(np.clip(np.abs(way - goal).argmin(), frames[-1] + 1, len(way) - left)))
    return [*frames, len(way) - 1]


def _draw_densities(figure: SubFigure, result: Result, count: int) -> None:
    shown = [(f"$t$ = {result.time[i]:.3g}", result.density[i]) for i in _telling_frames(result, count)]
    if len(result.axes) == 1:
        _draw_lines(figure.subplots(), result, shown)
        return
    shown.append(("equilibrium", result.equilibrium))
    views = panels.views(result)
    rows = 1 if len(shown) == 1 else 2 if len(views) == 2 or len(shown) > 3 else 1
    columns = -(-len(views) * len(shown) // rows)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    tiles = [(view, *frame) for view in views for frame in shown]
    for place, (panel, (view, label, density)) in enumerate(zip(grid, tiles, strict=False)):
        image = panels.draw_map(panel, result, density, view)
        if len(views) == 1 or place < columns:
            panel.set_title(label)
        if len(shown) > 1 and place % columns:
            panel.set_ylabel("")
            panel.tick_params(labelleft=False)
    for spare in grid[len(tiles) :]:
        spare.set_visible(False)
    what = "density" if len(views) == 1 else "marginal density"
    figure.colorbar(image, ax=list(grid), label=f"{what} / its peak", shrink=0.6, aspect=25)


def _draw_lines(panel: Axes, result: Result, shown: list[tuple[str, Array]]) -> None:
    panels.draw_line_setting(panel, result)
    curves = [panels.marginal(result, density, [0]) for _, density in shown]
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.85, len(shown)))
    for (label, _), curve, colour in zip(shown, curves, colours, strict=True):
        panel.plot(result[result.axes[0]], curve, color=colour, linewidth=1.4, label=label)
    # A point start would dwarf everything after it.
    later = max(np.nanmax(curve) for curve in [*curves[1:], result.equilibrium])
    panel.set_ylim(0, 1.05 * min(max([later, *map(np.nanmax, curves)]), 4 * later))
    panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, columnspacing=1)
