"""From a case's densities to their barycentre and its datasets."""

from functools import partial

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.binning import cost_change
from fpsolve.problems.geodesic.ends import End
from fpsolve.problems.geodesic.solver import sampled_ends, solve_between
from fpsolve.problems.job import Block, Job
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream
from fpsolve.subgrid import cells_cut_by_walls
from fpsolve.transport.barycentre_descent import descend
from fpsolve.transport.static.barycentre import BarycentreSolution, solve_barycentre
from fpsolve.transport.wasserstein import solve_transport, solve_transport_on_mesh

MOST_STORED = 8  # of the densities, for the figure


def prepare(case: Case) -> Job:
    weights = np.array([each.weight for each in case.densities])
    weights = weights / weights.max() / np.sum(weights / weights.max())
    every, counted = sampled_ends(case), np.flatnonzero(weights)
    domain, ends = every[0].domain, [every[k] for k in counted]
    found, method = _solve(case, ends, weights[counted])
    l1 = min(found.error + float(weights[counted] @ [end.l1_error for end in ends]), 2)
    stored = np.sort(np.argsort(-weights, kind="stable")[:MOST_STORED])

    def density(masses: Array) -> Array:
        return (case.mass * masses / domain.space.volumes).reshape(domain.space.shape)

    numbers = {"barycentre_error": l1, "cost": found.cost, "cost_error": found.cost_error}
    datasets = {"barycentre": density(found.masses)} | {name: np.array(case.mass * x) for name, x in numbers.items()}
    datasets |= {"ends/densities": np.array([density(every[k].masses) for k in stored]), "ends/numbers": stored}
    datasets |= {"ends/weights": weights, "ends/moments": np.array([end.moments for end in every])}
    return Job(domain, datasets, {"method": method}, [weights, *(end.masses for end in every)], _no_frames(), ())


def _no_frames() -> Stream[Block]:
    yield from ()


def _solve(case: Case, ends: list[End], weights: Array) -> tuple[BarycentreSolution, str]:
    """Of two densities, it is a frame of their geodesic."""
    domain = ends[0].domain
    if len(ends) == 1:
        return BarycentreSolution(ends[0].masses, 0.0, 0.0, 0.0), "static"
    if len(ends) == 2:
        solved = solve_between(case, ends[0], ends[1])
        time, share = float(weights[1]), float(weights.prod()) / case.mass
        masses, error = solved.solution.frame(time)[0], solved.solution.frame_error(time)
        cost = share * solved.distance.w2_squared, share * solved.distance.w2_squared_error
        return BarycentreSolution(masses, error, *cost), solved.solution.method
    densities, method = [end.masses for end in ends], "dynamic"
    if case.mesh:
        found = descend(domain, densities, weights, partial(solve_transport_on_mesh, domain, case.mesh.file, frames=2))
    elif domain.has_walls:
        cut = cells_cut_by_walls(case, case.lattice)
        found = descend(domain, densities, weights, partial(solve_transport, domain, cut=cut))
    else:
        found, method = solve_barycentre(domain.lattice, densities, weights), "static"
    # The root of the cost is a distance, so binning moves it by no more than it moves the samples.
    moved = np.sqrt(weights @ [end.binning_distance**2 for end in ends])
    of_ends = cost_change(found.cost, moved) + max(end.matching_error(found.cost) for end in ends)
    return found._replace(cost_error=found.cost_error + of_ends), method
