"""What a Schrödinger bridge needs of a case: two ends, a time, and a closed linear equation with noise."""

import math
from typing import Any

from fpsolve.config.case_options import CaseOptions
from fpsolve.config.combinations import refuse_axes
from fpsolve.config.schema import OF_BRIDGE
from fpsolve.errors import InputError, located


def check_bridge(case: CaseOptions) -> None:
    unused: dict[str, Any] = {"fit": case.fit, "particles": case.particles, "time.period": case.period}
    unused |= {"solver.method": case.solver.method, "solver.engine": case.other_engine}
    unused |= {"check.rate": case.check.rate, "check.claims": case.check.claims or None}
    unused |= {"analysis": case.analysis.as_table() or None, "transport.growth_length": case.transport.growth_length}
    for key in (key for key, value in unused.items() if value is not None):
        raise InputError("has no meaning for a bridge", key)
    if case.equation is None:
        raise InputError("this is required, since a bridge steers the paths of an equation", "equation")
    if not (case.initial and case.target):
        raise InputError("a bridge needs both its ends", "target" if case.initial else "initial")
    if not math.isclose(case.initial.mass, case.target.mass, rel_tol=1e-12):
        masses = f"initial has the mass {case.initial.mass:.12g} and target {case.target.mass:.12g}"
        raise InputError(f"a bridge keeps mass, but {masses}", "target.mass")
    if case.target.point is not None or case.target.samples:
        cause = "costs infinitely much, since noise keeps paths from ending at points; give a gaussian or a density"
        raise InputError(cause, "target.samples" if case.target.samples else "target.point")
    if not case.time:
        raise InputError("this is required, since a bridge lasts until time.end", "time")
    with located("time"):
        case.time.require_one_way(optional=False)
    if not case.end > 0:
        raise InputError("a bridge lasts until its last frame, which must come after t = 0", "time.at")
    if len(case.grid.axes) > 4:
        raise InputError("a bridge has at most 4 axes, since its error needs 16 cells or more along each", "grid")
    refuse_axes(case, OF_BRIDGE, "a bridge")


def check_bridge_terms(case: CaseOptions) -> None:
    terms = case.terms
    for term in (term for term in terms.others if not term.is_linear):
        raise InputError("makes the equation nonlinear, and a bridge needs a linear one", term.key)
    for term in terms.sinks:
        raise InputError("adds or takes mass, and a bridge needs a closed equation", term.key)
    for wall in terms.walls:
        raise InputError("cannot stand in a bridge, whose two ends lie on the same cells; use the range", wall.key)
    for name in (name for name, part in case.parts.items() if case.mesh and not part.terms.flux.has_noise):
        raise InputError("on a mesh, a bridge needs noise in every state", f"states.{name}")
    if not terms.flux.has_noise:
        cause = 'a bridge needs noise; without any, the cheapest path is that of kind = "geodesic"'
        raise InputError(cause, "equation")
