"""Unbalanced transport as a problem."""

from typing import TYPE_CHECKING

import numpy as np

from fpsolve.diagnostics.report import Report, Verdict
from fpsolve.problems.geodesic.checks import check_path
from fpsolve.problems.problem import Problem
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case
    from fpsolve.integrators.state import Checkpoint
    from fpsolve.plots.drawings import Drawings
    from fpsolve.problems.job import Job


class Unbalanced(Problem):
    """The shortest path in the Wasserstein–Fisher–Rao metric, along which mass both moves and grows."""

    attributes = ("growth_length",)

    def datasets(self, result: Result) -> list[str]:
        series = ["time", "density", "error", "velocity", "growth", "mass", "mass_error", "mean", "covariance"]
        return [*series, "cost", "cost_error", "kantorovich_potential", "ends/initial", "ends/target"]

    def prepare(self, case: "Case", since: "Checkpoint", earlier: Result | None) -> "Job":
        from fpsolve.problems.unbalanced.solver import prepare

        return prepare(case, since)

    def check(self, result: Result, claim: float | None) -> Report:
        return Report((_check_masses(result) if result.frames_done else {}) | check_path(result))

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        from fpsolve.problems.unbalanced.figure import drawings_of

        return drawings_of(result)


def _check_masses(result: Result) -> dict[str, Verdict]:
    """The total is quadratic in time, and lies t(1 − t) cost/κ² below the chord between the ends' masses."""
    totals, least = np.array([(masses.sum(), masses.min()) for masses in result.masses()]).T
    first, last = (np.sum(result[f"ends/{name}"] * result.volume) for name in ("initial", "target"))
    time = result.time
    sag = time * (1 - time) / result.attrs["growth_length"] ** 2
    misses = np.abs(totals - (1 - time) * first - time * last + sag * result.cost)
    limits = 1e-9 + (result.mass_error + sag * result.cost_error) / max(first, last)
    return {
        "mass": Verdict.at_most(misses / max(first, last), limits, time),
        "positivity": Verdict.at_least(least.min(), 0.0),
    }
