"""A figure of densities over time, time series and whatever else was found; and the default choice of those."""

import math
from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from fpsolve.diagnostics.report import Report
from fpsolve.errors import InputError
from fpsolve.plots import curves, findings, measurements, panels, parts, tiles
from fpsolve.plots.choices import chosen, frames_to_show
from fpsolve.plots.drawings import Drawing, Drawings, Panels, labelled, panels_of
from fpsolve.results.result import Result

_PANEL_WIDTH, _PANEL_HEIGHT = 4, 3.7  # inches
# By the number of axes: the width and height in inches, and the density's width over that of the time series.
_BESIDE = {2: (10, 4.3, 1.5), 3: (11, 4.3, 1.75), 4: (11, 4.3, 1.75)}
_BESIDE_MANY_AXES = (12, 6.2, 2)


def density_drawings(result: Result, report: Report | None, time_series: Panels, leading: int = 1) -> Drawings:
    """For a density that follows an equation. Its measurements, moments and error follow the `time_series`."""
    measured = measurements.time_series_of(result, report)
    general = panels_of(result, moments=curves.draw_moments, error=curves.draw_error)
    series = labelled({**time_series, **measured, **general})
    names = [*list(series)[:leading], *measured, *([] if result.stores_frames else ["moments"])]
    shown = [series[name] for name in dict.fromkeys(names)] if result.frames_done else []
    # On a line, and with no frames, the page's viewer shows the steady state.
    others = findings.drawings_of(result, steady=bool(result.frames_done and len(result.axes) > 1))
    return Drawings(partial(draw, result, shown), series, leading, others)


def draw(result: Result, time_series: Sequence[Drawing]) -> Figure:
    densities = parts.densities(result)
    is_whole = densities == [result]
    # Densities show their steady state, and so does a last frame on a line.
    shows_limit = bool(densities or (result.stored_frames and len(result.axes) == 1))
    found = findings.drawings_of(result, steady=None if is_whole else not shows_limit)
    drawings = [*time_series, *found.values()]
    if is_whole and not result.frames_done and drawings:
        densities = []  # the steady state is among the findings
    if not (densities or drawings):
        is_thinned = result.frames_done if "time" in result else not result.has_fields
        if is_thinned:
            raise InputError(f"this result has nothing to draw, since {result.why_not_stored}; add output.marginals")
        return panels.placeholder(result)
    if is_whole and len(result.axes) > 1 and len(time_series) == len(drawings) == 1 and len(chosen().frames) < 6:
        return _beside(result, drawings[0])
    return compose(result, densities, drawings)


def _beside(result: Result, drawing: Drawing) -> Figure:
    """A block of maps beside one panel."""
    width, height, share = _BESIDE.get(len(result.axes), _BESIDE_MANY_AXES)
    figure = panels.new_figure(result, width, height)
    left, right = figure.subfigures(1, 2, width_ratios=[share, 1], squeeze=False)[0]
    frames = frames_to_show(result, (6 if len(result.axes) == 2 else 4) - ("equilibrium" in result))
    shown = panels.titled_frames(result, frames) + panels.titled_limit(result)
    tiles.draw_tiles(left, result, shown, max(len(panels.views(result)), 2 if len(shown) > 3 else 1), frames)
    drawing(right.subplots())
    return figure


def compose(result: Result, densities: Sequence[Result], drawings: Sequence[Drawing]) -> Figure:
    """A strip of maps for each of the `densities` that has several axes, and below them all else in rows."""
    maps = [each for each in densities if len(each.axes) > 1]
    lines = [each for each in densities if len(each.axes) == 1]
    frames = frames_to_show(result, 4 if maps and "equilibrium" in maps[0] else 5)
    if not frames and len(maps) + len(drawings) > 1:  # a steady state alone makes no strip
        steady = [partial(panels.draw_frame, each, (), view) for each in maps for view in panels.views(each)]
        maps, drawings = [], [*steady, *drawings]
    drawings = [*(partial(panels.draw_curves, each, frames) for each in lines), *drawings]
    columns = 2 if len(drawings) == 4 else min(len(drawings), 3)
    rows = math.ceil(len(drawings) / (columns or 1))
    height = _PANEL_HEIGHT + 0.7 * bool(maps and len(drawings) < 3)  # two can fill the width of a strip
    columns += bool(maps and columns == 1)
    strips = [(each, panels.titled_frames(each, frames) + panels.titled_limit(each)) for each in maps]
    shapes = [tiles.strip_shape(each, len(shown)) for each, shown in strips]
    heights = [each for _, _, each in shapes] + [height * rows] * bool(rows)
    width = max([0.4 + _PANEL_WIDTH * columns, *(each for _, each, _ in shapes)])
    figure = panels.new_figure(result, width, 0.3 + sum(heights))
    places = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights).ravel()
    for place, (each, shown), (strip_rows, own, _) in zip(places, strips, shapes, strict=False):
        margins = [(width - own) / 2, own, (width - own) / 2]  # or the tiles of a short strip would drift apart
        middle = place.subfigures(1, 3, width_ratios=margins)[1] if own < 0.85 * width else place
        tiles.draw_tiles(middle, each, shown, strip_rows, frames)
    if drawings:
        drawn = _draw_panels(places[-1], drawings, rows, columns)
        _share_height([panel for panel, each in zip(drawn, lines, strict=False) if isinstance(each, parts.OneState)])
    return figure


def _draw_panels(figure: SubFigure, drawings: Sequence[Drawing], rows: int, columns: int) -> list[Axes]:
    """A last row that is short stands in the middle."""
    is_ragged = len(drawings) % columns > 0
    step, drawn = 1 + is_ragged, []
    places = figure.add_gridspec(rows, step * columns)
    for number, drawing in enumerate(drawings):
        row, column = divmod(number, columns)
        left = step * column + (-len(drawings) % columns if row == rows - 1 else 0)
        drawn.append(figure.add_subplot(places[row, left : left + step]))
        drawing(drawn[-1])
    return drawn


def _share_height(states: Sequence[Axes]) -> None:
    """Unless that would flatten one."""
    tops = [panel.get_ylim()[1] for panel in states]
    for panel in states if tops and max(tops) < 10 * min(tops) else ():
        panel.set_ylim(0, max(tops))
