"""Which of a case's options go together, and why the others do not."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

from fpsolve.config.case_options import CaseOptions
from fpsolve.config.fit import TUNED
from fpsolve.config.options import brief
from fpsolve.config.schema import OF_FIT, OF_GROWTH, OF_PARTICLES, OF_REINJECTION, OF_SOURCE, OF_STATES, OF_TRANSPORT
from fpsolve.errors import InputError, located, suggestion
from fpsolve.expressions.formula import Formula
from fpsolve.fields.validation import finite_jump
from fpsolve.mesh.space import INSIDE
from fpsolve.runtime.machine import require_memory
from fpsolve.terms.nonlinear import NEEDS_LINEAR


def check_nonlinear(case: CaseOptions) -> None:
    _refuse({"analysis": case.analysis.asks_for_rates or None, "solver.engine": case.other_engine}, NEEDS_LINEAR)
    for name, part in case.parts.items():
        with case.states[name].located(name):
            _check_flow(part)
    if not case.states:
        _check_flow(case)
    if not (case.time or case.terms.is_autonomous):
        raise InputError("this is required, since a nonlinear equation with a t need not settle", "time")
    if not (case.time or case.terms.has_sources or case.terms.conserves_mass or case.terms.recycles):
        raise InputError("this is required, since all the mass drains away, and a flow has no passage times", "time")


def _check_flow(case: CaseOptions) -> None:
    terms, equation = case.terms, case.equation
    if not (equation and terms.nonlinear):
        return
    for name, key, meaning in (("p", "internal_energy", "density"), ("r", "interaction", "distance")):
        if name in case.parameters and isinstance(law := getattr(equation, key), Formula) and name in law.words:
            raise InputError(f"in equation.{key} this name is the {meaning}; choose another", f"parameters.{name}")
    has_matrix = terms.flux.is_coupled or (case.mesh and not terms.flux.is_isotropic)
    if terms.flux.is_ito or has_matrix:
        cause = "must be one constant" if terms.flux.is_ito else "can have no entries off its diagonal"
        cause = "must be one formula on a mesh" if case.mesh and not terms.flux.is_ito else cause
        raise InputError(f"{cause} beside an internal energy or an interaction", f"equation.{terms.flux.tensor_key}")
    if terms.nonlinear.interaction and (case.mesh or case.grid.coordinates):
        raise InputError("needs a Cartesian grid, where it goes by FFT", "equation.interaction")
    if not case.time and terms.flux.drift and not terms.has_sources:
        raise InputError("this is required, since a nonlinear flow with a drift need not settle", "time")
    if not (case.initial or terms.has_sources) and terms.nonlinear.interaction:
        raise InputError("this is required, since with an interaction the steady state depends on it", "initial")


def check_without_steady_state(case: CaseOptions) -> None:
    cause = "whose coefficients depend on t" if not case.terms.is_autonomous else "with no noise"
    if not case.time or case.analysis.asks_for_rates or case.check.rate:
        for term in case.terms.others:
            if not (term.is_autonomous or any(field.depends_on_time for field in term.coefficients)):
                raise InputError("must declare is_autonomous, for a steady state or a rate", term.key)
        if case.terms.is_autonomous and case.terms.is_random:
            raise InputError("on a mesh, a steady state or a rate needs diffusion beside the jumps", "equation")
    has_exits = case.terms.is_autonomous and bool(case.terms.sinks or case.sets)
    if has_exits and case.mesh and (case.sets or not case.time):
        raise InputError("on a mesh, passage times need noise", "analysis" if case.sets else "time")
    if not (case.time or has_exits):
        raise InputError(f"this is required, since an equation {cause} has no steady state", "time")
    asked = {
        "analysis.eigenvalues": case.analysis.eigenvalues,
        "analysis.target": None if has_exits else case.analysis.target,
    }
    _refuse(asked | {"check.rate": case.check.rate}, f"has no meaning for an equation {cause}")


def check_jax(case: CaseOptions) -> None:
    beyond = {
        f"a {case.kind}": case.kind != "evolution",
        "a mesh": case.mesh,
        "a case without [time]": not case.time,
    }
    for name in (name for name, is_asked in beyond.items() if is_asked):
        cause = f"the JAX engine follows linear equations on grids through time, and cannot do {name}"
        raise InputError(f"{cause}; use the default engine", "solver.engine")


def check_fipy(case: CaseOptions) -> None:
    beyond = {
        "a geodesic": case.kind == "geodesic",
        "a case without [time]": not case.time,
        "[analysis]": case.analysis.asks_for_rates,
        "thermodynamics": case.analysis.thermodynamics,
        "time.period": case.period,
        "solver.accuracy": case.solver.accuracy,
        "an equation in phase space": case.terms.flux.inertia,
        "an equation with no noise": not case.terms.flux.has_noise,
        "a matrix with entries off its diagonal": case.terms.flux.is_coupled,
        "a matrix on a mesh": case.mesh and not case.terms.flux.is_isotropic,
        "curvilinear coordinates": case.grid.coordinates,
        "more than four axes": case.space.ndim > 4,
        "states": case.states,
        "reinjection": case.terms.reinjections,
        "a side that has `at`": case.terms.walls,
        "patches": any(term.where for term in case.terms.boundaries),
        "a condition on the edge of grid.inside": any(term.boundary is INSIDE for term in case.terms.boundaries),
        "a term that adds jumps": not all(term.is_local for term in case.terms.others),
    }
    for name in (name for name, is_asked in beyond.items() if is_asked):
        raise InputError(f"FiPy cannot do {name}; use the default engine", "solver.engine")


def check_kramers(case: CaseOptions) -> None:
    potential = case.terms.flux.position_potential
    end = 0.0 if case.times is None or not potential.depends_on_time else float(case.times[-1])
    for time in {0.0, end / 3, end} if potential.may_jump else ():
        if place := finite_jump(partial(potential.at_points, time=time), case.lattice):
            cause = f"jumps near {place}, where its force would be infinite; smooth it, or use inf for a wall"
            raise InputError(cause, potential.key)
    if case.fit and case.fit.potential:
        raise InputError("cannot be tuned value by value beside velocities; fit its parameters", "fit.potential")


def check_mesh(case: CaseOptions) -> None:
    assert case.mesh
    if case.grid.axes or case.grid.inside is not None or case.grid.coordinates:
        raise InputError("give a grid or a mesh, not both", "mesh")


def check_infinite(case: CaseOptions) -> None:
    key = f"grid.{case.infinite_axes[0]}.range"
    if case.given_tables or (case.fit and case.fit.potential):
        raise InputError("must be finite beside a table or a fit of the potential's values, which have an end", key)
    if case.equation and case.equation.terms:
        raise InputError("must be finite beside a term of your own, since it may put mass anywhere", key)
    for side in case.space.sides:
        if side.name in case.boundary and math.isinf(case.grid.axes[case.space.names[side.axis]].ends[side.layer]):
            raise InputError("lies at infinity, where there is no boundary", f"boundary.{side.name}")


def check_evolution(case: CaseOptions) -> None:
    _refuse({"target": None if case.fit else case.target}, 'needs kind = "geodesic" or "bridge", or a [fit]')
    _refuse(
        {"solver.method": case.solver.method, "transport.growth_length": case.transport.growth_length},
        'needs kind = "geodesic"',
    )
    if case.equation is None:
        raise InputError("this is required", "equation")
    if case.analysis.steady_state is False and (case.check.rate or not (case.time or case.analysis.target is not None)):
        needs = "check.rate" if case.check.rate else "a case without [time] or a target"
        raise InputError(f"cannot be false, since {needs} needs the steady state", "analysis.steady_state")
    if case.check.rate and (case.times is None or len(case.times) < 2):
        raise InputError("is a claim about KL over time, so it needs [time] with two frames or more", "check.rate")
    if case.time:
        with located("time"):
            case.time.require_one_way(optional=bool(case.period))


def check_start(case: CaseOptions) -> None:
    if case.time and not (case.initial or case.terms.has_sources or case.period):
        raise InputError("a run in time needs a start: give gaussian, density or point", "initial")
    if any(term.is_production for term in case.terms):
        refuse_axes(case, [*OF_SOURCE, "steady_production"], "a source")
    if case.states:
        refuse_axes(case, [*OF_STATES, "steady_population"], "[states]")
    if case.terms.reinjections:
        refuse_axes(case, [*OF_REINJECTION, "steady_waiting"], "reinjection")


def check_geodesic(case: CaseOptions) -> None:
    unused: dict[str, Any] = {
        "equation": case.equation,
        "solver.accuracy": case.solver.accuracy,
        "check.rate": case.check.rate,
        "fit": case.fit,
    }
    unused |= {"states": case.states or None, "switching": case.switching or None, "time.period": case.period}
    unused |= {"observables": case.observables or None, "check.claims": case.check.claims or None}
    if case.grid.coordinates:
        raise InputError("a geodesic needs Cartesian axes; for a sphere or a disc, use a mesh", "grid.coordinates")
    unused |= {"boundary": case.boundary or None, "analysis": case.analysis.as_table() or None}
    _refuse(unused, "has no meaning for a geodesic")
    refuse_axes(case, OF_TRANSPORT, "a geodesic")
    if not case.initial or not case.target:
        raise InputError("a geodesic needs both its ends", "target" if case.initial else "initial")
    if case.transport.growth_length:
        refuse_axes(case, [*OF_GROWTH, "cost"], "unbalanced transport")
    elif not math.isclose(case.initial.mass, case.target.mass, rel_tol=1e-12):
        masses = f"initial has the mass {case.initial.mass:.12g} and target {case.target.mass:.12g}"
        raise InputError(f"transport keeps mass, but {masses}; transport.growth_length lets it grow", "target.mass")
    if case.time and (case.time.end not in (None, 1) or max(case.time.at or [0]) > 1):
        raise InputError("a geodesic runs from t = 0 to 1", "time")
    if len(case.grid.axes) > 3:
        raise InputError("a geodesic has at most 3 axes", "grid")
    for name in case.free_axes:
        raise InputError("this is required", f"grid.{name}.cells")


def check_particles(case: CaseOptions) -> None:
    particles = case.particles
    assert particles
    obstacles = {
        'need an equation; a geodesic has its "map" and "velocity" instead': case.kind == "geodesic",
        "need one formula for the noise on a surface, since a matrix's part along it jumps at every edge": (
            case.space.is_surface and not case.terms.flux.is_isotropic
        ),
        "need a linear equation: no internal_energy, interaction or p in the mobility": case.terms.nonlinear,
        "need Cartesian axes": case.grid.coordinates,
        "cannot switch between states": case.states,
        "cannot tell the patches of a side apart": any(term.where for term in case.terms.boundaries),
        "only reflect at the edge of grid.inside": any(term.boundary is INSIDE for term in case.terms.boundaries),
        "need [time], which says when they are stored": not case.time,
    }
    for cause in (cause for cause, holds in obstacles.items() if holds):
        raise InputError(cause, "particles")
    case.terms.sde()
    refuse_axes(case, OF_PARTICLES, "[particles]")
    if particles.dynamics == "flow" and case.terms.flux.has_noise and case.initial and case.initial.point:
        cause = 'a flow cannot spread paths that start at one point; start from a gaussian, or use "langevin"'
        raise InputError(cause, "particles.dynamics")
    if particles.dynamics == "flow" and case.space.is_surface and not case.terms.flux.has_noise:
        cause = 'without noise, log P jumps at every edge of a surface; "langevin" gives the same paths without it'
        raise InputError(cause, "particles.dynamics")
    require_memory(
        8.0 * particles.count * (3 * case.space.ndim + 4), f"{particles.count:,} particles", "particles.count"
    )


def check_fit(case: CaseOptions) -> None:
    fit = case.fit
    assert fit
    if not (fit.parameters or fit.potential):
        raise InputError("name at least one of [parameters]", "fit.parameters")
    if fit.data:
        _check_trials(case)
    elif case.states or case.terms.walls:
        cause = "has states" if case.states else "has a side with `at`"
        raise InputError(
            f'must be "exit_times" in a case that {cause}, since a target has one density on fixed cells', "fit.loss"
        )
    elif not (case.target or callable(fit.loss)):
        raise InputError("a fit needs a density to aim at: give gaussian, density or point", "target")
    if case.times is None or case.times[-1] == 0:
        raise InputError("a fit needs a last frame after t = 0", "time")
    if fit.potential and not case.has_adjoint:
        cause = "needs an adjoint, so a linear equation with no reinjection, and on a mesh noise"
        raise InputError(f"{cause}; name its parameters instead", "fit.potential")
    if case.solver.accuracy:
        raise InputError("a fit needs fixed cells, so give those instead", "solver.accuracy")
    if fit.potential and case.terms.flux.potential.depends_on_time:
        raise InputError("needs a potential that is constant in time", "fit.potential")
    refuse_axes(case, OF_FIT, "[fit]")
    for name in fit.parameters:
        if complaint := _why_not_fitted(case, name):
            raise InputError(complaint, "fit.parameters")


def _check_trials(case: CaseOptions) -> None:
    assert case.fit and case.fit.data
    trials, terms = case.fit.data, case.terms
    _refuse({"target": case.target}, "has no meaning in a fit to exit times")
    if not terms.is_linear:
        raise InputError(NEEDS_LINEAR, "fit")
    for term in terms.reinjections:
        raise InputError("brings mass back, so that the outflow is no density of first exits", term.key)
    if terms.has_sources:
        raise InputError("adds mass, so that the outflow is no density of exit times", terms.source_key)
    if not (names := list(dict.fromkeys(term.name for term in terms.sinks))):
        raise InputError('a fit to exit times needs a way out, such as x_high = "absorbing"', "boundary")
    for name in (name for name in trials.exits[0] if trials.side and name not in names):
        key = "fit.data.sides" if trials.sides else "fit.data.side"
        raise InputError(f"nothing leaves by {brief(name)}; {suggestion(name, names)}", key)
    for name in trials.conditions:
        if name not in case.parameters or name in case.fit.parameters:
            raise InputError("must be one of [parameters] that is not fitted", f"fit.data.conditions.{name}")
        if case.depends("grid", name):
            raise InputError("moves the grid, which a fit keeps fixed", f"fit.data.conditions.{name}")
    if case.fit.delay:
        with located("fit.delay"):
            case.fit.delay.require_variables([])


def _why_not_fitted(case: CaseOptions, name: str) -> str | None:
    if name not in case.parameters:
        return f"'{name}' is not in [parameters]; {suggestion(name, case.parameters)}"
    if case.depends("grid", name):
        return f"'{name}' moves the grid or its walls, which a fit keeps fixed"
    if case.depends("time", name):
        return f"'{name}' moves the frames' times, which a fit keeps fixed; to tune the pace, fit a mobility"
    if not (any(case.depends(key, name) for key in TUNED) or case.depends("fit.delay", name)):
        beside = ", once every value of the potential is tuned" if case.fit and case.fit.potential else ""
        return f"nothing in [equation], [boundary], [initial] or [target] depends on '{name}'{beside}"
    return None


def refuse_axes(case: CaseOptions, datasets: Collection[str], feature: str) -> None:
    for name in case.space.names:
        if name in datasets:
            raise InputError(f"beside {feature} this name is a dataset's; choose another", f"grid.{name}")


def _refuse(options: dict[str, Any], cause: str) -> None:
    for key, value in options.items():
        if value is not None:
            raise InputError(cause, key)
