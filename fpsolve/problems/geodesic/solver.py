"""The geodesic from one density to another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.discretisation.initial import sample_masses
from fpsolve.discretisation.potential import sample_domain
from fpsolve.errors import located
from fpsolve.generators.domain import Domain
from fpsolve.integrators.state import Checkpoint
from fpsolve.problems.geodesic.ends import End, binning_error, cost_error
from fpsolve.problems.geodesic.frames import SERIES, end_datasets, end_moments, frame_block
from fpsolve.problems.job import Block, Job
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream, prefetch
from fpsolve.subgrid import cells_cut_by_walls
from fpsolve.transport.moments import MomentCurvature, chord, moments_of
from fpsolve.transport.solution import TransportSolution
from fpsolve.transport.static.subcell_errors import has_gap
from fpsolve.transport.wasserstein import Distance, solve_transport, solve_transport_on_mesh


class Solved(NamedTuple):
    """The ends and their solution have mass 1, and the distance is at the case's own mass."""

    domain: Domain
    ends: list[End]
    solution: TransportSolution
    distance: Distance
    has_staircase: bool


def solve(case: Case) -> Solved:
    first, second = sampled_ends(case)
    return solve_between(case, first, second, even_frames(case))


def even_frames(case: Case) -> int:
    assert case.times is not None
    return 2 if case.time and case.time.at else len(case.times)


def sampled_ends(case: Case) -> list[End]:
    domain, ends = sample_domain(case, case.space, cut=can_cut(case)), []
    for key, end, placed in case.stated_ends:
        with located(key):
            ends.append(End(end, placed, domain, sample_masses(end, placed, domain), case))
    return ends if case.transport.growth_length else [end.matched_to(ends[0]) for end in ends]


def solve_between(case: Case, first: End, second: End, frames: int = 2) -> Solved:
    """On the case's cells. Steps in time fall on so many even `frames`."""
    domain, ends, cut = first.domain, [first, second], np.zeros(0, np.int64)
    source, target = first.masses, second.masses
    of_sampling = prefetch(cost_error(*pair) for pair in [ends])  # while the solution is found
    if case.mesh:
        solution, unit = solve_transport_on_mesh(domain, case.mesh.file, source, target, frames)
    else:
        cut, dynamic = cells_cut_by_walls(case, case.lattice), case.solver.method == "dynamic"
        has_gaps = all(has_gap(case.lattice, end.masses) for end in ends)
        finer = [end.finely_sampled() for end in ends] if has_gaps else None
        solution, unit = solve_transport(domain, source, target, cut, dynamic=dynamic, frames=frames, resampled=finer)
    if np.array_equal(source, target):  # the solution's cost is round-off
        unit = Distance(0.0, 0.0)
    error = max(unit.w2_squared_error, next(of_sampling)) + binning_error(ends[0], ends[1], unit.w2_squared)
    error += sum(end.matching_error(unit.w2_squared) for end in ends)
    return Solved(domain, ends, solution, Distance(case.mass * unit.w2_squared, case.mass * error), len(cut) > 0)


def prepare(case: Case, since: Checkpoint) -> Job:
    domain, ends, solution, distance, _ = solved = solve(case)
    space, moves = domain.space, solution.displacement()
    names = ("w2", "w2_error", "w2_squared", "w2_squared_error")
    datasets = {name: np.array(getattr(distance, name), float)[()] for name in names}
    datasets["map"] = np.clip(space.wrap(space.points + moves.reshape(*space.shape, -1)), *space.bounds.T)
    if (potential := solution.brenier_potential()) is not None:
        datasets["brenier_potential"] = potential
    potential = solution.kantorovich_potential()
    mean = domain.region_means(potential, ends[0].masses)
    datasets["kantorovich_potential"] = ((potential - mean) * domain.inside).reshape(space.shape)
    datasets |= end_datasets(space, *(case.mass * end.masses for end in ends))
    assert case.times is not None
    frames, inputs = _frames(case, solved, moves, case.times[since.frames :]), [end.masses for end in ends]
    return Job(domain, datasets, {"method": solution.method}, inputs, frames, SERIES)


def _frames(case: Case, solved: Solved, moves: Array, times: Array) -> Stream[Block]:
    space, mass, of_path = solved.domain.space, case.mass, None
    at_ends, of_ends = end_moments(solved.ends, has_staircase=solved.has_staircase)
    l1_of_ends = np.array([end.l1_error for end in solved.ends])
    for time in times.tolist():
        masses, velocity = solved.solution.frame(time)
        if time in (0, 1):
            moments, error = at_ends[int(time)], of_ends[int(time)]
        else:
            moments, of_path = moments_of(space, masses[None])[0], of_path or _path_error(solved, moves, at_ends, mass)
            error = chord(of_ends, time) + of_path(time, moments - chord(at_ends, time))
        l1 = solved.solution.frame_error(time) + chord(l1_of_ends, time)
        mass_error = abs(masses.sum() - 1) + np.finfo(float).eps
        yield frame_block(space, mass, masses, (moments, error), np.minimum(l1, 2), mass_error, velocity=velocity)


def _path_error(solved: Solved, moves: Array, at_ends: Array, mass: float) -> Callable[[float, Array], Array]:
    if solved.domain.has_walls or not solved.domain.space.is_convex:  # so that paths may bend
        return solved.solution.moments_error
    cost, error = solved.distance.w2_squared / mass, solved.distance.w2_squared_error / mass
    return MomentCurvature.of_straight_paths(solved.ends[0].masses, moves, at_ends, cost, error).error
