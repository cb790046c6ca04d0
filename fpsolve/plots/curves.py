"""Panels against time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fpsolve.diagnostics.report import THEOREMS, Report
from fpsolve.plots.bounds import OUTCOMES
from fpsolve.plots.lettering import TIME, legend_below, short
from fpsolve.plots.scales import peak
from fpsolve.plots.style import BLUE, GREEN, ORANGE, PINK, RED, SKY
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_BOUND_STYLES = {
    "bakry_emery": (RED, "--"),
    "holley_stroock": (PINK, "-."),
    "spectral": (GREEN, (0, (4, 1, 1, 1, 1, 1))),
    "best_rate": ("k", "--"),
    "claimed": (ORANGE, "--"),
    "rate_beta": ("0.45", ":"),
}
_KL_FLOOR = 1e-10  # below this KL is the solver's noise
LARGEST = 1e250  # that is drawn; the margins of a logarithmic scale would overflow
_BAND = "estimated error"


def frame_markers(result: Result) -> dict[str, Any]:
    return {"marker": "o" if result.frames_done <= 25 else "", "markersize": 3}


def scale_time(panel: Axes, time: Array) -> None:
    if len(time) > 2 and np.diff(time).max() > 50 * np.diff(time).min():
        panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(time[time > 0][0])))
        panel.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    if len(time) > 1:
        panel.set_xlim(time[0], time[-1])


def band(panel: Axes, places: Array, values: Array, errors: Array | float, **style: Any) -> Any:
    """A curve with its error around it, where that is known. Returns its colour."""
    values, errors = (np.where(np.abs(each) < LARGEST, each, np.nan) for each in (values, errors))
    (line,) = panel.plot(places, values, **style)
    panel.fill_between(places, values - errors, values + errors, color=line.get_color(), alpha=0.25, linewidth=0)
    return line.get_color()


def draw_series(panel: Axes, result: Result, name: str, index: Any = ..., sign: int = 1, **style: Any) -> Any:
    """The same for a dataset against time."""
    errors = _errors(result, f"{name}_error", index)
    return band(panel, result.time, sign * result[name][index], errors, **frame_markers(result), **style)


def _errors(result: Result, name: str, index: Any = ...) -> Array | float:
    """Results of 0.2.0 have none. That of a rough start is left out if it would dwarf the rest."""
    if name not in result:
        return np.nan
    errors = np.array(result[name][index])
    if len(errors) > 1 and result.time[0] == 0 and errors[0] > 100 * peak(errors[1:]):
        errors[0] = np.nan
    return errors


def add_legend(panel: Axes, *, has_band: bool = True) -> None:
    if has_band:
        panel.fill_between([], [], color="0.5", alpha=0.25, linewidth=0, label=_BAND)
    legend_below(panel)


def label_time_series(panel: Axes, result: Result, label: str, *, has_band: bool = True) -> None:
    panel.set(xlabel=TIME, ylabel=label)
    scale_time(panel, result.time)
    add_legend(panel, has_band=has_band)


def draw_kl_decay(result: Result, report: Report, panel: Axes) -> None:
    """KL on a log scale, between Pinsker's bound and the decay bounds."""
    time, curves = result.time, report.curves
    bounds = report.checks["kl_decay"].details.get("bounds", {})
    labels = {key: f"{THEOREMS[key]}, rate {v.rate:.3g}" for key, v in bounds.items() if v.passed is not None}
    if "bakry_emery" in labels and bounds["holley_stroock"].rate <= 1.01 * bounds["bakry_emery"].rate:
        del labels["holley_stroock"]  # the same line
    if "best_rate" in curves:
        labels["best_rate"] = f"best rate (computed), {report.best_rate:.3g}"
    if "claimed" in curves:
        labels["claimed"] = f"claimed, rate {report.checks['claimed_rate'].rate:.3g}"
    if "rate_beta" in curves:
        labels["rate_beta"] = r"$e^{-\beta t}\,\mathrm{KL}(0)$: " + OUTCOMES[report.rate_beta_holds]

    def draw(key: str, **style: Any) -> None:
        panel.plot(time, np.maximum(curves[key], 1e-300), **style)

    name = "equilibrium_kl_error" if "equilibrium_kl" in result else "kl_error"
    style: Any = {"color": BLUE, "linewidth": 1.6, "label": r"$\mathrm{KL}(P\,\Vert\,q)$", **frame_markers(result)}
    band(panel, time, np.maximum(curves["kl"], 1e-300), _errors(result, name), **style)
    for key, label in labels.items():
        draw(key, color=_BOUND_STYLES[key][0], linestyle=_BOUND_STYLES[key][1], linewidth=1.2, label=label)
    draw("pinsker", color=SKY, linewidth=1.2, label=r"Pinsker, $\frac{1}{2}\Vert P-q\Vert_1^2$")
    finite = np.isfinite(curves["kl"] + curves["pinsker"])
    top = max(curves["kl"][finite].max(initial=0), _KL_FLOOR * 1e3)
    bottom = max(curves["pinsker"][finite].min(initial=top), _KL_FLOOR)
    panel.set(ylim=(bottom / 3, top * 4))
    panel.set_yscale("log")
    label_time_series(panel, result, "divergence from equilibrium", has_band=name in result)


