"""A sweep's figure: a panel for each main figure, and a mark for each member that went wrong."""

import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fpsolve.errors import InputError, suggestion
from fpsolve.io.files.outputs import refuse_input
from fpsolve.io.files.writing import replacing
from fpsolve.plots.saving import FIGURES, save_figure
from fpsolve.plots.style import RED, STYLE, WALL_COLOUR
from fpsolve.results.formatting import printable
from fpsolve.runtime.arrays import Array
from fpsolve.sweeps.summary import Summary

_MOST_PANELS, _MOST_CURVES, _MOST_TICKS = 6, 6, 12
_MARK: Any = {"linestyle": "", "color": RED, "markerfacecolor": "none", "markersize": 7}
_UNFINISHED = _MARK | {"marker": "x", "label": "not complete", "clip_on": False, "in_layout": False}
_FAILED_CHECK = _MARK | {"marker": "o", "label": "check failed"}


class _Layout:
    """The members as a table. The key with most values runs across, and each combination of the others is a row."""

    def __init__(self, sweep: Summary) -> None:
        keys = list(sweep.values)
        self._axis = int(np.argmax([len(sweep.values[key]) for key in keys]))
        self.key = keys.pop(self._axis)
        self.across = sweep.values[self.key]
        self.numeric = not any(isinstance(value, str) for value in self.across)
        self._order = np.argsort(self.across) if self.numeric else np.arange(len(self.across))
        self.across = [self.across[place] for place in self._order]
        others = [key for key in keys if len(sweep.values[key]) > 1]
        self.row_title = ", ".join(others)
        firsts = self.table(np.arange(len(sweep.members)).reshape(sweep["status"].shape))[:, 0]
        self.rows = [", ".join(_label(sweep.members[first].values[key]) for key in others) for first in firsts]
        self.unfinished = self.table(sweep["status"] != "complete")
        self.failed_check = self.table(sweep["verdict"] == "failed") & ~self.unfinished

    def table(self, column: Array) -> Array:
        return np.moveaxis(column, self._axis, -1).reshape(-1, len(self.across))[:, self._order]


def plot_sweep(sweep: Summary, path: str | Path | None, names: list[str] | None) -> Figure:
    if path is not None and Path(path).suffix.lower() not in FIGURES:
        raise InputError(f"cannot plot a sweep to this file; choose from {', '.join(FIGURES)}", file=str(path))
    for name in set(names or ()) - set(sweep.figures):
        raise InputError(f"the sweep has no figure '{name}'; {suggestion(name, sweep.figures)}")
    with mpl.rc_context(STYLE):
        figure = _draw(sweep, names)
        if path is not None:
            refuse_input(Path(path), sweep.input_files)
            with replacing(Path(path)) as scratch:
                save_figure(figure, scratch)
    return figure


def _draw(sweep: Summary, names: list[str] | None) -> Figure:
    layout = _Layout(sweep)
    # An unfinished member's figures are of another time, or not converged.
    known = {name: np.where(layout.unfinished, np.nan, layout.table(sweep[name])) for name in sweep.figures}
    blank = np.full(layout.unfinished.shape, np.nan)
    tables = {name: known[name] for name in names or _varying_names(known)} or {"": blank}
    columns = 2 if len(tables) == 4 else min(len(tables), 3)
    rows = math.ceil(len(tables) / columns)
    figure = Figure(figsize=(max(3.6 * columns, 5.5), 2.7 * rows + 1), layout="constrained")
    figure.suptitle(f"{printable(sweep.title)[:100]}\n{sweep.tally()}".strip(), parse_math=False, fontsize=10)
    as_curves = len(layout.rows) <= _MOST_CURVES
    for place, (name, table) in enumerate(tables.items(), 1):
        panel = figure.add_subplot(rows, columns, place)
        panel.set_title(_label(name, 40))
        draw = _draw_curves if as_curves else _draw_map
        draw(panel, layout, np.where(np.isfinite(table), table, np.nan), known.get(f"{name}_error", blank))
        panel.set_xlabel(_label(layout.key, 40))
    keyed = figure.axes[0].lines[: len(layout.rows)] if as_curves and layout.row_title else []
    marks = ((_UNFINISHED, layout.unfinished), (_FAILED_CHECK, layout.failed_check))
    if handles := [*keyed, *(Line2D([], [], **style) for style, where in marks if where.any())]:
        title = _label(layout.row_title, 80) if keyed else None
        figure.legend(
            handles=handles, title=title, loc="outside lower center", ncols=min(len(handles), 2 * columns + 1)
        )
    return figure


