"""The kinds of problem, and which of them a case or a result is."""

from typing import TYPE_CHECKING

from fpsolve.problems.barycentre.problem import Barycentre
from fpsolve.problems.bridge.problem import Bridge
from fpsolve.problems.flow.problem import NonlinearFlow
from fpsolve.problems.geodesic.problem import Geodesic
from fpsolve.problems.linear.problem import Evolution, SteadyState
from fpsolve.problems.problem import Problem
from fpsolve.problems.unbalanced.problem import Unbalanced
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.config.case import Case

# By the key `kind`. An evolution that is nonlinear, or has no frames, is a problem of its own.
PROBLEMS: dict[str, Problem] = {
    "evolution": Evolution(),
    "geodesic": Geodesic(),
    "barycentre": Barycentre(),
    "bridge": Bridge(),
}


def problem_of_case(case: "Case") -> Problem:
    if case.transport.growth_length:
        return Unbalanced()
    return _problem(case.kind, is_nonlinear=case.terms.is_closed_flow, has_frames=case.times is not None)


def problem_of(result: Result) -> Problem:
    if "growth_length" in result.attrs:
        return Unbalanced()
    is_nonlinear = result.attrs.get("equation") == "nonlinear"
    return _problem(result.attrs["kind"], is_nonlinear=is_nonlinear, has_frames="time" in result)


def _problem(kind: str, *, is_nonlinear: bool, has_frames: bool) -> Problem:
    if is_nonlinear:
        return NonlinearFlow()
    return SteadyState() if kind == "evolution" and not has_frames else PROBLEMS[kind]