def draw_free_energy(result: Result, panel: Axes) -> None:
    draw_series(panel, result, "free_energy", label="free energy")
    label_time_series(panel, result, "free energy")


def draw_mass(result: Result, panel: Axes) -> None:
    draw_series(panel, result, "mass", color="k", label="mass")
    if result.has_steady_state:
        label = f"steady mass {result.equilibrium_mass:.4g}"
        panel.axhline(result.equilibrium_mass, color="k", linestyle="--", linewidth=1, label=label)
    label_time_series(panel, result, "mass" if result.is_open_system or result.reinjected else "mass that is left")


def draw_populations(result: Result, panel: Axes) -> None:
    for number, name in enumerate(result.states):
        draw_series(panel, result, "population", np.s_[:, number], label=f" {short(name)}" if number < 12 else "")
    label_time_series(panel, result, "mass in each state")


def draw_flows(result: Result, panel: Axes) -> None:
    """The rate of each term in the mass balance. Where mass only leaves, those are the densities of the exit times."""
    sign = -1 if result.is_open_system else 1
    trials = {name: result[key] for name in result.absorbing if (key := f"fit/trials/{name}") in result}
    flows = [(name, f"outflow_{name}", sign, result[f"absorbed_{name}"]) for name in result.absorbing]
    if result.is_open_system:
        panel.axhline(0, color="0.8", linewidth=0.8)
        if result.has_quantity("production"):
            flows.insert(0, ("source", "production", 1, result.produced))
    for name, dataset, own_sign, totals in flows:
        label = f" {short(name)}: {own_sign * totals[-1] + 0:.3g} in all"
        colour = draw_series(panel, result, dataset, sign=own_sign, label=label)
        if name in trials:
            counts, edges = np.histogram(trials[name], 40, (0, result.time[-1]))
            density = counts / np.diff(edges) / sum(map(len, trials.values())) * result.attrs["initial_mass"]
            panel.stairs(density, edges, fill=True, color=colour, alpha=0.25, label=f" {short(name)}: trials")
    what = "outflow" if result.reinjected else "density of exit times"
    label_time_series(panel, result, "mass gained per unit time" if result.is_open_system else what)
    rates = np.array([own_sign * result[name] for _, name, own_sign, _ in flows])
    if (
        result.time[0] == 0
        and result.frames_done > 2
        and peak(np.abs(rates[:, 0])) > 4 * peak(np.abs(rates[:, 1:])) > 0
    ):
        # A start that is at odds with a boundary has a flow like 1/√t, whose first values would dwarf the rest.
        later = rates[:, max(np.searchsorted(result.time, 0.05 * result.time[-1]), 1) :]
        if (high := 1.3 * peak(later)) > (low := -1.3 * peak(-later)):
            panel.set_ylim(low - 0.05 * (high - low) * (low < 0), high + 0.05 * (high - low))


def draw_error(result: Result, panel: Axes) -> None:
    error = np.where(result.time > 0, result.error, np.nan)  # the start is given, and would dwarf the scale
    panel.plot(result.time, error, label="of the density", **frame_markers(result))
    label_time_series(panel, result, "estimated L1 error", has_band=False)
    if len(known := error[error > 0]) and known.max() > 30 * known.min():
        panel.set_yscale("log", nonpositive="mask")
    else:
        panel.set_ylim(0, None)


def draw_moments(result: Result, panel: Axes) -> None:
    for axis, name in enumerate(result.axes):
        mean, spread = result.mean[:, axis], np.sqrt(result.covariance[:, axis, axis].clip(0))
        # The space is there since Matplotlib hides a label that starts with _.
        band(panel, result.time, mean, spread, label=f" {short(name)}", **frame_markers(result))
    label_time_series(panel, result, "mean ± standard deviation", has_band=False)
