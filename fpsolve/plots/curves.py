"""Panels against time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fpsolve.diagnostics.report import THEOREMS, Report
from fpsolve.plots import panels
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


def frame_markers(result: Result) -> dict[str, Any]:
    return {"marker": "o" if result.frames_done <= 25 else "", "markersize": 3}


def scale_time(panel: Axes, time: Array) -> None:
    if len(time) > 2 and np.diff(time).max() > 50 * np.diff(time).min():
        panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(time[time > 0][0])))
        panel.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    if len(time) > 1:
        panel.set_xlim(time[0], time[-1])


def label_time_series(panel: Axes, result: Result, label: str) -> None:
    panel.set(xlabel="time $t$", ylabel=label)
    scale_time(panel, result.time)
    if names := panel.get_legend_handles_labels()[1]:
        panels.legend_below(panel, ncols=2 if result.absorbing or max(map(len, names)) > 8 else 4, columnspacing=1)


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
        outcome = {True: "held", False: "did not hold", None: "undecided"}[report.rate_beta_holds]
        labels["rate_beta"] = r"$e^{-\beta t}\,\mathrm{KL}(0)$: " + outcome

    def draw(key: str, **style: Any) -> None:
        panel.plot(time, np.maximum(curves[key], 1e-300), **style)

    draw("kl", color=BLUE, linewidth=2, label=r"$\mathrm{KL}(P\,\Vert\,q)$", **frame_markers(result))
    for key, label in labels.items():
        draw(key, color=_BOUND_STYLES[key][0], linestyle=_BOUND_STYLES[key][1], linewidth=1.2, label=label)
    draw("pinsker", color=SKY, linewidth=1.2, label=r"Pinsker, $\frac{1}{2}\Vert P-q\Vert_1^2$")
    finite = np.isfinite(curves["kl"] + curves["pinsker"])
    top = max(curves["kl"][finite].max(initial=0), _KL_FLOOR * 1e3)
    bottom = max(curves["pinsker"][finite].min(initial=top), _KL_FLOOR)
    panel.set(ylim=(bottom / 3, top * 4), xlabel="time $t$", ylabel="divergence from equilibrium")
    panel.set_yscale("log")
    scale_time(panel, time)
    panels.legend_below(panel, ncols=2, columnspacing=1)


def draw_free_energy(result: Result, panel: Axes) -> None:
    panel.plot(result.time, result.free_energy, **frame_markers(result))
    label_time_series(panel, result, "free energy")


def draw_mass(result: Result, panel: Axes) -> None:
    panel.plot(result.time, result.mass, color="k", **frame_markers(result))
    if result.has_steady_state:
        label = f"steady mass {result.equilibrium_mass:.4g}"
        panel.axhline(result.equilibrium_mass, color="k", linestyle="--", linewidth=1, label=label)
    label_time_series(panel, result, "mass" if result.is_open_system or result.reinjected else "mass that is left")


def draw_populations(result: Result, panel: Axes) -> None:
    for name, population in zip(result.states, result.population.T, strict=True):
        panel.plot(result.time, population, label=f" {panels.plain(name)}", **frame_markers(result))
    label_time_series(panel, result, "mass in each state")


def draw_flows(result: Result, panel: Axes) -> None:
    """The rate of each term in the mass balance. Where mass only leaves, those are the densities of the exit times."""
    sign = -1 if result.is_open_system else 1
    trials = {name: result[key] for name in result.absorbing if (key := f"fit/trials/{name}") in result}
    flows = [(name, sign * result[f"outflow_{name}"], sign * result[f"absorbed_{name}"]) for name in result.absorbing]
    if result.is_open_system:
        panel.axhline(0, color="0.8", linewidth=0.8)
        if result.has_quantity("production"):
            flows.insert(0, ("source", result.production, result.produced))
    for name, rates, totals in flows:
        label = f" {panels.plain(name)}: {totals[-1] + 0:.3g} in all"
        (line,) = panel.plot(result.time, rates, label=label, **frame_markers(result))
        if name in trials:
            counts, edges = np.histogram(trials[name], 40, (0, result.time[-1]))
            density = counts / np.diff(edges) / sum(map(len, trials.values())) * result.attrs["initial_mass"]
            panel.stairs(density, edges, fill=True, color=line.get_color(), alpha=0.25)
    what = "outflow" if result.reinjected else "density of exit times"
    label_time_series(panel, result, "mass gained per unit time" if result.is_open_system else what)
    later = np.array([rates[1:] for _, rates, _ in flows])
    if result.time[0] == 0 and 0 < (reach := 4 * panels.peak(np.abs(later))) < np.abs(panel.get_ylim()).max():
        # A start that is at odds with a boundary has a first flow that would dwarf the rest.
        panel.set_ylim(*np.clip(panel.get_ylim(), -reach if later.min() < 0 else 0, reach))


def draw_error(result: Result, panel: Axes) -> None:
    error = np.where(result.time > 0, result.error, np.nan)  # the start is given, and would dwarf the scale
    panel.plot(result.time, error, **frame_markers(result))
    label_time_series(panel, result, "estimated L1 error")
    if len(known := error[error > 0]) and known.max() > 30 * known.min():
        panel.set_yscale("log", nonpositive="mask")
    else:
        panel.set_ylim(0, None)


def draw_moments(result: Result, panel: Axes) -> None:
    for axis, name in enumerate(result.axes):
        mean, spread = result.mean[:, axis], np.sqrt(result.covariance[:, axis, axis].clip(0))
        # The space is there since Matplotlib hides a label that starts with _.
        (line,) = panel.plot(result.time, mean, label=f" {name}", **frame_markers(result))
        panel.fill_between(result.time, mean - spread, mean + spread, color=line.get_color(), alpha=0.2, linewidth=0)
    label_time_series(panel, result, "mean ± standard deviation")
