"""A nonlinear flow followed in time, or to its steady state."""

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from fpsolve.analysis.observables import Observer
from fpsolve.arrays import Array
from fpsolve.errors import BlowUpError
from fpsolve.jobs.job import Block, Job
from fpsolve.jobs.solving import describe, solve, stored_potential, stored_start
from fpsolve.model.case import Case
from fpsolve.result import Result
from fpsolve.schema import ABOUT_EQUILIBRIUM, SERIES
from fpsolve.solvers.checkpoint import AFRESH, Checkpoint
from fpsolve.solvers.flows.soundness import require_sound_start
from fpsolve.solvers.levels.flow_level import FlowLevel
from fpsolve.solvers.levels.level import Solution

_RESOLVABLE = 0.7  # of the time to a blow-up


def prepare(case: Case, since: Checkpoint, earlier: Result | None) -> Job:
    times, ending = np.zeros(1) if case.times is None else case.times, None
    try:
        solution, ladder = solve(FlowLevel, case, times, since.plan)
    except BlowUpError as error:  # on the way to an accuracy, which the frames well before it can still meet
        if not (case.time and len(times := times[times < _RESOLVABLE * error.time])):
            raise
        (solution, ladder), ending = solve(FlowLevel, case, times, {}), error
    level, datasets = solution.level, stored_potential(case, solution.level) | stored_start(case, solution.level)
    flow, space = level.flow, level.space
    require_sound_start(flow, flow.at(level.start, 0))
    if flow.energy.interaction:
        datasets["grid/kernel"] = flow.energy.interaction.kernel
    if solution.equilibrium is not None:
        datasets["equilibrium"] = (case.mass * solution.equilibrium / space.volumes).reshape(space.shape)
        datasets["current"] = level.current()
        if not case.time:
            wrong = ladder.gibbs_error() if level.gibbs else next(solution.blocks(AFRESH)).error[0]
            datasets["equilibrium_error"] = np.asarray(case.mass * wrong)
    attributes = describe(case, solution, "nonlinear")
    series = [*SERIES["evolution"], "free_energy", *ABOUT_EQUILIBRIUM * (level.gibbs is not None)]
    frames = _frames(solution, times, since, ending)
    # Only the search finds an ending, so such a run leaves no checkpoint that would spare it.
    return Job(level.landscape, datasets, attributes, _inputs(level), frames, series, {} if ending else solution.plan)


def _inputs(level: FlowLevel) -> Iterator[Array]:
    for time in level.timetable.samples:
        for masses in (level.start, level.start**2 / np.sum(level.start**2)):
            yield from (masses, level.flow.at(masses, time).change)


def _frames(
    solution: Solution[FlowLevel], times: Array, since: Checkpoint, ending: BlowUpError | None
) -> Generator[Block, None, None]:
    level = solution.level
    space, mass, energy = level.space, level.flow.mass, level.flow.energy
    observe = Observer(level.landscape, level.gibbs) if level.gibbs else None
    with closing(solution.blocks(since)) as blocks:
        for time, (masses, _, _, error, memory) in zip(times[since.frames :].tolist(), blocks, strict=False):
            density = masses[0] * mass / space.volumes
            seen = observe(masses) if observe else dict(zip(("mean", "covariance"), space.moments(masses), strict=True))
            series = seen | {
                "density": density.reshape(1, *space.shape),
                "mass": mass * masses.sum(axis=1),
                "error": mass * error,
                "free_energy": np.array([energy(density, level.flow.setting(time).potential).total]),
            }
            yield Block(series, {} if ending else memory)
    if ending:
        raise ending
