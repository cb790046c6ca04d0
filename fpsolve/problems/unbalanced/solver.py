"""The unbalanced geodesic from one density to another, each with its own mass."""

import math

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.binning import cost_change
from fpsolve.integrators.state import Checkpoint
from fpsolve.problems.geodesic.ends import End, cost_error
from fpsolve.problems.geodesic.frames import SERIES, end_datasets, end_moments, frame_block
from fpsolve.problems.geodesic.solver import even_frames, sampled_ends
from fpsolve.problems.job import Block, Job
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream
from fpsolve.subgrid import cells_cut_by_walls
from fpsolve.transport.dynamic.solution import DynamicSolution
from fpsolve.transport.moments import chord, moment_distance, moments_of
from fpsolve.transport.unbalanced import solve_unbalanced


def prepare(case: Case, since: Checkpoint) -> Job:
    assert case.times is not None and case.transport.growth_length
    ends, length = sampled_ends(case), case.transport.growth_length
    domain, unit = ends[0].domain, _mean_mass(ends)
    space, cut = domain.space, np.zeros(0, np.int64) if case.mesh else cells_cut_by_walls(case, case.lattice)
    source, target = (end.masses * end.density.mass / unit for end in ends)
    solution, cost, error = solve_unbalanced(domain, source, target, length, cut, even_frames(case))
    datasets = {
        "cost": np.array(unit * cost)[()],
        "cost_error": np.array(unit * (error + _sampling_error(ends, solution, cost)))[()],
        "kantorovich_potential": solution.kantorovich_potential().reshape(space.shape),
    }
    datasets |= end_datasets(space, unit * source, unit * target)
    frames = _frames(case, ends, solution, case.times[since.frames :], has_staircase=len(cut) > 0)
    attributes = {"method": solution.method, "growth_length": length}
    return Job(domain, datasets, attributes, [source, target], frames, (*SERIES, "growth"))


def _mean_mass(ends: list[End]) -> float:
    """The solver's unit of mass."""
    return (ends[0].density.mass + ends[1].density.mass) / 2


def _sampling_error(ends: list[End], solution: DynamicSolution, cost: float) -> float:
    """Errors in the ends' moments count as far as the mass moves. Binning counts by the triangle inequality."""
    domain, unit = ends[0].domain, _mean_mass(ends)
    apart = moment_distance(domain.space, ends[0].masses, ends[1].masses)
    moving = math.sqrt(min(solution.path.moving_action / apart, 1)) if apart else 1.0
    moved = sum(end.binning_distance * math.sqrt(end.density.mass / unit) for end in ends)
    return moving * cost_error(*ends) + cost_change(cost, moved)


def _frames(
    case: Case, ends: list[End], solution: DynamicSolution, times: Array, *, has_staircase: bool
) -> Stream[Block]:
    space, unit = ends[0].domain.space, _mean_mass(ends)
    at_ends, of_ends = end_moments(ends, has_staircase=has_staircase)
    l1_of_ends = np.array([end.density.mass / unit * end.l1_error for end in ends])
    for time in times.tolist():
        masses, velocity = solution.frame(time)
        total = masses.sum()
        moments, error = moments_of(space, masses[None] / total)[0], chord(of_ends, time)
        if 0 < time < 1:
            error += solution.moments_error(time, moments - chord(at_ends, time))
        mass_error = solution.mass_error(time) + np.finfo(float).eps * total
        l1 = min(solution.frame_error(time) + chord(l1_of_ends, time), 2 * total + mass_error)
        fields = {"velocity": velocity, "growth": solution.growth(time)}
        yield frame_block(space, unit, masses, (moments, error), l1, mass_error, **fields)
