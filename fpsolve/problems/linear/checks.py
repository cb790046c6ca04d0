"""Which checks apply to a linear equation."""

from dataclasses import replace

from fpsolve.diagnostics.energy_dissipation import check_energy
from fpsolve.diagnostics.mass_balance import check_mass_balance
from fpsolve.diagnostics.report import Report, without_kl
from fpsolve.diagnostics.resolution import check_resolved
from fpsolve.diagnostics.thermodynamic_laws import check_laws
from fpsolve.results.measured import worst_start
from fpsolve.results.result import Result
from fpsolve.results.summary import why_no_steady_state

# Why the theorems on KL do not apply, by the attribute `equation`.
_WHY_NO_KL = {
    "open": "it is an open system, which may gain mass, so there is no KL",
    "absorbing": "mass is absorbed or killed, so there is no steady state",
    "reinjection": "mass is reinjected, and there is no KL of the mass that waits",
    "at rest": "it needs a linear equation",
    "unsettled": "noise does not reach every direction, so there is no steady state",
}


def check_linear(result: Result, claim: float | None, *, in_full: bool = True) -> Report:
    """Unless `in_full`, it is only as much as a figure needs."""
    has_kl = result.has_steady_state and result.attrs["equation"] not in _WHY_NO_KL
    if has_kl and result.states:
        from fpsolve.diagnostics.entropy.kl_check import check_h_theorem

        report = check_h_theorem(result, claim) if result.frames_done > 1 else Report({})
        report = replace(report, checks=check_mass_balance(result) | without_kl("it needs one state") | report.checks)
    elif has_kl:
        from fpsolve.diagnostics.entropy.kl_check import check_kl

        report = check_kl(result, claim, in_full=in_full)
    else:
        reason = _WHY_NO_KL.get(result.attrs["equation"]) or f"it has no steady state: {why_no_steady_state(result)}"
        report = Report(check_mass_balance(result) | without_kl(reason) | {"energy_monotone": check_energy(result)})
    if result.has_quantity("best_rate"):
        rate, error = float(result.best_rate), float(result.best_rate_error)
        report = replace(report, best_rate=rate, best_rate_error=error, worst_start=worst_start(result))
    return replace(report, checks=report.checks | check_laws(result) | {"resolved": check_resolved(result)})
