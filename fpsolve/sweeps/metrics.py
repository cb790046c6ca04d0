"""The few numbers that sum up a result of any kind, each followed by its own error where the result has one."""

from typing import Any

import numpy as np

from fpsolve.diagnostics.report import Report
from fpsolve.results.result import Result
from fpsolve.results.summary import strongest_current

_MOST_ENTRIES = 6


def main_figures(result: Result, report: Report | None) -> dict[str, float]:
    """The most telling come first. Those that run in time are the last finished frame's."""
    found: dict[str, Any] = {}
    for name in ("w2", "w2_squared", "rate", "best_rate", "cost"):
        found |= _entry(result, name, name)
    found |= _measurements(result)
    if result.has_quantity("fit_loss"):
        found |= _entry(result, "fit_loss", "fit_loss", -1)
        for place, name in enumerate(result.stated("fit", "parameters") or ()):
            found |= _entry(result, f"fitted_{name}", "fit_parameters", -1, place)
    if "passage_time" in result:  # the errors of fields are means, and so are not those of their maxima
        found["passage_time"] = np.nanmax(result.passage_time)
        found["passage_time_error"] = result.datasets.get("longest_passage_time_error")
    for mode in range(min(len(result.datasets.get("eigenvalues", ())), _MOST_ENTRIES)):
        found |= _entry(result, f"eigenvalue_{mode}", "eigenvalues", mode)
    found |= _entry(result, "steady_mass", "steady_mass")
    if result.frames_done and "error" in result:
        found |= _last_frame(result)
    elif result.has_steady_state:
        found |= _steady_moments(result)
    for name in sorted(result.names()):
        if name.startswith("steady_outflow_"):
            found |= _entry(result, name, name)
    if result.attrs.get("equation") == "general":
        found["current"] = strongest_current(result)
        found["current_error"] = result.datasets.get("strongest_current_error")
    for name in ("spectral_gap", "fitted_rate"):
        if name not in found:  # a fit may have a parameter called rate
            found |= {key: getattr(report, key, None) for key in (name, f"{name}_error")}
    found["equilibrium_error"] = result.datasets.get("equilibrium_error")
    return {name: float(value) for name, value in found.items() if value is not None and not np.isnan(value)}


def _entry(result: Result, column: str, dataset: str, *index: int) -> dict[str, float]:
    """One number of a dataset, and the same one of its error, as far as the result has them."""
    names = {column: dataset, f"{column}_error": f"{dataset}_error"}
    return {key: result[name][index] for key, name in names.items() if result.has_quantity(name)}


def _measurements(result: Result) -> dict[str, float]:
    """Of a periodic state, the means over the period come first."""
    names = [f"observed_{name}" for name in result.stated("observables") or ()]
    names += ["work", "heat", "entropy", "entropy_production"] if result.stated("analysis", "thermodynamics") else []
    found: dict[str, float] = {}
    for prefix, frame in [("", (-1,)), ("steady_", ())][:: -1 if result.stated("time", "period") else 1]:
        if prefix or result.frames_done:
            for axis, name in enumerate(result.axes):
                found |= _entry(result, f"{prefix}mean_velocity_{name}", f"{prefix}mean_velocity", *frame, axis)
            for name in names:
                found |= _entry(result, prefix + name, prefix + name, *frame)
    for name, points in (("correlation", "lag"), ("spectrum", "omega")):
        for k, point in enumerate(result[points][:_MOST_ENTRIES] if result.has_quantity(name) else ()):
            found |= _entry(result, f"{name}_at_{point:g}", name, k)
    return found


def _last_frame(result: Result) -> dict[str, float]:
    found: dict[str, float] = {}
    for name in (*(f"absorbed_{edge}" for edge in result.absorbing), "produced", "mass", "kl", "free_energy"):
        found |= _entry(result, name, name, -1)
    found |= _moments(result, "mean", "covariance", -1)
    if result.has_particles:
        found["particles_left"] = int(np.count_nonzero(np.isfinite(result.particles[-1, :, 0])))
    for name in ("time", "error"):
        found |= _entry(result, name, name, -1)
    return found


def _steady_moments(result: Result) -> dict[str, float]:
    if "steady_mean" not in result:
        masses = (result.equilibrium * result.volume).reshape(1, -1)
        mean, covariance = result.sampled_domain.space.moments(masses / masses.sum())
        result = Result({"steady_mean": mean[0], "steady_covariance": covariance[0]}, result.attrs)
    return _moments(result, "steady_mean", "steady_covariance")


def _moments(result: Result, mean: str, covariance: str, *frame: int) -> dict[str, float]:
    found: dict[str, float] = {}
    for axis, name in enumerate(result.axes):
        found |= _entry(result, f"mean_{name}", mean, *frame, axis)
    for axis, name in enumerate(result.axes):
        found |= _entry(result, f"variance_{name}", covariance, *frame, axis, axis)
    return found
