"""A bridge's job: its datasets and attributes, on the case's cells or on those that meet its accuracy."""

import json
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import SolverError
from fpsolve.integrators.state import Checkpoint
from fpsolve.problems.bridge.control import constant_diffusion
from fpsolve.problems.bridge.level import BridgeLevel
from fpsolve.problems.bridge.refinement import is_affordable
from fpsolve.problems.bridge.solution import BridgeSolution, observables_of
from fpsolve.problems.job import Job
from fpsolve.problems.solving import described
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream
from fpsolve.terms.sampled import instant

_FIRST_CELLS = 32  # along an axis that an accuracy decides
_LEAST_GAIN = 0.9  # of the error, from one try for an accuracy to the next


def prepare(case: Case, since: Checkpoint) -> Job:
    assert case.times is not None
    if case.solver.accuracy:
        solution = _to_accuracy(case, case.solver.accuracy)
    else:
        solution = BridgeSolution(case, BridgeLevel(case, case.space))
    stored = solution.stored
    datasets = {
        "cost": np.array(case.mass * solution.cost)[()],
        "cost_error": np.array(case.mass * solution.cost_error)[()],
    }
    datasets |= {"ends/initial": solution.density(stored.start), "ends/target": solution.density(stored.target)}
    attributes: dict[str, Any] = described(case) | {
        "method": "heat kernel" if stored.is_exact else "tilted chain",
        "solved_on": solution.finest.space.describe(),
    }
    if (diffusion := constant_diffusion(case)) is not None:
        attributes["diffusion"] = diffusion
    if case.states:
        datasets["state"], attributes["states"] = np.arange(float(len(case.states))), json.dumps(list(case.states))
    names = ["control", "running_cost", *(name for each in observables_of(case, stored) for name in each.names)]
    series = ["density", "error", *names, *(f"{name}_error" for name in names)]
    return Job(stored.domain, datasets, attributes, _inputs(stored), solution.blocks(case.times, since.frames), series)


def _to_accuracy(case: Case, accuracy: float) -> BridgeSolution:
    """Axes without `cells` get more. Where the case states them all, only the levels behind them do."""
    assert case.times is not None
    is_free = np.isin(case.space.names, case.free_axes)
    space = (
        case.lattice.with_shape(np.where(is_free, _FIRST_CELLS, case.lattice.shape)) if is_free.any() else case.space
    )
    between, factor, least = np.setdiff1d(case.times, [0, case.end]), 1, np.inf
    while True:
        solution = BridgeSolution(case, BridgeLevel(case, space), factor)
        blocks = solution.blocks(between if len(between) else np.array([case.end / 2]), 0)
        if (worst := max(block.series["error"].item() for block in blocks)) <= accuracy:
            return solution
        factor = 2 * solution.factor
        if is_free.any():
            growth = min(1.2 * (worst / accuracy) ** 0.5, 4)
            space = case.lattice.with_shape(
                np.where(is_free, 4 * np.ceil(growth * np.array(space.shape) / 4), space.shape).astype(int)
            )
            factor = solution.factor if is_free.all() else factor
        if worst > _LEAST_GAIN * least or not is_affordable(
            solution.stored, factor * growth if is_free.all() else factor
        ):
            raise SolverError(
                f"cannot be met: the error is still {worst:.1e} on {solution.finest.space.describe()}",
                "solver.accuracy",
            )
        least = worst if worst < 0.1 * case.mass else np.inf


def _inputs(level: BridgeLevel) -> Stream[Array]:
    yield from (level.start, level.target)
    for time in level.breakpoints.samples:
        generator = level.scheme.generator_at(instant(time))
        yield from (generator.forward, generator.backward)
