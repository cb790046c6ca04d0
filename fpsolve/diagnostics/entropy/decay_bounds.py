"""KL(t) against each theorem that bounds it: Bakry–Émery, Holley–Stroock, and the spectral (Poincaré) bound.

The first two give a logarithmic Sobolev inequality, and so KL(t) ≤ exp(−rate·t) KL(0) with no prefactor.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from fpsolve.diagnostics.claims.judging import SAFETY, Claim, Sides, judge
from fpsolve.diagnostics.entropy.convexity import Convexity
from fpsolve.diagnostics.entropy.kl_history import KLHistory
from fpsolve.diagnostics.report import THEOREMS, Verdict
from fpsolve.runtime.arrays import Array

_TIE = 0.99  # rates this close differ by grid error, and the earlier theorem has the stronger form


@dataclass(frozen=True)
class Bound:
    verdict: Verdict
    curve: Array | None = None
    claim: Claim | None = None


def exponential_bound(history: KLHistory, rate: float, error: Array, **details: float) -> Bound:
    """KL(t) ≤ exp(−rate·t) KL(0), counted from the first frame. The slack is the `error` of both sides."""
    with np.errstate(over="ignore"):
        decay = np.exp(-rate * (history.time - history.time[0]))
        limit = decay * (history.kl[0] + error[0]) + error + history.kl_noise
    verdict = Verdict.at_most(history.kl[1:], limit[1:], history.time[1:], rate=float(rate), **details)
    return Bound(verdict, decay * history.kl[0])


def claimed_bound(history: KLHistory, rate: float | None) -> Bound:
    """KL(t) ≤ exp(−rate·t) KL(0), for a rate that no theorem gives. It is judged as any claim is.

    A point's KL is infinite, so after one the claim counts from the next frame.
    """
    if rate is None:
        return Bound(Verdict.skipped("no rate is claimed"))
    first = int(np.isinf(history.kl_estimate[0]) and history.time[0] == 0)
    later = replace(history, **{each.name: getattr(history, each.name)[first:] for each in fields(history)})
    if len(later.time) < 2:
        return Bound(Verdict.skipped("KL is infinite at first, so it takes two frames after t = 0"))
    with np.errstate(over="ignore"):
        decay, errors = (
            np.exp(-rate * (later.time - later.time[0])),
            np.fmin(later.kl_estimate, later.kl_error / SAFETY),
        )
        sides = Sides(later.time, later.kl, decay * later.kl[0], errors + decay * errors[0], later.kl_noise)
    claim = judge(f"kl <= exp({-rate:.6g}*t)*kl0", sides)
    if math.isnan(claim.time):
        return Bound(Verdict.skipped("KL is below the solver's noise in every frame after the first; add earlier ones"))
    details = {"time": claim.time, "rate": float(rate), "verdict": claim.verdict}
    verdict = Verdict(claim.passed, claim.value, claim.limit + claim.error, details=details)
    return Bound(verdict, np.append(np.full(first, np.nan), sides.right), claim)


def spectral_bound(history: KLHistory, gap: float, gap_error: float, slack: Array | float) -> Bound:
    """KL(t) ≤ log(1 + exp(−2γ(t − s)) χ²(s)), the least over the earlier frames s."""
    rate = 2 * max(gap - gap_error, 0)
    curve = np.logaddexp(0, history.log_chi2) + history.noisy_kl
    own, log_chi2, noisy = curve.copy(), history.log_chi2[0], history.noisy_kl[0]
    for frame, step in enumerate(np.diff(history.time), start=1):
        log_chi2 -= rate * step
        curve[frame] = np.logaddexp(0, log_chi2) + noisy
        if own[frame] < curve[frame]:
            log_chi2, noisy = history.log_chi2[frame], history.noisy_kl[frame]
    limit = curve + slack + history.kl_noise
    details = {"rate": 2 * gap, "prefactor": _prefactor(history, 2 * gap)}
    return Bound(Verdict.at_most(history.kl[1:], limit[1:], history.time[1:], **details), curve)


def _prefactor(history: KLHistory, rate: float) -> float:
    """The least C for which the frames prove KL(t) ≤ C exp(−rate·t) KL(0) at all times, between them too.

    After a frame s, KL(t) ≤ exp(−rate (t − s)) χ²(s). Before it, KL is at most what it was in the frame before.
    """
    if not history.kl[0] > history.kl_noise[0]:
        return 1.0
    with np.errstate(divide="ignore", over="ignore"):
        growth = rate * (history.time - history.time[0])
        before = np.maximum.accumulate(np.log(np.append(history.kl[0], history.kl[:-1])) + growth)
        return max(float(np.exp(np.maximum(before, history.log_chi2 + growth).min()) / history.kl[0]), 1.0)


def bakry_emery_bound(history: KLHistory, curvature: float) -> Bound:
    """If ∇²φ ⪰ λ > 0 on a convex domain, the rate is 2λ."""
    if curvature <= 0:
        return Bound(Verdict.skipped(f"the potential is not uniformly convex: λ = {curvature:.3g}"))
    return exponential_bound(history, 2 * curvature, history.kl_error, prefactor=1.0, curvature=curvature)


def holley_stroock_bound(history: KLHistory, convexity: Convexity, curvature: float) -> Bound:
    """If φ is a λ-convex potential plus a bounded ψ, the rate is 2λ exp(−osc ψ / β²)."""
    strength, oscillation = convexity.best_split(curvature)
    rate = 2 * strength * math.exp(-oscillation / convexity.domain.temperature)
    details = {"prefactor": 1.0, "curvature": strength, "oscillation": oscillation}
    return exponential_bound(history, rate, history.kl_error, **details)


def overall(bounds: dict[str, Bound]) -> Verdict:
    """Every bound that applies must hold. The verdict names the fastest."""
    verdicts = {key: bound.verdict for key, bound in bounds.items()}
    applying = {key: verdict for key, verdict in verdicts.items() if verdict.passed is not None}
    if not applying:
        is_untested = any(verdict.details.get("not_stored") for verdict in verdicts.values())
        reason = "no theorem can be tested on what is stored" if is_untested else "no theorem applies"
        return Verdict.skipped(reason, rate=None, prefactor=None, theorem=None, bounds=verdicts)
    top = max(verdict.rate for verdict in applying.values())
    fastest = next(key for key, verdict in applying.items() if verdict.rate >= _TIE * top)
    shown = next((verdict for verdict in applying.values() if not verdict.passed), applying[fastest])
    best = {"rate": applying[fastest].rate, "prefactor": applying[fastest].prefactor, "theorem": THEOREMS[fastest]}
    return replace(shown, details={"time": shown.time, **best, "bounds": verdicts})
