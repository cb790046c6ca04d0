"""The two linear problems: a steady state with its rates, and an evolution in time."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from fpsolve.diagnostics.report import Report
from fpsolve.problems.linear.checks import check_linear
from fpsolve.problems.problem import Problem
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case
    from fpsolve.integrators.state import Checkpoint
    from fpsolve.plots.drawings import Drawings
    from fpsolve.problems.job import Job

# The values of the attribute `equation`, which says what theorems apply, and the datasets that each brings.
BY_EQUATION = {
    "gradient": ["potential", "equilibrium", "current"],
    "reversible": ["equilibrium", "current", "chain/cells", "chain/rates"],
    "general": ["equilibrium", "current"],
    **{
        name: []
        for name in ("nonlinear", "absorbing", "driven", "unsettled", "transient", "open", "reinjection", "at rest")
    },
}


class SteadyState(Problem):
    """A case with no `[time]`: its steady state, decay rates, passage times and committor."""

    attributes: ClassVar[tuple[str, ...]] = ("temperature", "equation", "noise", "gibbs")

    def datasets(self, result: Result) -> list[str]:
        names = BY_EQUATION[result.attrs["equation"]]
        if result.is_open_system and "equilibrium" in result:
            return [*names, "current", "equilibrium_error", "steady_mass"]
        return names

    def prepare(self, case: "Case", since: "Checkpoint", earlier: Result | None) -> "Job":
        from fpsolve.problems.linear.solver import prepare

        return prepare(case, since, earlier)

    def check(self, result: Result, claim: float | None) -> Report:
        return check_linear(result, claim)

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        from fpsolve.plots.figure import density_drawings

        return density_drawings(result, report, {})


class Evolution(SteadyState):
    """All of that, and frames in time."""

    def datasets(self, result: Result) -> list[str]:
        series = ["error", "mass", "mean", "covariance"]
        series += [f"absorbed_{name}" for name in result.absorbing]
        if "equilibrium" in BY_EQUATION[result.attrs["equation"]]:
            series += ["kl", "l1", "fisher"]
        return super().datasets(result) + series

    def check(self, result: Result, claim: float | None) -> Report:
        report = super().check(result, claim)
        if not result.has_particles:
            return report
        from fpsolve.diagnostics.cloud_check import check_cloud

        return replace(report, checks=report.checks | {"particles": check_cloud(result)})

    def drawings(self, result: Result, report: Report | None) -> "Drawings":
        """KL between its bounds leads; or where mass comes or goes, its budget."""
        from fpsolve.plots import curves
        from fpsolve.plots.figure import density_drawings

        mass, flows = {"mass": partial(curves.draw_mass, result)}, {"flows": partial(curves.draw_flows, result)}
        series = {"populations": partial(curves.draw_populations, result)} if result.states else {}
        if result.is_open_system:
            return density_drawings(result, report, {**series, **mass, **flows}, leading=1 if result.states else 2)
        if result.absorbing:
            return density_drawings(result, report, {**series, **flows, **mass})
        if "kl" in result and result.has_steady_state and result.frames_done:
            if report is None:
                report = check_linear(result, result.attrs.get("claimed_rate"), in_full=False)
            series["kl"] = partial(curves.draw_kl_decay, result, report)
        return density_drawings(result, report, series)
