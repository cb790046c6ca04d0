"""A nonlinear flow followed in time, or to its steady state."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from fpsolve.config.case import Case
from fpsolve.diagnostics.entropy.functionals import EntropyFunctionals
from fpsolve.error.accuracy import solve
from fpsolve.error.observable import Observable
from fpsolve.errors import BlowUpError
from fpsolve.integrators.nonlinear.blow_up import require_well_posed_start
from fpsolve.integrators.state import Checkpoint
from fpsolve.levels.nonlinear import FlowLevel
from fpsolve.problems.job import Block, Job
from fpsolve.problems.observables import FreeEnergy, Mass, Moments, RelativeEntropy
from fpsolve.problems.solving import has_steady_state, job_of, measurements
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream

_RESOLVABLE = 0.7  # of the time to a blow-up


def prepare(case: Case, since: Checkpoint) -> Job:
    times, ending = np.zeros(1) if case.times is None else case.times, None
    observables = partial(_observables, case)
    try:
        solution = solve(FlowLevel, case, times, since.plan, observables)[0]
    except BlowUpError as error:  # on the way to an accuracy, which the frames well before it can still meet
        if not (case.time and len(times := times[times < _RESOLVABLE * error.time])):
            raise
        solution, ending = solve(FlowLevel, case, times, None, observables)[0], error
    level, flow = solution.level, solution.level.scheme
    require_well_posed_start(flow, flow.at(level.start, 0))
    job = job_of(case, solution, "nonlinear", observables(level, solution.equilibrium), _inputs(level), since)
    if flow.energy.interaction:
        job.datasets["grid/kernel"] = flow.energy.interaction.kernel
    if has_steady_state(case, solution) and case.stores_fields_on(level.space):
        job.datasets["current"] = level.current()
    # Only the search finds an ending, so such a run leaves no checkpoint that would spare it.
    return replace(job, frames=_until(ending, job.frames), plan=None) if ending else job


def _inputs(level: FlowLevel) -> Iterator[Array]:
    for time in level.breakpoints.samples:
        for masses in (level.start, level.start**2 / np.sum(level.start**2)):
            yield from (masses, level.scheme.at(masses, time).change)


def _observables(case: Case, level: FlowLevel, steady: Array | None) -> list[Observable]:
    flow = level.scheme

    def energy(masses: Array, time: float) -> tuple[float, float]:
        now = flow.coefficients(time)
        return now.energy(masses * case.mass / level.space.volumes, now.potential)

    found = [Mass(case.mass, case.terms), Moments(case, level.space), FreeEnergy(case, energy)]
    if level.gibbs and case.analysis.steady_state is not False:
        found.append(RelativeEntropy(case, EntropyFunctionals(level.domain, level.gibbs)))
    return found + measurements(case, level)


def _until(ending: BlowUpError, blocks: Stream[Block]) -> Stream[Block]:
    with closing(blocks):
        for block in blocks:
            yield block._replace(state=None)
    raise ending
