"""What observables, claims, thermodynamics, spectra, periodic driving and `[output]` need of a case."""

import numpy as np

from fpsolve.config.case_options import CaseOptions
from fpsolve.config.combinations import refuse_axes
from fpsolve.config.options import brief, is_free_name
from fpsolve.config.schema import OF_ANALYSIS, OF_OUTPUT, OF_PERIOD
from fpsolve.errors import InputError, located, suggestion
from fpsolve.expressions.formula import FUNCTIONS
from fpsolve.expressions.inequality import QUANTITIES, Inequality
from fpsolve.fields.field import Field
from fpsolve.mesh.quasi_random import scattered
from fpsolve.terms.nonlinear import NEEDS_LINEAR

MAX_OBSERVABLES = MAX_CLAIMS = 1000
MAX_PERIODS = 1e12  # from there on a time no longer tells its phase
_MISMATCH = 1e-4  # of a coefficient's range, between one period and another


def check_measurements(case: CaseOptions) -> None:
    _check_observables(case)
    _check_claims(case)
    _check_output(case)
    for name, datasets in OF_ANALYSIS.items():
        if getattr(case.analysis, name):
            refuse_axes(case, [*datasets, *(f"steady_{each}" for each in datasets)], f"analysis.{name}")
    for name in case.analysis.of_steady_state:
        if cause := _why_not_stationary(case, name):
            raise InputError(cause, f"analysis.{name}")
    if case.analysis.thermodynamics and not case.terms.is_linear:
        raise InputError(f"{NEEDS_LINEAR}; a flow has its free_energy instead", "analysis.thermodynamics")
    if case.analysis.thermodynamics and case.terms.is_moving:
        raise InputError(
            "does not count the work of a wall that moves; use a steep potential", "analysis.thermodynamics"
        )
    if case.period:
        _check_period(case, case.period)


def _check_observables(case: CaseOptions) -> None:
    if len(case.observables) > MAX_OBSERVABLES:
        raise InputError(f"a case has at most {MAX_OBSERVABLES:,}", "observables")
    in_claims = {*QUANTITIES, *case.observables}
    for name in case.observables:
        if not (is_free_name(name) and name.isidentifier()) or name.endswith("_error") or name in FUNCTIONS:
            raise InputError("this name is taken, or cannot stand in a formula", f"observables.{name}")
        is_first_value = name.endswith("0") and name[:-1] in in_claims
        if name in (*QUANTITIES, "beta", "gap", *case.parameters) or is_first_value:
            raise InputError("in a claim this name means something else; choose another", f"observables.{name}")
        refuse_axes(case, [f"observed_{name}", f"steady_observed_{name}"], "[observables]")
    if case.observables:
        refuse_axes(case, [name for name in case.space.names if name.startswith("observed_")], "[observables]")


def _check_claims(case: CaseOptions) -> None:
    if len(case.check.claims) > MAX_CLAIMS:
        raise InputError(f"a case has at most {MAX_CLAIMS:,}", "check.claims")
    for name, text in case.check.claims.items():
        with located(f"check.claims.{name}"):
            if name == "rate" and case.check.rate:
                raise InputError("check.rate has this name; choose another")
            Inequality(text)


def _check_output(case: CaseOptions) -> None:
    output, names = case.output, case.space.names
    if case.kind != "evolution" and (output.marginals or not output.keeps_frames):
        cause = f"is for an evolution or a steady state; a {case.kind} stores its whole answer, which its checks need"
        raise InputError(cause, "output")
    if output.density == "last":
        if not case.time:
            raise InputError('cannot be "last" without [time], since there are no frames', "output.density")
        refuse_axes(case, OF_OUTPUT, 'output.density = "last"')
    if output.marginals and case.mesh:
        raise InputError("need a grid, since the cells of a mesh do not line up along its axes", "output.marginals")
    for name, axes in output.named_marginals.items():
        for axis in (axis for axis in axes if axis not in names):
            raise InputError(f"the grid has no axis {brief(axis)}; {suggestion(axis, names)}", "output.marginals")
        refuse_axes(case, [name, f"steady_{name}"], "output.marginals")


def _why_not_stationary(case: CaseOptions, name: str) -> str | None:
    terms = case.terms
    causes = {
        NEEDS_LINEAR: not terms.is_linear,
        "needs a steady state, which an equation that depends on t lacks": not terms.is_autonomous,
        "needs a steady state, which an equation with no noise lacks": not terms.is_random,
        "needs the steady state, which analysis.steady_state declines": case.analysis.steady_state is False,
        "needs an equation that keeps its mass": terms.sinks and (name == "best_rate" or not terms.recycles),
        "cannot follow mass that waits to be reinjected": any(term.delay for term in terms.reinjections),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _check_period(case: CaseOptions, period: float) -> None:
    terms = case.terms
    refuse_axes(case, OF_PERIOD, "time.period")
    causes: dict[str, object] = {
        f"{NEEDS_LINEAR}; leave it out, and give an end": not terms.is_linear,
        "has no meaning, since the equation does not depend on t": terms.is_autonomous,
        "cannot follow mass that waits to be reinjected": any(term.delay for term in terms.reinjections),
        "cannot stand beside [particles], which must go through every period": case.particles,
        "cannot stand in a fit, whose adjoint must go through every period": case.fit,
        "has no meaning for walls that meet": terms.meeting < np.inf,
        f"a run has at most {MAX_PERIODS:g} periods": case.end > MAX_PERIODS * period,
    }
    if case.starts_periodic:
        causes |= {
            "all the mass drains away, so give an end and a start": terms.sinks
            and not terms.has_sources
            and not terms.recycles,
            "with no noise there is no one periodic state, so give an end and a start": not terms.is_random,
            "a periodic state needs finite ranges": case.infinite_axes,
        }
    for cause in (cause for cause, holds in causes.items() if holds):
        raise InputError(cause, "time.period")
    for field in (field for field in terms.coefficients if field.depends_on_time):
        _require_period(case, field, period)


def _require_period(case: CaseOptions, field: Field, period: float) -> None:
    """It is compared with the first period in later ones, up to the end of the run."""
    shares = scattered(64, case.space.ndim + 1)
    places = list(case.space.scatter(shares[:, : case.space.ndim])[0].T)
    phases = period * shares[:, -1]
    turns = np.geomspace(1, max(case.end / period - 1, 2), len(phases)).round()
    with located(field.key), np.errstate(all="ignore"):
        first, later = (
            np.array([field.at_points(places, time) for time in times.tolist()])
            for times in (phases, phases + turns * period)
        )
        first, later = (np.nan_to_num(each, posinf=0, neginf=0) for each in (first, later))
    allowed = _MISMATCH * np.ptp(first, axis=0).max() + 1e-12 * np.abs(first)
    if (is_off := np.mean(np.abs(later - first) > allowed, axis=1) > 0).sum() > 1:  # one may lie on a jump
        row = int(is_off.argmax())
        times = f"t = {phases[row]:.6g} and {phases[row] + turns[row] * period:.6g}"
        raise InputError(f'{field.key} differs between {times}; give the period exactly, as in "2*pi"', "time.period")
