"""What linear and nonlinear equations share: from a solution to the datasets and attributes of its result."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.diagnostics.entropy.functionals import SMALLEST
from fpsolve.error.observable import Observable
from fpsolve.error.solution import Solution
from fpsolve.errors import FpsolveError, InputError
from fpsolve.integrators.state import AFRESH, Checkpoint
from fpsolve.levels.frames import Frames, Series
from fpsolve.levels.level import AnyLevel, Level
from fpsolve.problems.job import Block, Job
from fpsolve.problems.measurements.integrals import Integrals
from fpsolve.problems.measurements.marginals import marginal_series, marginal_sides
from fpsolve.problems.measurements.reference import FromReference, reference_masses, reference_moves
from fpsolve.problems.measurements.score import ROUND_OFF, score_of
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream


def job_of(
    case: Case,
    solution: Solution[AnyLevel],
    equation: str,
    observables: Sequence[Observable],
    inputs: Iterable[Array],
    since: Checkpoint,
) -> Job:
    """`equation` is the attribute of that name. The caller adds the datasets that only its kind has."""
    level, attributes = solution.level, _attributes(case, solution, equation)
    for each in (each for each in observables if isinstance(each, Integrals)):
        each.require_finite()
    has_fields = case.stores_fields_on(level.space)
    datasets = stored_potential(case, level) if has_fields else {}
    if has_fields and case.times is not None and case.times[0] > 0:  # so that no frame holds the start
        datasets["ends/initial"] = level.stored_densities(np.zeros(1), level.start[None])[0]
    if has_steady_state(case, solution):
        datasets |= _steady_state(case, solution, "equilibrium")
    elif case.period and level.has_limit and case.analysis.steady_state is not False:
        # In a run from a start, what nobody asked for must not end it.
        with suppress(*(() if case.starts_periodic or case.analysis.steady_state else (FpsolveError,))):
            datasets |= _steady_state(case, solution, "steady_density")
    if case.starts_periodic and case.terms.has_sources:
        with closing(solution.blocks(AFRESH)) as blocks:
            first = next(blocks).frames
        attributes["initial_mass"] = case.mass * float(first.masses[0].sum() + first.absorbed[0].sum())
    if has_fields and case.analysis.reference and not reference_moves(case):
        datasets["reference"] = _reference(case, level, np.zeros(1))[0]
    names = [name for each in observables for name in each.names] + list(case.marginal_axes)
    series = ["density", "error", *names, *(f"{name}_error" for name in names)]
    series += ["score", "score_error"] if case.analysis.score else []
    series += ["moving_reference"] if case.analysis.reference and reference_moves(case) else []
    if case.states:
        datasets["state"], attributes["states"] = np.arange(float(len(case.states))), json.dumps(list(case.states))
    return Job(level.stored_domain, datasets, attributes, inputs, _frames(case, solution, since), series, solution.plan)


def has_steady_state(case: Case, solution: Solution[AnyLevel]) -> bool:
    """Whether the result holds one. A solver may use a Gibbs state that the case declines."""
    return solution.equilibrium is not None and case.analysis.steady_state is not False


def measurements(case: Case, level: Level) -> list[Observable]:
    """Those that any kind of equation may be asked for."""
    found: list[Observable] = [FromReference(case, level)] if case.analysis.reference else []
    return [*found, Integrals(case, level)] if case.observables else found


def _steady_state(case: Case, solution: Solution[AnyLevel], name: str) -> dict[str, Array]:
    """The density under this `name`, and the value of each series there, with their errors."""
    (frames, series), level = solution.steady(), solution.level
    if case.terms.is_moving:  # whose mean density would be on no one set of cells
        found = {}
    else:
        frames, error = frames._replace(time=np.zeros(1)), case.mass * frames.error
        found, series = {f"{name}_error": np.asarray(error[0])}, series | _marginals(case, level, frames, series)
        # The cut in a velocity is judged by the steady state.
        if case.stores_fields_on(level.space) or case.analysis.score or case.terms.flux.velocity_axes:
            density = level.stored_densities(frames.time, frames.masses)
            found = {name: density[0]} | found
            if case.analysis.score and not case.period:
                series |= _scores(case, level, density, error, SMALLEST if level.gibbs else ROUND_OFF)
    return found | {f"steady_{name}": np.asarray(values[0]) for name, values in series.items()}


def _scores(case: Case, level: Level, densities: Array, errors: Array, floor: float = ROUND_OFF) -> Series:
    domain = level.stored_domain
    every = [score_of(domain.space, domain.volumes, *each, floor) for each in zip(densities, errors, strict=True)]
    return dict(zip(("score", "score_error"), map(np.array, zip(*every, strict=True)), strict=True))


def _reference(case: Case, level: Level, times: Array) -> Array:
    masses = np.array([reference_masses(case, level, time) for time in times.tolist()])
    return level.stored_densities(times, masses) / case.mass


def _frames(case: Case, solution: Solution[AnyLevel], since: Checkpoint) -> Stream[Block]:
    level, output = solution.level, case.output
    with closing(solution.blocks(since)) as blocks:
        for frames, series in blocks:
            series = {"error": case.mass * frames.error} | series | _marginals(case, level, frames, series)
            if output.keeps_frames or case.analysis.score or case.particles:
                series["density"] = level.stored_densities(frames.time, frames.masses)
            elif not case.mesh:
                series |= marginal_sides(level.lattice, frames.masses)
            if case.analysis.score:
                series |= _scores(case, level, series["density"], series["error"])
            if output.keeps_frames and case.analysis.reference and reference_moves(case):
                series["moving_reference"] = _reference(case, level, frames.time)
            is_last = output.density == "last" and frames.time[-1] == case.end
            last = level.stored_densities(frames.time[-1:], frames.masses[-1:])[0] if is_last else None
            yield Block(series, frames.state, last)
            del frames, series  # before the next are made


def _marginals(case: Case, level: Level, frames: Frames, series: Series) -> Series:
    if not case.output.marginals:
        return {}
    masses = level.on_stated_cells(frames.time, frames.masses)
    return marginal_series(case, level.stored_domain.lattice, masses, frames.error, series)


def stored_potential(case: Case, level: Level) -> dict[str, Array]:
    if any(part.terms.flux.potential.depends_on_time for part, _ in level.parts):
        return {}
    return {"potential": level.stored_potentials()}


def described(case: Case) -> dict[str, Any]:
    """The attributes that tell of the equation's noise and terms."""
    terms, is_ito = case.terms, case.equation and case.equation.diffusion is not None
    noise = "diffusion" if is_ito else "temperature" if terms.flux.has_noise else "none"
    return {
        "noise": "that of each state" if case.states else noise,
        "temperature": terms.flux.temperature,
        "terms": json.dumps([term.describe() for term in terms]),
    }


def _attributes(case: Case, solution: Solution[AnyLevel], equation: str) -> dict[str, Any]:
    terms = case.terms
    attributes = described(case) | {
        "method": solution.method,
        "equation": equation,
        "gibbs": int(solution.level.gibbs is not None and has_steady_state(case, solution)),
        "descends": int(terms.is_gradient_flow),
    }
    if terms.has_sources and case.analysis.steady_state is False:
        attributes["steady_state_left_out"] = 1
    unknown = "has no meaning where the density has no known steady state"
    if case.claimed_rate is not None:
        if terms.has_sources:
            raise InputError("is about KL, which an equation with a source, inflow or reservoir lacks", "check.rate")
        if solution.equilibrium is None or terms.reinjections or (terms.nonlinear and not solution.level.gibbs):
            raise InputError(unknown, "check.rate")
        attributes["claimed_rate"] = case.claimed_rate
    for name in case.analysis.of_steady_state if solution.equilibrium is None else ():
        raise InputError(unknown, f"analysis.{name}")
    if case.analysis.steady_state and solution.equilibrium is None and not (case.period and solution.level.has_limit):
        raise InputError(unknown, "analysis.steady_state")
    return attributes
