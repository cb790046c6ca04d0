"""An equation followed in time, its steady state, and its analysis."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.diagnostics.divergences.stored_flux import flux_datasets
from fpsolve.diagnostics.entropy.functionals import SMALLEST, EntropyFunctionals, NonGibbsFunctionals, StateFunctionals
from fpsolve.error.accuracy import solve
from fpsolve.error.estimate import solve_on
from fpsolve.error.hierarchy import GridHierarchy, magnitudes
from fpsolve.error.observable import Observable
from fpsolve.error.solution import Solution
from fpsolve.error.tensor_hierarchy import TensorHierarchy
from fpsolve.errors import InputError
from fpsolve.integrators.state import AFRESH, Checkpoint
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import Space
from fpsolve.problems.job import Job
from fpsolve.problems.linear.engines import kind_of_level, place
from fpsolve.problems.linear.rates import analyse
from fpsolve.problems.linear.stretched import on_stated_cells
from fpsolve.problems.observables import FreeEnergy, Mass, Moments, Population, RelativeEntropy, Waiting
from fpsolve.problems.solving import has_steady_state, job_of, measurements, stored_potential
from fpsolve.results.record import generator_datasets
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import is_large
from fpsolve.terms.sampled import instant

_IMBALANCE = 1e-7  # of a link's two flows, below which they count as equal


def prepare(case: Case, since: Checkpoint, earlier: Result | None) -> Job:
    times = np.zeros(1) if case.times is None else case.times
    case, kind, where = place(case, has_steady_state="equilibrium_error" in (earlier or ()))
    solution, hierarchy = solve(kind, case, times, since.plan, partial(_observables, case))
    observables = _observables(case, solution.level, solution.equilibrium)
    if case.solver.engine == "fipy":
        from fpsolve.problems.fipy_engine import solve_with_fipy

        solution = solve_with_fipy(solution, times, observables)
    level, terms = solution.level, case.terms
    if not case.time and solution.equilibrium is None and not (terms.sinks or case.sets):
        cause = "this is required, since the noise does not reach every direction, and so there is no steady state"
        raise InputError(cause, "time")
    if not case.time and case.equation and case.equation.terms:
        _require_exchange(level)
    equation, on_host = _equation_class(case, solution), level.pilot or level
    if not level.pilot:
        datasets = analyse(case, hierarchy)
    else:  # passage times come unasked if they are cheap
        datasets = analyse(case, TensorHierarchy(case, on_host)) if on_host.space.shape == level.space.shape else {}
    inputs = _inputs(on_host, [values for name, values in datasets.items() if name.startswith("sets/")])
    job = job_of(case, solution, equation, observables, inputs, since)
    if has_steady_state(case, solution):
        datasets |= _steady_current(case, solution, hierarchy)
    has_fields = case.stores_fields_on(level.space)
    if has_fields and equation == "reversible":
        datasets |= generator_datasets(level.whole_generator())
    if has_fields and not (terms.others or case.states):
        datasets |= flux_datasets(terms.flux, level.domain, times, has_generator=equation in ("gradient", "reversible"))
    job.datasets.update(
        on_stated_cells(datasets, level.lattice, job.domain.lattice, terms.walls) if terms.walls else datasets
    )
    if flux := _special_flux(level):
        job.attributes["flux"] = flux
    job.attributes.update(where)
    if case.particles:
        from fpsolve.problems.particles import with_particles

        return with_particles(job, case, level, since.frames, earlier)
    return job


def prepare_pilot(case: Case, space: Space, times: Array) -> Job:
    """The same numbers on other cells and at other times, without their errors."""
    case = case.with_options(output={}) if case.output.as_table() else case
    solution, hierarchy = solve_on(kind_of_level(case), case, space, times, partial(_observables, case), alone=True)
    job = job_of(case, solution, "general", _observables(case, solution.level, solution.equilibrium), (), AFRESH)
    current = _steady_current(case, solution, hierarchy) if has_steady_state(case, solution) else {}
    return replace(job, datasets=job.datasets | analyse(case, hierarchy) | current)


def _special_flux(level: LinearLevel) -> str:
    """The result's attribute `flux`; empty for the ordinary one."""
    used = {"weak noise": any(part.regime.is_weak for part in level.scheme.parts), "vanishing noise": bool(level.edges)}
    return " and ".join(name for name, is_used in used.items() if is_used)


def _equation_class(case: Case, solution: Solution[LinearLevel]) -> str:
    """The result's attribute `equation`, which says what theorems apply."""
    level = solution.level
    if case.terms.has_sources:
        return "open"
    if case.terms.reinjections:
        return "reinjection"
    if level.scheme.has_steady_state and not has_steady_state(case, solution):
        return "transient"
    if solution.equilibrium is None:
        if not case.terms.is_autonomous:
            return "driven"
        return "absorbing" if case.terms.sinks else "unsettled" if case.terms.is_linear else "at rest"
    if level.gibbs and level.scheme.has_gradient_jumps:
        return "gradient"
    if not case.terms.is_linear:
        return "at rest"
    if not level.scheme.is_markov or solution.method == "refined" or case.states or case.terms.walls:
        return "general"
    if level.gibbs:
        return "reversible"
    flows, gross = level.scheme.generator.face_flows(solution.equilibrium)
    is_known = solution.equilibrium[level.domain.inside].min() > SMALLEST
    return "reversible" if is_known and (np.abs(flows) <= _IMBALANCE * gross).all() else "general"


