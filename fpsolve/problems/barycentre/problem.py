"""A barycentre as a problem."""

from typing import TYPE_CHECKING

import numpy as np

from fpsolve.diagnostics.mass_balance import MASS_TOLERANCE
from fpsolve.diagnostics.report import Report, Verdict
from fpsolve.diagnostics.resolution import within
from fpsolve.problems.problem import Problem
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case
    from fpsolve.integrators.state import Checkpoint
    from fpsolve.plots.drawings import Drawings
    from fpsolve.problems.job import Job


class Barycentre(Problem):
    """Agueh and Carlier's: the density ρ with the least Σ wᵢ W₂²(ρ, ρᵢ)."""

    def datasets(self, result: Result) -> list[str]:
        ends = [f"ends/{name}" for name in ("densities", "numbers", "weights", "moments")]
        return ["barycentre", "barycentre_error", "cost", "cost_error", *ends]

    def prepare(self, case: "Case", since: "Checkpoint", earlier: Result | None) -> "Job":
        from fpsolve.problems.barycentre.solver import prepare

        return prepare(case)

    def check(self, result: Result, claim: float | None) -> Report:
        mass, least = result.attrs["initial_mass"], float(result.barycentre.min())
        imbalance = abs(float(np.sum(result.barycentre * result.volume)) / mass - 1)
        checks = {
            "mass": Verdict(imbalance <= MASS_TOLERANCE, imbalance, MASS_TOLERANCE),
            "positivity": Verdict.at_least(least, 0.0),
        }
        return Report(checks | {"mean_of_means": _mean_of_means(result), "resolved": _resolved(result)})

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        from fpsolve.problems.barycentre.figure import drawings_of

        return drawings_of(result)


def _resolved(result: Result) -> Verdict:
    """Points have no density to resolve, so with any it is the cost that must be known."""
    if any(each.keys() & {"point", "samples"} for each in result.stated("densities")):
        return within(result.cost_error / max(result.cost, 1e-300), 0.5, "the relative error of the cost")
    return within(result.barycentre_error / result.attrs["initial_mass"], 0.3, "the L1 error per unit mass")


def _mean_of_means(result: Result) -> Verdict:
    domain = result.sampled_domain
    if domain.has_walls or not domain.space.is_convex:
        return Verdict.skipped("it needs a convex domain")
    masses = (result.barycentre * result.volume).reshape(1, -1)
    mean = domain.space.moments(masses / masses.sum())[0][0]
    miss = float(np.linalg.norm(mean - result["ends/weights"] @ result["ends/moments"][:, 0]))
    return within(miss / domain.space.cell_size, 0.5, "the miss, in cells,")
