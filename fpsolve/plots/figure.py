"""The default figure: the density over time, and KL between its bounds."""

import numpy as np
from matplotlib.figure import Figure, SubFigure

from fpsolve.analysis.checks import decay_report
from fpsolve.analysis.report import Report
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
    panels.draw_decay(right.subplots(), result, decay_report(result) if report is None else report)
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
    shown = panels.labelled(result, _telling_frames(result, count))
    if len(result.axes) == 1:
        panels.draw_curves(figure.subplots(), result, shown)
    else:
        rows = 1 + (len(shown) > 2 or (len(result.axes) > 2 and len(shown) > 0))
        panels.draw_tiles(figure, result, [*shown, ("equilibrium", result.equilibrium)], rows)
