"""The verdict of each bound and claim, in one line, for the top of a report."""

from typing import NamedTuple

from fpsolve.diagnostics.report import THEOREMS, TRANSPORT_INEQUALITIES, Report
from fpsolve.diagnostics.statements import STATEMENTS

OUTCOMES = {True: "held", False: "did not hold", None: "undecided"}
_STYLES = {True: "passed", False: "failed", None: "undecided"}
_INEQUALITIES = {
    "pinsker": "½‖P − q‖₁² ≤ KL",
    "talagrand": "W₂² ≤ (2β²/λ) KL",
    "hwi": "KL ≤ W₂ √I − λW₂² / (2β²)",
    "w2_contraction": "W₂(t) ≤ exp(−λt) W₂(0)",
}


class VerdictLine(NamedTuple):
    verdict: str
    style: str  # of its badge
    inequality: str
    source: str
    anchor: str  # of its details on the page


def verdict_lines(report: Report) -> list[VerdictLine]:
    """Checks that failed come first, and then the user's claims. A bound that does not apply is left out."""
    checks = {name: verdict for name, verdict in report.checks.items() if verdict.passed is False}
    bounds = ("claimed_rate", "best_rate", "pinsker", *TRANSPORT_INEQUALITIES)
    lines = [
        VerdictLine("failed", "failed", STATEMENTS[name][0], verdict.measured(), f"check-{name}")
        for name, verdict in checks.items()
        if name not in bounds
    ]
    for name, claim in report.claims.items():
        source = "a claim" if name == claim.text else f"the claim {name}"
        lines.append(VerdictLine(claim.verdict, _STYLES[claim.passed], claim.text, source, "claims"))
    if "rate_beta" in report.curves:
        held = report.rate_beta_holds
        source = f"with β = {report.beta:.4g}; it is no theorem, and fails nothing"
        lines.append(VerdictLine(OUTCOMES[held], _STYLES[held or None], "KL(t) ≤ exp(−βt) KL(0)", source, "rates"))
    theorems = report.checks["kl_decay"].details.get("bounds", {}) if "kl_decay" in report.checks else {}
    others = {name: report.checks[name] for name in bounds if name in report.checks}
    if "rate" in report.claims:  # which is the same as that check
        others.pop("claimed_rate", None)
    for name, verdict in (theorems | others).items():
        if verdict.value is not None or verdict.passed is False:
            inequality = verdict.bound() if "rate" in verdict.details else _INEQUALITIES.get(name, verdict.measured())
            source = THEOREMS.get(name) or STATEMENTS[name][0]
            lines.append(
                VerdictLine(OUTCOMES[verdict.passed], _STYLES[verdict.passed], inequality, source, f"check-{name}")
            )
    return lines
