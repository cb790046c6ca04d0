"""An equation followed in time, its steady state, and its analysis."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fpsolve.analysis.observables import SMALLEST, Observer, SteadyObserver
from fpsolve.analysis.stored_equation import equation_datasets
from fpsolve.arrays import Array
from fpsolve.discrete.fields import instant
from fpsolve.errors import InputError
from fpsolve.jobs.job import Job
from fpsolve.jobs.rates import analyse
from fpsolve.jobs.series import FreeEnergy, Mass, Moments, RelativeEntropy, stored_names
from fpsolve.jobs.solving import (
    describe,
    has_steady_state,
    solve,
    stored_frames,
    stored_potential,
    stored_start,
    stored_steady_state,
)
from fpsolve.jobs.steady_cost import is_too_costly
from fpsolve.model.case import Case
from fpsolve.result import Result, chain_datasets
from fpsolve.solvers.checkpoint import Checkpoint
from fpsolve.solvers.estimates.ladder import strengths
from fpsolve.solvers.estimates.observable import Observable
from fpsolve.solvers.fipy_engine import solve_with_fipy
from fpsolve.solvers.levels.level import Solution
from fpsolve.solvers.levels.linear_level import LinearLevel
from fpsolve.solvers.stationary.steady import net_flows

_IMBALANCE = 1e-7  # of a link's two flows, below which they count as equal


def prepare(case: Case, since: Checkpoint, earlier: Result | None) -> Job:
    times = np.zeros(1) if case.times is None else case.times
    if "equilibrium" not in (earlier or ()) and is_too_costly(case):
        case = case.without_steady_state()
    solution, ladder = solve(LinearLevel, case, times, since.plan, partial(_observables, case))
    observables = _observables(case, solution.level, solution.equilibrium)
    if case.solver.engine:
        solution = solve_with_fipy(solution, times, observables)
    level, terms = solution.level, case.terms
    if not case.time and solution.equilibrium is None and not (case.absorbing or case.sets):
        raise InputError(
            "this is required, since the noise does not reach every direction, and so there is no steady state", "time"
        )
    kind, datasets = _kind(case, solution), analyse(case, ladder) | _steady_state(case, solution)
    datasets |= stored_potential(case, level) | stored_start(case, level)
    if kind == "reversible":
        datasets |= chain_datasets(level.dynamics.operator)
    if not case.absorbing:
        datasets |= equation_datasets(terms, level.landscape, times, has_chain=kind in ("gradient", "reversible"))
    attributes = describe(case, solution, kind)
    series = ["density", "error", *stored_names(observables)]
    inputs = _inputs(level, [values for name, values in datasets.items() if name.startswith("sets/")])
    frames = stored_frames(case, solution, since)
    job = Job(level.landscape, datasets, attributes, inputs, frames, series, solution.plan)
    if case.particles:
        from fpsolve.jobs.particles import with_particles

        return with_particles(job, case, level, since.frames, earlier)
    return job


def _kind(case: Case, solution: Solution[LinearLevel]) -> str:
    """Which theorems apply."""
    level = solution.level
    if level.dynamics.settles and not has_steady_state(case, solution):
        return "transient"
    if solution.equilibrium is None:
        return "driven" if case.terms.is_driven else "absorbing" if case.absorbing else "unsettled"
    if level.gibbs and case.terms.tensor is None:
        return "gradient"
    if level.dynamics.carried or solution.method == "refined":
        return "general"
    flows, traffic = net_flows(level.dynamics.operator, solution.equilibrium)
    is_known = solution.equilibrium[level.landscape.inside].min() > SMALLEST
    return "reversible" if level.gibbs or (is_known and (np.abs(flows) <= _IMBALANCE * traffic).all()) else "general"


def _steady_state(case: Case, solution: Solution[LinearLevel]) -> dict[str, Array]:
    if not has_steady_state(case, solution):
        return {}
    datasets, space = stored_steady_state(case, solution), solution.level.space
    is_balanced = solution.level.gibbs is not None
    flux, mean_error, peak_error = (np.zeros((*space.shape, space.ndim)), 0, 0) if is_balanced else solution.current()
    found = {"current_error": mean_error}
    if not is_balanced:
        found |= {"strongest_current": strengths(flux).max(), "strongest_current_error": peak_error}
        flux = case.mass * flux
    return datasets | {"current": flux} | {name: np.asarray(case.mass * value, float) for name, value in found.items()}


def _inputs(level: LinearLevel, sets: list[Array]) -> Iterator[Array]:
    yield from (level.start, *sets)
    for time in level.timetable.samples:
        operator = level.dynamics.operator_at(instant(time))
        yield from (operator.forward, operator.backward, level.dynamics.speeds(time))


def _observables(case: Case, level: LinearLevel, steady: Array | None) -> list[Observable]:
    found: list[Observable] = [Mass(case.mass, level.dynamics.edges), Moments(level.space)]
    if steady is not None and case.analysis.steady_state is not False:
        if level.gibbs is None:
            return [*found, RelativeEntropy(case, SteadyObserver(level.landscape, steady))]
        # Finer grids may share the mass among separate regions in another way than this one would.
        gibbs = (level.gibbs_of(steady) if steady is not level.gibbs.masses and case.initial else None) or level.gibbs
        return [*found, RelativeEntropy(case, Observer(level.landscape, gibbs), gibbs)]
    if level.gibbs or (case.terms.is_descent and not (case.terms.has_noise or case.absorbing)):
        from fpsolve.discrete.nonlinear.energy import Energy

        energy = Energy(level.landscape, case.mass, case.terms.temperature)
        heights = np.nan_to_num(stored_potential(case, level)["potential"].ravel(), posinf=0)
        found.append(FreeEnergy(case, lambda masses, _: energy(masses * case.mass / level.space.volumes, heights)))
    return found
