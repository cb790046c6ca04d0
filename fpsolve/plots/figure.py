"""The default figure: the density over time beside its time series, and below them whatever else was found."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from fpsolve.diagnostics.report import Report
from fpsolve.errors import InputError
from fpsolve.plots import curves, findings, measurements, panels, paths
from fpsolve.plots.drawings import Drawing, Drawings
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_ROW = 3.2  # inches, for findings
# By the number of axes: the width and height in inches, and the density's width over that of the time series.
_LAYOUTS = {1: (8.4, 3.9, 1), 2: (10, 4.3, 1.5), 3: (11, 4.3, 1.75), 4: (11, 4.3, 1.75)}
_MANY_AXES = (12, 6.2, 2)
_STRIP = 2.5  # inches, for a row of maps of a marginal


def density_drawings(
    result: Result, report: Report | None, time_series: Sequence[Drawing], leading: int = 1
) -> Drawings:
    """For a density that follows an equation. Its measurements, moments and error follow the `time_series`."""
    measured = measurements.time_series_of(result, report)
    below = measured[max(leading - len(time_series), 0) :]
    time_series = [*time_series, *measured, partial(curves.draw_moments, result), partial(curves.draw_error, result)]
    # On a line, and with no frames, the page's viewer shows the steady state.
    others = findings.drawings_of(result, steady=bool(result.frames_done and len(result.axes) > 1))
    if not (result.stores_frames if "time" in result else result.has_fields):
        shown = [*time_series[:leading], *below, time_series[-2]] if result.frames_done else []
        return Drawings(partial(draw_stored, result, list(dict.fromkeys(shown))), time_series, leading, others)
    return Drawings(partial(draw, result, time_series[:leading], below), time_series, leading, others)


def draw(result: Result, time_series: Sequence[Drawing], measured: Sequence[Drawing]) -> Figure:
    drawings, ndim = [*measured, *findings.drawings_of(result)], len(result.axes)
    rows, columns = _rows_and_columns(len(drawings))
    if result.frames_done:
        width, height, density_share = _LAYOUTS.get(ndim, _MANY_AXES)
        height += 1.2 * (len(time_series) - 1)
        figure = panels.new_figure(result, width, height + _ROW * rows)
        heights = [height, _ROW * rows] if rows else [height]
        parts = figure.add_gridspec(len(heights), 2, height_ratios=heights, width_ratios=[density_share, 1])
        _draw_densities(figure.add_subfigure(parts[0, 0]), result, 5 if ndim <= 2 else 3)
        _draw_panels(figure.add_subfigure(parts[0, 1]), time_series, len(time_series), 1)
        if drawings:
            _draw_panels(figure.add_subfigure(parts[1, :]), drawings, rows, columns)
    elif drawings:
        figure = panels.new_figure(result, 0.6 + 3.7 * columns, 0.3 + _ROW * rows)
        _draw_panels(figure, drawings, rows, columns)
    elif "equilibrium" in result:
        figure = panels.new_figure(result, 1 + 3.6 * len(panels.views(result)), 3.6)
        _draw_densities(figure.subfigures(squeeze=False)[0, 0], result, 0)
    else:
        return panels.placeholder(result)
    return _laid_out(figure) if ndim > 1 else figure


def draw_stored(result: Result, time_series: Sequence[Drawing]) -> Figure:
    """Of a result without its frames: a strip of maps for each marginal of several axes, and below them all else."""
    frames, marginals = _representative_frames(result, 4), panels.densities(result)
    maps = [each for each in marginals if len(each.axes) > 1]
    lines: list[Drawing] = [partial(_draw_curves, each, frames) for each in marginals if len(each.axes) == 1]
    shows_limit = not (marginals or (result.stored_frames and len(result.axes) == 1))  # else other panels do
    drawings = [*time_series, *lines, *findings.drawings_of(result, steady=shows_limit)]
    if not (maps or drawings):
        if result.frames_done or "time" not in result:
            raise InputError(f"this result has nothing to draw, since {result.why_not_stored}; add output.marginals")
        return panels.placeholder(result)
    rows, columns = _rows_and_columns(len(drawings))
    heights = [_STRIP * len(panels.views(each)) for each in maps] + ([(_ROW + 0.5) * rows] if rows else [])
    width = 0.6 + 3.9 * max(columns, 3 if maps and frames else 1)
    figure = panels.new_figure(result, width, 0.3 + sum(heights))
    parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights).ravel()
    for part, each in zip(parts, maps, strict=False):
        panels.draw_tiles(part, each, panels.titled_frames(each, frames) + _limit(each), len(panels.views(each)))
    if drawings:
        _draw_panels(parts[-1], drawings, rows, columns)
    return _laid_out(figure)


def _draw_curves(result: Result, frames: Sequence[int], panel: Axes) -> None:
    panels.draw_curves(panel, result, panels.titled_frames(result, frames))


def _rows_and_columns(count: int) -> tuple[int, int]:
    columns = 2 if count == 4 else min(count, 3)
    return math.ceil(count / (columns or 1)), columns


def _laid_out(figure: Figure) -> Figure:
    if engine := figure.get_layout_engine():
        engine.execute(figure)  # square tiles change their ticks as they shrink, so one layout can cut labels off
    return figure


def _limit(result: Result) -> list[tuple[str, Array]]:
    return [("steady state", result.equilibrium)] if "equilibrium" in result else []


def _draw_panels(figure: Figure | SubFigure, drawings: Sequence[Drawing], rows: int, columns: int) -> None:
    places = figure.add_gridspec(rows, columns)
    for place, drawing in enumerate(drawings):
        drawing(figure.add_subplot(places[place]))


def _representative_frames(result: Result, count: int) -> list[int]:
    """The first frame with mass, the last, and others at about even steps in how far the density has come."""
    first = int(np.argmax(result.mass != 0)) if result.frames_done else 0
    if result.frames_done - first <= count:
        return list(range(first, result.frames_done))
    if "kl" in result:
        measures = [result.l1, np.log1p(result.kl)]
    elif result.absorbing or result.is_open_system:
        measures = [result.mass]
    else:
        measures = [np.hstack([result.mean, np.sqrt(np.diagonal(result.covariance, axis1=1, axis2=2).clip(0))])]
    progress = np.linspace(0, 0.05, result.frames_done)
    for series in measures:
        steps = np.diff(np.nan_to_num(series).reshape(len(series), -1), axis=0)
        travelled = np.append(0, np.cumsum(np.linalg.norm(steps, axis=1)))
        progress += travelled / (travelled[-1] or 1)
    frames = [first]
    for left in range(count - 1, 1, -1):
        goal = progress[frames[-1]] + (progress[-1] - progress[frames[-1]]) / left
        frames.append(int(np.clip(np.abs(progress - goal).argmin(), frames[-1] + 1, len(progress) - left)))
    return [*frames, len(progress) - 1]


def _draw_densities(figure: SubFigure, result: Result, count: int) -> None:
    limit = _limit(result)
    if len(result.axes) > 1 and not limit:
        count += 1
    frames = _representative_frames(result, count)
    shown = panels.titled_frames(result, frames)
    if len(result.axes) == 1:
        panels.draw_curves(panel := figure.subplots(), result, shown)
        for frame in frames:
            paths.draw_cloud(panel, result, frame, [0])
    else:
        rows = max(len(panels.views(result)) if shown else 1, 2 if len(shown) > 2 else 1)
        panels.draw_tiles(figure, result, shown + limit, rows, frames)
