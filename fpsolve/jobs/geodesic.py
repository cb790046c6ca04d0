"""The geodesic from one density to another."""

from collections.abc import Generator

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import cells_cut_by_walls, sample_landscape
from fpsolve.errors import located
from fpsolve.geometry.lattice import Lattice
from fpsolve.jobs.job import Job, Series
from fpsolve.model.case import Case
from fpsolve.transport.geodesic import Distance, find_route
from fpsolve.transport.route import Route


def solve(case: Case) -> tuple[Landscape, list[Array], Route, Distance]:
    """The domain, the two ends and their route, all of mass 1; and the distance at the case's own mass."""
    assert case.initial and case.target and case.times is not None
    landscape, ends = sample_landscape(case, case.lattice), []
    for key, end, placed in (
        ("initial", case.initial, case.start_density),
        ("target", case.target, case.target_density),
    ):
        with located(key):
            ends.append(sample_masses(end, placed, landscape))
    cut = cells_cut_by_walls(case, case.lattice)
    frames = 2 if case.time and case.time.at else len(case.times)
    route, unit = find_route(landscape, ends[0], ends[1], cut, dynamic=case.solver.method == "dynamic", frames=frames)
    return landscape, ends, route, Distance(case.mass * unit.w2_squared, case.mass * unit.w2_squared_error)


def prepare(case: Case) -> Job:
    landscape, ends, route, distance = solve(case)
    lattice = landscape.lattice
    moves = route.displacement().reshape(*lattice.shape, -1)
    goals = [
        line.wrap(x + moves[..., axis])
        for axis, (line, x) in enumerate(zip(lattice.lines, lattice.centres, strict=True))
    ]
    datasets = {name: np.array(getattr(distance, name), float)[()] for name in ("w2", "w2_squared", "w2_squared_error")}
    datasets["map"] = np.stack(goals, axis=-1)
    if (potential := route.potential()) is not None:
        datasets["brenier_potential"] = potential
    for name, masses in zip(("initial", "target"), ends, strict=True):
        datasets[f"ends/{name}"] = (case.mass * masses / lattice.volumes).reshape(lattice.shape)
    assert case.times is not None
    return Job(landscape, datasets, {"method": route.method}, ends, _frames(route, lattice, case.times, case.mass))


def _frames(route: Route, lattice: Lattice, times: Array, mass: float) -> Generator[Series, None, None]:
    for time in times.tolist():
        masses, velocity = route.frame(time)
        mean, covariance = lattice.moments(masses[None])
        yield {
            "density": (mass * masses / lattice.volumes).reshape(1, *lattice.shape),
            "velocity": velocity.reshape(1, *lattice.shape, -1),
            "mass": mass * masses.sum(keepdims=True),
            "mean": mean,
            "covariance": covariance,
        }
