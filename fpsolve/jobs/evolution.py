"""An equation followed in time, its steady state, and its analysis."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from fpsolve.analysis.observables import SMALLEST, Observer, SteadyObserver
from fpsolve.analysis.stored_equation import equation_datasets
from fpsolve.arrays import Array
from fpsolve.discrete.fields import instant
from fpsolve.errors import InputError
from fpsolve.jobs.job import Block, Job
from fpsolve.jobs.rates import analyse
from fpsolve.jobs.solving import describe, solve, stored_potential, stored_start
from fpsolve.model.case import Case
from fpsolve.result import Result, chain_datasets
from fpsolve.schema import ABOUT_EQUILIBRIUM, SERIES
from fpsolve.solvers.checkpoint import AFRESH, Checkpoint
from fpsolve.solvers.estimates.ladder import Ladder
from fpsolve.solvers.fipy_engine import solve_with_fipy
from fpsolve.solvers.levels.level import Solution
from fpsolve.solvers.levels.linear_level import LinearLevel
from fpsolve.solvers.stationary.steady import net_flows

_IMBALANCE = 1e-7  # of a link's two flows, below which they count as equal


def prepare(case: Case, since: Checkpoint, earlier: Result | None) -> Job:
    times = np.zeros(1) if case.times is None else case.times
    solution, ladder = solve(LinearLevel, case, times, since.plan)
    if case.solver.engine:
        solution = solve_with_fipy(solution, times)
    level, terms = solution.level, case.terms
    if not case.time and solution.equilibrium is None and not (case.absorbing or case.sets):
        raise InputError(
            "this is required, since the noise does not reach every direction, and so there is no steady state", "time"
        )
    kind, datasets = _kind(case, solution), analyse(case, ladder) | _steady_state(case, solution, ladder)
    datasets |= stored_potential(case, level) | stored_start(case, level)
    if kind == "reversible":
        datasets |= chain_datasets(level.dynamics.operator)
    if not case.absorbing:
        datasets |= equation_datasets(terms, level.landscape, times, has_chain=kind in ("gradient", "reversible"))
    attributes = describe(case, solution, kind)
    series = [*SERIES["evolution"], *ABOUT_EQUILIBRIUM * (solution.equilibrium is not None)]
    series += ["free_energy"] * (level.gibbs is not None or _slides(case))
    series += [f"{what}_{edge.name}" for edge in case.absorbing for what in ("absorbed", "outflow")]
    inputs = _inputs(level, [values for name, values in datasets.items() if name.startswith("sets/")])
    job = Job(level.landscape, datasets, attributes, inputs, _frames(case, solution, since), series, solution.plan)
    if case.particles:
        from fpsolve.jobs.particles import with_particles

        return with_particles(job, case, level, since.frames, earlier)
    return job


def _slides(case: Case) -> bool:
    """Whether the free energy is ∫ φP alone."""
    return case.terms.is_descent and not (case.terms.has_noise or case.absorbing)


def _kind(case: Case, solution: Solution[LinearLevel]) -> str:
    """Which theorems apply."""
    level = solution.level
    if solution.equilibrium is None:
        return "driven" if case.terms.is_driven else "absorbing" if case.absorbing else "unsettled"
    if level.gibbs and case.terms.tensor is None:
        return "gradient"
    if level.dynamics.carried or solution.method == "refined":
        return "general"
    flows, traffic = net_flows(level.dynamics.operator, solution.equilibrium)
    is_known = solution.equilibrium[level.landscape.inside].min() > SMALLEST
    return "reversible" if level.gibbs or (is_known and (np.abs(flows) <= _IMBALANCE * traffic).all()) else "general"


def _steady_state(case: Case, solution: Solution[LinearLevel], ladder: Ladder[LinearLevel]) -> dict[str, Array]:
    level, space = solution.level, solution.level.space
    if solution.equilibrium is None:
        return {}
    datasets = {"equilibrium": (case.mass * solution.equilibrium / space.volumes).reshape(space.shape)}
    if level.gibbs:  # in detailed balance
        datasets["current"] = np.zeros((*space.shape, space.ndim))
        if case.time:  # the frames have their own error, and need not wait for the other levels
            return datasets
        current, current_error, error = datasets["current"], 0.0, ladder.gibbs_error()
    else:
        current, current_error = solution.current()
        error = ladder.distances()([each.steady()[0][None] for each in ladder.levels])[0]
    if solution.method == "refined" and not case.time:
        error = next(solution.blocks(AFRESH)).error[0]
    found: dict[str, Array | float] = {"current": current, "current_error": current_error, "equilibrium_error": error}
    return datasets | {name: np.asarray(case.mass * values) for name, values in found.items()}


def _inputs(level: LinearLevel, sets: list[Array]) -> Iterator[Array]:
    yield from (level.start, *sets)
    for time in level.timetable.samples:
        operator = level.dynamics.operator_at(instant(time))
        yield from (operator.forward, operator.backward, level.dynamics.speeds(time))


def _frames(case: Case, solution: Solution[LinearLevel], since: Checkpoint) -> Generator[Block, None, None]:
    level, mass, space = solution.level, case.mass, solution.level.space
    observe = _observer(case, solution)
    heights = np.nan_to_num(stored_potential(case, level)["potential"].ravel(), posinf=0) if _slides(case) else None
    with closing(solution.blocks(since)) as blocks:
        for masses, absorbed, outflow, error, memory in blocks:
            totals = masses.sum(axis=1)
            series = {"mass": mass * totals, "error": mass * error}
            for sink, edge in enumerate(level.dynamics.edges):
                series |= {
                    f"absorbed_{edge.name}": mass * absorbed[:, sink],
                    f"outflow_{edge.name}": mass * outflow[:, sink],
                }
            if heights is not None:
                series["free_energy"] = mass * masses @ heights
            if observe:
                series |= observe(masses, mass)
            else:  # the moments of what is left
                mean, covariance = space.moments(masses / np.where(totals > 0, totals, math.nan)[:, None])
                series |= {"mean": mean, "covariance": covariance}
            yield Block({"density": (masses * (mass / space.volumes)).reshape(-1, *space.shape)} | series, memory)


def _observer(case: Case, solution: Solution[LinearLevel]) -> Observer | None:
    level = solution.level
    if solution.equilibrium is None:
        return None
    if level.gibbs is None:
        return SteadyObserver(level.landscape, solution.equilibrium)
    gibbs = level.gibbs_of(solution.equilibrium) if solution.method == "refined" and case.initial else level.gibbs
    return Observer(level.landscape, gibbs or level.gibbs)
