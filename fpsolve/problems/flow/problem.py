"""A nonlinear flow as a problem."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fpsolve.diagnostics.energy_dissipation import check_energy
from fpsolve.diagnostics.mass_balance import check_mass_balance
from fpsolve.diagnostics.report import Report, without_kl
from fpsolve.diagnostics.resolution import check_resolved
from fpsolve.problems.problem import Problem
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case
    from fpsolve.integrators.state import Checkpoint
    from fpsolve.plots.drawings import Drawings
    from fpsolve.problems.job import Job


class NonlinearFlow(Problem):
    """An equation with an internal energy, an interaction or a mobility in P; in time, or to its steady state."""

    attributes = ("temperature", "noise", "gibbs", "descends")

    def datasets(self, result: Result) -> list[str]:
        return ["error", "mass", "mean", "covariance", "free_energy"] if "time" in result else []

    def prepare(self, case: "Case", since: "Checkpoint", earlier: Result | None) -> "Job":
        from fpsolve.problems.flow.solver import prepare

        return prepare(case, since)

    def check(self, result: Result, claim: float | None) -> Report:
        """Where only the mobility is nonlinear, KL still falls to the Gibbs state, though at no proved rate."""
        checks = check_mass_balance(result) | without_kl("it needs a linear equation")
        checks |= {"energy_monotone": check_energy(result), "resolved": check_resolved(result)}
        if not result.attrs["gibbs"] or result.frames_done < 2:
            return Report(checks)
        from fpsolve.diagnostics.entropy.kl_check import check_h_theorem

        report = check_h_theorem(result, claim)
        return replace(report, checks=checks | report.checks)

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        from fpsolve.plots import curves
        from fpsolve.plots.figure import density_drawings

        time_series = {"free_energy": partial(curves.draw_free_energy, result)} if result.attrs["descends"] else {}
        if result.attrs["gibbs"] and result.frames_done > 1:
            report = self.check(result, result.attrs.get("claimed_rate")) if report is None else report
            time_series = {"kl": partial(curves.draw_kl_decay, result, report), **time_series}
        return density_drawings(result, report, time_series)
