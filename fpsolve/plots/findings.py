"""Panels for what is found without stepping in time: the steady current, modes, committors and passage times."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fpsolve.plots import fits, measurements, panels, parts, paths, rings, scales
from fpsolve.plots.drawings import Drawing
from fpsolve.plots.grid_pictures import grid_picture
from fpsolve.plots.lettering import legend_below, short
from fpsolve.plots.style import BLUE, RED, with_dark_walls
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_MOST_MODES = 3  # as maps; twice as many as curves
_SET_COLOURS = {"source": BLUE, "target": RED}


def drawings_of(result: Result, *, steady: bool | None = None) -> dict[str, Drawing]:
    """`steady` asks for a steady state with no current, or declines it. Unasked, it stands in for missing frames."""
    drawings: dict[str, Drawing] = {}
    if result.stored_frames and not result.stores_frames:
        shown = [(each, view) for each in parts.states_of(result) or [result] for view in panels.views(result)]
        for number, (each, view) in enumerate(shown, 1):
            name = "last_frame" if number == 1 else f"last_frame_{number}"
            drawings[name] = partial(panels.draw_frame, each, [result.frames_done - 1], view)
    flows, on_ring = _has_current(result), rings.is_ring(result)
    if flows and on_ring:
        drawings["current"] = partial(rings.draw_current, result)
    flows_to_balance = len(result.absorbing) + result.has_quantity("steady_production")  # one alone is 0
    if result.is_open_system and result.has_steady_state and not result.frames_done and flows_to_balance > 1:
        drawings["balance"] = partial(_draw_balance, result)
    if "eigenvalues" in result:
        drawings["eigenvalues"] = partial(_draw_spectrum, result)
        modes = [k for k, rate in enumerate(result.eigenvalues) if rate > 0 and result.frequencies[k] >= 0]
        if len(result.axes) > 1:
            drawings |= {f"mode_{mode}": partial(_draw_mode, result, mode) for mode in modes[:_MOST_MODES]}
        elif modes:
            drawings["modes"] = partial(_draw_mode_curves, result, modes[: 2 * _MOST_MODES])
    if "committor" in result:
        title = f"committor; rate {result.rate:.4g}" if "rate" in result else "committor"
        drawings["committor"] = partial(_draw_field, result, "committor", title, "coolwarm")
    if "passage_time" in result and ("sets/target" in result or not result.frames_done):
        drawings["passage_time"] = partial(_draw_field, result, "passage_time", "mean passage time", "viridis")
    if result.has_particles and len(result.axes) == 1 and len(result.stored_frames) > 1:
        drawings["paths"] = partial(paths.draw_sample_paths, result)
    drawings |= measurements.findings_of(result)
    steady = bool(drawings and not result.frames_done) if steady is None else steady
    if (flows and not on_ring) or (steady and "equilibrium" in result):
        drawings = {"steady_state": partial(draw_steady_state, result), **drawings}
    return fits.drawings_of(result) | drawings


def _has_current(result: Result) -> bool:
    """In an open system, only one that is clear of its error, and not on a line, where it differs along the way."""
    if result.is_open_system and "current" in result and len(result.axes) > 1:
        # Not its peak, which is infinite where a reservoir meets a wall under a drift.
        mean = np.sum(np.linalg.norm(result.current, axis=-1) * result.volume) / result.volume.sum()
        return bool(mean > result.current_error)
    return result.attrs["equation"] == "general" and "current" in result and bool(result.current.any())


def _draw_balance(result: Result, panel: Axes) -> None:
    gains = [("source", result.steady_production)] if result.has_quantity("steady_production") else []
    gains += [(short(name), -result[f"steady_outflow_{name}"]) for name in result.absorbing]
    names, rates = zip(*gains, strict=True)
    bars = panel.bar(range(len(rates)), rates, color=[BLUE if rate > 0 else RED for rate in rates], tick_label=names)
    panel.bar_label(bars, fmt="{:.3g}")
    panel.axhline(0, color="k", linewidth=0.8)
    panel.set(ylabel="mass gained per unit time", title=f"steady balance; mass {result.steady_mass:.4g}", ymargin=0.1)


def draw_steady_state(result: Result, panel: Axes) -> None:
    view, flows = panels.views(result)[0], _has_current(result)
    if len(view) == 1:
        panels.draw_curves(result, [], panel)
        panel.set_title("steady state")
        return
    panel.set_title("steady state and its current" if flows else "steady state")
    image = panels.draw_map(panel, result, result.equilibrium, view, faint=flows)
    if flows:
        panels.draw_arrows(panel, result, result.current, view)
    panels.add_colour_bar(panel, image, panels.share_label(result))


def _draw_spectrum(result: Result, panel: Axes) -> None:
    rates, frequencies = result.eigenvalues, result.frequencies
    if frequencies.any():
        panel.axhline(0, color="0.8", linewidth=0.8)
        panel.plot(rates, frequencies, "o", color=BLUE, markersize=4)
        panel.set(xlabel="decay rate", ylabel="frequency", title="slowest modes")
        return
    panel.plot(result.mode, rates, "o", color=BLUE, markersize=4)
    panel.set(xlabel="mode", ylabel="decay rate", title="slowest modes")
    panel.locator_params(axis="x", integer=True)
    if (rates > 0).any() and rates.max() > 100 * rates[rates > 0].min():
        panel.set_yscale("log", nonpositive="mask")


def _mode_label(result: Result, mode: int) -> str:
    frequency = result.frequencies[mode]
    return f"rate {result.eigenvalues[mode]:.3g}" + (f", frequency {frequency:.3g}" if frequency else "")


def _in_one_state(result: Result, mode: Array) -> Array:
    """That in which it is largest, since a sum over the states could cancel."""
    return mode[np.abs(mode).reshape(len(mode), -1).max(axis=1).argmax()] if result.states else mode


def _draw_mode_curves(result: Result, modes: list[int], panel: Axes) -> None:
    for mode in modes:
        curve = panels.marginal(result, _in_one_state(result, result.modes[mode]), [0])
        panel.plot(result[result.axes[0]], curve, label=_mode_label(result, mode))
    panel.set(xlabel=result.axes[0], ylabel="density of the mode", title="modes")
    if scales.may_be_singular(result):
        top = max(scales.height(result, np.abs(line.get_ydata())) for line in panel.lines)
        panel.set_ylim(-top, top)
    legend_below(panel)


def _draw_mode(result: Result, mode: int, panel: Axes) -> None:
    values: Any = _in_one_state(result, result.modes[mode])
    peak = np.unravel_index(np.abs(values).argmax(), values.shape)  # a marginal could cancel, so cut through this
    plane = np.where(result.volume > 0, values / values[peak], np.nan)[(..., *peak[2:])]
    view: tuple[int, ...] = (0, 1)
    if result.on_mesh:  # one slice may be the mode's node
        view = max(panels.views(result), key=lambda each: np.abs(panels.patch_values(result, values, each)).mean())
    image = panels.draw_values(panel, result, plane, view, with_dark_walls("RdBu_r"), -1, 1)
    cut = "".join(f", {name} = {result[name][i]:.3g}" for name, i in zip(result.axes[2:], peak[2:], strict=False))
    panel.set_title(f"mode {mode}: {_mode_label(result, mode)}{cut}")
    panels.add_colour_bar(panel, image, "mode / its peak")


def _draw_field(result: Result, name: str, title: str, colours: str, panel: Axes) -> None:
    view = panels.views(result)[0]
    values = _mean_over_rest(result, np.where(np.isfinite(result[name]), result[name], np.nan), view)
    sets = {
        key: _mean_over_rest(result, result[f"sets/{key}"], view) > 0.5
        for key in _SET_COLOURS
        if f"sets/{key}" in result
    }
    panel.set_title(f"{title}, mean over {', '.join(result.axes[2:])}" if result.volume.ndim > 2 else title)
    if len(view) == 1:
        lines = result.sampled_domain.lattice.lines
        panel.plot(lines[0].centres, values, color="k", label=name.replace("_", " "))
        for key, cells in sets.items():
            shade: Any = {"color": _SET_COLOURS[key], "alpha": 0.2, "transform": panel.get_xaxis_transform()}
            panel.stairs(cells, lines[0].edges, fill=True, label=key, **shade)
        panel.set(xlabel=lines[0].name, xlim=lines[0].edges[[0, -1]])
    else:
        top = 1 if name == "committor" else np.nanmax(values, initial=0) or 1
        palette = with_dark_walls(colours)
        panels.add_colour_bar(panel, panels.draw_values(panel, result, values, view, palette, 0, top))
        if values.ndim == 2 and min(values.shape) > 1:
            _outline(result, panel, sets, values if name == "committor" else None)
    legend_below(panel)


def _outline(result: Result, panel: Axes, sets: dict[str, Array], committor: Array | None) -> None:
    """The sets; and over a committor, the potential's levels and the line where it is a half."""
    places = [each.T for each in grid_picture(result.sampled_domain, (0, 1)).centres]
    for key, cells in sets.items():
        _contour(panel, places, 1.0 * cells, [0.5], key, "w", "-" if key == "target" else ":", 1.5)
    if committor is None:
        return
    _contour(panel, places, committor, [0.5], "committor ½", "k", "--", 1)
    has_potential = len(result.axes) == 2 and "potential" in result and not result.states
    if has_potential and np.ptp(heights := result.potential[result.volume > 0]):
        levels = np.unique(np.linspace(heights.min(), np.quantile(heights, 0.6), 10))
        _contour(panel, places, result.potential, levels, "potential", "0.25", "-", 0.3)


def _contour(
    panel: Axes, places: list[Array], values: Array, levels: Any, label: str, colour: str, dashes: str, width: float
) -> None:
    """With a line for the legend, in which white would not show."""
    panel.contour(*places, values.T, levels, colors=colour, linestyles=dashes, linewidths=width)
    panel.plot([], [], color="0.7" if colour == "w" else colour, linestyle=dashes, linewidth=width, label=label)


def _mean_over_rest(result: Result, values: Array, view: tuple[int, ...]) -> Array:
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return panels.marginal(result, np.where(known, values, 0), view) / panels.marginal(result, 1.0 * known, view)
