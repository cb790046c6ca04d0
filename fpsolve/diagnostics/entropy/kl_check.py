"""The KL check: how the relative entropy KL(P‖q) from the steady state q must fall along a relaxation.

The H-theorem and Pinsker's inequality hold for any linear equation that conserves mass. The dissipation identity and
the spectral bound need detailed balance. Bakry–Émery, Holley–Stroock, Talagrand and HWI need a plain potential on a
convex domain.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fpsolve.diagnostics.claims.judging import Claim
from fpsolve.diagnostics.entropy import decay_bounds
from fpsolve.diagnostics.entropy.decay_bounds import Bound, claimed_bound
from fpsolve.diagnostics.entropy.dissipation import check_dissipation
from fpsolve.diagnostics.entropy.fitted_rate import RateEstimate, against_gap, fitted_rate, has_slower_mode, without_gap
from fpsolve.diagnostics.entropy.gap_estimate import estimate_gap
from fpsolve.diagnostics.entropy.grid_convexity import GridConvexity
from fpsolve.diagnostics.entropy.kl_history import KLHistory, coarsened, gibbs_domain, is_refined
from fpsolve.diagnostics.entropy.mesh_convexity import MeshConvexity
from fpsolve.diagnostics.entropy.transport_inequalities import check_transport_inequalities
from fpsolve.diagnostics.mass_balance import check_mass_balance
from fpsolve.diagnostics.report import TRANSPORT_INEQUALITIES, Report, Verdict, without_kl
from fpsolve.generators.domain import Domain
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.spectral_gap import RELATIVE_ERROR, spectral_gap

_CONVEXITY = {"grid": GridConvexity, "mesh": MeshConvexity}
_MOST_NOISE = 1e-6  # in KL


@np.errstate(invalid="ignore", over="ignore")  # a damaged frame fails its checks
def check_kl(result: Result, claim: float | None, *, in_full: bool) -> Report:
    """The checks on KL, and the mass balance. The transport inequalities and the rates' errors need `in_full`.

    Where the frames are not stored, the run's own series stand in for them as far as they can.
    """
    domain, beta = gibbs_domain(result) if result.has_fields else None, math.sqrt(result.attrs["temperature"]) or None
    gap, checks = estimate_gap(result, domain, with_error=in_full) if domain else None, without_kl("too few frames")
    known = Report({}, beta=beta, **_named("spectral_gap", gap))
    if not result.frames_done or (domain and not 0 < np.sum(result.equilibrium * result.volume) < np.inf):
        return replace(known, checks=check_mass_balance(result) | checks)

    history = KLHistory.of(result, domain) if domain and result.stores_frames else KLHistory.stored(result)
    balance, checks["pinsker"] = check_mass_balance(result, (history.mass, history.min_density)), _pinsker(history)
    if result.frames_done == 1:
        return replace(known, checks=balance | _marked(result, checks), curves=_curves(history, {}))

    # A Markov chain obeys the discrete identities exactly. Any other solution does so to its error.
    slack = np.zeros(len(history.kl)) if result.attrs["method"] == "exponential" else history.kl_error
    step_slack = history.kl_noise[1:] + 1e-9 * history.kl[1:] + slack[1:] + slack[:-1] + _unseen_noise(result, history)
    checks["kl_monotone"] = _kl_falls(history, step_slack)
    checks["energy_monotone"] = _free_energy_falls(result, history, step_slack)
    bounds, of_transport = _from_convexity(result, domain, history, with_transport=in_full)
    is_reversible = result.attrs["equation"] != "general"
    if is_reversible and domain and result.stores_frames:
        checks["dissipation"] = check_dissipation(result, domain, history, step_slack)
        bounds["spectral"] = _spectral(result, history, gap, slack)
    else:
        unbalanced = Verdict.skipped("it needs detailed balance on the stored grid")
        checks["dissipation"] = Verdict.untested("every frame", result.why_not_stored) if is_reversible else unbalanced
        bounds["spectral"] = Bound(checks["dissipation"])
    checks |= of_transport | {"kl_decay": decay_bounds.overall(bounds)}

    bounds["claimed"] = claimed_bound(history, claim)
    checks["claimed_rate"], known = bounds["claimed"].verdict, replace(known, claims=_claims(bounds["claimed"]))
    checks |= _best_rate(result, history, bounds)
    if beta:
        bounds["rate_beta"] = claimed_bound(history, beta)
        known = replace(known, rate_beta_holds=bounds["rate_beta"].verdict.passed and checks["pinsker"].passed)
    fitted = fitted_rate(history)
    if fitted and not gap:
        fitted = without_gap(fitted, history)
    elif fitted and gap and domain and in_full:
        # Without detailed balance or the frames, a slower mode after the last frame cannot be ruled out.
        rate, is_unknown = fitted.value, not (is_reversible and result.stores_frames)
        fitted = against_gap(fitted, gap, lambda: is_unknown or has_slower_mode(result, domain, history, rate))
    checks = balance | _marked(result, checks)
    return replace(known, checks=checks, curves=_curves(history, bounds), **_named("fitted_rate", fitted))


@np.errstate(invalid="ignore", over="ignore")
def check_h_theorem(result: Result, claim: float | None) -> Report:
    """What is left of the KL check where the equation has states; or is nonlinear, but keeps the Gibbs state."""
    can_measure = result.stores_frames and not result.states
    history = KLHistory.of(result, result.sampled_domain) if can_measure else KLHistory.stored(result)
    is_exact = result.attrs["method"] == "exponential" if result.states else not is_refined(result)
    slack = history.kl_noise + (0 if is_exact else history.kl_error)
    claimed, fitted = claimed_bound(history, claim), fitted_rate(history)
    falls = _kl_falls(history, slack[1:] + slack[:-1] + _unseen_noise(result, history))
    rates = _named("fitted_rate", fitted and without_gap(fitted, history))
    checks = {"kl_monotone": falls, "pinsker": _pinsker(history), "claimed_rate": claimed.verdict}
    checks |= _best_rate(result, history, bounds := {"claimed": claimed})
    return Report(_marked(result, checks), curves=_curves(history, bounds), claims=_claims(claimed), **rates)


def _marked(result: Result, checks: dict[str, Verdict]) -> dict[str, Verdict]:
    return checks if result.stores_frames else {name: verdict.from_series() for name, verdict in checks.items()}


def _unseen_noise(result: Result, history: KLHistory) -> Array | float:
    """For each step. Only a frame shows what the solver's noise adds to KL where the potential is high."""
    return 0.0 if result.stores_frames else np.fmin(history.kl_estimate[1:], _MOST_NOISE)


