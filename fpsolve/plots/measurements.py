"""Panels for claims, observables, thermodynamics, fluctuations and the best rate. A curve has its error as a band."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fpsolve.diagnostics.claims.judging import SAFETY, Claim
from fpsolve.diagnostics.report import Report
from fpsolve.plots import panels
from fpsolve.plots.curves import LARGEST, add_legend, band, draw_series, frame_markers, label_time_series, scale_time
from fpsolve.plots.drawings import Drawing
from fpsolve.plots.lettering import TIME, legend_below, short
from fpsolve.plots.style import BLUE, GREEN, ORANGE, RED
from fpsolve.results.formatting import error_of
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_MOST_CLAIMS, _CURVES_PER_PANEL, _MOST_OBSERVABLES = 12, 4, 12
_COLOURS = {"holds": GREEN, "tight": GREEN, "undecided": ORANGE, "fails": RED}


def time_series_of(result: Result, report: Report | None) -> dict[str, Drawing]:
    if result.frames_done < 2:
        return {}
    claims = {} if report is None else report.claims
    if report is not None and "claimed" in report.curves:  # which stands among the bounds on KL
        claims = {name: claim for name, claim in claims.items() if name != "rate"}
    drawings: dict[str, Drawing] = {
        f"claim_{number}": partial(_draw_claim, result, *each)
        for number, each in enumerate(list(claims.items())[:_MOST_CLAIMS], 1)
    }
    if result.stated("analysis", "reference"):
        drawings["reference"] = partial(_draw_divergences, result)
    names = list(result.stated("observables") or ())[:_MOST_OBSERVABLES]
    for number, first in enumerate(range(0, len(names), _CURVES_PER_PANEL), 1):
        curves = {f"⟨{short(name)}⟩": f"observed_{name}" for name in names[first : first + _CURVES_PER_PANEL]}
        key = "observables" if number == 1 else f"observables_{number}"
        drawings[key] = partial(_draw_datasets, result, "observables", curves)
    if result.stated("analysis", "thermodynamics"):
        if result.has_quantity("work"):
            curves = {"work": "work", "heat to the bath": "heat"}
            drawings["work"] = partial(_draw_datasets, result, "energy so far", curves)
        name = "entropy_production" if result.has_quantity("entropy_production") else "entropy"
        drawings[name] = partial(_draw_datasets, result, label := name.replace("_", " "), {label: name})
        drawings["mean_velocity"] = partial(_draw_velocity, result)
    return drawings


def findings_of(result: Result) -> dict[str, Drawing]:
    drawings = {"worst_start": _draw_worst_start, "correlation": _draw_correlation, "spectrum": _draw_spectrum}
    return {name: partial(draw, result) for name, draw in drawings.items() if result.has_quantity(name)}


def _is_wide(values: Array) -> bool:
    """Whether a logarithmic scale suits them."""
    values = values[np.abs(values) < LARGEST]
    return bool(len(values) and values.min() >= 0 and values.max() > 30 * values[values > 0].min(initial=np.inf))


def _draw_claim(result: Result, name: str, claim: Claim, panel: Axes) -> None:
    sides, colour = claim.sides, _COLOURS[claim.verdict]
    title = short(name) if name != claim.text else "claim"
    panel.set_title(f"{title}: {claim.verdict}", color=colour)
    if sides is None:
        return
    left, right = map(short, sides.texts)
    error = np.nan_to_num(SAFETY * sides.estimate + sides.noise, posinf=0)
    band(panel, sides.time, sides.left, error, color=BLUE, linewidth=2, label=f" {left}", **frame_markers(result))
    limits = np.where(np.abs(sides.right) < LARGEST, sides.right, np.nan)
    panel.plot(sides.time, limits, "--", color=colour, label=f"{'≤' if sides.is_at_most else '≥'} {right}")
    if claim.passed is not True:
        panel.plot(
            claim.time, claim.value, "o", color=colour, markerfacecolor="none", markersize=9, label="worst frame"
        )
    if _is_wide(both := np.append(sides.left, limits)) and sides.left[0] > sides.left[-1]:
        panel.set_yscale("log", nonpositive="clip")
        known = both[(both > 0) & (both < LARGEST)]
        panel.set_ylim(np.clip(np.min(sides.noise), known.min(), known.max() / 30) / 2, 2 * known.max())
    panel.set(xlabel=TIME, ylabel="both sides")
    scale_time(panel, sides.time)
    add_legend(panel)


def _draw_datasets(result: Result, label: str, datasets: dict[str, str], panel: Axes) -> None:
    """A dotted line marks each one's value in the steady state, or its mean in the periodic state."""
    for title, name in datasets.items():
        colour = draw_series(panel, result, name, label=title)
        _mark_long_run(panel, result, name, (), colour)
    if label == "entropy production" and 0 < 100 * result.entropy_production[-1] < result.entropy_production[0]:
        panel.set_yscale("log")
    label_time_series(panel, result, label)


