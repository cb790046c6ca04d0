"""The geodesic from one density to another."""

from collections.abc import Generator
from contextlib import suppress

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import cells_cut_by_walls, sample_landscape
from fpsolve.errors import InputError, located
from fpsolve.formula import Formula
from fpsolve.geometry.space import Space
from fpsolve.jobs.job import Block, Job
from fpsolve.model.case import Case
from fpsolve.model.placing import Function
from fpsolve.result import Result
from fpsolve.solvers.checkpoint import Checkpoint
from fpsolve.transport.geodesic import Distance, find_route, find_route_on_mesh
from fpsolve.transport.route import Route
from fpsolve.transport.subcell import has_gap

_FINE_CELLS = 4000  # a grid with fewer has each cell sampled in more than two parts along an axis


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
        finer = _sampled_finely(case, landscape, ends) if all(has_gap(case.lattice, end) for end in ends) else None
        route, unit = find_route(landscape, ends[0], ends[1], cut, dynamic=dynamic, frames=frames, resampled=finer)
    return landscape, ends, route, Distance(case.mass * unit.w2_squared, case.mass * unit.w2_squared_error)


def _sampled_finely(case: Case, landscape: Landscape, ends: list[Array]) -> list[Array]:
    """The ends on the same cells, but with each formula or function taken at several points in a cell."""
    lattice, ends = landscape.lattice, list(ends)
    parts = int(np.clip((_FINE_CELLS / lattice.size) ** (1 / lattice.ndim), 2, 8))
    potential = np.kron(np.where(landscape.inside, 0, np.inf).reshape(lattice.shape), np.ones([parts] * lattice.ndim))
    finer = Landscape(lattice.with_shape(potential.shape), potential.ravel(), 1.0)
    for index, (end, placed) in enumerate(((case.initial, case.start_density), (case.target, case.target_density))):
        if end and isinstance(placed, Formula | Function):
            with suppress(InputError):  # it need be a density only at the cells' centres
                masses = sample_masses(end, placed, finer).reshape(
                    [n for cells in lattice.shape for n in (cells, parts)]
                )
                ends[index] = masses.sum(axis=tuple(range(1, masses.ndim, 2))).ravel()
    return ends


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
