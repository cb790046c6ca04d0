"""Whether a result's errors are small enough for its numbers to mean anything."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.results.result import Result
from fpsolve.results.summary import has_rough_start

_UNRESOLVED = 0.3  # an L1 error, over the mass, beyond which a density says nothing
_NIL = 0.01  # of the mass
_STEADY = "the steady state's L1 error per unit mass"


def check_resolved(result: Result) -> Verdict:
    """The verdict is that on the quantity which comes closest to its limit, or goes farthest past it."""
    verdicts = [*_of_densities(result), *_of_rates(result)]
    if not verdicts:
        return Verdict.skipped("no frame or rate has an error to judge")
    worst = max(
        verdicts, key=lambda each: (not each.passed, np.nan_to_num((each.value or 0) / (each.limit or 1), nan=np.inf))
    )
    failed = [each.details.get("quantity") for each in verdicts if not each.passed]
    if failed == [_STEADY] and any("time" in each.details for each in verdicts):
        advice = "refine the cells, or leave it and KL out by analysis.steady_state = false"
        return replace(worst, reason=f"the frames are resolved, so {advice}")
    return worst


def within(error: float, limit: float, quantity: str) -> Verdict:
    return Verdict(bool(error <= limit), float(error), limit, details={"quantity": quantity})


def _of_densities(result: Result) -> Iterator[Verdict]:
    if "equilibrium_error" in result:
        error = result.equilibrium_error / (result.equilibrium_mass or 1)
        yield within(error, _UNRESOLVED, _STEADY)
    if not result.frames_done:
        return
    time, errors = result.time, result.error / result.mass_scales
    if result.attrs["kind"] == "bridge" and len(time) > 2 and result.attrs["status"] == "complete":
        time, errors = time[:-1], errors[:-1]  # the last frame is the target, which may have jumps
    if has_rough_start(result):  # which no cells hold, until the noise has smoothed it
        if time[-1] == 0 and result.attrs["status"] == "complete" and result.stated("initial", "point"):
            yield Verdict(False, reason="a point is not resolved at t = 0, and there is no later frame")
        time, errors = time[time > 0], errors[time > 0]
        first = int(np.argmax(errors <= _UNRESOLVED)) if len(time) else 0
        time, errors = time[first:], errors[first:]
    if len(time):
        yield Verdict.at_most(errors, _UNRESOLVED, time, quantity="the L1 error per unit mass")


def _of_rates(result: Result) -> Iterator[Verdict]:
    """Their errors come from logarithms, so one as large as the rate itself is a factor of 2."""
    if "eigenvalues" in result:
        for mode, (rate, error) in enumerate(zip(result.eigenvalues, result.eigenvalues_error, strict=True)):
            is_conserved = rate == 0 and (mode == 0 or error < 1e-9 * result.eigenvalues.max() or error == 0)
            relative = 0 if is_conserved else relative_error(error, rate)
            yield within(relative, 1, f"the relative error of decay rate {mode}")
    if "rate" in result:
        yield within(relative_error(result.rate_error, result.rate), 1, "the relative error of the transition rate")
    if result.attrs["kind"] == "bridge":  # whose cost is a relative entropy, and so is nil far below its mass
        scale = max(result.cost, _NIL * result.attrs["initial_mass"])
        yield within(relative_error(result.cost_error, scale), 0.5, "the relative error of the cost")
    if result.has_quantity("best_rate"):
        yield within(relative_error(result.best_rate_error, result.best_rate), 1, "the relative error of the best rate")
    was_asked_for = "sets/target" in result or not ("time" in result or result.is_open_system)
    if "passage_time" in result and was_asked_for:
        known = np.isfinite(result.passage_time)
        mean = (
            np.average(result.passage_time[known], weights=np.resize(result.volume, known.shape)[known])
            if known.any()
            else 0
        )
        if mean:
            yield within(result.passage_time_error / mean, 1, "the relative error of the passage times")


def relative_error(error: float, value: float) -> float:
    return 0.0 if error == 0 else float(error) / float(value) if value > 0 else np.inf
