"""A bridge as a problem."""

from typing import TYPE_CHECKING

from fpsolve.diagnostics.report import Report
from fpsolve.problems.bridge.checks import check_bridge
from fpsolve.problems.problem import Problem
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case
    from fpsolve.integrators.state import Checkpoint
    from fpsolve.plots.drawings import Drawings
    from fpsolve.problems.job import Job


class Bridge(Problem):
    """Schrödinger's problem: the likeliest way for an equation's paths to lead from one density to another."""

    attributes = ("solved_on",)

    def datasets(self, result: Result) -> list[str]:
        measured = ["cost", "running_cost", "control", "mass", "mean", "covariance"]
        errors = (f"{name}_error" for name in measured)
        return ["time", "density", "error", *measured, *errors, "ends/initial", "ends/target"]

    def prepare(self, case: "Case", since: "Checkpoint", earlier: Result | None) -> "Job":
        from fpsolve.problems.bridge.solver import prepare

        return prepare(case, since)

    def check(self, result: Result, claim: float | None) -> Report:
        return Report(check_bridge(result))

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        from fpsolve.problems.bridge.figure import drawings_of

        return drawings_of(result)
