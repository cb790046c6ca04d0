"""Tests a result's stored frames against what must hold."""

import math

import numpy as np

from fpsolve.analysis import decay
from fpsolve.analysis.dissipation import check_dissipation
from fpsolve.analysis.history import History, coarsened, follows_finer_grids, measure
from fpsolve.analysis.report import Report, Verdict
from fpsolve.arrays import Array
from fpsolve.errors import located
from fpsolve.machine import serial_blas
from fpsolve.model.options import to_number
from fpsolve.result import Result
from fpsolve.solvers.spectrum import RELATIVE_ERROR, spectral_gap

MASS_TOLERANCE = 1e-11
_NAMES = ("mass", "positivity", "kl_monotone", "pinsker", "dissipation", "kl_decay", "claimed_rate")


def check(result: Result, *, rate: float | None = None) -> Report:
    """Recompute everything from the densities. `rate` claims KL(t) ≤ exp(−rate·t) KL(0), as `[check] rate` does."""
    with located("rate"):
        claim = result.attrs.get("claimed_rate") if rate is None else to_number(rate)
    with serial_blas(), np.errstate(invalid="ignore"):
        return _report(result, claim)


def _report(result: Result, claim: float | None) -> Report:
    landscape, beta = result.landscape, math.sqrt(result.attrs["temperature"])
    gap = spectral_gap(landscape)
    checks = dict.fromkeys(_NAMES, Verdict.skipped("too few frames"))
    if not result.frames_done:
        steady = result.equilibrium[result.volume > 0]
        checks |= _conservation(np.sum(steady * result.volume[result.volume > 0])[None], steady.min()[None], result)
        return Report(checks, None, gap, None, beta)

    history = measure(result)
    checks |= _conservation(history.mass, history.least, result)
    pinsker = history.l1**2 / 2
    checks["pinsker"] = Verdict.at_most(pinsker, history.kl * (1 + 1e-9) + 1e-20, history.time)
    curves = {"kl": history.kl, "pinsker": pinsker}
    if result.frames_done == 1:
        return Report(checks, None, gap, None, beta, curves)

    # On its own grid a solution obeys the discrete identities exactly. One from finer grids does so to its error.
    slack = history.kl_error * follows_finer_grids(result)
    step_slack = history.kl_noise[1:] + 1e-9 * history.kl[1:] + slack[1:] + slack[:-1]
    checks["kl_monotone"] = Verdict.at_most(np.diff(history.kl), step_slack, history.time[1:])
    checks["dissipation"] = check_dissipation(result, history, step_slack)
    bounds = decay.convexity_bounds(history, landscape) | {"spectral": _spectral(result, history, gap, slack)}
    checks["kl_decay"] = decay.overall(bounds)
    bounds["rate_beta"] = decay.exponential_bound(history, beta)
    unclaimed = decay.Bound(Verdict.skipped("no rate is claimed"))
    bounds["claimed"] = unclaimed if claim is None else decay.exponential_bound(history, claim)
    checks["claimed_rate"] = bounds["claimed"].verdict
    curves |= {key: bound.curve for key, bound in bounds.items() if bound.curve is not None}
    chain = bool(checks["pinsker"].passed and bounds["rate_beta"].verdict.passed)
    return Report(checks, decay.fitted_rate(history), gap, chain, beta, curves)


def _conservation(mass: Array, least: Array, result: Result) -> dict[str, Verdict]:
    drift, lowest = float(np.abs(mass / result.attrs["initial_mass"] - 1).max()), float(least.min())
    return {
        "mass": Verdict(drift <= MASS_TOLERANCE, drift, MASS_TOLERANCE),
        "positivity": Verdict(lowest >= 0, lowest, 0.0),
    }


def _spectral(result: Result, history: History, gap: float | None, slack: Array) -> decay.Bound:
    if gap is None:
        return decay.Bound(Verdict.skipped("no gap was found: no cells connect, or memory does not reach"))
    gap_error = RELATIVE_ERROR * gap
    if follows_finer_grids(result):
        gap_error += abs(gap - (spectral_gap(coarsened(result.landscape)) or 0))
    return decay.spectral_bound(history, gap, gap_error, slack)
