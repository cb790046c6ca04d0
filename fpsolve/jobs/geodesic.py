"""The geodesic from one density to another."""

from collections.abc import Generator

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import cells_cut_by_walls, sample_landscape
from fpsolve.errors import located
from fpsolve.geometry.space import Space
from fpsolve.jobs.job import Block, Job
from fpsolve.model.case import Case
from fpsolve.result import Result
from fpsolve.solvers.checkpoint import Checkpoint
from fpsolve.transport.geodesic import Distance, find_route, find_route_on_mesh
from fpsolve.transport.route import Route


def solve(case: Case) -> tuple[Landscape, list[Array], Route, Distance]:
    """The domain, the two ends and their route, all of mass 1; and the distance at the case's own mass."""
    assert case.initial and case.target and case.times is not None
    landscape, ends = sample_landscape(case, case.space), []
    for key, end, placed in (
        ("initial", case.initial, case.start_density),
        ("target", case.target, case.target_density),
    ):
        with located(key):
            ends.append(sample_masses(end, placed, landscape))
    frames = 2 if case.time and case.time.at else len(case.times)
    if case.mesh:
        route, unit = find_route_on_mesh(landscape, case.mesh.file, ends[0], ends[1], frames)
    else:
        cut, dynamic = cells_cut_by_walls(case, case.lattice), case.solver.method == "dynamic"
        route, unit = find_route(landscape, ends[0], ends[1], cut, dynamic=dynamic, frames=frames)
    return landscape, ends, route, Distance(case.mass * unit.w2_squared, case.mass * unit.w2_squared_error)


def prepare(case: Case, since: Checkpoint, earlier: Result | None) -> Job:
    landscape, ends, route, distance = solve(case)
    space = landscape.space
    datasets = {name: np.array(getattr(distance, name), float)[()] for name in ("w2", "w2_squared", "w2_squared_error")}
    datasets["map"] = space.wrap(space.points + route.displacement().reshape(*space.shape, -1))
    if (potential := route.potential()) is not None:
        datasets["brenier_potential"] = potential
    for name, masses in zip(("initial", "target"), ends, strict=True):
        datasets[f"ends/{name}"] = (case.mass * masses / space.volumes).reshape(space.shape)
    assert case.times is not None
    frames = _frames(route, space, case.times[since.frames :], case.mass)
    return Job(landscape, datasets, {"method": route.method}, ends, frames)


def _frames(route: Route, space: Space, times: Array, mass: float) -> Generator[Block, None, None]:
    for time in times.tolist():
        masses, velocity = route.frame(time)
        mean, covariance = space.moments(masses[None])
        series = {
            "density": (mass * masses / space.volumes).reshape(1, *space.shape),
            "velocity": velocity.reshape(1, *space.shape, -1),
            "mass": mass * masses.sum(keepdims=True),
            "mean": mean,
            "covariance": covariance,
        }
        yield Block(series, {"now": time})  # each frame follows from the route alone
