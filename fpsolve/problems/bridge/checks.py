"""What must hold of a stored bridge: its ends, the growth of its cost, and Girsanov's formula for that."""

import numpy as np

from fpsolve.diagnostics.endpoints import check_endpoints
from fpsolve.diagnostics.mass_balance import check_mass_balance
from fpsolve.diagnostics.report import Verdict
from fpsolve.diagnostics.resolution import check_resolved
from fpsolve.results.result import Result

_ROUND_OFF = 1e-9  # of the mass


def check_bridge(result: Result) -> dict[str, Verdict]:
    return check_mass_balance(result) | {
        "endpoints": check_endpoints(result, float(result.datasets["time"][-1]), result.attrs["initial_mass"]),
        "cost_monotone": _cost_monotone(result),
        "girsanov": _girsanov(result),
        "resolved": check_resolved(result),
    }


def _cost_monotone(result: Result) -> Verdict:
    """The data-processing inequality: the running cost rises from 0 to the whole cost."""
    if not result.frames_done:
        return Verdict.skipped("no frame is finished")
    costs, errors = np.r_[0, result.running_cost, result.cost], np.r_[0, result.running_cost_error, result.cost_error]
    falls, times = -np.diff(costs), np.append(result.time, result.datasets["time"][-1])
    if result.time[-1] == times[-1]:
        falls[-1] = abs(falls[-1])
    return Verdict.at_most(falls, errors[1:] + errors[:-1] + _ROUND_OFF * result.attrs["initial_mass"], times)


def _girsanov(result: Result) -> Verdict:
    """The cost grows at the rate ∫ P u·D⁻¹u / 4. Under plain diffusion in a convex domain that rate never falls.

    So its values at two frames bracket what is spent between them, however far apart they lie.
    """
    domain = result.sampled_domain
    if "diffusion" not in result.attrs or domain.has_walls or not domain.space.is_convex:
        return Verdict.skipped("the frames bracket the cost only under constant diffusion in a convex domain")
    if result.frames_done < 2:
        return Verdict.skipped("too few frames")
    diffusion, mass = result.attrs["diffusion"], result.attrs["initial_mass"]
    frames = zip(result.masses(), result.sliceable("control"), strict=True)
    roots = np.sqrt([masses @ np.sum(u.reshape(len(masses), -1) ** 2 / diffusion, axis=1) / 4 for masses, u in frames])
    slack = result.control_error * np.sqrt(mass / diffusion.min()) / 2 + roots * result.error / mass
    least, most = np.maximum(roots - slack, 0)[:-1] ** 2, (roots + slack)[1:] ** 2
    if result.time[-1] == result.datasets["time"][-1]:
        most[-1] = np.inf  # as it is at a sharp target
    steps, spent = np.diff(result.time), np.diff(result.running_cost)
    limits = result.running_cost_error[1:] + result.running_cost_error[:-1] + _ROUND_OFF * mass
    return Verdict.at_most(np.maximum(least * steps - spent, spent - most * steps), limits, result.time[1:])