def _varying_names(tables: dict[str, Array]) -> list[str]:
    """The first figures that differ between members by more than round-off, or else just the first."""
    finite = {name: table[np.isfinite(table)] for name, table in tables.items() if not name.endswith("_error")}
    known = {name: values for name, values in finite.items() if values.size}
    moments = ("mean_", "eigenvalue_0")  # these are often 0 but for round-off, whereas a rate may be truly tiny
    varying = [
        name
        for name, values in known.items()
        if np.ptp(values) > 1e-8 * np.abs(values).max() + 1e-10 * name.startswith(moments)
    ]
    return (varying or list(known))[:_MOST_PANELS]


def _draw_curves(panel: Axes, layout: _Layout, table: Array, errors: Array) -> None:
    places = np.array(layout.across, float) if layout.numeric else np.arange(len(layout.across))
    colours = mpl.colormaps["viridis"](np.linspace(0.15, 0.85, len(table)))
    style: Any = {
        "marker": "o",
        "markersize": 4 if len(places) < 40 else 1.5,
        "linestyle": "-" if layout.numeric else "",
    }
    for label, row, colour in zip(layout.rows, table, colours, strict=True):
        panel.plot(places, row, color=colour, label=f" {label}", **style)  # Matplotlib hides a label that starts with _
    panel.plot(np.broadcast_to(places, table.shape)[layout.failed_check], table[layout.failed_check], **_FAILED_CHECK)
    missing = places[layout.unfinished.any(axis=0)]
    panel.plot(missing, np.zeros(len(missing)), transform=panel.get_xaxis_transform(), **_UNFINISHED)
    if _spans_decades(table):
        panel.set_yscale("log")
    elif np.isnan(table).all():
        panel.set_yticks([])
    _draw_error_bars(panel, places, table, errors, colours)
    if not layout.numeric:
        _name_ticks(panel.xaxis, [_label(value) for value in layout.across])
        panel.set_xlim(-0.5, len(places) - 0.5)
    elif _spans_decades(places) and np.median(places) < places.max() / 4:
        panel.set_xscale("log")


def _draw_error_bars(panel: Axes, places: Array, table: Array, errors: Array, colours: Array) -> None:
    """A bar that would flatten the curves, as an infinite one would, runs off the panel instead."""
    rows, columns = np.nonzero(np.isfinite(table) & (errors > 0))
    if not rows.size:
        return
    at, values, errors = places[columns], table[rows, columns], errors[rows, columns]
    if panel.get_yscale() == "log":
        reach = np.minimum(errors, values / 2)
    else:
        reach = np.minimum(errors, np.nanmax(np.abs(table)))
    panel.update_datalim(np.column_stack([np.tile(at, 2), np.concatenate([values - reach, values + reach])]))
    panel.autoscale_view()
    low, high = panel.set_ylim(panel.get_ylim())
    ends = np.clip([values - errors, values + errors], low, high)
    panel.vlines(at, ends[0], ends[1], colours[rows].tolist(), linewidth=1)


def _draw_map(panel: Axes, layout: _Layout, table: Array, errors: Array) -> None:
    colours = mpl.colormaps["viridis"].with_extremes(bad=WALL_COLOUR)
    norm = LogNorm() if _spans_decades(table) else None
    image = panel.imshow(table, colours, norm, origin="lower", aspect="auto", interpolation="nearest")
    if not np.isnan(table).all():
        panel.figure.colorbar(image, ax=panel)
    if (known := np.isfinite(table) & ~np.isnan(errors)).any():  # a map has no room for bars
        worst = f"{100 * np.max(errors[known] / table[known]):.2g}%" if norm else f"{errors[known].max():.2g}"
        panel.set_title(f"{panel.get_title()}\nerrors up to {worst}")
    size = {"markersize": min(7, max(1, 120 / max(table.shape)))}
    for style, where in ((_UNFINISHED, layout.unfinished), (_FAILED_CHECK, layout.failed_check)):
        panel.plot(*np.nonzero(where)[::-1], **style | size)
    _name_ticks(panel.xaxis, [_label(value) for value in layout.across])
    _name_ticks(panel.yaxis, layout.rows)
    panel.set_ylabel(_label(layout.row_title, 45))


def _spans_decades(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool(known.size and 0 < 50 * known.min() < known.max())


def _name_ticks(axis: Axis, labels: list[str]) -> None:
    places = range(0, len(labels), math.ceil(len(labels) / _MOST_TICKS))
    shown = [labels[place] for place in places]
    crowded = isinstance(axis, XAxis) and len(shown) * max(map(len, shown)) > 30
    slant: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(places, shown, **slant)


def _label(value: float | str, most: int = 24) -> str:
    """Short, and never read as mathematics."""
    text = printable(value) if isinstance(value, str) else f"{value:.6g}"
    return (text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}").replace("$", r"\$")