def _claims(claimed: Bound) -> dict[str, Claim]:
    return {"rate": claimed.claim} if claimed.claim else {}


def _best_rate(result: Result, history: KLHistory, bounds: dict[str, Bound]) -> dict[str, Verdict]:
    """It joins the `bounds`. The run must obey it for the least rate that its error allows."""
    if not result.has_quantity("best_rate"):
        return {}
    rate, error = float(result.best_rate), float(result.best_rate_error)
    verdict = decay_bounds.exponential_bound(history, max(rate - 4 * error, 0), history.kl_error).verdict
    curve = history.kl[0] * np.exp(-rate * (history.time - history.time[0]))
    bounds["best_rate"] = Bound(replace(verdict, details=verdict.details | {"rate": rate}), curve)
    return {"best_rate": bounds["best_rate"].verdict}


def _pinsker(history: KLHistory) -> Verdict:
    return Verdict.at_most(history.l1**2 / 2, history.kl * (1 + 1e-9) + 1e-20, history.time)


def _kl_falls(history: KLHistory, slack: Array, scale: float = 1.0) -> Verdict:
    return Verdict.at_most(scale * np.diff(history.kl), scale * slack, history.time[1:])


def _free_energy_falls(result: Result, history: KLHistory, slack: Array) -> Verdict:
    """F = β² KL + const."""
    if not result.attrs["gibbs"]:
        return Verdict.skipped("there is no free energy without a Gibbs equilibrium")
    return _kl_falls(history, slack, result.attrs["temperature"] * result.attrs["initial_mass"])


def _from_convexity(
    result: Result, domain: Domain | None, history: KLHistory, *, with_transport: bool
) -> tuple[dict[str, Bound], dict[str, Verdict]]:
    """The bounds of Bakry–Émery and Holley–Stroock, and the transport inequalities."""

    def all_as(verdict: Verdict) -> tuple[dict[str, Bound], dict[str, Verdict]]:
        bounds = dict.fromkeys(("bakry_emery", "holley_stroock"), Bound(verdict))
        return bounds, dict.fromkeys(TRANSPORT_INEQUALITIES, verdict)

    if result.attrs["equation"] != "gradient":
        return all_as(Verdict.skipped("it needs a potential with constant noise, and no drift, mobility or jumps"))
    if domain is None:
        return all_as(Verdict.untested("the potential", result.why_not_stored))
    convexity = _CONVEXITY[domain.space.kind](domain)
    if (reason := convexity.why_not_convex()) or (curvature := convexity.least_curvature()) is None:
        return all_as(Verdict.skipped(reason or "too few cells to measure the curvature"))
    bounds = {
        "bakry_emery": decay_bounds.bakry_emery_bound(history, curvature),
        "holley_stroock": decay_bounds.holley_stroock_bound(history, convexity, curvature),
    }
    if not result.stores_frames:
        return bounds, all_as(Verdict.untested("every frame", result.why_not_stored))[1]
    return bounds, check_transport_inequalities(result, history, curvature) if with_transport else {}


def _spectral(result: Result, history: KLHistory, gap: RateEstimate | None, slack: Array) -> Bound:
    """The frames follow the stored generator, so only the eigensolver's error counts, unless they are refined."""
    if gap is None:
        return Bound(Verdict.skipped("no gap was found: no cells connect, or memory does not reach"))
    error = RELATIVE_ERROR * gap.value
    if is_refined(result):
        error += abs(gap.value - (spectral_gap(coarsened(result.sampled_domain)) or 0))
    return decay_bounds.spectral_bound(history, gap.value, error, slack)


def _named(name: str, estimate: RateEstimate | None) -> dict[str, Any]:
    return {name: float(estimate.value), f"{name}_error": float(estimate.error)} if estimate else {}


def _curves(history: KLHistory, bounds: dict[str, Bound]) -> dict[str, Array]:
    curves = {key: bound.curve for key, bound in bounds.items() if bound.curve is not None}
    return {"kl": history.kl, "pinsker": history.l1**2 / 2} | curves