def _mark_long_run(panel: Axes, result: Result, name: str, index: Any, colour: Any) -> None:
    if result.has_quantity(steady := f"steady_{name}") and np.isfinite(value := result[steady][index]):
        shown = value if abs(value) > (error_of(result, steady, index) or 0) else 0
        panel.axhline(value, color=colour, linestyle=":", linewidth=1, label=f"in the long run {shown:.4g}")


def _draw_divergences(result: Result, panel: Axes) -> None:
    for title, name in (("KL", "kl"), ("L1", "l1"), ("Fisher", "fisher")):
        draw_series(panel, result, name, label=title)
    if _is_wide(values := np.concatenate([result.kl, result.l1, result.fisher])):
        known = values[np.isfinite(values) & (values > 0)]
        panel.set(yscale="log", ylim=(max(known.min(), 1e-6 * known.max()) / 2, 2 * known.max()))
    label_time_series(panel, result, "divergence from the reference")


def _draw_velocity(result: Result, panel: Axes) -> None:
    for axis, name in enumerate(result.axes):
        colour = draw_series(panel, result, "mean_velocity", np.s_[:, axis], label=f" {short(name)}")
        _mark_long_run(panel, result, "mean_velocity", axis, colour)
    label_time_series(panel, result, "mean velocity")


def _sorted(result: Result, points: str, name: str) -> tuple[Array, Array, Array]:
    order = np.argsort(result[points])
    return result[points][order], result[name][order], result[f"{name}_error"][order]


def _draw_correlation(result: Result, panel: Axes) -> None:
    panel.axhline(0, color="0.8", linewidth=0.8)
    dots = "o" * (len(result.lag) <= 25)
    band(panel, *_sorted(result, "lag", "correlation"), color=BLUE, marker=dots, markersize=3, label="$C$")
    add_legend(panel)
    panel.set(xlabel=r"lag $\tau$", ylabel=r"$C(\tau)$", title="correlation function")


def _draw_spectrum(result: Result, panel: Axes) -> None:
    omegas, values, errors = _sorted(result, "omega", "spectrum")
    band(panel, omegas, values, errors, color=BLUE, marker="o" * (len(omegas) <= 25), markersize=3, label="$S$")
    add_legend(panel)
    panel.set(xlabel=r"angular frequency $\omega$", ylabel=r"$S(\omega)$", title="power spectrum")
    if _is_wide(values):
        panel.set(yscale="log", ylim=(values[values > 0].min() / 2, 2 * values[np.isfinite(values)].max()))
    if omegas[0] > 0 and len(omegas) > 2 and np.diff(omegas).max() > 10 * np.diff(omegas).min():
        panel.set_xscale("log")


def _draw_worst_start(result: Result, panel: Axes) -> None:
    view = panels.views(result)[0]
    panel.set_title(f"worst start; best rate {result.best_rate:.4g}")
    if len(view) > 1:
        image = panels.draw_map(panel, result, result.worst_start, view)
        panels.add_colour_bar(panel, image, panels.share_label(result))
        return
    places, steady = result[result.axes[0]], result.equilibrium / result.equilibrium_mass
    panel.plot(places, panels.marginal(result, steady, view), "k--", linewidth=1, label="steady state")
    panel.plot(places, panels.marginal(result, result.worst_start, view), color=RED, label="worst start")
    panel.set(xlabel=result.axes[0], ylabel="density", ylim=(0, None), xmargin=0)
    legend_below(panel)
