"""Panels for a fit: its history, and the last frame against the target."""

import numpy as np
from matplotlib.axes import Axes

from fpsolve.plots import panels
from fpsolve.plots.drawings import Drawing, panels_of
from fpsolve.plots.lettering import legend_below
from fpsolve.plots.style import BLUE, RED, with_dark_walls
from fpsolve.results.result import Result


def drawings_of(result: Result) -> dict[str, Drawing]:
    if "fit_status" not in result.attrs:
        return {}
    if not (result.stored_frames and "fit/target" in result and result["fit/target"].any()):
        return panels_of(result, fit=_draw_history)
    if len(result.axes) == 1:
        return panels_of(result, fit=_draw_history, target=_draw_curves)
    return panels_of(result, fit=_draw_history, target=_draw_target, misfit=_draw_misfit)


def _draw_history(result: Result, panel: Axes) -> None:
    panel.plot(result.iteration, result.fit_loss, "o-", color=BLUE, markersize=3, label="loss")
    legend_below(panel)
    panel.set(xlabel="iteration", ylabel="loss", title=f"fit: {result.attrs['fit_status']}")
    panel.locator_params(axis="x", integer=True)
    if result.fit_loss[0] > 10 * abs(result.fit_loss[-1]) and result.fit_loss.min() > -1e-10 * result.fit_loss[0]:
        panel.set_yscale("log", nonpositive="mask")


def _draw_curves(result: Result, panel: Axes) -> None:
    (name,), target, last = result.axes, result["fit/target"], result.read_frame(-1)
    panel.fill_between(result[name], panels.marginal(result, target, [0]), color="0.8", step="mid", label="target")
    panel.plot(result[name], panels.marginal(result, last, [0]), color=RED, label="last frame")
    panel.set(xlabel=name, ylabel="density", ylim=(0, None))
    legend_below(panel)


def _draw_target(result: Result, panel: Axes) -> None:
    image = panels.draw_map(panel, result, result["fit/target"], panels.views(result)[0])
    panels.add_colour_bar(panel, image, panels.share_label(result))
    panel.set_title("target")


def _draw_misfit(result: Result, panel: Axes) -> None:
    view = panels.views(result)[0]
    target, last = (panels.marginal(result, values, view) for values in (result["fit/target"], result.read_frame(-1)))
    gaps, colours = (last - target) / np.nanmax(target), with_dark_walls("RdBu_r")
    top = float(np.nanmax(np.abs(gaps))) or 1.0
    image = panels.draw_values(panel, result, gaps, view, colours, -top, top)
    panel.set_title("last frame − target")
    panels.add_colour_bar(panel, image, "difference / the target's peak")
