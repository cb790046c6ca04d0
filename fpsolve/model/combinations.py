"""Which of a case's options go together, and why the others do not."""

import math
from typing import TYPE_CHECKING, Any

from fpsolve.errors import InputError, located
from fpsolve.formula import Formula

if TYPE_CHECKING:
    from fpsolve.model.case import Case

NEEDS_LINEAR = "needs a linear equation: no internal_energy, no interaction, and no p in the mobility"


def check_nonlinear(case: "Case") -> None:
    terms, equation = case.terms, case.equation
    assert equation and terms.nonlinear
    for name, key, meaning in (("p", "internal_energy", "density"), ("r", "interaction", "distance")):
        if name in case.parameters and isinstance(law := getattr(equation, key), Formula) and name in law.words:
            raise InputError(f"in equation.{key} this name is the {meaning}; choose another", f"parameters.{name}")
    linear: dict[str, Any] = {f"boundary.{edge.name}": True for edge in case.absorbing}
    linear |= {"analysis": case.analysis.asks_for_rates or None, "solver.engine": case.solver.engine}
    _refuse(linear, NEEDS_LINEAR)
    if terms.is_ito or terms.is_coupled:
        cause = "must be one constant" if terms.is_ito else "can have no entries off its diagonal"
        raise InputError(f"{cause} beside an internal energy or an interaction", f"equation.{terms.tensor_key}")
    if terms.nonlinear.interaction and case.mesh:
        raise InputError("needs a grid, where it goes by FFT", "equation.interaction")
    if not case.time and (terms.drift or terms.is_driven):
        raise InputError("this is required, since a nonlinear flow with a drift or a t need not settle", "time")
    if not case.initial and terms.nonlinear.interaction:
        raise InputError("this is required, since with an interaction the steady state depends on it", "initial")


def check_unsettled(case: "Case") -> None:
    cause = "whose coefficients depend on t" if case.terms.is_driven else "with no noise"
    has_exits = not case.terms.is_driven and bool(case.absorbing or case.sets)
    if has_exits and case.mesh and (case.sets or not case.time):
        raise InputError("on a mesh, passage times need noise", "analysis" if case.sets else "time")
    if not (case.time or has_exits):
        raise InputError(f"this is required, since an equation {cause} has no steady state", "time")
    asked = {
        "analysis.eigenvalues": case.analysis.eigenvalues,
        "analysis.target": None if has_exits else case.analysis.target,
    }
    _refuse(asked | {"check.rate": case.check.rate}, f"has no meaning for an equation {cause}")


def check_engine(case: "Case") -> None:
    beyond = {
        "a geodesic": case.kind == "geodesic",
        "a case without [time]": not case.time,
        "[analysis]": case.analysis.asks_for_rates,
        "solver.accuracy": case.solver.accuracy,
        "an equation with no noise": not case.terms.has_noise,
        "a matrix with entries off its diagonal": case.terms.is_coupled,
    }
    for name in (name for name, is_asked in beyond.items() if is_asked):
        raise InputError(f"FiPy cannot do {name}; use the default engine", "solver.engine")


def check_mesh(case: "Case") -> None:
    assert case.mesh
    if case.grid.axes or case.grid.inside is not None:
        raise InputError("give a grid or a mesh, not both", "mesh")
    if case.kind == "geodesic" and case.mesh.file.dimension == 3:
        raise InputError("a geodesic needs triangles or a grid; it cannot run on tetrahedra", "mesh")


def check_infinite(case: "Case") -> None:
    key = f"grid.{case.infinite_axes[0]}.range"
    if case.tables or (case.fit and case.fit.potential):
        raise InputError("must be finite beside a table or a fit of the potential's values, which have an end", key)
    for side in case.space.sides:
        if side.name in case.boundary and math.isinf(case.grid.axes[case.space.names[side.axis]].ends[side.layer]):
            raise InputError("lies at infinity, where there is no boundary", f"boundary.{side.name}")


def check_evolution(case: "Case") -> None:
    _refuse({"target": None if case.fit else case.target}, 'needs kind = "geodesic", or a [fit]')
    _refuse({"solver.method": case.solver.method}, 'needs kind = "geodesic"')
    if case.equation is None:
        raise InputError("this is required", "equation")
    if case.analysis.steady_state is False and (case.check.rate or not (case.time or case.analysis.target is not None)):
        needs = "check.rate" if case.check.rate else "a case without [time] or a target"
        raise InputError(f"cannot be false, since {needs} needs the steady state", "analysis.steady_state")
    if case.check.rate and (case.times is None or len(case.times) < 2):
        raise InputError("is a claim about KL over time, so it needs [time] with two frames or more", "check.rate")
    if case.time:
        with located("time"):
            case.time.require_one_way()
        if not case.initial:
            raise InputError("a run in time needs a start: give gaussian, density or point", "initial")


def check_geodesic(case: "Case") -> None:
    unused: dict[str, Any] = {
        "equation": case.equation,
        "solver.accuracy": case.solver.accuracy,
        "check.rate": case.check.rate,
        "fit": case.fit,
    }
    unused |= {"boundary": case.boundary or None, "analysis": case.analysis.as_table() or None}
    _refuse(unused, "has no meaning for a geodesic")
    if not case.initial or not case.target:
        raise InputError("a geodesic needs both its ends", "target" if case.initial else "initial")
    if not math.isclose(case.initial.mass, case.target.mass, rel_tol=1e-12):
        masses = f"initial has the mass {case.initial.mass:.12g} and target {case.target.mass:.12g}"
        raise InputError(f"transport keeps mass, but {masses}", "target.mass")
    if case.time and (case.time.end not in (None, 1) or max(case.time.at or [0]) > 1):
        raise InputError("a geodesic runs from t = 0 to 1", "time")
    if len(case.grid.axes) > 3:
        raise InputError("a geodesic has at most 3 axes", "grid")
    for name in case.free_axes:
        raise InputError("this is required", f"grid.{name}.cells")


def _refuse(options: dict[str, Any], cause: str) -> None:
    for key, value in options.items():
        if value is not None:
            raise InputError(cause, key)