def _require_exchange(level: LinearLevel) -> None:
    """A term that is wrongly taken for a source or a sink would make the steady state empty."""
    exchanging = [term for part in level.scheme.parts for term in part.assembled(instant(0)).exchanging]
    for term in level.scheme.terms.sinks:
        if not term.is_local and term not in exchanging:
            raise InputError("only moves mass, so it must declare conserves_mass for a steady state", term.key)


def _steady_current(case: Case, solution: Solution[Any], hierarchy: GridHierarchy[Any]) -> dict[str, Array]:
    space = solution.level.space
    has_field = case.stores_fields_on(space)
    if solution.level.gibbs and not case.terms.flux.drift:
        shape = (*space.shape, space.ndim)
        zeros = np.broadcast_to(0.0, shape) if is_large(space.size) else np.zeros(shape)
        return ({"current": zeros} if has_field else {}) | {"current_error": np.zeros(())}
    if solution.level.pilot:
        (flux, mean_error, peak_error), peak = solution.level.gibbs_current(hierarchy)
    else:
        flux, mean_error, peak_error = solution.current()
        peak = magnitudes(flux).max()
    found = {
        "current_error": mean_error,
        "strongest_current": peak,
        "strongest_current_error": peak_error,
    }
    field = {"current": case.mass * flux} if has_field else {}
    return field | {name: np.asarray(case.mass * value, float) for name, value in found.items()}


def _inputs(level: LinearLevel, sets: list[Array]) -> Iterator[Array]:
    yield from (level.start, *sets)
    for time in level.breakpoints.samples:
        generator = level.scheme.generator_at(instant(time))
        # In this order they hash as in results that are already stored.
        yield from (generator.forward, *(loss.rates for loss in generator.losses), generator.backward)
        yield from (*(0 * loss.rates for loss in generator.losses), level.scheme.speeds(time))
        if generator.source is not None:
            yield generator.source


def _observables(case: Case, level: LinearLevel, steady: Array | None) -> list[Observable]:
    found = _standard_observables(case, level, steady)
    if case.analysis.thermodynamics:
        from fpsolve.problems.measurements.thermodynamics import Thermodynamics

        is_gradient = level.gibbs and level.scheme.has_gradient_jumps
        last = found[-1] if is_gradient and isinstance(found[-1], RelativeEntropy) else None
        found = [*(each for each in found if each is not last), Thermodynamics(case, level, last)]
    return found + measurements(case, level)


def _standard_observables(case: Case, level: LinearLevel, steady: Array | None) -> list[Observable]:
    source = level.scheme.generator.source if case.terms.has_sources else None
    moments = Moments(case, level.space, level.scheme.nodes if level.edges else None)
    found: list[Observable] = [Mass(case.mass, case.terms, source), moments]
    found += [Waiting(case.mass, case.terms)] if case.terms.reinjections else []
    found += [Population(case.mass, level.space)] if case.states else []
    if not (case.terms.conserves_mass and case.terms.is_linear):
        return found
    if level.pilot:
        return found + _entropy_on_devices(case, level)
    if steady is not None and case.analysis.steady_state is not False:
        if level.gibbs is None:
            kind = StateFunctionals if case.states else NonGibbsFunctionals
            return [*found, RelativeEntropy(case, kind(level.domain, steady), solved=steady)]
        # Finer grids may share the mass among separate regions in another way than this one would.
        gibbs = (level.gibbs_of(steady) if steady is not level.gibbs.masses and case.initial else None) or level.gibbs
        return [*found, RelativeEntropy(case, EntropyFunctionals(level.domain, gibbs), gibbs)]
    if level.gibbs or (case.terms.is_gradient_flow and not case.terms.flux.has_noise):
        from fpsolve.discretisation.nonlinear.free_energy import EnergyFunctional

        energy = EnergyFunctional(level.domain, case.mass, case.terms.flux.temperature)
        heights = np.nan_to_num(stored_potential(case, level)["potential"].ravel(), posinf=0)
        found.append(FreeEnergy(case, lambda masses, _: energy(masses * case.mass / level.space.volumes, heights)))
    return found


def _entropy_on_devices(case: Case, level: Any) -> list[Observable]:
    if not level.gibbs:
        return []
    functionals = level.functionals()
    if case.analysis.steady_state is False:
        return [FreeEnergy(case, lambda masses, _: functionals.free_energy(masses, case.mass))]
    return [RelativeEntropy(case, functionals, level.gibbs)]
