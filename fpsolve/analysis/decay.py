"""KL(t) against each theorem that bounds it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.analysis.convexity import Convexity
from fpsolve.analysis.history import History
from fpsolve.analysis.report import THEOREMS, Verdict
from fpsolve.arrays import Array

_TIE = 0.99  # rates this close differ by grid error, and the earlier theorem has the stronger form


@dataclass(frozen=True)
class Bound:
    verdict: Verdict
    curve: Array | None = None


def exponential_bound(history: History, rate: float, **details: float) -> Bound:
    """KL(t) ≤ exp(−rate·t) KL(0), counted from the first frame. The slack is the error of both sides."""
    with np.errstate(over="ignore"):
        decay = np.exp(-rate * (history.time - history.time[0]))
        limit = decay * (history.kl[0] + history.kl_error[0]) + history.kl_error + history.kl_noise
    verdict = Verdict.at_most(history.kl[1:], limit[1:], history.time[1:], rate=float(rate), **details)
    return Bound(verdict, decay * history.kl[0])


def spectral_bound(history: History, gap: float, gap_error: float, slack: Array | float) -> Bound:
    """KL(t) ≤ log(1 + exp(−2γ(t − s)) χ²(s)), the least over the earlier frames s."""
    rate = 2 * max(gap - gap_error, 0)
    curve = np.logaddexp(0, history.log_chi2) + history.faint_kl
    own, log_chi2, faint = curve.copy(), history.log_chi2[0], history.faint_kl[0]
    for frame, step in enumerate(np.diff(history.time), start=1):
        log_chi2 -= rate * step
        curve[frame] = np.logaddexp(0, log_chi2) + faint
        if own[frame] < curve[frame]:
            log_chi2, faint = history.log_chi2[frame], history.faint_kl[frame]
    limit = curve + slack + history.kl_noise
    return Bound(Verdict.at_most(history.kl[1:], limit[1:], history.time[1:], rate=2 * gap), curve)


def convexity_bounds(history: History, convexity: Convexity, curvature: float) -> dict[str, Bound]:
    """On a convex domain with ∇²φ ⪰ `curvature`."""
    if curvature > 0:
        bakry_emery = exponential_bound(history, 2 * curvature, curvature=curvature)
    else:
        bakry_emery = Bound(Verdict.skipped(f"the potential is not uniformly convex: λ = {curvature:.3g}"))
    strength, oscillation = convexity.best_split(curvature)
    rate = 2 * strength * math.exp(-oscillation / convexity.landscape.temperature)
    holley_stroock = exponential_bound(history, rate, curvature=strength, oscillation=oscillation)
    return {"bakry_emery": bakry_emery, "holley_stroock": holley_stroock}


def overall(bounds: dict[str, Bound]) -> Verdict:
    """Every bound that applies must hold. The verdict names the fastest."""
    verdicts = {key: bound.verdict for key, bound in bounds.items()}
    applying = {key: verdict for key, verdict in verdicts.items() if verdict.passed is not None}
    if not applying:
        return Verdict.skipped("no theorem applies", rate=None, theorem=None, bounds=verdicts)
    top = max(verdict.rate for verdict in applying.values())
    fastest = next(key for key, verdict in applying.items() if verdict.rate >= _TIE * top)
    shown = next((verdict for verdict in applying.values() if not verdict.passed), applying[fastest])
    details = {"time": shown.time, "rate": applying[fastest].rate, "theorem": THEOREMS[fastest], "bounds": verdicts}
    return replace(shown, details=details)


def fitted_rate(history: History) -> float | None:
    """The slope of −log KL over the last quarter of the frames that stand above the noise."""
    clear = np.flatnonzero(np.logical_and.accumulate(history.kl > history.kl_noise / 10 + 10 * history.faint_kl))
    if len(clear) < 2:
        return None
    late = clear[-max(2, len(clear) // 4) :]
    span = history.time[late[-1]] - history.time[late[0]]
    return float(
        -np.polyfit((history.time[late] - history.time[late[0]]) / span, np.log(history.kl[late]), 1)[0] / span
    )
