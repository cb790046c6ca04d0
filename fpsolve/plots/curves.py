"""Panels against time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fpsolve.analysis.checks import decay_report
from fpsolve.analysis.report import Report
from fpsolve.plots import panels
from fpsolve.result import Result
from fpsolve.summary import printable


def wanted(result: Result, report: Report | None = None) -> list[Callable[[Axes], None]]:
    """All that this result has, the most telling first."""
    drawings: list[Callable[[Axes], None]] = []
    if "equilibrium" in result:
        drawings.append(
            lambda panel: panels.draw_decay(panel, result, decay_report(result) if report is None else report)
        )
    if result.attrs.get("equation") == "nonlinear" and result.attrs["descends"]:
        drawings.append(partial(_draw_series, result, "free_energy", "free energy"))
    if result.absorbing:
        drawings += [partial(_draw_exits, result), partial(_draw_series, result, "mass", "mass that is left")]
    drawings.append(partial(_draw_moments, result))
    if not result.is_geodesic:
        drawings.append(partial(_draw_error, result))
    return drawings


def draw_course(panel: Axes, result: Result, report: Report | None = None) -> None:
    """KL between its bounds; or with no equilibrium, the free energy or the exit times; or else where it is."""
    wanted(result, report)[0](panel)


def _marker(result: Result) -> dict[str, Any]:
    return {"marker": "o" if result.frames_done <= 25 else "", "markersize": 3}


def _against_time(panel: Axes, result: Result, label: str) -> None:
    panel.set(xlabel="time $t$", ylabel=label)
    panels.scale_time(panel, result.time)
    if panel.get_legend_handles_labels()[0]:
        panels.legend_below(panel, ncols=2 if result.absorbing else 4, columnspacing=1)


def _draw_series(result: Result, name: str, label: str, panel: Axes) -> None:
    panel.plot(result.time, result[name], **_marker(result))
    _against_time(panel, result, label)


def _draw_error(result: Result, panel: Axes) -> None:
    error = np.where(result.time > 0, result.error, np.nan)  # the start is given, and would dwarf the scale
    panel.plot(result.time, error, **_marker(result))
    _against_time(panel, result, "estimated L1 error")
    if len(known := error[error > 0]) and known.max() > 30 * known.min():
        panel.set_yscale("log", nonpositive="mask")
    else:
        panel.set_ylim(0, None)


def _draw_exits(result: Result, panel: Axes) -> None:
    for edge in result.absorbing:
        label = f"through {printable(edge)}: {result[f'absorbed_{edge}'][-1]:.3g} in all".replace("$", r"\$")
        panel.plot(result.time, result[f"outflow_{edge}"], label=label, **_marker(result))
    _against_time(panel, result, "density of exit times")


def _draw_moments(result: Result, panel: Axes) -> None:
    for axis, name in enumerate(result.axes):
        mean, spread = result.mean[:, axis], np.sqrt(result.covariance[:, axis, axis].clip(0))
        # The space is there since Matplotlib hides a label that starts with _.
        (line,) = panel.plot(result.time, mean, label=f" {name}", **_marker(result))
        panel.fill_between(result.time, mean - spread, mean + spread, color=line.get_color(), alpha=0.2, linewidth=0)
    _against_time(panel, result, "mean ± standard deviation")
