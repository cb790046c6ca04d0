"""A geodesic as a problem."""

from typing import TYPE_CHECKING

from fpsolve.diagnostics.report import Report
from fpsolve.problems.geodesic.checks import check_geodesic
from fpsolve.problems.problem import Problem
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case
    from fpsolve.integrators.state import Checkpoint
    from fpsolve.plots.drawings import Drawings
    from fpsolve.problems.job import Job


class Geodesic(Problem):
    """McCann's displacement interpolation: the shortest path in W₂ from one density to another."""

    def datasets(self, result: Result) -> list[str]:
        series = ["time", "density", "velocity", "mass", "mean", "covariance"]
        return [*series, "w2", "w2_squared", "w2_squared_error", "map", "ends/initial", "ends/target"]

    def prepare(self, case: "Case", since: "Checkpoint", earlier: Result | None) -> "Job":
        from fpsolve.problems.geodesic.solver import prepare

        return prepare(case, since)

    def check(self, result: Result, claim: float | None) -> Report:
        return Report(check_geodesic(result))

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        from fpsolve.problems.geodesic.figure import drawings_of

        return drawings_of(result)
