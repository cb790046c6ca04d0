"""The few numbers that sum up a result of any kind."""

import numpy as np

from fpsolve.analysis.report import Report
from fpsolve.arrays import Array
from fpsolve.result import Result

_SCALARS = ("w2", "w2_squared", "w2_squared_error", "rate", "rate_error")
_MOST_EIGENVALUES = 6


def main_figures(result: Result, report: Report | None) -> dict[str, float]:
    """The most telling come first. Those that run in time are the last finished frame's."""
    found = {name: result[name] for name in _SCALARS if name in result and name not in result.axes}
    if "fit_loss" in result:
        found["fit_loss"] = result.fit_loss[-1]
        for place, name in enumerate(result.stated("fit", "parameters") or ()):
            found[f"fitted_{name}"] = result.fit_parameters[-1, place]
    if "passage_time" in result:
        found |= {"passage_time": np.nanmax(result.passage_time), "passage_time_error": result.passage_time_error}
    if "eigenvalues" in result:
        found |= {f"eigenvalue_{mode}": rate for mode, rate in enumerate(result.eigenvalues[:_MOST_EIGENVALUES])}
    if result.frames_done and not result.is_geodesic:
        found |= _last_frame(result)
    elif "equilibrium" in result:
        masses = (result.equilibrium * result.volume).reshape(1, -1)
        mean, covariance = result.landscape.space.moments(masses / masses.sum())
        found |= _moments(result, mean[0], covariance[0])
    if "current" in result and result.attrs["equation"] == "general":
        found["current"] = np.linalg.norm(result.current, axis=-1).max()
    if report is not None:
        found |= {"spectral_gap": report.spectral_gap, "fitted_rate": report.fitted_rate}
    if "equilibrium_error" in result:
        found["equilibrium_error"] = result.equilibrium_error
    return {name: float(value) for name, value in found.items() if value is not None and not np.isnan(value)}


def _last_frame(result: Result) -> dict[str, float]:
    names = [*(f"absorbed_{edge}" for edge in result.absorbing), "kl", "free_energy"]
    found = {name: result[name][-1] for name in names if name in result}
    found |= _moments(result, result.mean[-1], result.covariance[-1])
    if result.has_particles:
        found["particles_left"] = np.count_nonzero(np.isfinite(result.particles[-1, :, 0]))
    return found | {name: result[name][-1] for name in ("mass", "time", "error")}


def _moments(result: Result, mean: Array, covariance: Array) -> dict[str, float]:
    means = {f"mean_{name}": mean[axis] for axis, name in enumerate(result.axes)}
    return means | {f"variance_{name}": covariance[axis, axis] for axis, name in enumerate(result.axes)}
