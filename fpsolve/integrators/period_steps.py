"""The steps through one period of a driven equation. They are fixed, so that the map over a period is linear."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from fpsolve.integrators.non_autonomous import PlannedStep, take_step
from fpsolve.integrators.sdirk import SDIRK4
from fpsolve.integrators.state import Batch, SolverState
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import stop_if_abandoned


def shortened(steps: Iterable[PlannedStep], longest: float) -> list[PlannedStep]:
    """Each is cut into even parts, and all have the errors that the last had."""
    steps, parts = list(steps), []
    for step in steps:
        ends = np.linspace(step.begin, step.end, 1 + int(np.ceil((step.end - step.begin) / longest))).tolist()
        parts += [step._replace(begin=a, end=b, errors=steps[-1].errors, planner=None) for a, b in pairwise(ends)]
    return parts


def frames_by_steps(sdirk: SDIRK4, start: Array, times: Array, steps: Iterable[PlannedStep]) -> Iterator[Batch]:
    """A frame within a step takes a shorter one of its own, and so changes no later frame."""
    coming, state, now = iter(steps), start, 0.0
    step = next(coming)
    errors = np.zeros(1 + 2 * sdirk.scheme.sinks) if step.errors is None else step.errors
    for time in times.tolist():
        while now < step.end <= time:
            stop_if_abandoned()
            state, now, step = take_step(sdirk, state, step)[0], step.end, next(coming, step)
        is_between = time - now > 1e-12 * step.end
        reached = take_step(sdirk, state, step._replace(end=time))[0] if is_between else state.copy()
        outflow = sdirk.generators.assemble(time).outflow(reached) if sdirk.scheme.sinks else np.zeros(0)
        yield Batch(reached[None], outflow[None], errors[None], SolverState())
